"""Each loader reads a tiny folder in its benchmark's format, whose aerial image has a dot where the camera stands."""

import math

import cv2
import numpy as np
import pytest

from crossview_ros.errors import CrossviewError
from crossview_ros.geometry.poses import Pose2, wrap_rad
from crossview_ros.training.datasets.cvusa import Cvusa
from crossview_ros.training.datasets.kitti import Kitti
from crossview_ros.training.datasets.opening import open_dataset
from crossview_ros.training.datasets.oxford import Oxford
from crossview_ros.training.datasets.vigor import Vigor

RED, BLUE = 0, 2
CITIES = ("NewYork", "Seattle", "SanFrancisco", "Chicago")


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str):
        path.write_text(content)
    else:
        cv2.imwrite(str(path), content[..., ::-1])


def dotted(width, height, red=None, blue=None):
    """Positions count from the image's outer corner."""
    rgb = np.zeros((height, width, 3), np.uint8)
    for channel, at in ((RED, red), (BLUE, blue)):
        if at is not None:
            x, y = map(round, at)
            rgb[max(y - 3, 0) : max(y + 3, 0), max(x - 3, 0) : max(x + 3, 0), channel] = 255
    return rgb


def dot(rgb, channel=RED):
    rows, columns = np.nonzero(rgb[..., channel] > 100)
    return np.array([columns.mean(), rows.mean()])


def assert_camera_on_the_dot(sample):
    assert sample.grid.to_uv(sample.map_T_base.xy) == pytest.approx(dot(sample.aerial), abs=1.0)
    assert np.linalg.norm(sample.map_T_base.xy - sample.prior.centre.xy) <= sample.prior.radius_m
    assert abs(wrap_rad(sample.map_T_base.yaw_rad - sample.prior.centre.yaw_rad)) <= sample.prior.yaw_range_rad + 1e-9


def yaw_of_dot_in_photo_deg(sample):
    x, y, _ = sample.base_T_optical[:3, :3] @ sample.camera.rays(dot(sample.photo))
    return math.degrees(wrap_rad(sample.map_T_base.yaw_rad + math.atan2(y, x)))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def vigor(tmp_path):
    offsets = [(-70, -140), (-70, 190), (260, -140), (-330, 190)]  # the last lies outside its tile
    for city in CITIES:
        # North is at the centre, so the dot three quarters across is due east.
        write(tmp_path / city / "panorama/id,41.8,-87.6,.jpg", dotted(512, 256, red=(384, 128)))
        line = "id,41.8,-87.6,.jpg"
        for number, (d_row, d_col) in enumerate(offsets):
            write(tmp_path / city / f"satellite/{number}.png", dotted(640, 640, red=(320 - d_col, 320 + d_row)))
            line += f" {number}.png {d_row}.0 {d_col}.0"
        for name, lines in (
            ("same_area_balanced_train", 2),
            ("same_area_balanced_test", 1),
            ("pano_label_balanced", 3),
        ):
            write(tmp_path / f"splits__corrected/{city}/{name}__corrected.txt", f"{line}\n" * lines)
            write(tmp_path / f"splits/{city}/{name}.txt", f"{line}\r\n" * lines)
    return tmp_path


@pytest.mark.parametrize("variants", [(), ("known-heading",), ("semi-positives",), ("original-labels",)])
def test_vigor_puts_the_label_on_the_pixel_and_heading(vigor, rng, variants):
    data = Vigor(vigor, False, variants)
    assert len(data) == (12 if "semi-positives" in variants else 4)
    for index in range(len(data)):
        sample = data.sample(index, rng)
        assert_camera_on_the_dot(sample)
        assert yaw_of_dot_in_photo_deg(sample) == pytest.approx(0, abs=1)
        assert sample.prior.yaw_range_rad == (0 if "known-heading" in variants else math.pi)


def test_vigor_scales_by_city_unless_the_labels_are_the_original_ones(vigor, rng):
    def scales(training, *variants):
        data = Vigor(vigor, training, variants)
        return {round(data.sample(index, rng).grid.m_per_px, 3) for index in range(len(data))}

    assert scales(True, "cross-area") == {0.113, 0.101}
    assert scales(False, "cross-area") == {0.118, 0.111}
    assert scales(False, "original-labels") == {0.114}


@pytest.fixture
def kitti(tmp_path):
    day, drive = "2011_09_26", "2011_09_26/2011_09_26_drive_0002_sync"
    write(tmp_path / "train_files.txt", f"{drive}/0000000048.png\n")
    write(tmp_path / "test1_files.txt", f"{drive}/0000000048.png 0.5 -0.25 0.0\n")
    write(tmp_path / "test2_files.txt", f"{drive}/0000000048.png 0.5 0.0 1.0\n")
    calibration = "calib_time: 09-Jan-2012 13:57:47\nP_rect_00: 1 0 1 0 0 1 1 0\nP_rect_02: 721 0 609 44 0 722 172 0.2"
    write(tmp_path / f"raw_data/{day}/calib_cam_to_cam.txt", calibration)
    write(tmp_path / f"raw_data/{drive}/oxts/data/0000000048.txt", f"49.01 8.43 114 0 0 {math.pi / 2} 11\n")
    write(tmp_path / f"raw_data/{drive}/image_02/data/0000000048.png", dotted(1242, 375))
    # Heading north, the camera is 1.08 m north and 0.26 m east of the centre. The blue dot is 100 px ahead.
    write(tmp_path / f"satmap/{drive}/0000000048.png", dotted(1280, 1280, red=(641.3, 634.5), blue=(641.3, 534.5)))
    return tmp_path


@pytest.mark.parametrize(
    ("training", "variants", "expected"),
    [(False, (), (10, -5, 0)), (False, ("cross-area",), (9.848, 1.736, 10)), (True, ("unknown-heading",), None)],
)
def test_kitti_puts_the_label_on_the_pixel_and_heading(kitti, rng, training, variants, expected):
    sample = Kitti(kitti, training, variants).sample(0, rng)
    truth = sample.map_T_base
    assert_camera_on_the_dot(sample)
    ahead = truth @ Pose2(100 * 0.1958)
    assert sample.grid.to_uv(ahead.xy) == pytest.approx(dot(sample.aerial, BLUE), abs=1.0)
    assert (sample.camera.fx, sample.camera.fy, sample.camera.cx, sample.camera.cy) == (721, 722, 609, 172)
    if expected:
        assert (truth.x, truth.y, math.degrees(truth.yaw_rad)) == pytest.approx(expected, abs=0.01)


@pytest.fixture
def oxford(tmp_path):
    """Every photo is taken at the top-left control point, which the fit through all five puts at (901, 900)."""
    write(tmp_path / "satellite_map_new.png", dotted(1400, 1400, red=(901, 900)))
    names = [f"day/ground/{name}.png" for name in "abc"]
    lines = [f"{name} day/satellite/x.png 619400.0 5736195.0\n" for name in names]
    write(tmp_path / "training.txt", "".join(lines))
    for number, name in enumerate(names):
        write(tmp_path / name, dotted(1200, 800))
        write(tmp_path / f"test{number + 1}_j.txt", lines[number])
    stamps = "".join(f"day/stereo/centre/{stamp}.png {name}\n" for stamp, name in zip((30, 10, 20), names, strict=True))
    write(tmp_path / "lookup_training.txt", stamps)
    for name in ("train_yaw.npy", "test_yaw.npy"):
        np.save(tmp_path / name, [0.0, math.pi / 2, math.pi])  # west, north, east
    return tmp_path


@pytest.mark.parametrize("training", [True, False])
def test_oxford_puts_the_label_on_the_pixel_and_heading(oxford, rng, training):
    data = Oxford(oxford, training)
    for index, yaw_deg in enumerate((-180, 90, 0)):
        sample = data.sample(index, rng)
        assert_camera_on_the_dot(sample)
        assert math.degrees(sample.map_T_base.yaw_rad) == pytest.approx(yaw_deg)
        if not training:  # the tile from 400 to 1200
            assert dot(sample.aerial) == pytest.approx([500.5, 499.5], abs=0.1)


def test_oxford_picks_a_test_traversal_and_orders_photos_by_time(oxford, rng):
    second = Oxford(oxford, False, ["test2"])
    assert len(second) == 1
    assert second.sample(0, rng).map_T_base.yaw_rad == pytest.approx(math.pi / 2)
    assert [traversal.indices for traversal in Oxford(oxford, True).traversals()] == [[1, 2, 0]]


@pytest.fixture
def cvusa(tmp_path):
    write(tmp_path / "splits/val-19zl.csv", "bingmap/19/0000002.jpg,streetview/panos/0000002.jpg,streetview/a.png\n")
    write(tmp_path / "split_locations/all.csv", "10.0,-90.0,10.0,-90.0,15.0\n60.0,-90.0,60.0,-90.0,247.0\n")
    write(tmp_path / "bingmap/19/0000002.jpg", dotted(750, 750, red=(375, 375)))
    write(tmp_path / "streetview/panos/0000002.jpg", dotted(1232, 224, red=(308, 132)))
    return tmp_path


def test_cvusa_puts_the_label_on_the_pixel_and_heading_off_centre(cvusa, rng):
    sample = Cvusa(cvusa, False).sample(0, rng)
    assert_camera_on_the_dot(sample)
    assert abs(yaw_of_dot_in_photo_deg(sample)) == pytest.approx(180, abs=1)
    assert sample.grid.m_per_px == pytest.approx(0.1493, abs=1e-4)
    assert np.linalg.norm(sample.prior.centre.xy - sample.map_T_base.xy) > 1


@pytest.mark.parametrize(("name", "kind"), [("vigor", Vigor), ("kitti", Kitti), ("oxford", Oxford), ("cvusa", Cvusa)])
def test_a_benchmark_is_recognised_and_a_missing_file_shows_its_layout(request, rng, name, kind):
    root = request.getfixturevalue(name)
    data = open_dataset(str(root), training=False)
    assert isinstance(data, kind)
    for image in [*root.rglob("*.png"), *root.rglob("*.jpg")]:
        image.unlink()
    with pytest.raises(CrossviewError, match=r"is missing\. Expected under .*\*\."):
        data.sample(0, rng)
    with pytest.raises(CrossviewError, match=r"is missing\. Expected under .*elsewhere: "):
        open_dataset(f"{name}:{root}/elsewhere", training=False)


def test_a_malformed_line_and_an_unknown_variant_are_named(kitti):
    with pytest.raises(CrossviewError, match=r"semi-positives.*cross-area, unknown-heading"):
        open_dataset(str(kitti), training=False, variants=["semi-positives"])
    write(kitti / "test1_files.txt", "\ndrive/0.png 0.5\n")
    with pytest.raises(CrossviewError, match=r"test1_files\.txt, line 2"):
        Kitti(kitti, False)

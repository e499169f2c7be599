import math

import cv2
import numpy as np
import pytest
from flat_world import BARREL, FISHEYE, FRONT, PANORAMA, PINHOLE, frame, likeness, with_bonnet

from crossview_ros.errors import CrossviewError
from crossview_ros.geometry.cameras import Camera
from crossview_ros.geometry.mounts import mount
from crossview_ros.geometry.poses import Pose2
from crossview_ros.ground.movable import PixelPriors, PriorFiles, default_prior
from crossview_ros.ground.projection import project
from crossview_ros.ground.view import MAX_RANGE_M, VIEW_GRID
from crossview_ros.measurements import Frame

POSE = Pose2(4.0, -3.0, 1.0)
XY = np.stack(np.meshgrid(VIEW_GRID.xs, VIEW_GRID.ys), axis=-1)


def still(rgb, camera=PINHOLE, base_T_optical=FRONT):
    return Frame(0, camera, base_T_optical, lambda: rgb)


@pytest.mark.parametrize(
    ("camera", "base_T_optical"),
    [
        (PINHOLE, FRONT),
        (BARREL, mount(-1, 0.3, 2.2, 0.05, 0.3, 2.8)),
        (PINHOLE, mount(0, 0, 1.6, roll_rad=math.pi, pitch_rad=0.2)),
        (PINHOLE, mount(0, 0, 3.0, pitch_rad=math.pi / 2, yaw_rad=0.7)),
        (FISHEYE, mount(0, 0.5, 2.0, 0, 0.4, math.pi / 2)),
        (PANORAMA, mount(height_m=2.5, yaw_rad=0.3)),
    ],
)
def test_any_lens_and_mount_show_the_ground_where_it_is(camera, base_T_optical):
    view = project(frame(0, POSE, camera, base_T_optical))
    assert likeness(view, POSE, within_m=5) > 0.98
    np.testing.assert_allclose(
        view.range_m[view.seen], np.linalg.norm(XY - base_T_optical[:2, 3], axis=-1)[view.seen], atol=1e-3
    )
    assert view.range_m[view.seen].max() <= MAX_RANGE_M
    assert not view.rgb[~view.seen].any()


@pytest.mark.parametrize("size", [(641, 363), (3840, 2160)])
def test_a_mark_lands_within_a_centimetre(size):
    camera, mark = PINHOLE.resized(*size), np.array([5.23, -1.37])
    rays = camera.rays(camera.pixels()[camera.height // 2 :]) @ FRONT[:3, :3].T
    ground = FRONT[:2, 3] - rays[..., :2] * FRONT[2, 3] / rays[..., 2:]
    rgb = np.zeros((camera.height, camera.width, 3), np.uint8)
    rgb[camera.height // 2 :] = 250 * np.exp(-np.square((ground - mark) / 0.4).sum(-1, keepdims=True)) + 0.5
    weights = project(still(rgb, camera)).rgb[..., 0]
    assert math.dist(np.average(XY.reshape(-1, 2), 0, weights.ravel()), mark) < 0.01


def test_detail_finer_than_a_pixel_is_averaged_away():
    camera = PINHOLE.resized(1920, 1080)
    view = project(still(np.random.default_rng(0).integers(0, 256, (1080, 1920, 3), np.uint8), camera))
    assert view.rgb[view.range_m < 6].std() < 5


def test_a_panorama_has_no_seam_and_no_hole():
    view = project(still(np.full((320, 640, 3), 200, np.uint8), PANORAMA, mount(height_m=2.0)))
    np.testing.assert_array_equal(view.seen, np.linalg.norm(XY, axis=-1) <= MAX_RANGE_M)
    assert (view.rgb[view.seen] == 200).all()


def test_a_camera_that_looks_at_the_sky_sees_nothing():
    assert not project(frame(0, POSE, true_mount=mount(pitch_rad=-1.2))).seen.any()


def test_a_mount_on_the_ground_is_refused():
    with pytest.raises(CrossviewError, match="above the ground"):
        project(frame(0, POSE, told_mount=mount(height_m=0.0)))


def test_an_image_of_another_size_is_refused():
    with pytest.raises(CrossviewError, match=r"100×50, but .* 480×270"):
        project(still(np.zeros((50, 100, 3), np.uint8)))


def test_no_trace_of_a_masked_bonnet_is_left():
    rgb = with_bonnet(np.full((270, 480, 3), 90, np.uint8))
    mask = cv2.resize(np.uint8(255) * (rgb[..., 0] == 90), (960, 540), interpolation=cv2.INTER_NEAREST)
    view = project(still(rgb), PixelPriors(mask))
    assert (view.rgb[view.seen] == 90).all()
    assert view.seen.sum() > 0.95 * project(still(rgb)).seen.sum()


def test_the_users_prior_travels_with_the_image():
    movable = np.zeros((27, 48), np.uint8)
    movable[:, 24:] = 51
    view = project(frame(0, POSE), PixelPriors(movable=movable))
    np.testing.assert_allclose(view.movable[view.seen & (XY[..., 1] < -2)], 0.2, atol=0.005)
    assert not view.movable[XY[..., 1] > 2].any()


def test_the_default_prior_peaks_just_below_the_horizon():
    feet, near, far, sky = default_prior(np.array([[1, 0, -1.5], [0, 6, -1.5], [25, 0, -1.5], [1, 0, 1]]), 1.5)
    assert pytest.approx(feet) == 0.03
    assert sky == 0
    assert feet < near < far < 0.15


@pytest.mark.parametrize(
    ("name", "black", "white"),
    [
        ("grey.png", np.uint8(0), np.uint8(255)),
        ("ones.png", np.uint8(0), np.uint8(1)),
        ("deep.png", np.uint16(0), np.uint16(65535)),
        ("deep_ones.png", np.uint16(0), np.uint16(1)),
        ("colour.jpg", np.uint8([0, 0, 0]), np.uint8([255, 255, 255])),
        ("painted layer.png", np.uint8([0, 0, 0, 255]), np.uint8([0, 0, 0, 0])),
    ],
)
def test_masks_read_as_people_save_them(tmp_path, name, black, white):
    cv2.imwrite(str(tmp_path / name), np.array([[white] * 16] * 6 + [[black] * 16] * 3))
    mask = PriorFiles(str(tmp_path / name), "").of("any").mask
    np.testing.assert_array_equal(mask, [[255] * 16] * 6 + [[0] * 16] * 3)


def test_a_folder_holds_a_mask_for_each_camera(tmp_path, caplog):
    cv2.imwrite(str(tmp_path / "front_image_raw.png"), np.full((9, 16), 255, np.uint8))
    files = PriorFiles(str(tmp_path), "")
    assert files.of("/front/image_raw").mask.shape == (9, 16)
    assert files.of("/rear/image_raw").mask is None
    assert caplog.messages == ["ground.mask has no rear_image_raw.png, so that camera goes without"]


def test_a_bad_mask_names_its_fault(tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "text.png").write_text("no picture")
    cv2.imwrite(str(tmp_path / "black.png"), np.zeros((9, 16), np.uint8))
    causes = {"absent.png": "cannot read", "text.png": "save it as", "black.png": "everything", "empty": "no PNG"}
    for name, cause in causes.items():
        with pytest.raises(CrossviewError, match=cause):
            PriorFiles(str(tmp_path / name), "")
    with pytest.raises(CrossviewError, match="does not fit"):
        PixelPriors(np.ones((16, 9), np.uint8)).sized(Camera(160, 90, 1, 1, 0, 0))

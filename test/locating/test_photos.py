import math

import numpy as np
import pytest
from PIL import Image, ImageOps

from crossview_ros.drawing.match import upright
from crossview_ros.errors import CrossviewError
from crossview_ros.geometry.cameras import Camera
from crossview_ros.geometry.mounts import mount
from crossview_ros.locating.photos import open_photo

STORED = np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8)
LANDSCAPE, PORTRAIT = Camera(64, 48, 50, 50, 31.5, 23.5), Camera(48, 64, 50, 50, 23.5, 31.5)


def saved(path, orientation=1, gps=None):
    exif = Image.Exif()
    exif[0x0112] = orientation
    if gps:
        exif[0x8825] = gps
    Image.fromarray(STORED).save(path, exif=exif)
    return path


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_photo_is_turned_as_a_viewer_turns_it(tmp_path, orientation, suffix):
    path = saved(tmp_path / f"photo{suffix}", orientation)
    frame = open_photo(path).frame(PORTRAIT if orientation > 4 else LANDSCAPE, mount())
    with Image.open(path, formats=["JPEG", "PNG", "TIFF"]) as image:
        assert np.array_equal(frame.rgb, ImageOps.exif_transpose(image))


@pytest.mark.parametrize("orientation", [6, 8])
def test_a_calibration_of_the_stored_pixels_sees_the_same_world(tmp_path, orientation):
    photo, base_T_upright = open_photo(saved(tmp_path / "photo.png", orientation)), mount(pitch_rad=math.radians(20))
    frames = [photo.frame(camera, base_T_upright) for camera in (PORTRAIT, LANDSCAPE)]
    rays = np.random.default_rng(1).uniform([1, -0.3, -0.6], [1.1, 0.3, -0.1], (20, 3))
    colours = []
    for frame in frames:
        u, v = np.round(frame.camera.project(rays @ frame.base_T_optical[:3, :3])[0]).astype(int).T
        colours.append(frame.rgb[v, u])
    assert np.array_equal(*colours)
    assert np.array_equal(upright(frames[1]), frames[0].rgb)


def test_a_scaled_photo_scales_its_calibration_and_a_cropped_one_is_refused(tmp_path):
    photo = open_photo(saved(tmp_path / "photo.png"))
    assert photo.frame(Camera(640, 480, 500, 500, 319.5, 239.5), mount()).camera == LANDSCAPE
    with pytest.raises(CrossviewError, match="is 64×48 pixels, but its calibration is for 64×36"):
        photo.frame(Camera(64, 36, 50, 50, 32, 18), mount())


@pytest.mark.parametrize(
    ("gps", "lat_lon"),
    [
        ({1: "S", 2: (33.0, 51.0, 36.0), 3: "W", 4: (70.0, 30.0, 0.0)}, pytest.approx((-33.86, -70.5))),
        ({1: "N", 2: (0.0, 0.0, 0.0), 3: "E", 4: (0.0, 0.0, 0.0)}, None),
        ({1: "N", 2: (33.0, 0.0, 0.0), 3: "E", 4: (70.0, 0.0, 0.0), 9: "V"}, None),
        (None, None),
    ],
)
def test_the_gps_tag_counts_only_with_a_fix(tmp_path, gps, lat_lon):
    assert open_photo(saved(tmp_path / "photo.jpg", gps=gps)).lat_lon == lat_lon


def test_sixteen_bit_grey_is_not_clipped(tmp_path):
    Image.fromarray(np.tile(np.linspace(0, 4095, 64).astype(np.uint16), (48, 1))).save(tmp_path / "grey.png")
    rgb = open_photo(tmp_path / "grey.png").frame(LANDSCAPE, mount()).rgb
    assert rgb[0, [0, 32, 63], 1] == pytest.approx([0, 129, 255], abs=1)


def test_what_is_no_photo_or_too_large_is_refused_from_its_header(tmp_path):
    (tmp_path / "text.jpg").write_text("<html>")
    Image.new("1", (20000, 2)).save(tmp_path / "wide.png")
    for name, message in (("text.jpg", "not a picture"), ("wide.png", "scale it down")):
        with pytest.raises(CrossviewError, match=message):
            open_photo(tmp_path / name)


def test_a_cut_jpeg_is_refused_though_it_keeps_its_end_marker(tmp_path):
    path = saved(tmp_path / "photo.jpg")
    data = path.read_bytes()
    path.write_bytes(data[: len(data) // 2] + data[-2:])
    with pytest.raises(CrossviewError, match=r"photo\.jpg lacks its lower rows"):
        _ = open_photo(path).frame(LANDSCAPE, mount()).rgb

import math

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from crossview_ros.errors import CrossviewError
from crossview_ros.geometry.cameras import Camera
from crossview_ros.geometry.mounts import mount, mount_angles

FULL = (-0.3, 0.1, 0.002, -0.001, -0.01, 0.05, 0.02, 0.003, 0.001, -0.002, 0.002, 0.001, 0.01, -0.02)
RAYS = np.random.default_rng(0).uniform([-0.7, -0.4, 1], [0.7, 0.4, 1.5], (200, 3))
LENSES = [
    ("plumb_bob", ()),
    ("plumb_bob", FULL[:5]),
    ("rational_polynomial", FULL[:8]),
    ("rational_polynomial", FULL),
    ("equidistant", (0.05, -0.01, 0.002, -0.0003)),
    ("equirectangular", ()),
]


def camera(model="plumb_bob", distortion=(), focal=600.0):
    return Camera(1280, 720, focal, focal + 3, 640.0, 355.0, model, distortion)


@pytest.mark.parametrize("count", [4, 5, 8, 12, 14])
def test_pinhole_agrees_with_opencv(count):
    lens = camera("rational_polynomial", FULL[:count])
    expected, _ = cv2.projectPoints(RAYS, np.zeros(3), np.zeros(3), lens.matrix, np.array(FULL[:count]))
    uv, valid = lens.project(RAYS)
    assert valid.all()
    np.testing.assert_allclose(uv, expected.reshape(-1, 2), atol=1e-6)


def test_fisheye_agrees_with_opencv():
    lens = camera(*LENSES[4])
    still = np.zeros((3, 1))
    expected, _ = cv2.fisheye.projectPoints(RAYS[None], still, still, lens.matrix, np.array(lens.distortion))
    np.testing.assert_allclose(lens.project(RAYS)[0], expected.reshape(-1, 2), atol=1e-6)


def test_fisheye_without_coefficients_is_no_pinhole():
    uv, _ = camera("equidistant", (0, 0, 0, 0), 400).project(np.array([1.0, 0, 1]))
    assert uv[0] == pytest.approx(954.16, abs=0.01)


def test_fisheye_sees_behind_itself():
    lens, ray = camera("equidistant", (), 300), np.array([math.sin(1.9), 0, math.cos(1.9)])
    uv, valid = lens.project(ray)
    assert valid
    assert uv[0] == pytest.approx(640 + 300 * 1.9)
    np.testing.assert_allclose(lens.rays(uv), ray, atol=1e-6)


@pytest.mark.parametrize(("model", "distortion"), LENSES)
def test_rays_return_to_their_pixels(model, distortion):
    lens = camera(model, distortion, 900)
    pixels = lens.pixels()[::23, ::23]
    uv, valid = lens.project(lens.rays(pixels))
    assert valid.all()
    np.testing.assert_allclose(uv, pixels, atol=0.01)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.sampled_from(["plumb_bob", "equidistant"]),
    st.tuples(st.floats(-0.5, 0.3), st.floats(-0.2, 0.2), st.floats(-0.002, 0.002), st.floats(-0.002, 0.002)),
)
def test_no_ray_folds_back_into_the_image(model, distortion):
    lens, rays = camera(model, distortion), np.random.default_rng(1).normal(size=(3000, 3))
    rays /= np.linalg.norm(rays, axis=1, keepdims=True)
    uv, valid = lens.project(rays)
    assert np.isfinite(uv).all()
    errors = np.linalg.norm(lens.rays(uv[valid]) - rays[valid], axis=1)
    assert np.isfinite(errors).mean() > 0.8
    assert np.nanmax(errors) < 0.05


def test_pixels_outside_the_lens_have_no_ray():
    assert np.isnan(camera("plumb_bob", (-0.5,)).rays(np.array([0.0, 0.0]))).all()


def test_panorama_wraps_wherever_its_centre_is():
    lens = Camera(360, 180, 180 / math.pi, 180 / math.pi, 0.0, 89.5, "equirectangular")
    uv, valid = lens.project(np.array([[-1.0, 0, 0], [1, -1, 0]]))
    assert lens.wraps
    assert valid.all()
    np.testing.assert_allclose(uv, [[270, 89.5], [90, 44.5]])


def test_resizing_keeps_the_field():
    lens = camera(*LENSES[1])
    np.testing.assert_allclose(lens.resized(320, 180).rays(np.array([10, 20])), lens.rays(np.array([41.5, 81.5])), 1e-5)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((640, 480, 0, 0, 0, 0), "uncalibrated"),
        ((640, 480, math.nan, 1, 0, 0), "not finite"),
        ((0, 480, 1, 1, 0, 0), "0×480"),
        ((99999, 480, 1, 1, 0, 0), "16384"),
        ((640, 480, 1, 1, 0, 0, "omni"), "'omni' is unknown"),
        ((640, 480, 1, 1, 0, 0, "equidistant", (0.1,) * 5), "at most 4"),
    ],
)
def test_a_useless_calibration_names_its_fault(arguments, cause):
    with pytest.raises(CrossviewError, match=cause):
        Camera(*arguments)


def test_positive_pitch_looks_down_and_positive_yaw_left():
    np.testing.assert_allclose(mount(pitch_rad=math.pi / 6, yaw_rad=math.pi / 2)[:3, 2], [0, 0.866, -0.5], atol=1e-3)


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.floats(-3.1, 3.1), st.one_of(st.floats(-1.5, 1.5), st.just(math.pi / 2)), st.floats(-3.1, 3.1))
def test_angles_give_their_mount_back(roll_rad, pitch_rad, yaw_rad):
    original = mount(0, 0, 1, roll_rad, pitch_rad, yaw_rad)
    np.testing.assert_allclose(mount(0, 0, 1, *mount_angles(original)), original, atol=1e-9)

import math

import numpy as np
import pytest

from crossview_ros.geometry.cameras import pinhole_camera
from crossview_ros.geometry.grid import Grid
from crossview_ros.geometry.mounts import mount
from crossview_ros.geometry.poses import Pose2, wrap_rad
from crossview_ros.geometry.resampling import resample
from crossview_ros.training.datasets.panoramas import gnomonic, panorama_camera, random_gnomonic
from crossview_ros.training.datasets.sample import Sample, uniform_prior

NORTH = Pose2(3.0, 4.0, math.pi / 2)


def panorama(photo, horizon_row=None):
    camera = panorama_camera(photo.shape[1], len(photo), horizon_row)
    return Sample(photo, camera, mount(0, 0, 2, 0, 0, 0), NORTH, None, None, uniform_prior(NORTH, 5, 0))


def centroid(rgb):
    weights = rgb[..., 0].astype(float)
    return [(weights * axis).sum() / weights.sum() for axis in np.indices(weights.shape)[::-1]]


@pytest.mark.parametrize(
    ("bearing_deg", "elevation_deg", "yaw_pitch_roll_deg", "expected_uv"),
    [
        (30, 0, (0, 0, 0), (100 + 57.7, 100)),
        (90, 20, (-90, 0, 0), (100, 100 - 36.4)),
        (-170, 0, (-170, 0, 0), (100 + 36.4, 100)),  # across the seam
        (0, 0, (0, 20, 0), (100, 100 - 36.4)),  # looking down lifts the horizon
        (30, 0, (0, 0, 90), (100, 100 - 57.7)),  # rolled on to its right side
    ],
)
def test_a_known_bearing_lands_on_the_right_pixel(bearing_deg, elevation_deg, yaw_pitch_roll_deg, expected_uv):
    photo = np.zeros((360, 720, 3), np.uint8)
    column, row = 360 + 2 * bearing_deg, 180 - 2 * elevation_deg
    photo[row - 2 : row + 2, column - 2 : column + 2] = 255
    view = gnomonic(panorama(photo), pinhole_camera(201, 201, 2 * math.atan(1.005)), *np.radians(yaw_pitch_roll_deg))
    assert centroid(view.photo) == pytest.approx(expected_uv, abs=0.3)
    assert wrap_rad(view.map_T_base.yaw_rad - math.radians(90 + yaw_pitch_roll_deg[0])) == pytest.approx(0)


def test_random_views_stay_inside_a_cropped_panorama():
    cropped = panorama(np.zeros((56, 308, 3), np.uint8), horizon_row=33)
    rng = np.random.default_rng(0)
    views = [random_gnomonic(cropped, 48, 32, rng) for _ in range(20)]
    for view in views:
        up = (view.camera.rays(view.camera.pixels()) @ view.base_T_optical[:3, :3].T)[..., 2]
        assert -23 / 308 * math.tau <= np.arcsin(up).min() < np.arcsin(up).max() <= 33 / 308 * math.tau
    assert len({round(view.camera.fx) for view in views}) > 5


@pytest.mark.parametrize("m_per_px", [0.07, 0.1, 0.33])
def test_resampling_keeps_a_point_where_it_is(m_per_px):
    source, target = Grid(100, 50, 0.1, 200, 100), Grid.around(0, 0, m_per_px, 64)
    rgb = np.zeros((100, 200, 3), np.uint8)
    rgb[45:55, 115:125] = 255  # at (112, 45)
    turned = resample(rgb, source, target, Pose2(111, 45, math.pi / 2))
    assert target.to_xy(np.array(centroid(turned))) == pytest.approx([0, -1], abs=0.01)
    assert not resample(rgb, source, target).any()

"""Rendered images, the shipped weights and imagery from a file."""

import math

import pytest
from fusion_figures import Site

from crossview_ros.geometry.cameras import Camera
from crossview_ros.geometry.mounts import mount
from crossview_ros.simulation.drive import Rig
from crossview_ros.simulation.scene import Scene

CAMERA = Camera(480, 270, 240.0, 240.0, 239.5, 134.5)
FRONT = Rig(CAMERA, mount(1.0, 0.0, 1.6, 0.0, math.radians(10), 0.0), "front")
REAR = Rig(CAMERA, mount(-1.0, 0.0, 1.6, 0.0, math.radians(10), math.pi), "rear")
DRIVE = {"length_m": 90, "speed_m_s": 5, "rigs": [FRONT]}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return Site(Scene(0, "suburb"), tmp_path_factory.mktemp("site"))


@pytest.mark.parametrize(
    "options",
    [{"gnss": "canyon"}, {"odometry": "none"}, {"odometry": "slipping", "rigs": [FRONT, REAR]}],
    ids=["canyon", "no wheels", "two cameras"],
)
def test_the_camera_corrects_gnss(site, options):
    run = site.localize(**DRIVE | options).between(12)
    assert run.tracked
    assert run.rmse_m < run.gnss_rmse_m / 3
    assert run.inside_95 > 0.85


def test_wrong_imagery_does_no_harm(site):
    run = site.localize(mirrored=True, **DRIVE).settled
    assert run.rmse_m < 1.15 * run.gnss_rmse_m
    assert run.inside_95 > 0.85


def test_dashes_that_were_repainted_further_on_do_not_pull_the_pose_along_the_road(tmp_path):
    run = Site(Scene(9_000_008, "car_park"), tmp_path).localize(seed=8, speed_m_s=6.0, length_m=120, frame_rate_hz=4.0)
    assert run.settled.misleading == 0 and run.settled.errors_m.max() < 2.5

import math

import cv2
import numpy as np
import pytest
from flat_world import FRONT, PANORAMA, PINHOLE, arc, frame, likeness

from crossview_ros.geometry.mounts import mount
from crossview_ros.geometry.poses import Pose2
from crossview_ros.ground.egomotion import tilted
from crossview_ros.ground.mosaic import Mosaic
from crossview_ros.ground.view import VIEW_GRID
from crossview_ros.measurements import Frame


def tinted(time_s, red, base_T_optical=FRONT, camera=PINHOLE, name="camera"):
    rgb = np.full((camera.height, camera.width, 3), (red, 100, 100), np.uint8)
    return Frame(round(time_s * 1e9), camera, base_T_optical, lambda: rgb, name)


def at(layer, x, y=0.1):
    column, row = VIEW_GRID.to_uv(np.array([x, y])).round().astype(int)
    return layer[row, column]


@pytest.mark.parametrize("odom_T_map", [Pose2(), Pose2(6.3e5, -5.2e6, 2.0)])
def test_a_drive_is_stitched_sharply_wherever_the_odometry_starts(odom_T_map):
    mosaic = Mosaic()
    for time_s, pose in arc(6, 0.2, 5, 25):
        mosaic.add(frame(time_s, pose), odom_T_map @ pose)
    view = mosaic.snapshot(odom_T_map @ pose)
    assert likeness(view, pose, within_m=5) > 0.98
    assert at(view.range_m, -10, 1.7) < 5


def test_the_nearest_sight_wins_whichever_camera_had_it():
    mosaic = Mosaic()
    mosaic.add(tinted(0, 10), Pose2())
    mosaic.add(tinted(1, 250, mount(yaw_rad=math.pi), name="rear"), Pose2(20, 0))
    view = mosaic.snapshot(Pose2(10, 0))
    assert (at(view.rgb, -2.1)[0], at(view.rgb, 3.1)[0]) == (10, 250)
    assert (at(view.range_m, -2.1), at(view.range_m, 3.1)) == pytest.approx((6.9, 6.9), abs=0.02)


def test_a_standing_robot_sees_the_present():
    mosaic = Mosaic()
    mosaic.add(tinted(0, 10), Pose2())
    mosaic.add(tinted(1, 250), Pose2(-0.01, 0))
    assert at(mosaic.snapshot(Pose2()).rgb, 8.1)[0] == 250


@pytest.mark.parametrize(("time_s", "detour_m", "kept"), [(20, 0, True), (200, 0, False), (20, 40, False)])
def test_what_odometry_can_no_longer_place_is_forgotten(time_s, detour_m, kept):
    mosaic = Mosaic()
    mosaic.add(tinted(0, 10), Pose2())
    for index in range(1, 21):
        mosaic.add(tinted(time_s * index / 20, 250), Pose2(0, detour_m / 10 * (index % 2), math.pi))
    assert at(mosaic.snapshot(Pose2()).seen, 8.1) == kept


def test_a_leap_leaves_nothing_behind():
    mosaic = Mosaic()
    mosaic.add(tinted(0, 10), Pose2())
    mosaic.add(tinted(1, 250), Pose2(-5000, 300))
    view = mosaic.snapshot(Pose2(-5000, 300))
    assert set(view.rgb[view.seen][:, 0]) == {250}


def test_steps_of_exposure_are_evened_out():
    mosaic = Mosaic()
    for index, (time_s, pose) in enumerate(arc(5, 0, 5, 12)):
        gain = 1.2 if index % 2 else 0.8
        mosaic.add(frame(time_s, pose, edit=lambda rgb, gain=gain: cv2.convertScaleAbs(rgb, alpha=gain)), pose)
    assert likeness(mosaic.snapshot(pose), pose, within_m=5) > 0.96


def test_sway_does_not_mirror_a_low_panorama():
    low, mosaic = mount(height_m=0.15), Mosaic()
    rgb = np.zeros((PANORAMA.height, PANORAMA.width, 3), np.uint8)
    rgb[:, 160:480] = 200  # the front half
    for base_T_optical in (low, tilted(low, 0, math.radians(0.95))):
        mosaic.add(Frame(0, PANORAMA, low, lambda: rgb), Pose2(), base_T_optical)
    assert not mosaic.snapshot(Pose2()).rgb[:, :100].any()

import math

import numpy as np
import pytest
from bag_kit import MOUNT, ns, shifted

from crossview_ros.errors import CrossviewError
from crossview_ros.geometry.mounts import mount

BODY_T_OPTICAL = mount(height_m=0.0)


def frame_with(robot, *edges, frame="optical", **settings):
    inputs = robot.inputs(ready=False, **settings)
    inputs.camera_info(robot.info(), "/image")
    for edge in edges:
        inputs.tf(robot.tf(edge), static=True)
    return inputs.image(robot.raw(frame=frame), "/image"), inputs


@pytest.mark.parametrize("name", ["optical", "/optical", ""])
def test_a_mount_is_found_through_a_chain_that_goes_up_and_down(robot, name):
    edges = [
        ("/link", "/optical", BODY_T_OPTICAL),
        ("chassis", "base_link", shifted(x=-1, yaw=90)),
        ("chassis", "link", shifted(x=-1.1, y=1, z=1.5, pitch=5, yaw=90)),
    ]
    assert frame_with(robot, *edges, frame=name)[0].base_T_optical == pytest.approx(MOUNT)


def test_a_camera_on_a_joint_follows_tf(robot):
    _, inputs = frame_with(robot, ("head", "optical", BODY_T_OPTICAL))
    inputs.tf(robot.tf(("base_link", "head", shifted(z=1, yaw=30))), static=False)
    frame = inputs.image(robot.raw(time_s=100.1), "/image")
    assert frame.base_T_optical == pytest.approx(mount(height_m=1, yaw_rad=math.radians(30)))


def test_a_missing_mount_names_the_edge_and_the_override(robot):
    frame, inputs = frame_with(robot, ("base_link", "laser", np.eye(4)))
    assert frame is None
    assert "base_link → 'optical'" in inputs.problems[0]
    assert "robot.camera_mount" in inputs.problems[0]
    assert "robot.base_frame" in frame_with(robot, ("body", "optical", MOUNT))[1].problems[0]


@pytest.mark.parametrize(("roll", "pitch"), [(0, 0), (0, 30), (0, 60), (0, -10), (180, 5)])
def test_a_body_frame_is_not_taken_for_an_optical_one(robot, roll, pitch):
    frame, inputs = frame_with(robot, ("base_link", "camera", shifted(z=1, roll=roll, pitch=pitch)), frame="camera")
    assert frame is None
    assert "base_link → camera is a body frame" in inputs.problems[0]


@pytest.mark.parametrize("angles", [(180, 5, 0), (90, 10, 0), (0, 90, 0), (0, -20, 180)])
def test_unusual_optical_mounts_are_taken(robot, angles):
    given = mount(0, 0, 1, *np.radians(angles))
    assert frame_with(robot, ("base_link", "optical", given))[0].base_T_optical == pytest.approx(given)


def test_a_mount_given_as_parameters_needs_no_tf(robot):
    assert frame_with(robot, camera_mount=(1, 0.1, 1.5, 0, 5, 0))[0].base_T_optical == pytest.approx(MOUNT)


def test_height_is_taken_from_the_ground_and_not_from_base_link(robot):
    low = ("base_link", "optical", mount(height_m=-0.1))
    frame, inputs = frame_with(robot, low)
    assert frame is None
    assert "robot.camera_height_m" in inputs.problems[0]
    assert frame_with(robot, low, camera_height_m=0.6)[0].base_T_optical[2, 3] == pytest.approx(0.6)
    footprint = ("base_footprint", "base_link", shifted(z=0.5))
    assert frame_with(robot, low, footprint)[0].base_T_optical[2, 3] == pytest.approx(0.4)


def test_several_cameras_keep_their_own_mounts_and_calibrations(robot):
    inputs = robot.inputs(["/front", "/rear"], camera_height_m=2.0)
    inputs.tf(robot.tf(("base_link", "rear", mount(-1, 0, 1, yaw_rad=math.pi))), static=True)
    inputs.camera_info(robot.info(f=5.0), "/rear")
    front, rear = inputs.image(robot.raw(), "/front"), inputs.image(robot.raw(frame="rear"), "/rear")
    assert (front.camera_name, front.camera.fx, front.base_T_optical[2, 3]) == ("/front", 8, 2.0)
    assert (rear.camera_name, rear.camera.fx, rear.base_T_optical[2, 3]) == ("/rear", 5, 1.5)
    with pytest.raises(CrossviewError, match="one for each of /front, /rear"):
        robot.inputs(["/front", "/rear"], camera_mount=(0, 0, 1, 0, 0, 0))


def test_the_antenna_has_its_lever_arm(robot):
    inputs = robot.inputs()
    inputs.tf(
        robot.tf(("base_link", "mast", shifted(x=-0.5, yaw=90)), ("mast", "gps", shifted(x=0.3, z=1))), static=True
    )
    assert inputs.fix(robot.fix(frame="/gps"), "/fix").antenna_xy == pytest.approx([-0.5, 0.3])
    assert robot.inputs(antenna_xy_m=(1, 2)).fix(robot.fix(), "/fix").antenna_xy.tolist() == [1, 2]


@pytest.mark.parametrize("name", ["/wgs84", "", "odom"])
def test_an_antenna_that_is_not_on_the_robot_has_no_lever_arm_and_one_warning(robot, name):
    inputs = robot.inputs()
    inputs.tf(robot.tf(("odom", "base_link", shifted(x=3))), static=False)
    fixes = [inputs.fix(robot.fix(100 + step, frame=name), "/fix") for step in range(5)]
    assert not np.any([fix.antenna_xy for fix in fixes])
    assert len(robot.warnings) == 1
    assert f"base_link → {name!r}" in robot.warnings[0]


def test_odometry_of_another_child_frame_gives_the_pose_of_base_link(robot):
    inputs, odom_T_base = robot.inputs(), shifted(10, 20, roll=2, pitch=-3, yaw=90)
    odometry = inputs.odometry(robot.odometry(pose=odom_T_base @ MOUNT, child="optical"), "/odom")
    pose = odometry.odom_T_base
    assert (pose.x, pose.y) == pytest.approx((10, 20))
    assert np.degrees([odometry.roll_rad, odometry.pitch_rad, pose.yaw_rad]) == pytest.approx([2, -3, 90])
    assert (odometry.stamp_ns, inputs.odom_frame) == (ns(100), "odom")


def test_odometry_waits_a_moment_for_tf_and_then_goes_on_without(robot):
    inputs = robot.inputs()
    assert inputs.odometry(robot.odometry(100.0, child="wheels"), "/odom") is None
    assert inputs.odometry(robot.odometry(101.0, child="wheels"), "/odom").odom_T_base.y == 2
    assert "base_link → 'wheels'" in robot.warnings[0]


def test_a_broken_transform_and_a_loop_spoil_nothing_else(robot):
    inputs = robot.inputs()
    message = robot.tf(("base_link", "optical", np.eye(4)), ("a", "b", np.eye(4)), ("b", "a", np.eye(4)))
    message.transforms[0].transform.rotation.w = 0.0
    inputs.tf(message, static=True)
    assert inputs.image(robot.raw(), "/image").base_T_optical == pytest.approx(MOUNT)
    assert inputs.mount_of("a") is None
    assert "quaternion" in robot.warnings[0]


def test_odometry_on_tf_alone_serves_but_another_localizers_pose_does_not(robot):
    inputs = robot.inputs()
    inputs.tf(robot.tf(("base_footprint", "base_link", shifted(x=0.5))), static=True)
    message = robot.tf(("map", "odom", shifted(y=7)), ("odom", "base_footprint", shifted(x=3)))
    message.transforms[1].header.stamp.sec = 100
    assert inputs.tf_odometry(message, "/tf").odom_T_base.x == 3.5
    message.transforms[1].header.stamp.sec, message.transforms[1].header.frame_id = 101, "world"
    assert inputs.tf_odometry(message, "/tf") is None


def test_a_footprint_that_comes_on_tf_is_still_the_ground_and_carries_the_odometry(robot):
    inputs = robot.inputs()
    inputs.tf(robot.tf(("base_footprint", "base_link", shifted(x=0.2, z=0.4))), static=False)
    assert inputs.image(robot.raw(), "/image").base_T_optical[2, 3] == pytest.approx(1.9)
    assert inputs.odometry(robot.odometry(child="base_footprint"), "/odom").odom_T_base.x == pytest.approx(1.2)


def test_the_frame_that_carries_the_camera_is_offered_as_the_base(robot):
    inputs = robot.inputs(ready=False)
    parts = [("chassis", f"arm_{index}", np.eye(4)) for index in range(20)]
    inputs.tf(robot.tf(*parts, ("chassis", "optical", MOUNT)), static=True)
    inputs.camera_info(robot.info(), "/image")
    assert inputs.image(robot.raw(), "/image") is None
    assert "robot.base_frame to the robot's frame, such as chassis" in inputs.problems[0]

import math

import numpy as np
import pytest
from bag_kit import ns

from crossview_ros.estimate import Constraint
from crossview_ros.geometry.poses import Pose2


@pytest.mark.parametrize(
    "fault",
    [{"status": -1}, {"status": -2}, {"place": (0, 0)}, {"place": (math.nan, 11)}, {"place": (48, math.inf)},
     {"place": (91, 11)}, {"place": (48, -181)}, {"covariance": np.eye(3) * 1.8e13}],
)  # fmt: skip
def test_every_way_to_say_no_fix_is_ignored(robot, fault):
    inputs = robot.inputs()
    assert inputs.fix(robot.fix(time_s=0, **fault), "/fix") is None
    assert "no fix" in inputs.problems[0]
    fix = inputs.fix(robot.fix(), "/fix")
    assert (fix.latitude, fix.longitude, fix.altitude_m, fix.covariance.tolist()) == (48.2, 11.6, 500, [[4, 0], [0, 9]])
    assert inputs.problems == robot.jumps == []


@pytest.mark.parametrize(("place", "longitude"), [((0, 11), 11), ((51.48, 0), 0), ((40, 276), -84)])
def test_the_equator_greenwich_and_longitudes_to_360_are_places(robot, place, longitude):
    assert robot.inputs().fix(robot.fix(place=place), "/fix").longitude == longitude


@pytest.mark.parametrize(
    "fault",
    [{"covariance": np.eye(3) * math.nan}, {"covariance": -np.eye(3)}, {"covariance": np.zeros((3, 3))}, {"kind": 0},
     {"covariance": np.diag([1, 0, 1])}, {"covariance": [[1, 2, 0], [2, 1, 0], [0, 0, 1]]},
     {"covariance": [[1, 0.9, 0], [0, 1, 0], [0, 0, 1]]}, {"covariance": np.diag([math.inf] * 3)}],
)  # fmt: skip
def test_an_unusable_covariance_leaves_the_default_with_one_warning(robot, fault):
    inputs = robot.inputs()
    assert [inputs.fix(robot.fix(100 + step, **fault), "/fix").covariance for step in range(3)] == [None] * 3
    assert robot.warnings == ["/fix: no usable covariance; assuming fusion.gnss_sigma_m"]


@pytest.mark.parametrize(
    ("part", "name", "value"), [("position", "x", math.nan), ("position", "y", 1e30), ("orientation", "w", 0.0)]
)
def test_absurd_odometry_is_dropped_and_reported(robot, part, name, value):
    inputs, message = robot.inputs(), robot.odometry()
    setattr(getattr(message.pose.pose, part), name, value)
    assert inputs.odometry(message, "/odom") is None
    assert len(robot.warnings) == 1
    assert inputs.odometry(robot.odometry(100.1), "/odom")


def test_odometry_that_has_only_a_twist_is_integrated(robot):
    inputs = robot.inputs()
    assert all(inputs.odometry(robot.odometry(time_s, np.eye(4)), "/odom") for time_s in (100.0, 100.1))
    steps = ((100.2, 1.0), (100.3, math.nan), (100.4, 2.0), (100.5, 0.0))
    poses = [inputs.odometry(robot.odometry(time_s, np.eye(4), speed=speed), "/odom") for time_s, speed in steps]
    assert [each.odom_T_base.x for each in poses] == pytest.approx([0.1, 0.1, 0.3, 0.3])
    assert "twist" in robot.warnings[0]


def test_an_initial_pose_holds_now_and_must_be_in_the_map(robot):
    inputs = robot.inputs()
    inputs.fix(robot.fix(), "/fix")
    message = robot.out.match(Constraint(0, Pose2(1, 2, 3), np.diag([1.0, 2.0, 0.1])))
    pose = inputs.initial_pose(message)
    assert (pose.stamp_ns, pose.map_T_base.yaw_rad) == (ns(100), pytest.approx(3))
    assert pose.covariance.diagonal().tolist() == [1, 2, 0.1]
    assert inputs.initial_pose(robot.out.match(Constraint(0, Pose2(), np.zeros((3, 3))))).covariance[0, 0] == 0.25
    assert inputs.initial_pose(message, "world") is None
    assert "fixed frame to world" in robot.warnings[0]

import math
from dataclasses import replace

import numpy as np
import pytest

from crossview_ros.estimate import Constraint, Estimate, Fault, Health, Sensor, State
from crossview_ros.geometry.local_frame import LocalFrame
from crossview_ros.geometry.poses import Pose2
from crossview_ros.messages.bags import bag_message, typestore
from crossview_ros.messages.fields import stamp_ns
from crossview_ros.messages.images import Decoder

COVARIANCE = np.array([[1.0, 0.2, 0.01], [0.2, 4.0, 0.02], [0.01, 0.02, 0.03]])
TRACKING = Health(State.TRACKING, "matched")
ESTIMATE = Estimate(1_800_000_000_123_456_789, Pose2(0, 100, math.pi / 2), COVARIANCE, Pose2(5, 0, 0), TRACKING)


def sent(robot, message):
    """As a subscriber reads it."""
    if robot.make is bag_message:
        return typestore().deserialize_cdr(typestore().serialize_cdr(message, message.__msgtype__), message.__msgtype__)
    from rclpy.serialization import serialize_message

    package = type(message).__module__.partition(".")[0]
    return typestore().deserialize_cdr(serialize_message(message), f"{package}/msg/{type(message).__name__}")


def test_a_pose_has_its_stamp_heading_and_covariance_in_the_maps_axes(robot):
    message = sent(robot, robot.out.pose(ESTIMATE))
    assert (stamp_ns(message.header.stamp), message.header.frame_id) == (ESTIMATE.stamp_ns, "map")
    assert (message.pose.pose.position.y, message.pose.pose.orientation.z) == pytest.approx((100, 0.5**0.5))
    assert message.pose.covariance[[0, 1, 5, 7, 11, 30, 35]].tolist() == [1, 0.2, 0.01, 4, 0.02, 0.01, 0.03]


def test_a_match_claims_nothing_about_height_roll_and_pitch(robot):
    message = sent(robot, robot.out.match(Constraint(1, Pose2(), COVARIANCE)))
    assert message.pose.covariance[[14, 21, 28]].min() >= 1e6


def test_the_fix_and_the_datum_are_places_on_earth(robot):
    frame = LocalFrame(47.478, 19.05666)
    fix, datum = sent(robot, robot.out.fix(ESTIMATE, frame)), sent(robot, robot.out.datum(frame, 1))
    assert (fix.latitude, fix.longitude) == pytest.approx((47.47889944, 19.05666), abs=1e-7)
    assert (fix.header.frame_id, fix.position_covariance[[0, 1, 4]].tolist()) == ("base_link", [1, 0.2, 4])
    assert (datum.header.frame_id, datum.latitude, datum.longitude) == ("map", 47.478, 19.05666)


def test_odometry_gives_its_twist_with_variances_and_claims_nothing_off_the_plane(robot):
    moving = replace(ESTIMATE, twist=np.array([2, 0, 0.1]), twist_variances=np.array([0.01, 0.02, 0.03]))
    message = sent(robot, robot.out.odometry(moving))
    assert (message.twist.twist.linear.x, message.twist.twist.angular.z) == pytest.approx((2, 0.1))
    assert message.twist.covariance[::7].tolist() == [0.01, 0.02, 1e6, 1e6, 1e6, 0.03]
    assert message.pose.covariance[::7].tolist() == [1, 4, 1e6, 1e6, 1e6, 0.03]
    assert (message.child_frame_id, message.pose.pose.position.y) == ("base_link", 100)


@pytest.mark.parametrize(("state", "status"), [(State.TRACKING, 0), (State.GNSS_ONLY, 0), (State.DEAD_RECKONING, -1)])
def test_dead_reckoning_is_no_fix(robot, state, status):
    estimate = replace(ESTIMATE, health=Health(state, ""))
    assert sent(robot, robot.out.fix(estimate, LocalFrame(47, 19))).status.status == status


def test_a_fault_is_a_warning_even_while_tracking_and_the_rtk_offset_is_given(robot):
    health = replace(TRACKING, faults=(Fault(Sensor.ODOMETRY, "excluded", "frozen"),), rtk_offset_m=(0.5, -0.25))
    (status,) = sent(robot, robot.out.diagnostics(7, health)).status
    values = {pair.key: pair.value for pair in status.values}
    assert (status.level, values["problem"], values["rtk_offset_north_m"]) == (1, "odometry: frozen", "-0.25")


def test_tf_path_diagnostics_and_image(robot):
    (edge,) = sent(robot, robot.out.tf(7, [("map", "odom", ESTIMATE.map_T_odom)])).transforms
    assert (edge.header.frame_id, edge.child_frame_id, edge.transform.translation.y) == ("map", "odom", 95)
    assert sent(robot, robot.out.path(7, [robot.out.stamped_pose(7, Pose2(3))])).poses[0].pose.position.x == 3
    assert sent(robot, robot.out.diagnostics(7, TRACKING)).status[0].level == 0
    (status,) = sent(robot, robot.out.diagnostics(7, TRACKING, ["/odom: silent"])).status
    assert (status.level, status.message) == (1, "tracking; matched; /odom: silent")
    rgb = np.arange(36, dtype=np.uint8).reshape(3, 4, 3)[:, ::2]
    assert np.array_equal(Decoder().decode(sent(robot, robot.out.image(7, rgb))), rgb)

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from crossview_ros.estimate import Sensor
from crossview_ros.geometry.poses import Pose2
from crossview_ros.ground.motion import CALIBRATION_SIZE, Motion, Verdict
from crossview_ros.ground.visual_odometry import Step

TICK_NS = 50_000_000


def rolling(speed_m_s, until_s, turn_rad_s=0.0):
    motion, pose = Motion(), Pose2(30, -20, 3.1)
    for tick in range(round(until_s * 20) + 1):
        motion.add_wheels(tick * TICK_NS, pose)
        pose @= Pose2(speed_m_s / 20, 0, turn_rad_s / 20)
    return motion


def test_the_path_is_interpolated_and_briefly_extrapolated():
    motion = rolling(2, 1)
    assert [motion.between(0, time_s).xy for time_s in (0.52, 1.1)] == pytest.approx([1.04, 2.2], abs=1e-3)
    assert abs(motion.between(0, 60).xy) < 10
    assert motion.between(0, 60).variance_m2 > 100**2


@pytest.mark.parametrize("bad", [Pose2(), Pose2(math.nan), Pose2(1e12), Pose2(28, -19.9, math.inf)])
def test_odometry_that_restarts_or_is_absurd_does_not_move_the_robot(bad):
    motion = rolling(2, 1)
    motion.add_wheels(21 * TICK_NS, bad)
    motion.add_wheels(22 * TICK_NS, Pose2(0.1))
    assert motion.between(0, 1.1).xy == pytest.approx(2.2, abs=0.01)


def test_excluding_the_wheels_in_hindsight_changes_the_path_but_not_the_odom_frame():
    motion = rolling(2, 1)
    odom_T_base = motion.odom_T_base(1)
    motion.add_image(16 * TICK_NS, Step(12 * TICK_NS, 16 * TICK_NS, Pose2(0.1), 1e-4 * np.eye(3)))
    motion.revise(0.6, Verdict(excluded=frozenset({Sensor.ODOMETRY})))
    assert [motion.between(*span_s).xy for span_s in ((0, 0.6), (0.6, 0.8))] == pytest.approx([1.2, 0.1], abs=1e-3)
    assert motion.odom_T_base(1) == odom_T_base


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.floats(-5, 5), st.floats(-1, 1), st.integers(0, 1000))
def test_the_derivatives_by_the_calibration_are_those_of_the_motion(speed_m_s, turn_rad_s, seed):
    motion, calibration = (
        rolling(speed_m_s, 1, turn_rad_s),
        np.random.default_rng(seed).normal(0, 0.2, CALIBRATION_SIZE),
    )
    motion.add_image(20 * TICK_NS, Step(0, 20 * TICK_NS, Pose2(speed_m_s, 0.3, turn_rad_s), 1e-4 * np.eye(3)))
    blend = motion.blend(0.2, 0.9)
    xy, yaw_rad, by_xy, by_yaw = blend.linearized(calibration)
    nudged = [blend.calibrated(calibration + 1e-6 * term) for term in np.eye(CALIBRATION_SIZE)]
    np.testing.assert_allclose([(each.xy - xy) * 1e6 for each in nudged], by_xy, atol=1e-4)
    np.testing.assert_allclose([(each.yaw_rad - yaw_rad) * 1e6 for each in nudged], by_yaw, atol=1e-4)

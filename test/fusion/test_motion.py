import math

import numpy as np
import pytest

from crossview_ros.fusion.keyframes import Keyframes
from crossview_ros.fusion.motion import Motion
from crossview_ros.geometry.poses import Pose2


def rolling(speed_m_s, until_s, start=Pose2(30, -20, 3.1)):  # noqa: B008
    motion = Motion()
    for tick in range(round(until_s * 20) + 1):
        motion.add_wheels(tick / 20, start @ Pose2(speed_m_s * tick / 20))
    return motion


def test_the_path_is_interpolated_and_briefly_extrapolated():
    motion = rolling(2, 1)
    assert [motion.at(time_s).x for time_s in (0.52, 1.1)] == pytest.approx([1.04, 2.2])
    assert motion.at(60).x < 10
    assert motion.at(60).variance_m2 > 100**2


@pytest.mark.parametrize("bad", [Pose2(), Pose2(math.nan), Pose2(1e12), Pose2(28, -19.9, math.inf)])
def test_odometry_that_restarts_or_is_absurd_does_not_move_the_robot(bad):
    motion = rolling(2, 1)
    motion.add_wheels(1.05, bad)
    motion.add_wheels(1.1, Pose2(0.1))
    assert motion.at(1.1).pose.xy == pytest.approx([2.2, 0], abs=0.01)


def test_images_overrule_slipping_wheels_but_not_the_odom_frame():
    motion = rolling(2, 1)
    odom_T_base = motion.at(1).odom_T_base
    motion.add_visual(0.6, 0.8, Pose2(0.1), 1e-4 * np.eye(3))
    assert [motion.at(time_s).x for time_s in (0.6, 0.8, 1)] == pytest.approx([1.2, 1.3, 1.7])
    assert motion.at(1).odom_T_base == odom_T_base


@pytest.mark.parametrize("speed_m_s", [0.5, 2, 3, 8, 25])
@pytest.mark.parametrize("rate_hz", [5, 30])
def test_a_match_is_due_every_two_metres_or_half_second(speed_m_s, rate_hz):
    motion, keyframes = rolling(speed_m_s, 8), Keyframes()
    gaps_s = np.diff([time_s for time_s in np.arange(0, 8, 1 / rate_hz) if keyframes.due(motion.at(time_s))])
    assert gaps_s.max() <= min(max(0.5, 2 / speed_m_s), 1) + 1e-3
    assert gaps_s.min() > 0.39

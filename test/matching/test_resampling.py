import math

import numpy as np
import pytest

from crossview_ros.geometry.grid import Grid
from crossview_ros.geometry.poses import Pose2
from crossview_ros.matching.interface import PoseScores
from crossview_ros.matching.resampling import resample

YAWS_RAD = np.arange(-90, 90) * math.tau / 180


def bump(pose, grid):
    over_xy = np.exp(-((grid.xs - pose.x) ** 2 + (grid.ys[:, None] - pose.y) ** 2) / 4)
    return PoseScores((np.exp(20 * (np.cos(YAWS_RAD - pose.yaw_rad) - 1))[:, None, None] * over_xy), YAWS_RAD, grid)


@pytest.mark.parametrize("seed", range(6))
def test_scores_move_with_the_robot_on_to_another_lattice(seed):
    rng = np.random.default_rng(seed)
    pose, motion = (Pose2(*rng.uniform(-2, 2, 2), rng.uniform(-math.pi, math.pi)) for _ in range(2))
    moved, grid = pose @ motion, Grid.around(*rng.uniform(-1, 1, 2), 0.4, 45)
    carried = resample(bump(pose, Grid.around(0, 0, 0.8, 25)), YAWS_RAD, grid, motion)
    yaw, row, column = np.unravel_index(carried.argmax(), carried.shape)
    assert grid.to_xy(np.array([column, row])) == pytest.approx(moved.xy, abs=0.3)
    assert math.cos(YAWS_RAD[yaw] - moved.yaw_rad) > math.cos(math.radians(6))


def test_many_small_shifts_neither_blur_nor_sharpen_a_peak():
    grid = Grid.around(0, 0, 0.4, 41)
    scores = bump(Pose2(), grid)
    for step_m in [0.2, -0.2] * 20:
        scores = PoseScores(resample(scores, YAWS_RAD, grid, Pose2(step_m, 0, 0)), YAWS_RAD, grid)
    assert scores.log_ratio == pytest.approx(bump(Pose2(), grid).log_ratio, abs=0.05)


def test_poses_that_were_not_searched_score_as_the_nearest():
    scores = bump(Pose2(1.6, 0, 0), Grid.around(0, 0, 0.8, 5))
    (plane,) = resample(scores, np.zeros(1), Grid.around(20, 0, 0.8, 5))
    assert plane == pytest.approx(np.tile(scores.log_ratio[90, :, -1:], 5), abs=1e-5)

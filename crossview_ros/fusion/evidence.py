"""Match scores summed along the drive, over every pose that the robot may now have. Rivals stay until one wins."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from crossview_ros.fusion.gaussian import Gaussian, spread
from crossview_ros.geometry.grid import Grid
from crossview_ros.geometry.poses import Pose2, wrap_rad
from crossview_ros.matching.interface import Match, PoseScores, SearchWindow
from crossview_ros.matching.resampling import resample

CELL_M = 0.4
MAX_CELLS = 80  # across; wider windows get coarser cells
YAW_STEP_RAD = math.radians(2)
MEMORY_M = 60.0
MISLEADING = 0.05  # the share of views whose peak is not the robot's place
LEVEL_LIMITS = (-1.5, 0.5)


@dataclass(frozen=True, eq=False)
class Verdict:
    log_ratio: float  # that the robot is somewhere under the prior, against imagery that shows another place
    posterior: Gaussian  # rival peaks widen it


def tempered(match: Match) -> PoseScores:
    """A view's scores, such that no single view can settle the matter either way.

    Their shape carries over to unfamiliar ground, but their level does not: whole districts score high or low. So
    the level is taken out, and a little of it is put back from the matcher's own probability.
    """
    scores = match.scores.log_ratio
    imaged = scores != 0
    ratio = np.exp(scores - scores.max())
    ratio /= ratio.mean(where=imaged) + 1e-30 if imaged.any() else 1
    odds = (match.probability + 1e-9) / (1 - match.probability + 1e-9)
    level = float(np.clip(math.log(odds) / 4, *LEVEL_LIMITS))
    return replace(match.scores, log_ratio=np.log((1 - MISLEADING) * ratio + MISLEADING) * imaged + level)


def weigh(scores: PoseScores, prior: Gaussian) -> Verdict:
    """Bayes' rule on the lattice. The prior's position and yaw are taken as independent."""
    grid = scores.grid
    east, north = np.meshgrid(grid.xs - prior.mean[0], grid.ys - prior.mean[1])
    xy, yaws = np.stack([east.ravel(), north.ravel()]), wrap_rad(scores.yaws_rad - prior.mean[2])
    cell = spread(grid.m_per_px / math.sqrt(12), YAW_STEP_RAD / math.sqrt(12))
    covariance = prior.covariance + 3 * cell  # a prior narrower than a cell would fall between them
    over_xy = np.exp(-0.5 * (xy * np.linalg.solve(covariance[:2, :2], xy)).sum(0))
    over_yaw = np.exp(-0.5 * yaws**2 / covariance[2, 2])
    peak = float(scores.log_ratio.max())
    mass = np.exp(scores.log_ratio.reshape(len(yaws), -1) - peak) * np.outer(over_yaw, over_xy) + 1e-300
    log_ratio = peak + math.log(mass.sum() / (over_xy.sum() * over_yaw.sum() + 1e-300))
    mass /= mass.sum()
    by_xy, by_yaw = mass.sum(0), mass.sum(1)
    mode_rad = yaws[by_yaw.argmax()]
    yaws = wrap_rad(yaws - mode_rad) + mode_rad
    mean = np.append(xy @ by_xy, yaws @ by_yaw)
    xy, yaws = xy - mean[:2, None], yaws - mean[2]
    cross = xy @ (yaws @ mass)
    covariance = np.block([[xy * by_xy @ xy.T, cross[:, None]], [cross, yaws**2 @ by_yaw]])
    return Verdict(log_ratio, Gaussian(prior.mean + mean, covariance + cell))


class Evidence:
    def __init__(self) -> None:
        self._sum: PoseScores | None = None
        self.views = 0.0  # how many independent views the sum is worth
        self._attainable = 0.0  # the sum's peak, if all views had agreed

    @property
    def discord(self) -> float:
        """How much less the views like the best pose than each its own favourite.

        Wrong imagery has peaks too, but they do not move with the robot.
        """
        return max(self._attainable - float(self._sum.log_ratio.max()), 0.0) if self._sum else 0.0

    def add(
        self, scores: PoseScores, window: SearchWindow, motion: Pose2, weight: float
    ) -> tuple[PoseScores, PoseScores]:
        """Carry the sum along by `motion` and add a view. Gives the sum, and the view alone on the same lattice."""
        any_heading = window.yaw_range_rad > math.pi / 2  # so many headings leave time only for the matcher's own cells
        cell_m = max(scores.grid.m_per_px if any_heading else 0, CELL_M, 2 * window.radius_m / MAX_CELLS)
        grid = Grid.around(window.centre.x, window.centre.y, cell_m, math.ceil(2 * window.radius_m / cell_m))
        yaws_rad = self._yaws(window, motion)
        view = resample(scores, yaws_rad, grid)
        total = np.float32(weight) * view
        kept = math.exp(-math.hypot(motion.x, motion.y) / MEMORY_M)
        if self._sum:
            total += np.float32(kept) * resample(self._sum, yaws_rad, grid, motion)
        self._sum, self.views = PoseScores(total, yaws_rad, grid), kept * self.views + weight
        self._attainable = kept * self._attainable + weight * float(view.max())
        return self._sum, PoseScores(view, yaws_rad, grid)

    def _yaws(self, window: SearchWindow, motion: Pose2) -> np.ndarray:
        """The lattice turns with the robot, so that the sum is never blurred across headings."""
        middle_rad = window.centre.yaw_rad
        if self._sum:
            turned_rad = self._sum.yaws_rad[0] + motion.yaw_rad
            middle_rad = turned_rad + round(wrap_rad(middle_rad - turned_rad) / YAW_STEP_RAD) * YAW_STEP_RAD
        reach = round(window.yaw_range_rad / YAW_STEP_RAD)
        return (middle_rad + np.arange(-reach, reach + 1) * YAW_STEP_RAD)[: round(math.tau / YAW_STEP_RAD)]

"""The lock test: a sequential probability ratio test of "the robot is here" against "the views show another place".

Before a lock, a histogram filter sums the views over every pose that the robot may have. After it, the same log-odds
go on from the locked pose. All odds are natural logarithms.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from crossview_ros.fusion.gaussian import Gaussian, isotropic
from crossview_ros.geometry.grid import Grid
from crossview_ros.geometry.poses import Pose2, wrap_rad
from crossview_ros.ground.motion import Placement
from crossview_ros.matching.interface import RADII_M, RADIUS_SIGMAS, YAW_RANGES_DEG, Match, PoseScores, SearchWindow
from crossview_ros.matching.resampling import resample
from crossview_ros.settings.fusion import FusionSettings

CELL_M, YAW_STEP_RAD = 0.4, math.radians(2)
MAX_CELLS = 80  # across; wider windows get coarser cells
MEMORY_M = 60.0
VIEW_M = 10.0  # mosaics this far apart have rival peaks of their own
MAX_WEIGHT = 0.6  # the first view after a gap overlaps those that follow it
MIN_VIEWS = 1.7
OUTLIER_SHARE = 0.05  # of views, whose peak is not the robot's place
LEVEL_SHARE, LEVEL_LIMITS = 0.4, (-1.5, 1.0)
HOPELESS, MAX_LOG_ODDS = -4.0, 15.0  # a search starts again below the first, and a lock earns no more than the second
MAX_RECENT = 1.5
SHARP = 1.1, math.radians(5)  # the sigmas of a single place: along its minor axis, and in yaw
BLUNT_M = 1.5 * SHARP[0]  # along an axis with this sigma, a lock holds nothing

TOLERANCE = isotropic(0.4, math.radians(1.5))  # how far a true peak strays from the true pose
NEARBY = isotropic(1.5, math.radians(3))  # where a lock that has slipped would be
SEARCHED = isotropic(3.5, math.radians(3))  # the least that is searched without a lock, or with one in doubt
FAR, FAR_SHARE = isotropic(6.0), 0.1  # the tail of that prior, for a receiver that is far past its claim


class Posterior(NamedTuple):
    log_ratio: float  # that the robot is somewhere under the prior, against imagery that shows another place
    pose: Gaussian  # rival peaks widen it
    at_mode: float  # the score of the likeliest pose


def tempered(match: Match) -> PoseScores:
    """A view's scores, normalised to a mean likelihood of 1, as their offset varies with the terrain.

    A little of the offset is put back from the matcher's own probability. No single view can settle the test.
    """
    scores, imaged = match.scores.log_ratio, True if match.scores.imaged is None else match.scores.imaged
    ratio = np.exp(scores - scores.max())
    ratio /= ratio.mean(where=imaged) + 1e-30
    odds = (match.probability + 1e-9) / (1 - match.probability + 1e-9)
    level = float(np.clip(LEVEL_SHARE * math.log(odds), *LEVEL_LIMITS))
    return replace(match.scores, log_ratio=np.log((1 - OUTLIER_SHARE) * ratio + OUTLIER_SHARE) * imaged + level)


def posterior(scores: PoseScores, prior: Gaussian, far_share: float = 0.0) -> Posterior:
    """Bayes' rule on the lattice. The prior's position and yaw are taken as independent."""
    grid = scores.grid
    east, north = np.meshgrid(grid.xs - prior.mean[0], grid.ys - prior.mean[1])
    xy, yaws = np.stack([east.ravel(), north.ravel()]), wrap_rad(scores.yaws_rad - prior.mean[2])
    cell = isotropic(grid.m_per_px / math.sqrt(12), YAW_STEP_RAD / math.sqrt(12))
    covariance = prior.covariance + 3 * cell  # a prior narrower than a cell would fall between them
    over_xy = sum(
        share * np.exp(-0.5 * (xy * (np.linalg.inv(part) @ xy)).sum(0)) / math.sqrt(np.linalg.det(part))
        for share, part in ((1 - far_share, covariance[:2, :2]), (far_share, (covariance + FAR)[:2, :2]))
    )
    over_yaw = np.exp(-0.5 * yaws**2 / covariance[2, 2])
    peak = float(scores.log_ratio.max())
    mass = np.exp(scores.log_ratio.reshape(len(yaws), -1) - peak) * np.outer(over_yaw, over_xy) + 1e-300
    log_ratio = peak + math.log(mass.sum() / (np.sum(over_xy) * over_yaw.sum() + 1e-300))
    mass /= mass.sum()
    by_xy, by_yaw = mass.sum(0), mass.sum(1)
    mode_rad = yaws[by_yaw.argmax()]
    yaws = wrap_rad(yaws - mode_rad) + mode_rad
    mean = np.append(xy @ by_xy, yaws @ by_yaw)
    xy, yaws = xy - mean[:2, None], yaws - mean[2]
    cross = xy @ (yaws @ mass)
    covariance = np.block([[xy * by_xy @ xy.T, cross[:, None]], [cross, yaws**2 @ by_yaw]])
    return Posterior(
        log_ratio, Gaussian(prior.mean + mean, covariance + cell), float(scores.log_ratio.flat[mass.argmax()])
    )


def measurement(match: Match, nearby: Gaussian) -> Gaussian:
    """What one view says, free of any prior. One that would not stand alone can still refine a place that is known."""
    if not match.accepted:
        return posterior(match.scores, nearby).pose.divided_by(nearby)
    window = match.query.window
    prior = Gaussian.at(window.centre, isotropic(window.sigma_m, window.yaw_range_rad / math.sqrt(3)))
    return Gaussian.at(match.map_T_base, match.covariance).divided_by(prior)


def shown_offset(locked: Gaussian, other: Gaussian) -> np.ndarray:
    """From a lock to another position, as far as the imagery shows it: on a straight road, only across."""
    variances, axes = np.linalg.eigh(locked.covariance[:2, :2])
    sharp = axes[:, variances < BLUNT_M**2]
    return np.append(sharp @ sharp.T @ other.offset_from(locked)[:2], 0)


class HistogramFilter:
    """Scores summed along the drive, over every pose that the robot may now have. Rivals stay until one wins."""

    def __init__(self) -> None:
        self.total: PoseScores | None = None
        self.views = 0.0  # how many independent views the sum is worth
        self._attainable = 0.0  # the sum's peak, if all views had agreed

    @property
    def inconsistency(self) -> float:
        """How far the best pose falls short of each view's own. Wrong imagery's peaks do not move with the robot."""
        return max(self._attainable - float(self.total.log_ratio.max()), 0.0) if self.total else 0.0

    def start_from(self, pose: Gaussian, match: Match) -> None:
        """A place with no heading becomes a ring as the robot drives. The sum can hold that, and a Gaussian cannot."""
        grid, variance_m2 = match.scores.grid, pose.axes_m[1] ** 2
        squared_m2 = np.add.outer((grid.ys - pose.mean[1]) ** 2, (grid.xs - pose.mean[0]) ** 2)
        ratio = np.exp(-squared_m2 / variance_m2 / 2) * RADII_M[-1] ** 2 / variance_m2 / 2  # against the widest search
        log_ratio = np.log(ratio + OUTLIER_SHARE) + np.zeros_like(match.scores.log_ratio)
        self.add(replace(match.scores, log_ratio=log_ratio.astype(np.float32)), match.query.window, Pose2(), 1.0)
        self.views = 0.0

    def add(self, scores: PoseScores, window: SearchWindow, motion: Pose2, weight: float) -> PoseScores:
        """Carry the sum along by `motion` and add a view. Gives the view on the sum's lattice."""
        any_heading = window.yaw_range_rad > math.pi / 2  # so many headings leave time only for coarse cells
        cell_m = max(CELL_M * (1 + any_heading), 2 * window.radius_m / MAX_CELLS)
        grid = Grid.around(window.centre.x, window.centre.y, cell_m, math.ceil(2 * window.radius_m / cell_m))
        # The lattice turns with the robot, so that the sum is never blurred across headings.
        turned_rad = self.total.yaws_rad[0] + motion.yaw_rad if self.total else window.centre.yaw_rad
        middle, reach = (
            round(rad / YAW_STEP_RAD) for rad in (wrap_rad(window.centre.yaw_rad - turned_rad), window.yaw_range_rad)
        )
        yaws_rad = (turned_rad + (middle + np.arange(-reach, reach + 1)) * YAW_STEP_RAD)[
            : round(math.tau / YAW_STEP_RAD)
        ]
        view = resample(scores, yaws_rad, grid)
        total, kept = np.float32(weight) * view, math.exp(-math.hypot(motion.x, motion.y) / MEMORY_M)
        if self.total:
            total += np.float32(kept) * resample(self.total, yaws_rad, grid, motion)
        self.total, self.views = PoseScores(total, yaws_rad, grid), kept * self.views + weight
        self._attainable = kept * self._attainable + weight * float(view.max())
        return PoseScores(view, yaws_rad, grid)


@dataclass(frozen=True, eq=False)
class Candidate:
    """The one place that the views so far point to."""

    log_odds: float
    pose: Gaussian
    measured: Gaussian  # free of the prior


class LockTest:
    def __init__(self, settings: FusionSettings, pointed: bool = False) -> None:
        """`pointed` says that the pose starts from an initial pose."""
        self._settings, self._histogram, self._pointed = settings, HistogramFilter(), pointed
        self._last: Placement | None = None
        self.log_odds = 0.0  # of the lock; there is none at zero or below
        self.searched_m = 0.0  # since a match was last believed
        self.agrees = True  # whether the newest view, by itself, bears the lock out
        self._recent = 0.0  # the mean of the lock's last log-likelihood ratios

    @property
    def supported(self) -> bool:
        return self.log_odds > 0 and self._recent >= 0

    def prior(self, pose: Gaussian) -> Gaussian:
        """Where to look, given the lock's pose or else the one from GNSS."""
        if self.log_odds > 0:
            return pose.widened(NEARBY if self.supported else SEARCHED)
        return pose.widened(SEARCHED if pose.axes_m[0] < math.sqrt(SEARCHED[0, 0]) / 2 else TOLERANCE)

    def window(self, pose: Gaussian) -> SearchWindow:
        """Three sigma of the prior, and of its tail once that has not been enough."""
        prior = self.prior(pose).widened(FAR * (self.searched_m > VIEW_M and not self.supported))
        radius_m = _round_up(RADIUS_SIGMAS * prior.axes_m[1], RADII_M)
        yaw_range_deg = _round_up(RADIUS_SIGMAS * math.degrees(prior.sigmas[2]), YAW_RANGES_DEG)
        return SearchWindow(prior.pose, radius_m, math.radians(yaw_range_deg))

    def weight(self, placement: Placement) -> float:
        """The share of an independent view that one from here would be."""
        new_ground_m = self._last.sample.to(placement.sample).new_ground_m if self._last else 0.0
        return min(max(new_ground_m / VIEW_M, 1e-3), MAX_WEIGHT)

    def add(self, match: Match, placement: Placement, pose: Gaussian) -> Candidate | None:
        """`pose` is the lock's, or else the one from GNSS."""
        weight, last, self._last = self.weight(placement), self._last or placement, placement
        self.searched_m += weight * VIEW_M
        histogram = self._histogram = self._histogram if last.segment == placement.segment else HistogramFilter()
        if self._pointed and last is placement and match.query.window.yaw_range_rad > math.pi / 2:
            histogram.start_from(pose.widened(TOLERANCE), match)
        view = histogram.add(tempered(match), match.query.window, last.sample.to(placement.sample).pose, weight)
        was_supported, self.agrees, cost = self.supported, True, self._settings.lock_inconsistency_weight
        if self.log_odds > 0:
            here = posterior(view, pose.widened(TOLERANCE))
            log_ratio = here.log_ratio - cost * (float(view.log_ratio.max()) - here.at_mode)
            self.log_odds, self.agrees = min(self.log_odds + weight * log_ratio, MAX_LOG_ODDS), log_ratio > 0
            self._recent = min(self._recent + weight * (log_ratio - self._recent), MAX_RECENT)
        assert histogram.total
        prior = self.prior(pose)
        best = posterior(histogram.total, prior, FAR_SHARE)
        log_odds = best.log_ratio - cost * histogram.inconsistency
        if log_odds < HOPELESS or was_supported > self.supported:
            self._histogram = HistogramFilter()  # or a misleading stretch would outvote the good one after it
            return None
        # One sharp direction is enough: on a straight road the other stays with GNSS.
        if best.pose.axes_m[0] > SHARP[0] or best.pose.sigmas[2] > SHARP[1] or histogram.views < MIN_VIEWS:
            return None
        tries = 1 + self.searched_m / VIEW_M  # a long search has had many chances of a coincidence
        prior = prior.widened(FAR * (best.pose.separation(prior) > RADIUS_SIGMAS**2))
        return Candidate(log_odds - math.log(tries), best.pose, best.pose.divided_by(prior, max_shrinkage=0.95))

    def accept(self, candidate: Candidate) -> None:
        self.log_odds, self._recent = min(candidate.log_odds, MAX_LOG_ODDS), MAX_RECENT


def _round_up(value: float, sizes: tuple[float, ...]) -> float:
    return next((size for size in sizes if size >= value), sizes[-1])

"""Where the keyframes were, from matches that are each too weak to say.

The trajectory of GNSS and odometry has the right shape, and is off by an amount that changes slowly. That offset is the
hidden state of a chain: GNSS keeps it inside a window, odometry keeps it steady, and the views on both sides vote.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from crossview_ros.geometry.grid import Grid
from crossview_ros.geometry.poses import Pose2
from crossview_ros.geometry.resampling import resample
from crossview_ros.matching.interface import MapMatcher, PoseScores, Query, SearchWindow
from crossview_ros.training.datasets.drive import RTK_SIGMA_M, YAW_RANGE_RAD, sigma_m
from crossview_ros.training.datasets.keyframes import Keyframe
from crossview_ros.training.pose_graph import optimize

RADIUS_M = 16.0
OFFSETS = Grid.around(0.0, 0.0, 0.4, 81)
_DRIFT_M = 0.15  # of the offset, from one keyframe to the next
_OVERLAP = 4.0  # this many neighbouring views count as one
_GNSS_MEMORY = 50  # and this many keyframes' fixes
_BROAD_M = 2.0
_MISLEADING_SHARE = 0.05
_XY = np.dstack(np.meshgrid(OFFSETS.xs, OFFSETS.ys))


def votes(matcher: MapMatcher, keyframes: Sequence[Keyframe], poses: Sequence[Pose2]) -> Iterator[np.ndarray]:
    """What each view says for `OFFSETS` from its pose, as a log-ratio; 0 where it has nothing to say."""
    for key, pose in zip(keyframes, poses, strict=True):
        window = SearchWindow(pose, RADIUS_M, YAW_RANGE_RAD)
        matcher.prepare(window)
        if match := matcher.match(Query(key.estimate.stamp_ns, key.view, window)):
            scores = match.scores
            yield resample(sharpened(scores), scores.grid, OFFSETS, Pose2(pose.x, pose.y))
        else:
            yield np.zeros(_XY.shape[:2], np.float32)


def sharpened(scores: PoseScores) -> np.ndarray:
    """How much likelier each position is than the few metres around it, at any yaw.

    Weights that meet a new look favour whole areas by mistake, taking snow for pavement, and do so in every view.
    What still matches truly is edges, and those give narrow peaks.
    """
    ratio = np.exp(scores.log_ratio.astype(float).clip(-100, 100)).mean(axis=0)
    return np.log(ratio / cv2.GaussianBlur(ratio, (0, 0), _BROAD_M / scores.grid.m_per_px)).astype(np.float32)


def label(keyframes: Sequence[Keyframe], poses: Sequence[Pose2], voted: np.ndarray) -> tuple[list[Pose2], np.ndarray]:
    """The smoothed trajectory, and how sure of each position the votes left it, in metres."""
    covariances = np.array([key.estimate.covariance for key in keyframes])
    gnss_sigmas_m = np.array([sigma_m(covariance) for covariance in covariances])
    exact = gnss_sigmas_m < RTK_SIGMA_M
    weights = np.where(exact, 1.0, 1 / min(len(poses), _GNSS_MEMORY)) / gnss_sigmas_m.clip(RTK_SIGMA_M) ** 2
    log_windows = -0.5 * weights[:, None, None] * np.square(_XY).sum(axis=-1)
    log_votes = np.logaddexp(voted, math.log(_MISLEADING_SHARE)) / _OVERLAP
    moved = list(poses)
    for index, posterior in enumerate(_posteriors(log_windows + log_votes)):
        if not exact[index]:
            east_m, north_m = offset = _peak(posterior)
            moved[index] = Pose2(poses[index].x + east_m, poses[index].y + north_m, poses[index].yaw_rad)
            spread = np.einsum("rc,rci,rcj->ij", posterior, _XY - offset, _XY - offset)
            covariances[index] = np.diag([0.0, 0.0, YAW_RANGE_RAD**2])
            covariances[index, :2, :2] = spread + _DRIFT_M**2 * np.eye(2)
    trajectory = optimize(moved, covariances, [key.estimate.odom_T_base for key in keyframes])
    return trajectory, np.array([sigma_m(covariance) for covariance in covariances])


def _posteriors(log_likelihoods: np.ndarray) -> np.ndarray:
    """The forward-backward algorithm."""
    likelihoods = np.exp(log_likelihoods - log_likelihoods.max(axis=(1, 2), keepdims=True)) + 1e-30
    side = (_DRIFT_M / OFFSETS.m_per_px) ** 2 / 2
    kernel = np.array([side, 1 - 2 * side, side])
    posteriors = likelihoods.copy()
    for order in (range(len(likelihoods)), reversed(range(len(likelihoods)))):
        carried: np.ndarray = np.ones(_XY.shape[:2])
        for index in order:
            posteriors[index] *= carried
            carried = cv2.sepFilter2D(carried * likelihoods[index], -1, kernel, kernel)
            carried = carried / carried.sum() + 1e-12  # a fix may jump, and wheels may slip
    return posteriors / posteriors.sum(axis=(1, 2), keepdims=True)


def _peak(posterior: np.ndarray) -> np.ndarray:
    """The mean near the mode: that of the whole may lie between two rivals."""
    near = np.linalg.norm(_XY - _XY.reshape(-1, 2)[posterior.argmax()], axis=-1) < 1.5
    return np.average(_XY[near], axis=0, weights=posterior[near])

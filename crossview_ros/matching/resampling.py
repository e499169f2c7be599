"""Pose scores from one lattice to another."""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np

from crossview_ros.geometry.grid import Grid
from crossview_ros.geometry.poses import Pose2, wrap_rad
from crossview_ros.matching.interface import PoseScores

_LOBES, _PHASES = 4, 32


def resample(scores: PoseScores, yaws_rad: np.ndarray, grid: Grid, motion: Pose2 | None = None) -> np.ndarray:
    """Scores for the poses of another lattice, which the robot has reached by `motion` since.

    Poses that were not searched score as the nearest that were.
    """
    motion, source = motion or Pose2(), scores.grid
    count = len(scores.yaws_rad)
    step_rad = (scores.yaws_rad[-1] - scores.yaws_rad[0]) / (count - 1) if count > 1 else 1.0
    wraps = count * step_rad > math.tau - step_rad / 2
    then_rad = yaws_rad - motion.yaw_rad
    lower, share = np.divmod(wrap_rad(then_rad - scores.yaws_rad.mean()) / step_rad + (count - 1) / 2, 1)
    below, above = (
        scores.log_ratio.take(lower.astype(int) + side, axis=0, mode="wrap" if wraps else "clip") for side in (0, 1)
    )
    blended = below + share.astype(np.float32)[:, None, None] * (above - below)
    travel = complex(motion.x, motion.y) * np.exp(1j * then_rad)
    u, v = source.to_uv(grid.to_xy(np.zeros(2)) - np.column_stack([travel.real, travel.imag])).T[..., None]
    zoom = grid.m_per_px / source.m_per_px
    rows = _lanczos(v + zoom * np.arange(grid.height), source.height)
    return rows @ blended @ _lanczos(u + zoom * np.arange(grid.width), source.width).transpose(0, 2, 1)


def _lanczos(places: np.ndarray, size: int) -> np.ndarray:
    """The weights (..., size) that read a row at these places.

    A drive's sum is shifted at every match: a linear kernel would blur it away, and the usual cubic one sharpens it.
    """
    return _lanczos_table(size)[np.rint(np.clip(places, 0, size - 1) * _PHASES).astype(int)]


@lru_cache(maxsize=32)
def _lanczos_table(size: int) -> np.ndarray:
    taps = np.arange(-_LOBES, size + _LOBES)
    offsets = np.arange((size - 1) * _PHASES + 1)[:, None] / _PHASES - taps
    weights = np.sinc(offsets) * np.sinc(offsets / _LOBES) * (np.abs(offsets) < _LOBES)
    weights = weights @ np.eye(size)[taps.clip(0, size - 1)]  # the ends repeat outwards
    return (weights / weights.sum(1, keepdims=True)).astype(np.float32)

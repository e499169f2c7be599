"""GNSS receivers and wheel odometry, with the faults that real ones have."""

from __future__ import annotations

import math
from itertools import pairwise
from typing import Literal

import numpy as np

from crossview_ros.geometry.poses import Pose2, rotation

GnssKind = Literal["consumer", "overconfident", "canyon", "rtk", "none"]
OdometryKind = Literal["wheels", "slipping", "none"]

CLAIMED_SIGMA_M = {"consumer": 3.0, "overconfident": 0.8, "canyon": 3.0, "rtk": 0.02}


def wander(
    times_s: np.ndarray, sigma: float, memory_s: float, start: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """A first-order Gauss-Markov process, of shape (times, len(start))."""
    values = [start]
    for kept in np.exp(-np.diff(times_s) / memory_s):
        values.append(kept * values[-1] + rng.normal(0, sigma * math.sqrt(1 - kept**2), len(start)))
    return np.array(values)


def gnss_errors(times_s: np.ndarray, kind: GnssKind, rng: np.random.Generator) -> np.ndarray:
    """East and north error of each fix. In a canyon, reflections add 15 m for a fifth of the drive, 20 s at most."""
    if kind == "rtk":
        return rng.normal(0, CLAIMED_SIGMA_M[kind], (len(times_s), 2))
    bias_way, jump_way = (rotation(angle_rad)[:, 0] for angle_rad in rng.uniform(0, math.tau, 2))
    errors = wander(times_s, 3.5, 90.0, 5.0 * bias_way, rng) + rng.normal(0, 0.3, (len(times_s), 2))
    if kind == "canyon":
        since_s = times_s - times_s.mean()
        errors[(since_s > 0) & (since_s < min(np.ptp(times_s) / 5, 20.0))] += 15.0 * jump_way
    return errors


def wheel_odometry(times_s: np.ndarray, poses: np.ndarray, kind: OdometryKind, rng: np.random.Generator) -> list[Pose2]:
    """Poses from an origin of their own, with a scale error and a gyro bias. Slipping wheels spin for 2 s halfway."""
    scales = np.full(len(times_s), 1 + rng.choice([-1, 1]) * rng.uniform(0.01, 0.03))
    if kind == "slipping":
        scales[abs(times_s - times_s.mean()) < 1] = 1.35
    drift_rad_s = rng.choice([-1, 1]) * math.radians(rng.uniform(0.05, 0.15))
    reported = [Pose2(rng.uniform(-30, 30), rng.uniform(-30, 30), rng.uniform(-math.pi, math.pi))]
    for (before, after), period_s, scale in zip(pairwise(poses.tolist()), np.diff(times_s), scales, strict=False):
        step = Pose2(*before).inverse() @ Pose2(*after)
        turn_rad = step.yaw_rad + drift_rad_s * period_s + rng.normal(0, 1e-3 * math.sqrt(period_s))
        reported.append(reported[-1] @ Pose2(float(scale * step.x), float(scale * step.y), float(turn_rad)))
    return reported

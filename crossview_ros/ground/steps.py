"""The base's motion as the images show it, and how sure that is."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from crossview_ros.geometry.poses import Pose2, rotation
from crossview_ros.ground.attempts import Attempt
from crossview_ros.ground.egomotion import YAW

# How much the speed may have changed since the last step. Anything more is something that moves across the view.
MAX_ACCELERATION_M_S2, DOUBTFUL_ACCELERATION_M_S2 = 10.0, 3.0
JITTER_SHARE, JITTER_M = 0.25, 0.03

# Neighbouring tracks share their errors, and no ground is quite a plane.
INFLATION = 4.0
ALONG_SHARE, ACROSS_SHARE, TURN_SHARE = 0.02, 0.01, 0.005
DOUBTFUL_SHARE = 0.12  # with little ground in view, a pavement or a verge may pass for it
DOUBTFUL_RAD = math.radians(0.15)  # and traffic that keeps pace may pass for the distance
FLOOR_M, FLOOR_RAD = 0.001, 1e-4


@dataclass(frozen=True, eq=False)
class Step:
    """The base's motion between two frames, from their images alone."""

    start_ns: int
    end_ns: int
    motion: Pose2  # the base at the end, in the base at the start
    covariance: np.ndarray  # 3×3 over x, y and yaw; without the scale error that all steps share


def reachable(last: Step, step: Step, convincing: bool) -> bool:
    limit_m_s2 = MAX_ACCELERATION_M_S2 if convincing else DOUBTFUL_ACCELERATION_M_S2
    period_ns = step.end_ns - step.start_ns
    expected = last.motion.xy * period_ns / (last.end_ns - last.start_ns)
    change_m = limit_m_s2 * period_ns * (step.end_ns - last.end_ns) / 1e18
    return math.dist(step.motion.xy, expected) < change_m + JITTER_SHARE * math.hypot(*expected) + JITTER_M


def base_motion(attempt: Attempt, base_T_optical: np.ndarray, key_T_last: Pose2) -> tuple[Pose2, np.ndarray]:
    """The base in the key's base, from the camera's motion in its own heights, and the covariance of the last step."""
    fit, lever, height_m = attempt.fit, base_T_optical[:2, 3], base_T_optical[2, 3]
    shift, yaw_rad = fit.state[:2] * height_m, float(fit.state[YAW])
    units = np.array([height_m, height_m, 1.0])
    covariance = INFLATION * fit.covariance[np.ix_([0, 1, YAW], [0, 1, YAW])] * np.outer(units, units)
    along_share = ALONG_SHARE if attempt.convincing else DOUBTFUL_SHARE
    latest = shift - key_T_last.apply(lever) + lever
    along, across = along_share * latest, ACROSS_SHARE * latest[::-1] * [-1, 1]
    covariance[:2, :2] += np.outer(along, along) + np.outer(across, across) + FLOOR_M**2 * np.eye(2)
    covariance[2, 2] += (TURN_SHARE * yaw_rad) ** 2 + (FLOOR_RAD if attempt.convincing else DOUBTFUL_RAD) ** 2
    turned = rotation(yaw_rad) @ lever
    to_base = np.array([[1, 0, turned[1]], [0, 1, -turned[0]], [0, 0, 1]])
    x, y = (shift + lever - turned).tolist()
    return Pose2(x, y, yaw_rad), to_base @ covariance @ to_base.T

"""Wheel odometry beside visual odometry: each shows the other's faults."""

from __future__ import annotations

import cmath
import math
from collections import deque

import numpy as np

from crossview_ros.geometry.poses import Pose2, rotation, wrap_rad
from crossview_ros.ground.steps import Step

HISTORY = 400  # steps; a slip must fill half of them before it passes for a wrong camera height
MIN_SAMPLES = 3
SURE_SAMPLES = 10
MAX_HEIGHT_RATIO = 2.0
MAX_YAW_ERROR_RAD = math.radians(10)
INLIER_SHARE = 0.15
AGREEMENT_SHARE = 0.24  # of a step's length: stamps that are 10 ms off already cost 10% at 10 Hz
AGREEMENT_M = 0.03
AGREEMENT_SIGMAS = 3.5

WHEEL_SHARE = 0.01
WHEEL_TURN_SHARE = 0.03
WHEEL_RAD_PER_S = math.radians(0.1)


class WheelCalibration:
    """The height and yaw of a mount that make its visual steps agree with the wheels."""

    def __init__(self) -> None:
        self._samples: deque[tuple[complex, complex]] = deque(maxlen=HISTORY)
        self._correction = 1 + 0j  # its length scales the height, and its angle turns the mount

    @property
    def sure(self) -> bool:
        return len(self._samples) >= SURE_SAMPLES

    def corrected(self, base_T_optical: np.ndarray) -> np.ndarray:
        corrected = base_T_optical.copy()
        corrected[:2, :3] = rotation(cmath.phase(self._correction)) @ base_T_optical[:2, :3]
        corrected[2, 3] *= abs(self._correction)
        return corrected

    def add(self, step: Step, wheels: Pose2, base_T_optical: np.ndarray) -> None:
        """Learn from a step that was measured with the corrected mount."""
        # Skidding wheels misjudge turns, so the camera's swing about the base is taken from the images for both.
        swing = (cmath.rect(1, step.motion.yaw_rad) - 1) * complex(*base_T_optical[:2, 3])
        seen, rolled = complex(*step.motion.xy) + swing, complex(*wheels.xy) + swing
        if abs(seen) < 10 * _sigma_m(step) or abs(swing) > abs(seen) / 2:
            return
        seen /= self._correction
        size, angle_rad = cmath.polar(rolled / seen)
        if not (1 / MAX_HEIGHT_RATIO < size < MAX_HEIGHT_RATIO and abs(angle_rad) < MAX_YAW_ERROR_RAD):
            return
        self._samples.append((seen, rolled / seen))
        if len(self._samples) >= MIN_SAMPLES:
            steps, ratios = np.array(self._samples).T
            middle = np.sort(ratios)[len(ratios) // 2]
            self._correction = np.average(ratios, weights=np.abs(steps) * (np.abs(ratios / middle - 1) < INLIER_SHARE))


class SlipDetector:
    """Slip lasts, and the errors of images and stamps do not. So a difference counts double once it has lasted."""

    def __init__(self) -> None:
        self._lead_m = np.zeros(2)

    def slipping(self, step: Step, wheels: Pose2) -> bool:
        difference_m, allowed_m = wheels.xy - step.motion.xy, _allowed_m(step)
        self._lead_m = self._lead_m / 2 + difference_m
        return math.hypot(*self._lead_m) > allowed_m and math.hypot(*difference_m) > allowed_m / 3


def agree(step: Step, wheels: Pose2) -> bool:
    """Whether both went as far, and about the same way."""
    return math.dist(step.motion.xy, wheels.xy) < _allowed_m(step)


def blend(step: Step, wheels: Pose2) -> Pose2:
    """The mean of two motions that agree, each weighed by its covariance."""
    sigma_m = WHEEL_SHARE * math.hypot(*wheels.xy)
    sigma_rad = WHEEL_TURN_SHARE * abs(wheels.yaw_rad) + WHEEL_RAD_PER_S * (step.end_ns - step.start_ns) / 1e9
    covariance = np.diag([sigma_m, sigma_m, sigma_rad]) ** 2
    difference = [*(step.motion.xy - wheels.xy), wrap_rad(step.motion.yaw_rad - wheels.yaw_rad)]
    x, y, yaw_rad = (covariance @ np.linalg.solve(covariance + step.covariance, difference)).tolist()
    return Pose2(wheels.x + x, wheels.y + y, wheels.yaw_rad + yaw_rad)


def _allowed_m(step: Step) -> float:
    return math.hypot(AGREEMENT_SHARE * math.hypot(*step.motion.xy), AGREEMENT_M, AGREEMENT_SIGMAS * _sigma_m(step))


def _sigma_m(step: Step) -> float:
    return math.sqrt(step.covariance[0, 0] + step.covariance[1, 1])

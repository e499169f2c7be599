"""Corrections reach the output gradually, so that a planner never sees the map twitch."""

from __future__ import annotations

import math

import numpy as np

from crossview_ros.fusion.gaussian import Gaussian

SETTLE_S = 0.4
JUMP_M = 2.0
JUMP_RAD = math.radians(10)


class Smoothing:
    def __init__(self) -> None:
        self.jumps = 0
        self._lag = np.zeros(3)  # output less estimate
        self._time_s = 0.0

    def corrected(self, time_s: float, before: Gaussian, after: Gaussian) -> None:
        """Note that the estimate of one moment has changed. A large change goes through at once, and is counted."""
        self._lag, self._time_s = self._lag_at(time_s) + before.offset_from(after), time_s
        if math.hypot(*self._lag[:2]) > JUMP_M or abs(self._lag[2]) > JUMP_RAD:
            self.jump()

    def jump(self) -> None:
        self._lag, self.jumps = np.zeros(3), self.jumps + 1

    def apply(self, time_s: float, pose: Gaussian) -> Gaussian:
        lag = self._lag_at(time_s)
        return Gaussian(pose.mean + lag, pose.covariance + np.outer(lag, lag))

    def _lag_at(self, time_s: float) -> np.ndarray:
        return self._lag * math.exp(-max(time_s - self._time_s, 0.0) / SETTLE_S)

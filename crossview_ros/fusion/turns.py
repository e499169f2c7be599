"""Images see turns without a gyro's bias or a wheel's skid, so they calibrate the odometry's."""

from __future__ import annotations

import math

import numpy as np

from crossview_ros.fusion import state
from crossview_ros.fusion.graph import Reading
from crossview_ros.fusion.motion import Waypoint

PERIOD_S = 2.0
VISUAL_RAD_S = math.radians(0.05)  # the errors that the steps of one period share
VISUAL_SHARE = 0.01


class Turns:
    def __init__(self) -> None:
        self._sums = np.zeros(4)

    def add(self, start: Waypoint, end: Waypoint, seen_rad: float, variance_rad2: float) -> Reading | None:
        """Compare one step of the images with the wheels. Once a period, what they add up to is given out."""
        variance_rad2 += abs(end.variance_rad2 - start.variance_rad2)
        self._sums += end.moving_s - start.moving_s, end.yaw_rad - start.yaw_rad, seen_rad, variance_rad2
        moving_s, rolled_rad, seen_rad, variance_rad2 = self._sums.tolist()
        if moving_s < PERIOD_S:
            return None
        self._sums[:] = 0
        variance_rad2 += (VISUAL_RAD_S * moving_s) ** 2 + (VISUAL_SHARE * seen_rad) ** 2
        by_state = np.zeros((1, state.SIZE))
        by_state[0, [state.TURN_SCALE, state.DRIFT]] = rolled_rad, -moving_s
        return Reading(
            end, np.array([[variance_rad2]]), lambda _, node: (by_state @ node - seen_rad, np.zeros((1, 3)), by_state)
        )

"""The heading that GNSS shows: the turn that lays the robot's own path on the fixes.

Paths are compared, not velocities, so reversing gives the heading of the body and not that of its travel.
"""

from __future__ import annotations

import cmath
import math

from crossview_ros.fusion.gnss import LocalFix
from crossview_ros.fusion.motion import Waypoint
from crossview_ros.fusion.state import BIAS_TIME_S

# These three are concentrations of a von Mises distribution, in 1/rad².
SEGMENT = 3.0
CLEAR = 10.0
REMEMBERED = 60.0
LONGEST_SEGMENT_S = 10.0
MEMORY_S = 120.0


class Course:
    def __init__(self) -> None:
        self._start: LocalFix | None = None
        self._turn = 0j  # its angle takes the path to the map, and its length is the concentration

    def add(self, fix: LocalFix) -> None:
        start = self._start = self._start or fix
        elapsed_s = fix.waypoint.time_s - start.waypoint.time_s
        driven, shown = _on_path(fix) - _on_path(start), complex(*(fix.xy - start.xy))
        variance_m2 = fix.noise_m**2 + start.noise_m**2 + 2 * fix.bias_m**2 * elapsed_s / BIAS_TIME_S
        variance_m2 += abs(fix.waypoint.variance_m2 - start.waypoint.variance_m2) + abs(0.05 * driven) ** 2
        if abs(driven) ** 2 < SEGMENT * variance_m2 and elapsed_s < LONGEST_SEGMENT_S and variance_m2 < 100:
            return
        self._start = fix
        unknown_turn_rad2 = abs(fix.waypoint.variance_rad2 - start.waypoint.variance_rad2)
        kept = math.exp(-elapsed_s / MEMORY_S) / (1 + abs(self._turn) * unknown_turn_rad2)
        self._turn *= min(kept, REMEMBERED / max(abs(self._turn), REMEMBERED))
        if (abs(shown) - abs(driven)) ** 2 < 9 * variance_m2:  # or the fixes jumped
            self._turn += shown * driven.conjugate() / variance_m2

    def heading(self, waypoint: Waypoint) -> tuple[float, float] | None:
        """The yaw in the map and its sigma, once they are clear."""
        if abs(self._turn) < CLEAR:
            return None
        return waypoint.yaw_rad + cmath.phase(self._turn), 1.2 / math.sqrt(abs(self._turn))


def _on_path(fix: LocalFix) -> complex:
    return complex(*fix.waypoint.pose.apply(fix.antenna_xy))

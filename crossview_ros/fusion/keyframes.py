"""Which frames are matched."""

from __future__ import annotations

from crossview_ros.fusion.motion import Waypoint

SPACING_M = 2.0
PERIOD_S = 0.5
LEAST_M = 0.25  # a view that has moved on by less says nothing new
SLOW_PERIOD_S = 1.0


class Keyframes:
    """At least every 2 m or every 0.5 s of motion, and every second on a slow robot. None while it stands."""

    def __init__(self) -> None:
        self._key: Waypoint | None = None
        self._previous: Waypoint | None = None

    def due(self, frame: Waypoint) -> bool:
        previous, self._previous = self._previous or frame, frame
        if self._key:
            # The next frame will be about as far on again: take this one if that would be too late.
            moved_m = self._key.new_ground_m(frame)
            next_m = frame.distance_m - self._key.distance_m + frame.distance_m - previous.distance_m
            next_s = frame.time_s - self._key.time_s + frame.time_s - previous.time_s
            if moved_m < LEAST_M or next_s <= (PERIOD_S if next_m > SPACING_M else SLOW_PERIOD_S) + 1e-3:
                return False
        self._key = frame
        return True

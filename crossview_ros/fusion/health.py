"""The state that the localizer reports, and its reason."""

from __future__ import annotations

import math

from crossview_ros.estimate import State
from crossview_ros.fusion.lock import Lock
from crossview_ros.fusion.track import OUTAGE_S, Track

NO_IMAGES_S = 3.0
TRACKING_M = 15.0  # how far a match carries


class Sight:
    """Whether there is anything to match."""

    def __init__(self) -> None:
        self.imagery_problem = ""
        self._image_problem = ""
        self._image_s = self._good_image_s = -math.inf

    def saw(self, time_s: float, problem: str) -> None:
        self._image_s = time_s
        if problem:
            self._image_problem = problem
        else:
            self._good_image_s = time_s

    def problem(self, now_s: float) -> str:
        if now_s - self._image_s > NO_IMAGES_S:
            return "no usable images are arriving"
        # One good camera is enough, and one bad frame is nothing.
        return self._image_problem if self._image_s - self._good_image_s > 1.0 else self.imagery_problem


def diagnose(track: Track | None, lock: Lock, blindness: str, now_s: float) -> tuple[State, str]:
    if track is None:
        return State.WAITING, "no GNSS fix or initial pose yet"
    outage = now_s - track.fixed_s > OUTAGE_S
    if lock.matched and not blindness and lock.matched.new_ground_m(track.graph.waypoint) < TRACKING_M:
        aside = "; no GNSS" if outage else "; GNSS has jumped" if track.jumped else ""
        return State.TRACKING, f"the view matches the imagery{aside}"
    if blindness:
        state, reason = State.GNSS_ONLY, blindness
    elif lock.matched:
        state, reason = State.SEARCHING, "the view has stopped matching the imagery"
    elif lock.fruitless:
        state, reason = State.GNSS_ONLY, "the view matches no place nearby: the imagery may be old, offset or wrong"
    else:
        state, reason = State.SEARCHING, "no place has won yet"
    if not track.graph.heading_known:
        reason += "; the heading is unknown until the robot has moved"
    return (State.DEAD_RECKONING, f"no GNSS, and {reason}") if outage else (state, reason)

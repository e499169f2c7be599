"""When matches may steer the pose, and when they must stop.

The `free` track never sees a match. A lock forks it once the summed evidence has one winner, and dropping the lock
returns to it, so a wrong lock leaves no trace.
"""

from __future__ import annotations

import math

import numpy as np

from crossview_ros.fusion import state
from crossview_ros.fusion.evidence import Evidence, Verdict, tempered, weigh
from crossview_ros.fusion.gaussian import Gaussian, spread
from crossview_ros.fusion.motion import Waypoint
from crossview_ros.fusion.track import GATE, Track
from crossview_ros.geometry.poses import Pose2
from crossview_ros.matching.interface import RADIUS_SIGMAS, Match, SearchWindow

RADIUS_M = (5.0, 30.0)
MIN_YAW_RANGE_RAD = math.radians(10)
VIEW_M = 10.0  # mosaics this far apart count as independent

WINNING_LOG_RATIO = 4.0
WINNING_VIEWS = 1.5
WINNING_SIGMA_M = 0.7
WINNING_SIGMA_RAD = math.radians(4)
MAX_CREDIT = 25.0
TOLERANCE = spread(0.4, math.radians(1.5))  # how far a true peak strays from the true pose
MODE = 1
NEARBY = spread(1.5, math.radians(4))
DOUBTED = spread(3.5, math.radians(5))


class Lock:
    def __init__(self, imagery_sigma_m: float) -> None:
        self.track: Track | None = None
        self.matched: Waypoint | None = None  # where a match last bore the track out
        self._imagery_sigma_m = imagery_sigma_m
        self._evidence = Evidence()
        self._previous: Waypoint | None = None
        self._credit = 0.0  # the log ratio that the track has earned since it won
        self._support = 0.0  # that of its recent views

    @property
    def doubted(self) -> bool:
        return self._support < 0

    @property
    def fruitless(self) -> bool:
        """Whether the search has seen enough that it should have found the place."""
        return self._evidence.views > 2.5 * WINNING_VIEWS

    def drop(self) -> None:
        self.track, self.matched = None, None

    def window(self, free: Track, waypoint: Waypoint) -> SearchWindow:
        prior = self._prior(free, waypoint)
        radius_m = float(np.clip(RADIUS_SIGMAS * prior.axes_m[1], *RADIUS_M))
        yaw_range_rad = float(np.clip(RADIUS_SIGMAS * prior.yaw_sigma_rad, MIN_YAW_RANGE_RAD, math.pi))
        return SearchWindow(prior.pose, radius_m, yaw_range_rad if free.graph.heading_known or self.track else math.pi)

    def add(self, free: Track, waypoint: Waypoint, match: Match) -> Gaussian | None:
        """What the match adds to those before it, if it was believed."""
        previous, self._previous = self._previous or waypoint, waypoint
        weight = min(max(previous.new_ground_m(waypoint) / VIEW_M, 1e-3), 1.0)
        motion = self._metric(previous.motion_to(waypoint), self.track or free)
        view = self._evidence.add(tempered(match), match.query.window, motion, weight)
        assert self._evidence.scores
        prior = self._prior(free, waypoint)
        verdict = weigh(self._evidence.scores, prior)
        if self.track:
            self._judge(weigh(view, self.track.pose_at(waypoint).widened(TOLERANCE)).log_ratio, weight)
        if self._wins(verdict) and self._is_news(verdict, waypoint):
            return self._take(free, waypoint, verdict, prior)
        return self._follow(waypoint, match, weight)

    def _prior(self, free: Track, waypoint: Waypoint) -> Gaussian:
        """Where to look: around the lock, further when it is in doubt, or else wherever GNSS allows."""
        if self.track is None:
            return free.pose_at(waypoint).widened(TOLERANCE)
        pose = self.track.pose_at(waypoint)
        return pose.widened(DOUBTED if self.doubted else NEARBY)

    def _judge(self, log_ratio: float, weight: float) -> None:
        self._credit = min(self._credit + weight * log_ratio, MAX_CREDIT)
        self._support += weight * (log_ratio - self._support)
        if self._credit < 0:
            self.drop()

    def _wins(self, verdict: Verdict) -> bool:
        """One direction is enough: on a straight road the other stays with GNSS."""
        return (
            verdict.log_ratio > WINNING_LOG_RATIO
            and self._evidence.views > WINNING_VIEWS
            and verdict.posterior.axes_m[0] < WINNING_SIGMA_M
            and verdict.posterior.yaw_sigma_rad < WINNING_SIGMA_RAD
        )

    def _is_news(self, verdict: Verdict, waypoint: Waypoint) -> bool:
        if self.track is None:
            return True
        return verdict.posterior.widened(TOLERANCE).disagreement(self.track.pose_at(waypoint)) > GATE / 2

    def _take(self, free: Track, waypoint: Waypoint, verdict: Verdict, prior: Gaussian) -> Gaussian | None:
        measured = verdict.posterior.without(prior).widened(TOLERANCE / 2)
        track = free.fork()
        if not track.graph.heading_known:
            track.turn_to(waypoint, measured.mean[2], state.LOST_HEADING_RAD / 2)
        if not track.add_match(waypoint, measured, 1.0, self._imagery_sigma_m):
            return None
        self.track, self.matched = track, waypoint
        self._credit = self._support = WINNING_LOG_RATIO
        return measured

    def _follow(self, waypoint: Waypoint, match: Match, weight: float) -> Gaussian | None:
        if self.track is None or self.doubted:
            return None
        window = match.query.window
        if match.accepted and MODE:
            prior = Gaussian.at(window.centre, spread(window.sigma_m, window.yaw_range_rad / math.sqrt(3)))
            measured = Gaussian.at(match.map_T_base, match.covariance).without(prior)
        else:
            prior = self.track.pose_at(waypoint).widened(NEARBY)
            measured = weigh(match.scores, prior).posterior.without(prior)
        if not self.track.add_match(waypoint, measured, weight, self._imagery_sigma_m):
            return None
        self.matched = waypoint
        return Gaussian(measured.mean, measured.covariance / weight)

    @staticmethod
    def _metric(motion: Pose2, track: Track) -> Pose2:
        scale, turn_scale = track.graph.belief.mean[[state.SCALE, state.TURN_SCALE]]
        return Pose2(scale * motion.x, scale * motion.y, turn_scale * motion.yaw_rad)

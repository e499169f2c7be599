"""When matches may steer the pose, and when they must stop.

The `free` track never sees a match. A lock forks it once the summed evidence has one winner, and dropping the lock
returns to it, so a wrong lock leaves no trace.
"""

from __future__ import annotations

import math

import numpy as np

from crossview_ros.fusion import state
from crossview_ros.fusion.evidence import Evidence, tempered, weigh
from crossview_ros.fusion.gaussian import Gaussian, spread
from crossview_ros.fusion.motion import Waypoint
from crossview_ros.fusion.track import GATE, Track
from crossview_ros.geometry.poses import Pose2
from crossview_ros.matching.interface import RADII_M, RADIUS_SIGMAS, YAW_RANGES_DEG, Match, PoseScores, SearchWindow

VIEW_M = 10.0  # mosaics this far apart have rival peaks of their own
LASTING = 2.0  # the true peak's small errors last this much further. Our graph models that; an outside filter does not
MAX_WEIGHT = 0.6  # the first view after a gap overlaps those that follow it
FRUITLESS_M = 60.0

# Margins, credit and support are natural logarithms of odds.
DISCORD_COST = 2.0
WINNING_MARGIN = (3.0, 9.0)
HOPELESS_MARGIN = -4.0
MAX_CREDIT = 15.0
MAX_SUPPORT = 1.5
USUAL_SHORTFALL = 3.0  # of the true pose, from a view's own peak
WINNING_VIEWS = 1.7
WINNING_SIGMA_M = 1.1
HOLDING_SIGMA_M = 1.6
WINNING_SIGMA_RAD = math.radians(5)

TOLERANCE = spread(0.4, math.radians(1.5))  # how far a true peak strays from the true pose
NEARBY = spread(1.5, math.radians(3))  # where a lock that has slipped would be
DOUBTED = spread(3.5, math.radians(5))


class Lock:
    def __init__(self, imagery_sigma_m: float) -> None:
        self.track: Track | None = None
        self.matched: Waypoint | None = None  # where a match last bore the track out
        self.risk = np.zeros((3, 3))  # to add to the track's covariance, in case it is wrong
        self._imagery_sigma_m = imagery_sigma_m
        self._evidence = Evidence()
        self._previous: Waypoint | None = None
        self._searched_m = 0.0
        self._credit = 0.0  # what the track has earned since it won
        self._support = 0.0  # and from its recent views

    @property
    def doubted(self) -> bool:
        return self._support < 0

    @property
    def fruitless(self) -> bool:
        """Whether the search has seen enough that it should have found the place."""
        return self._searched_m > FRUITLESS_M

    def window(self, free: Track, waypoint: Waypoint) -> SearchWindow:
        prior = self._prior(free, waypoint)
        radius_m = _round_up(RADIUS_SIGMAS * prior.axes_m[1], RADII_M)
        yaw_range_deg = _round_up(RADIUS_SIGMAS * math.degrees(prior.yaw_sigma_rad), YAW_RANGES_DEG)
        return SearchWindow(prior.pose, radius_m, math.radians(yaw_range_deg))

    def add(self, free: Track, waypoint: Waypoint, match: Match) -> Gaussian | None:
        """What the match adds to those before it, if it was believed."""
        previous, self._previous = self._previous or waypoint, waypoint
        weight = min(max(previous.new_ground_m(waypoint) / VIEW_M, 1e-3), MAX_WEIGHT)
        self._searched_m += weight * VIEW_M
        motion = self._metric(previous.motion_to(waypoint), self.track or free)
        total, view = self._evidence.add(tempered(match), match.query.window, motion, weight)
        trusted = self.track is not None and not self.doubted
        if self.track:
            self._judge(view, self.track.pose_at(waypoint), free.pose_at(waypoint), weight)
        prior = self._prior(free, waypoint)
        verdict = weigh(total, prior)
        margin = verdict.log_ratio - DISCORD_COST * self._evidence.discord
        if margin < HOPELESS_MARGIN or (trusted and (self.doubted or self.track is None)):
            self._evidence = Evidence()  # or a misleading stretch would outvote the good one after it
        elif self._wins(verdict.posterior, margin, waypoint):
            return self._take(free, waypoint, verdict.posterior.without(prior, barely=0.95), margin)
        return self._follow(waypoint, match, weight)

    def _prior(self, free: Track, waypoint: Waypoint) -> Gaussian:
        """Where to look: around the lock, further when it is in doubt, or else wherever GNSS allows."""
        if self.track is None:
            return free.pose_at(waypoint).widened(TOLERANCE)
        return self.track.pose_at(waypoint).widened(DOUBTED + self.risk if self.doubted else NEARBY)

    def _judge(self, view: PoseScores, pose: Gaussian, otherwise: Gaussian, weight: float) -> None:
        log_ratio = weigh(view, pose.widened(TOLERANCE)).log_ratio
        shortfall = float(view.log_ratio.max()) - log_ratio
        self._credit = min(self._credit + weight * (log_ratio - shortfall / 2), MAX_CREDIT)
        # The skirt of a tall peak elsewhere is no support.
        support = log_ratio - max(shortfall - USUAL_SHORTFALL, 0.0)
        self._support = min(self._support + weight * (support - self._support), MAX_SUPPORT)
        if self._credit < 0:
            self.track, self.matched = None, None
        offset = pose.offset_from(otherwise)
        self.risk = np.outer(offset, offset) * (math.exp(-self._credit / 3) if self.track and self.doubted else 0)

    def _wins(self, best: Gaussian, margin: float, waypoint: Waypoint) -> bool:
        """One sharp direction is enough: on a straight road the other stays with GNSS."""
        sharp = best.axes_m[0] < WINNING_SIGMA_M and best.yaw_sigma_rad < WINNING_SIGMA_RAD
        # A long search has had many tries at a coincidence, and hints that the imagery is wrong.
        bar = np.interp(self._searched_m, (0, 2 * FRUITLESS_M), WINNING_MARGIN)
        if not (sharp and margin > bar and self._evidence.views > WINNING_VIEWS):
            return False
        if self.track is None or not self._holds(waypoint):
            return True
        return margin > self._credit and best.widened(TOLERANCE).disagreement(self.track.pose_at(waypoint)) > GATE / 2

    def _holds(self, waypoint: Waypoint) -> bool:
        """A track that has coasted far can no longer tell the true peak from its neighbours, and must win again."""
        return self.track is not None and self.track.pose_at(waypoint).axes_m[0] < HOLDING_SIGMA_M

    def _take(self, free: Track, waypoint: Waypoint, measured: Gaussian, margin: float) -> Gaussian | None:
        track = free.fork()
        if not track.graph.heading_known:
            track.turn_to(waypoint, measured.mean[2], state.LOST_HEADING_RAD / 2)
        if not track.add_match(waypoint, measured, 1.0, self._imagery_sigma_m):
            return None
        self.track, self.matched, self.risk = track, waypoint, np.zeros((3, 3))
        self._credit, self._support = min(margin, MAX_CREDIT), MAX_SUPPORT
        return Gaussian(measured.mean, LASTING * measured.covariance)

    def _follow(self, waypoint: Waypoint, match: Match, weight: float) -> Gaussian | None:
        if self.track is None or self.doubted or not self._holds(waypoint):
            return None
        measured = _measurement(match, self.track.pose_at(waypoint).widened(NEARBY))
        if measured.sharpest_m > RADII_M[0]:
            return None
        if not self.track.add_match(waypoint, measured, weight, self._imagery_sigma_m):
            return None
        self.matched, self._searched_m = waypoint, 0.0
        return Gaussian(measured.mean, LASTING * measured.covariance / weight)

    @staticmethod
    def _metric(motion: Pose2, track: Track) -> Pose2:
        scale, turn_scale = track.graph.belief.mean[[state.SCALE, state.TURN_SCALE]]
        return Pose2(scale * motion.x, scale * motion.y, turn_scale * motion.yaw_rad)


def _round_up(value: float, sizes: tuple[float, ...]) -> float:
    return next((size for size in sizes if size >= value), sizes[-1])


def _measurement(match: Match, nearby: Gaussian) -> Gaussian:
    """What one view says, free of any prior. One that would not stand alone can still refine a place that is known."""
    if not match.accepted:
        return weigh(match.scores, nearby).posterior.without(nearby)
    window = match.query.window
    prior = Gaussian.at(window.centre, spread(window.sigma_m, window.yaw_range_rad / math.sqrt(3)))
    return Gaussian.at(match.map_T_base, match.covariance).without(prior)

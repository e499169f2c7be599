"""The one owner of the graphs: measurements go in, each at its own time, and a pose with its health comes out."""

from __future__ import annotations

import logging
import math
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from crossview_ros.estimate import Constraint, Estimate, Health
from crossview_ros.fusion import state
from crossview_ros.fusion.course import Course
from crossview_ros.fusion.gaussian import Gaussian, is_covariance, spread
from crossview_ros.fusion.gnss import LocalFix, bias_sigma_m
from crossview_ros.fusion.graph import LAG_S
from crossview_ros.fusion.health import Sight, diagnose
from crossview_ros.fusion.lock import Lock
from crossview_ros.fusion.motion import HISTORY_S, SILENCE_S, Motion, Waypoint
from crossview_ros.fusion.smoothing import Smoothing
from crossview_ros.fusion.track import Track
from crossview_ros.fusion.turns import Turns
from crossview_ros.geometry.poses import Pose2
from crossview_ros.ground.observer import Observation
from crossview_ros.matching.interface import Match, SearchWindow
from crossview_ros.measurements import Fix, InitialPose, Odometry
from crossview_ros.settings.fusion import FusionSettings

FIX_PERIOD_S = 0.18  # faster fixes share their errors, and add only work
NODE_PERIOD_S = 0.5
LOOK_AHEAD_S = (0.0, 2.0, 4.0)
POINTED = spread(0.5, math.radians(5))  # nobody points at a pose better than this

logger = logging.getLogger(__name__)


class Fuser:
    def __init__(self, settings: FusionSettings) -> None:
        self._settings = settings
        self._origin_ns: int | None = None
        self._now_s = 0.0
        self._motion, self._course, self._sight, self._smoothing = Motion(), Course(), Sight(), Smoothing()
        self._turns = Turns()
        self._free: Track | None = None
        self._lock = Lock(settings.imagery_sigma_m)
        self._waiting: deque[LocalFix] = deque()
        self._fix_times_s: deque[float] = deque(maxlen=round(LAG_S / FIX_PERIOD_S))

    @property
    def health(self) -> Health:
        blindness = self._sight.problem(self._now_s)
        return Health(*diagnose(self._track, self._lock, blindness, self._now_s), self._smoothing.jumps)

    @property
    def heading_known(self) -> bool:
        return self._track is not None and self._track.graph.heading_known

    @property
    def odometry_errors(self) -> tuple[float, float]:
        """The scale, and the drift in rad/s."""
        scale, drift = self._track.graph.belief.mean[[state.SCALE, state.DRIFT]].tolist() if self._track else (1.0, 0.0)
        return scale, drift if self._motion.has_wheels(self._now_s) else drift * state.VISUAL_DRIFT

    @property
    def _track(self) -> Track | None:
        return self._lock.track or self._free

    @property
    def _tracks(self) -> list[Track]:
        return [track for track in (self._free, self._lock.track) if track]

    def clock_went_back(self, stamp_ns: int) -> bool:
        return self._seconds(stamp_ns) < self._now_s - HISTORY_S

    def waypoint(self, stamp_ns: int) -> Waypoint:
        return self._motion.at(self._seconds(stamp_ns))

    def wheels_at(self, stamp_ns: int) -> Pose2 | None:
        return self.waypoint(stamp_ns).odom_T_base if self._motion.has_wheels(self._seconds(stamp_ns)) else None

    def window(self, stamp_ns: int) -> SearchWindow | None:
        return self._lock.window(self._free, self.waypoint(stamp_ns)) if self._free else None

    def coming_windows(self) -> list[SearchWindow]:
        if self._free is None:
            return []
        now = self._motion.at(self._now_s)
        window = self._lock.window(self._free, now)
        second = self._motion.at(self._now_s - 1).motion_to(now) if self.heading_known else Pose2()
        return [replace(window, centre=window.centre @ Pose2(s * second.x, s * second.y)) for s in LOOK_AHEAD_S]

    def estimate(self, stamp_ns: int | None) -> Estimate | None:
        if self._track is None or self._origin_ns is None:
            return None
        stamp_ns = self._origin_ns + round(self._now_s * 1e9) if stamp_ns is None else stamp_ns
        waypoint = self.waypoint(stamp_ns)
        pose = self._track.pose_at(waypoint).widened(self._lock.risk + self._track.tails)
        pose = self._smoothing.apply(waypoint.time_s, pose)
        return Estimate(stamp_ns, pose.pose, pose.covariance, waypoint.odom_T_base, self.health)

    def add_odometry(self, odometry: Odometry) -> None:
        time_s = self._seconds(odometry.stamp_ns)
        self._motion.add_wheels(time_s, odometry.odom_T_base)
        self._advance(time_s)

    def add_observation(self, seen: Observation) -> None:
        time_s, step = self._seconds(seen.stamp_ns), seen.step
        self._sight.saw(time_s, seen.problem)
        if step:
            start, end = self.waypoint(step.start_ns), self.waypoint(step.end_ns)
            if seen.slipping or not self._motion.has_wheels(time_s):
                self._motion.add_visual(start.time_s, end.time_s, step.motion, step.covariance)
            elif reading := self._turns.add(start, end, step.motion.yaw_rad, step.covariance[2, 2]):
                with self._correcting():
                    surprises = [track.add_reading(reading) for track in self._tracks]
                self._motion.learn_roughness(min(surprises, default=1.0))
        self._advance(time_s)

    def add_fix(self, fix: Fix, xy: np.ndarray) -> None:
        time_s = self._seconds(fix.stamp_ns)
        if time_s > self._now_s - LAG_S and all(abs(time_s - other_s) > FIX_PERIOD_S for other_s in self._fix_times_s):
            bias_m = bias_sigma_m(fix.covariance, self._settings.gnss_sigma_m)
            self._fix_times_s.append(time_s)
            self._waiting.append(LocalFix(Waypoint(time_s), xy, fix.antenna_xy, bias_m))
            self._advance(time_s)

    def add_initial_pose(self, initial: InitialPose) -> None:
        pose = Gaussian.at(initial.map_T_base, initial.covariance + POINTED)
        if not (np.isfinite(pose.mean).all() and is_covariance(pose.covariance)):
            logger.warning("An initial pose with a meaningless value or covariance was dropped")
            return
        if self._free:
            self._smoothing.jump()
        self._now_s = max(self._now_s, self._seconds(initial.stamp_ns))
        self._free = Track(self.waypoint(initial.stamp_ns), pose)
        self._lock = Lock(self._settings.imagery_sigma_m)

    def add_match(self, match: Match) -> Constraint | None:
        waypoint = self.waypoint(match.query.stamp_ns)
        self._sight.imagery_problem = ""
        if self._free is None or waypoint.time_s < self._now_s - LAG_S:
            return None
        if not (np.isfinite(match.scores.log_ratio).all() and is_covariance(match.covariance)):
            logger.warning("A match with a meaningless score or covariance was dropped")
            return None
        with self._correcting():
            measured = self._lock.add(self._free, waypoint, match)
        return Constraint(match.query.stamp_ns, measured.pose, measured.covariance) if measured else None

    def add_no_match(self, problem: str) -> None:
        self._sight.imagery_problem = problem or "there is no usable imagery here"

    def _seconds(self, stamp_ns: int) -> float:
        if self._origin_ns is None:
            self._origin_ns = stamp_ns
        return (stamp_ns - self._origin_ns) / 1e9

    def _advance(self, time_s: float) -> None:
        """Take in the fixes that the path has reached, or has stopped coming for."""
        self._now_s, reached_s = max(self._now_s, time_s), self._motion.newest_s
        silent = self._now_s - reached_s > SILENCE_S
        while self._waiting and (silent or self._free is None or self._waiting[0].waypoint.time_s <= reached_s):
            fix = self._waiting.popleft()
            with self._correcting():
                self._add_fix(replace(fix, waypoint=self._motion.at(fix.waypoint.time_s)))
        for track in self._tracks:
            if reached_s - track.graph.waypoint.time_s > NODE_PERIOD_S:
                track.graph.add(self._motion.at(reached_s))

    def _add_fix(self, fix: LocalFix) -> None:
        self._course.add(fix)
        if self._free is None:
            self._free = Track.from_fix(fix)
            return
        self._free.add_fix(fix)
        if self._lock.track:
            self._lock.track.add_fix(fix, anchored=not self._lock.doubted)
        # Nothing overrules the direction that GNSS shows the robot moving in.
        if heading := self._course.heading(fix.waypoint):
            if self._lock.track and self._lock.track.contradicts(fix.waypoint, *heading):
                self._lock = Lock(self._settings.imagery_sigma_m)
            if self._free.contradicts(fix.waypoint, *heading):
                self._free.turn_to(fix.waypoint, *heading)
                self._free.move_to(fix)

    @contextmanager
    def _correcting(self) -> Iterator[None]:
        now, had_heading = self._motion.at(self._now_s), self.heading_known
        before = self._track.pose_at(now) if self._track else None
        yield
        # Until there is a heading there is no map→odom to keep smooth.
        if before and self._track and had_heading:
            self._smoothing.corrected(self._now_s, before, self._track.pose_at(now))

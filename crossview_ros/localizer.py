"""The one object that the node and replay drive."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from weakref import WeakKeyDictionary

from crossview_ros.clock import Clock, Rank
from crossview_ros.estimate import Constraint, Estimate, Health
from crossview_ros.fusion.estimator import Estimator, Keyframe
from crossview_ros.fusion.gnss import Datum
from crossview_ros.geometry.local_frame import LocalFrame
from crossview_ros.ground.motion import Motion
from crossview_ros.ground.observer import GroundObserver
from crossview_ros.imagery.source import ImagerySource
from crossview_ros.matching.interface import MapMatcher, Match, Matcher, Query
from crossview_ros.measurements import Fix, Frame, InitialPose, Measurement, Odometry
from crossview_ros.problems import Problems
from crossview_ros.settings import Settings

ADVANCE_PERIOD_S = 0.1  # odometry is read as it comes, and enters the graph this often
logger = logging.getLogger(__name__)


class Epoch:
    """All that a reset forgets. Work that was under way at the reset finishes on the old one, and harms nothing."""

    def __init__(self, settings: Settings) -> None:
        self.motion = Motion()
        self.observer = GroundObserver(settings.ground, self.motion)
        self.estimator = Estimator(settings.fusion, self.motion)
        self.keyframes: WeakKeyDictionary[Query, Keyframe] = WeakKeyDictionary()
        self.advanced_ns, self.advancing = 0, False
        self.has_sensors = False
        self.early_pose: InitialPose | None = None  # one that came before them

    def advance(self, stamp_ns: int) -> None:
        self.advancing = False
        self.estimator.advance(self.motion.seconds(stamp_ns))


class Localizer:
    """Any thread may call any method, but frames must come from one thread at a time.

    One thread of its own changes the estimator. Odometry and `estimate` take no lock that it holds.
    `stamps_checked` says that the measurements have passed a `Clock`, which calls `reset` when it jumps.
    """

    def __init__(
        self, settings: Settings, matcher: Matcher, imagery: ImagerySource | None, stamps_checked: bool = False
    ) -> None:
        self._settings, self._matcher, self._imagery = settings, matcher, imagery
        self._clock = None if stamps_checked else Clock(Problems(logger.warning), self.reset)
        self._fusion, self._admitting = ThreadPoolExecutor(1, "fusion"), threading.Lock()
        self._datum = Datum(settings.fusion.datum)
        self._map: tuple[LocalFrame, MapMatcher] | None = None
        self.has_odometry = False
        self.reset()

    def reset(self) -> None:
        """Forget the drive, and keep the map."""
        self.epoch = Epoch(self._settings)

    @property
    def frame(self) -> LocalFrame | None:
        return self._datum.frame

    @property
    def health(self) -> Health:
        return self.epoch.estimator.published[1]

    def add(self, measurement: Measurement, epoch: Epoch | None = None, wait: bool = True) -> Query | None:
        """Take in a measurement at its own time. A keyframe gives a query to `match`.

        A frame that has waited in a queue should bring the epoch that it arrived in. Without `wait`, other
        measurements return before the estimator has taken them in.
        """
        with self._admitting:
            admitted = self._admit(measurement)
            if admitted and not isinstance(admitted, InitialPose):
                self._start(admitted.stamp_ns)
            job = self._job(admitted) if admitted and not isinstance(admitted, Frame) else None
            done, epoch = self._fusion.submit(job) if job else None, epoch or self.epoch
        if done and wait:
            done.result()
        elif done:
            done.add_done_callback(_log_failure)
        return self._add_frame(admitted, epoch) if isinstance(admitted, Frame) else None

    def prepare(self) -> None:
        """Fetch and encode the imagery around and ahead of the robot. It may wait on the network."""
        frame, snapshot = self._datum.frame, self.epoch.estimator.published[0]
        if frame is None or not self._datum.confirmed or self._imagery is None:
            return
        if self._map is None or self._map[0] is not frame:
            self._map = frame, self._matcher.on(self._imagery, frame)
        for window in snapshot.coming_windows() if snapshot else ():
            self._map[1].prepare(window)

    def match(self, query: Query) -> Match | None:
        return self._map[1].match(query) if self._map and self._map[0] is self.frame else None

    def add_match(self, query: Query, match: Match | None) -> Constraint | None:
        """Weigh a match, or note that there was none. What the pose graph took from it is returned."""
        epoch, problem = self.epoch, self._map[1].problem if self._map else "the imagery has not arrived yet"
        if (keyframe := epoch.keyframes.pop(query, None)) is None:
            return None
        return self._fusion.submit(epoch.estimator.add_match, keyframe, match, problem).result()

    def estimate(self, stamp_ns: int | None = None) -> Estimate | None:
        """The pose at a recent moment, by default the newest. Nothing is solved here."""
        epoch = self.epoch
        snapshot, health = epoch.estimator.published
        if snapshot and stamp_ns is None:
            stamp_ns = epoch.motion.stamp_ns(max(epoch.estimator.now_s, epoch.motion.wheels.heard_s))
        return snapshot.estimate(stamp_ns, health) if snapshot and stamp_ns is not None else None

    def _admit(self, measurement: Measurement) -> Measurement | None:
        if self._clock is None or isinstance(measurement, InitialPose):
            return measurement
        if isinstance(measurement, Frame):
            return measurement if self._clock.admit(measurement.camera_name, Rank.IMAGE, measurement.stamp_ns) else None
        if isinstance(measurement, Odometry):
            return measurement if self._clock.admit("odometry", Rank.ODOMETRY, measurement.stamp_ns) else None
        return self._clock.admit_fix("GNSS", measurement)

    def _start(self, stamp_ns: int) -> None:
        """An initial pose that came before any sensor may be stamped by any clock, so it begins again on theirs."""
        if early := self.epoch.early_pose:
            self.reset()
            self._fusion.submit(self.epoch.estimator.add_initial_pose, replace(early, stamp_ns=stamp_ns))
        self.epoch.has_sensors = True

    def _job(self, measurement: Odometry | Fix | InitialPose) -> Callable[[], None] | None:
        """Do what is quick at once, and give what is left for the fusion thread."""
        epoch, frame, stamp_ns = self.epoch, self._datum.frame, measurement.stamp_ns
        if isinstance(measurement, Odometry):
            self.has_odometry = True
            epoch.motion.add_wheels(stamp_ns, measurement.odom_T_base)
            if stamp_ns - epoch.advanced_ns < ADVANCE_PERIOD_S * 1e9 or epoch.advancing:
                return None
            epoch.advanced_ns, epoch.advancing = stamp_ns, True
            return lambda: epoch.advance(stamp_ns)
        if isinstance(measurement, InitialPose):
            if frame is None:
                logger.warning("An initial pose needs the map's origin: wait for a fix, or set fusion.datum")
                return None
            epoch.early_pose = None if epoch.has_sensors else measurement
            return lambda: epoch.estimator.add_initial_pose(measurement)
        xy = self._datum.add(measurement)
        if frame and self._datum.frame is not frame:
            logger.warning("The first fix was far from the next ones: the map's origin has moved")
            self.reset()
            epoch = self.epoch
        return None if xy is None else lambda: epoch.estimator.add_fix(measurement, xy)

    def _add_frame(self, frame: Frame, epoch: Epoch) -> Query | None:
        observer, estimator = epoch.observer, epoch.estimator
        if (seen := observer.observe(frame)) is None:
            return None
        self._fusion.submit(estimator.add_observation, seen).result()
        if seen.problem:
            return None
        observer.stitch(frame)
        if not self._datum.confirmed or epoch is not self.epoch:
            return None
        keyframe = self._fusion.submit(estimator.keyframe, observer.placement, self._matcher.needs_heading).result()
        if keyframe is None:
            return None
        query = Query(observer.stamp_ns, observer.snapshot(), keyframe.window, frame)
        epoch.keyframes[query] = keyframe
        return query


def _log_failure(done: Future) -> None:
    if error := done.exception():
        logger.error("fusion failed: %r", error, exc_info=error)

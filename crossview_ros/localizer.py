"""The one object that the node and replay drive."""

from __future__ import annotations

import logging
import threading
from weakref import WeakSet

from crossview_ros.estimate import Constraint, Estimate, Health
from crossview_ros.fusion.datum import Datum
from crossview_ros.fusion.fuser import Fuser
from crossview_ros.fusion.keyframes import Keyframes
from crossview_ros.geometry.local_frame import LocalFrame
from crossview_ros.ground.observer import GroundObserver
from crossview_ros.imagery.source import ImagerySource
from crossview_ros.matching.interface import MapMatcher, Match, Matcher, Query
from crossview_ros.measurements import Fix, Frame, InitialPose, Measurement, Odometry
from crossview_ros.settings import Settings

logger = logging.getLogger(__name__)


class Localizer:
    """Any thread may call any method, but frames must come from one thread at a time.

    Image work, `prepare` and `match` run outside the lock, so odometry and `estimate` never wait for them.
    """

    def __init__(self, settings: Settings, matcher: Matcher, imagery: ImagerySource) -> None:
        self._settings, self._matcher, self._imagery = settings, matcher, imagery
        self._mutex = threading.RLock()
        self._datum = Datum(settings.fusion.datum)
        self._map: tuple[LocalFrame, MapMatcher] | None = None
        self.has_odometry = False
        self.reset()

    def reset(self) -> None:
        """Forget the drive, and keep the map."""
        with self._mutex:
            self._fuser = Fuser(self._settings.fusion)
            self._observer = GroundObserver(self._settings.ground)
            self._keyframes = Keyframes()
            self._asked: WeakSet[Query] = WeakSet()  # a match that outlives a reset must not count

    @property
    def frame(self) -> LocalFrame | None:
        return self._datum.frame

    @property
    def health(self) -> Health:
        with self._mutex:
            return self._fuser.health

    def add(self, measurement: Measurement) -> Query | None:
        """Take in a measurement at its own time. A keyframe gives a query to `match`."""
        if isinstance(measurement, Frame):
            return self._add_frame(measurement)
        with self._mutex:
            if self._fuser.clock_went_back(measurement.stamp_ns):
                logger.warning("The clock went back: starting again")
                self.reset()
            if isinstance(measurement, Odometry):
                self.has_odometry = True
                self._fuser.add_odometry(measurement)
            elif isinstance(measurement, Fix):
                self._add_fix(measurement)
            else:
                self._add_initial_pose(measurement)
        return None

    def prepare(self) -> None:
        """Fetch and encode the imagery around and ahead of the robot. It may wait on the network."""
        with self._mutex:
            frame, windows = self._datum.frame, self._fuser.coming_windows()
            if frame is None or not self._datum.confirmed:
                return
        if self._map is None or self._map[0] is not frame:
            self._map = frame, self._matcher.on(self._imagery, frame)
        for window in windows:
            self._map[1].prepare(window)

    def match(self, query: Query) -> Match | None:
        return self._map[1].match(query) if self._map and self._map[0] is self.frame else None

    def add_match(self, query: Query, match: Match | None) -> Constraint | None:
        """Weigh a match, or note that there was none. What the pose graph took from it is returned."""
        problem = self._map[1].problem if self._map and match is None else ""
        with self._mutex:
            if query not in self._asked:
                return None
            self._asked.discard(query)
            if match is None:
                self._fuser.add_no_match(problem)
                return None
            return self._fuser.add_match(match)

    def estimate(self, stamp_ns: int | None = None) -> Estimate | None:
        """The pose at a recent moment, by default the newest. Nothing is solved here."""
        with self._mutex:
            return self._fuser.estimate(stamp_ns)

    def _add_frame(self, frame: Frame) -> Query | None:
        with self._mutex:
            fuser, observer = self._fuser, self._observer
            wheels, (scale, drift) = fuser.wheels_at(frame.stamp_ns), fuser.odometry_errors
        seen = observer.add(frame, wheels, scale, drift)
        if seen is None:
            return None
        with self._mutex:
            fuser.add_observation(seen)
            window = fuser.window(observer.stamp_ns)
            if seen.problem or window is None or fuser is not self._fuser:
                return None
            if self._matcher.needs_heading and not fuser.heading_known:
                return None
            if not self._keyframes.due(fuser.waypoint(observer.stamp_ns)):
                return None
            asked = self._asked
        query = Query(observer.stamp_ns, observer.snapshot(), window, frame)
        with self._mutex:
            asked.add(query)
        return query

    def _add_fix(self, fix: Fix) -> None:
        frame = self._datum.frame
        xy = self._datum.add(fix)
        if frame and self._datum.frame is not frame:
            logger.warning("The first fix was far from the next ones: the map's origin has moved")
            self.reset()
        if xy is not None:
            self._fuser.add_fix(fix, xy)

    def _add_initial_pose(self, pose: InitialPose) -> None:
        if self._datum.frame is None:
            logger.warning("An initial pose needs the map's origin: wait for a fix, or set fusion.datum")
            return
        self._asked.clear()
        self._fuser.add_initial_pose(pose)

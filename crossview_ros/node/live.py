"""The localizer on live topics.

The executor only takes cheap measurements in and sends poses out. Images, matching, fusion and imagery each have a
thread, so map→odom keeps the odometry's pace whatever they are doing.
"""

from __future__ import annotations

import logging
import math
import time
from collections import deque
from collections.abc import Callable
from functools import partial

from geometry_msgs.msg import PoseWithCovarianceStamped
from nav_msgs.msg import Odometry as OdometryMessage
from rclpy.clock import Clock, ClockType
from rclpy.node import Node
from sensor_msgs.msg import NavSatFix
from std_srvs.srv import Trigger

from crossview_ros.estimate import Constraint, Estimate
from crossview_ros.geometry.local_frame import LocalFrame
from crossview_ros.geometry.poses import Pose2
from crossview_ros.imagery.opening import open_imagery
from crossview_ros.localizer import Epoch, Localizer
from crossview_ros.matching.interface import Query
from crossview_ros.matching.loading import load_matcher
from crossview_ros.matching.threaded import LiveMatcher
from crossview_ros.measurements import Fix, Frame, Measurement, Odometry
from crossview_ros.memory import return_free_memory
from crossview_ros.messages.building import ros_message
from crossview_ros.messages.inputs import Inputs
from crossview_ros.messages.outputs import Outputs
from crossview_ros.node.broadcaster import Broadcaster
from crossview_ros.node.inlet import LATCHED
from crossview_ros.node.status import Status
from crossview_ros.node.views import Views
from crossview_ros.node.wiring import Wiring
from crossview_ros.node.worker import Worker
from crossview_ros.settings import Settings
from crossview_ros.settings.redaction import redact_value

TICK_S = 0.25
TRIM_S = 120.0  # seldom, as the matches that follow have to win their memory back
ODOMETRY_GAP_S = 0.5  # after this long without odometry, fixes and images set the pace
log = logging.getLogger(__name__)


class LiveLocalizer:
    def __init__(self, node: Node, settings: Settings) -> None:
        self._imagery = open_imagery(settings.imagery)
        self._localizer = Localizer(
            settings, load_matcher(settings.model, LiveMatcher), self._imagery, stamps_checked=True
        )
        self._inputs = Inputs(settings.robot, [], partial(log.warning, "%s"), on_clock_jump=self._reset)
        self._outputs = Outputs(ros_message, settings.output.map_frame, settings.robot.base_frame.lstrip("/"))

        self._pose = node.create_publisher(PoseWithCovarianceStamped, "~/pose", 10)
        self._match = node.create_publisher(PoseWithCovarianceStamped, "~/match", 10)
        self._odometry = node.create_publisher(OdometryMessage, "~/odometry", 10)
        self._fix = node.create_publisher(NavSatFix, "~/fix", 10)
        self._datum = node.create_publisher(NavSatFix, "~/datum", LATCHED)
        self._broadcaster = Broadcaster(node, settings.output, self._inputs, self._outputs, self._localizer.estimate)
        self._views = Views(node, self._outputs, self._imagery)
        self._status = Status(node, self._outputs)

        self._frames, self._matching = Worker("images"), Worker("matching")
        self._mapping = Worker("imagery", background=True)
        self._finished: deque[tuple[Epoch, Callable[[], None]]] = deque()
        self._wake = node.create_guard_condition(self._run_finished)
        self._frame: LocalFrame | None = None
        self._last: Estimate | None = None
        self._odometry_ns, self._odometry_arrival_s = 0, -math.inf
        self._altitude_m = math.nan

        self._wiring = Wiring(node, settings, self._inputs, self._broadcaster, self._take)
        node.create_service(Trigger, "~/reset", self._serve_reset)
        # On the steady clock, so that a /clock that stands still cannot silence the diagnostics.
        steady = Clock(clock_type=ClockType.STEADY_TIME)
        node.create_timer(TICK_S, self._tick, clock=steady)
        node.create_timer(TRIM_S, partial(self._mapping.submit, return_free_memory, "trim"), clock=steady)
        log.info("ready, with imagery from %s", redact_value(settings.imagery.source))

    def close(self) -> None:
        self._imagery.close()  # first, as it frees the threads that wait on it
        for part in (self._frames, self._matching, self._mapping, self._views):
            part.close()

    def _take(self, measurement: Measurement | None) -> None:
        if isinstance(measurement, Frame):
            job = partial(self._add_frame, measurement, self._localizer.epoch, time.monotonic())
            self._frames.submit(job, measurement.camera_name)
        elif measurement:
            # Where odometry sets the pace, nothing holds it up. Else the pose waits for the fix that it answers.
            paced = isinstance(measurement, Odometry) or not self._odometry_is_silent(measurement.stamp_ns)
            try:
                self._localizer.add(measurement, wait=not (paced and self._last))
            except Exception:  # the robot must keep its pose, under a growing covariance if need be
                log.exception("fusion failed")
            self._follow_datum(measurement.stamp_ns)
            if isinstance(measurement, Fix):
                self._note_fix(measurement)
            if isinstance(measurement, Odometry):
                self._odometry_ns, self._odometry_arrival_s = measurement.stamp_ns, time.monotonic()
                self._publish(measurement.stamp_ns)
            elif self._odometry_is_silent(measurement.stamp_ns):
                self._publish(measurement.stamp_ns)

    def _add_frame(self, frame: Frame, epoch: Epoch, arrival_s: float) -> None:
        """On the images' thread."""
        if query := self._localizer.add(frame, epoch):
            self._matching.submit(partial(self._search, query, epoch, arrival_s))
        if self._odometry_is_silent(frame.stamp_ns):
            self._on_executor(epoch, partial(self._publish, frame.stamp_ns))

    def _search(self, query: Query, epoch: Epoch, arrival_s: float) -> None:
        """On the matching thread."""
        match = self._localizer.match(query)
        constraint = self._localizer.add_match(query, match)
        if match:
            self._on_executor(epoch, partial(self._publish_match, constraint, arrival_s))
        if frame := self._frame:
            self._views.show_match(query, match, frame, self._localizer.health.state.value)

    def _on_executor(self, epoch: Epoch, job: Callable[[], None]) -> None:
        self._finished.append((epoch, job))
        self._wake.trigger()

    def _run_finished(self) -> None:
        while self._finished:
            epoch, job = self._finished.popleft()
            if epoch is self._localizer.epoch:  # a stamp from before a reset would silence the poses after it
                job()

    def _odometry_is_silent(self, stamp_ns: int) -> bool:
        """By both clocks: the stamps alone would count odometry that lags, and the wall alone a slow simulation."""
        return min((stamp_ns - self._odometry_ns) / 1e9, time.monotonic() - self._odometry_arrival_s) > ODOMETRY_GAP_S

    def _publish(self, stamp_ns: int) -> None:
        if self._last and stamp_ns <= self._last.stamp_ns:  # what came late is in the next pose
            return
        estimate = self._localizer.estimate(stamp_ns)
        if not estimate or not self._frame:
            return
        self._broadcaster.send(estimate, self._wiring.expects_odometry or self._localizer.has_odometry)
        self._pose.publish(self._outputs.pose(estimate))
        if self._odometry.get_subscription_count():
            self._odometry.publish(self._outputs.odometry(estimate))
        if self._fix.get_subscription_count():
            self._fix.publish(self._outputs.fix(estimate, self._frame, self._altitude_m))
        self._views.track.add(stamp_ns, estimate.map_T_base)
        self._last = estimate

    def _publish_match(self, constraint: Constraint | None, arrival_s: float) -> None:
        if constraint:
            self._match.publish(self._outputs.match(constraint))
        if self._last and (estimate := self._localizer.estimate(self._last.stamp_ns)):
            self._pose.publish(self._outputs.pose(estimate))
            self._status.count_match(time.monotonic() - arrival_s)
        self._report()

    def _follow_datum(self, stamp_ns: int) -> None:
        if (frame := self._localizer.frame) and frame is not self._frame:
            self._frame = frame
            self._views.clear()
            self._datum.publish(self._outputs.datum(frame, stamp_ns))

    def _note_fix(self, fix: Fix) -> None:
        self._altitude_m = fix.altitude_m
        if self._frame:
            self._views.gnss_track.add(fix.stamp_ns, Pose2(*self._frame.to_xy(fix.latitude, fix.longitude)))

    def _tick(self) -> None:
        self._wiring.refresh()
        self._mapping.submit(self._localizer.prepare)
        self._report()

    def _report(self) -> None:
        health = self._localizer.health
        if not self._status.due(health):
            return
        set_up = self._wiring.problems + self._broadcaster.problems
        self._status.warn_once(set_up)
        failures = [worker.problem for worker in (self._frames, self._matching, self._mapping) if worker.problem]
        values: dict[str, object] = {"images_skipped": self._frames.skipped}
        if self._last and self._frame:
            values["sigma_m"] = f"{math.sqrt(self._last.covariance[0, 0] + self._last.covariance[1, 1]):.2f}"
            self._views.show(self._last, self._frame)
        self._status.publish(health, set_up + self._inputs.problems + failures, values)

    def _reset(self) -> None:
        self._frames.clear()
        self._matching.clear()
        self._localizer.reset()
        self._views.clear()
        self._last, self._odometry_ns = None, 0

    def _serve_reset(self, _: Trigger.Request, response: Trigger.Response) -> Trigger.Response:
        self._reset()
        response.success, response.message = True, "starting afresh from the next fix, with the same datum"
        log.info("reset: %s", response.message)
        return response

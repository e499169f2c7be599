"""A bag through the localizer, in the order of arrival. No estimate sees a message that came after its image."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from crossview_ros.errors import CrossviewError
from crossview_ros.imagery.source import ImagerySource
from crossview_ros.localizer import Localizer
from crossview_ros.matching.interface import Match, Matcher
from crossview_ros.measurements import Fix, Frame, Measurement
from crossview_ros.messages.bags import DamagedBagError
from crossview_ros.messages.camera_input import CorruptImageError
from crossview_ros.messages.inputs import Inputs
from crossview_ros.messages.playback import Record, convert
from crossview_ros.replay.history import History
from crossview_ros.replay.recording import Recording
from crossview_ros.replay.result import ReplayResult, Step
from crossview_ros.replay.truth import Truth
from crossview_ros.settings import Settings

log = logging.getLogger(__name__)


def run_replay(
    recording: Recording,
    settings: Settings,
    matcher: Matcher,
    imagery: ImagerySource,
    truth: Truth | None = None,
    on_step: Sequence[Callable[[Step], object]] = (),
    on_progress: Callable[[float], object] = lambda share: None,
    should_stop: Callable[[], bool] = lambda: False,
) -> ReplayResult:
    """When it is stopped, or the bag breaks off, the result holds the drive so far."""
    localizer, history, topics = Localizer(settings, matcher, imagery, stamps_checked=True), History(), recording.topics
    inputs = Inputs(settings.robot, list(topics.cameras), log.warning, localizer.reset)
    stepper = _Stepper(localizer, history)

    def watched() -> Iterator[Record]:
        for topic, arrival_ns, message in recording.records():
            if should_stop():
                raise KeyboardInterrupt
            on_progress(recording.share_done(arrival_ns))
            if truth and topic == topics.truth:
                truth.add_message(message, inputs)
            yield topic, arrival_ns, message

    complete = False
    with suppress(KeyboardInterrupt):
        try:
            for measurement in convert(watched(), topics, inputs, settings.output.map_frame):
                if step := stepper.take(measurement):
                    history.add_step(step)
                    for observer in on_step:
                        observer(step)
            complete = True
        except DamagedBagError as error:
            log.warning("%s; the results end there", error)
    if history.local_frame is None:
        why = "; ".join([localizer.health.reason, *inputs.problems]) if complete else "it was stopped first"
        raise CrossviewError(f"the replay gave no pose: {why}")
    return history.result(recording.bag.path.resolve().name, truth, imagery.credit, complete)


class _Stepper:
    """Does in line what the node does on its threads, so that a replay repeats exactly."""

    def __init__(self, localizer: Localizer, history: History) -> None:
        self._localizer, self._history = localizer, history
        self._fix: Fix | None = None
        self._match: Match | None = None

    def take(self, measurement: Measurement) -> Step | None:
        localizer, query, constraint = self._localizer, None, None
        stage = "ground view" if isinstance(measurement, Frame) else "GNSS and odometry"
        with self._timed(stage), suppress(CorruptImageError):
            query = localizer.add(measurement)
        if isinstance(measurement, Fix):
            self._fix = measurement
            self._history.fixes.append(measurement)
        if query:
            with self._timed("imagery"):
                localizer.prepare()
            with self._timed("matching"):
                self._match = localizer.match(query)
            with self._timed("fusion"):
                constraint = localizer.add_match(query, self._match)
        if not isinstance(measurement, Frame):
            return None
        estimate, frame = localizer.estimate(measurement.stamp_ns), localizer.frame
        return Step(measurement, estimate, frame, self._fix, self._match, constraint) if estimate and frame else None

    @contextmanager
    def _timed(self, stage: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self._history.timings_s.setdefault(stage, []).append(time.perf_counter() - started)

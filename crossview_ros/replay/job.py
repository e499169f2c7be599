"""From a bag's path to a folder of results."""

from __future__ import annotations

import json
import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from crossview_ros.errors import CrossviewError
from crossview_ros.imagery.opening import open_imagery
from crossview_ros.imagery.source import ImagerySource
from crossview_ros.matching.interface import Matcher
from crossview_ros.messages.bags import Bag
from crossview_ros.messages.fields import stamp_ns
from crossview_ros.messages.topics import TopicChoice, choose_topics
from crossview_ros.replay.exports import save_geojson, save_trajectory, save_tum
from crossview_ros.replay.metrics import metrics
from crossview_ros.replay.output_bag import output_bag
from crossview_ros.replay.recording import Recording
from crossview_ros.replay.report import write_report
from crossview_ros.replay.report_video import Video
from crossview_ros.replay.result import ReplayResult, Step
from crossview_ros.replay.run import run_replay
from crossview_ros.replay.truth import Truth
from crossview_ros.saving import check_folder, save_text
from crossview_ros.settings import Settings
from crossview_ros.settings.files import save_settings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ReplayJob:
    bag: Path
    out: Path
    settings: Settings
    topics: TopicChoice = field(default_factory=TopicChoice)
    truth: str | None = None  # a topic or a file
    start_s: float = 0.0
    duration_s: float | None = None
    write_bag: bool = False
    write_video: bool = False
    overwrite: bool = False

    def run(
        self,
        on_progress: Callable[[float], object] = lambda share: None,
        should_stop: Callable[[], bool] = lambda: False,
        matcher: Matcher | None = None,
    ) -> dict[str, Any]:
        """The figures of metrics.json. Bad input is refused before the network loads or anything is written."""
        check_folder(self.out, self.overwrite)
        with _warnings() as warnings, Bag(self.bag) as bag, closing(open_imagery(self.settings.imagery)) as imagery:
            truth = Truth.open(self.truth, bag, self.settings) if self.truth else None
            choice = replace(self.topics, truth=truth.topic if truth else None)
            topics = choose_topics(bag.kinds, choice, needs_camera_info=not self.settings.robot.calibration)
            recording = Recording(bag, topics, self.start_s, self.duration_s)
            if problem := recording.check(self.settings, imagery):
                log.warning("%s", problem)
            if truth:
                self._check_truth_clock(truth, recording)

            from crossview_ros.matching.loading import load_matcher  # torch takes seconds to import

            matcher = matcher or load_matcher(self.settings.model)
            with ExitStack() as stack:
                on_step: list[Callable[[Step], object]] = []
                if self.write_bag:
                    on_step.append(stack.enter_context(output_bag(self.out / "outputs.mcap", self.settings)))
                if self.write_video:
                    on_step.append(stack.enter_context(Video(self.out / "video.mp4", imagery)).add)
                result = run_replay(
                    recording, self.settings, matcher, imagery, truth, on_step, on_progress, should_stop
                )
            if result.truth and np.isnan(result.truth.at(result.track.stamps_ns).xy).all():
                log.warning("%s is known at no pose, so no errors are given; check its stamps and rate", self.truth)
            return self._save(replace(result, warnings=list(dict.fromkeys(warnings))), imagery)

    def _check_truth_clock(self, truth: Truth, recording: Recording) -> None:
        bag = recording.bag
        first = next(bag.messages([recording.topics.odom or recording.topics.fix]), None)
        if truth.topic or first is None:
            return
        if truth.span_ns is None:
            raise CrossviewError(f"{self.truth} has no row with a latitude and a longitude; fill them in")
        start_ns = stamp_ns(first[2].header.stamp) - (first[1] - bag.start_ns)
        spans_ns = [(start_ns, start_ns + bag.end_ns - bag.start_ns), (bag.start_ns, bag.end_ns)]
        if all(truth.span_ns[1] < low_ns or high_ns < truth.span_ns[0] for low_ns, high_ns in spans_ns):
            raise CrossviewError(
                f"{self.truth} runs from {truth.span_ns[0] / 1e9:.1f} to {truth.span_ns[1] / 1e9:.1f} s but the drive "
                f"from {start_ns / 1e9:.1f} to {spans_ns[0][1] / 1e9:.1f} s; stamp it with the clock of the fixes"
            )

    def _save(self, result: ReplayResult, imagery: ImagerySource) -> dict[str, Any]:
        out, track, figures = self.out, result.track, metrics(result)
        if (out / "trajectory.csv").exists():  # an earlier run's extras would pass for this one's
            extras = {"truth.tum": result.truth, "outputs.mcap": self.write_bag, "video.mp4": self.write_video}
            for name in (name for name, written in extras.items() if not written):
                (out / name).unlink(missing_ok=True)
        save_trajectory(out / "trajectory.csv", result)
        save_text(out / "metrics.json", json.dumps(figures, indent=2, ensure_ascii=False) + "\n")
        save_settings(self.settings, out / "settings.yaml")
        save_tum(out / "trajectory.tum", track, result.local_frame)
        if result.truth:
            save_tum(out / "truth.tum", result.truth.at(track.stamps_ns), result.local_frame)
        save_geojson(out / "tracks.geojson", result)
        write_report(result, imagery, out / "report.html")
        return figures


@contextmanager
def _warnings() -> Iterator[list[str]]:
    lines: list[str] = []

    class Keeper(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            lines.append(record.getMessage())

    logger, keeper = logging.getLogger("crossview_ros"), Keeper(logging.WARNING)
    logger.addHandler(keeper)
    try:
        yield lines
    finally:
        logger.removeHandler(keeper)

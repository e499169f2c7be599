"""The stretch of a bag that is to be localized, and the checks that come before any slow work."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from crossview_ros.errors import CrossviewError
from crossview_ros.geometry.grid import Grid
from crossview_ros.geometry.local_frame import LocalFrame, on_sphere_m
from crossview_ros.ground.view import VIEW_GRID
from crossview_ros.imagery.areas import MAX_GAP_M
from crossview_ros.imagery.online import NO_PRESET
from crossview_ros.imagery.source import ImagerySource
from crossview_ros.measurements import Fix, Frame, InitialPose
from crossview_ros.messages.bags import Bag
from crossview_ros.messages.inputs import Inputs
from crossview_ros.messages.playback import Record, convert, records, valid_fixes
from crossview_ros.messages.topics import Topics
from crossview_ros.settings import Settings
from crossview_ros.settings.redaction import redact_value

PROBE_M = 60.0  # what a camera could see from anywhere within a fix's error


@dataclass(frozen=True)
class Recording:
    bag: Bag
    topics: Topics
    start_s: float = 0.0
    duration_s: float | None = None

    def records(self) -> Iterator[Record]:
        return records(self.bag, self.topics, self.start_s, self.duration_s)

    def share_done(self, arrival_ns: int) -> float:
        length_s = (self.bag.end_ns - self.bag.start_ns) / 1e9 - self.start_s
        return max(0.0, (arrival_ns - self.bag.start_ns) / 1e9 - self.start_s) / min(
            length_s, self.duration_s or length_s
        )

    def check(self, settings: Settings, imagery: ImagerySource) -> str:
        """Refuse a drive that could not be localized. A good one is read only up to its first image and fix.

        Returns why the imagery is out of reach, if it is.
        """
        self._check_inputs(settings)
        fixes = valid_fixes(replace(self, topics=Topics({}, self.topics.fix)).records())
        return check_coverage(fixes, imagery, settings.imagery.source)

    def _check_inputs(self, settings: Settings) -> None:
        seen: set[str] = set()
        inputs = Inputs(settings.robot, list(self.topics.cameras), lambda _: None, seen.clear)
        wanted = [self.topics.fix, *self.topics.cameras]
        for measurement in convert(self.records(), self.topics, inputs):
            if isinstance(measurement, Frame):
                seen.add(measurement.camera_name)
            elif isinstance(measurement, Fix | InitialPose):
                seen.add(self.topics.fix)
            if seen.issuperset(wanted):
                return
        topic = next(topic for topic in wanted if topic not in seen)
        none = f"{topic} has no usable message in this stretch of the bag; check --start and --duration"
        raise CrossviewError(next(reversed(inputs.problems_of(topic)), none))


def check_coverage(fixes: Iterable[Fix], imagery: ImagerySource, source: str) -> str:
    """Returns at the first place that has imagery, or whose provider fails for now, with that failure."""
    frame, first, no_preset = None, None, False
    for fix in borne_out(fixes):
        if frame and abs(frame.to_xy(fix.latitude, fix.longitude)).max() < PROBE_M / 2:
            continue
        frame, first = LocalFrame(fix.latitude, fix.longitude), first or fix
        patch = imagery.read(frame, Grid.around(0, 0, VIEW_GRID.m_per_px, round(PROBE_M / VIEW_GRID.m_per_px)))
        no_preset = patch.problem == NO_PRESET
        if patch.valid.any() or (patch.problem and not no_preset):
            return patch.problem
    if no_preset:
        raise CrossviewError(NO_PRESET)
    if first:
        raise CrossviewError(
            f"the imagery {redact_value(source)} covers none of the drive, which starts at {first.latitude:.5f}, "
            f"{first.longitude:.5f}; give --imagery of that place, or check its georeference"
        )
    return ""


def borne_out(fixes: Iterable[Fix]) -> Iterator[Fix]:
    """Each fix that the next one lies near. A lone one may be a receiver's memory of another town."""
    for pair in pairwise(fixes):
        here, there = on_sphere_m(np.array([(fix.latitude, fix.longitude) for fix in pair]))
        if np.linalg.norm(there - here) < MAX_GAP_M:
            yield pair[0]

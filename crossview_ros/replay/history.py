"""What is kept of a replay as it passes: every pose, and the pixels of only a few matches."""

from __future__ import annotations

import time
from dataclasses import replace

import numpy as np

from crossview_ros.estimate import Estimate
from crossview_ros.geometry.local_frame import LocalFrame
from crossview_ros.geometry.poses import Pose2
from crossview_ros.matching.interface import Match
from crossview_ros.measurements import Fix
from crossview_ros.replay.result import MatchSummary, ReplayResult, Step, Track
from crossview_ros.replay.truth import Truth, track_of_fixes

WHOLE_MATCHES = 3


class History:
    def __init__(self) -> None:
        self.local_frame: LocalFrame | None = None
        self.fixes: list[Fix] = []
        self.timings_s: dict[str, list[float]] = {}
        self._estimates: list[Estimate] = []
        self._matches: list[MatchSummary] = []
        self._extremes: list[Match] = []  # the least and the most probable, in that order
        self._newest_match: Match | None = None
        self._started = time.perf_counter()

    def add_step(self, step: Step) -> None:
        if self.local_frame and step.local_frame is not self.local_frame:
            self._move_datum(self.local_frame, step.local_frame)
        self.local_frame = step.local_frame
        self._estimates.append(replace(step.estimate, stamp_ns=step.frame.stamp_ns))
        if (match := step.match) and match is not self._newest_match:
            self._newest_match = match
            self._matches.append(
                MatchSummary(match.query.stamp_ns, match.map_T_base, match.probability, match.accepted)
            )
            self._extremes = sorted([*self._extremes, match], key=lambda each: each.probability)
            del self._extremes[WHOLE_MATCHES:-WHOLE_MATCHES]

    def result(self, name: str, truth: Truth | None, credit: str, complete: bool) -> ReplayResult:
        assert self.local_frame
        track = Track.of_poses([(each.stamp_ns, each.map_T_base) for each in self._estimates])
        half = len(self._extremes) // 2
        return ReplayResult(
            name,
            self.local_frame,
            self._estimates,
            track_of_fixes(self.fixes, self.local_frame, track),
            truth.track(self.local_frame, track) if truth else None,
            self._matches,
            self._extremes[half:][::-1],
            self._extremes[:half],
            self.timings_s,
            time.perf_counter() - self._started,
            credit,
            complete=complete,
        )

    def _move_datum(self, old: LocalFrame, new: LocalFrame) -> None:
        """The first fix proved wild. Earlier poses keep their place on Earth, wrong as it was."""

        def moved(pose: Pose2) -> Pose2:
            x, y = np.asarray(new.to_xy(*old.to_lat_lon(pose.xy))).tolist()
            return Pose2(x, y, pose.yaw_rad)

        self._estimates = [replace(each, map_T_base=moved(each.map_T_base)) for each in self._estimates]
        self._matches, self._extremes = [], []

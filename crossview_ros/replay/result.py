"""What a replay leaves behind, for the files and the report."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from crossview_ros.estimate import Constraint, Estimate
from crossview_ros.geometry.local_frame import LocalFrame
from crossview_ros.geometry.poses import Pose2, wrap_rad
from crossview_ros.matching.interface import Match
from crossview_ros.measurements import Fix, Frame

MAX_TRUTH_GAP_NS = 2 * 10**9


@dataclass(frozen=True, eq=False)
class Track:
    """Positions in the map, in order of time."""

    stamps_ns: np.ndarray  # (n,) int64
    xy: np.ndarray  # (n, 2)
    yaw_rad: np.ndarray  # (n,); NaN where the source has no heading

    @staticmethod
    def in_order(stamps_ns: np.ndarray, xy: np.ndarray, yaw_rad: np.ndarray) -> Track:
        """Sorted, with the first of each repeated stamp."""
        stamps_ns, first = np.unique(stamps_ns, return_index=True)
        return Track(stamps_ns, xy[first], yaw_rad[first])

    @staticmethod
    def of_poses(stamped: Sequence[tuple[int, Pose2]]) -> Track:
        poses = np.array([(pose.x, pose.y, pose.yaw_rad) for _, pose in stamped])
        return Track.in_order(np.array([stamp_ns for stamp_ns, _ in stamped]), poses[:, :2], poses[:, 2])

    def at(self, stamps_ns: np.ndarray) -> Track:
        """Interpolated; NaN outside the track and across its gaps."""
        if not len(self.stamps_ns):
            return Track(stamps_ns, np.full((len(stamps_ns), 2), np.nan), np.full(len(stamps_ns), np.nan))
        before = np.maximum(np.searchsorted(self.stamps_ns, stamps_ns, "right") - 1, 0)
        after = np.minimum(np.searchsorted(self.stamps_ns, stamps_ns), len(self.stamps_ns) - 1)
        into_ns, gap_ns = stamps_ns - self.stamps_ns[before], self.stamps_ns[after] - self.stamps_ns[before]
        known = (into_ns >= 0) & (into_ns <= gap_ns) & (gap_ns <= MAX_TRUTH_GAP_NS)
        share = np.where(known, into_ns / np.maximum(gap_ns, 1), np.nan)
        xy = self.xy[before] + share[:, None] * (self.xy[after] - self.xy[before])
        turn_rad = wrap_rad(self.yaw_rad[after] - self.yaw_rad[before])
        return Track(stamps_ns, xy, wrap_rad(self.yaw_rad[before] + share * turn_rad))


@dataclass(frozen=True, eq=False)
class Step:
    """The moment after one image, as it passes. Nothing keeps these: they hold the pixels."""

    frame: Frame
    estimate: Estimate
    local_frame: LocalFrame
    fix: Fix | None  # the newest
    match: Match | None  # the newest; it is this image's if its query has this stamp
    constraint: Constraint | None  # what this image's match gave the graph


@dataclass(frozen=True)
class MatchSummary:
    stamp_ns: int
    map_T_base: Pose2
    probability: float
    accepted: bool


@dataclass(frozen=True, eq=False)
class ReplayResult:
    name: str  # the bag's
    local_frame: LocalFrame
    estimates: list[Estimate]  # one for each image from the first estimate on; never empty
    gnss: Track  # as the receiver reported it, less the lever arm at the estimated heading
    truth: Track | None = None
    matches: list[MatchSummary] = field(default_factory=list)
    best_matches: list[Match] = field(default_factory=list)  # a few whole ones, the most probable first
    worst_matches: list[Match] = field(default_factory=list)  # the least probable first
    timings_s: dict[str, list[float]] = field(default_factory=dict)  # each call's duration, by stage
    wall_s: float = 0.0
    credit: str = ""
    warnings: list[str] = field(default_factory=list)
    complete: bool = True  # false after Ctrl-C, or where the bag is damaged

    @cached_property
    def track(self) -> Track:
        """One point for each estimate, in their order."""
        poses = np.array([(each.map_T_base.x, each.map_T_base.y, each.map_T_base.yaw_rad) for each in self.estimates])
        return Track(np.array([each.stamp_ns for each in self.estimates]), poses[:, :2], poses[:, 2])

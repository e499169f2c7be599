"""Simulated views put to a matcher exactly as a user's would be."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, cast

import numpy as np

from crossview_ros.geometry.grid import Grid
from crossview_ros.geometry.poses import Pose2, wrap_rad
from crossview_ros.geometry.resampling import resample
from crossview_ros.ground.view import GroundView
from crossview_ros.imagery.source import Patch
from crossview_ros.matching.interface import MapMatcher, Matcher, Query, SearchWindow
from crossview_ros.model.layout import BLOCK_PX, PIXEL_M
from crossview_ros.simulation.rasters import to_bytes
from crossview_ros.training.default.recipe import ViewSource

if TYPE_CHECKING:
    from crossview_ros.geometry.local_frame import LocalFrame

_RADIUS_M = 12.0
_BATCH = 10


@dataclass(frozen=True, eq=False)
class Trial:
    """Also the imagery source of its own map."""

    query: Query
    truth: Pose2
    matched: bool
    rgba: np.ndarray
    grid: Grid
    credit: str = ""

    def read(self, frame: LocalFrame, grid: Grid) -> Patch:
        rgba = resample(self.rgba, self.grid, grid)
        return Patch(np.ascontiguousarray(rgba[..., :3]), rgba[..., 3] > 127)

    def close(self) -> None:
        """There is nothing to let go of."""

    def bind(self, matcher: Matcher) -> MapMatcher:
        bound = matcher.on(self, cast("LocalFrame", None))  # the map is nowhere on Earth
        bound.prepare(self.query.window)
        return bound

    def error(self, pose: Pose2) -> np.ndarray:
        return np.array([*(pose.xy - self.truth.xy), wrap_rad(pose.yaw_rad - self.truth.yaw_rad)])


def trials(source: ViewSource, count: int, seed: int, mismatched_share: float) -> Iterator[Trial]:
    """The prior is 4 m off on each axis. Every other trial has no heading, and the rest have it to within 30°."""
    rng = np.random.default_rng(seed)
    for first in range(0, count, _BATCH):
        views = source.draw(_BATCH, int(rng.integers(2**60)), round(_BATCH * mismatched_share))
        for index in range(min(_BATCH, count - first)):
            x, y, yaw_rad = views.pose[index].tolist()
            yaw_range_rad = math.pi if index % 2 else math.radians(30)
            window = SearchWindow(Pose2(0, 0, yaw_rad + rng.uniform(-1, 1) * yaw_range_rad), _RADIUS_M, yaw_range_rad)
            offset_m = rng.normal(0, window.sigma_m, 2).clip(-_RADIUS_M, _RADIUS_M) - [x, y]
            east_m, north_m = np.rint(offset_m / PIXEL_M) * PIXEL_M
            range_m, movable = (raster[index, 0].cpu().numpy() for raster in (views.range_m, views.movable))
            yield Trial(
                Query(first + index, GroundView(to_bytes(views.ground[index]), range_m, movable), window),
                Pose2(x + east_m, y + north_m, yaw_rad),
                bool(views.matched[index]),
                np.dstack([to_bytes(views.aerial[index]), to_bytes(views.imaged[index].float())]),
                Grid.around(east_m, north_m, PIXEL_M, BLOCK_PX),
            )

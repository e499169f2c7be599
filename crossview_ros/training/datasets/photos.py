"""Your own photos: a table in the format of `crossview locate`, whose positions and headings are the true ones."""

from __future__ import annotations

import math
from functools import lru_cache
from pathlib import Path

import numpy as np

from crossview_ros.geometry.grid import Grid
from crossview_ros.geometry.local_frame import LocalFrame
from crossview_ros.geometry.poses import Pose2
from crossview_ros.imagery.opening import open_imagery
from crossview_ros.locating.queries import read_queries
from crossview_ros.model.layout import VIEW_RADIUS_M
from crossview_ros.settings.imagery import ImagerySettings
from crossview_ros.training.datasets.sample import (
    PATCH_REACH_M,
    Dataset,
    Sample,
    Shot,
    Traversal,
    aerial_around,
    half_side_m,
    random_prior,
)

MAX_SITE_M = 10_000.0
_LEAST_AERIAL_M = 64.0


class Photos(Dataset):
    """`radius_m` and `yaw_range_deg` say how far from the truth a prior is drawn."""

    def __init__(self, path: Path, imagery: ImagerySettings) -> None:
        self._queries = read_queries(path, imagery, {})
        for query in self._queries:
            if not query.row.has("yaw_deg"):
                raise query.row.error(
                    "a labelled photo needs its true heading; give yaw_deg, counter-clockwise from east"
                )
        self.datum = self._queries[0].latitude, self._queries[0].longitude
        self._xy = LocalFrame(*self.datum).to_xy(*np.array([[q.latitude, q.longitude] for q in self._queries]).T)
        # However the crop is turned it must hold the truth, and the imagery's edge must not give the truth away.
        radius_m = max(query.radius_m for query in self._queries)
        self.aerial_m = max(_LEAST_AERIAL_M, 2 * math.sqrt(2) * half_side_m(radius_m))
        self._reach_m = max(PATCH_REACH_M, half_side_m(radius_m) + radius_m + VIEW_RADIUS_M)

    def __len__(self) -> int:
        return len(self._queries)

    def sample(self, index: int, rng: np.random.Generator) -> Sample:
        query, shot = self._queries[index], self.shot(index, rng)
        truth = shot.map_T_base
        prior = random_prior(truth, half_side_m(query.radius_m), query.yaw_range_rad, rng)
        # Photos may lie continents apart, so each reads the imagery in a frame of its own.
        frame = LocalFrame(query.latitude, query.longitude)
        aerial, grid = aerial_around(_open(query.imagery), frame, np.zeros(2), self._reach_m)
        grid = Grid.around(truth.x, truth.y, grid.m_per_px, grid.width)
        return Sample(**vars(shot), aerial=aerial, grid=grid, prior=prior)

    def shot(self, index: int, rng: np.random.Generator) -> Shot:
        query = self._queries[index]
        seen = query.frame()
        camera, mount = (seen.camera, seen.base_T_optical) if query.camera else (None, None)
        return Shot(seen.rgb, camera, mount, Pose2(self._xy[index, 0], self._xy[index, 1], query.yaw_rad))

    def traversals(self) -> list[Traversal]:
        return [Traversal(list(range(len(self))))] if np.abs(self._xy).max() < MAX_SITE_M else []


_open = lru_cache(maxsize=16)(open_imagery)

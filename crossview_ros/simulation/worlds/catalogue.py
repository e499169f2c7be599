"""The mix of worlds that training sees."""

from __future__ import annotations

import zlib
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from crossview_ros.simulation.worlds.orthophotos import Tile, find_tiles, raise_world
from crossview_ros.simulation.worlds.procedural import STYLES, generate

SIZE_PX = 1024
_KIND_SHARES = {
    "town": 0.07,
    "suburb": 0.11,
    "country": 0.29,
    "car_park": 0.06,
    "park": 0.04,
    "street": 0.24,
    "avenue": 0.19,
}
_ORTHOPHOTO_SHARE = 0.22
_HYBRID_SHARE = 0.4  # drawn roads through photographed land
_UNSEEN_ONE_IN = 8  # orthophotos that are kept out of training


@dataclass(frozen=True)
class Plan:
    seed: int
    kind: str | None  # None leaves the orthophoto as it is
    tile: Tile | None

    @property
    def style(self) -> int:
        return list(STYLES).index(self.kind) if self.kind else -1


def plan(count: int, seed: int, orthophotos: Path | None, unseen: bool) -> list[Plan]:
    tiles = find_tiles(orthophotos, SIZE_PX) if orthophotos else []
    tiles = [tile for tile in tiles if (zlib.crc32(tile.path.name.encode()) % _UNSEEN_ONE_IN == 0) == unseen]
    rng = np.random.default_rng([seed, unseen])
    plans = []
    for _ in range(count):
        world_seed, draw = int(rng.integers(2**40)), rng.random() if tiles else 1.0
        kind = str(rng.choice(list(_KIND_SHARES), p=list(_KIND_SHARES.values())))
        if draw < _ORTHOPHOTO_SHARE + _HYBRID_SHARE:
            tile = tiles[rng.integers(len(tiles))]
            plans.append(Plan(world_seed, None if draw < _ORTHOPHOTO_SHARE else kind, tile))
        else:
            plans.append(Plan(world_seed, kind, None))
    return plans


def build(plan: Plan) -> tuple[np.ndarray, list[np.ndarray]]:
    """A world's layers, and the stretches of its tracks that keep clear of its edge."""
    cv2.setNumThreads(1)  # worlds are built side by side
    world = raise_world(plan.tile, plan.seed, SIZE_PX) if plan.tile else None
    if world is None or plan.kind:
        world = generate(plan.seed, plan.kind or "country", SIZE_PX, world)
    stretches = []
    for track in world.tracks:
        outside = (abs(track) > world.half_m - 15).any(axis=1)
        stretches += [part[1:] for part in np.split(track, np.flatnonzero(outside)) if len(part) > 12]
    return world.layers, stretches

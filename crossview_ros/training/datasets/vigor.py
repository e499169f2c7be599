"""VIGOR (Zhu et al. 2021): panoramas of four cities, each inside four overlapping aerial tiles."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from crossview_ros.geometry.grid import Grid
from crossview_ros.geometry.mounts import mount
from crossview_ros.geometry.poses import Pose2
from crossview_ros.training.datasets.layout import Layout
from crossview_ros.training.datasets.panoramas import panorama_camera, with_unknown_heading
from crossview_ros.training.datasets.sample import Dataset, Sample, uniform_prior

TILE_PX = 640
M_PER_PX = {"NewYork": 0.113248, "Seattle": 0.100817, "SanFrancisco": 0.118141, "Chicago": 0.111262}
ORIGINAL_M_PER_PX = 0.114  # the original labels, and the errors published with them, take one scale for all cities
CAMERA_HEIGHT_M = 2.5  # nominal: the data set gives none
EXPECTED = (
    "CITY/panorama/*.jpg, CITY/satellite/*.png and splits__corrected/CITY/LIST__corrected.txt (splits/CITY/LIST.txt "
    f"with --variant original-labels), for CITY in {', '.join(M_PER_PX)} and LIST in same_area_balanced_train, "
    "same_area_balanced_test, pano_label_balanced"
)


@dataclass(frozen=True)
class _Pair:
    city: str
    panorama: str
    tile: str
    east_px: float
    north_px: float


class Vigor(Dataset):
    """Same-area, positives only, corrected labels (Lentsch et al. 2023) and unknown heading, unless varied."""

    VARIANTS = ("cross-area", "semi-positives", "original-labels", "known-heading")
    MARKERS = ("splits__corrected", *M_PER_PX)
    aerial_m = TILE_PX * max(M_PER_PX.values())

    def __init__(self, root: Path, training: bool, variants: Collection[str] = ()) -> None:
        self._layout = Layout(root, EXPECTED)
        self._variants = variants
        cities, name = list(M_PER_PX), f"same_area_balanced_{'train' if training else 'test'}"
        if "cross-area" in variants:
            cities, name = cities[:2] if training else cities[2:], "pano_label_balanced"
        suffix = "" if "original-labels" in variants else "__corrected"
        self._pairs = [
            pair
            for city in cities
            for pairs in self._layout.parse(
                self._layout.file(f"splits{suffix}/{city}/{name}{suffix}.txt"), partial(self._parse, city)
            )
            for pair in pairs
        ]

    def _parse(self, city: str, words: list[str]) -> list[_Pair]:
        pairs = [_Pair(city, words[0], words[i], -float(words[i + 2]), -float(words[i + 1])) for i in (1, 4, 7, 10)]
        if "semi-positives" not in self._variants:
            return pairs[:1]
        return [pair for pair in pairs if max(abs(pair.east_px), abs(pair.north_px)) < TILE_PX / 2]

    def __len__(self) -> int:
        return len(self._pairs)

    def sample(self, index: int, rng: np.random.Generator) -> Sample:
        pair = self._pairs[index]
        photo = self._layout.image(f"{pair.city}/panorama/{pair.panorama}")
        aerial = self._layout.image(f"{pair.city}/satellite/{pair.tile}")
        m_per_px = ORIGINAL_M_PER_PX if "original-labels" in self._variants else M_PER_PX[pair.city]
        side_m = TILE_PX * m_per_px
        sample = Sample(
            photo,
            panorama_camera(photo.shape[1], photo.shape[0]),
            mount(0.0, 0.0, CAMERA_HEIGHT_M, 0.0, 0.0, 0.0),
            Pose2(pair.east_px * m_per_px, pair.north_px * m_per_px, math.pi / 2),
            aerial,
            Grid.around(0.0, 0.0, side_m / len(aerial), len(aerial)),
            uniform_prior(Pose2(yaw_rad=math.pi / 2), side_m / (2 if "semi-positives" in self._variants else 4), 0.0),
        )
        return sample if "known-heading" in self._variants else with_unknown_heading(sample, rng)

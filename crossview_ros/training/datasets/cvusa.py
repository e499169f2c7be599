"""CVUSA (Workman et al. 2015; the splits of Zhai et al. 2017): panoramas at the centre of their aerial tiles."""

from __future__ import annotations

import math
from collections.abc import Collection
from pathlib import Path

import numpy as np

from crossview_ros.geometry.grid import Grid
from crossview_ros.geometry.mounts import mount
from crossview_ros.geometry.poses import Pose2
from crossview_ros.geometry.resampling import resample
from crossview_ros.training.datasets.layout import Layout
from crossview_ros.training.datasets.panoramas import panorama_camera, with_unknown_heading
from crossview_ros.training.datasets.sample import Dataset, Sample, random_prior

EQUATOR_M_PER_PX = 156543.03392 / 2**19
TILE_PX = 750
# Estimates: the data set gives neither.
HORIZON = 132 / 224
CAMERA_HEIGHT_M = 2.9
EXPECTED = (
    "splits/train-19zl.csv, splits/val-19zl.csv, split_locations/all.csv, bingmap/19/*.jpg and streetview/panos/*.jpg"
)


class Cvusa(Dataset):
    """A retrieval benchmark with no protocol for poses, so each tile is cropped off-centre as VIGOR's positives are."""

    VARIANTS = ("known-heading",)
    MARKERS = ("bingmap", "streetview", "split_locations")
    aerial_m = 72.0

    def __init__(self, root: Path, training: bool, variants: Collection[str] = ()) -> None:
        self._layout = layout = Layout(root, EXPECTED)
        self._known_heading = "known-heading" in variants
        self._pairs = layout.parse(
            layout.file(f"splits/{'train' if training else 'val'}-19zl.csv"),
            lambda words: (words[0], words[1], int(Path(words[0]).stem)),
            ",",
        )
        places = layout.file("split_locations/all.csv")
        self._latitudes = layout.parse(places, lambda words: float(words[2]), ",")
        if (last := max(number for *_, number in self._pairs)) > len(self._latitudes):
            raise layout.error(f"{places} ends at line {len(self._latitudes)}, before image {last}")

    def __len__(self) -> int:
        return len(self._pairs)

    def sample(self, index: int, rng: np.random.Generator) -> Sample:
        tile_name, photo_name, number = self._pairs[index]
        photo, tile = self._layout.image(photo_name), self._layout.image(tile_name)
        m_per_px = EQUATOR_M_PER_PX * math.cos(math.radians(self._latitudes[number - 1])) * TILE_PX / len(tile)
        truth = Pose2(yaw_rad=math.pi / 2)
        prior = random_prior(truth, self.aerial_m / 4, 0.0, rng)
        grid = Grid.around(prior.centre.x, prior.centre.y, m_per_px, round(self.aerial_m / m_per_px))
        sample = Sample(
            photo,
            panorama_camera(photo.shape[1], photo.shape[0], HORIZON * len(photo)),
            mount(0.0, 0.0, CAMERA_HEIGHT_M, 0.0, 0.0, 0.0),
            truth,
            resample(tile, Grid.around(0.0, 0.0, m_per_px, len(tile)), grid),
            grid,
            prior,
        )
        return sample if self._known_heading else with_unknown_heading(sample, rng)

"""A data set's photos as the views that the default recipe trains on."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import torch

from crossview_ros.errors import CrossviewError
from crossview_ros.geometry.grid import Grid
from crossview_ros.geometry.poses import Pose2
from crossview_ros.geometry.resampling import resample
from crossview_ros.ground.projection import project
from crossview_ros.ground.view import GroundView
from crossview_ros.measurements import Frame
from crossview_ros.model.layout import BLOCK_PX, PIXEL_M, TRAINING_RADIUS_M
from crossview_ros.simulation.atlas import Views
from crossview_ros.training.datasets.sample import Dataset, Sample

_BLOCK = Grid.around(0.0, 0.0, PIXEL_M, BLOCK_PX)


def ground_view(sample: Sample) -> GroundView:
    if sample.view:
        return sample.view
    if sample.camera is None or sample.base_T_optical is None:
        raise CrossviewError("the default recipe needs each photo's camera and height_m; `unconstrained` does not")
    return project(Frame(0, sample.camera, sample.base_T_optical, lambda: sample.photo))


class Pairs:
    """The world is turned at random and the robot put off its centre, so the answer's place cannot be learned."""

    def __init__(self, data: Dataset, indices: Sequence[int], device: torch.device) -> None:
        self._data, self._indices, self._device = data, indices, device

    def draw(self, batch: int, seed: int, mismatched: int = 0) -> Views:
        rng = np.random.default_rng(seed)
        rows = [self._pair(rng, matched=row < batch - mismatched) for row in range(batch)]
        aerial, ground, range_m, movable, pose, matched = (
            torch.from_numpy(np.stack(column)).to(self._device) for column in zip(*rows, strict=True)
        )
        aerial, ground = (rgb.permute(0, 3, 1, 2) / 255 for rgb in (aerial, ground))
        return Views(aerial, aerial.any(1, keepdim=True), ground, range_m[:, None], movable[:, None], pose, matched)

    def _pair(self, rng: np.random.Generator, matched: bool) -> tuple[np.ndarray, ...]:
        count = len(self._indices)
        at = int(rng.integers(count))
        sample = mapped = self._data.sample(self._indices[at], rng)
        if not matched:  # half a drive away, as neighbours show the same place
            mapped = self._data.sample((self._indices[at] + len(self._data) // 2) % len(self._data), rng)
        pose = rng.uniform(-1, 1, 3) * [TRAINING_RADIUS_M, TRAINING_RADIUS_M, math.pi]
        aerial = resample(mapped.aerial, mapped.grid, _BLOCK, mapped.map_T_base @ Pose2(*pose).inverse())
        view = ground_view(sample)
        return aerial, view.rgb, view.range_m, view.movable, pose.astype(np.float32), np.array(matched)

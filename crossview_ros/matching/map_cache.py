"""Imagery is encoded once, in overlapping blocks, and blended into the square that a search needs."""

from __future__ import annotations

import itertools
import math
import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

import cv2
import numpy as np
import torch
from torch import Tensor

from crossview_ros.geometry.grid import Grid
from crossview_ros.imagery.source import ImagerySource
from crossview_ros.matching.interface import SearchWindow
from crossview_ros.model.layout import BLOCK_PX, PIXEL_M, TOKEN_M, TOKEN_PX, VIEW_RADIUS_M
from crossview_ros.model.network import MapFeatures

if TYPE_CHECKING:
    from crossview_ros.geometry.local_frame import LocalFrame

# Squares are measured in units of two tokens, the least that also holds a whole number of cells.
UNIT_M = 2 * TOKEN_M
_BLOCK_HALF = BLOCK_PX // TOKEN_PX // 4
_STRIDE = 11  # blocks overlap by three units
_CAPACITY = 64  # 4 MB each: more than the widest search and the road ahead need together
_RETRY_S = 5.0

Key = tuple[int, int]


@dataclass(frozen=True)
class Square:
    """The ground that a search can reach, in units."""

    east: int
    north: int
    half: int

    @staticmethod
    def around(window: SearchWindow) -> Square:
        """Its size depends on the radius alone, so a tracking robot's tensors keep their shapes."""
        east, north = (round(at / UNIT_M) for at in window.centre.xy)
        return Square(east, north, math.ceil((window.radius_m + VIEW_RADIUS_M) / UNIT_M + 0.5))

    @property
    def centre_m(self) -> np.ndarray:
        return np.array([self.east, self.north]) * UNIT_M

    def blocks(self) -> list[Key]:
        """The fewest blocks that cover it."""

        def along(centre: int) -> range:
            first = (centre - self.half + _BLOCK_HALF) // _STRIDE
            last = -((_BLOCK_HALF - centre - self.half) // _STRIDE)
            return range(first, last + 1) if first <= last else range(last, last + 1)

        return list(itertools.product(along(self.east), along(self.north)))


@dataclass(frozen=True)
class _Block:
    features: MapFeatures | None  # None where there is no imagery
    valid_share: float
    problem: str
    read_at_s: float


class MapCache:
    def __init__(
        self, imagery: ImagerySource, frame: LocalFrame, encode: Callable[[np.ndarray, np.ndarray], MapFeatures]
    ) -> None:
        self._imagery, self._frame, self._encode = imagery, frame, encode
        self._blocks: OrderedDict[Key, _Block] = OrderedDict()
        self._lock = threading.Lock()
        self._last: tuple[Square, list[int], MapFeatures, object] | None = None
        self.problem = ""

    def prepare(self, square: Square) -> None:
        for key in square.blocks():
            block = self._blocks.get(key)
            if block is None or (block.problem and time.monotonic() - block.read_at_s > _RETRY_S):
                block = self._read(key, block)
            with self._lock:
                self._blocks[key] = block
                self._blocks.move_to_end(key)
                if len(self._blocks) > _CAPACITY:
                    self._blocks.popitem(last=False)

    def features(self, square: Square) -> MapFeatures | None:
        """What is prepared of the square; None if nothing is."""
        with self._lock:
            found = {key: self._blocks.get(key) for key in square.blocks()}
        self.problem = max(block.problem if block else "the imagery has not arrived yet" for block in found.values())
        parts = {key: block.features for key, block in found.items() if block and block.features}
        if not parts:
            return None
        identity, last = [id(features) for features in parts.values()], self._last
        if not (last and last[:2] == (square, identity)):
            self._last = last = square, identity, blended(square, parts), parts  # the parts keep their ids in use
        return last[2]

    def _read(self, key: Key, before: _Block | None) -> _Block:
        east_m, north_m = (index * _STRIDE * UNIT_M for index in key)
        patch = self._imagery.read(self._frame, Grid.around(east_m, north_m, PIXEL_M, BLOCK_PX))
        valid = patch.valid & ~_featureless(patch.rgb)
        share = float(valid.mean())
        if before and share <= before.valid_share:
            return _Block(before.features, before.valid_share, patch.problem, time.monotonic())
        return _Block(self._encode(patch.rgb, valid) if share > 0.02 else None, share, patch.problem, time.monotonic())


def _featureless(rgb: np.ndarray) -> np.ndarray:
    """Fill that stands in for missing imagery: no photo is the same colour over 9 m."""
    spread = cv2.morphologyEx(rgb[..., 1].copy(), cv2.MORPH_GRADIENT, np.ones((45, 45), np.uint8))
    return cv2.dilate((spread == 0).view(np.uint8), np.ones((45, 45), np.uint8)) > 0


def blended(square: Square, blocks: dict[Key, MapFeatures]) -> MapFeatures:
    layers = zip(*blocks.values(), strict=True)
    return MapFeatures(*(blend(square, dict(zip(blocks, each, strict=True))) for each in layers if each[0] is not None))


def blend(square: Square, blocks: dict[Key, Tensor]) -> Tensor:
    like = next(iter(blocks.values()))
    block_px = like.shape[-1]
    per_unit = block_px // (2 * _BLOCK_HALF)
    size = 2 * square.half * per_unit
    total = like.new_zeros((1, like.shape[1], size, size), dtype=torch.float32)
    weight = total.new_full((size, size), 1e-9)
    for (east, north), features in blocks.items():
        left = (east * _STRIDE - _BLOCK_HALF - square.east + square.half) * per_unit
        top = (square.north + square.half - north * _STRIDE - _BLOCK_HALF) * per_unit
        into = tuple(slice(max(at, 0), min(at + block_px, size)) for at in (top, left))
        rows, columns = (slice(part.start - at, part.stop - at) for part, at in zip(into, (top, left), strict=True))
        feather = _feather(block_px, like.device)[rows, columns]
        total[..., into[0], into[1]].addcmul_(features[..., rows, columns], feather)
        weight[into] += feather
    return (total / weight).to(like.dtype)


@cache
def _feather(size: int, device: torch.device) -> Tensor:
    """Falls to nothing across the overlap, where a block knows least of its surroundings."""
    steps = torch.arange(size, device=device) + 0.5
    ramp = (torch.minimum(steps, size - steps) / (size * (1 - _STRIDE / (2 * _BLOCK_HALF)))).clamp_max(1)
    return ramp * ramp[:, None]

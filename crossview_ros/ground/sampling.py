"""Reads an image at fixed places without aliasing, however much each place shrinks it."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

MAX_LEVEL = 7


@dataclass(frozen=True)
class _Tile:
    """A part of one pyramid level, and how much further it shrinks on each axis."""

    level: int
    rows: slice
    columns: slice
    across: int
    down: int
    atlas_row: int


class Sampler:
    """A ripmap: ground near the camera shrinks tenfold, and distant ground shrinks across but is stretched along.

    Only the parts of each level that are read get made. They are stacked in one atlas, so one remap reads them all.
    """

    def __init__(self, uv: np.ndarray, valid: np.ndarray, size: tuple[int, int], wraps: bool) -> None:
        """`uv` (rows, columns, 2) is where each output pixel lies in an image of `size`, width first."""
        levels = [_levels(uv[..., axis])[valid] for axis in (0, 1)]
        block = 1 << int(max(level.max(initial=0) for level in levels))
        u, v = uv[..., 0][valid], uv[..., 1][valid]
        self._margin = 2 * block if wraps else 0
        self._top = max(0, int(v.min(initial=size[1] - 1)) // block - 1) * block
        u, v = u + self._margin, v - self._top
        width, height = size[0] + 2 * self._margin, size[1] - self._top

        self._tiles = []
        self._atlas_shape = (1, 1)
        kinds = levels[0] * (MAX_LEVEL + 1) + levels[1]
        for kind in np.flatnonzero(np.bincount(kinds)).tolist():
            level_u, level_v = divmod(kind, MAX_LEVEL + 1)
            level, chosen, row = min(level_u, level_v), np.flatnonzero(kinds == kind), self._atlas_shape[0]
            u[chosen], left, right = _cut(u[chosen], level_u, width)
            tile_v, top, bottom = _cut(v[chosen], level_v, height)
            v[chosen] = tile_v + row
            across, down = 1 << (level_u - level), 1 << (level_v - level)
            rows, columns = slice(top * down, bottom * down), slice(left * across, right * across)
            self._tiles.append(_Tile(level, rows, columns, across, down, row))
            self._atlas_shape = (row + bottom - top, max(self._atlas_shape[1], right - left))
        self._u, self._v = np.zeros((2, *valid.shape), np.float32)
        self._u[valid], self._v[valid] = u, v

    def __call__(self, image: np.ndarray) -> np.ndarray:
        """The uint8 image's value around each place; 0 where the place is not valid."""
        pyramid = [image[self._top :]]
        if self._margin:
            pyramid = [cv2.copyMakeBorder(pyramid[0], 0, 0, self._margin, self._margin, cv2.BORDER_WRAP)]
        atlas = np.zeros(self._atlas_shape + image.shape[2:], np.uint8)
        for tile in self._tiles:
            while len(pyramid) <= tile.level:
                pyramid.append(shrink(pyramid[-1], 2, 2))
            part = shrink(pyramid[tile.level][tile.rows, tile.columns], tile.across, tile.down)
            atlas[tile.atlas_row : tile.atlas_row + part.shape[0], : part.shape[1]] = part
        return cv2.remap(atlas, self._u, self._v, cv2.INTER_LINEAR)


def shrink(image: np.ndarray, across: int, down: int) -> np.ndarray:
    """The mean of each whole block of pixels. A remainder is cut off, so that no pixel shifts."""
    if across == down == 1:
        return image
    height, width = max(1, image.shape[0] // down), max(1, image.shape[1] // across)
    # Halving by linear interpolation is the same mean, and far quicker than the general case.
    method = cv2.INTER_LINEAR if max(across, down) == 2 else cv2.INTER_AREA
    return cv2.resize(image[: height * down, : width * across], (width, height), interpolation=method)


def _levels(coordinate: np.ndarray) -> np.ndarray:
    """How often the image can be halved along this coordinate before its pixels outgrow the output's."""
    square = np.zeros_like(coordinate)
    for values, total in ((coordinate, square), (coordinate.T, square.T)):
        steps = np.abs(np.diff(values, axis=0))
        # The smaller of two neighbouring steps ignores a panorama's seam and the rim of a lens.
        total[1:-1] += np.minimum(steps[:-1], steps[1:]) ** 2
    return np.clip(np.log2(np.maximum(square, 1)) / 2, 0, MAX_LEVEL).astype(np.uint8)


def _cut(coordinates: np.ndarray, level: int, size: int) -> tuple[np.ndarray, int, int]:
    """Coordinates within the span of a level that holds them, and that span."""
    scaled = np.clip((coordinates + 0.5) / (1 << level) - 0.5, 0, max(1, size >> level) - 1)
    first = int(scaled.min())
    return scaled - first, first, int(np.ceil(scaled.max())) + 1

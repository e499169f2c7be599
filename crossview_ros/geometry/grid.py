"""Where a raster lies in a metric frame."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Grid:
    """Square pixels whose columns run along +x (east) and rows along -y (south), from the outer top-left corner."""

    left_m: float
    top_m: float
    m_per_px: float
    width: int
    height: int

    @staticmethod
    def around(x: float, y: float, m_per_px: float, size_px: int) -> Grid:
        half_m = size_px * m_per_px / 2
        return Grid(x - half_m, y + half_m, m_per_px, size_px, size_px)

    @property
    def xs(self) -> np.ndarray:
        """Each column's centre."""
        return self.left_m + (np.arange(self.width) + 0.5) * self.m_per_px

    @property
    def ys(self) -> np.ndarray:
        """Each row's centre."""
        return self.top_m - (np.arange(self.height) + 0.5) * self.m_per_px

    def scaled(self, factor: float) -> Grid:
        """The same pixels in a world that is larger by this much, about its origin."""
        return Grid(factor * self.left_m, factor * self.top_m, factor * self.m_per_px, self.width, self.height)

    def to_uv(self, xy: np.ndarray) -> np.ndarray:
        """Column and row of points of shape (..., 2); whole numbers are pixel centres."""
        return (xy - [self.left_m, self.top_m]) * [1 / self.m_per_px, -1 / self.m_per_px] - 0.5

    def to_xy(self, uv: np.ndarray) -> np.ndarray:
        return (uv + 0.5) * [self.m_per_px, -self.m_per_px] + [self.left_m, self.top_m]

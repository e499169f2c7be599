"""From one grid to another."""

from __future__ import annotations

import cv2
import numpy as np

from crossview_ros.geometry.grid import Grid
from crossview_ros.geometry.poses import Pose2


def resample(rgb: np.ndarray, grid: Grid, target: Grid, source_T_target: Pose2 | None = None) -> np.ndarray:
    """A raster on another grid, which may lie in a moved and turned frame. Black outside the source."""
    corners_xy = target.to_xy(np.array([[0.0, 0.0], [1.0, 0.0], [0.0, 1.0]]))
    origin, across, down = grid.to_uv((source_T_target or Pose2()).apply(corners_xy))
    affine = np.column_stack([across - origin, down - origin, origin])
    # Linear interpolation alone would alias when shrinking, so warp at a multiple of the size and average.
    factor = max(1, round(target.m_per_px / grid.m_per_px))
    affine = affine @ [[1 / factor, 0, (1 / factor - 1) / 2], [0, 1 / factor, (1 / factor - 1) / 2], [0, 0, 1]]
    # OpenCV warps no source over 32767 px, and a crop spares it the rest of a large map.
    size = np.array([target.width, target.height]) * factor
    reach = np.array([[0, 0, 1], [size[0], 0, 1], [0, size[1], 1], [*size, 1]]) @ affine.T
    left, top = np.maximum(reach.min(axis=0) - 1, 0).astype(int)
    right, bottom = np.maximum(reach.max(axis=0) + 2, 0).astype(int)
    part = rgb[top:bottom, left:right]
    if not part.size:
        return np.zeros((target.height, target.width, *rgb.shape[2:]), rgb.dtype)
    affine[:, 2] -= (left, top)
    large = cv2.warpAffine(part, affine, tuple(size.tolist()), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
    return cv2.resize(large, (target.width, target.height), interpolation=cv2.INTER_AREA)

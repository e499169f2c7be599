"""What every data set gives, whatever its files look like."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import cv2
import numpy as np

from crossview_ros.geometry.cameras import Camera
from crossview_ros.geometry.grid import Grid
from crossview_ros.geometry.poses import Pose2
from crossview_ros.ground.view import GroundView
from crossview_ros.matching.interface import RADIUS_SIGMAS, SearchWindow


@dataclass(frozen=True, eq=False)
class Sample:
    photo: np.ndarray  # (height, width, 3) uint8
    camera: Camera | None  # None, like the mount, for a photo with no calibration
    base_T_optical: np.ndarray | None
    aerial: np.ndarray  # on `grid`, uint8; black where there is no imagery
    grid: Grid
    map_T_base: Pose2  # the truth, in the frame of `grid`
    prior: SearchWindow
    view: GroundView | None = None  # the mosaic up to this photo, if it is part of a drive


@dataclass(frozen=True)
class Traversal:
    """One pass through a site."""

    indices: list[int]  # of its samples, in the order they were taken
    odom_T_base: list[Pose2] | None = None


class Dataset(ABC):
    aerial_m: float  # the side of the square that the protocol shows a model
    datum: tuple[float, float] | None = None  # latitude and longitude of the poses' origin, where files differ in it

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def sample(self, index: int, rng: np.random.Generator) -> Sample:
        """All that the protocol leaves to chance is drawn from `rng`."""

    def traversals(self) -> list[Traversal]:
        """Empty unless all poses, in training and test alike, share one frame."""
        return []


def uniform_prior(centre: Pose2, half_side_m: float, yaw_range_rad: float) -> SearchWindow:
    """The window with the variance of a position that is uniform over a square. It holds the whole square."""
    return SearchWindow(centre, RADIUS_SIGMAS * half_side_m / math.sqrt(3), yaw_range_rad)


def random_prior(truth: Pose2, half_side_m: float, yaw_range_rad: float, rng: np.random.Generator) -> SearchWindow:
    dx, dy, turn = rng.uniform(-1, 1, 3) * [half_side_m, half_side_m, yaw_range_rad]
    return uniform_prior(Pose2(truth.x + dx, truth.y + dy, truth.yaw_rad + turn), half_side_m, yaw_range_rad)


def resample(rgb: np.ndarray, grid: Grid, target: Grid, source_T_target: Pose2 | None = None) -> np.ndarray:
    """A raster on another grid, which may lie in a moved and turned frame. Black outside the source."""
    corners_xy = target.to_xy(np.array([[0.0, 0.0], [1.0, 0.0], [0.0, 1.0]]))
    origin, right, down = grid.to_uv((source_T_target or Pose2()).apply(corners_xy))
    affine = np.column_stack([right - origin, down - origin, origin])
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
        return np.zeros((target.height, target.width, 3), np.uint8)
    affine[:, 2] -= (left, top)
    large = cv2.warpAffine(part, affine, tuple(size.tolist()), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
    return cv2.resize(large, (target.width, target.height), interpolation=cv2.INTER_AREA)

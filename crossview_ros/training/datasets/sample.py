"""What every data set gives, whatever its files look like."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from crossview_ros.errors import CrossviewError
from crossview_ros.geometry.cameras import Camera
from crossview_ros.geometry.grid import Grid
from crossview_ros.geometry.poses import Pose2
from crossview_ros.ground.view import VIEW_GRID, GroundView
from crossview_ros.imagery.source import ImagerySource
from crossview_ros.matching.interface import RADIUS_SIGMAS, SearchWindow

if TYPE_CHECKING:
    from crossview_ros.geometry.local_frame import LocalFrame

PATCH_REACH_M = 64.0  # room for any recipe's crop, turned and off-centre


@dataclass(frozen=True, eq=False)
class Shot:
    photo: np.ndarray  # (height, width, 3) uint8
    camera: Camera | None  # None, like the mount, for a photo with no calibration
    base_T_optical: np.ndarray | None
    map_T_base: Pose2  # the truth


@dataclass(frozen=True, eq=False)
class Sample(Shot):
    aerial: np.ndarray  # uint8; black where there is no imagery
    grid: Grid  # of `aerial`, in the frame of the truth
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

    def shot(self, index: int, rng: np.random.Generator) -> Shot:
        """For the regressors, which use no imagery. A data set that would have to fetch it leaves it out."""
        return self.sample(index, rng)

    def spread(self, limit: int | None) -> list[int]:
        """At most `limit` indices, evenly over the whole: the first few would all be of one city."""
        return np.linspace(0, len(self) - 1, min(limit or len(self), len(self))).round().astype(int).tolist()

    def traversals(self) -> list[Traversal]:
        """Empty unless all poses, in training and test alike, share one frame."""
        return []


def uniform_prior(centre: Pose2, half_side_m: float, yaw_range_rad: float) -> SearchWindow:
    """The window with the variance of a position that is uniform over a square. It holds the whole square."""
    return SearchWindow(centre, RADIUS_SIGMAS * half_side_m / math.sqrt(3), yaw_range_rad)


def half_side_m(radius_m: float) -> float:
    """Of the square that `uniform_prior` gives this radius."""
    return radius_m / RADIUS_SIGMAS * math.sqrt(3)


def random_prior(truth: Pose2, half_side_m: float, yaw_range_rad: float, rng: np.random.Generator) -> SearchWindow:
    dx, dy, turn = rng.uniform(-1, 1, 3) * [half_side_m, half_side_m, yaw_range_rad]
    return uniform_prior(Pose2(truth.x + dx, truth.y + dy, truth.yaw_rad + turn), half_side_m, yaw_range_rad)


def aerial_around(
    imagery: ImagerySource, frame: LocalFrame, xy: np.ndarray, reach_m: float = PATCH_REACH_M
) -> tuple[np.ndarray, Grid]:
    grid = Grid.around(xy[0], xy[1], VIEW_GRID.m_per_px, 2 * round(reach_m / VIEW_GRID.m_per_px))
    patch = imagery.read(frame, grid)
    if not patch.valid.any():
        latitude, longitude = frame.to_lat_lon(xy)
        why = patch.problem or "give --imagery that covers it"
        raise CrossviewError(f"there is no imagery at {latitude:.5f}, {longitude:.5f}: {why}")
    return patch.rgb * patch.valid[..., None], grid

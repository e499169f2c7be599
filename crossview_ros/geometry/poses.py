"""Planar poses. `a_T_b` is the pose of b in a, and takes points from b to a."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

Angle = TypeVar("Angle", float, np.ndarray, "Tensor")


def wrap_rad(angle_rad: Angle) -> Angle:
    """The same angle in [-pi, pi)."""
    return (angle_rad + math.pi) % math.tau - math.pi


def rotation(yaw_rad: float) -> np.ndarray:
    cos, sin = math.cos(yaw_rad), math.sin(yaw_rad)
    return np.array([[cos, -sin], [sin, cos]])


@dataclass(frozen=True)
class Pose2:
    """Metres, and yaw counter-clockwise from the x axis. In the map, x is east and y is north."""

    x: float = 0.0
    y: float = 0.0
    yaw_rad: float = 0.0

    @property
    def xy(self) -> np.ndarray:
        return np.array([self.x, self.y])

    def __matmul__(self, other: Pose2) -> Pose2:
        cos, sin = math.cos(self.yaw_rad), math.sin(self.yaw_rad)
        return Pose2(
            self.x + cos * other.x - sin * other.y,
            self.y + sin * other.x + cos * other.y,
            wrap_rad(self.yaw_rad + other.yaw_rad),
        )

    def inverse(self) -> Pose2:
        return Pose2(yaw_rad=-self.yaw_rad) @ Pose2(-self.x, -self.y)

    def apply(self, xy: np.ndarray) -> np.ndarray:
        """Transform points of shape (..., 2)."""
        return xy @ rotation(self.yaw_rad).T + self.xy

    def matrix(self) -> np.ndarray:
        """The homogeneous 3×3 form."""
        return np.vstack([np.column_stack([rotation(self.yaw_rad), self.xy]), [0.0, 0.0, 1.0]])

"""Gaussians whose first three components are east, north and yaw."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from crossview_ros.geometry.poses import Pose2, wrap_rad

UNCONSTRAINED = 1e4  # times the prior's variance


def squared_distance(residual: np.ndarray, covariance: np.ndarray) -> float:
    """The χ² statistic of a residual."""
    return float(residual @ np.linalg.solve(covariance, residual))


def is_covariance(matrix: np.ndarray) -> bool:
    return bool(np.isfinite(matrix).all() and np.linalg.eigvalsh(matrix)[0] > 0)


def spread(sigma_m: float, sigma_rad: float) -> np.ndarray:
    """A pose covariance that favours no direction."""
    return np.diag([sigma_m**2, sigma_m**2, sigma_rad**2])


@dataclass(frozen=True, eq=False)
class Gaussian:
    mean: np.ndarray
    covariance: np.ndarray

    @staticmethod
    def at(pose: Pose2, covariance: np.ndarray) -> Gaussian:
        return Gaussian(np.array([pose.x, pose.y, pose.yaw_rad]), covariance)

    @property
    def pose(self) -> Pose2:
        east, north, yaw_rad = self.mean[:3].tolist()
        return Pose2(east, north, wrap_rad(yaw_rad))

    @property
    def axes_m(self) -> np.ndarray:
        """The position's sigma along its narrowest and its widest direction."""
        return np.sqrt(np.linalg.eigvalsh(self.covariance[:2, :2]))

    @property
    def yaw_sigma_rad(self) -> float:
        return math.sqrt(self.covariance[2, 2])

    @property
    def sharpest_m(self) -> float:
        """The position's sigma along its narrowest direction, if the yaw were known."""
        return 1 / math.sqrt(np.linalg.eigvalsh(np.linalg.inv(self.covariance)[:2, :2])[-1])

    def offset_from(self, other: Gaussian) -> np.ndarray:
        offset = self.mean - other.mean
        offset[2] = wrap_rad(offset[2])
        return offset

    def disagreement(self, other: Gaussian) -> float:
        return squared_distance(self.offset_from(other), self.covariance + other.covariance)

    def widened(self, covariance: np.ndarray) -> Gaussian:
        return Gaussian(self.mean, self.covariance + covariance)

    def replacing(self, part: slice, mean: np.ndarray | float, covariance: np.ndarray | float) -> Gaussian:
        """The same, but for some components that start afresh."""
        changed = Gaussian(self.mean.copy(), self.covariance.copy())
        changed.covariance[part, :] = changed.covariance[:, part] = 0
        changed.mean[part], changed.covariance[part, part] = mean, covariance
        return changed

    def without(self, prior: Gaussian, barely: float = 0.7) -> Gaussian:
        """The measurement that turns `prior` into this posterior.

        A direction whose variance keeps over the share `barely` is left unconstrained: the quotient would be noise.
        """
        root = np.linalg.cholesky(prior.covariance)
        whiten = np.linalg.inv(root)
        shrinkage, directions = np.linalg.eigh(whiten @ self.covariance @ whiten.T)
        constrained = shrinkage < barely
        gain = 1 / (1 - np.where(constrained, shrinkage, 0))
        axes = root @ directions
        mean = prior.mean + axes @ (gain * (directions.T @ whiten @ self.offset_from(prior)))
        return Gaussian(mean, axes * np.where(constrained, shrinkage * gain, UNCONSTRAINED) @ axes.T)

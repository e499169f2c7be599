"""Gaussians whose first three components are east, north and yaw."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from crossview_ros.geometry.poses import Pose2, wrap_rad

GATE = 20.0  # the χ² past which two accounts of one thing disagree
UNCONSTRAINED = 1e4  # times the prior's variance


def chi_squared(residual: np.ndarray, covariance: np.ndarray) -> float:
    return float(residual @ np.linalg.solve(covariance, residual))


def is_covariance(matrix: np.ndarray) -> bool:
    return bool(np.isfinite(matrix).all() and np.linalg.eigvalsh(matrix)[0] > 0)


def isotropic(sigma_m: float, sigma_rad: float = 0.0) -> np.ndarray:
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
        """The position's sigma along its minor and its major axis."""
        (east, cross), (_, north) = self.covariance[:2, :2].tolist()
        mean, half = (east + north) / 2, math.hypot((east - north) / 2, cross)
        return np.sqrt([max(mean - half, 0), mean + half])

    @property
    def sigmas(self) -> np.ndarray:
        return np.sqrt(self.covariance.diagonal())

    def marginal(self, part: slice) -> Gaussian:
        return Gaussian(self.mean[part], self.covariance[part, part])

    def offset_from(self, other: Gaussian) -> np.ndarray:
        offset = self.mean - other.mean
        offset[2] = wrap_rad(offset[2])
        return offset

    def separation(self, other: Gaussian) -> float:
        """The χ² of their difference."""
        return chi_squared(self.offset_from(other), self.covariance + other.covariance)

    def widened(self, covariance: np.ndarray) -> Gaussian:
        """`covariance` is of the leading components."""
        total = self.covariance.copy()
        total[: len(covariance), : len(covariance)] += covariance
        return Gaussian(self.mean, total)

    def replacing(self, part: slice, mean: np.ndarray | float, covariance: np.ndarray | float) -> Gaussian:
        """The same, but for some components that start afresh."""
        changed = Gaussian(self.mean.copy(), self.covariance.copy())
        changed.covariance[part, :] = changed.covariance[:, part] = 0
        changed.mean[part], changed.covariance[part, part] = mean, covariance
        return changed

    def intersected(self, other: Gaussian) -> Gaussian:
        """Covariance intersection with equal weights, which holds whatever errors the two share."""
        gain = np.linalg.solve(self.covariance + other.covariance, self.covariance).T
        return Gaussian(self.mean + gain @ other.offset_from(self), 2 * (self.covariance - gain @ self.covariance))

    def divided_by(self, prior: Gaussian, max_shrinkage: float = 0.7) -> Gaussian:
        """The measurement that turns `prior` into this posterior.

        A direction that keeps more of its variance than `max_shrinkage` is left unconstrained: it would be noise.
        """
        root = np.linalg.cholesky(prior.covariance)
        whiten = np.linalg.inv(root)
        shrinkage, directions = np.linalg.eigh(whiten @ self.covariance @ whiten.T)
        constrained = shrinkage < max_shrinkage
        gain = 1 / (1 - np.where(constrained, shrinkage, 0))
        axes = root @ directions
        mean = prior.mean + axes @ (gain * (directions.T @ whiten @ self.offset_from(prior)))
        return Gaussian(mean, axes * np.where(constrained, shrinkage * gain, UNCONSTRAINED) @ axes.T)

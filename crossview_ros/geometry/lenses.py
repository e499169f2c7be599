"""Lens models: between rays and image coordinates in focal lengths from the principal point."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property

import numpy as np

TABLE_SIZE = 4096
MIN_SLOPE = 0.25  # of the radius by the angle; no real lens squeezes its rim harder, but a fit about to turn back does
TINY = 1e-12


class Lens(ABC):
    COEFFICIENTS = 0

    def __init__(self, coefficients: Sequence[float], corner: float) -> None:
        """`corner` is how far the image reaches from the principal point."""
        self._coefficients, self._corner = coefficients, corner

    @abstractmethod
    def project(self, x: np.ndarray, y: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Finite image coordinates, and whether the ray is inside the lens's field."""

    @abstractmethod
    def rays(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Unit rays, NaN outside the lens's field."""


class Equirectangular(Lens):
    """x is azimuth to the right, and y is the angle below the equator."""

    def project(self, x: np.ndarray, y: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        valid = np.isfinite(x + y + z)
        return np.where(valid, np.arctan2(x, z), 0), np.where(valid, np.arctan2(y, np.sqrt(x * x + z * z)), 0), valid

    def rays(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        y = np.where(np.abs(y) <= math.pi / 2 + 1e-9, y, np.nan)
        return np.stack([np.cos(y) * np.sin(x), np.sin(y), np.cos(y) * np.cos(x)], axis=-1)


class RadialLens(Lens):
    """A fitted polynomial turns back beyond the calibrated field, and would show rays that the lens cannot see."""

    WIDEST_RAD = math.pi

    @abstractmethod
    def _radius(self, angle_rad: np.ndarray) -> np.ndarray:
        """How far from the principal point a ray at this angle from the axis lands."""

    @cached_property
    def _table(self) -> tuple[np.ndarray, np.ndarray]:
        """Radii and their angles, as far as the radius keeps growing and is anywhere near the image."""
        angles_rad = np.linspace(0, self.WIDEST_RAD, TABLE_SIZE)
        radii = self._radius(angles_rad)
        growing = (np.diff(radii) > MIN_SLOPE * angles_rad[1]) & (radii[:-1] < 1.5 * self._corner)
        count = 1 + int(np.argmin(np.append(growing, False)))
        return radii[:count], angles_rad[:count]

    @property
    def _field_rad(self) -> float:
        return float(self._table[1][-1])


class Equidistant(RadialLens):
    """Kannala and Brandt's fisheye, which may see behind itself."""

    COEFFICIENTS = 4

    def project(self, x: np.ndarray, y: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        off_axis = np.sqrt(x * x + y * y)
        angle_rad = np.arctan2(off_axis, z)
        valid = angle_rad < self._field_rad
        gain = self._radius(angle_rad) / np.maximum(off_axis, TINY)
        return np.where(valid, x * gain, 0), np.where(valid, y * gain, 0), valid

    def rays(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        radius = np.hypot(x, y)
        angle_rad = np.interp(radius, *self._table, right=np.nan)
        gain = np.sin(angle_rad) / np.maximum(radius, TINY)
        return np.stack([x * gain, y * gain, np.cos(angle_rad)], axis=-1)

    def _radius(self, angle_rad: np.ndarray) -> np.ndarray:
        k1, k2, k3, k4 = self._coefficients
        square = angle_rad * angle_rad
        return angle_rad * (1 + square * (k1 + square * (k2 + square * (k3 + square * k4))))


class Pinhole(RadialLens):
    """OpenCV's model: k1, k2, p1, p2, k3, then k4 to k6 (rational), s1 to s4 (thin prism) and a tilted sensor."""

    COEFFICIENTS = 14
    WIDEST_RAD = math.radians(89.0)
    MAX_ITERATIONS = 30

    def project(self, x: np.ndarray, y: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        valid = np.sqrt(x * x + y * y) < z * math.tan(self._field_rad)
        z = np.where(valid, z, 1)
        x, y = np.where(valid, x, 0) / z, np.where(valid, y, 0) / z
        if any(self._coefficients):
            gain, (shift_x, shift_y) = self._gain(x * x + y * y), self._decentring(x, y)
            x, y = self._tilted(x * gain + shift_x, y * gain + shift_y, undo=False)
        return x, y, valid

    def rays(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        if any(self._coefficients):
            x, y = self._undistorted(*self._tilted(x, y, undo=True))
        z = 1 / np.sqrt(x * x + y * y + 1)
        return np.stack([x * z, y * z, z], axis=-1)

    def _undistorted(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The table inverts the radial part however strong it is; only the small remainder is iterated."""
        shift_x = shift_y = np.zeros_like(x)
        for _ in range(self.MAX_ITERATIONS):
            radius = np.hypot(x - shift_x, y - shift_y)
            gain = np.tan(np.interp(radius, *self._table)) / np.maximum(radius, TINY)
            ideal_x, ideal_y = (x - shift_x) * gain, (y - shift_y) * gain
            before_x, before_y = shift_x, shift_y
            shift_x, shift_y = self._decentring(ideal_x, ideal_y)
            change = np.abs(shift_x - before_x) + np.abs(shift_y - before_y)
            if not (change > 1e-7).any():
                break
        valid = (radius <= self._table[0][-1]) & (change < 1e-4)
        return np.where(valid, ideal_x, np.nan), np.where(valid, ideal_y, np.nan)

    def _radius(self, angle_rad: np.ndarray) -> np.ndarray:
        return np.tan(angle_rad) * self._gain(np.tan(angle_rad) ** 2)

    def _gain(self, square: np.ndarray) -> np.ndarray:
        k1, k2, _, _, k3, k4, k5, k6 = self._coefficients[:8]
        return (1 + square * (k1 + square * (k2 + square * k3))) / (1 + square * (k4 + square * (k5 + square * k6)))

    def _decentring(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        p1, p2 = self._coefficients[2:4]
        s1, s2, s3, s4 = self._coefficients[8:12]
        square, cross = x * x + y * y, 2 * x * y
        return (
            p1 * cross + 2 * p2 * x * x + square * (p2 + s1 + s2 * square),
            p2 * cross + 2 * p1 * y * y + square * (p1 + s3 + s4 * square),
        )

    def _tilted(self, x: np.ndarray, y: np.ndarray, undo: bool) -> tuple[np.ndarray, np.ndarray]:
        about_x, about_y = self._coefficients[12:]
        if not (about_x or about_y):
            return x, y
        cos_x, sin_x, cos_y, sin_y = math.cos(about_x), math.sin(about_x), math.cos(about_y), math.sin(about_y)
        tilt = np.array([[cos_x, 0, 0], [-sin_x * sin_y, cos_y, 0], [sin_y, -cos_y * sin_x, cos_y * cos_x]])
        x, y, z = (a * x + b * y + c for a, b, c in (np.linalg.inv(tilt) if undo else tilt).tolist())
        return x / z, y / z

"""True east/north metres around a datum."""

from __future__ import annotations

import math

import numpy as np
import pyproj

from crossview_ros.errors import CrossviewError

EARTH_RADIUS_M = 6_371_000.0
M_PER_DEG = math.radians(EARTH_RADIUS_M)  # of latitude


class LocalFrame:
    """An azimuthal equidistant projection: unlike UTM or Web Mercator it has true north, true scale and no seams."""

    def __init__(self, latitude: float, longitude: float) -> None:
        if not (abs(latitude) <= 90 and abs(longitude) <= 360):
            raise CrossviewError(f"({latitude}, {longitude}) is no place on Earth: give latitude, then longitude.")
        self.latitude, self.longitude = float(latitude), float(longitude)
        self.proj4 = f"+proj=aeqd +lat_0={self.latitude!r} +lon_0={self.longitude!r} +datum=WGS84 +units=m"
        self._projection = pyproj.Proj(self.proj4)

    def to_xy(self, latitude: float | np.ndarray, longitude: float | np.ndarray) -> np.ndarray:
        """East and north, of shape (..., 2)."""
        return np.stack(self._projection(longitude, latitude), axis=-1)

    def to_lat_lon(self, xy: np.ndarray) -> np.ndarray:
        """Latitude and longitude in degrees, of shape (..., 2)."""
        return np.stack(self._projection(xy[..., 0], xy[..., 1], inverse=True)[::-1], axis=-1)


def on_sphere_m(lat_lon: np.ndarray) -> np.ndarray:
    """Earth-centred points (..., 3), whose distances are good to 0.6% anywhere and need no datum."""
    latitude, longitude = np.moveaxis(np.radians(lat_lon), -1, 0)
    ring = np.cos(latitude)
    return EARTH_RADIUS_M * np.stack([ring * np.cos(longitude), ring * np.sin(longitude), np.sin(latitude)], axis=-1)

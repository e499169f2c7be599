"""Counts where in a camera's image things move by themselves."""

from __future__ import annotations

import cv2
import numpy as np

from crossview_ros.geometry.cameras import Camera
from crossview_ros.ground.attempts import FAR, Attempt
from crossview_ros.ground.movable import default_prior
from crossview_ros.ground.tracking import CELL_PX

SHARP_PX2 = 0.25  # a vaguer track that fits nothing is more likely lost than moving
SUNKEN_SHARE = 0.5
PRIOR_FRAMES = 200  # a short drive mostly keeps the default: parked cars are movable too, and never seen to move
MAX_RATE = 0.25  # dropout hides more than half of what has a higher prior


class TrafficCounter:
    def __init__(self, camera: Camera) -> None:
        """`camera` is at the tracker's working size."""
        self._cells = camera.resized(camera.width // CELL_PX, camera.height // CELL_PX)
        self._camera = camera
        self._counts = np.zeros((self._cells.height, self._cells.width), np.float32)
        self._frames = 0

    def add(self, attempt: Attempt) -> None:
        """Crossing traffic fits no still world. Traffic that goes the robot's way seems to lie under the road."""
        fit, tracks = attempt.fit, attempt.tracks
        sunken = (fit.nearness > FAR) & (fit.offsets < -SUNKEN_SHARE * fit.nearness)
        moving = (tracks.area_px2 < SHARP_PX2) & ((fit.still < 0.5) | (sunken & attempt.moving))
        u, v = (tracks.uv[moving] // CELL_PX).astype(int).T
        self._counts[v, u] += 1
        self._frames += 1

    def prior(self, base_T_optical: np.ndarray) -> np.ndarray:
        """A grey image in which 255 is always."""
        rays = np.nan_to_num(self._cells.rays(self._cells.pixels())) @ base_T_optical[:3, :3].T
        expected = PRIOR_FRAMES * default_prior(rays, float(base_T_optical[2, 3]))
        rate = (cv2.GaussianBlur(self._counts, (0, 0), 1.0) + expected) / (self._frames + PRIOR_FRAMES)
        full = cv2.resize(np.minimum(rate, MAX_RATE), (self._camera.width, self._camera.height))
        return np.round(full * 255).astype(np.uint8)

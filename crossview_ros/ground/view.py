"""The ground around the robot, as if seen from above."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from crossview_ros.geometry.grid import Grid

# In the base frame: forward is to the right and left is up, so at yaw 0 the view lies as north-up imagery does.
VIEW_GRID = Grid.around(0.0, 0.0, m_per_px=0.2, size_px=224)
MAX_RANGE_M = 25.0  # further out, a degree of pitch moves the ground by many metres


@dataclass(frozen=True, eq=False)
class GroundView:
    """Rasters on `VIEW_GRID`."""

    rgb: np.ndarray  # (224, 224, 3) uint8
    range_m: np.ndarray  # (224, 224) float32: how far along the ground each pixel was seen from; inf where unseen
    movable: np.ndarray  # (224, 224) float32: how often the image pixel behind it shows something that moves

    @property
    def seen(self) -> np.ndarray:
        return np.isfinite(self.range_m)

"""How often each pixel shows something that moves: the prior that guides dropout."""

from __future__ import annotations

import numpy as np

BASE_RATE = 0.03  # bare ground beside the robot: feet, leaves and moving shadows
PEAK_RATE = 0.15  # the row just below the horizon, where all distant traffic gathers
TRAFFIC_HEIGHT_M = 1.7
CLEARANCE_M = 2.0  # traffic keeps about this far from the camera
FREE_PATH_M = 10.0


def default_prior(rays: np.ndarray, height_m: float) -> np.ndarray:
    """The prior of rays (..., 3) of any length, in level axes with z up, from a camera at this height.

    It grows with the stretch that a ray runs at the height of vehicles and people. For the ground at a range r, the
    ray is (r, 0, -height_m).
    """
    slope = rays[..., 2] / np.maximum(np.hypot(rays[..., 0], rays[..., 1]), 1e-6)
    slope = np.where(np.abs(slope) < 1e-6, -1e-6, slope)
    to_ground_m, to_roofs_m = -height_m / slope, (TRAFFIC_HEIGHT_M - height_m) / slope
    enters_m = np.maximum(np.minimum(to_ground_m, to_roofs_m), CLEARANCE_M)
    stretch_m = np.maximum(np.maximum(to_ground_m, to_roofs_m) - enters_m, 0)
    floor = np.where(slope < 0, BASE_RATE, 0.0)
    return (floor + (PEAK_RATE - floor) * -np.expm1(-stretch_m / FREE_PATH_M)).astype(np.float32)

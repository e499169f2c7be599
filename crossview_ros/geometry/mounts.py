"""Where a camera sits on the robot: `base_T_optical`, a 4×4 matrix whose z is the height above the ground."""

from __future__ import annotations

import math

import numpy as np

from crossview_ros.geometry.cameras import BODY_R_OPTICAL


def body_rotation(roll_rad: float = 0.0, pitch_rad: float = 0.0, yaw_rad: float = 0.0) -> np.ndarray:
    """Roll about x, then pitch about y, then yaw about z, as in URDF. Positive pitch looks down."""
    (cos_r, sin_r), (cos_p, sin_p), (cos_y, sin_y) = (
        (math.cos(a), math.sin(a)) for a in (roll_rad, pitch_rad, yaw_rad)
    )
    return np.array(
        [
            [cos_y * cos_p, cos_y * sin_p * sin_r - sin_y * cos_r, cos_y * sin_p * cos_r + sin_y * sin_r],
            [sin_y * cos_p, sin_y * sin_p * sin_r + cos_y * cos_r, sin_y * sin_p * cos_r - cos_y * sin_r],
            [-sin_p, cos_p * sin_r, cos_p * cos_r],
        ]
    )


def mount(
    x: float = 0.0,
    y: float = 0.0,
    height_m: float = 1.5,
    roll_rad: float = 0.0,
    pitch_rad: float = 0.0,
    yaw_rad: float = 0.0,
) -> np.ndarray:
    """`base_T_optical` of a camera that, with all angles zero, is upright and looks straight ahead."""
    base_T_optical = np.eye(4)
    base_T_optical[:3, :3] = body_rotation(roll_rad, pitch_rad, yaw_rad) @ BODY_R_OPTICAL
    base_T_optical[:3, 3] = x, y, height_m
    return base_T_optical


def mount_angles(base_T_optical: np.ndarray) -> tuple[float, float, float]:
    """The roll, pitch and yaw that `mount` takes. A camera that looks straight down is given no roll."""
    body = base_T_optical[:3, :3] @ BODY_R_OPTICAL.T
    level = math.hypot(body[0, 0], body[1, 0])
    pitch_rad = math.atan2(-body[2, 0], level)
    if level < 1e-6:
        return 0.0, pitch_rad, math.atan2(-body[0, 1], body[1, 1])
    return math.atan2(body[2, 1], body[2, 2]), pitch_rad, math.atan2(body[1, 0], body[0, 0])

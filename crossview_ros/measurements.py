"""What the localizer takes in, as plain values."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from crossview_ros.geometry.cameras import Camera
from crossview_ros.geometry.poses import Pose2


@dataclass(frozen=True, eq=False)
class Frame:
    """One image. It is decoded on first use, as most frames of a fast camera are never looked at."""

    stamp_ns: int
    camera: Camera
    base_T_optical: np.ndarray  # 4×4; z is the height above the ground
    decode: Callable[[], np.ndarray]  # raises CrossviewError on a corrupt image
    camera_name: str = "camera"

    @cached_property
    def rgb(self) -> np.ndarray:
        """(height, width, 3) uint8."""
        return self.decode()


@dataclass(frozen=True, eq=False)
class Fix:
    """A valid GNSS position of the antenna."""

    stamp_ns: int
    latitude: float
    longitude: float
    covariance: np.ndarray | None = None  # 2×2 east/north in m²; None if the receiver gave nothing usable
    antenna_xy: np.ndarray = field(default_factory=lambda: np.zeros(2))  # in the base frame
    altitude_m: float = 0.0
    sbas: bool = False  # a satellite-augmented code solution, which is never RTK whatever it claims


@dataclass(frozen=True)
class Odometry:
    stamp_ns: int
    odom_T_base: Pose2
    roll_rad: float = 0.0
    pitch_rad: float = 0.0


@dataclass(frozen=True, eq=False)
class InitialPose:
    """Where someone says the robot is."""

    stamp_ns: int
    map_T_base: Pose2
    covariance: np.ndarray  # 3×3 over east, north and yaw


Measurement = Frame | Fix | Odometry | InitialPose

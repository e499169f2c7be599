"""What the localizer gives out, as plain values."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum

import numpy as np

from crossview_ros.geometry.poses import Pose2


class State(Enum):
    WAITING = "waiting"
    SEARCHING = "searching"
    TRACKING = "tracking"
    GNSS_ONLY = "gnss_only"
    DEAD_RECKONING = "dead_reckoning"


class Sensor(Enum):
    ODOMETRY = "odometry"
    CAMERA = "camera"
    GNSS = "GNSS"


@dataclass(frozen=True)
class Fault:
    """A sensor that the others contradict, or whose calibration is far off."""

    sensor: Sensor
    kind: str  # stays the same while the fault lasts, whereas the figures in the text may not
    text: str  # the symptom, and what to check

    def __str__(self) -> str:
        return f"{self.sensor.value}: {self.text}"


@dataclass(frozen=True)
class Health:
    state: State
    reason: str
    relocks: int = 0  # how often the pose has been allowed to jump
    faults: tuple[Fault, ...] = ()
    rtk_offset_m: tuple[float, float] | None = None  # east and north, from where the imagery shows the robot to RTK


@dataclass(frozen=True, eq=False)
class Estimate:
    """The fused pose."""

    stamp_ns: int
    map_T_base: Pose2
    covariance: np.ndarray  # 3×3 over east, north and yaw
    odom_T_base: Pose2
    health: Health
    twist: np.ndarray = field(default_factory=lambda: np.zeros(3))  # forward, left and yaw rates of the base
    twist_variances: np.ndarray = field(default_factory=lambda: np.full(3, 1e6))

    @property
    def map_T_odom(self) -> Pose2:
        return self.map_T_base @ self.odom_T_base.inverse()


@dataclass(frozen=True, eq=False)
class Constraint:
    """A cross-view measurement, free of GNSS, that may be treated as independent of the others."""

    stamp_ns: int
    map_T_base: Pose2
    covariance: np.ndarray  # 3×3 over east, north and yaw; very large along what the view does not constrain

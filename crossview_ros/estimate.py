"""What the localizer gives out, as plain values."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum

import numpy as np

from crossview_ros.geometry.poses import Pose2


class State(Enum):
    WAITING = "waiting"
    SEARCHING = "searching"
    TRACKING = "tracking"
    GNSS_ONLY = "gnss_only"
    DEAD_RECKONING = "dead_reckoning"


@dataclass(frozen=True)
class Health:
    state: State
    reason: str
    relocks: int = 0  # how often the pose has been allowed to jump


@dataclass(frozen=True, eq=False)
class Estimate:
    """The fused pose."""

    stamp_ns: int
    map_T_base: Pose2
    covariance: np.ndarray  # 3×3 over east, north and yaw
    odom_T_base: Pose2
    health: Health

    @property
    def map_T_odom(self) -> Pose2:
        return self.map_T_base @ self.odom_T_base.inverse()


@dataclass(frozen=True, eq=False)
class Constraint:
    """A cross-view measurement, free of GNSS, that may be treated as independent of the others."""

    stamp_ns: int
    map_T_base: Pose2
    covariance: np.ndarray  # 3×3 over east, north and yaw; very large along what the view does not constrain

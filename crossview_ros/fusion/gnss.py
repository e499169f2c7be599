"""GNSS as receivers behave: a wandering bias that they understate, a little noise, and now and then a jump."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from crossview_ros.fusion import state
from crossview_ros.fusion.gaussian import is_covariance
from crossview_ros.fusion.graph import Reading
from crossview_ros.fusion.motion import Waypoint
from crossview_ros.geometry.poses import rotation

# Only carrier-phase solutions claim a decimetre, and they mean it. A plain receiver that claims 0.8 m is metres off.
CLAIMED_M = (0.0, 0.01, 0.1, 0.5, 3.0, 1000.0)
BIAS_M = (0.01, 0.01, 0.1, 3.0, 3.5, 1200.0)
TRUSTED_BIAS_M = 0.5


def bias_sigma_m(covariance: np.ndarray | None, default_sigma_m: float) -> float:
    """How far off a receiver that reports this covariance really is, on each axis."""
    if covariance is None or not is_covariance(covariance):
        return default_sigma_m
    return float(np.interp(math.sqrt(np.linalg.eigvalsh(covariance)[-1]), CLAIMED_M, BIAS_M))


@dataclass(frozen=True, eq=False)
class LocalFix:
    waypoint: Waypoint
    xy: np.ndarray  # the antenna in the map
    antenna_xy: np.ndarray  # the antenna in the base frame
    bias_m: float

    @property
    def trusted(self) -> bool:
        return self.bias_m < TRUSTED_BIAS_M

    @property
    def noise_m(self) -> float:
        return 0.03 + 0.13 * self.bias_m

    def arm(self, yaw_rad: float, heading_known: bool) -> tuple[np.ndarray, np.ndarray]:
        """The lever arm in the map's axes, and the fix's covariance given that."""
        if heading_known:
            return rotation(yaw_rad) @ self.antenna_xy, self.noise_m**2 * np.eye(2)
        return np.zeros(2), (self.noise_m**2 + self.antenna_xy @ self.antenna_xy) * np.eye(2)

    def reading(self, heading_known: bool) -> Reading:
        by_state = np.zeros((2, state.SIZE))
        by_state[:, state.BIAS], by_state[:, state.JUMP] = self.bias_m * np.eye(2), np.eye(2)

        def model(pose: np.ndarray, node: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            arm = self.arm(pose[2], heading_known)[0]
            by_pose = np.array([[1.0, 0.0, -arm[1]], [0.0, 1.0, arm[0]]])
            return pose[:2] + arm + by_state @ node - self.xy, by_pose, by_state

        return Reading(self.waypoint, self.arm(0.0, heading_known)[1], model)

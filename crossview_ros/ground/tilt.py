"""How a camera is tilted against the ground, beyond what its mount says."""

from __future__ import annotations

import math

import numpy as np

from crossview_ros.geometry.mounts import body_rotation

MOUNT_SIGMA_RAD = math.radians(1.5)
MOUNT_DRIFT_RAD = math.radians(0.02)  # in the root of a second: loads shift and tyres soften
SWAY_SIGMA_RAD = math.radians(0.6)
SWAY_TIME_S = 0.3
BEND_RAD = math.radians(0.15)  # how much the ground's own plane turns, in the root of a camera height travelled
MIN_TRAVEL = 0.15  # camera heights


class TiltFilter:
    """A Kalman filter over roll and pitch: the earlier frame's, the later frame's, and the mount's share of both."""

    def __init__(self, mount_sigma_rad: float = MOUNT_SIGMA_RAD) -> None:
        self._mean = np.zeros(6)
        self._covariance = np.kron(mount_sigma_rad**2 + np.diag([1, 1, 0]) * SWAY_SIGMA_RAD**2, np.eye(2))

    def swayed(self, base_T_optical: np.ndarray) -> np.ndarray:
        """The mount as it was tilted in the newest frame."""
        return tilted(base_T_optical, *self._mean[2:4])

    def settled(self, base_T_optical: np.ndarray) -> np.ndarray:
        """The mount as it is tilted on average."""
        return tilted(base_T_optical, *self._mean[4:])

    def advance(self, period_s: float, travel: float, same_earlier: bool) -> tuple[np.ndarray, np.ndarray]:
        """Move on by one frame, and give the prior of the two frames' tilts. `travel` is in camera heights."""
        kept = math.exp(-period_s / SWAY_TIME_S)
        transition = np.kron([[1, 0, 0] if same_earlier else [0, 1, 0], [0, kept, 1 - kept], [0, 0, 1]], np.eye(2))
        bend, drift = BEND_RAD**2 * travel + 1e-10, MOUNT_DRIFT_RAD**2 * period_s
        sway = SWAY_SIGMA_RAD**2 * (1 - kept**2)
        noise = np.kron([[bend, bend, 0], [bend, bend + sway + drift, drift], [0, drift, drift]], np.eye(2))
        self._mean, self._covariance = transition @ self._mean, transition @ self._covariance @ transition.T + noise
        return self._mean[:4], self._covariance[:4, :4]

    def update(self, mean: np.ndarray, covariance: np.ndarray, travel: float) -> None:
        """Take the two frames' posterior, and pass on to the mount what it implies.

        Without travel there is no parallax to show the ground's plane, and only the change of tilt is real.
        """
        taken = np.eye(4) if travel >= MIN_TRAVEL else np.kron([[-1, 1]], np.eye(2))
        prior = taken @ self._covariance[:4, :4] @ taken.T
        gain = self._covariance[:, :4] @ taken.T @ np.linalg.inv(prior)
        self._mean = self._mean + gain @ taken @ (mean - self._mean[:4])
        updated = self._covariance + gain @ (taken @ covariance @ taken.T - prior) @ gain.T
        self._covariance = (updated + updated.T) / 2


def tilted(base_T_optical: np.ndarray, roll_rad: float, pitch_rad: float) -> np.ndarray:
    """The camera turned in place, about the base's axes."""
    turned = base_T_optical.copy()
    turned[:3, :3] = body_rotation(roll_rad, pitch_rad) @ base_T_optical[:3, :3]
    return turned

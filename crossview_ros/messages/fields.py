"""Fields that rclpy's messages and rosbags' spell alike."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from crossview_ros.geometry.poses import Pose2
from crossview_ros.geometry.transforms import rigid

Message = Any
PLANAR = np.ix_([0, 1, 5], [0, 1, 5])  # x, y and yaw in a 6×6 covariance


def stamp_ns(stamp: Message) -> int:
    return int(stamp.sec) * 10**9 + int(stamp.nanosec)


def matrix(position: Message, quaternion: Message) -> np.ndarray:
    return rigid((position.x, position.y, position.z), (quaternion.x, quaternion.y, quaternion.z, quaternion.w))


def planar(transform: np.ndarray) -> Pose2:
    return Pose2(float(transform[0, 3]), float(transform[1, 3]), math.atan2(transform[1, 0], transform[0, 0]))


def usable_covariance(covariance: np.ndarray) -> np.ndarray | None:
    """The matrix if it is finite, symmetric and positive definite."""
    if not np.isfinite(covariance).all() or np.abs(covariance - covariance.T).max() > 1e-3 * covariance.max():
        return None
    symmetric = (covariance + covariance.T) / 2
    return symmetric if np.linalg.eigvalsh(symmetric)[0] > 1e-12 else None

"""A whole trajectory at once: poses weighted by their inverse covariance, tied together by odometry."""

from __future__ import annotations

from collections.abc import Sequence

import gtsam
import numpy as np

from crossview_ros.geometry.poses import Pose2

ODOMETRY_SIGMAS = np.array([0.02, 0.02, np.radians(0.2)])  # for each metre driven, and for one more


def optimize(poses: Sequence[Pose2], covariances: np.ndarray, odom_T_base: Sequence[Pose2]) -> list[Pose2]:
    """`covariances` is (poses, 3, 3) over east, north and yaw."""
    graph, initial = gtsam.NonlinearFactorGraph(), gtsam.Values()
    for key, (pose, covariance) in enumerate(zip(poses, covariances, strict=True)):
        map_R_base = Pose2(yaw_rad=pose.yaw_rad).matrix()  # GTSAM's residual is in the body's axes
        noise = gtsam.noiseModel.Gaussian.Covariance(map_R_base.T @ covariance @ map_R_base)
        graph.add(gtsam.PriorFactorPose2(key, _to_gtsam(pose), noise))
        initial.insert(key, _to_gtsam(pose))
        if key:
            step = odom_T_base[key - 1].inverse() @ odom_T_base[key]
            noise = gtsam.noiseModel.Diagonal.Sigmas(ODOMETRY_SIGMAS * (1 + np.linalg.norm(step.xy)))
            graph.add(gtsam.BetweenFactorPose2(key - 1, key, _to_gtsam(step), noise))
    result = gtsam.LevenbergMarquardtOptimizer(graph, initial).optimize()
    return [Pose2(*row) for row in gtsam.utilities.extractPose2(result).tolist()]


def _to_gtsam(pose: Pose2) -> gtsam.Pose2:
    return gtsam.Pose2(pose.x, pose.y, pose.yaw_rad)

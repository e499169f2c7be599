"""The figures that the benchmarks report, and those that say whether the uncertainty is honest."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from crossview_ros.geometry.confidence import CHI2_95
from crossview_ros.geometry.poses import Pose2, wrap_rad

RECALL_M = (0.25, 0.5, 1.0, 2.0, 3.0, 5.0, 10.0, 20.0)
RECALL_DEG = (0.5, 1.0, 2.0, 3.0, 5.0, 10.0, 45.0, 135.0, 180.0)  # false optima lie at 90° and 180°


@dataclass(frozen=True, eq=False)
class Answer:
    truth: Pose2
    pose: Pose2
    covariance: np.ndarray  # 3×3 over east, north and yaw
    spread_m: float = 0.0  # between the dropout samples
    accepted: bool = True
    prior: Pose2 | None = None
    optimized: Pose2 | None = None  # by the pose graph


def figures(answers: Sequence[Answer]) -> dict[str, float]:
    """Every answer counts, accepted or not."""
    longitudinal_m, lateral_m, yaw_deg = _errors(answers).T
    distance_m = np.hypot(longitudinal_m, lateral_m)
    found: dict[str, float] = {"count": len(answers)}
    kinds = (("", "m", distance_m), ("lateral_", "m", lateral_m), ("longitudinal_", "m", longitudinal_m))
    for prefix, unit, errors in (*kinds, ("yaw_", "deg", yaw_deg)):
        found |= _averages(prefix, unit, errors)
        found |= {f"{prefix}within_{limit}_{unit}": np.mean(errors < limit) for limit in (1, 3, 5)}
    for name in ("prior", "optimized"):
        if others := [(answer.truth, pose) for answer in answers if (pose := getattr(answer, name))]:
            found |= _averages(f"{name}_", "m", np.array([np.linalg.norm(a.xy - b.xy) for a, b in others]))

    covariances = np.array([answer.covariance for answer in answers])
    offsets = np.array([answer.pose.xy - answer.truth.xy for answer in answers])
    squared = (offsets * np.linalg.solve(covariances[:, :2, :2], offsets[..., None])[..., 0]).sum(axis=1)
    found["inside_95"] = np.mean(squared < CHI2_95[2])
    found["yaw_inside_95"] = np.mean(np.radians(yaw_deg) ** 2 <= CHI2_95[1] * covariances[:, 2, 2])
    found["sigma_median_m"] = np.median(np.sqrt(np.linalg.eigvalsh(covariances[:, :2, :2])[:, -1]))
    found["accepted"] = float(np.mean([answer.accepted for answer in answers]))
    if any(spreads_m := [answer.spread_m for answer in answers]):
        steadiest_first = distance_m[np.argsort(spreads_m)]
        for percent in (10, 25, 50):
            kept = len(answers) - len(answers) * percent // 100
            found[f"mean_without_top_{percent}_spread_m"] = steadiest_first[:kept].mean()
    return {name: value if name == "count" else round(float(value), 4) for name, value in found.items()}


def joint_recall(answers: Sequence[Answer]) -> np.ndarray:
    """The share that lies within each of `RECALL_M` (rows) and at once within each of `RECALL_DEG` (columns)."""
    longitudinal_m, lateral_m, yaw_deg = _errors(answers).T
    near = np.less_equal.outer(np.hypot(longitudinal_m, lateral_m), RECALL_M)
    return near.T.astype(float) @ np.less_equal.outer(yaw_deg, RECALL_DEG) / len(answers)


def _errors(answers: Sequence[Answer]) -> np.ndarray:
    """Along and across the true heading, and in yaw, all unsigned."""
    offsets = (answer.truth.inverse() @ answer.pose for answer in answers)
    return np.abs([[offset.x, offset.y, np.degrees(wrap_rad(offset.yaw_rad))] for offset in offsets])


def _averages(prefix: str, unit: str, errors: np.ndarray) -> dict[str, float]:
    return {f"{prefix}mean_{unit}": float(errors.mean()), f"{prefix}median_{unit}": float(np.median(errors))}

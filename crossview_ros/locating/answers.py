"""Poses as the columns of a table."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from crossview_ros.geometry.local_frame import LocalFrame
from crossview_ros.geometry.poses import Pose2, wrap_rad
from crossview_ros.matching.interface import Match, SearchWindow
from crossview_ros.saving import save_table

POSE_COLUMNS = ("latitude", "longitude", "yaw_deg", "var_east", "cov_east_north", "var_north", "sigma_yaw_deg")
ANSWER_COLUMNS = (*POSE_COLUMNS, "accepted", "probability", "note")


def pose_cells(frame: LocalFrame, map_T_base: Pose2, covariance: np.ndarray) -> list[str]:
    """The values under `POSE_COLUMNS`."""
    latitude, longitude = frame.to_lat_lon(map_T_base.xy)
    return [
        f"{latitude:.9f}",
        f"{longitude:.9f}",
        f"{math.degrees(wrap_rad(map_T_base.yaw_rad)):.4f}",
        *(f"{covariance[index]:.9g}" for index in ((0, 0), (0, 1), (1, 1))),
        f"{math.degrees(math.sqrt(covariance[2, 2])):.6g}",
    ]


@dataclass(frozen=True, eq=False)
class Answer:
    """Where a photo was taken. It holds no picture, so that any number of them can be kept."""

    frame: LocalFrame
    map_T_camera: Pose2
    covariance: np.ndarray  # 3×3 over east, north and yaw
    accepted: bool = False
    probability: float = 0.0
    note: str = ""  # why the answer is only the prior

    @staticmethod
    def of_match(frame: LocalFrame, match: Match) -> Answer:
        return Answer(frame, match.map_T_base, match.covariance, match.accepted, match.probability)

    @staticmethod
    def of_prior(frame: LocalFrame, window: SearchWindow, note: str) -> Answer:
        variances = window.sigma_m**2, window.sigma_m**2, window.yaw_range_rad**2 / 3
        return Answer(frame, window.centre, np.diag(variances), note=note)

    def cells(self) -> list[str]:
        """The values under `ANSWER_COLUMNS`."""
        pose = pose_cells(self.frame, self.map_T_camera, self.covariance)
        return [*pose, str(int(self.accepted)), f"{self.probability:.4f}", self.note]


def save_answers(path: Path, answers: Sequence[Answer]) -> None:
    save_table(path, ANSWER_COLUMNS, (answer.cells() for answer in answers))

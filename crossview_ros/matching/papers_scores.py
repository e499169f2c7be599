"""From a paper's distribution over the camera's pose in a crop, to a match for the robot in the map."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import map_coordinates

from crossview_ros.geometry.grid import Grid
from crossview_ros.geometry.poses import Pose2, wrap_rad
from crossview_ros.matching.interface import Match, PoseScores, Query, SearchWindow
from crossview_ros.model.layout import CELL_M

_YAW_STEP_RAD = math.radians(5)
_LEAST_LOG_RATIO = -6.0  # these networks are not calibrated, so no pose is ruled out altogether


@dataclass(frozen=True, eq=False)
class Belief:
    log_probability: np.ndarray  # (yaws, rows, columns); the yaws divide a full turn, from 0
    grid: Grid
    map_T_crop: Pose2
    reach_m: float

    def log_ratio(self, xy: np.ndarray, yaw_rad: float) -> np.ndarray:
        """Against training's flat prior. Past its reach a network has learned nothing but that prior."""
        bins = len(self.log_probability)
        in_crop = self.map_T_crop.inverse().apply(xy)
        turn = (yaw_rad - self.map_T_crop.yaw_rad) % math.tau * bins / math.tau
        before, after = self.log_probability[int(turn) % bins], self.log_probability[(int(turn) + 1) % bins]
        column, row = np.moveaxis(self.grid.to_uv(in_crop), -1, 0)
        found = map_coordinates(before + turn % 1 * (after - before), [row, column], order=1, mode="nearest")
        ratio = found + math.log(bins * (2 * self.reach_m / self.grid.m_per_px) ** 2)
        return np.where(abs(in_crop).max(axis=-1) <= self.reach_m, ratio.clip(_LEAST_LOG_RATIO), 0.0)


def sigma_m(window: SearchWindow) -> float:
    """No narrower than the scores' grid can show."""
    return max(window.sigma_m, CELL_M)


def touched(window: SearchWindow, base_T_camera: Pose2, crop: Grid, bins: int) -> np.ndarray:
    """Which regions (bins, rows, columns) of a crop centred on the window lie in it. Several bins mean north-up."""
    turns_rad = wrap_rad(np.arange(bins) * math.tau / bins - (window.centre @ base_T_camera).yaw_rad)
    near = np.hypot(crop.xs, crop.ys[:, None]) <= window.radius_m + crop.m_per_px / math.sqrt(2)
    return near & (abs(turns_rad) <= window.yaw_range_rad + math.pi / bins)[:, None, None]


def to_match(query: Query, belief: Belief, base_T_camera: Pose2, map_T_base: Pose2, usable: bool) -> Match:
    """The papers have no "no match" score: the probability is the share of the belief that lies in the window."""
    window = query.window
    reach = max(math.ceil(window.yaw_range_rad / _YAW_STEP_RAD), 1)
    yaws_rad = window.centre.yaw_rad + _YAW_STEP_RAD * np.arange(-reach, reach + 1)[: round(math.tau / _YAW_STEP_RAD)]
    grid = Grid.around(window.centre.x, window.centre.y, CELL_M, 2 * math.ceil(window.radius_m / CELL_M) + 1)
    xy = np.dstack(np.meshgrid(grid.xs, grid.ys))
    cameras = (Pose2(yaw_rad=yaw_rad) @ base_T_camera for yaw_rad in yaws_rad)
    log_ratio = usable * np.stack([belief.log_ratio(xy + camera.xy, camera.yaw_rad) for camera in cameras])

    distances_m = np.linalg.norm(xy - window.centre.xy, axis=-1)
    weights = np.exp(log_ratio - 0.5 * (distances_m / sigma_m(window)) ** 2)
    offsets = np.concatenate(
        [
            np.broadcast_to(xy - map_T_base.xy, (*weights.shape, 2)),
            np.broadcast_to(wrap_rad(yaws_rad - map_T_base.yaw_rad)[:, None, None, None], (*weights.shape, 1)),
        ],
        axis=-1,
    ).reshape(-1, 3)
    covariance = (offsets.T * weights.ravel() / weights.sum()) @ offsets
    covariance += np.diag([belief.grid.m_per_px, belief.grid.m_per_px, _YAW_STEP_RAD]) ** 2 / 12

    inside = touched(window, base_T_camera, belief.grid, len(belief.log_probability))
    share = float(np.exp(belief.log_probability[inside]).sum())
    scores = PoseScores(log_ratio.astype(np.float32), yaws_rad, grid)
    return Match(query, scores, map_T_base, covariance, usable * min(share, 1.0))

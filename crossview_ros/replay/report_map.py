"""The report's map: tracks as vectors, over one picture of the imagery."""

from __future__ import annotations

import base64
import math
from dataclasses import dataclass

import cv2
import numpy as np

from crossview_ros.drawing.canvas import Canvas
from crossview_ros.drawing.charts import path_data
from crossview_ros.drawing.pictures import encode
from crossview_ros.geometry.grid import Grid
from crossview_ros.geometry.local_frame import LocalFrame
from crossview_ros.ground.view import VIEW_GRID
from crossview_ros.imagery.source import ImagerySource, Patch
from crossview_ros.replay.result import MAX_TRUTH_GAP_NS, Track

_MAX_SIDE_PX = 1600
_MARGIN_M = 25.0
_ASPECT = 1.6  # of the page's frame
_MAX_POINTS = 6000
_SQUARE_M = 40.0
_MAX_SQUARES = 200
_WILD_STEP_M = 1000.0


@dataclass(frozen=True, eq=False)
class TrackMap:
    """On the page, x and y are metres right of and below the picture's top-left corner."""

    grid: Grid
    picture: str
    covered: float  # the share of the track that has imagery under it
    problem: str

    @staticmethod
    def around(xy: np.ndarray, frame: LocalFrame, imagery: ImagerySource) -> TrackMap:
        """Poses further off than the robot drove are left outside: a wild fix must not shrink the drive to a dot."""
        steps_m = np.hypot(*np.diff(xy, axis=0).T)
        xy = xy[np.hypot(*(xy - xy[len(xy) // 2]).T) <= steps_m[steps_m < _WILD_STEP_M].sum() + _WILD_STEP_M]
        low, high = xy.min(axis=0) - _MARGIN_M, xy.max(axis=0) + _MARGIN_M
        size_m = high - low
        size_m = np.minimum(np.maximum(size_m, size_m[::-1] * [_ASPECT, 1 / _ASPECT]), size_m + 8 * _MARGIN_M)
        m_per_px = max(VIEW_GRID.m_per_px, float(size_m.max()) / _MAX_SIDE_PX)
        left_m, top_m = ((low + high + size_m * [-1, 1]) / 2).tolist()
        grid = Grid(left_m, top_m, m_per_px, *(math.ceil(side / m_per_px) for side in size_m))
        patch = imagery.read(frame, grid)
        if patch.problem and m_per_px > VIEW_GRID.m_per_px:
            patch = _along_track(patch, grid, xy, frame, imagery)
        u, v = np.clip(np.round(grid.to_uv(xy)), 0, [grid.width - 1, grid.height - 1]).astype(int).T
        return TrackMap(grid, data_url(Canvas(grid, patch).rgb), float(patch.valid[v, u].mean()), patch.problem)

    def place(self, xy: np.ndarray) -> np.ndarray:
        return (self.grid.to_uv(xy) + 0.5) * self.grid.m_per_px

    def line(self, track: Track) -> str:
        """Broken where the track pauses, and simplified no further than its length demands."""
        known = np.isfinite(track.xy).all(axis=1)
        if not known.any():
            return ""
        steps_ns = np.diff(track.stamps_ns[known])
        pause_ns = max([MAX_TRUTH_GAP_NS, *np.sort(steps_ns)[-200:-199]])  # at most 200 pieces
        pieces = np.split(self.place(track.xy[known]).astype(np.float32), np.flatnonzero(steps_ns > pause_ns) + 1)
        tolerance_m = 0.01
        while sum(map(len, pieces)) > _MAX_POINTS:
            pieces = [np.asarray(cv2.approxPolyDP(piece, tolerance_m, False)[:, 0], np.float32) for piece in pieces]
            tolerance_m *= 3
        return "".join(path_data(piece.astype(float), digits=2) for piece in pieces)

    def dot(self, xy: np.ndarray) -> str:
        return path_data(self.place(xy[None]), digits=2)


def _along_track(overview: Patch, grid: Grid, xy: np.ndarray, frame: LocalFrame, imagery: ImagerySource) -> Patch:
    """Offline, a cache holds no overview, but it holds the sharp tiles that the matcher read beside the track."""
    side = max(1, round(_SQUARE_M / grid.m_per_px))
    sharp_px = round(min(side * grid.m_per_px, 2 * _SQUARE_M) / VIEW_GRID.m_per_px)
    rgb, valid = (cv2.copyMakeBorder(a.astype(np.uint8), 0, side, 0, side, 0) for a in (overview.rgb, overview.valid))
    corners = np.unique((grid.to_uv(xy) // side).astype(int), axis=0) * side
    for u, v in corners[:: math.ceil(len(corners) / _MAX_SQUARES)]:
        left_m, top_m = grid.to_xy(np.array([u, v]) - 0.5)
        sharp = imagery.read(frame, Grid(left_m, top_m, side * grid.m_per_px / sharp_px, sharp_px, sharp_px))
        colour, known = (
            cv2.resize(a.astype(np.uint8), (side, side), interpolation=cv2.INTER_AREA) for a in (sharp.rgb, sharp.valid)
        )
        rgb[v : v + side, u : u + side][known > 0] = colour[known > 0]
        valid[v : v + side, u : u + side][known > 0] = 1
    whole = np.s_[: grid.height, : grid.width]
    return Patch(rgb[whole], valid[whole] > 0, overview.problem)


def data_url(rgb: np.ndarray) -> str:
    return "data:image/jpeg;base64," + base64.b64encode(encode(rgb, ".jpg")).decode()

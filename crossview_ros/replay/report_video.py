"""A replay as a film, written as it passes."""

from __future__ import annotations

from collections import deque
from contextlib import ExitStack
from pathlib import Path
from types import TracebackType

import cv2
import numpy as np

from crossview_ros.drawing.canvas import Canvas, ellipse_95
from crossview_ros.drawing.likelihood import heat
from crossview_ros.drawing.match import PANEL_PX, SHEET_SIZE, draw_sheet, draw_view, upright
from crossview_ros.drawing.pictures import ESTIMATE, GNSS, state_name
from crossview_ros.errors import CrossviewError
from crossview_ros.geometry.grid import Grid
from crossview_ros.geometry.local_frame import LocalFrame
from crossview_ros.ground.view import VIEW_GRID
from crossview_ros.imagery.source import ImagerySource, Patch
from crossview_ros.replay.result import Step
from crossview_ros.saving import saving

FRAMES_PER_S = 10
_M_PER_PX = VIEW_GRID.m_per_px  # as the matcher reads it, so that no other tile is needed
_WINDOW_PX = 250
_TRAIL_POINTS = 600
_STALE_NS = 2 * 10**9  # an older match is not shown, and a longer pause is cut short


class Follower:
    """Draws the map around the robot, with the way it came."""

    def __init__(self, imagery: ImagerySource) -> None:
        self._imagery = imagery
        self._backdrop: tuple[LocalFrame, Grid, Patch] | None = None
        self._poses: deque[np.ndarray] = deque(maxlen=_TRAIL_POINTS)
        self._fixes: deque[np.ndarray] = deque(maxlen=_TRAIL_POINTS)

    def draw(self, step: Step) -> np.ndarray:
        pose, health = step.estimate.map_T_base, step.estimate.health
        canvas = self._canvas(step)
        match = step.match if step.match and step.frame.stamp_ns - step.match.query.stamp_ns < _STALE_NS else None
        if match:
            canvas.heat(heat(match), match.scores.grid)
        if step.fix:
            self._fixes.append(step.local_frame.to_xy(step.fix.latitude, step.fix.longitude))
            canvas.line(np.array(self._fixes), GNSS)
            canvas.cross(self._fixes[-1], GNSS)
        self._poses.append(pose.xy)
        canvas.line(np.array(self._poses), ESTIMATE)
        canvas.line(ellipse_95(pose.xy, step.estimate.covariance), ESTIMATE, 1)
        canvas.arrow(pose, ESTIMATE)
        canvas.scale_bar()
        try:
            photo = upright(step.frame)
        except CrossviewError:  # a corrupt image, which the replay has reported
            photo = None
        panels = {
            "Camera": photo,
            "Ground mosaic, north up": draw_view(match.query.view, match.map_T_base, canvas.grid) if match else None,
            "Imagery (orange: GNSS, blue: corrected)": canvas.rgb,
        }
        state = state_name(health.state)
        return draw_sheet(panels, f"{state}: {health.reason}" if health.reason else state, self._imagery.credit)

    def _canvas(self, step: Step) -> Canvas:
        """A window of a larger picture, which is read again only when the robot nears its edge."""
        pose = step.estimate.map_T_base
        if self._backdrop and self._backdrop[0] is not step.local_frame:
            self._backdrop = None
            self._poses.clear()
            self._fixes.clear()
        if not self._backdrop or np.abs(self._backdrop[1].to_uv(pose.xy) - _WINDOW_PX).max() > _WINDOW_PX / 2 - 1:
            grid = Grid.around(pose.x, pose.y, _M_PER_PX, 2 * _WINDOW_PX)
            self._backdrop = step.local_frame, grid, self._imagery.read(step.local_frame, grid)
        _, grid, patch = self._backdrop
        u, v = np.round(grid.to_uv(pose.xy)).astype(int) - _WINDOW_PX // 2
        window = np.s_[v : v + _WINDOW_PX, u : u + _WINDOW_PX]
        shown = Grid(grid.left_m + u * _M_PER_PX, grid.top_m - v * _M_PER_PX, _M_PER_PX, _WINDOW_PX, _WINDOW_PX)
        return Canvas(shown, Patch(patch.rgb[window], patch.valid[window]), PANEL_PX)


class Video:
    """An MP4 of the first camera that plays at the drive's own speed. After Ctrl-C it holds the drive so far."""

    def __init__(self, path: Path, imagery: ImagerySource) -> None:
        self._path, self._follower = path, Follower(imagery)
        self._open = ExitStack()
        self._writer: cv2.VideoWriter | None = None
        self._camera_name = ""
        self._due_ns = 0

    def __enter__(self) -> Video:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        if isinstance(error, Exception):
            self._open.__exit__(kind, error, trace)  # a failed replay must not replace an earlier film
        else:
            self._open.close()

    def add(self, step: Step) -> None:
        if self._writer is None:
            self._writer, self._camera_name = self._start(), step.frame.camera_name
        if step.frame.camera_name != self._camera_name:
            return
        if abs(step.frame.stamp_ns - self._due_ns) > _STALE_NS:
            self._due_ns = step.frame.stamp_ns
        if step.frame.stamp_ns >= self._due_ns:
            bgr = cv2.cvtColor(self._follower.draw(step), cv2.COLOR_RGB2BGR)
            while self._due_ns <= step.frame.stamp_ns:
                self._writer.write(bgr)
                self._due_ns += 10**9 // FRAMES_PER_S

    def _start(self) -> cv2.VideoWriter:
        draft = self._open.enter_context(saving(self._path))
        writer = cv2.VideoWriter(str(draft), cv2.VideoWriter.fourcc(*"mp4v"), FRAMES_PER_S, SHEET_SIZE)
        if not writer.isOpened():
            raise CrossviewError(f"OpenCV cannot write {self._path}; install opencv-python-headless from pip")
        self._open.callback(writer.release)
        return writer

"""A bag's keyframes, with what GNSS and odometry alone say of their poses."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

from crossview_ros.errors import CrossviewError
from crossview_ros.estimate import Estimate
from crossview_ros.geometry.cameras import Camera
from crossview_ros.geometry.local_frame import LocalFrame
from crossview_ros.ground.view import GroundView
from crossview_ros.imagery.source import ImagerySource
from crossview_ros.matching.interface import Query, SearchWindow
from crossview_ros.replay.recording import Recording
from crossview_ros.replay.result import Step
from crossview_ros.replay.run import run_replay
from crossview_ros.settings import Settings

MAX_KEYFRAMES = 2000  # about 1 MB each
_SPACING_M = 1.0
_PHOTO_PX = 512

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Keyframe:
    view: GroundView
    photo: np.ndarray
    camera: Camera
    base_T_optical: np.ndarray
    estimate: Estimate


def read_keyframes(
    recording: Recording,
    settings: Settings,
    imagery: ImagerySource,
    on_progress: Callable[[float], object] = lambda share: None,
) -> tuple[list[Keyframe], LocalFrame]:
    """They are the views that the localizer would match, from the moment it knows its heading."""
    recording.check(settings, imagery)
    collector = _Collector()
    result = run_replay(
        recording, settings, collector, imagery, None, [collector.take], on_progress, lambda: bool(collector.ended)
    )
    if collector.ended:
        log.warning("Only the start of the bag is used, as %s", collector.ended)
    if not collector.keyframes:
        raise CrossviewError(
            f"{recording.bag.path} has no usable image of a moving robot; see `crossview doctor --bag`"
        )
    return collector.keyframes, result.local_frame


class _Collector:
    """A matcher that finds nothing, and keeps what it was asked."""

    needs_heading = needs_calibration = True
    takes_second_look = False
    problem = ""

    def __init__(self) -> None:
        self.keyframes: list[Keyframe] = []
        self.ended = ""
        self._asked: Query | None = None

    def on(self, imagery: ImagerySource, frame: LocalFrame) -> _Collector:
        self.keyframes = []  # any so far lie in another frame
        return self

    def prepare(self, window: SearchWindow) -> None:
        """It reads no imagery."""

    def match(self, query: Query) -> None:
        self._asked = query

    def take(self, step: Step) -> None:
        query, self._asked = self._asked, None
        if not (query and query.frame and query.stamp_ns == step.estimate.stamp_ns):
            return
        if self.keyframes:
            last = self.keyframes[-1].estimate
            if step.estimate.stamp_ns < last.stamp_ns:
                self.ended = "its clock goes back"
            if self.ended or np.linalg.norm(step.estimate.odom_T_base.xy - last.odom_T_base.xy) < _SPACING_M:
                return
        camera = query.frame.camera
        scale = min(1.0, _PHOTO_PX / camera.width)
        size = round(scale * camera.width), round(scale * camera.height)
        photo = cv2.resize(query.frame.rgb, size, interpolation=cv2.INTER_AREA)
        self.keyframes.append(
            Keyframe(query.view, photo, camera.resized(*size), query.frame.base_T_optical, step.estimate)
        )
        if len(self.keyframes) == MAX_KEYFRAMES:
            self.ended = f"the limit is {MAX_KEYFRAMES} keyframes"

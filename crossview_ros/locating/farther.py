"""A second look at a photo, which reaches half as far again. One photo has no drive to settle what it leaves open.

The world is shrunk for it, camera height and imagery alike, so the same network serves.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from crossview_ros.geometry.grid import Grid
from crossview_ros.geometry.local_frame import LocalFrame
from crossview_ros.geometry.poses import Pose2
from crossview_ros.ground.movable import PixelPriors
from crossview_ros.ground.projection import MIN_HEIGHT_M, project
from crossview_ros.imagery.source import ImagerySource, Patch
from crossview_ros.matching.interface import Matcher, PoseScores, Query, SearchWindow
from crossview_ros.measurements import Frame

REACH = 1.5


@dataclass(frozen=True)
class _Shrunk:
    imagery: ImagerySource
    credit: str = ""

    def read(self, frame: LocalFrame, grid: Grid) -> Patch:
        return self.imagery.read(frame, grid.scaled(REACH))

    def close(self) -> None:
        """The imagery has an owner of its own."""


class FartherLook:
    def __init__(self, matcher: Matcher, imagery: ImagerySource, frame: LocalFrame) -> None:
        self._matcher = matcher.on(_Shrunk(imagery), frame)

    def prepare(self, photo: Frame, priors: PixelPriors, window: SearchWindow) -> Query | None:
        base_T_optical = photo.base_T_optical.copy()
        base_T_optical[:3, 3] /= REACH
        if base_T_optical[2, 3] < MIN_HEIGHT_M:
            return None
        view = project(replace(photo, base_T_optical=base_T_optical, decode=lambda: photo.rgb), priors)
        centre = Pose2(window.centre.x / REACH, window.centre.y / REACH, window.centre.yaw_rad)
        window = replace(window, centre=centre, radius_m=window.radius_m / REACH)
        self._matcher.prepare(window)
        return Query(0, view, window)

    def scores(self, query: Query) -> PoseScores | None:
        """In true metres."""
        match = self._matcher.match(query)
        return replace(match.scores, grid=match.scores.grid.scaled(REACH)) if match else None

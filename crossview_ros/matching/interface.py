"""Views and a search window go in; a pose distribution and a "no match" score come out."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import numpy as np

from crossview_ros.geometry.grid import Grid
from crossview_ros.geometry.poses import Pose2
from crossview_ros.ground.view import GroundView
from crossview_ros.imagery.source import ImagerySource
from crossview_ros.measurements import Frame

if TYPE_CHECKING:
    from crossview_ros.geometry.local_frame import LocalFrame

MAX_RADIUS_M = 100.0
RADIUS_SIGMAS = 3.0
# A drive's windows come in few sizes, as a GPU captures a graph for each.
RADII_M = (5.5, 8.0, 11.0, 16.0, 22.0, 30.0)
YAW_RANGES_DEG = (11.5, 19.5, 43.5, 180.0)


@dataclass(frozen=True)
class SearchWindow:
    """The prior: Gaussian in position, with `radius_m` at three sigma, and flat in yaw. A range of pi is any yaw."""

    centre: Pose2
    radius_m: float
    yaw_range_rad: float

    @property
    def sigma_m(self) -> float:
        return self.radius_m / RADIUS_SIGMAS


@dataclass(frozen=True, eq=False)
class Query:
    stamp_ns: int  # also seeds the dropout, so that a replay repeats
    view: GroundView
    window: SearchWindow
    frame: Frame | None = None  # the newest image, for matchers that read it unprojected
    second_look: PoseScores | None = None  # at the same image, for a matcher that can weigh it beside its own


@dataclass(frozen=True, eq=False)
class PoseScores:
    """How much likelier the view is from each pose than from an unrelated place. The prior is not in it."""

    log_ratio: np.ndarray  # (yaws, rows, columns) float32; 0 where there is no imagery
    yaws_rad: np.ndarray  # evenly spaced and ascending; not wrapped
    grid: Grid
    imaged: np.ndarray | None = None  # bool, like `log_ratio`: the poses whose view lies on imagery. None if all do


@dataclass(frozen=True, eq=False)
class Match:
    query: Query
    scores: PoseScores
    map_T_base: Pose2  # the refined estimate, under the window's prior
    covariance: np.ndarray  # 3×3 over east, north and yaw, under that prior; rival peaks and dropout widen it
    probability: float  # that the view shows a place inside the window at all
    dropout_spread_m: float = 0.0
    evidence: float = 0.0  # the log Bayes factor behind the probability, from a matcher that has one

    @property
    def accepted(self) -> bool:
        return self.probability >= 0.5


class MapMatcher(Protocol):
    """A matcher bound to one map. One thread may prepare while another matches."""

    @property
    def problem(self) -> str:
        """Why imagery is missing, if the source said."""

    def prepare(self, window: SearchWindow) -> None:
        """Fetch and encode what a search of this window needs. It is quick when that is already done."""

    def match(self, query: Query) -> Match | None:
        """Search what is prepared, never waiting for imagery. None if there is no usable imagery or view.

        Scores that are not finite are passed on, for the caller to report.
        """


class Matcher(Protocol):
    @property
    def needs_heading(self) -> bool: ...

    @property
    def needs_calibration(self) -> bool: ...

    @property
    def takes_second_look(self) -> bool: ...

    def on(self, imagery: ImagerySource, frame: LocalFrame) -> MapMatcher: ...

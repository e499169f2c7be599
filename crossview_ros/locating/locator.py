"""Photos through a matcher, sharing the work that neighbours have in common."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from crossview_ros.drawing.match import draw_match, match_grid
from crossview_ros.errors import CrossviewError
from crossview_ros.geometry.grid import Grid
from crossview_ros.geometry.local_frame import LocalFrame
from crossview_ros.geometry.poses import Pose2
from crossview_ros.ground.movable import NO_PRIORS, PixelPriors
from crossview_ros.ground.projection import project
from crossview_ros.ground.view import VIEW_GRID, GroundView
from crossview_ros.imagery.opening import open_imagery
from crossview_ros.imagery.source import ImagerySource
from crossview_ros.locating.answers import Answer
from crossview_ros.locating.farther import FartherLook
from crossview_ros.locating.neighbours import neighbourhoods
from crossview_ros.locating.queries import PhotoQuery
from crossview_ros.matching.interface import MapMatcher, Match, Matcher, Query, SearchWindow
from crossview_ros.settings.imagery import ImagerySettings

NO_IMAGERY = "no imagery here"


@dataclass(frozen=True, eq=False)
class Located:
    index: int  # in the queries
    answer: Answer
    picture: np.ndarray | None = None
    unreadable: bool = False


def locate_photos(
    queries: Sequence[PhotoQuery], matcher: Matcher, priors: PixelPriors = NO_PRIORS, draw: bool = False
) -> Generator[Located, None, None]:
    """One result a query, neighbours together.

    While one photo is matched, the next and its imagery are read, and no more: memory does not grow with their number.
    """
    opened: dict[ImagerySettings, ImagerySource] = {}
    with ExitStack() as stack:
        reader = stack.enter_context(ThreadPoolExecutor(1, "reading"))
        stack.callback(_close_except, opened, None)  # first, as that frees a reader that waits on the network
        started = ((job, reader.submit(job.read, priors)) for job in _jobs(queries, matcher, opened))
        ahead = next(started, None)
        while ahead:
            job, reading = ahead[0], ahead[1].result()
            _close_except(opened, job.asked.imagery)
            ahead = next(started, None)
            yield job.locate(reading, draw)


def prior_answer(asked: PhotoQuery, note: str) -> Answer:
    frame = LocalFrame(asked.latitude, asked.longitude)
    return Answer.of_prior(frame, _window(asked, frame), note)


class _Reading(NamedTuple):
    query: Query | None
    problem: str  # with the imagery, or with the photo if there is no query
    farther: Query | None = None


@dataclass(frozen=True)
class _Job:
    index: int
    asked: PhotoQuery
    imagery: ImagerySource
    frame: LocalFrame
    matcher: MapMatcher
    farther: FartherLook | None

    def read(self, priors: PixelPriors) -> _Reading:
        photo, window = self.asked.frame(), _window(self.asked, self.frame)
        try:
            _ = photo.rgb  # decoded here, so that a damaged file costs its own row alone
            view = project(photo, priors) if self.asked.camera else _nothing_seen()
        except CrossviewError as error:
            return _Reading(None, str(error))
        self.matcher.prepare(window)
        farther = self.farther.prepare(photo, priors, window) if self.farther else None
        # One stamp for all, as it seeds the dropout.
        return _Reading(Query(0, view, window, photo), self.matcher.problem, farther)

    def locate(self, reading: _Reading, draw: bool) -> Located:
        query, problem, farther = reading
        if query is None:
            return Located(self.index, prior_answer(self.asked, problem), unreadable=True)
        if self.farther and farther:
            query = replace(query, second_look=self.farther.scores(farther))
        match = self.matcher.match(query)
        answer = Answer.of_match(self.frame, match) if match else prior_answer(self.asked, self._why(query, problem))
        return Located(self.index, answer, self._draw(query, match) if draw else None)

    def _why(self, query: Query, problem: str) -> str:
        if problem:
            return f"{NO_IMAGERY}: {problem}"
        centre = query.window.centre
        if not self.imagery.read(self.frame, Grid.around(centre.x, centre.y, VIEW_GRID.m_per_px, 32)).valid.any():
            return NO_IMAGERY
        if not query.view.seen.any():
            return "the camera sees no ground nearby; check its height and its pitch, which is positive downward"
        return "the photo or the imagery shows too little to match"

    def _draw(self, query: Query, match: Match | None) -> np.ndarray:
        grid = match_grid(query.window)
        patch = self.imagery.read(self.frame, grid)
        return draw_match(query, match, patch, grid, self.asked.photo.path.name, self.imagery.credit)


def _jobs(
    queries: Sequence[PhotoQuery], matcher: Matcher, opened: dict[ImagerySettings, ImagerySource]
) -> Iterator[_Job]:
    for run in neighbourhoods(queries):
        # Imagery is encoded in blocks around the datum, so a lone photo on its own datum needs the fewest.
        middle = queries[run[len(run) // 2]]
        if middle.imagery not in opened:
            opened[middle.imagery] = open_imagery(middle.imagery)
        imagery, frame = opened[middle.imagery], LocalFrame(middle.latitude, middle.longitude)
        on_map = matcher.on(imagery, frame)
        farther = FartherLook(matcher, imagery, frame) if matcher.takes_second_look else None
        yield from (_Job(index, queries[index], imagery, frame, on_map, farther) for index in run)


def _close_except(opened: dict[ImagerySettings, ImagerySource], kept: ImagerySettings | None) -> None:
    for settings in opened.keys() - {kept}:
        opened.pop(settings).close()


def _window(asked: PhotoQuery, frame: LocalFrame) -> SearchWindow:
    x, y = frame.to_xy(asked.latitude, asked.longitude)
    return SearchWindow(Pose2(float(x), float(y), asked.yaw_rad), asked.radius_m, asked.yaw_range_rad)


def _nothing_seen() -> GroundView:
    shape = VIEW_GRID.height, VIEW_GRID.width
    return GroundView(np.zeros((*shape, 3), np.uint8), np.full(shape, np.inf, np.float32), np.zeros(shape, np.float32))

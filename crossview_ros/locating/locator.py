"""Photos through a matcher, sharing the work that neighbours have in common."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from crossview_ros.drawing.match import draw_match, match_grid
from crossview_ros.errors import CrossviewError
from crossview_ros.geometry.grid import Grid
from crossview_ros.geometry.local_frame import LocalFrame
from crossview_ros.geometry.poses import Pose2
from crossview_ros.ground.projection import project
from crossview_ros.ground.view import VIEW_GRID, GroundView
from crossview_ros.imagery.opening import open_imagery
from crossview_ros.imagery.source import ImagerySource
from crossview_ros.locating.answers import Answer
from crossview_ros.locating.queries import PhotoQuery
from crossview_ros.matching.interface import MapMatcher, Match, Matcher, Query, SearchWindow
from crossview_ros.measurements import Frame

NO_IMAGERY = "no imagery here"
_DATUM_STEP_DEG = 0.02  # about 2 km, over which the map's north turns by at most 0.01°
_NEIGHBOURHOOD_DEG = 0.0005  # about 50 m


@dataclass(frozen=True, eq=False)
class Located:
    index: int  # in the queries
    answer: Answer
    picture: np.ndarray | None = None
    unreadable: bool = False


def locate_photos(queries: Sequence[PhotoQuery], matcher: Matcher, draw: bool = False) -> Iterator[Located]:
    """One result a query, neighbours together. An answer depends on its own query alone."""
    order = sorted(range(len(queries)), key=lambda index: (_map_of(queries[index]), _place_of(queries[index])))
    with ThreadPoolExecutor(1, "photos") as reader:
        seen = _read_ahead(reader, [queries[index] for index in order])
        for _, same_source in groupby(order, key=lambda index: queries[index].imagery):
            indices = list(same_source)
            with closing(open_imagery(queries[indices[0]].imagery)) as imagery:
                for datum, same_map in groupby(indices, key=lambda index: _datum(queries[index])):
                    frame = LocalFrame(*datum)
                    site = _Site(imagery, frame, matcher.on(imagery, frame))
                    for index in same_map:
                        yield site.locate(index, queries[index], next(seen), draw)


def prior_answer(query: PhotoQuery, note: str) -> Answer:
    frame = LocalFrame(*_datum(query))
    return Answer.of_prior(frame, _window(query, frame), note)


@dataclass(frozen=True)
class _Site:
    imagery: ImagerySource
    frame: LocalFrame
    matcher: MapMatcher

    def locate(self, index: int, asked: PhotoQuery, seen: Future[tuple[Frame, GroundView]], draw: bool) -> Located:
        window = _window(asked, self.frame)
        try:
            self.matcher.prepare(window)
            trouble = ""
        except CrossviewError as error:  # one place that a provider refuses must not cost the other answers
            trouble = f"{NO_IMAGERY}: {error}"
        try:
            photo, view = seen.result()
        except CrossviewError as error:
            return Located(index, Answer.of_prior(self.frame, window, str(error)), unreadable=True)
        if trouble:
            return Located(index, Answer.of_prior(self.frame, window, trouble))
        query = Query(0, view, window, photo)  # the stamp seeds the dropout
        match = self.matcher.match(query)
        answer = Answer.of_match(self.frame, match) if match else Answer.of_prior(self.frame, window, self._why(query))
        return Located(index, answer, self._draw(query, match, asked.photo.path.name) if draw else None)

    def _why(self, query: Query) -> str:
        if self.matcher.problem:
            return f"{NO_IMAGERY}: {self.matcher.problem}"
        centre = query.window.centre
        if not self.imagery.read(self.frame, Grid.around(centre.x, centre.y, VIEW_GRID.m_per_px, 32)).valid.any():
            return NO_IMAGERY
        if not query.view.seen.any():
            return "the camera sees no ground nearby; check its height and its pitch, which is positive downward"
        return "the photo or the imagery shows too little to match"

    def _draw(self, query: Query, match: Match | None, caption: str) -> np.ndarray:
        grid = match_grid(query.window)
        return draw_match(query, match, self.imagery.read(self.frame, grid), grid, caption, self.imagery.credit)


def _read_ahead(
    reader: ThreadPoolExecutor, queries: Sequence[PhotoQuery]
) -> Iterator[Future[tuple[Frame, GroundView]]]:
    """Only the next photo is read while one is matched, so memory does not grow with their number."""
    pending = reader.submit(_see, queries[0])
    for query in queries[1:]:
        current, pending = pending, reader.submit(_see, query)
        yield current
    yield pending


def _see(query: PhotoQuery) -> tuple[Frame, GroundView]:
    frame = query.frame()
    if query.camera is not None:
        return frame, project(frame)
    shape = VIEW_GRID.height, VIEW_GRID.width
    black = np.zeros((*shape, 3), frame.rgb.dtype)
    return frame, GroundView(black, np.full(shape, np.inf, np.float32), np.zeros(shape, np.float32))


def _window(query: PhotoQuery, frame: LocalFrame) -> SearchWindow:
    x, y = frame.to_xy(query.latitude, query.longitude)
    return SearchWindow(Pose2(float(x), float(y), query.yaw_rad), query.radius_m, query.yaw_range_rad)


def _datum(query: PhotoQuery) -> tuple[float, float]:
    """A point of a fixed lattice. Neighbours then share encoded imagery, whatever other rows the file holds."""
    latitude, longitude = (round(d / _DATUM_STEP_DEG) * _DATUM_STEP_DEG for d in (query.latitude, query.longitude))
    return latitude, longitude


def _map_of(query: PhotoQuery) -> tuple[str, tuple[float, float]]:
    return query.imagery.source, _datum(query)


def _place_of(query: PhotoQuery) -> int:
    """The position along a Z-order curve, on which what is near in the list is near on the ground."""
    east = (query.longitude + 180) * math.cos(math.radians(_datum(query)[0]))
    row, column = (int(degrees / _NEIGHBOURHOOD_DEG) for degrees in (query.latitude + 90, east))
    return 2 * int(f"{row:b}", 4) + int(f"{column:b}", 4)

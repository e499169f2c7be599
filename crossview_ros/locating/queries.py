"""Photos with their priors, from a table or from options, checked before any slow work."""

from __future__ import annotations

import difflib
import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np

from crossview_ros.errors import CrossviewError
from crossview_ros.geometry.calibration import read_calibration
from crossview_ros.geometry.cameras import Camera, pinhole_camera
from crossview_ros.geometry.mounts import mount
from crossview_ros.imagery.opening import is_online, open_imagery
from crossview_ros.imagery.secrets import is_url
from crossview_ros.locating.photos import Photo, open_photo
from crossview_ros.matching.interface import MAX_RADIUS_M, Matcher
from crossview_ros.measurements import Frame
from crossview_ros.settings.imagery import ImagerySettings
from crossview_ros.tables import Row, read_table

DEFAULT_RADIUS_M = 20.0
DEFAULT_YAW_RANGE_DEG = 30.0
_PRIOR_COLUMNS = ("latitude", "longitude", "radius_m", "yaw_deg", "yaw_range_deg")
_COLUMNS = ("image", "camera", "height_m", "pitch_deg", "roll_deg", "imagery", *_PRIOR_COLUMNS)
_ALIASES = {name.rpartition("_")[0]: name for name in _COLUMNS if "_" in name} | {"photo": "image"}

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class PhotoQuery:
    """The base frame is on the ground under the camera, and faces the way it does."""

    row: Row
    photo: Photo
    camera: Camera | None
    base_T_optical: np.ndarray
    imagery: ImagerySettings
    latitude: float
    longitude: float
    radius_m: float
    yaw_rad: float
    yaw_range_rad: float

    def frame(self) -> Frame:
        """A matcher that needs no calibration never reads the 90° camera that stands in for a missing one."""
        camera = self.camera or pinhole_camera(*self.photo.size)
        return self.photo.frame(camera, self.base_T_optical)


class _Options(Row):
    """The command line as a row, so that both are held to the same rules."""

    def text(self, column: str, default: str | None = None) -> str:
        if column not in self.cells:
            raise CrossviewError(f"give {_option(column)}; see crossview locate --help")
        return self.cells[column]

    def path(self, column: str) -> Path:
        return Path(self.cells[column])

    def bad(self, column: str, fix: str) -> CrossviewError:
        return CrossviewError(f"{_option(column)} is {self.cells[column]}: {fix}")

    def error(self, problem: str) -> CrossviewError:
        return CrossviewError(problem)


def _option(column: str) -> str:
    return "--" + column.replace("_", "-")


def read_queries(path: Path, imagery: ImagerySettings, defaults: Mapping[str, str]) -> list[PhotoQuery]:
    """`defaults` fills the cells that the table leaves out or empty."""
    rows = read_table(path, ["image"], _ALIASES)
    _check_columns(path, [name for name in rows[0].cells if name], defaults)
    shared = dict(defaults)
    if "camera" in shared:  # typed on the command line, so not relative to the table
        shared["camera"] = str(Path(shared["camera"]).absolute())
    filled = [{**row.cells, **{name: text for name, text in shared.items() if not row.cells.get(name)}} for row in rows]
    return _parse([replace(row, cells=cells) for row, cells in zip(rows, filled, strict=True)], imagery)


def query_from_options(options: Mapping[str, str], imagery: ImagerySettings) -> PhotoQuery:
    return _parse([_Options(Path("options"), 1, options)], imagery)[0]


def inputs_of(queries: Sequence[PhotoQuery]) -> set[Path]:
    """The files that no result may replace."""
    paths = {path for query in queries for path in (query.row.file, query.photo.path, Path(query.imagery.source))}
    return {path.resolve() for path in paths | {query.row.path("camera") for query in queries if query.camera}}


def check_needs(queries: Sequence[PhotoQuery], matcher: Matcher) -> None:
    for query in queries:
        if matcher.needs_calibration and query.camera is None:
            raise query.row.error("these weights need a calibration; give its YAML as camera (--camera)")
        if matcher.needs_heading and query.yaw_range_rad >= math.pi:
            raise query.row.error("these weights need a heading; give yaw_deg (--yaw-deg), with a range below 180")


def _check_columns(path: Path, columns: Sequence[str], defaults: Mapping[str, str]) -> None:
    """A column that is ignored must not leave a default in the place of what it says."""
    absent = [name for name in _COLUMNS if name not in columns]
    for column in (name for name in columns if name not in _COLUMNS):
        stem = column.partition("_")[0]
        alike = [name for name in absent if "_" in name and name.rpartition("_")[0] in (stem, column.split("_")[-1])]
        alike = [
            name for name in difflib.get_close_matches(column, absent, cutoff=0.85) + alike if name not in defaults
        ]
        if alike:
            raise CrossviewError(f"{path}: the column {column} is unknown; if it means {alike[0]}, call it that")
        if stem in ("heading", "bearing", "azimuth") and "yaw_deg" in absent:
            log.warning("%s: %s is ignored; to use a compass bearing, give yaw_deg = 90 - bearing", path, column)


def _parse(rows: Sequence[Row], imagery: ImagerySettings) -> list[PhotoQuery]:
    calibration, header, opens = cache(read_calibration), cache(open_photo), cache(_opens)
    queries = []
    for row in rows:
        photo = row.blame(header, row.path("image"))
        camera = row.blame(calibration, row.path("camera")) if row.has("camera") else None
        query = _query(row, photo, camera, imagery)
        row.blame(PhotoQuery.frame, query)
        row.blame(opens, query.imagery)
        queries.append(query)
    return queries


def _query(row: Row, photo: Photo, camera: Camera | None, imagery: ImagerySettings) -> PhotoQuery:
    if photo.lat_lon and not (row.has("latitude") or row.has("longitude")):
        latitude, longitude = photo.lat_lon
    else:
        latitude, longitude = row.number("latitude", limits=(-90, 90)), row.number("longitude", limits=(-180, 360))
    yaw_range_deg = row.number("yaw_range_deg", DEFAULT_YAW_RANGE_DEG if row.has("yaw_deg") else 180, (0, 180))
    yaw_deg = row.number("yaw_deg", limits=(-360, 360)) if row.has("yaw_deg") or yaw_range_deg < 180 else 0.0
    pitch_deg, roll_deg = row.number("pitch_deg", 0.0, (-90, 90)), row.number("roll_deg", 0.0, (-180, 180))
    height_m = row.number("height_m", None if camera else 1.5, (0.05, 50))
    return PhotoQuery(
        row,
        photo,
        camera,
        mount(0.0, 0.0, height_m, math.radians(roll_deg), math.radians(pitch_deg)),
        replace(imagery, source=_source(row)) if row.has("imagery") else imagery,
        latitude,
        longitude,
        row.number("radius_m", DEFAULT_RADIUS_M, (0.1, MAX_RADIUS_M)),
        math.radians(yaw_deg),
        math.radians(max(yaw_range_deg, 0.01)),  # a covariance must not be singular
    )


def _source(row: Row) -> str:
    """A preset or an address is no path."""
    text, place = row.text("imagery"), row.place("imagery")
    return text if is_url(text) or (is_online(text) and not place.exists()) else str(place.absolute())


def _opens(imagery: ImagerySettings) -> None:
    open_imagery(imagery).close()

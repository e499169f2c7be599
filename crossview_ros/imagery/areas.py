"""Where the robot will go: a box, a GPX or GeoJSON file, or a bag's fixes."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from crossview_ros.errors import CrossviewError
from crossview_ros.geometry.local_frame import on_sphere_m
from crossview_ros.imagery.tiles import MAX_LATITUDE

ROUTE_SUFFIXES = (".gpx", ".geojson", ".json")
MAX_GAP_M = 1000.0  # Fixes further apart are not joined, and one this far from both neighbours is wild.


@dataclass(frozen=True, eq=False)
class Shape:
    lat_lon: np.ndarray  # (n, 2) degrees: a point, a line, or a closed ring
    filled: bool = False


def box_area(text: str) -> list[Shape]:
    try:
        south, west, north, east = map(float, re.split(r"[,;\s]+", text.strip("[]() ")))
    except ValueError:
        raise CrossviewError(
            f"--box takes two corners as LAT,LON,LAT,LON, such as 49.00,8.39,49.01,8.41, not {text!r}."
        ) from None
    ring = [(south, west), (south, east), (north, east), (north, west), (south, west)]
    return _checked([Shape(np.array(ring), filled=True)], "--box, which takes latitude first,")


def route_area(path: Path) -> list[Shape]:
    is_gpx = path.suffix.lower() == ".gpx"
    try:
        shapes = list(_gpx(ElementTree.parse(path).getroot()) if is_gpx else _geojson(json.loads(path.read_bytes())))
    except (ElementTree.ParseError, json.JSONDecodeError, UnicodeError) as error:
        raise CrossviewError(f"{path} is not valid {'GPX' if is_gpx else 'JSON'} ({error}): export it again.") from None
    except (AttributeError, LookupError, TypeError, ValueError):
        raise CrossviewError(f"{path} has missing or malformed coordinates: export it again.") from None
    return _checked(shapes, str(path) if is_gpx else f"{path}, which must give longitude first,")


def drive_area(lat_lon: np.ndarray) -> list[Shape]:
    gaps = np.linalg.norm(np.diff(on_sphere_m(lat_lon), axis=0), axis=1) > MAX_GAP_M
    stretches = np.split(lat_lon, np.flatnonzero(gaps) + 1)
    driven = [stretch for stretch in stretches if len(stretch) > 1] or stretches
    return _checked([Shape(stretch) for stretch in driven], "The bag")


def _gpx(root: ElementTree.Element) -> Iterator[Shape]:
    def places(points: list[ElementTree.Element]) -> Shape:
        return Shape(np.array([(float(point.attrib["lat"]), float(point.attrib["lon"])) for point in points]))

    yield from (places(segment.findall("{*}trkpt")) for segment in root.findall("{*}trk/{*}trkseg"))
    yield from (places(route.findall("{*}rtept")) for route in root.findall("{*}rte"))
    yield from (places([waypoint]) for waypoint in root.findall("{*}wpt"))


def _geojson(item: dict[str, Any]) -> Iterator[Shape]:
    for child in [*item.get("features", ()), *item.get("geometries", ()), item.get("geometry")]:
        if child:
            yield from _geojson(child)
    if coordinates := item.get("coordinates"):
        kind = item["type"].removeprefix("Multi")
        for part in coordinates if kind != item["type"] else [coordinates]:
            positions = {"Point": [part], "LineString": part, "Polygon": part[0]}[kind]  # Holes are fetched too.
            yield Shape(np.array([(float(y), float(x)) for x, y, *_ in positions]), filled=kind == "Polygon")


def _checked(shapes: list[Shape], name: str) -> list[Shape]:
    shapes = [shape for shape in shapes if len(shape.lat_lon)]
    if not shapes:
        raise CrossviewError(f"{name} holds no point, track or polygon.")
    for shape in shapes:
        if len(outside := shape.lat_lon[~(np.abs(shape.lat_lon) <= [MAX_LATITUDE, 360]).all(1)]):
            latitude, longitude = outside[0]
            raise CrossviewError(
                f"{name} has latitude {latitude:g}, longitude {longitude:g}: use WGS84 degrees, up to 85° N or S."
            )
    return shapes

"""Which tiles an area needs. It is worked out, and a runaway refused, before anything is downloaded."""

from __future__ import annotations

import math
from collections import defaultdict

import cv2
import numpy as np

from crossview_ros.errors import CrossviewError
from crossview_ros.imagery.areas import Shape
from crossview_ros.imagery.cache import KEPT_SHARE
from crossview_ros.imagery.online import NO_PRESET, OnlineImagery
from crossview_ros.imagery.service import TileService, megabytes
from crossview_ros.imagery.tiles import TileId, m_per_px, to_lat_lon, to_world, zooms_for

Plan = dict[TileService, list[TileId]]

MAX_TILES = 250_000
ZOOMS = 6  # the matcher's and five below it, which stand in for it and draw the overviews: a third more tiles
CELL_ZOOM = 19  # An area is a set of tiles of this zoom, about 50 m wide, as x + iy so that sets are plain arrays.
REGION_ZOOM = 14  # Providers and zooms are chosen once for each tile of this zoom.
CELLS = 2**CELL_ZOOM


def plan_tiles(imagery: OnlineImagery, shapes: list[Shape], margin_m: float, wanted_m_per_px: float) -> Plan:
    cells = _cells(shapes, margin_m)
    regions = _parents(cells, CELL_ZOOM - REGION_ZOOM)
    order = np.argsort(regions)
    names, starts = np.unique(regions[order], return_index=True)
    found: dict[tuple[TileService, int], list[np.ndarray]] = defaultdict(list)
    for region, members in zip(names, np.split(cells[order], starts[1:]), strict=True):
        latitude, longitude = to_lat_lon((np.array([region.real, region.imag]) + 0.5) / 2**REGION_ZOOM)
        for service in imagery.services_at(latitude, longitude):
            best = zooms_for(service, latitude, wanted_m_per_px)[0]
            for zoom in range(best, max(best - ZOOMS, -1), -1):
                found[service, zoom].append(_at_zoom(members, zoom))
    if not found:
        raise CrossviewError(NO_PRESET)

    tiles = {key: np.unique(np.concatenate(parts)) for key, parts in found.items()}
    size_mb = sum(megabytes(len(ids), service.tile_px) for (service, _), ids in tiles.items())
    _check_count(count := sum(map(len, tiles.values())), size_mb)
    if size_mb * 10**6 > KEPT_SHARE * imagery.cache.limit_bytes:
        raise CrossviewError(
            f"The area takes {count:,} tiles, about {size_mb:,.0f} MB, which the cache cannot hold: make it smaller, "
            f"or set imagery.cache_size_mb to {math.ceil(1.5 * size_mb)}, here and on the robot."
        )
    plan: Plan = defaultdict(list)
    for (service, zoom), ids in tiles.items():
        plan[service] += [TileId(zoom, int(tile.real), int(tile.imag)) for tile in ids.tolist()]
    return dict(plan)


def _cells(shapes: list[Shape], margin_m: float) -> np.ndarray:
    lines, insides = [], []
    for shape in shapes:
        points = to_world(shape.lat_lon)
        points[:, 0] = np.unwrap(points[:, 0], period=1)  # the short way over the date line
        points *= CELLS
        if shape.filled:
            insides.append(_inside(points))
            _check_count(sum(map(len, insides)))
        lines.append(_along(points[:, 0] + 1j * points[:, 1]))
    cells = np.unique(np.concatenate(lines))
    poleward = max(np.abs(shape.lat_lon[:, 0]).max() for shape in shapes)
    reach = math.ceil(margin_m / m_per_px(CELL_ZOOM, poleward, tile_px=1))
    for direction in (1, 1j):
        _check_count(len(cells))
        cells = np.unique(cells[:, None] + direction * np.arange(-reach, reach + 1))
    cells = np.concatenate([cells, *insides])
    cells = cells[(cells.imag >= 0) & (cells.imag < CELLS)]
    return np.unique(cells.real % CELLS + 1j * cells.imag)


def _along(points: np.ndarray) -> np.ndarray:
    distances = np.concatenate([[0], np.cumsum(np.abs(np.diff(points)))])
    _check_count(np.abs(np.diff(points)).max(initial=0))
    if distances[-1] > 10 * MAX_TILES:  # Laps take no more tiles than one does, so length alone says little.
        _check_count(distances[-1])
    steps = np.linspace(0, distances[-1], int(2 * distances[-1]) + 2)
    return np.unique(_parents(np.interp(steps, distances, points), 0))


def _inside(ring: np.ndarray) -> np.ndarray:
    corner = np.floor(ring.min(0))
    _check_count(cv2.contourArea((ring - corner).astype(np.float32)))
    width, height = (ring.max(0) - corner).astype(int) + 1
    if width * height > 400 * MAX_TILES:  # a sliver across a continent
        _check_count(width * height)
    rows, columns = np.nonzero(
        cv2.fillPoly(np.zeros((height, width), np.uint8), [(ring - corner).astype(np.int32)], (1,))
    )
    return (columns + corner[0]) + 1j * (rows + corner[1])


def _parents(cells: np.ndarray, levels: int) -> np.ndarray:
    return cells.real // 2**levels + 1j * (cells.imag // 2**levels)


def _at_zoom(cells: np.ndarray, zoom: int) -> np.ndarray:
    if zoom <= CELL_ZOOM:
        return np.unique(_parents(cells, CELL_ZOOM - zoom))
    offsets = np.arange(2 ** (zoom - CELL_ZOOM))
    return (cells[:, None] * len(offsets) + (offsets + 1j * offsets[:, None]).ravel()).ravel()


def _check_count(count: float, size_mb: float | None = None) -> None:
    if count > MAX_TILES:
        raise CrossviewError(
            f"The area takes some {count:,.0f} tiles, about {size_mb or megabytes(count, 256):,.0f} MB, over the limit "
            f"of {MAX_TILES:,} tiles: check the coordinates, or give a route instead of a box."
        )

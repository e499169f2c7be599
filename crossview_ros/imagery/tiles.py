"""Imagery in the Web Mercator tile pyramid, wherever the tiles are kept."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import cv2
import numpy as np

from crossview_ros.geometry.grid import Grid
from crossview_ros.geometry.local_frame import LocalFrame
from crossview_ros.imagery.source import Patch
from crossview_ros.imagery.warping import Box, Cutout, blank, centre_of, overlay, warp

EQUATOR_M = 2 * math.pi * 6_378_137
MAX_LATITUDE = 85.0511
SHARP_ENOUGH = 1.25  # A zoom this much coarser than the grid will do: the next costs four times the tiles.
COARSEST_M_PER_PX = 1.25  # Lower zooms are satellite mosaics, with nothing in them to match.
MAX_CUT_TILES = 4096


class TileId(NamedTuple):
    zoom: int
    x: int
    y: int  # from the north

    @property
    def y_from_south(self) -> int:
        return 2**self.zoom - 1 - self.y


@dataclass(frozen=True, eq=False)
class Tile:
    rgba: np.ndarray | None = None
    problem: str = ""  # With neither, there is no imagery here.


class TileStore(Protocol):
    @property
    def credit(self) -> str: ...

    @property
    def tile_px(self) -> int:
        """The usual side. A tile may have another, for the same ground."""

    @property
    def zooms(self) -> Sequence[int]: ...

    def get(self, ids: Sequence[TileId]) -> list[Tile]: ...

    def close(self) -> None: ...


def to_world(lat_lon: np.ndarray) -> np.ndarray:
    """Places (..., 2) as shares of the Web Mercator square, from its north-west corner."""
    latitude, longitude = np.moveaxis(np.radians(lat_lon), -1, 0)
    return 0.5 + np.stack([longitude, -np.arcsinh(np.tan(latitude))], axis=-1) / (2 * math.pi)


def to_lat_lon(world: np.ndarray) -> np.ndarray:
    longitude, southing = np.moveaxis((world - 0.5) * 2 * math.pi, -1, 0)
    return np.degrees(np.stack([np.arctan(np.sinh(-southing)), longitude], axis=-1))


def m_per_px(zoom: int, latitude: float, tile_px: int = 256) -> float:
    return EQUATOR_M * math.cos(math.radians(latitude)) / (tile_px * 2**zoom)


def zooms_for(store: TileStore, latitude: float, wanted_m_per_px: float) -> list[int]:
    """The lowest zoom that is sharp enough, then the lower ones that may stand in for it."""
    detail = {zoom: m_per_px(zoom, latitude, store.tile_px) for zoom in store.zooms}
    best = min((zoom for zoom in detail if detail[zoom] <= SHARP_ENOUGH * wanted_m_per_px), default=max(detail))
    coarsest = max(COARSEST_M_PER_PX, 2 * SHARP_ENOUGH * wanted_m_per_px)
    return [best, *sorted((zoom for zoom in detail if zoom < best and detail[zoom] <= coarsest), reverse=True)]


class TiledImagery:
    def __init__(self, store: TileStore) -> None:
        self.store = store

    @property
    def credit(self) -> str:
        return self.store.credit

    def read(self, frame: LocalFrame, grid: Grid) -> Patch:
        centre = centre_of(frame, grid)
        if not abs(centre[0]) < MAX_LATITUDE:
            return blank(grid, "Tiles end at 85° of latitude: use a GeoTIFF.")
        zooms = zooms_for(self.store, centre[0], grid.m_per_px)
        return overlay(grid, (self._warp(zoom, frame, grid, to_world(centre)[0]) for zoom in zooms))

    def close(self) -> None:
        self.store.close()

    def _warp(self, zoom: int, frame: LocalFrame, grid: Grid, centre_x: float) -> Patch:
        def locate(xy: np.ndarray) -> np.ndarray:
            world = to_world(frame.to_lat_lon(xy))
            world[:, 0] -= np.round(world[:, 0] - centre_x)  # Columns count on across the date line.
            return world * (self.store.tile_px * 2**zoom)

        problems: list[str] = []
        patch = warp(grid, locate, functools.partial(self._cut, zoom, problems))
        return replace(patch, problem=problems[0]) if problems else patch

    def _cut(self, zoom: int, problems: list[str], box: Box, step: int) -> Cutout | None:
        side, count = self.store.tile_px, 2**zoom
        columns = range(box.left // side, -(-box.right // side))
        rows = range(max(box.top // side, 0), min(-(-box.bottom // side), count))
        if len(columns) * len(rows) > MAX_CUT_TILES:
            problems.append(f"So wide a view would take {len(columns) * len(rows)} tiles: add lower zooms.")
            return None
        # Tiles far sharper than the grid are shrunk as they come, a row at a time, to bound the memory.
        shrunk_px = max(1, side >> int(math.log2(step)))
        batches = [rows] if step == 1 else [range(y, y + 1) for y in rows]
        pictures = {}
        for batch in batches:
            places = [(x, y) for y in batch for x in columns]
            tiles = self.store.get([TileId(zoom, x % count, y) for x, y in places])
            problems += [tile.problem for tile in tiles if tile.problem]
            for place, tile in zip(places, tiles, strict=True):
                if tile.rgba is not None:
                    pictures[place] = tile.rgba if step == 1 else _resized(tile.rgba, shrunk_px)
        if not pictures:
            return None

        px = min(max(len(picture) for picture in pictures.values()), 2 * side)
        sheet = np.zeros((len(rows), px, len(columns), px, 4), np.uint8)
        for (x, y), picture in pictures.items():
            sheet[y - rows.start, :, x - columns.start] = _resized(picture, px)
        rgba = sheet.reshape(len(rows) * px, len(columns) * px, 4)
        valid = rgba[..., 3] > 127
        covered = Box(columns.start * side, rows.start * side, columns.stop * side, rows.stop * side)
        return Cutout(covered, cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB), None if valid.all() else valid)


def _resized(rgba: np.ndarray, px: int) -> np.ndarray:
    if len(rgba) == px:
        return rgba
    return cv2.resize(rgba, (px, px), interpolation=cv2.INTER_AREA if px < len(rgba) else cv2.INTER_CUBIC)

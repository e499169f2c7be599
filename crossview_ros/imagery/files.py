"""Georeferenced image files: one, or a folder of them."""

from __future__ import annotations

import functools
import math
import os
import threading
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import rasterio
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader
from rasterio.windows import Window

from crossview_ros.errors import CrossviewError
from crossview_ros.geometry.grid import Grid
from crossview_ros.geometry.local_frame import LocalFrame, on_sphere_m
from crossview_ros.imagery import bands
from crossview_ros.imagery.georeference import Georeference, NotGeoreferenced, georeference
from crossview_ros.imagery.source import Patch
from crossview_ros.imagery.warping import Box, Cutout, blank, centre_of, overlay, warp

SUFFIXES = {".tif", ".tiff", ".jpg", ".jpeg", ".png", ".jp2"}
MAX_FILES = 20_000
MAX_UNTILED_PX = 20_000**2  # JPEG and PNG can only be decoded from their first row on
OPEN_FILES = 16
LEVEL_FILES = 8
BLOCK_CACHE_BYTES = 256 << 20  # GDAL's default, 5% of the memory, would fill up over a long drive


@dataclass(frozen=True, eq=False)
class _Sheet:
    path: Path
    place: Georeference
    deep: bool
    centre_m: np.ndarray  # Earth-centred, so that neither the poles nor the date line are special
    radius_m: float

    @property
    def m_per_px(self) -> float:
        return 2 * self.radius_m / math.hypot(self.place.width, self.place.height)


class ImageFiles:
    """Where files overlap, the finest shows."""

    credit = ""

    def __init__(self, path: Path, crs: str = "") -> None:
        if "GDAL_CACHEMAX" not in os.environ:
            rasterio.env.set_gdal_config("GDAL_CACHEMAX", BLOCK_CACHE_BYTES)
        self._lock = threading.Lock()  # A GDAL dataset serves one thread at a time.
        self._open = functools.lru_cache(OPEN_FILES)(_open)
        with rasterio.Env():
            sheets = self._index(path, crs) if path.is_dir() else [self._sheet(path, crs)]
        self._sheets = sorted(sheets, key=lambda sheet: float(f"{sheet.m_per_px:.2g}"))
        self._centres_m = np.array([sheet.centre_m for sheet in self._sheets])
        self._radii_m = np.array([sheet.radius_m for sheet in self._sheets])
        deep = [sheet.path for sheet in sheets if sheet.deep]
        try:
            self._levels = bands.measure_levels(map(self._open, deep[:: len(deep) // LEVEL_FILES + 1]))
        except RasterioError:
            raise CrossviewError(_damaged(path)) from None

    def read(self, frame: LocalFrame, grid: Grid) -> Patch:
        centre = centre_of(frame, grid)
        reach_m = math.hypot(grid.width, grid.height) * grid.m_per_px / 2
        near = np.linalg.norm(self._centres_m - on_sphere_m(centre), axis=1) < 1.02 * (self._radii_m + reach_m)
        return overlay(grid, (self._warp(self._sheets[index], frame, grid) for index in np.flatnonzero(near)))

    def close(self) -> None:
        with self._lock:
            self._open.cache_clear()

    def _index(self, folder: Path, crs: str) -> list[_Sheet]:
        paths = sorted(path for path in folder.rglob("[!.]*") if path.suffix.lower() in SUFFIXES)
        if len(paths) > MAX_FILES:
            raise CrossviewError(f"{folder} holds {len(paths)} images, over the limit of {MAX_FILES}: name a part.")
        sheets = []
        for path in paths:
            try:
                sheets.append(self._sheet(path, crs))
            except NotGeoreferenced:
                continue  # a preview or a legend
        if not sheets:
            raise CrossviewError(f"{folder} holds no GeoTIFF, no image with a world file and no z/x/y tiles.")
        return sheets

    def _sheet(self, path: Path, crs: str) -> _Sheet:
        dataset = self._open(path)
        place = georeference(dataset, crs)
        if dataset.driver in ("JPEG", "PNG") and dataset.width * dataset.height > MAX_UNTILED_PX:
            raise CrossviewError(
                f"{path} is over the limit of {MAX_UNTILED_PX // 10**6} megapixels for JPEG and PNG: "
                "convert it with gdal_translate -of COG."
            )
        outline_m = on_sphere_m(place.outline())
        radius_m = float(np.nanmax(np.linalg.norm(outline_m - outline_m[4], axis=1)))
        return _Sheet(path, place, bands.is_deep(dataset), outline_m[4], radius_m)

    def _warp(self, sheet: _Sheet, frame: LocalFrame, grid: Grid) -> Patch:
        try:
            return warp(
                grid, lambda xy: sheet.place.to_pixels(frame.to_lat_lon(xy)), functools.partial(self._cut, sheet)
            )
        except (RasterioError, CrossviewError):
            return blank(grid, _damaged(sheet.path))

    def _cut(self, sheet: _Sheet, box: Box, step: int) -> Cutout | None:
        left, top = max(box.left, 0), max(box.top, 0)
        width, height = min(box.right, sheet.place.width) - left, min(box.bottom, sheet.place.height) - top
        if width <= 0 or height <= 0:
            return None
        shape = math.ceil(height / step), math.ceil(width / step)
        with self._lock, rasterio.Env():
            rgb, valid = bands.read_rgb(self._open(sheet.path), Window(left, top, width, height), shape, self._levels)
        return Cutout(Box(left, top, left + width, top + height), rgb, None if valid.all() else valid)


def write_geotiff(path: Path, rgb: np.ndarray, frame: LocalFrame, grid: Grid) -> None:
    """Save a (height, width, 3) uint8 picture that lies on `grid`, losslessly."""
    transform = rasterio.Affine(grid.m_per_px, 0, grid.left_m, 0, -grid.m_per_px, grid.top_m)
    layout = {"tiled": True, "compress": "deflate", "predictor": 2, "zlevel": 1}
    with rasterio.open(
        path, "w", "GTiff", grid.width, grid.height, 3, frame.proj4, transform, "uint8", **layout
    ) as tif:
        tif.write(rgb.transpose(2, 0, 1))


def _open(path: Path) -> DatasetReader:
    try:
        # GTIFF_DIRECT_IO would be quicker still, but passes off the missing part of a truncated file as imagery.
        with warnings.catch_warnings(), rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN=True):
            warnings.simplefilter("ignore", NotGeoreferencedWarning)
            return rasterio.open(path)
    except RasterioError:
        raise CrossviewError(f"{path} is damaged or no image: imagery is GeoTIFF, JPEG, PNG or MBTiles.") from None


def _damaged(path: Path) -> str:
    return f"{path} cannot be read in full: copy or download it again."

"""Where an image file lies on Earth."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyproj
from rasterio.io import DatasetReader

from crossview_ros.errors import CrossviewError


class NotGeoreferenced(CrossviewError):
    """A plain picture."""


@dataclass(frozen=True, eq=False)
class Georeference:
    crs: str
    crs_T_pixel: np.ndarray  # 3×3, from the outer corner of the first pixel
    width: int
    height: int

    def to_pixels(self, lat_lon: np.ndarray) -> np.ndarray:
        """Columns and rows of (n, 2) places; not finite where the CRS does not reach."""
        projection, turn = _projection(self.crs)
        x, y = projection.transform(lat_lon[:, 1], lat_lon[:, 0])
        with np.errstate(invalid="ignore"):
            if turn:  # Longitudes may run past 180°.
                x = x - turn * np.round((x - self.crs_T_pixel[0, 2]) / turn)
            return (np.column_stack([x, y]) - self.crs_T_pixel[:2, 2]) @ np.linalg.inv(self.crs_T_pixel[:2, :2]).T

    def outline(self) -> np.ndarray:
        """Latitude and longitude of the corners, of the edges' middles and, in row 4, of the centre."""
        pixels = np.array([(u * self.width, v * self.height, 1) for v in (0, 0.5, 1) for u in (0, 0.5, 1)])
        x, y, _ = self.crs_T_pixel @ pixels.T
        return np.column_stack(_projection(self.crs)[0].transform(x, y, direction="INVERSE")[::-1])


def georeference(dataset: DatasetReader, default_crs: str) -> Georeference:
    path = Path(dataset.name)
    world_file = _beside(path, f".{path.suffix[1:2]}{path.suffix[-1:]}w", f"{path.suffix}w", ".wld")
    if world_file and (dataset.transform.is_identity or str(world_file) in dataset.files):
        crs_T_pixel = _read_world_file(world_file)
    elif dataset.transform.is_identity:
        raise NotGeoreferenced(f"{path} does not say where it lies: use a GeoTIFF, or put its world file beside it.")
    else:
        crs_T_pixel = np.reshape(tuple(dataset.transform), (3, 3))

    if dataset.crs and (dataset.crs.is_projected or dataset.crs.is_geographic):
        crs = dataset.crs.to_wkt(version="WKT2_2019")
    elif prj := _beside(path, ".prj"):
        crs = prj.read_text("utf-8-sig", "replace").strip()
    elif not (crs := default_crs.strip()):
        raise CrossviewError(f"{path} names no coordinate system: set imagery.crs, for example to EPSG:25832.")
    place = Georeference(crs, crs_T_pixel, dataset.width, dataset.height)
    try:
        on_earth = (np.abs(place.outline()[4]) <= [90, 360]).all() and np.linalg.det(crs_T_pixel) != 0
    except pyproj.exceptions.ProjError:
        raise CrossviewError(
            f"{path}: {crs[:40]!r} is no known coordinate system. Give one such as EPSG:25832, in imagery.crs."
        ) from None
    if not on_earth:
        raise CrossviewError(f"{path} lies nowhere on Earth in {crs[:40]!r}: check its world file and imagery.crs.")
    return place


@functools.lru_cache(maxsize=256)
def _projection(crs: str) -> tuple[pyproj.Transformer, float]:
    """The way from WGS84 to a CRS and, if that is in angles, its full turn. Finding it takes milliseconds."""
    target = pyproj.CRS(crs)
    turn = 2 * np.pi / target.axis_info[0].unit_conversion_factor if target.is_geographic else 0.0
    return pyproj.Transformer.from_crs("EPSG:4326", target, always_xy=True), turn


def _beside(path: Path, *suffixes: str) -> Path | None:
    names = (path.with_suffix(case(suffix)) for suffix in suffixes for case in (str.lower, str.upper))
    return next((name for name in names if name.is_file()), None)


def _read_world_file(path: Path) -> np.ndarray:
    """GDAL would read a mistyped line as zero, and put the imagery elsewhere."""
    try:
        a, d, b, e, x, y = map(float, path.read_text("utf-8-sig").replace(",", ".").split())
    except ValueError:
        raise CrossviewError(f"{path} is no world file: it must be UTF-8 text with six numbers, one a line.") from None
    return np.array([[a, b, x - (a + b) / 2], [d, e, y - (d + e) / 2], [0, 0, 1]])  # it names a pixel's centre

"""Ground whose colour is a formula, so that imagery of it can be checked to a fraction of a pixel."""

import numpy as np
import pyproj
import rasterio

from crossview_ros.geometry.grid import Grid
from crossview_ros.geometry.local_frame import LocalFrame
from crossview_ros.imagery.source import Patch

KARLSRUHE = LocalFrame(49.0, 8.4)
BLOCK = Grid.around(3.03, -1.57, 0.2, 200)


def colours(east, north):
    waves = [np.sin(east * 1.1), np.sin(north * 0.9), np.sin((east + 2 * north) * 0.07)]
    return 128 + 90 * np.stack(waves, axis=-1)


def truth(grid):
    return colours(*np.meshgrid(grid.xs, grid.ys))


def shift_m(patch, grid):
    """How far east and north the picture lies from where it belongs."""
    east, north = (axis[patch.valid] for axis in np.meshgrid(grid.xs, grid.ys))
    shifts = []
    for channel, (axis, rate) in enumerate([(east, 1.1), (north, 0.9)]):
        terms = np.column_stack([np.sin(axis * rate), np.cos(axis * rate), np.ones_like(axis)])
        sine, cosine, _ = np.linalg.lstsq(terms, patch.rgb[patch.valid][:, channel], rcond=None)[0]
        shifts.append(-np.arctan2(cosine, sine) / rate)
    return np.array(shifts)


def assert_true_to_ground(patch, grid=BLOCK, levels=3.0):
    assert patch.valid.all() and not patch.problem
    assert np.abs(patch.rgb - truth(grid)).mean() < levels
    assert np.abs(shift_m(patch, grid)).max() < 0.015


class Pattern:
    """An imagery source of this ground, which ends `east_limit_m` east of the origin."""

    credit = ""

    def __init__(self, origin=KARLSRUHE, east_limit_m=np.inf):
        self.origin, self.east_limit_m = origin, east_limit_m

    def read(self, frame, grid):
        corners = np.array([[0.0, 0], [grid.width, 0], [0, grid.height]])
        start, right, down = self.origin.to_xy(*frame.to_lat_lon(grid.to_xy(corners)).T)
        u, v = np.meshgrid(np.arange(grid.width) / grid.width, np.arange(grid.height) / grid.height)
        east, north = (start[i] + u * (right - start)[i] + v * (down - start)[i] for i in range(2))
        return Patch(colours(east, north).round().astype(np.uint8), east < self.east_limit_m)

    def close(self):
        pass


def photograph(crs, pixel, *, origin=KARLSRUHE, size=240, turn_deg=0.0):
    """Bands (3, size, size) and their transform, centred on the origin, with `pixel` in the CRS's units."""
    to_crs = pyproj.Transformer.from_crs("EPSG:4326", crs, always_xy=True)
    x, y = to_crs.transform(origin.longitude, origin.latitude)
    cos, sin = pixel * np.cos(np.radians(turn_deg)), pixel * np.sin(np.radians(turn_deg))
    x, y = x - (cos + sin) * size / 2, y - (sin - cos) * size / 2
    u, v = np.meshgrid(np.arange(size) + 0.5, np.arange(size) + 0.5)
    longitude, latitude = to_crs.transform(x + cos * u + sin * v, y + sin * u - cos * v, direction="INVERSE")
    rgb = colours(*np.moveaxis(origin.to_xy(latitude, longitude), -1, 0))
    return rgb.round().astype(np.uint8).transpose(2, 0, 1), rasterio.Affine(cos, sin, x, sin, -cos, y)


def save_tiff(path, bands, crs, transform, driver="GTiff", **options):
    count, height, width = bands.shape
    with rasterio.open(path, "w", driver, width, height, count, crs, transform, bands.dtype, **options) as tiff:
        tiff.write(bands)
    return path

import numpy as np
import pytest
import torch

from crossview_ros.geometry.poses import Pose2
from crossview_ros.imagery.source import Patch
from crossview_ros.matching import map_cache
from crossview_ros.matching.interface import SearchWindow
from crossview_ros.matching.map_cache import UNIT_M, MapCache, Square
from crossview_ros.model.layout import VIEW_RADIUS_M
from crossview_ros.model.network import MapFeatures


class Ramps:
    """Red is east and blue is north, in metres from -128; green is texture."""

    def __init__(self):
        self.reads, self.problem, self.textured = 0, "", True

    def read(self, frame, grid):
        self.reads += 1
        east, north = np.meshgrid(grid.xs, grid.ys)
        rgb = np.dstack([east + 128, np.indices(east.shape).sum(0) % 2 * self.textured, north + 128]).astype(np.float32)
        return Patch(rgb, np.full(east.shape, not self.problem), self.problem)


def encode(rgb, valid):
    pixels = torch.from_numpy(rgb).permute(2, 0, 1)[None]
    return MapFeatures(*(torch.nn.functional.avg_pool2d(pixels, size) for size in (14, 4, 2, 2)))


@pytest.mark.parametrize("seed", range(12))
def test_blended_blocks_put_every_feature_in_its_place(seed):
    rng = np.random.default_rng(seed)
    window = SearchWindow(Pose2(*rng.uniform(-200, 200, 2)), rng.uniform(1, 40), 0.2)
    cache, square = MapCache(Ramps(), None, encode), Square.around(window)
    assert (abs(window.centre.xy - square.centre_m) + window.radius_m + VIEW_RADIUS_M <= square.half * UNIT_M).all()
    cache.prepare(square)
    for raster in cache.features(square):
        side = raster.shape[-1]
        steps_m = ((np.arange(side) + 0.5) / side * 2 - 1) * square.half * UNIT_M
        east, north = np.meshgrid(square.centre_m[0] + steps_m, square.centre_m[1] - steps_m)
        np.testing.assert_allclose(raster[0, [0, 2]] - 128, [east, north], atol=0.02)


def test_a_block_is_read_once_and_a_failed_one_again(monkeypatch):
    monkeypatch.setattr(map_cache, "_RETRY_S", -1)
    imagery, square = Ramps(), Square.around(SearchWindow(Pose2(), 12, 0.2))
    cache, imagery.problem = MapCache(imagery, None, encode), "the server timed out"
    cache.prepare(square)
    assert (cache.features(square), cache.problem) == (None, "the server timed out")
    imagery.problem = ""
    cache.prepare(square)
    cache.prepare(square)
    assert cache.features(square) is not None
    assert (imagery.reads, cache.problem) == (2, "")


def test_blank_fill_is_no_imagery():
    imagery, square = Ramps(), Square.around(SearchWindow(Pose2(), 12, 0.2))
    cache, imagery.textured = MapCache(imagery, None, encode), False
    cache.prepare(square)
    assert cache.features(square) is None

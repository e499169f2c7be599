import numpy as np
import torch

from crossview_ros.simulation import conditions, mosaics
from crossview_ros.simulation.appearance import Land
from crossview_ros.simulation.dice import Dice
from crossview_ros.simulation.rasters import centres
from crossview_ros.simulation.worlds.procedural import generate
from crossview_ros.simulation.worlds.world import Layer, distance_m

CPU = torch.device("cpu")


def test_a_street_has_no_paint_and_cars_along_its_kerbs():
    parked = 0
    for seed in range(3):
        world = generate(seed, "street", 512)
        lane = world.blank()
        world.line(lane, world.tracks[0], 3.0)
        assert not world.layers[Layer.PAINT][lane > 0].any()
        parked += np.count_nonzero(world.layers[Layer.VEHICLES + 1][(distance_m(lane) < 4) & (lane == 0)])
    assert parked * 0.2**2 > 100  # m²: a dozen cars


def test_shade_beneath_trees_is_deep_and_flecked():
    batch = 8
    layers, flat = torch.zeros(batch, Layer.COUNT, 128, 128), torch.zeros(batch, 1, 128, 128)
    layers[:, Layer.CANOPY] = 80
    land = conditions.dappled(Land(flat.expand(-1, 3, -1, -1) + 1, flat, flat, flat, flat), layers, Dice(0, batch, CPU))
    green = land.rgb[:, 1].flatten(1)
    assert ((green.median(1).values < 0.6) & (green.amax(1) > 0.95)).any()


def test_a_view_marks_what_stands_up():
    batch = 6
    flat, ones = torch.zeros(batch, 1, 392, 392), torch.ones(batch, 1, 1, 1)
    wall_m = flat + 3.0 * (centres(392, 0.2, CPU)[1] > 6)
    rig = mosaics.Rig(2 * ones, 3.2 * ones, 0 * ones, 0 * ones, 0 * ones, ones, 500 * ones, ones)
    land = Land(flat.expand(-1, 3, -1, -1) + 0.5, flat, flat, wall_m, flat)
    upright = mosaics.render(land, torch.zeros(batch, mosaics.FRAMES, 3), rig, Dice(0, batch, CPU)).upright.float()
    assert upright[..., 30:70, 90:130].mean() > 0.6  # beyond the wall; a few views are of a flat world
    assert upright[..., 95:160, 90:130].mean() < 0.01

import math

import cv2
import numpy as np
import pytest
import torch

from crossview_ros.errors import CrossviewError
from crossview_ros.simulation import cover, mosaics
from crossview_ros.simulation.appearance import Land
from crossview_ros.simulation.dice import Dice
from crossview_ros.simulation.rasters import centres
from crossview_ros.simulation.rays import cast
from crossview_ros.simulation.worlds import catalogue, orthophotos
from crossview_ros.simulation.worlds.procedural import STYLES, generate
from crossview_ros.simulation.worlds.world import Layer, Material

CPU = torch.device("cpu")


@pytest.mark.parametrize("kind", STYLES)
def test_a_world_repeats_and_its_first_track_is_on_a_road(kind):
    world = generate(3, kind, 512)
    assert np.array_equal(world.layers, generate(3, kind, 512).layers)
    track = world.tracks[0][(abs(world.tracks[0]) < world.half_m).all(axis=1)]
    materials = world.at(world.layers[Layer.REGION], track) // 32
    assert np.isin(materials, [Material.ASPHALT, Material.DIRT, Material.CONCRETE]).mean() > 0.9


def test_rays_meet_flat_ground_exactly_and_stop_at_a_wall():
    x_m, _ = centres(200, 0.2, CPU)
    wall_m = (x_m > 10).expand(1, 1, 200, 200) * 3.0
    azimuth_rad, slope = torch.tensor([[0, 0, math.pi, 0], [-2 / 7.3, -2 / 15, -2 / 15, 0.5]]).view(2, 1, 1, 1, 4)
    rays = torch.zeros(1, 1, 1, 4).long(), azimuth_rad, slope
    hits = cast(0 * wall_m, wall_m, 20.0, torch.tensor([[[0.0, 0, 2]]]), rays, torch.arange(1, 77) / 4, 64)
    assert hits.x_m.flatten()[:3].tolist() == pytest.approx([7.3, 10.1, -15], abs=0.16)
    assert hits.upright.flatten().tolist() == [False, True, False, False]
    assert hits.missed.flatten().tolist() == [False, False, False, True]


def test_a_rendered_view_shows_a_landmark_where_the_pose_says():
    batch = 12
    x_m, y_m = centres(392, 0.2, CPU)
    rgb = (0.2 + 0.7 * ((x_m - 7).hypot(y_m + 1) < 1)).expand(batch, 3, -1, -1)
    flat, dice = torch.zeros(batch, 1, 392, 392), Dice(0, batch, CPU)
    ones = torch.ones(batch, 1, 1, 1)
    rig = mosaics.Rig(2.5 * ones, 3.2 * ones, 0 * ones, math.pi / 2 * ones, 0 * ones, ones, 500 * ones, 3 * ones)
    trail = torch.tensor([3.0, -4.0, math.pi / 2]).expand(batch, mosaics.FRAMES, 3)
    ground = mosaics.render(Land(rgb, flat, flat, flat, flat), trail, rig, dice).rgb
    rows, columns = np.nonzero((mean := ground.mean((0, 1)).numpy()) > 0.85 * mean.max())
    # The base faces west, so a landmark 4 m east and 3 m north is behind it and to its right.
    assert [(columns.mean() - 111.5) * 0.2, (111.5 - rows.mean()) * 0.2] == pytest.approx([-4, -3], abs=0.3)


def test_cover_shows_the_road_beneath_a_crown_where_the_pose_says():
    layers = torch.zeros(1, Layer.COUNT, 392, 392)
    layers[:, Layer.REGION, 140:160] = Material.ASPHALT * 32  # runs east, from 7.2 to 11.2 m north
    layers[:, Layer.CANOPY] = 50
    shares = cover.around(cover.of_land(layers, torch.zeros(1, 1, 1, 1)), torch.tensor([[0, 2.4, math.pi / 2]]))[0]
    ahead_m = (shares[cover.KINDS.index("paving"), 28].gt(0.5).nonzero() - 27.5) * 0.8
    assert [ahead_m.min(), ahead_m.max()] == pytest.approx([5.2, 8.4], abs=0.01)
    assert shares[cover.KINDS.index("trees")].min() > 0.99


def test_an_orthophoto_gets_its_buildings_raised_and_tracks_on_its_road(tmp_path):
    bgr = np.full((1024, 1024, 3), (60, 130, 70), np.uint8)
    bgr[480:540] = 170
    buildings = np.zeros((1024, 1024), np.uint8)
    buildings[200:300, 200:300] = 255
    cv2.imwrite(str(tmp_path / "a.jpg"), bgr)
    cv2.imwrite(str(tmp_path / "a_buildings.png"), buildings)
    (tmp_path / "a.jgw").write_text("0.1\n0\n0\n-0.1\n0\n0\n")
    (tile,) = orthophotos.find_tiles(tmp_path, 512)
    world = orthophotos.raise_world(tile, 0, 512)
    assert world.layers[Layer.SOLID, 125, 125] >= 30
    assert world.layers[Layer.SOLID, 255, 125] == 0
    assert abs(world.tracks[0][:, 1]).max() < 3.5


def test_unseen_worlds_share_nothing_with_training(tmp_path):
    for name in "abcdefghijklmnop":
        cv2.imwrite(str(tmp_path / f"{name}.jpg"), np.zeros((64, 64, 3), np.uint8))
        (tmp_path / f"{name}.jgw").write_text("0.2")
    seen, unseen = (catalogue.plan(100, 0, tmp_path, flag) for flag in (False, True))
    for key in (lambda plan: plan.seed, lambda plan: plan.tile and plan.tile.path):
        assert not set(filter(None, map(key, seen))) & set(map(key, unseen))


def test_a_folder_without_orthophotos_says_what_it_needs(tmp_path):
    with pytest.raises(CrossviewError, match=r"NAME\.jgw"):
        orthophotos.find_tiles(tmp_path, 512)

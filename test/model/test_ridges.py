import math

import numpy as np
import pytest
import torch

from crossview_ros.model.branch import FINE_WIDTH, Picture
from crossview_ros.model.correlation import correlate, halving
from crossview_ros.model.layout import FINE_M
from crossview_ros.model.ridges import RIDGE_HARMONICS, RidgeStage, thin_structure
from crossview_ros.simulation.dice import Dice
from crossview_ros.simulation.rasters import centres

CPU = torch.device("cpu")


def road(size, x=0.0, y=0.0, yaw_rad=0.0):
    """Asphalt with two lines of paint and a stop line, seen from a pose."""
    ahead, left = centres(size, 0.2, CPU)
    cos, sin = math.cos(yaw_rad), math.sin(yaw_rad)
    east, north = x + cos * ahead - sin * left, y + sin * ahead + cos * left
    lines = (north - 1.5).abs().minimum((north + 2.1).abs()).minimum((east - 3).abs() + (north < -2.1))
    return (0.4 + 0.4 * (1 - lines / 0.25).relu()).expand(1, 3, -1, -1)


def dappled(rgb):
    dice, size = Dice(0, 1, CPU), rgb.shape[-1]
    return rgb * torch.where(2 * dice.noise(size, 30) + dice.noise(size, 2) > 0, 0.35, 1.0)


def paint(rgb):
    return torch.complex(*thin_structure(rgb))[0, 0]


@torch.no_grad()
def scores(ground, aerial, yaws_rad, sectors=1):
    stage = RidgeStage()
    ground, aerial = (
        (Picture(rgb, rgb[:, :1] > 0, torch.ones_like(rgb[:, :1]), None), torch.zeros(1, FINE_WIDTH, side, side))
        for rgb, side in ((ground, ground.shape[-1] // 2), (aerial, aerial.shape[-1] // 2))
    )
    features = stage.encode_ground(*ground).features[None], stage.encode_map(*aerial)[..., 4:-4, 4:-4]
    return correlate(*features, yaws_rad[None], sectors, harmonics=RIDGE_HARMONICS)[0, 0]


@pytest.mark.parametrize("yaw_deg", [0, 10, 35, 90, 124])
def test_a_line_gives_twice_its_direction(yaw_deg):
    east, north = centres(64, 0.2, CPU)
    aside_m = north * math.cos(math.radians(yaw_deg)) - east * math.sin(math.radians(yaw_deg))
    found = paint((0.4 + 0.4 * (1 - aside_m.abs() / 0.25).relu()).expand(1, 3, -1, -1))[8:-8, 8:-8].sum()
    assert np.angle(complex(found) * np.exp(-2j * math.radians(yaw_deg))) == pytest.approx(0, abs=0.2)  # 6°


def test_paint_is_as_plain_in_shade_and_a_shadows_edge_is_no_paint():
    lit = paint(road(96)).abs()
    assert paint(0.35 * road(96)).abs().sum() > 0.85 * lit.sum()
    edge = torch.where(centres(96, 0.2, CPU)[0] > 0, 0.15, 0.5).expand(1, 3, 96, 96)
    assert paint(edge).abs().max() < 0.02 * lit.max()


def test_paint_under_dappled_shade_gives_the_pose_at_any_heading():
    yaws_rad = torch.arange(176) * math.tau / 176
    found = scores(dappled(road(128, 1.2, -0.8, float(yaws_rad[57]))), road(184), yaws_rad[:44], sectors=4)
    yaw, row, column = np.unravel_index(int(found.argmax()), found.shape)
    assert [yaw, (column - 10) * FINE_M, (10 - row) * FINE_M] == pytest.approx([57, 1.2, -0.8], abs=0.01)


def test_without_lines_in_either_view_no_pose_is_favoured():
    bare, yaws_rad = torch.full((1, 3, 184, 184), 0.4), torch.zeros(1)
    assert scores(bare[..., :128, :128], road(184), yaws_rad).abs().max() < 1e-3
    assert scores(road(128), bare, yaws_rad).std() < 1e-3


@pytest.mark.parametrize("wraps", [False, True])
def test_halving_interpolates_a_smooth_curve(wraps):
    curve = (torch.arange(48 - (not wraps)) * math.tau / 48).cos()
    torch.testing.assert_close(halving(24, wraps, CPU) @ curve[::2], curve, atol=1e-3 if wraps else 1e-2, rtol=0)

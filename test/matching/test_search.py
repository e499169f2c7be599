import math

import pytest
import torch

from crossview_ros.matching.search import search
from crossview_ros.model.layout import CELL_M
from crossview_ros.model.network import GroundFeatures, MapFeatures


def found_beside_a_line(rival_score):
    """The robot sees a line 1.5 cells to its left. The map's line runs east, so it is in one lane or the other."""
    ground, aerial = torch.zeros(1, 2, 8, 8), torch.zeros(1, 2, 20, 20)
    ground[0, 0, 2], aerial[0, 0, 9] = 0.5, 6.0
    ground[0, 1, 5], aerial[0, 1, 6] = 0.5, (rival_score - 24) / 4  # a second line that only counts facing west
    features = GroundFeatures(ground, None, None, None), MapFeatures(None, aerial, None)
    prior = torch.tensor([0, 0.5 * CELL_M, 4, 0, 0])
    return search(None, *features, torch.tensor([0, math.pi]), prior, torch.tensor(1.0), refine=False)


def test_a_clear_heading_gives_its_own_lane_and_a_covariance_along_the_road():
    found = found_beside_a_line(rival_score=12)
    assert found.pose.tolist() == pytest.approx([0, -CELL_M, 0], abs=0.01)
    assert found.covariance[0, 0] > 4
    assert found.covariance.diagonal()[1:].max() < 0.01


def test_an_equal_rival_heading_gives_the_middle_of_the_road_and_says_so():
    found = found_beside_a_line(rival_score=24)
    assert found.pose[1] == pytest.approx(0.5 * CELL_M, abs=0.01)
    assert found.covariance[1, 1].sqrt() == pytest.approx(1.5 * CELL_M, abs=0.01)
    assert found.covariance[2, 2].sqrt() > 2

import math

import pytest
import torch

from crossview_ros.matching.search import search
from crossview_ros.model.layout import CELL_M, YAW_STEPS
from crossview_ros.model.network import GroundFeatures, MapFeatures


def found_beside_a_line(rival_score, given=0.0):
    """The robot sees a line 1.5 cells to its left. The map's line runs east, so it is in one lane or the other."""
    ground, aerial = torch.zeros(1, 8, 40, 40), torch.zeros(1, 8, 52, 52)
    ground[0, 0, 18, 4:36], aerial[0, 0, 25] = 1 / 8, 12.0
    ground[0, 1, 21, 4:36], aerial[0, 1, 22] = 1 / 8, (rival_score - 48) / 4  # a second line counts only facing west
    features = GroundFeatures(ground, None, None, None), MapFeatures(torch.zeros(0), aerial, None)
    prior, yaws_rad = torch.tensor([0, 0.5 * CELL_M, 4, 0, 0]), (torch.arange(YAW_STEPS) - 22) * math.tau / YAW_STEPS
    return search(None, *features, yaws_rad, prior, torch.ones(2), torch.zeros(YAW_STEPS, 1) + given, refine=False)


def test_a_clear_heading_gives_its_own_lane_and_a_covariance_along_the_road():
    found = found_beside_a_line(rival_score=24)
    assert found.pose.tolist() == pytest.approx([0, -CELL_M, 0], abs=0.01)
    assert found.covariance[0, 0] > 4
    assert found.covariance.diagonal()[1:].max() < 0.01


def test_a_close_rival_heading_draws_the_position_towards_its_lane_and_says_so():
    found = found_beside_a_line(rival_score=47)
    share = 1 / (1 + math.e)
    assert found.pose.tolist() == pytest.approx([0, (3 * share - 1) * CELL_M, 0], abs=0.02)
    assert found.covariance[1, 1] == pytest.approx(share * (1 - share) * (3 * CELL_M) ** 2, rel=0.03)
    assert found.covariance[2, 2] == pytest.approx(share * math.pi**2, rel=0.03)


def test_given_scores_settle_a_tie_between_headings():
    facing_east = 24.0 * (torch.arange(YAW_STEPS) < 44)[:, None]
    found, clear = found_beside_a_line(rival_score=48, given=facing_east), found_beside_a_line(rival_score=24)
    torch.testing.assert_close((found.pose, found.covariance), (clear.pose, clear.covariance), atol=0.01, rtol=0.01)


def test_a_faint_peak_along_the_road_counts_for_less_than_the_lane():
    ground, aerial = torch.zeros(1, 8, 8, 8), torch.zeros(1, 8, 38, 38)
    ground[0, 0, 4, 4] = 1
    steps_m = (torch.arange(38) - 19) * CELL_M
    aerial[0, 0] = 30 - 0.5 * ((steps_m - 2) / 1.5) ** 2 - 0.5 * (steps_m[:, None] / 0.8) ** 2
    features = GroundFeatures(ground, None, None, None), MapFeatures(torch.zeros(0), aerial, None)
    prior = torch.tensor([0, 0, 99.0, 0, 0])
    found = search(None, *features, torch.zeros(1), prior, torch.ones(2), torch.zeros(1, 1), refine=False)
    assert found.pose[0] == pytest.approx(2, abs=0.1)
    taken = (1 - 1 / 2.5) / (1.5**2 + CELL_M**2 / 3)  # from the peak's precision, as stations a cell apart see it
    expected_m = [(1 / 1.5**2 - taken) ** -0.5, 0.8]
    assert found.covariance.diagonal()[:2].sqrt().tolist() == pytest.approx(expected_m, rel=0.02)


def test_the_heading_bound_holds_a_rival_with_an_eighth_of_the_mass():
    assert 1.96 * found_beside_a_line(rival_score=46).covariance[2, 2].sqrt() == pytest.approx(math.pi, rel=0.01)


@pytest.mark.parametrize("yaws", [5, 43, 2 * YAW_STEPS])
def test_the_fine_stage_picks_the_lane_between_the_coarse_cells(yaws):
    """The coarse stage knows the heading, and likes the whole road. A line lies 1.2 m north of where it is seen."""
    cells, aerial_cells = torch.zeros(1, 8, 20, 20), torch.zeros(1, 8, 32, 32)
    cells[0, 0, 9:11, 16], aerial_cells[0, 0, 10:22, 19:] = 2, 1
    ridges, aerial_ridges = torch.zeros(1, 6, 40, 40), torch.zeros(1, 6, 64, 64)
    ridges[0, 2, 15, 6:34], aerial_ridges[0, 2, 24] = 1, 1
    ground = GroundFeatures(cells, None, None, None, ridges)
    aerial = MapFeatures(torch.zeros(0), aerial_cells, None, aerial_ridges)
    yaws_rad, prior = (torch.arange(yaws) - yaws // 2) * math.pi / YAW_STEPS, torch.tensor([0, 0, 3.0, 0, 0])
    found = search(None, ground, aerial, yaws_rad, prior, torch.tensor([3.0, 1, 1]), torch.zeros(yaws, 1), refine=False)
    assert found.log_ratio.shape == (yaws, 25, 25)
    assert found.pose[1:].tolist() == pytest.approx([1.2, 0], abs=0.03)


def test_cautious_scores_keep_the_lane_and_the_evidence_and_soften_the_dashes():
    ground, aerial = torch.zeros(1, 8, 8, 8), torch.zeros(1, 8, 38, 38)
    ground[0, 0, 4, 4], aerial[0, 0, 19] = 1, 15 + 3 * (torch.arange(38) * math.tau / 12).cos()
    features = GroundFeatures(ground, None, None, None), MapFeatures(torch.zeros(0), aerial, None)
    inputs = torch.zeros(1), torch.tensor([0, 0, 4.0, 0, 0]), torch.ones(3), torch.zeros(1, 1)
    plain, cautious = (search(None, *features, *inputs, False, flag) for flag in (False, True))
    assert cautious.log_ratio[0, 15].std() < 0.5 * plain.log_ratio[0, 15].std()
    torch.testing.assert_close(cautious.log_ratio.diff(dim=1), plain.log_ratio.diff(dim=1), atol=0.01, rtol=0)
    torch.testing.assert_close(cautious[1:], plain[1:])

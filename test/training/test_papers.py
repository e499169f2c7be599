import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from small_dataset import SmallDataset, tiny_recipe

from crossview_ros.errors import CrossviewError
from crossview_ros.geometry.grid import Grid
from crossview_ros.geometry.poses import Pose2
from crossview_ros.matching.interface import Query, SearchWindow
from crossview_ros.matching.loading import load_matcher
from crossview_ros.matching.papers_scores import Belief, to_match
from crossview_ros.model.papers.cross_attention import CrossAttention
from crossview_ros.model.papers.two_views import Design
from crossview_ros.model.pose_query import PoseQuery
from crossview_ros.settings.ground import GroundSettings
from crossview_ros.settings.model import ModelSettings
from crossview_ros.training.evaluation import Exam, answers_on
from crossview_ros.training.papers.regression import RegressionRecipe
from crossview_ros.training.pose_graph import optimize
from crossview_ros.training.scoring import figures
from crossview_ros.training.trainer import Run, train


def fitted(recipe, steps, out, data):
    train(recipe, Run(out, steps, 0, {}, mixed_precision=False))
    return figures(list(answers_on(data, recipe.weights(), ModelSettings(), Exam())))


def test_cross_attention_has_the_published_size():
    with torch.device("meta"):
        count = sum(parameter.numel() for parameter in CrossAttention(Design()).parameters())
    assert count == pytest.approx(27.1e6, rel=0.02)


@pytest.mark.parametrize(("name", "steps"), [("cross-attention", 100), ("unconstrained", 300)])
def test_a_cross_view_recipe_fits_a_small_set(tmp_path, name, steps):
    data = SmallDataset(3)
    if name == "unconstrained":
        data.samples = [replace(each, prior=replace(each.prior, yaw_range_rad=math.pi)) for each in data.samples]
    found = fitted(tiny_recipe(name, data), steps, tmp_path, data)
    assert found["mean_m"] < found["prior_mean_m"] / 4
    assert found["yaw_mean_deg"] < 15
    assert load_matcher(ModelSettings(weights=str(tmp_path))).needs_heading == (name == "cross-attention")


@pytest.mark.parametrize(("name", "limit_m"), [("cross-attention", 9.0), ("unconstrained", 1.5)])
def test_a_network_that_knows_nothing_answers_near_the_prior(name, limit_m):
    """The likeliest of its nearly equal cells may lie anywhere. Those of `cross-attention` are 8 m wide here."""
    data = SmallDataset(6)
    for answer in answers_on(data, tiny_recipe(name, data).weights(), ModelSettings(), Exam()):
        offset = answer.prior.inverse() @ answer.pose
        assert math.hypot(offset.x, offset.y) < limit_m
        assert abs(offset.yaw_rad) < math.radians(10.01)


@pytest.mark.parametrize("name", ["ad-posenet", "ad-mapnet"])
def test_a_regressor_fits_a_small_set_and_is_no_matcher(tmp_path, name):
    data = SmallDataset()
    recipe = RegressionRecipe(name, data, True, GroundSettings(), 4, 0, torch.device("cpu"))
    found = fitted(recipe, 80, tmp_path, data)
    assert found["mean_m"] < 2  # the poses are tens of metres apart
    assert found["yaw_mean_deg"] < 5
    assert found["optimized_mean_m"] < 2
    absolute, relative = recipe.model.loss_weights.detach() != -3
    assert absolute.all()
    assert relative.all() == (name == "ad-mapnet")
    with pytest.raises(CrossviewError, match="crossview evaluate"):
        load_matcher(ModelSettings(weights=str(tmp_path)))


def test_a_pose_of_high_variance_gives_way_to_odometry():
    truth = [Pose2(0, 2.0 * i, math.pi / 2) for i in range(5)]
    measured = [*truth[:2], Pose2(20, 4, math.pi / 2), *truth[3:]]
    covariances = np.array([np.eye(3)] * 5)
    assert optimize(measured, covariances, truth)[2].x == pytest.approx(4, abs=0.1)
    covariances[2, 0, 0] = 400
    assert optimize(measured, covariances, truth)[2].x == pytest.approx(0, abs=0.02)


def test_the_query_score_is_continuous_across_patch_borders():
    torch.manual_seed(0)
    query, tokens = PoseQuery(8), 10 * torch.randn(1, 8, 4, 4)
    along = torch.linspace(-0.5, 3.5, 4001)
    scores = query(tokens, torch.randn(1, 8), torch.stack([along, 3 - along], -1)[None], 0 * along[None])[0]
    assert scores.diff().abs().max() < 0.005 * (scores.max() - scores.min())


def test_a_belief_about_the_camera_becomes_scores_for_the_robot():
    """The camera is 2 m ahead of the base and looks left. It is believed to be 5 m east and 3 m north, facing west."""
    log_probability = np.full((8, 16, 16), -30.0)
    log_probability[4, 6, 10] = 0.0
    belief = Belief(log_probability, Grid.around(0, 0, 2.0, 16), Pose2(100, 200), 12.0)
    base_T_camera, expected = Pose2(2, 0, math.pi / 2), Pose2(105, 201, math.pi / 2)
    query = Query(0, None, SearchWindow(Pose2(100, 198, math.pi / 2), 12.0, 0.5))
    match = to_match(query, belief, base_T_camera, expected, usable=True)
    scores = match.scores
    yaw, row, column = np.unravel_index(scores.log_ratio.argmax(), scores.log_ratio.shape)
    assert [scores.grid.xs[column], scores.grid.ys[row]] == pytest.approx(expected.xy, abs=0.4)
    assert scores.yaws_rad[yaw] == pytest.approx(expected.yaw_rad)
    assert match.accepted
    elsewhere = replace(query, window=replace(query.window, radius_m=2.0))
    assert not to_match(elsewhere, belief, base_T_camera, expected, usable=True).accepted

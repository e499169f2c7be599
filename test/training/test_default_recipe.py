import math
from types import SimpleNamespace

import numpy as np
import torch
from small_dataset import SmallDataset

from crossview_ros.geometry.grid import Grid
from crossview_ros.geometry.poses import Pose2
from crossview_ros.ground.view import GroundView
from crossview_ros.matching.interface import Query, SearchWindow
from crossview_ros.matching.loading import load_matcher
from crossview_ros.model.layout import BLOCK_PX, PIXEL_M
from crossview_ros.model.network import Architecture
from crossview_ros.settings.model import ModelSettings
from crossview_ros.simulation.rasters import to_bytes
from crossview_ros.training.default.pairs import Pairs
from crossview_ros.training.default.recipe import DefaultRecipe, Plan
from crossview_ros.training.default.setup import starting_point
from crossview_ros.training.default.trials import Trial
from crossview_ros.training.trainer import Run, train

VIEWS, STEPS = 2, 36
WINDOW = SearchWindow(Pose2(), 14.0, math.pi)  # the widest that one block of imagery serves


def trial(views, index):
    view = GroundView(to_bytes(views.ground[index]), views.range_m[index, 0].numpy(), views.movable[index, 0].numpy())
    rgba = to_bytes(torch.cat([views.aerial[index], views.imaged[index]]))
    truth = Pose2(*views.pose[index].tolist())
    return Trial(Query(index, view, WINDOW), truth, True, rgba, Grid.around(0, 0, PIXEL_M, BLOCK_PX))


def test_the_default_recipe_fits_a_small_set(tmp_path):
    """The photos have nothing in common with their maps, so only learning can place them."""
    views = Pairs(SmallDataset(), range(4), torch.device("cpu")).draw(VIEWS, seed=0)
    encoder, network, _ = starting_point(
        ModelSettings(device="cpu"), Architecture(taps=(1,), layers=1, fine_stage=True), 0
    )
    plan = Plan(batch_size=1, cached=VIEWS, reuse=STEPS, learning_rate=6e-3)
    recipe = DefaultRecipe(encoder, network, SimpleNamespace(draw=lambda *_: views), plan, 0)
    train(recipe, Run(tmp_path, STEPS, 0, {}, mixed_precision=False))

    matcher = load_matcher(ModelSettings(weights=str(tmp_path), precision="fp32"))
    trials = [trial(views, index) for index in range(VIEWS)]
    errors = np.array([each.error(each.bind(matcher).match(each.query).map_T_base) for each in trials])
    assert min(np.linalg.norm(each.truth.xy) for each in trials) > 12  # the error of the prior
    assert np.hypot(*errors.T[:2]).max() < 2
    assert np.degrees(abs(errors[:, 2])).max() < 10

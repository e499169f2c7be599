"""Weights and checkpoints from before the fine stage."""

import json
import math
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from small_dataset import SmallDataset

from crossview_ros.geometry.grid import Grid
from crossview_ros.geometry.poses import Pose2
from crossview_ros.geometry.resampling import resample
from crossview_ros.ground.view import VIEW_GRID, GroundView
from crossview_ros.matching.interface import Query, SearchWindow
from crossview_ros.matching.loading import load_matcher
from crossview_ros.model.network import Architecture, Network
from crossview_ros.model.weights import load_weights
from crossview_ros.settings.model import ModelSettings
from crossview_ros.training.default.pairs import Pairs
from crossview_ros.training.default.recipe import DefaultRecipe, Plan
from crossview_ros.training.default.setup import starting_point
from crossview_ros.training.default.trials import Trial
from crossview_ros.training.trainer import Run, train


def answer(folder, yaw_range_rad):
    """East, north, yaw, their sigmas and the probability, from a format 1 file of seeded weights."""
    rng = np.random.default_rng(0)
    shapes = {name: each.shape for name, each in Network(Architecture(taps=(1,), layers=1)).state_dict().items()}
    tensors = {}
    for name, shape in sorted(shapes.items(), reverse=True):  # both views get the same branch, so that they match
        values = rng.standard_normal(shape) / math.sqrt(math.prod(shape[1:])) * (0.1 if len(shape) == 1 else 1)
        values += name.endswith("weight") and len(shape) == 1
        tensors[name] = tensors.get(name.replace("aerial.", "ground."), torch.from_numpy(values).half()).clone()
    tensors["log_scales"] = torch.tensor([0.8, 0.4]).half()
    architecture = {"taps": [1], "layers": 1, "cross_attention": True, "dropout": True}
    calibration = {"temperature": 1.3, "floor_m": 0.1, "floor_rad": 0.005, "evidence_slope": 0.1, "evidence_offset": 0}
    header = {"version": 1, "recipe": "default", "config": {"architecture": architecture, "calibration": calibration}}
    save_file(tensors, folder / "weights.safetensors", {"crossview": json.dumps(header)})

    grid, truth = Grid.around(0, 0, 0.2, 392), Pose2(2.3, -1.1, 0.1)
    rgb = cv2.resize(rng.integers(30, 220, (28, 28, 3), np.uint8), (392, 392), interpolation=cv2.INTER_NEAREST)
    range_m = np.hypot(VIEW_GRID.xs, VIEW_GRID.ys[:, None]).astype(np.float32)
    view = GroundView(resample(rgb, grid, VIEW_GRID, truth), range_m, np.zeros_like(range_m))
    rgba = np.dstack([rgb, np.full((392, 392), 255, np.uint8)])
    trial = Trial(Query(0, view, SearchWindow(Pose2(), 8.0, yaw_range_rad)), truth, True, rgba, grid)
    matcher = load_matcher(ModelSettings(weights=str(folder), device="cpu", precision="fp32"))
    match = trial.bind(matcher).match(trial.query)
    return [*match.map_T_base.xy, match.map_T_base.yaw_rad, *np.sqrt(match.covariance.diagonal()), match.probability]


@pytest.mark.parametrize(
    ("yaw_range_rad", "then"),
    [
        (0.3, [2.2933, -0.9463, 0.1021, 0.1, 0.1001, 0.0051, 1.0]),
        (3.15, [2.2933, -0.9463, 0.1021, 0.1, 0.1001, 0.0051, 1.0]),
    ],
)
def test_weights_give_the_poses_that_they_gave(tmp_path, yaw_range_rad, then):
    assert answer(tmp_path, yaw_range_rad) == pytest.approx(then, abs=0.01)


def test_a_run_without_the_fine_stage_resumes_without_it(tmp_path):
    views = Pairs(SmallDataset(), range(2), torch.device("cpu")).draw(1, seed=0)

    def trained(fine_stage):
        architecture = Architecture(taps=(1,), layers=1, fine_stage=fine_stage)
        encoder, network, _ = starting_point(ModelSettings(device="cpu"), architecture, 0)
        plan = Plan(batch_size=1, cached=1, asam_rho=0)
        recipe = DefaultRecipe(encoder, network, SimpleNamespace(draw=lambda *_: views), plan, 0)
        train(recipe, Run(tmp_path, 2, 0, {}, mixed_precision=False))
        return load_weights(tmp_path)

    before = trained(fine_stage=False)
    torch.save(torch.load(tmp_path / "checkpoint.pt") | {"version": 1, "step": 1}, tmp_path / "checkpoint.pt")
    after = trained(fine_stage=True)
    assert after.tensors.keys() == before.tensors.keys()
    assert not after.config["architecture"]["fine_stage"]
    assert not torch.equal(after.tensors["log_scales"], before.tensors["log_scales"])

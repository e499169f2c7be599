"""Putting the default recipe together."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

import torch

from crossview_ros.matching.default import unpack
from crossview_ros.matching.uncertainty import Calibration
from crossview_ros.model.encoder import Encoder
from crossview_ros.model.hardware import pick_device
from crossview_ros.model.network import Architecture, Network
from crossview_ros.model.ridges import RidgeStage
from crossview_ros.model.weights import Weights
from crossview_ros.settings.model import ModelSettings
from crossview_ros.simulation.atlas import Atlas
from crossview_ros.training.datasets.sample import Dataset
from crossview_ros.training.default.calibration import calibrate
from crossview_ros.training.default.pairs import Pairs
from crossview_ros.training.default.recipe import DefaultRecipe, Plan

FINE_TUNING_RATE = 5e-4
_CALIBRATION_SHARE = 0.05
_LEAST_TO_CALIBRATE = 20  # photos


@dataclass(frozen=True)
class Simulation:
    worlds: int = 40  # 16 MB each, on the training device
    orthophotos: Path | None = None
    calibration_views: int = 200


def with_fine_stage(weights: Weights, seed: int) -> Weights:
    """Weights that have none get an untrained one."""
    torch.manual_seed(seed)
    config = weights.config | {"architecture": weights.config["architecture"] | {"fine_stage": True}}
    return replace(weights, config=config, tensors=RidgeStage().state_dict(prefix="ridge_stage.") | weights.tensors)


def starting_point(
    settings: ModelSettings, start: Architecture | Weights, seed: int
) -> tuple[Encoder, Network, Calibration]:
    """A new network or a trained one, on the training device."""
    torch.manual_seed(seed)
    if isinstance(start, Weights):
        encoder, network, calibration = unpack(start, settings.encoder)
    else:
        network, encoder, calibration = Network(start), Encoder(start.taps, settings.encoder), Calibration()
    device = pick_device(settings)
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return encoder.to(device), network, calibration


def simulated_recipe(
    settings: ModelSettings, start: Architecture | Weights, plan: Plan, simulation: Simulation, seed: int
) -> DefaultRecipe:
    device = pick_device(settings)
    encoder, network, calibration = starting_point(settings, start, seed)

    def on_unseen_scenes(weights: Weights) -> Calibration:
        if not simulation.calibration_views:
            return calibration
        unseen = Atlas(max(simulation.worlds // 8, 2), seed, device, simulation.orthophotos, unseen=True)
        return calibrate(weights, settings, unseen, simulation.calibration_views)

    atlas = Atlas(simulation.worlds, seed, device, simulation.orthophotos)
    return DefaultRecipe(encoder, network, atlas, plan, seed, on_unseen_scenes)


def dataset_recipe(
    settings: ModelSettings, start: Architecture | Weights, plan: Plan, data: Dataset, calibration_views: int, seed: int
) -> DefaultRecipe:
    """The end of the training split is kept for calibration, if it is large enough to calibrate on."""
    device = pick_device(settings)
    encoder, network, calibration = starting_point(settings, start, seed)
    kept = round(_CALIBRATION_SHARE * len(data))
    if kept < _LEAST_TO_CALIBRATE or not calibration_views:
        return DefaultRecipe(encoder, network, Pairs(data, range(len(data)), device), plan, seed, lambda _: calibration)
    training, unseen = (Pairs(data, part, device) for part in (range(len(data))[:-kept], range(len(data))[-kept:]))
    return DefaultRecipe(
        encoder, network, training, plan, seed, lambda weights: calibrate(weights, settings, unseen, calibration_views)
    )

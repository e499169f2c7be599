"""Putting the default recipe together for simulated data."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import torch

from crossview_ros.matching.uncertainty import Calibration
from crossview_ros.model.encoder import Encoder
from crossview_ros.model.hardware import pick_device
from crossview_ros.model.network import Architecture, Network
from crossview_ros.model.weights import Weights
from crossview_ros.settings.model import ModelSettings
from crossview_ros.simulation.atlas import Atlas
from crossview_ros.training.default.calibration import calibrate
from crossview_ros.training.default.recipe import DefaultRecipe, Plan


@dataclass(frozen=True)
class Simulation:
    worlds: int = 40  # 16 MB each, on the training device
    orthophotos: Path | None = None
    calibration_views: int = 200


def simulated_recipe(
    settings: ModelSettings, architecture: Architecture, plan: Plan, simulation: Simulation, seed: int
) -> DefaultRecipe:
    device = pick_device(settings)
    torch.manual_seed(seed)
    network = Network(architecture).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def on_unseen_scenes(weights: Weights) -> Calibration:
        if not simulation.calibration_views:
            return Calibration()
        unseen = Atlas(max(simulation.worlds // 8, 2), seed, device, simulation.orthophotos, unseen=True)
        return calibrate(weights, settings, unseen, simulation.calibration_views)

    atlas = Atlas(simulation.worlds, seed, device, simulation.orthophotos)
    return DefaultRecipe(
        Encoder(architecture.taps, settings.encoder).to(device), network, atlas, plan, seed, on_unseen_scenes
    )

"""Training the default network on views whose encoder features are computed once and used several times."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map

from crossview_ros.matching.default import pack
from crossview_ros.matching.uncertainty import Calibration
from crossview_ros.model.encoder import Encoder
from crossview_ros.model.hardware import pick_dtype
from crossview_ros.model.network import Network, ground_picture, map_picture
from crossview_ros.model.weights import Weights
from crossview_ros.settings.model import ModelSettings
from crossview_ros.simulation.atlas import Views
from crossview_ros.training.default.losses import MISMATCHED_SHARE, Examples, Luck, losses
from crossview_ros.training.muon import Muon

_FINE_STAGE_RATES = 5  # times the rest's learning rate: it is small, and may be new to a trained network


class ViewSource(Protocol):
    def draw(self, batch: int, seed: int, mismatched: int = 0) -> Views: ...


@dataclass(frozen=True)
class Plan:
    batch_size: int = 32
    cached: int = 10  # views that are rendered and encoded at a time, for each slot of the batch
    reuse: int = 2  # how often each is trained on
    learning_rate: float = 2e-3
    asam_rho: float = 0.5
    tune_encoder: bool = False


class DefaultRecipe:
    def __init__(
        self,
        encoder: Encoder,
        network: Network,
        source: ViewSource,
        plan: Plan,
        seed: int,
        calibrate: Callable[[Weights], Calibration] = lambda _: Calibration(),
    ) -> None:
        self._encoder, self._network = encoder.requires_grad_(plan.tune_encoder), network
        self._source, self._plan, self._seed, self._calibrate = source, plan, seed, calibrate
        self.model: nn.Module = nn.ModuleList([network, encoder]) if plan.tune_encoder else network
        self.batch_size, self.asam_rho = plan.batch_size, plan.asam_rho
        self._round = -1
        self._cache: Examples | None = None

    def optimizer(self) -> torch.optim.Optimizer:
        rate, own = self._plan.learning_rate, dict(self._network.named_parameters())
        fine = {name: own.pop(name) for name in list(own) if name.startswith("ridge_stage.")}
        groups = [
            *_groups(own, rate),
            {"params": [each for each in self._encoder.parameters() if each.requires_grad], "lr": rate / 100},
            *(_groups(fine, _FINE_STAGE_RATES * rate) if fine else ()),
        ]
        return Muon(groups, rate, betas=(0.9, 0.98))

    def batch(self, step: int, slots: range) -> tuple[Examples, Luck]:
        plan = self._plan
        if self._round != (wanted := step // (plan.cached * plan.reuse)):
            self._cache = None  # make room first
            parts = [self._render(wanted, slot) for slot in slots]
            self._round, self._cache = wanted, tree_map(lambda *each: torch.cat(each), *parts)
        assert self._cache is not None
        epoch, place = divmod(step, plan.cached)
        orders = (np.random.default_rng([self._seed, 1, epoch, slot]).permutation(plan.cached) for slot in slots)
        device = self._cache.pose.device
        rows = torch.tensor([index * plan.cached + order[place] for index, order in enumerate(orders)])
        rows = rows.to(device, non_blocking=True)
        luck = Luck.draw([np.random.default_rng([self._seed, 2, step, slot]) for slot in slots], device)
        return tree_map(lambda tensor: tensor[rows], self._cache), luck

    def losses(self, batch: tuple[Examples, Luck]) -> dict[str, Tensor]:
        examples, luck = batch
        if self._plan.tune_encoder:
            aerial, ground = (view._replace(patches=self._encoder(view.rgb, view.known)) for view in examples[:2])
            examples = examples._replace(aerial=aerial, ground=ground)
        return losses(self._network, examples, luck)

    def weights(self) -> Weights:
        tuned = self._encoder if self._plan.tune_encoder else None
        return pack(self._network, self._calibrate(pack(self._network, Calibration(), tuned)), tuned)

    @torch.no_grad()
    def _render(self, round_: int, slot: int) -> Examples:
        seed = int(np.random.default_rng([self._seed, 0, round_, slot]).integers(2**60))
        return encoded(
            self._encoder, self._source.draw(self._plan.cached, seed, round(self._plan.cached * MISMATCHED_SHARE))
        )


def _groups(parameters: dict[str, nn.Parameter], rate: float) -> list[dict]:
    matrices = {name: each for name, each in parameters.items() if each.ndim > 1 and name.endswith("weight")}
    others = [each for name, each in parameters.items() if name not in matrices]
    return [
        {"params": list(matrices.values()), "lr": rate, "weight_decay": 0.05, "orthogonal": True},
        {"params": others, "lr": rate, "weight_decay": 0.0},
    ]


def encoded(encoder: Encoder, views: Views) -> Examples:
    dtype = pick_dtype(ModelSettings(), device := views.pose.device)
    with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
        aerial = map_picture(encoder, views.aerial, views.imaged)
        ground = ground_picture(encoder, views.ground, views.range_m)
    aerial, ground = (picture._replace(patches=picture.patches.bfloat16()) for picture in (aerial, ground))
    return Examples(aerial, ground, views.movable, views.pose, views.matched, views.cover)

"""The recipes by name, and how each is put together with a data set."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

from crossview_ros.errors import CrossviewError
from crossview_ros.matching.default import RECIPE
from crossview_ros.matching.papers import NETWORKS
from crossview_ros.model.hardware import pick_device
from crossview_ros.model.network import Architecture
from crossview_ros.model.weights import Weights, load_weights
from crossview_ros.settings import Settings
from crossview_ros.training.datasets.opening import SIMULATED, open_dataset
from crossview_ros.training.default.recipe import Plan
from crossview_ros.training.default.setup import (
    FINE_TUNING_RATE,
    Simulation,
    dataset_recipe,
    simulated_recipe,
    with_fine_stage,
)
from crossview_ros.training.papers.cross_view import CrossViewRecipe, design_for
from crossview_ros.training.papers.regression import RegressionRecipe
from crossview_ros.training.trainer import Recipe


@dataclass(frozen=True)
class Needs:
    """The variants are taken where a data set has them."""

    batch_size: int = 8
    training_variants: tuple[str, ...] = ()
    test_variants: tuple[str, ...] = ()


RECIPES = {
    RECIPE: Needs(),
    "cross-attention": Needs(4, ("known-heading",), ("known-heading",)),
    "unconstrained": Needs(8, ("panorama",)),
    "ad-posenet": Needs(8, ("one-site",), ("one-site",)),
    "ad-mapnet": Needs(8, ("one-site",), ("one-site",)),
}


@dataclass(frozen=True)
class Choices:
    """What `crossview train` was told. A resumed run must repeat it."""

    recipe: str
    data: str
    variants: tuple[str, ...]
    batch: int
    without: tuple[str, ...]
    small: bool
    tune_encoder: bool
    start_from: str | None
    cached: int
    worlds: int
    orthophotos: Path | None
    calibration_views: int

    def __post_init__(self) -> None:
        is_default = self.recipe == RECIPE
        ablated = bool(set(self.without) - {"asam"})
        refusals = {
            "--small is for the papers' recipes": is_default and self.small,
            "--tune-encoder and --start-from are for the default recipe; the papers' always train their encoders": (
                not is_default and (self.tune_encoder or self.start_from is not None)
            ),
            "--without cross-attention, dropout and fine-stage are for the default recipe, trained from nothing": (
                ablated and (not is_default or self.start_from is not None)
            ),
            "--orthophotos serves only the default recipe on simulated data with no --variant": (
                self.orthophotos is not None and not self.uses_atlas
            ),
        }
        for problem, applies in refusals.items():
            if applies:
                raise CrossviewError(problem)

    @property
    def uses_atlas(self) -> bool:
        return self.recipe == RECIPE and self.data == SIMULATED and not self.variants


def build_recipe(choices: Choices, settings: Settings, seed: int) -> Recipe:
    recipe = (_default if choices.recipe == RECIPE else _paper)(choices, settings, seed)
    if "asam" in choices.without:
        recipe.asam_rho = 0.0
    return recipe


def _default(choices: Choices, settings: Settings, seed: int) -> Recipe:
    start: Weights | Architecture = Architecture(
        cross_attention="cross-attention" not in choices.without,
        dropout="dropout" not in choices.without,
        fine_stage="fine-stage" not in choices.without,
    )
    plan = Plan(choices.batch, choices.cached, tune_encoder=choices.tune_encoder)
    if choices.start_from is not None:
        # Simulation never runs out of views, so it can take longer steps than a data set.
        start, plan = _trained(choices, seed), replace(plan, learning_rate=FINE_TUNING_RATE * (1 + choices.uses_atlas))
    if choices.uses_atlas:
        simulation = Simulation(choices.worlds, choices.orthophotos, choices.calibration_views)
        return simulated_recipe(settings.model, start, plan, simulation, seed)
    data = open_dataset(choices.data, True, choices.variants, settings)
    return dataset_recipe(settings.model, start, plan, data, choices.calibration_views, seed)


def _trained(choices: Choices, seed: int) -> Weights:
    weights = load_weights("" if choices.start_from == "shipped" else choices.start_from or "")
    if weights.recipe != RECIPE:
        raise CrossviewError(f"--start-from takes weights of the default recipe, and these are {weights.recipe}'s")
    if any(name.startswith("encoder.") for name in weights.tensors) and not choices.tune_encoder:
        raise CrossviewError(f"{choices.start_from} has an encoder of its own; add --tune-encoder")
    return with_fine_stage(weights, seed) if choices.uses_atlas else weights


def _paper(choices: Choices, settings: Settings, seed: int) -> Recipe:
    name, device = choices.recipe, pick_device(settings.model)
    data = open_dataset(choices.data, True, choices.variants, settings, RECIPES[name].training_variants)
    if name in NETWORKS:
        return CrossViewRecipe(name, design_for(name, data, choices.small), data, choices.batch, seed, device)
    return RegressionRecipe(name, data, choices.small, settings.ground, choices.batch, seed, device)

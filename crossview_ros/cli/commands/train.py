"""`crossview train`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from crossview_ros.cli.options import ConfigOption, SetOption, resolve_settings


def train(
    out: Annotated[Path, typer.Option(metavar="DIR", help="Weights, checkpoint and logs. Run again to resume.")],
    steps: Annotated[int, typer.Option(min=1)] = 1000,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    batch: Annotated[int, typer.Option(min=1, help="Examples in a step, over all processes.")] = 8,
    worlds: Annotated[int, typer.Option(min=2, help="Simulated worlds, at 16 MB each.")] = 40,
    orthophotos: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Real orthophotos to build worlds on.")
    ] = None,
    cached: Annotated[int, typer.Option(min=1, help="Batches that are rendered and encoded at a time.")] = 10,
    calibration_views: Annotated[
        int, typer.Option(min=0, help="Unseen views that the uncertainty is fitted on.")
    ] = 200,
    without: Annotated[
        list[str] | None, typer.Option(metavar="PART", help="For ablations: cross-attention, dropout or asam.")
    ] = None,
    config: ConfigOption = None,
    overrides: SetOption = None,
) -> None:
    """Train a matcher."""
    from dataclasses import asdict

    from crossview_ros.model.network import Architecture
    from crossview_ros.training import trainer
    from crossview_ros.training.default.recipe import Plan
    from crossview_ros.training.default.setup import Simulation, simulated_recipe

    left_out = set(without or [])
    if unknown := left_out - {"cross-attention", "dropout", "asam"}:
        raise typer.BadParameter(f"{unknown.pop()} is not cross-attention, dropout or asam", param_hint="--without")
    architecture = Architecture(cross_attention="cross-attention" not in left_out, dropout="dropout" not in left_out)
    plan = Plan(batch, cached, asam_rho=0.0 if "asam" in left_out else Plan.asam_rho)
    simulation = Simulation(worlds, orthophotos, calibration_views)
    recipe = simulated_recipe(resolve_settings(config, overrides).model, architecture, plan, simulation, seed)
    if not trainer.train(
        recipe, trainer.Run(out, steps, seed, asdict(architecture) | asdict(plan) | asdict(simulation))
    ):
        typer.echo("Stopped. The same command resumes.", err=True)
        raise typer.Exit(130)
    typer.echo(f"Use the weights with --set model.weights={out}")

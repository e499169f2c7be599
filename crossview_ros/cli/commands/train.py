"""`crossview train`."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Option

from crossview_ros.cli import options
from crossview_ros.cli.training_options import DataOption, OrthophotosOption, VariantOption, left_out
from crossview_ros.memory import keep_freed_memory


def train(
    out: Annotated[Path, Option(metavar="DIR", help="Weights, checkpoint and logs. Run again to resume.")],
    recipe: Literal["default", "cross-attention", "unconstrained", "ad-posenet", "ad-mapnet"] = "default",
    data: DataOption = "simulated",
    variant: VariantOption = None,
    steps: Annotated[int, Option(min=1)] = 1000,
    seed: Annotated[int, Option(min=0)] = 0,
    batch: Annotated[
        int | None, Option(min=1, help="Examples in a step, over all processes: 8, or 4 for cross-attention.")
    ] = None,
    small: Annotated[bool, Option("--small", help="A paper's network in miniature, which a CPU can train.")] = False,
    start_from: Annotated[
        str | None, Option(metavar="WEIGHTS", help="Fine-tune these, or `shipped`, with the default recipe.")
    ] = None,
    tune_encoder: Annotated[bool, Option("--tune-encoder", help="Train the default recipe's encoder too.")] = False,
    worlds: Annotated[int, Option(min=2, help="Simulated worlds, at 16 MB each.")] = 40,
    orthophotos: OrthophotosOption = None,
    cached: Annotated[int, Option(min=1, help="Batches made at a time. Learning no-match takes 8 or more.")] = 10,
    calibration_views: Annotated[int, Option(min=0, help="Unseen views that the uncertainty is fitted on.")] = 200,
    without: Annotated[
        list[str] | None, Option(metavar="PART", help="For ablations: cross-attention, dropout, fine-stage or asam.")
    ] = None,
    imagery: options.ImageryOption = None,
    config: options.ConfigOption = None,
    overrides: options.SetOption = None,
) -> None:
    """Train a matcher, or one of the papers' networks."""
    absent = left_out(without, ("cross-attention", "dropout", "fine-stage", "asam"))
    settings = options.resolve_settings(config, overrides, imagery)

    from crossview_ros.training import trainer
    from crossview_ros.training.recipes import RECIPES, Choices, build_recipe

    choices = Choices(
        recipe=recipe,
        data=data,
        variants=tuple(sorted(variant or ())),
        batch=batch or RECIPES[recipe].batch_size,
        without=absent,
        small=small,
        tune_encoder=tune_encoder,
        start_from=start_from,
        cached=cached,
        worlds=worlds,
        orthophotos=orthophotos,
        calibration_views=calibration_views,
    )
    run = trainer.Run(out, steps, seed, asdict(choices), mixed_precision=settings.model.precision == "auto")
    trainer.checkpoint_of(run)  # refuses a wrong folder before the slow work
    keep_freed_memory()
    if not trainer.train(build_recipe(choices, settings, seed), run):
        typer.echo("Stopped. The same command resumes.", err=True)
        raise typer.Exit(130)
    typer.echo(f"Measure the weights with: crossview evaluate --weights {out}")

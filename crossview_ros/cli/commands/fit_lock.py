"""`crossview fit-lock`."""

from __future__ import annotations

from typing import Annotated

import typer

from crossview_ros.cli.options import ConfigOption, SetOption, resolve_settings
from crossview_ros.cli.terminal import progress_bar


def fit_lock(
    drives: Annotated[int, typer.Option(min=1, max=200, help="Simulated drives of 100 m.")] = 20,
    config: ConfigOption = None,
    overrides: SetOption = None,
) -> None:
    """Fit the lock test's thresholds to a matcher's weights, on simulated drives."""
    settings = resolve_settings(config, overrides)

    from crossview_ros.matching.loading import load_matcher
    from crossview_ros.training.lock_fitting import View, fit, searches

    matcher = load_matcher(settings.model)
    with progress_bar("Driving") as on_progress:

        def drive(index: int) -> tuple[list[View], list[View]]:
            on_progress(index / drives)
            return searches(settings, matcher, index)

        fits = fit(map(drive, range(drives)))
    typer.echo("weight  log-odds  drives locked  mean metres to a lock")
    for each in fits:
        typer.echo(f"{each.inconsistency_weight:6.2f}{each.log_odds:10.1f}{each.locks:15}{each.mean_distance_m:23.1f}")
    typer.echo(f"fusion.lock_inconsistency_weight: {fits[0].inconsistency_weight}")
    typer.echo(f"fusion.lock_log_odds: {fits[0].log_odds}")

"""`crossview bench`."""

from __future__ import annotations

import json
from typing import Annotated

import typer

from crossview_ros.cli.options import ConfigOption, SetOption, resolve_settings


def bench(
    length: Annotated[float, typer.Option(metavar="METRES", min=40, max=250, help="How far to drive.")] = 220.0,
    seed: Annotated[int, typer.Option(min=0, help="Which simulated town.")] = 0,
    as_json: Annotated[bool, typer.Option("--json", help="End with the figures as one line of JSON.")] = False,
    config: ConfigOption = None,
    overrides: SetOption = None,
) -> None:
    """Time one whole matching update on this machine, stage by stage."""
    settings = resolve_settings(config, overrides)

    from crossview_ros.replay import bench as timing

    typer.echo(f"Simulating {length:.0f} m at {timing.SPEED_M_S:.0f} m/s with a 1280×720 camera.", err=True)
    figures = timing.bench(settings, length, seed)
    whole = {
        name: {"median": figures[f"{key}_ms"], "p99": figures[f"{key}_p99_ms"]}
        for name, key in (("whole update", "update"), ("with the frames in between", "cycle"))
    }
    typer.echo(f"{'ms':28}{'median':>8}{'p99':>8}")
    for stage, times in (figures["stages_ms"] | whole).items():
        typer.echo(f"{stage:28}{times['median']:8.1f}{times['p99']:8.1f}")
    typer.echo(
        f"{figures['updates']} updates on {figures['device']} in {figures['precision']} with {figures['threads']} "
        f"threads; peak memory {figures['peak_memory_mb']} MB.\nThe yardstick (ResNet-50, 512×512, fp32, CPU) takes "
        f"{figures['yardstick_ms']:.0f} ms, so an update costs {figures['update_ms'] / figures['yardstick_ms']:.2f}."
    )
    if as_json:
        typer.echo(json.dumps(figures))

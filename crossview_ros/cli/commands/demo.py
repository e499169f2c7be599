"""`crossview demo`."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from crossview_ros.cli import options
from crossview_ros.cli.terminal import progress_bar, stop_requests

SEED, KIND, LENGTH_M, SPEED_M_S = 0, "town", 150.0, 5.0


def demo(
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A new folder. By default out/demo, numbered.")
    ] = None,
    config: options.ConfigOption = None,
    overrides: options.SetOption = None,
) -> None:
    """Localize a simulated drive with the shipped weights, print the errors and write a report."""
    settings = options.resolve_settings(config, overrides)
    out = options.new_folder(out or options.unused(Path("out/demo")))

    from crossview_ros.matching.loading import load_matcher
    from crossview_ros.replay.job import ReplayJob
    from crossview_ros.replay.metrics import summary
    from crossview_ros.simulation.drive import simulate_drive
    from crossview_ros.simulation.recording import write_recording
    from crossview_ros.simulation.scene import Scene

    matcher = load_matcher(settings.model)  # first, as it is what may need the network
    typer.echo(f"Simulating {LENGTH_M:.0f} m through a {KIND}, with a camera, consumer GNSS and wheel odometry.")
    with progress_bar("Simulating") as on_progress:
        drive = simulate_drive(Scene(SEED, KIND), seed=SEED, length_m=LENGTH_M, speed_m_s=SPEED_M_S)
        files = write_recording(out, drive, on_progress)
    settings = replace(settings, imagery=replace(settings.imagery, source=str(files.imagery)))
    job = ReplayJob(files.bag, out / "replay", settings, truth=str(files.truth))
    with progress_bar("Localizing") as on_progress, stop_requests() as stopped:
        figures = job.run(on_progress, stopped, matcher)
    typer.echo(f"{summary(figures)}\nReport: {out / 'replay' / 'report.html'}")
    if not figures["complete"]:
        raise typer.Exit(130)

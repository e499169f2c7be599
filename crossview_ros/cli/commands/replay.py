"""`crossview replay`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from crossview_ros.cli import options
from crossview_ros.cli.terminal import progress_bar, stop_requests


def replay(
    bag: Annotated[Path, Argument(help="A bag's folder, or an .mcap, .db3 or .bag file.")],
    out: Annotated[Path, Option(metavar="DIR", help="A new folder for the results.")],
    imagery: options.ImageryOption = None,
    truth: Annotated[str | None, Option(metavar="TOPIC_OR_FILE", help="Ground truth, to measure errors.")] = None,
    image: options.ImageOption = None,
    camera_info: options.CameraInfoOption = None,
    fix: options.FixOption = None,
    odom: options.OdomOption = None,
    start: options.StartOption = 0.0,
    duration: Annotated[float | None, Option(metavar="SECONDS", min=0.001, help="Stop after this much.")] = None,
    write_bag: Annotated[bool, Option("--write-bag", help="Also write the output topics as outputs.mcap.")] = False,
    video: Annotated[bool, Option("--video", help="Also write video.mp4.")] = False,
    overwrite: options.OverwriteOption = False,
    config: options.ConfigOption = None,
    overrides: options.SetOption = None,
) -> None:
    """Localize a recorded drive, without ROS."""
    settings = options.resolve_settings(config, overrides, imagery)

    from crossview_ros.messages.topics import TopicChoice
    from crossview_ros.replay.job import ReplayJob
    from crossview_ros.replay.metrics import summary

    topics = TopicChoice(image or (), camera_info or (), fix, odom)
    job = ReplayJob(bag, out, settings, topics, truth, start, duration, write_bag, video, overwrite)
    with progress_bar("Replaying") as on_progress, stop_requests() as stopped:
        figures = job.run(on_progress, stopped)
    typer.echo(f"{summary(figures)}\nReport: {out / 'report.html'}", err=True)
    if not figures["complete"]:
        typer.echo("The replay ended early; the results hold the drive so far.", err=True)
        raise typer.Exit(130 if stopped() else 1)

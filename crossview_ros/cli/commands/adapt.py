"""`crossview adapt`."""

from __future__ import annotations

import json
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from crossview_ros.cli import options
from crossview_ros.cli.terminal import progress_bar
from crossview_ros.memory import keep_freed_memory


def adapt(
    bag: Annotated[Path, Argument(help="A drive of 120 m or more: a bag's folder, or an .mcap, .db3 or .bag file.")],
    out: Annotated[Path, Option(metavar="DIR", help="A new folder for the weights.")],
    imagery: options.ImageryOption = None,
    steps: Annotated[int, Option(min=1, help="Of training, in all.")] = 320,
    seed: Annotated[int, Option(min=0)] = 0,
    image: options.ImageOption = None,
    camera_info: options.CameraInfoOption = None,
    fix: options.FixOption = None,
    odom: options.OdomOption = None,
    start: options.StartOption = 0.0,
    overwrite: options.OverwriteOption = False,
    config: options.ConfigOption = None,
    overrides: options.SetOption = None,
) -> None:
    """Fine-tune the weights on your own drive, with no ground truth."""
    settings = options.resolve_settings(config, overrides, imagery)

    from crossview_ros.imagery.opening import open_imagery
    from crossview_ros.messages.bags import Bag
    from crossview_ros.messages.topics import TopicChoice, choose_topics
    from crossview_ros.replay.recording import Recording
    from crossview_ros.saving import check_folder, save_text

    check_folder(out, overwrite)
    with Bag(bag) as opened, closing(open_imagery(settings.imagery)) as source:
        choice = TopicChoice(image or (), camera_info or (), fix, odom)
        topics = choose_topics(opened.kinds, choice, needs_camera_info=not settings.robot.calibration)
        recording = Recording(opened, topics, start)

        from crossview_ros.model.weights import FILE_NAME, load_weights, save_weights
        from crossview_ros.training.adaptation import adapting
        from crossview_ros.training.datasets.keyframes import read_keyframes

        adapting.check_adaptable(old := load_weights(settings.model.weights))
        with progress_bar("Reading the drive") as on_progress:
            site = adapting.Site(*read_keyframes(recording, settings, source, on_progress), source)
        keep_freed_memory()
        outcome = adapting.adapt(site, old, settings.model, steps, seed, partial(typer.echo, err=True))

    figures = {name: value for name, value in vars(outcome).items() if name != "weights"}
    save_text(out / "adaptation.json", json.dumps({"version": 1} | figures, indent=2) + "\n")
    save_weights(out / FILE_NAME, outcome.weights)
    if outcome.old_error_m is None:
        typer.echo(
            f"Only {outcome.placed_share:.0%} of the drive could be placed on the imagery, which is too little to "
            "learn from. Check the set-up with `crossview doctor`, or record more bends and junctions, or use RTK."
        )
    else:
        typer.echo(
            f"On the held-back stretch, single matches lie {outcome.old_error_m:.2f} m from the smoothed trajectory "
            f"with the old weights and {outcome.new_error_m:.2f} m with the new."
        )
    kept = "the new weights" if outcome.improved else "the old weights"
    typer.echo(f"{out} holds {kept}. Use them with --set model.weights={out}")
    if not outcome.complete:
        raise typer.Exit(130)

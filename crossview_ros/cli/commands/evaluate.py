"""`crossview evaluate`."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from crossview_ros.cli import options
from crossview_ros.cli.terminal import progress_bar, stop_requests
from crossview_ros.cli.training_options import DataOption, OrthophotosOption, VariantOption, left_out


def evaluate(
    weights: Annotated[
        str, Option(metavar="DIR", help="A training folder or a weights file. The shipped weights by default.")
    ] = "",
    data: DataOption = "simulated",
    variant: VariantOption = None,
    limit: Annotated[int | None, Option(min=1, help="Test this many, spread evenly over the split.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print the figures as one line of JSON.")] = False,
    recall: Annotated[
        Path | None, Option(metavar="PICTURE", help="Draw the recall over distance and angle as a heat map.")
    ] = None,
    without: Annotated[
        list[str] | None,
        Option(metavar="PART", help="fine-stage, query-head, or ground-view: another place's photo, as a control."),
    ] = None,
    orthophotos: OrthophotosOption = None,
    seed: Annotated[int, Option(min=0)] = 0,
    imagery: options.ImageryOption = None,
    overwrite: options.OverwriteOption = False,
    config: options.ConfigOption = None,
    overrides: options.SetOption = None,
) -> None:
    """Measure a recipe's weights on a data set's test split."""
    absent = left_out(without, ("fine-stage", "query-head", "ground-view"))
    settings = options.resolve_settings(config, overrides, imagery)

    from crossview_ros.drawing.pictures import check_picture_name, save_picture
    from crossview_ros.drawing.recall import draw_recall
    from crossview_ros.model.weights import load_weights
    from crossview_ros.saving import check_file
    from crossview_ros.training import evaluation, scoring

    if recall:
        check_picture_name(recall)
        check_file(recall, overwrite)
    parts = (part not in absent for part in ("query-head", "ground-view", "fine-stage"))
    exam = evaluation.Exam(data, variant or (), limit, seed, orthophotos, *parts)
    count, coming = evaluation.evaluate(load_weights(weights or settings.model.weights), settings, exam)
    answers = []
    with progress_bar("Evaluating") as on_progress, stop_requests() as stopped:
        for answer in coming:
            answers.append(answer)
            on_progress(len(answers) / count)
            if stopped():
                break
    if recall:
        save_picture(recall, draw_recall(scoring.joint_recall(answers), scoring.RECALL_M, scoring.RECALL_DEG))
    figures = scoring.figures(answers)
    typer.echo(json.dumps(figures) if as_json else "\n".join(f"{name:32} {value:g}" for name, value in figures.items()))
    if len(answers) < count:
        typer.echo(f"Stopped after {len(answers)} of {count}.", err=True)
        raise typer.Exit(130)

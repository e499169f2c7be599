"""`crossview locate`: where single photos were taken."""

from __future__ import annotations

import signal
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from crossview_ros.cli.options import ConfigOption, ImageryOption, OverwriteOption, SetOption, resolve_settings
from crossview_ros.cli.terminal import progress_bar
from crossview_ros.errors import CrossviewError
from crossview_ros.memory import keep_freed_memory


def locate(
    image: Annotated[Path | None, typer.Argument(metavar="[PHOTO]", help="One photo.")] = None,
    queries: Annotated[Path | None, Option(metavar="FILE", help="A CSV of many; options fill its gaps.")] = None,
    camera: Annotated[Path | None, Option(metavar="FILE", help="A ROS calibration YAML.")] = None,
    height_m: Annotated[float | None, Option(help="The camera's height above the ground.")] = None,
    pitch_deg: Annotated[float | None, Option(help="Positive downward. [default: 0]")] = None,
    roll_deg: Annotated[float | None, Option(help="Positive with the right side down. [default: 0]")] = None,
    latitude: Annotated[float | None, Option(help="Of the prior. [default: the photo's GPS tag]")] = None,
    longitude: Annotated[float | None, Option(help="Of the prior. [default: the photo's GPS tag]")] = None,
    radius_m: Annotated[float | None, Option(help="How far off the prior may be. [default: 20]")] = None,
    yaw_deg: Annotated[float | None, Option(help="Counter-clockwise from east. [default: any]")] = None,
    yaw_range_deg: Annotated[float | None, Option(help="How far off the yaw may be. [default: 30]")] = None,
    imagery: ImageryOption = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="The answers. [default: standard output]")] = None,
    draw: Annotated[Path | None, Option(help="A .png or .jpg for one photo; a folder with --queries.")] = None,
    overwrite: OverwriteOption = False,
    config: ConfigOption = None,
    overrides: SetOption = None,
) -> None:
    """Find where photos were taken, from a rough position."""
    if (image is None) == (queries is None):
        raise CrossviewError("give either one photo or --queries FILE; see crossview locate --help")
    from crossview_ros.ground.movable import PriorFiles
    from crossview_ros.locating.batch import check_outputs, collect
    from crossview_ros.locating.locator import locate_photos
    from crossview_ros.locating.queries import check_needs, query_from_options, read_queries

    settings = resolve_settings(config, overrides, imagery)
    mount = {"image": image, "camera": camera, "height_m": height_m, "pitch_deg": pitch_deg, "roll_deg": roll_deg}
    prior = {"latitude": latitude, "longitude": longitude, "radius_m": radius_m}
    given = mount | prior | {"yaw_deg": yaw_deg, "yaw_range_deg": yaw_range_deg}
    cells = {name: str(value) for name, value in given.items() if value is not None}
    asked = read_queries(queries, settings.imagery, cells) if queries else [query_from_options(cells, settings.imagery)]
    priors = PriorFiles(settings.ground.mask, settings.ground.movable).of("camera")
    pictures = check_outputs(asked, out, draw, queries is not None, overwrite)

    from crossview_ros.matching.loading import load_matcher  # after the checks, as torch takes seconds to import
    from crossview_ros.matching.threaded import ThreadedMatcher

    keep_freed_memory()
    matcher = load_matcher(settings.model, ThreadedMatcher)
    check_needs(asked, matcher)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # a scheduler's stop keeps the answers, as Ctrl-C does
    with progress_bar("Locating") as progress, closing(locate_photos(asked, matcher, priors, bool(draw))) as results:
        answers = collect(asked, results, out, pictures, progress)
    accepted, unmatched = sum(answer.accepted for answer in answers), sum(bool(answer.note) for answer in answers)
    summary = f"Accepted {accepted} of {len(answers)}."
    if unmatched:
        summary += f" {unmatched} could not be matched and hold their prior; the note column says why."
    typer.echo(summary, err=True)

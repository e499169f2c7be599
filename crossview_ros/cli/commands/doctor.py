"""`crossview doctor`."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from crossview_ros.cli import options
from crossview_ros.errors import CrossviewError

if TYPE_CHECKING:
    from crossview_ros.messages.topics import TopicChoice
    from crossview_ros.replay.findings import Finding
    from crossview_ros.settings import Settings

BAG_S, LIVE_S = 60.0, 10.0


def doctor(
    bag: Annotated[Path | None, Option(metavar="PATH", help="A bag. Without one, the live topics are heard.")] = None,
    imagery: options.ImageryOption = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="For pictures. By default out/doctor, numbered.")] = None,
    image: options.ImageOption = None,
    camera_info: options.CameraInfoOption = None,
    fix: options.FixOption = None,
    odom: options.OdomOption = None,
    start: options.StartOption = 0.0,
    duration: Annotated[
        float | None, Option(metavar="SECONDS", min=0.1, max=600, help=f"{BAG_S:g} of a bag, {LIVE_S:g} live.")
    ] = None,
    config: options.ConfigOption = None,
    overrides: options.SetOption = None,
) -> None:
    """Check the device, weights, topics, clocks, calibration, mounts and imagery. A fault exits with 1."""
    settings = options.resolve_settings(config, overrides, imagery)
    out = options.new_folder(out or options.unused(Path("out/doctor")))

    from crossview_ros.messages.topics import TopicChoice
    from crossview_ros.replay.doctor import check_model
    from crossview_ros.replay.findings import Finding, Level

    def findings() -> Iterator[Finding]:
        choice = TopicChoice(image or (), camera_info or (), fix, odom)
        try:
            if bag:
                yield from _recorded(bag, start, duration or BAG_S, choice, settings, out)
            else:
                yield from _live(duration or LIVE_S, choice, settings, out)
        except CrossviewError as error:
            yield Finding(Level.FAULT, "topics", str(error))
        yield from check_model(settings.model)

    levels = []
    for finding in findings():
        typer.echo(finding)
        levels.append(finding.level)
    typer.echo(f"Faults: {levels.count(Level.FAULT)}. Warnings: {levels.count(Level.WARNING)}.")
    raise typer.Exit(1 if Level.FAULT in levels else 0)


def _recorded(
    path: Path, start_s: float, duration_s: float, choice: TopicChoice, settings: Settings, out: Path
) -> Iterator[Finding]:
    from crossview_ros.messages.bags import Bag
    from crossview_ros.messages.topics import choose_topics
    from crossview_ros.replay.doctor import Examination
    from crossview_ros.replay.recording import Recording

    with Bag(path) as bag:
        topics = choose_topics(bag.kinds, choice, not settings.robot.calibration)
        yield from Examination(Recording(bag, topics, start_s, duration_s).records, topics, settings, out).findings()


def _live(duration_s: float, choice: TopicChoice, settings: Settings, out: Path) -> Iterator[Finding]:
    from crossview_ros.messages.topics import choose_topics
    from crossview_ros.replay.doctor import Examination

    try:
        from crossview_ros.node.listening import listen
    except ImportError as error:
        raise CrossviewError(f"live topics need ROS 2 ({error}); source its setup file, or give --bag") from error
    typer.echo(f"Listening for {duration_s:g} s. Drive meanwhile, to have the camera's mount checked.", err=True)
    needs_info = not settings.robot.calibration
    kinds, records = listen(duration_s, lambda kinds: choose_topics(kinds, choice, needs_info).names)
    yield from Examination(lambda: records, choose_topics(kinds, choice, needs_info), settings, out).findings()

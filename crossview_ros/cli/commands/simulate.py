"""`crossview simulate`."""

from __future__ import annotations

import shlex
from functools import reduce
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Option

from crossview_ros.cli.options import new_folder
from crossview_ros.cli.terminal import progress_bar


def simulate(
    out: Annotated[Path, Option(metavar="DIR", help="A new folder for the bag, the imagery and the truth.")],
    seed: Annotated[int, Option(min=0, max=2**31, help="Chooses the world and the noise.")] = 0,
    kind: Literal["town", "suburb", "country", "car_park", "park", "street", "avenue"] = "town",
    season: Annotated[Literal["summer", "snow"], Option(help="On the ground; the imagery is of summer.")] = "summer",
    gnss: Literal["consumer", "overconfident", "canyon", "rtk"] = "consumer",
    outage: Annotated[bool, Option("--outage", help="End the fixes a third of the way.")] = False,
    odometry: Literal["wheels", "slipping", "none"] = "wheels",
    fault: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="A sensor that lies, such as frozen-odometry or stuck-gnss. May be repeated."),
    ] = None,
    length_m: Annotated[float, Option(min=5, max=1000, help="Or the whole road, if that is shorter.")] = 200.0,
    speed_m_s: Annotated[float, Option(min=0.2, max=30)] = 4.0,
    frame_rate_hz: Annotated[float, Option(min=0.5, max=60)] = 5.0,
) -> None:
    """Drive through a made-up world, and write a bag, imagery and truth."""
    out = new_folder(out)

    from crossview_ros.simulation.drive import simulate_drive
    from crossview_ros.simulation.faults import inject
    from crossview_ros.simulation.recording import write_recording
    from crossview_ros.simulation.scene import Scene

    with progress_bar("Simulating") as on_progress:
        drive = simulate_drive(
            Scene(seed, kind, season),
            seed=seed,
            gnss=gnss,
            outage=outage,
            odometry=odometry,
            speed_m_s=speed_m_s,
            length_m=length_m,
            frame_rate_hz=frame_rate_hz,
        )
        files = write_recording(out, reduce(inject, fault or (), drive), on_progress)
    arguments = files.bag, "--imagery", files.imagery, "--truth", files.truth, "--out", out / "replay"
    typer.echo(f"Localize it with:\ncrossview replay {shlex.join(map(str, arguments))}")

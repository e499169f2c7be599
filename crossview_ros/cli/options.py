"""Options that commands share."""

from __future__ import annotations

import itertools
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from crossview_ros.errors import CrossviewError
from crossview_ros.saving import check_folder

if TYPE_CHECKING:
    from crossview_ros.settings import Settings

ConfigOption = Annotated[
    Path | None, typer.Option("--config", metavar="FILE", help="A settings file, such as the node's parameter file.")
]
SetOption = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="One setting, over the file's. May be repeated.")
]
ImageryOption = Annotated[
    str | None, typer.Option("--imagery", metavar="SOURCE", help="A file, a folder, a URL template, a preset, or auto.")
]
ImageOption = Annotated[
    list[str] | None, typer.Option("--image", metavar="TOPIC", help="The image topic. Repeat it for several cameras.")
]
CameraInfoOption = Annotated[
    list[str] | None, typer.Option("--camera-info", metavar="TOPIC", help="The calibration topic of each --image.")
]
FixOption = Annotated[str | None, typer.Option("--fix", metavar="TOPIC", help="The GNSS topic.")]
OdomOption = Annotated[str | None, typer.Option("--odom", metavar="TOPIC", help="The odometry topic, or none.")]
OverwriteOption = Annotated[bool, typer.Option("--overwrite", help="Replace earlier results.")]
StartOption = Annotated[float, typer.Option("--start", metavar="SECONDS", min=0, help="Skip this much of the bag.")]


def resolve_settings(config: Path | None, overrides: list[str] | None, imagery: str | None = None) -> Settings:
    """The defaults, then the file, then `--set`, then `--imagery`."""
    from crossview_ros.settings.files import read_settings_file
    from crossview_ros.settings.loading import build_settings
    from crossview_ros.settings.redaction import redact_value

    values = read_settings_file(config) if config else {}
    for override in overrides or []:
        key, equals, value = override.partition("=")
        if not equals:
            raise CrossviewError(f"--set takes KEY=VALUE, such as model.device=cpu, not {redact_value(override)!r}")
        values[key.strip().removesuffix(":")] = value  # ROS users type key:=value
    if imagery is not None:
        if not imagery.strip():  # an unset shell variable must not send the robot's position to a provider
            raise CrossviewError("--imagery is empty; name a source, or auto")
        values["imagery.source"] = imagery
    return build_settings(values)


def unused(path: Path) -> Path:
    """The path itself if nothing is there, or else the same with the first free number."""
    numbered = (path.with_name(f"{path.name}_{number}") for number in itertools.count(2))
    return next(candidate for candidate in itertools.chain([path], numbered) if not candidate.exists())


def new_folder(path: Path) -> Path:
    """For commands that have no --overwrite. The folder appears with its first file."""
    if path.is_dir() and any(path.iterdir()):
        raise CrossviewError(f"{path} already holds files; choose another folder, such as {unused(path.resolve())}")
    check_folder(path)
    return path

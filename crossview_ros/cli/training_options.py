"""Options that `train` and `evaluate` share."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

DataOption = Annotated[
    str,
    Option(
        metavar="NAME_OR_PATH",
        help="simulated, a CSV of photos, a bag with RTK, or the folder of vigor, kitti, oxford or cvusa.",
    ),
]
VariantOption = Annotated[
    list[str] | None, Option(metavar="NAME", help="Of the data set's protocol, such as cross-area. May be repeated.")
]
OrthophotosOption = Annotated[Path | None, Option(metavar="DIR", help="Real orthophotos to build worlds on.")]


def left_out(parts: list[str] | None, known: tuple[str, ...]) -> tuple[str, ...]:
    if unknown := set(parts or ()) - set(known):
        raise typer.BadParameter(f"{unknown.pop()} is not one of {', '.join(known)}", param_hint="--without")
    return tuple(sorted(set(parts or ())))

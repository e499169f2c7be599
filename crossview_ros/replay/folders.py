"""Where results go. An earlier result is never overwritten."""

from __future__ import annotations

import itertools
from pathlib import Path

from crossview_ros.errors import CrossviewError


def check_unused(path: Path) -> None:
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise CrossviewError(f"{path} already exists, and is left as it is; try --out {unused(path)}")


def new_folder(path: Path) -> Path:
    check_unused(path)
    path.mkdir(parents=True, exist_ok=True)
    return path


def unused(path: Path) -> Path:
    """The path itself if nothing is there, or else the same with the first free number."""
    path = path if path.name else path.resolve()
    numbered = (path.with_name(f"{path.stem}_{number}{path.suffix}") for number in itertools.count(2))
    return next(candidate for candidate in itertools.chain([path], numbered) if not candidate.exists())

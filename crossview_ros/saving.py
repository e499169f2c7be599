"""Results are written whole or not at all, and never over an earlier one unasked."""

from __future__ import annotations

import csv
import os
import secrets
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from crossview_ros.errors import CrossviewError


def check_file(path: Path, overwrite: bool = False) -> None:
    """Refuse, before any slow work, a file that could not or should not be written."""
    if path.is_dir():
        raise CrossviewError(f"{path} is a folder; name a file to write")
    if path.exists() and not path.is_file():
        raise CrossviewError(f"{path} is a device or a pipe; name a plain file to write")
    if path.exists() and not overwrite:
        raise CrossviewError(f"{path} already exists; choose another name, or pass --overwrite")
    _check_writable(path.parent)


def check_folder(path: Path, overwrite: bool = False) -> None:
    """The same for a folder of results. An empty one is fine."""
    _check_writable(path)
    if path.exists() and any(path.iterdir()) and not overwrite:
        raise CrossviewError(f"{path} already holds files; choose another folder, or pass --overwrite")


@contextmanager
def saving(path: Path) -> Iterator[Path]:
    """A draft with the same suffix, which takes the place of `path` only if the block ends well."""
    path = path.resolve()  # write through a link, not over it
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".draft-{secrets.token_hex(4)}{path.suffix}")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def save_bytes(path: Path, data: bytes) -> None:
    with saving(path) as draft:
        draft.write_bytes(data)


def save_text(path: Path, text: str) -> None:
    save_bytes(path, text.encode(errors="replace"))


def save_table(path: Path, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with saving(path) as draft, draft.open("w", encoding="utf-8", errors="replace", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(columns)
        writer.writerows(rows)


def _check_writable(folder: Path) -> None:
    nearest = next(parent for parent in (folder.absolute(), *folder.absolute().parents) if parent.exists())
    if not nearest.is_dir():
        raise CrossviewError(f"{nearest} is a file, not a folder; choose another place for the results")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise CrossviewError(f"{nearest} is not writable; choose another place for the results")

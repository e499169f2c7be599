"""A run of `locate`, with nothing lost when it ends early."""

from __future__ import annotations

import csv
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from crossview_ros.drawing.pictures import check_picture_name, save_picture
from crossview_ros.errors import CrossviewError
from crossview_ros.locating.answers import ANSWER_COLUMNS, Answer, save_answers
from crossview_ros.locating.locator import NO_IMAGERY, Located, prior_answer
from crossview_ros.locating.queries import PhotoQuery, inputs_of
from crossview_ros.saving import check_file, check_folder


def check_outputs(
    queries: Sequence[PhotoQuery], out: Path | None, draw: Path | None, many: bool, overwrite: bool
) -> list[Path]:
    """Refuse names that would lose a file. Returns where each query's picture goes: `draw` is a folder for `many`."""
    for path in filter(None, (out, draw)):
        if path.exists() and path.resolve() in inputs_of(queries):
            raise CrossviewError(f"{path} is an input; write the results under another name")
    if out:
        if draw and out.resolve() == draw.resolve():
            raise CrossviewError(f"--out and --draw both name {out}; give each a name of its own")
        check_file(out, overwrite)
    if draw is None:
        return []
    if many:
        check_folder(draw, overwrite)
        return [draw / f"{number:05d}.jpg" for number in range(1, len(queries) + 1)]
    check_picture_name(draw)
    check_file(draw, overwrite)
    return [draw]


def collect(
    queries: Sequence[PhotoQuery],
    results: Iterable[Located],
    out: Path | None,
    pictures: Sequence[Path],
    on_progress: Callable[[float], None],
) -> list[Answer]:
    """Write one answer a query, in order, to `out` or the standard output.

    A run that is stopped or meets bad input still writes every row, but never in the place of an earlier file.
    """
    found: dict[int, Answer] = {}
    unreadable: list[int] = []
    sound = False
    try:
        for result in results:
            found[result.index] = result.answer
            if result.unreadable:
                unreadable.append(result.index)
            if result.picture is not None:
                save_picture(pictures[result.index], result.picture)
            on_progress(len(found) / len(queries))
        if unreadable:
            others = f" ({len(unreadable)} photos in all)" if len(unreadable) > 1 else ""
            raise queries[min(unreadable)].row.error(found[min(unreadable)].note + others)
        if all(answer.note.startswith(NO_IMAGERY) for answer in found.values()):
            raise CrossviewError(
                f"the imagery covers none of the photos ({found[0].note}); check the source, and that latitude "
                "and longitude are not swapped"
            )
        sound = True
    finally:
        answers = [found.get(index) or prior_answer(query, "not reached") for index, query in enumerate(queries)]
        if sound:
            _write(answers, out)
        elif found:
            kept = _unused(out) if out else None
            _write(answers, kept)
            if kept:
                done = sum(not answer.note for answer in answers)
                print(f"Kept {done} of {len(answers)} answers in {kept}; other rows hold their prior.", file=sys.stderr)
    return answers


def _write(answers: Sequence[Answer], out: Path | None) -> None:
    if out:
        save_answers(out, answers)
    else:
        csv.writer(sys.stdout, lineterminator="\n").writerows([ANSWER_COLUMNS, *(a.cells() for a in answers)])


def _unused(path: Path) -> Path:
    while path.exists():
        path = path.with_name(f"{path.stem}.partial{path.suffix}")
    return path

"""CSV files as people and their spreadsheets save them."""

from __future__ import annotations

import csv
import io
import math
import os
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import TypeVar

from crossview_ros.errors import CrossviewError

A = TypeVar("A")
B = TypeVar("B")

MAX_BYTES = 256 * 2**20
_TITLE_ROWS = 50  # how far down the header may stand
_DELIMITERS = ",;\t| "
_SPELLINGS = {"lat": "latitude", "lon": "longitude", "lng": "longitude", "long": "longitude"}
_UNITS = {"m": ("m", "metres", "meters"), "deg": ("°", "deg", "degrees")}
_UNIT_NAMES = {"", "-", "s", "ns", *_UNITS["m"], *_UNITS["deg"]}
_CELL_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?])")
_URL_PART = re.compile(r"://|[?&][\w.-]+=|\{-?[xyz]\}")  # a comma in a URL splits it over several cells
_HEMISPHERES = {"latitude": "NS", "longitude": "EW"}
_MISSING = {"", "-", "na", "n/a", "#n/a", "nan", "none", "null"}
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d{1,3})?", re.IGNORECASE)
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([,.' ])\d{3}(\1\d{3})*")


@dataclass(frozen=True)
class Row:
    """One line of a table. Each getter raises an error that names the file, the line, the value and the fix."""

    file: Path
    line: int
    cells: Mapping[str, str]
    decimal_comma: bool = False

    def has(self, column: str) -> bool:
        return self.cells.get(column, "").lower() not in _MISSING

    def text(self, column: str, default: str | None = None) -> str:
        if self.has(column):
            return self.cells[column]
        if default is None and self.cells.get(column):
            raise self.bad(column, "give a value, or remove the row")
        if default is None:
            raise self.error(f"{column} has no value; fill it in, or remove the row")
        return default

    def exact(self, column: str) -> Decimal:
        """A number with all its digits, as a float cannot hold a stamp."""
        text = _bare_number(self.text(column), column)
        if not _NUMBER.fullmatch(text):
            raise self.bad(column, "write a plain decimal number, such as 12.5")
        if "," in text and not self.decimal_comma and _GROUPED.fullmatch(text):
            raise self.bad(column, f"write {text.replace(',', '.')} or {text.replace(',', '')}, whichever is meant")
        return Decimal(text.replace(",", "."))

    def number(self, column: str, default: float | None = None, limits: tuple[float, float] | None = None) -> float:
        if default is not None and not self.cells.get(column):
            return default
        value = float(self.exact(column))
        low, high = limits or (-1e300, 1e300)
        if not (math.isfinite(value) and low <= value <= high):
            raise self.bad(column, f"give a value from {low:g} to {high:g}")
        return value

    def integer(self, column: str) -> int:
        text = _bare_number(self.text(column), column)
        if (grouped := _GROUPED.fullmatch(text)) and grouped[2]:
            return int(text.replace(grouped[1], ""))
        value = self.exact(column)
        if int(value.as_tuple().exponent) > 3:
            raise self.bad(column, "a spreadsheet has rounded it; save the column as text, with all its digits")
        if value != int(value):
            raise self.bad(column, "write a whole number")
        return int(value)

    def place(self, column: str) -> Path:
        """A path relative to the table."""
        return self.file.parent / re.sub(r"^~(?=/)", lambda _: str(Path.home()), self.text(column).replace("\\", "/"))

    def path(self, column: str) -> Path:
        """The same, for a file or folder that must exist."""
        path = self.place(column)
        if not os.path.exists(path):  # noqa: PTH110 (Path's own raises on an overlong name, and quotes it)
            raise self.bad(column, f"{path} does not exist; give a path relative to the table, or an absolute one")
        return path

    def blame(self, action: Callable[[A], B], value: A) -> B:
        """Act on a value from this row, and add the line to any complaint."""
        try:
            return action(value)
        except CrossviewError as error:
            raise self.error(str(error)) from error

    def bad(self, column: str, fix: str) -> CrossviewError:
        text = self.cells.get(column, "")
        if _URL_PART.search(text):  # it may hold a key, and `fix` may quote it
            return self.error(f"{column} holds a URL; give one value for each column, and put quotes around a URL")
        return self.error(f"{column} is {text[:200]!r}: {fix}")

    def error(self, problem: str) -> CrossviewError:
        return CrossviewError(f"{self.file}, line {self.line}: {problem}")


def read_table(path: Path, required: Sequence[str], aliases: Mapping[str, str] | None = None) -> list[Row]:
    """The rows under the line that names every required column. `aliases` maps other names to ours."""
    text = _read_text(path)
    spellings = {**_SPELLINGS, **(aliases or {})}
    delimiter, header_line, columns = _find_header(path, text, required, spellings)
    if twice := [name for name in columns if name and columns.count(name) > 1]:
        raise CrossviewError(f"{path}, line {header_line}: two columns mean {twice[0]}; rename or remove one")
    rows = []
    for line, cells in _records(path, text, delimiter):
        if line <= header_line or _is_remark(path, cells):
            continue
        if _column_name(cells[-1], spellings) == columns[-1] != "" and _names(cells, spellings) == columns:
            continue  # files joined end to end repeat the header
        row = Row(path, line, dict(zip(columns, cells, strict=False)), decimal_comma=delimiter != ",")
        if any(cells[len(columns) :]):
            raise row.error(
                f"{len(cells)} values stand under {len(columns)} columns; "
                f"write decimals with a point, and put quotes around text that holds {delimiter!r}"
            )
        rows.append(row)
    if not rows:
        raise CrossviewError(f"{path} has no rows under its header; add at least one")
    return rows


def _read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise CrossviewError(f"{path} is larger than {MAX_BYTES >> 20} MB; split it")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise CrossviewError(f"cannot read {path}: {error.strerror}; check the path") from error
    except UnicodeDecodeError as error:
        raise CrossviewError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from error


def _records(path: Path, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each record that is not blank, with the line it starts on."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for record in reader:
            if any(cells := [cell.strip().strip("\ufeff\u200b") for cell in record]):
                if reader.line_num > line and max(cell.count(delimiter) for cell in cells) > len(cells):
                    raise csv.Error("a quote swallows the lines after it")
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise CrossviewError(f"{path}, line {line}: {error}; close the quote, or save the file as CSV") from error


def _is_remark(path: Path, cells: Sequence[str]) -> bool:
    """A comment, a code fence, or a row that only repeats our own units."""
    if cells[0].startswith(("#", "```")):  # unless it is a spreadsheet's error, or a file's name
        return not (_CELL_ERROR.fullmatch(cells[0]) or os.path.isfile(path.parent / cells[0]))  # noqa: PTH113
    return all(cell.strip("()[]") in _UNIT_NAMES for cell in cells)


def _find_header(
    path: Path, text: str, required: Sequence[str], spellings: Mapping[str, str]
) -> tuple[str, int, list[str]]:
    """The delimiter is the one that makes a line read as the header, so nothing is guessed from the data."""
    top = "\n".join(text.split("\n", _TITLE_ROWS)[:_TITLE_ROWS])
    needed, known = set(required), set(spellings.values())
    candidates = (
        (delimiter, line, _names(cells, spellings))
        for delimiter in _DELIMITERS
        for line, cells in enumerate(_lines(top, delimiter), 1)
    )
    # A title may hold a column's name too, but the header holds more of them.
    best = max(candidates, key=lambda each: (len(needed & set(each[2])), len(known & set(each[2]))))
    if missing := [name for name in required if name not in best[2]]:
        found = f"line {best[1]} has only {', '.join(best[2])[:200]}" if needed & set(best[2]) else "no line names one"
        raise CrossviewError(f"{path} needs the columns {', '.join(missing)}, but {found}; add or rename them")
    return best


def _lines(text: str, delimiter: str) -> Iterator[list[str]]:
    for line in text.replace("\0", "").split("\n"):
        yield next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True), [])


def _names(cells: Sequence[str], spellings: Mapping[str, str]) -> list[str]:
    return [_column_name(cell, spellings) for cell in cells]


def _column_name(cell: str, spellings: Mapping[str, str]) -> str:
    """`Height (m)`, `heightM` and `HEIGHT-M` are all `height_m`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", cell)).replace("°", " deg")
    name = "_".join(re.findall(r"[^\W_]+", spaced.lower()))
    name = re.sub(r"^(lat|latitude|lon|longitude)_deg$", r"\1", name)
    return spellings.get(name, name)


def _bare_number(text: str, column: str) -> str:
    """Without a spreadsheet's guards, the column's own unit, or a hemisphere's letter."""
    text = unicodedata.normalize("NFKC", text).replace("−", "-").replace("–", "-").lstrip("'=").strip('"')
    if (letters := _HEMISPHERES.get(column)) and (found := re.fullmatch(rf"([\d.,]+)[° ]*([{letters}])", text.upper())):
        return found[1] if found[2] == letters[0] else f"-{found[1]}"
    for unit in _UNITS.get("deg" if letters else column.rpartition("_")[2], ()):
        text = text.removesuffix(unit)
    return text.strip()

"""Writes config/localize.yaml and the parameter tables of docs/reference.md from the settings: `make reference`."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

import yaml

from crossview_ros.settings.loading import SPECS, VERSION, Spec

MARK = "<!-- `make reference` writes what follows. -->\n"


def generated(root: Path) -> dict[Path, str]:
    """What each file should hold."""
    page = root / "docs" / "reference.md"
    written_by_hand = page.read_text(encoding="utf-8").partition(MARK)[0]
    return {
        root / "config" / "localize.yaml": "\n".join(_config_lines()) + "\n",
        page: written_by_hand + MARK + "\n".join(_table_lines()) + "\n",
    }


def _config_lines() -> Iterator[str]:
    yield "# Every setting at its default. Copy this file, keep the lines you change, and pass it to the launch file"
    yield "# as params_file:=FILE, or to the crossview command as --config FILE."
    yield from ("/**:", "  ros__parameters:", f"    version: {VERSION}")
    for group, specs in _groups():
        yield from ("", f"    {group}:")
        for spec in specs:
            text = spec.description + (f" ({_allowed(spec)})" if _allowed(spec) else "")
            yield from textwrap.wrap(text, 120, initial_indent="      # ", subsequent_indent="      # ")
            yield f"      {spec.key.partition('.')[2]}: {_default(spec)}"


def _table_lines() -> Iterator[str]:
    for group, specs in _groups():
        yield from ("", f"### {group}", "", "| Parameter | Default | Allowed | Meaning |", "|---|---|---|---|")
        for spec in specs:
            yield f"| `{spec.key}` | `{_default(spec)}` | {_allowed(spec)} | {spec.description} |"


def _groups() -> Iterator[tuple[str, Iterator[Spec]]]:
    return groupby(SPECS.values(), lambda spec: spec.key.partition(".")[0])


def _default(spec: Spec) -> str:
    value = (list(spec.default) or "") if spec.is_list else spec.default  # ROS has no empty list
    return yaml.safe_dump([value], default_flow_style=True).strip()[1:-1]


def _allowed(spec: Spec) -> str:
    values = f"{spec.limits[0]:g} to {spec.limits[1]:g}" if spec.limits else ", ".join(spec.choices)
    return ", each ".join(filter(None, ["a list" if spec.is_list else "", values]))


if __name__ == "__main__":
    for path, text in generated(Path()).items():
        path.write_text(text, encoding="utf-8")

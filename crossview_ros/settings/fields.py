"""How a setting is declared."""

from __future__ import annotations

from dataclasses import field
from typing import TypeVar

T = TypeVar("T")


def setting(
    default: T, description: str, *, limits: tuple[float, float] | None = None, choices: tuple[str, ...] = ()
) -> T:
    """A dataclass field that also yields a ROS parameter, a line of the config file and a row of the reference."""
    return field(default=default, metadata={"description": description, "limits": limits, "choices": choices})

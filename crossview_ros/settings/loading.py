"""The one validator: files, `--set` and ROS parameters all come here as flat dotted keys."""

from __future__ import annotations

import difflib
import math
import re
import typing
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, fields
from typing import Any

from crossview_ros.errors import CrossviewError
from crossview_ros.settings import Settings
from crossview_ros.settings.redaction import redact, redact_value

VERSION = 1
ROS_OWN = ("use_sim_time", "qos_overrides", "start_type_description_service")
BOOLEANS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}
EXPECTED = {bool: "true or false", int: "a whole number", float: "a number such as 1.5", str: "text"}
GROUPS = typing.get_type_hints(Settings)


@dataclass(frozen=True)
class Spec:
    key: str
    kind: type  # of the value, or of each element of a list
    is_list: bool
    default: Any
    description: str
    limits: tuple[float, float] | None
    choices: tuple[str, ...]

    def check(self, value: object) -> Any:
        """The value in its declared type. Text is parsed, so every source may pass what it has."""
        if not self.is_list:
            return self._check_one(value)
        if isinstance(value, str):
            parts = re.sub(r"^\s*\[(.*)\]\s*$", r"\1", value).split(",")
            value = [part.strip(" '\"") for part in parts] if any(part.strip() for part in parts) else []
        return tuple(map(self._check_one, value if isinstance(value, Iterable) else [value]))

    def _check_one(self, value: object) -> Any:
        try:
            parsed = self._parse(value)
        except (ValueError, KeyError):
            raise CrossviewError(f"{self.key} must be {EXPECTED[self.kind]}, not {_shown(value)}") from None
        if self.limits and not self.limits[0] <= parsed <= self.limits[1]:
            raise CrossviewError(f"{self.key} must be from {self.limits[0]:g} to {self.limits[1]:g}, not {parsed:g}")
        if self.choices and parsed not in self.choices:
            raise CrossviewError(f"{self.key} must be one of {', '.join(self.choices)}, not {_shown(value)}")
        return parsed

    def _parse(self, value: object) -> Any:
        if not isinstance(value, str | int | float):
            raise ValueError
        text = str(value).strip()
        if self.kind is str:
            return next((choice for choice in self.choices if choice.lower() == text.lower()), text)
        if self.kind is bool:
            return BOOLEANS[text.lower()]
        number = float(text.replace("−", "-"))
        if not math.isfinite(number) or (self.kind is int and not number.is_integer()):
            raise ValueError
        return self.kind(number)


def _specs() -> Iterator[Spec]:
    for name, group in GROUPS.items():
        hints = typing.get_type_hints(group)
        for field in fields(group):
            element = typing.get_args(hints[field.name])
            kind = element[0] if element else hints[field.name]
            yield Spec(f"{name}.{field.name}", kind, bool(element), field.default, **field.metadata)


SPECS = {spec.key: spec for spec in _specs()}


def build_settings(values: Mapping[str, object]) -> Settings:
    """The defaults, with these values in their place."""
    if str(values.get("version", VERSION)) != str(VERSION):
        raise CrossviewError(
            f"these settings are version {values['version']} and this release reads version {VERSION}; "
            "upgrade crossview_ros"
        )
    checked: dict[str, dict[str, Any]] = {name: {} for name in GROUPS}
    for key, value in values.items():
        if key == "version" or key.partition(".")[0] in ROS_OWN:
            continue
        if key not in SPECS:
            raise CrossviewError(f"unknown setting {_shown(key)}; {_suggestion(key)}")
        group, _, name = key.partition(".")
        checked[group][name] = SPECS[key].check(value)
    return Settings(**{name: group(**checked[name]) for name, group in GROUPS.items()})


def flatten(settings: Settings) -> dict[str, Any]:
    return {
        f"{name}.{field.name}": getattr(getattr(settings, name), field.name)
        for name, group in GROUPS.items()
        for field in fields(group)
    }


def _shown(value: object) -> str:
    return repr(redact_value(value)) if isinstance(value, str) else redact(repr(value))


def _suggestion(key: str) -> str:
    key = key.lower()
    same_part = [known for known in SPECS if key.rpartition(".")[2] in known.split(".")]
    close = same_part or difflib.get_close_matches(key, SPECS, n=1)
    return f"did you mean {close[0]}?" if close else "docs/reference.md lists them all"

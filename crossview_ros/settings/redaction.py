"""Keeps providers' keys out of logs, reports and saved settings."""

from __future__ import annotations

import re
from typing import Any

URL = re.compile(r"(?P<scheme>\b[a-z][a-z0-9]*://)(?:[^/\s]*@)?(?P<host>[\w.{}-]*(?::\d+)?)\S*", re.IGNORECASE)
PARAMETER = re.compile(r"(?<=[?&])([\w.-]+)=[^&\s]*")  # of a URL typed with a space, or without its scheme


def redact(text: str) -> str:
    """Cut every URL down to its host: a key may sit in the user name, the path or the query."""
    return PARAMETER.sub(r"\1=…", URL.sub(r"\g<scheme>\g<host>/…", text))


def redact_value(value: str) -> str:
    """The same for one setting, in which a URL runs to the end, spaces and all."""
    return redact(re.sub(r"\s", "%20", value) if URL.match(value) else value)


def shown(value: Any) -> Any:
    """A setting as a ROS parameter that others may read."""
    if isinstance(value, tuple):
        return [shown(item) for item in value] or ""  # ROS has no empty list
    return redact_value(value) if isinstance(value, str) else value

"""A provider's key: taken from the environment, and kept out of all that is shown or saved."""

from __future__ import annotations

import os
import re
from urllib.parse import quote

from crossview_ros.errors import CrossviewError

VARIABLE = re.compile(r"\$\{(\w+)\}")
_LOGIN = re.compile(r"(?<=://)[^/?]*@")
_KEY_PARAMETER = re.compile(r"(?<=[?&])[^=&]*(key|token|secret|sig|pass|auth)[^=&]*=[^&]*", re.IGNORECASE)


def is_url(source: str) -> bool:
    return "://" in source


def without_keys(url: str) -> str:
    """What identifies a service, so that a new key still finds the tiles that the old one fetched. Not for showing."""
    return _KEY_PARAMETER.sub("", _LOGIN.sub("", url))


def key_from_environment(name: str) -> str:
    """The variable's value, escaped so that it stays one part of a URL."""
    if not (key := os.environ.get(name, "").strip()):
        raise CrossviewError(f"The imagery URL needs the environment variable {name}: export it.")
    return quote(key, safe="")

"""Keeps providers' keys out of logs, reports and saved settings."""

from __future__ import annotations

import re

URL = re.compile(r"(?P<scheme>https?://)(?:[^/\s]*@)?(?P<host>[^/?#\s'\"]*)\S*", re.IGNORECASE)


def redact(text: str) -> str:
    """Cut every URL down to its host: a key may sit in the user name, the path or the query."""
    return URL.sub(r"\g<scheme>\g<host>/…", text)

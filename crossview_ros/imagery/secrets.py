"""Keeps a provider's key out of everything that is shown or saved."""

from __future__ import annotations

import os
import re
from urllib.parse import quote

from crossview_ros.errors import CrossviewError

HIDDEN = "***"
VARIABLE = re.compile(r"\$\{(\w+)\}")

_LOGIN = re.compile(r"(?<=://)[^/?]*(?=@)")
_PARAMETER = re.compile(r"(?<=[?&;])([^=&;]*=)?([^&]+)")
_PUBLIC_NAME = re.compile(r"(service|request|version|layers?|styles?|format|[cs]rs|transparent|tilematrixset)=", re.I)
_KEY_PARAMETER = re.compile(r"(?<=[?&])[^=&]*(key|token|secret|sig|pass|auth|session)[^=&]*=[^&]*", re.I)
_PLACEHOLDERS = re.compile(r"(\$?\{[^{}]*\}[:,]?)+")
_PATH_WORD = re.compile(r"(\$?\{[^{}]*\})|[^/{}$]+")
_PUBLIC_WORD = re.compile(r"([\W_]*([a-z]{1,12}|[A-Z][a-z]{1,11}|[A-Z]{1,12}|[a-z]?\d{1,4}x?)(?![^\W_]))*[\W_]*")


def is_url(source: str) -> bool:
    return "://" in source


def redact(source: str) -> str:
    """A source that is safe to show. Any part of a URL that could be a key is hidden; ${NAME} stays."""
    if not is_url(source):
        source, mark, query = source.partition("?")  # It may be a URL that lacks its scheme.
        return source + _PARAMETER.sub(_hide_value, mark + query)
    address, mark, query = _LOGIN.sub(HIDDEN, source).partition("?")
    scheme, _, rest = address.partition("://")
    host, slash, path = rest.partition("/")
    path = _PATH_WORD.sub(lambda word: word[0] if word[1] or _PUBLIC_WORD.fullmatch(word[0]) else HIDDEN, path)
    return f"{scheme}://{host}{slash}{path}{_PARAMETER.sub(_hide_value, mark + query)}"


def without_keys(url: str) -> str:
    """What identifies a service, so that a new key still finds the tiles that the old one fetched. Not for showing."""
    return _KEY_PARAMETER.sub("", _LOGIN.sub("", url))


def key_from_environment(name: str) -> str:
    """The variable's value, escaped so that it stays one part of a URL."""
    return quote(os.environ.get(name, "").strip(), safe="")


def missing_key(url: str) -> CrossviewError | None:
    names = [name for name in VARIABLE.findall(url) if not key_from_environment(name)]
    return CrossviewError(f"The imagery URL needs the environment variable {names[0]}: export it.") if names else None


def _hide_value(parameter: re.Match[str]) -> str:
    name, value = parameter[1] or "", parameter[2]
    return parameter[0] if _PUBLIC_NAME.fullmatch(name) or _PLACEHOLDERS.fullmatch(value) else name + HIDDEN

"""What is wrong with the inputs now, each said once."""

from __future__ import annotations

import re
from collections.abc import Callable

MAX_WARNINGS_OF_A_KIND = 5


class Problems:
    def __init__(self, warn: Callable[[str], object]) -> None:
        self._warn = warn
        self._standing: dict[tuple[str, str], str] = {}
        self._warned: dict[tuple[str, str], set[str]] = {}

    def report(self, topic: str, kind: str, text: str, quietly: bool = False) -> None:
        self._standing[topic, kind] = line = f"{topic}: {text}"
        warned = self._warned.setdefault((topic, kind), set())
        wording = re.sub(r"[-+.\d]+", "", text)  # other numbers make no new problem
        if not quietly and wording not in warned and len(warned) < MAX_WARNINGS_OF_A_KIND:
            warned.add(wording)
            self._warn(line)

    def clear(self, topic: str, kind: str) -> None:
        self._standing.pop((topic, kind), None)

    def standing(self, topic: str | None = None) -> list[str]:
        # Copied in one step, as the thread that decodes images reports too.
        return [line for (about, _), line in self._standing.copy().items() if topic in (None, about)]

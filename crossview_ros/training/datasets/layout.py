"""A benchmark's folder. Whatever is missing or malformed in it is reported with the layout that was expected."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import cv2
import numpy as np

from crossview_ros.errors import CrossviewError

T = TypeVar("T")


@dataclass(frozen=True)
class Layout:
    root: Path
    expected: str

    def error(self, problem: str) -> CrossviewError:
        return CrossviewError(f"{problem}. Expected under {self.root}: {self.expected}")

    def file(self, *names: str) -> Path:
        """The first of these that exists."""
        for name in names:
            if (self.root / name).is_file():
                return self.root / name
        raise self.error(f"{self.root / names[0]} is missing")

    def parse(self, path: Path, parse_line: Callable[[list[str]], T], separator: str | None = None) -> list[T]:
        records = []
        for number, line in enumerate(path.read_text("utf-8-sig", errors="replace").splitlines(), 1):
            if line.strip():
                try:
                    records.append(parse_line(line.strip().split(separator)))
                except (ValueError, IndexError):
                    raise self.error(f"{path}, line {number}, is not in the published format: {line[:80]!r}") from None
        if not records:
            raise self.error(f"{path} is empty")
        return records

    def image(self, *names: str) -> np.ndarray:
        path = self.file(*names)
        bgr = cv2.imread(str(path))
        if bgr is None:
            raise CrossviewError(f"{path} is not a readable image; download it again")
        return cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB, dst=bgr)

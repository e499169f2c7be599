"""What every kind of imagery offers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import numpy as np

from crossview_ros.geometry.grid import Grid

if TYPE_CHECKING:
    from crossview_ros.geometry.local_frame import LocalFrame


@dataclass(frozen=True, eq=False)
class Patch:
    rgb: np.ndarray  # (height, width, 3) uint8
    valid: np.ndarray  # (height, width) bool: false where there is no imagery
    problem: str = ""  # why a part is missing that a later read may bring


class ImagerySource(Protocol):
    @property
    def credit(self) -> str: ...

    def read(self, frame: LocalFrame, grid: Grid) -> Patch:
        """The imagery on a grid of `frame`. It may wait on the network, and any thread may call it."""

    def close(self) -> None: ...

"""The origin of the map: given, or the first fix that the following ones bear out."""

from __future__ import annotations

import logging

import numpy as np

from crossview_ros.geometry.local_frame import LocalFrame
from crossview_ros.measurements import Fix

WILD_M = 1000.0
SETTLING_FIXES = 50

logger = logging.getLogger(__name__)


class Datum:
    def __init__(self, given: tuple[float, ...]) -> None:
        self.frame = LocalFrame(*given) if given else None
        self._near = SETTLING_FIXES if given else 0
        self._far = 0

    @property
    def confirmed(self) -> bool:
        """Whether imagery may be fetched: one fix alone may be a receiver's memory of another town."""
        return self._near > 1

    def add(self, fix: Fix) -> np.ndarray | None:
        """The fix in the map, whose frame this may set or replace. None if it is no place on Earth."""
        if not (abs(fix.latitude) <= 90 and abs(fix.longitude) <= 360):
            logger.warning("A fix at %s, %s was dropped", fix.latitude, fix.longitude)
            return None
        if self.frame:
            xy = self.frame.to_xy(fix.latitude, fix.longitude)
            if self._near >= SETTLING_FIXES or np.hypot(*xy) < WILD_M:
                self._near, self._far = self._near + 1, 0
                if self._near == 2:
                    origin = f"{self.frame.latitude:.8f}, {self.frame.longitude:.8f}"
                    logger.info("The map's origin is the first fix. To keep it, set fusion.datum: '%s'", origin)
                return xy
            self._far += 1
            if self._far < self._near:
                return xy
        self.frame, self._near, self._far = LocalFrame(fix.latitude, fix.longitude), 1, 0
        return np.zeros(2)

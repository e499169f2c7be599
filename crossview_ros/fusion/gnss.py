"""Fixes as receivers really give them, and the origin of the map that they are placed in."""

from __future__ import annotations

import logging
import math
import statistics
from collections import deque
from dataclasses import dataclass, field, replace

import numpy as np

from crossview_ros.fusion.gaussian import is_covariance
from crossview_ros.geometry.local_frame import LocalFrame
from crossview_ros.ground.motion import Motion
from crossview_ros.measurements import Fix

RTK_M = 0.075  # only a carrier-phase solution is this good, in its claim and in its scatter
CODE_BIAS_M = 3.5  # any other is metres off, whatever it claims
UNDERSTATEMENT = 1.15  # of a claim that is larger still
BIAS_TIME_S = 60.0
FIX_PERIOD_S = 0.18  # faster fixes share their errors, and add only work
HOLD_S = 1.5  # a driver may repeat a solution until the next one
WILD_M = 1000.0
SETTLING_FIXES = 50

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class LocalFix:
    time_s: float
    xy: complex  # the antenna in the map
    antenna: complex  # in the base frame
    claimed_m: float
    rtk: bool
    delay_s: float = 0.0  # has been taken off its stamp
    scatter_m: float = 0.0
    repeated: bool = False  # the position has not changed at all for a while

    @staticmethod
    def of(fix: Fix, time_s: float, xy: np.ndarray, default_sigma_m: float) -> LocalFix:
        claimed_m = default_sigma_m / UNDERSTATEMENT
        if fix.covariance is not None and is_covariance(fix.covariance):
            claimed_m = math.sqrt(np.linalg.eigvalsh(fix.covariance)[-1])
        return LocalFix(
            time_s, complex(*xy), complex(*fix.antenna_xy), claimed_m, bool(claimed_m <= RTK_M and not fix.sbas)
        )

    @property
    def bias_m(self) -> float:
        """The sigma of the error that wanders, on each axis."""
        return max(self.claimed_m, 0.01) if self.rtk else max(CODE_BIAS_M, UNDERSTATEMENT * self.claimed_m)

    @property
    def noise_m(self) -> float:
        """And of the error that is new in each fix."""
        return max(0.03 + 0.13 * self.bias_m, self.scatter_m)


@dataclass
class Receiver:
    """Holds a receiver's claims against its own fixes."""

    _recent: deque[LocalFix] = field(default_factory=lambda: deque(maxlen=2))
    _mismatches_m: deque[float] = field(default_factory=lambda: deque(maxlen=25))
    _changed_s: float = -math.inf

    def assess(self, fix: LocalFix, motion: Motion) -> LocalFix | None:
        """None for a solution that was only published again."""
        if repeated := bool(self._recent and fix.xy == self._recent[-1].xy):
            if fix.time_s - self._changed_s < HOLD_S:
                return None
        elif len(self._recent) == 2 and self._recent[1].time_s < fix.time_s:
            earlier, last = self._recent
            moved, shown = motion.between(last.time_s, fix.time_s), fix.xy - last.xy
            expected_m = abs(moved.xy + fix.antenna * (np.exp(1j * moved.yaw_rad) - 1))
            if moved.variance_m2 > RTK_M:  # no odometry, so go by the receiver's last speed
                expected_m = abs((last.xy - earlier.xy) * moved.time_s / (last.time_s - earlier.time_s))
            self._mismatches_m.append(max(abs(abs(shown) - expected_m) - 0.05 * expected_m, 0))
        self._changed_s = self._changed_s if repeated else fix.time_s
        self._recent.append(fix)
        scatter_m = statistics.median(self._mismatches_m) if len(self._mismatches_m) > 2 else 1.01 * RTK_M
        return replace(fix, rtk=fix.rtk and bool(scatter_m <= RTK_M), scatter_m=scatter_m, repeated=repeated)


class Datum:
    """The origin of the map: given, or the first fix that the following ones bear out."""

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

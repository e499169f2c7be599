"""From a search's raw moments to a covariance and a probability that hold on unseen scenes."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from crossview_ros.matching.interface import SearchWindow
from crossview_ros.model.layout import CELL_M, YAW_STEPS

# Training spreads each true pose over the cells around it, which adds this much to every posterior.
_GRID_VARIANCE = np.diag([CELL_M, CELL_M, math.tau / YAW_STEPS]) ** 2 / 6


@dataclass(frozen=True)
class Calibration:
    temperature: float = 1.0
    floor_m: float = 0.2
    floor_rad: float = 0.01
    evidence_slope: float = 1.0
    evidence_offset: float = -0.5  # no evidence at all is no match
    paint_weight: float = 1.0  # of the fine stage's scores, where there is one
    line_weight: float = 1.0  # for its other lines. With both at 0, the stage is skipped
    cautious_scores: bool = False  # whether the scores, like the pose, distrust peaks along the road

    def gains(self) -> np.ndarray:
        """What multiplies the scores of the coarse stage, of paint and of other lines."""
        return np.array([1 / self.temperature, self.paint_weight, self.line_weight])

    def probability(self, evidence: float) -> float:
        return 0.5 + 0.5 * math.tanh((self.evidence_slope * evidence + self.evidence_offset) / 2)

    def covariance(
        self, raw: np.ndarray, probability: float, window: SearchWindow, cell_m: float = CELL_M
    ) -> np.ndarray:
        """A rejected match falls back, by degrees, on the window that it was given. `cell_m` is the lattice's."""
        # This takes the grid's variance from wide directions, and keeps narrow ones positive.
        sharpened = raw @ np.linalg.solve(raw + _GRID_VARIANCE * (cell_m / CELL_M) ** 2, raw)
        floor = np.diag([self.floor_m, self.floor_m, self.floor_rad]) ** 2
        prior = np.diag([window.sigma_m**2, window.sigma_m**2, window.yaw_range_rad**2 / 3])
        doubt = max(0.0, 1 - 2 * probability)
        return (1 - doubt) * (sharpened + sharpened.T) / 2 + doubt * prior + floor

"""A match's scores as something to look at."""

from __future__ import annotations

import numpy as np

from crossview_ros.matching.interface import Match

_RANGE_NATS = 6.0  # a place 400 times less likely than the best is cold


def heat(match: Match) -> np.ndarray:
    """The log likelihood of each position over all yaws, from 0 to 1 on `match.scores.grid`. Row 0 is north.

    Scores that say nothing stay cold, and a weak peak stays dim: neither is stretched to look like a lock.
    """
    log_ratio = match.scores.log_ratio
    likelihood = np.exp(log_ratio - log_ratio.max()).sum(axis=0)
    score = np.log(np.maximum(likelihood / likelihood.max(), np.exp(-_RANGE_NATS)))
    floor = np.median(score)
    return np.asarray(np.clip((score - floor) / max(-floor, _RANGE_NATS / 2), 0, 1), np.float32)

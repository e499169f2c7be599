"""The default matcher for programs in which one thread prepares imagery while another matches."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from time import monotonic

import numpy as np

from crossview_ros.matching.default import DefaultMatcher, Located
from crossview_ros.matching.interface import Query
from crossview_ros.matching.map_cache import Square
from crossview_ros.model.network import MapFeatures
from crossview_ros.model.weights import Weights
from crossview_ros.settings.model import ModelSettings

_JITTER_S = 0.1  # of a keyframe's arrival


class Rhythm:
    """Keyframes come at a steady pace, so other work can be fitted in between their matches."""

    def __init__(self) -> None:
        self._last_s = self._next_s = 0.0
        self._free = threading.Condition()

    @contextmanager
    def beat(self) -> Iterator[None]:
        now_s = monotonic()
        self._last_s, self._next_s = now_s, 2 * now_s - self._last_s
        with self._free:
            self._free.notify_all()
            yield

    def wait_for_gap(self, length_s: float) -> None:
        """Let the next beat pass if it is due within this long. One that fails to come is given up."""
        with self._free:
            due_s = self._next_s - monotonic()
            if -_JITTER_S < due_s < length_s + _JITTER_S:
                self._free.wait(due_s + _JITTER_S)


class ThreadedMatcher(DefaultMatcher):
    """Does all of torch's work on one thread of its own.

    OpenMP gives each calling thread a team, and once the teams outnumber the cores it puts them to sleep after every
    operation. That nearly doubles the time of a match.
    """

    def __init__(self, weights: Weights, settings: ModelSettings) -> None:
        self._thread = ThreadPoolExecutor(1, "network")
        self._thread.submit(super().__init__, weights, settings).result()

    def encode_block(self, rgb: np.ndarray, valid: np.ndarray) -> MapFeatures:
        return self._thread.submit(super().encode_block, rgb, valid).result()

    def locate(self, query: Query, features: Callable[[Square], MapFeatures | None]) -> Located | None:
        return self._thread.submit(super().locate, query, features).result()


class LiveMatcher(ThreadedMatcher):
    """Takes longer to load, and then keeps no keyframe waiting: for a kernel to be planned, or for the map."""

    def __init__(self, weights: Weights, settings: ModelSettings) -> None:
        super().__init__(weights, settings)
        self._rhythm, self._block_s = Rhythm(), 0.0
        self.warm_up()

    def encode_block(self, rgb: np.ndarray, valid: np.ndarray) -> MapFeatures:
        self._rhythm.wait_for_gap(self._block_s)
        started_s = monotonic()
        block = super().encode_block(rgb, valid)
        self._block_s = monotonic() - started_s
        return block

    def locate(self, query: Query, features: Callable[[Square], MapFeatures | None]) -> Located | None:
        with self._rhythm.beat():
            return super().locate(query, features)

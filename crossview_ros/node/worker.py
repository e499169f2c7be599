"""Slow work, away from the executor."""

from __future__ import annotations

import logging
import os
import threading
from collections.abc import Callable

from crossview_ros.errors import CrossviewError

BACKGROUND_NICENESS = 5  # gives way to a match, yet is not starved while it holds the interpreter's lock
log = logging.getLogger(__name__)


class Worker:
    """A thread with no queue to fall behind on: of the jobs that wait under one key, only the newest is done."""

    def __init__(self, name: str, background: bool = False) -> None:
        self.problem = ""  # why the last job failed
        self.skipped = 0
        self._jobs: dict[str, Callable[[], object]] = {}
        self._changed = threading.Condition()
        self._closed = False
        self._thread = threading.Thread(target=self._work, args=[background], name=name, daemon=True)
        self._thread.start()

    def submit(self, job: Callable[[], object], key: str = "") -> None:
        with self._changed:
            self.skipped += key in self._jobs
            self._jobs[key] = job  # a replaced job keeps its turn, so a fast camera cannot starve a slow one
            self._changed.notify()

    def clear(self) -> None:
        with self._changed:
            self._jobs.clear()

    def close(self) -> None:
        """Give the running job a moment to end. One that waits on the network is left behind."""
        with self._changed:
            self._closed = True
            self._changed.notify()
        self._thread.join(0.5)

    def _work(self, background: bool) -> None:
        if background:
            os.nice(BACKGROUND_NICENESS)  # on Linux, of this thread alone
        logged = ""
        while job := self._next():
            try:
                job()
                self.problem = ""
            except Exception as error:  # the robot must keep its pose, from GNSS and odometry if need be
                expected = isinstance(error, CrossviewError)
                problem = str(error) if expected else f"{self._thread.name} failed: {error!r}"
                if problem != logged:
                    log.error("%s", problem, exc_info=not expected)
                self.problem = logged = problem

    def _next(self) -> Callable[[], object] | None:
        with self._changed:
            self._changed.wait_for(lambda: self._jobs or self._closed)
            return None if self._closed else self._jobs.pop(next(iter(self._jobs)))

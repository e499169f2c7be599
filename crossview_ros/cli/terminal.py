"""What a long command does at the terminal: warnings, progress and stopping."""

from __future__ import annotations

import logging
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(f"warning: {record.getMessage()}", file=sys.stderr)  # looked up now, as a progress bar replaces it


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[float], None]]:
    """Takes the share that is done. Warnings print above the bar; a log file gets only those."""
    logger, handler = logging.getLogger("crossview_ros"), _Warnings(logging.WARNING)
    logger.addHandler(handler)
    try:
        if sys.stderr.isatty():
            from rich.console import Console
            from rich.progress import Progress

            with Progress(console=Console(stderr=True), transient=True, refresh_per_second=4) as bar:
                task = bar.add_task(label, total=1.0)
                yield lambda share: bar.update(task, completed=share)
        else:
            yield lambda share: None
    finally:
        logger.removeHandler(handler)


@contextmanager
def stop_requests() -> Iterator[Callable[[], bool]]:
    """Whether Ctrl-C or a scheduler has asked to stop, so that work can end between steps. A second one interrupts."""
    requests: list[int] = []

    def request(number: int, _: object) -> None:
        requests.append(number)
        if requests[1:]:
            raise KeyboardInterrupt

    before = {number: signal.signal(number, request) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield lambda: bool(requests)
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)

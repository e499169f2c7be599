"""The executables: start ROS, spin one node on one thread, and stop cleanly."""

from __future__ import annotations

import gc
import logging
import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import closing

import rclpy
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.signals import SignalHandlerOptions

from crossview_ros.errors import CrossviewError
from crossview_ros.memory import keep_freed_memory
from crossview_ros.node.parameters import read_settings
from crossview_ros.settings.redaction import redact


def localizer() -> None:
    _run("crossview", _localize)


def bag_player() -> None:
    _run("bag_player", _play)


def _localize(node: Node) -> None:
    settings = read_settings(node)
    from crossview_ros.node.live import LiveLocalizer  # after the settings, so that a typing error shows at once

    keep_freed_memory()
    with closing(LiveLocalizer(node, settings)):
        gc.freeze()  # or a full collection would walk all of torch's objects, and hold up a pose for it
        _spin(node)


def _play(node: Node) -> None:
    from crossview_ros.node.player import play

    play(node)


class RosLog(logging.Handler):
    """Sends the package's log to the console and /rosout."""

    def __init__(self, node: Node) -> None:
        super().__init__()
        self._logger = node.get_logger()

    def emit(self, record: logging.LogRecord) -> None:
        text = redact(self.format(record))
        # rclpy ties a severity to each line of source.
        if record.levelno >= logging.ERROR:
            self._logger.error(text)
        elif record.levelno >= logging.WARNING:
            self._logger.warning(text)
        else:
            self._logger.info(text)


def _run(name: str, work: Callable[[Node], None]) -> None:
    _on_stop_signal(_interrupt)
    try:
        # rclpy's own handlers would shut the context down under the threads that still publish.
        rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
        node = Node(name)
    except RuntimeError as error:
        reason = " ".join(str(error).split()).partition(", at ")[0]
        sys.exit(f"{name}: ROS refused the arguments or the parameter file: {redact(reason)}")
    log = logging.getLogger("crossview_ros")
    log.handlers, log.propagate = [RosLog(node)], False
    log.setLevel(logging.INFO)
    status = 0
    try:
        work(node)
    except KeyboardInterrupt:
        pass
    except (CrossviewError, OSError) as error:
        log.error("%s", error)
        status = 1
    log.handlers = [logging.NullHandler()]
    node.destroy_node()
    rclpy.shutdown()
    # An ordinary exit would wait for threads that a silent tile server is holding up.
    os._exit(status)


def _on_stop_signal(action: Callable[[], None]) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: action())


def _interrupt() -> None:
    _on_stop_signal(lambda: None)  # Ctrl-C may come twice: from the terminal, and from `ros2 launch`
    raise KeyboardInterrupt


def _spin(node: Node) -> None:
    stop = threading.Event()
    _on_stop_signal(stop.set)  # an exception in the middle of rclpy's C code would come out as another
    executor = SingleThreadedExecutor()
    executor.add_node(node)
    while not stop.is_set():
        executor.spin_once(timeout_sec=0.2)

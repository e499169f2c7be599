"""A few seconds of live topics, for `crossview doctor`."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import rclpy
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.signals import SignalHandlerOptions

from crossview_ros.node.inlet import Inlet, message_class, published_topics

DISCOVERY_S = 2.0
MAX_BYTES = 1 << 30  # of images held; a raw 4K camera ends the listening early


def listen(
    seconds: float, choose: Callable[[dict[str, str]], Iterable[str]]
) -> tuple[dict[str, str], list[tuple[str, int, Any]]]:
    """Every published topic's type, and (topic, arrival_ns, message) on those that `choose` picks from them."""
    context = rclpy.Context()
    rclpy.init(args=[], context=context, signal_handler_options=SignalHandlerOptions.NO)
    node = Node("crossview_doctor", context=context)
    records: list[tuple[str, int, Any]] = []
    held_bytes = 0

    def keep(topic: str, message: Any) -> None:
        nonlocal held_bytes
        held_bytes += len(getattr(message, "data", b""))
        records.append((topic, time.time_ns(), message))

    try:
        time.sleep(DISCOVERY_S)
        kinds = published_topics(node)
        for topic in choose(kinds):
            kind = message_class(kinds[topic])
            latched = kind.__name__ in ("CameraInfo", "TFMessage")
            Inlet(node, topic, [kind], partial(keep, topic), depth=100, latched=latched)
        executor = SingleThreadedExecutor(context=context)
        executor.add_node(node)
        end_s = time.monotonic() + seconds
        while time.monotonic() < end_s and held_bytes < MAX_BYTES:
            executor.spin_once(timeout_sec=0.1)
    finally:
        node.destroy_node()
        context.shutdown()
    return kinds, records

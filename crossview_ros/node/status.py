"""Says how the localizer is doing: on /diagnostics every second, and at once when that changes."""

from __future__ import annotations

import logging
import math
import time
from collections import deque
from collections.abc import Mapping, Sequence

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray
from rclpy.node import Node

from crossview_ros.estimate import Health, State
from crossview_ros.messages.outputs import Outputs

PERIOD_S = 1.0
MAX_LATENCY_MS = 1000.0
log = logging.getLogger(__name__)


class Status:
    def __init__(self, node: Node, outputs: Outputs) -> None:
        self._node, self._outputs = node, outputs
        self._publisher = node.create_publisher(DiagnosticArray, "/diagnostics", 10)
        self._health = Health(State.WAITING, "")
        self._sent_s = -math.inf
        self._warned: Sequence[str] = ()
        self._latencies_ms: deque[float] = deque(maxlen=1000)
        self._matches = 0
        self._has_locked = False

    def count_match(self, latency_s: float) -> None:
        self._matches += 1
        self._latencies_ms.append(latency_s * 1000)

    def warn_once(self, problems: Sequence[str]) -> None:
        for problem in problems:
            if problem not in self._warned:
                log.warning("%s", problem)
        self._warned = problems

    def due(self, health: Health) -> bool:
        changed = _outline(health) != _outline(self._health)
        return changed or time.monotonic() - self._sent_s >= PERIOD_S

    def publish(self, health: Health, problems: Sequence[str], values: Mapping[str, object]) -> None:
        first_lock = health.state is State.TRACKING and not self._has_locked
        self._has_locked |= first_lock
        if health.relocks > self._health.relocks and not first_lock:
            log.warning("relocked: the pose and map→odom may have jumped")
        if health.state is not self._health.state:
            log.info("%s", ": ".join(filter(None, [health.state.value, health.reason])))
        self._health, self._sent_s = health, time.monotonic()
        values = {**values, "matches": self._matches}
        if self._latencies_ms:
            median, p99 = np.percentile(self._latencies_ms, [50, 99])
            values |= {"latency_median_ms": f"{median:.1f}", "latency_p99_ms": f"{p99:.1f}"}
            if (recent_ms := np.median(list(self._latencies_ms)[-3:])) > MAX_LATENCY_MS:
                advice = "free some CPU, use a GPU, or lower model.dropout_samples"
                problems = [*problems, f"matches come {recent_ms / 1000:.1f} s after their images; {advice}"]
        message = self._outputs.diagnostics(self._node.get_clock().now().nanoseconds, health, problems, values)
        # Robots in namespaces share this topic.
        message.status[0].name = f"{self._node.get_fully_qualified_name().lstrip('/')}: localization"
        self._publisher.publish(message)


def _outline(health: Health) -> tuple:
    return health.state, health.relocks, [(fault.sensor, fault.kind) for fault in health.faults]

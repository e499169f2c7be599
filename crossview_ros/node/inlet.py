"""A subscription that follows its publishers' type and QoS."""

from __future__ import annotations

import importlib
import math
import time
from collections.abc import Callable, Sequence
from typing import Any

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.subscription import Subscription

SILENCE_S = 3.0
LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)


def type_name(kind: type) -> str:
    return f"{kind.__module__.partition('.')[0]}/msg/{kind.__name__}"


def message_class(name: str) -> type:
    module, _, kind = name.replace("/", ".").rpartition(".")
    return getattr(importlib.import_module(module), kind)


def published_topics(node: Node, only: Sequence[type] = ()) -> dict[str, str]:
    """The type of each topic that another node publishes. The graph also lists those that are only listened to."""
    me, names = (node.get_name(), node.get_namespace()), set(map(type_name, only))
    return {
        topic: publisher.topic_type
        for topic, kinds in node.get_topic_names_and_types()
        if not names or names.intersection(kinds)
        for publisher in node.get_publishers_info_by_topic(topic)
        if (publisher.node_name, publisher.node_namespace) != me
    }


class Inlet:
    """Neither fixed choice works: a reliable subscriber hears nothing from a best-effort publisher, and a
    best-effort one loses large images. `latched` also asks for what was sent before, where publishers keep it.
    """

    def __init__(
        self,
        node: Node,
        topic: str,
        kinds: Sequence[type],
        callback: Callable[[Any], object],
        depth: int = 10,
        latched: bool = False,
    ) -> None:
        self.topic = topic
        self._node, self._callback, self._depth, self._latched = node, callback, depth, latched
        self._kinds = {type_name(kind): kind for kind in kinds}
        self._publishers: list[Any] = []
        self._subscriptions: dict[tuple[str, str, ReliabilityPolicy, DurabilityPolicy], Subscription] = {}
        self._opened_s, self._heard_s = time.monotonic(), -math.inf
        self.refresh()

    @property
    def published(self) -> bool:
        return bool(self._usable())

    @property
    def ever_heard(self) -> bool:
        return math.isfinite(self._heard_s)

    @property
    def problem(self) -> str:
        silent_s = time.monotonic() - max(self._opened_s, self._heard_s)
        if silent_s < SILENCE_S or (self._latched and self.ever_heard):
            return ""
        waiting = f"waiting for {self.topic}"
        if not self._publishers:
            return f"{waiting}, which nobody publishes"
        if not self._usable():
            return f"{waiting}, which is {self._publishers[0].topic_type} and must be {' or '.join(self._kinds)}"
        if any(key[1:3] == ("sensor_msgs/msg/Image", ReliabilityPolicy.BEST_EFFORT) for key in self._subscriptions):
            return f"{waiting}; large best-effort images get lost, so publish them reliably or compressed"
        return f"{waiting}, whose publisher is silent"

    def refresh(self) -> None:
        self._publishers = self._node.get_publishers_info_by_topic(self.topic)
        wanted = self._wanted()
        new = wanted - self._subscriptions.keys()
        for key in self._subscriptions.keys() - wanted:
            # An old subscription outlives the start of its successor by one round, so no message falls between them.
            if not new or any(key[:2] != successor[:2] for successor in new):
                self._node.destroy_subscription(self._subscriptions.pop(key))
        for key in new:
            topic, kind, reliability, durability = key
            qos = QoSProfile(depth=self._depth, reliability=reliability, durability=durability)
            self._subscriptions[key] = self._node.create_subscription(self._kinds[kind], topic, self._receive, qos)

    def _usable(self) -> list[Any]:
        return [publisher for publisher in self._publishers if publisher.topic_type in self._kinds]

    def _wanted(self) -> set[tuple[str, str, ReliabilityPolicy, DurabilityPolicy]]:
        usable = self._usable()
        if not usable:  # this much suits any publisher that may come, if its type is known
            kinds = self._kinds if len(self._kinds) == 1 and not self._publishers else ()
            return {(self.topic, kind, ReliabilityPolicy.BEST_EFFORT, DurabilityPolicy.VOLATILE) for kind in kinds}
        reliable = all(publisher.qos_profile.reliability == ReliabilityPolicy.RELIABLE for publisher in usable)
        return {
            (
                self.topic,
                usable[0].topic_type,
                ReliabilityPolicy.RELIABLE if reliable else ReliabilityPolicy.BEST_EFFORT,
                publisher.qos_profile.durability if self._latched else DurabilityPolicy.VOLATILE,
            )
            for publisher in usable
        }

    def _receive(self, message: Any) -> None:
        self._heard_s = time.monotonic()
        self._callback(message)

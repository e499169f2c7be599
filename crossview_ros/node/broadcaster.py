"""map→odom, such that TF's map→base is our pose whoever owns the edge below it (REP-105)."""

from __future__ import annotations

import math
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from rclpy.node import Node
from tf2_msgs.msg import TFMessage

from crossview_ros.errors import CrossviewError
from crossview_ros.estimate import Estimate
from crossview_ros.geometry.poses import Pose2
from crossview_ros.geometry.transforms import frame_name
from crossview_ros.messages.fields import matrix, planar, stamp_ns
from crossview_ros.messages.inputs import Inputs
from crossview_ros.messages.outputs import Outputs
from crossview_ros.settings.output import OutputSettings

STALE_NS = 10**9
PATIENCE_NS = 10**9  # for the robot's own odom→base, before ours is sent
RIVAL_MEMORY_S = 3.0


class Broadcaster:
    def __init__(
        self,
        node: Node,
        settings: OutputSettings,
        inputs: Inputs,
        outputs: Outputs,
        estimate_at: Callable[[int], Estimate | None],
    ) -> None:
        self._settings, self._inputs, self._outputs, self._estimate_at = settings, inputs, outputs, estimate_at
        self._publisher = node.create_publisher(TFMessage, "/tf", 100) if settings.publish_tf else None
        self._sent: deque[tuple[int, float]] = deque(maxlen=256)
        self._robot_odom_frame: str | None = None
        self._robot_edges: deque[tuple[int, Pose2]] = deque(maxlen=100)  # the stamp and odom_T_base in TF
        self._rival_s = -math.inf
        self._first_ns: int | None = None

    @property
    def problems(self) -> list[str]:
        advice = "or set output.publish_tf to false"
        if not self._publisher:
            return []
        if not self._has_room():
            return [f"no room for map→odom: {self._inputs.body[0]} is tied to {self._odom_frame} or the map; {advice}"]
        if time.monotonic() - self._rival_s < RIVAL_MEMORY_S:
            return [f"another node also broadcasts the parent of {self._odom_frame}; stop it, {advice}"]
        return []

    def is_echo(self, message: TFMessage) -> bool:
        return bool(message.transforms) and _signature(message) in self._sent

    def observe(self, message: TFMessage) -> None:
        """Take note of another node's transforms."""
        root, root_T_base = self._inputs.body
        for edge in message.transforms:
            child = frame_name(edge.child_frame_id)
            if child == self._odom_frame:
                self._rival_s = time.monotonic()
            elif child == root:
                self._robot_odom_frame = frame_name(edge.header.frame_id)
                with suppress(CrossviewError):  # `inputs` reports it
                    odom_T_root = matrix(edge.transform.translation, edge.transform.rotation)
                    self._robot_edges.append((stamp_ns(edge.header.stamp), planar(odom_T_root @ root_T_base)))

    def send(self, estimate: Estimate, robot_has_odometry: bool) -> None:
        if not self._publisher or not self._has_room():
            return
        ahead_ns = estimate.stamp_ns + round(self._settings.transform_tolerance_s * 1e9)
        message = self._outputs.tf(ahead_ns, [(self._settings.map_frame, self._odom_frame, self._map_T_odom(estimate))])
        self._first_ns = estimate.stamp_ns if self._first_ns is None else self._first_ns
        starting = 0 <= estimate.stamp_ns - self._first_ns < PATIENCE_NS
        if not (robot_has_odometry or self._robot_odom_frame or starting):
            # A frame has one parent, so odom goes above base_footprint where there is one.
            root, root_T_base = self._inputs.body
            odom_T_root = estimate.odom_T_base @ planar(root_T_base).inverse()
            message.transforms += self._outputs.tf(
                estimate.stamp_ns, [(self._odom_frame, root, odom_T_root)]
            ).transforms
        self._sent.append(_signature(message))
        self._publisher.publish(message)

    @property
    def _odom_frame(self) -> str:
        return self._robot_odom_frame or self._inputs.odom_frame or self._settings.odom_frame

    def _has_room(self) -> bool:
        return len({self._settings.map_frame, self._odom_frame, self._inputs.body[0]}) == 3

    def _map_T_odom(self, estimate: Estimate) -> Pose2:
        """TF's odom is often a filter's, and drifts apart from that of the odometry topic. It is TF's that counts."""
        for edge_ns, odom_T_base in reversed(self._robot_edges):
            if 0 <= estimate.stamp_ns - edge_ns < STALE_NS:
                then = estimate if edge_ns == estimate.stamp_ns else self._estimate_at(edge_ns)
                if then:
                    return then.map_T_base @ odom_T_base.inverse()
        return estimate.map_T_odom


def _signature(message: TFMessage) -> tuple[int, float]:
    edge = message.transforms[0]
    return stamp_ns(edge.header.stamp), edge.transform.translation.x

"""A robot on real rclpy: it publishes what drivers would, and keeps what the node sends."""

import os
import signal
import subprocess
import time
from collections import defaultdict
from contextlib import contextmanager

import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.qos import QoSProfile
from rclpy.serialization import deserialize_message
from rclpy.signals import SignalHandlerOptions

from crossview_ros.messages.bags import typestore
from crossview_ros.messages.fields import matrix, planar
from crossview_ros.node.inlet import LATCHED, message_class

PATIENCE_S = 120.0  # only a failing test waits this long


def to_ros(message):
    """A rosbags message as rclpy's."""
    kind = message.__msgtype__
    return deserialize_message(bytes(typestore().serialize_cdr(message, kind)), message_class(kind))


def pose_of(message):
    return planar(matrix(message.pose.pose.position, message.pose.pose.orientation))


def pose_of_edge(edge):
    return planar(matrix(edge.transform.translation, edge.transform.rotation))


class Robot:
    def __init__(self, domain_id, name="robot"):
        self.context = rclpy.Context()
        rclpy.init(args=[], context=self.context, domain_id=domain_id, signal_handler_options=SignalHandlerOptions.NO)
        self.executor = SingleThreadedExecutor(context=self.context)
        self.node = self.add_node(name)
        self.publishers, self.heard = {}, defaultdict(list)
        self.listen("/diagnostics", DiagnosticArray)

    def add_node(self, name, *ros_args):
        node = Node(name, context=self.context, cli_args=["--ros-args", *ros_args])
        self.executor.add_node(node)
        return node

    def close(self):
        for node in self.executor.get_nodes():
            node.destroy_node()
        self.context.shutdown()

    def listen(self, topic, kind, qos=1000, keep=None):
        return self.node.create_subscription(kind, topic, keep or self.heard[topic].append, qos)

    def advertise(self, topic, kind, qos=None):
        qos = qos or (LATCHED if topic == "/tf_static" else QoSProfile(depth=100))
        self.publishers[topic] = self.node.create_publisher(kind, topic, qos)

    def publish(self, topic, message):
        self.publishers[topic].publish(message)

    def connect(self):
        """Wait until the node listens to each topic with its publisher's QoS."""

        def matched(topic):
            offered = self.publishers[topic].qos_profile.reliability
            its = [each for each in self.node.get_subscriptions_info_by_topic(topic) if each.node_name == "crossview"]
            return [each.qos_profile.reliability for each in its] == [offered]

        self.wait(lambda: all(map(matched, self.publishers)))
        self.spin(0.3)

    def spin(self, seconds, until=lambda: False):
        end_s = time.monotonic() + seconds
        while not until() and (left_s := end_s - time.monotonic()) > 0:
            self.executor.spin_once(timeout_sec=min(left_s, 0.05))
        return until()

    def drain(self, rounds=200):
        """Counted, not timed, so that a slow machine takes in as much."""
        for _ in range(rounds):
            self.executor.spin_once(timeout_sec=0.001)

    def wait(self, until):
        assert self.spin(PATIENCE_S, until), f"gave up waiting; the node says: {self.status}"

    def wait_to_be_told(self, words):
        self.wait(lambda: words in self.status)

    @property
    def status(self):
        return self.heard["/diagnostics"][-1].status[0].message if self.heard["/diagnostics"] else ""

    @property
    def values(self):
        return {pair.key: pair.value for pair in self.heard["/diagnostics"][-1].status[0].values}


@contextmanager
def running(command, log, domain_id, environment=os.environ):
    """A process, which gets Ctrl-C at the end."""
    with log.open("w") as output:
        process = subprocess.Popen(
            list(map(str, command)), stdout=output, stderr=output, env={**environment, "ROS_DOMAIN_ID": str(domain_id)}
        )
    try:
        yield process
    finally:
        process.send_signal(signal.SIGINT)
        try:
            process.wait(30)
        finally:
            process.kill()
            print(log.read_text())

"""Plays the localizer's topics from a bag, with /clock. Unlike `ros2 bag play`, it reads ROS 1 bags too, waits for
the node to listen, and leaves out a recorded map→odom that would fight ours.
"""

from __future__ import annotations

import logging
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from rcl_interfaces.msg import ParameterDescriptor
from rclpy.node import Node
from rclpy.qos import QoSProfile
from rclpy.serialization import deserialize_message
from rclpy.time import Time
from rosgraph_msgs.msg import Clock
from tf2_msgs.msg import TFMessage

from crossview_ros.errors import CrossviewError
from crossview_ros.geometry.transforms import frame_name
from crossview_ros.messages.bags import Bag
from crossview_ros.messages.playback import is_static
from crossview_ros.messages.topics import (
    IMAGE,
    NONE,
    TopicChoice,
    Topics,
    choose_fix,
    choose_odom,
    choose_topics,
    lone_image,
    of_type,
)
from crossview_ros.node.inlet import LATCHED, message_class
from crossview_ros.node.wiring import camera_names, in_launch_words, in_namespace, named_odom, remapped

PARAMETERS = {"bag": "", "rate": 1.0, "loop": False, "output.map_frame": "map", "robot.calibration": ""}
CLOCK_STEP_NS = 20 * 10**6
SETTLING_S = 1.0  # for the subscriptions that follow the first, and for the last messages to arrive
log = logging.getLogger(__name__)


def play(node: Node) -> None:
    path, rate, loop, map_frame, calibration = (
        node.declare_parameter(name, default, ParameterDescriptor(dynamic_typing=True)).value
        for name, default in PARAMETERS.items()
    )
    if not path or not isinstance(rate, int | float) or not rate > 0:
        raise CrossviewError("give the bag as -p bag:=PATH, and a rate above 0")
    with Bag(Path(str(path)).expanduser()) as bag:
        player = Player(node, bag, _topics(node, bag.kinds, bool(calibration)), map_frame)
        player.wait_for_subscribers()
        log.info("playing %s, which lasts %.0f s", path, (bag.end_ns - bag.start_ns) / 1e9)
        player.play(rate)
        while loop:
            player.play(rate)
    time.sleep(SETTLING_S)
    log.info("the bag has ended")


class Player:
    def __init__(self, node: Node, bag: Bag, topics: Topics, map_frame: str) -> None:
        self._bag, self._topics, self._map_frame = bag, topics, map_frame
        self._clock = node.create_publisher(Clock, "/clock", 10)
        self._publishers = {}
        for topic in topics.names:
            name, qos = topic, QoSProfile(depth=10 if topic in topics.cameras else 100)
            if topic in topics.tf:
                name, qos = ("/tf_static", LATCHED) if is_static(topic) else ("/tf", qos)
            self._publishers[topic] = node.create_publisher(message_class(bag.kinds[topic]), name, qos)
        self._static: dict[str, object] = {}

    def wait_for_subscribers(self) -> None:
        needed = [*self._topics.cameras, self._topics.fix]
        log.info("waiting for a subscriber to %s", " and ".join(needed))
        while not all(self._publishers[topic].get_subscription_count() for topic in needed):
            time.sleep(0.1)
        time.sleep(SETTLING_S)

    def play(self, rate: float) -> None:
        for topic, data in self._paced(rate):
            self._publishers[topic].publish(self._transforms(topic, data) if topic in self._topics.tf else data)

    def _paced(self, rate: float) -> Iterator[tuple[str, bytes]]:
        start_s, clock_ns = time.monotonic(), self._bag.start_ns
        for topic, arrival_ns, data in self._bag.cdr_messages(self._publishers):
            while clock_ns <= arrival_ns:
                time.sleep(max(0.0, start_s + (clock_ns - self._bag.start_ns) / 1e9 / rate - time.monotonic()))
                self._clock.publish(Clock(clock=Time(nanoseconds=clock_ns).to_msg()))
                clock_ns += CLOCK_STEP_NS
            yield topic, bytes(data)

    def _transforms(self, topic: str, data: bytes) -> TFMessage:
        edges = []
        with suppress(RuntimeError):  # a corrupt message is dropped, as DDS drops those on the other topics
            edges = deserialize_message(data, TFMessage).transforms
        edges = [edge for edge in edges if frame_name(edge.header.frame_id) != self._map_frame]
        if is_static(topic):  # a late subscriber gets only the last message, so that holds them all
            self._static |= {edge.child_frame_id: edge for edge in edges}
            return TFMessage(transforms=list(self._static.values()))
        return TFMessage(transforms=edges)


def _topics(node: Node, kinds: dict[str, str], calibrated: bool) -> Topics:
    """Chosen as the localizer chooses: it would never subscribe to any others."""
    images, infos = (
        [topic for name in names if (topic := remapped(node, name))] for names in zip(*camera_names(node), strict=True)
    )
    images = [
        image if image in kinds or f"{image}/compressed" not in kinds else f"{image}/compressed" for image in images
    ]
    ours, fix = in_namespace(node, kinds), remapped(node, "fix")
    if ours != kinds and not ((images or of_type(ours, IMAGE)) and (fix or of_type(ours, ("NavSatFix",)))):
        raise CrossviewError(
            f"the bag lacks a camera or GNSS in the namespace {node.get_namespace()}; "
            "leave the namespace out, or name the topics with image:=TOPIC, fix:=TOPIC and odom:=TOPIC"
        )
    try:
        odom = named_odom(node) or choose_odom(ours, None) or NONE
        choice = TopicChoice(images or [lone_image(ours)], infos, fix or choose_fix(ours, None), odom)
        return choose_topics(kinds, choice, needs_camera_info=not calibrated and bool(of_type(kinds, ("CameraInfo",))))
    except CrossviewError as error:
        raise CrossviewError(in_launch_words(error)) from None

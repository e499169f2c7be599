"""Which topics feed the node. A remapped name is taken at its word; otherwise a lone topic of the type is found."""

from __future__ import annotations

import logging
import re
import time
from collections.abc import Callable
from functools import partial
from itertools import count, takewhile
from typing import Any

from geometry_msgs.msg import PoseWithCovarianceStamped
from nav_msgs.msg import Odometry
from rclpy.node import Node
from sensor_msgs.msg import CameraInfo, CompressedImage, Image, NavSatFix
from tf2_msgs.msg import TFMessage

from crossview_ros.errors import CrossviewError
from crossview_ros.measurements import Measurement
from crossview_ros.messages.inputs import Inputs
from crossview_ros.messages.topics import NONE, camera_info_of, choose_fix, choose_odom, lone_image
from crossview_ros.node.broadcaster import Broadcaster
from crossview_ros.node.inlet import Inlet, published_topics
from crossview_ros.settings import Settings

SETTLING_S = 1.0  # a driver's topics appear one by one, and the first is not yet a lone one
log = logging.getLogger(__name__)


def remapped(node: Node, name: str) -> str | None:
    topic: str = node.resolve_topic_name(name)
    return None if topic == node.resolve_topic_name(name, only_expand=True) else topic


def named_odom(node: Node) -> str | None:
    topic = remapped(node, "odom")
    return NONE if topic and topic.lower().endswith(f"/{NONE}") else topic


def camera_names(node: Node) -> list[tuple[str, str]]:
    """`image` and `camera_info`, then `image_2` and `camera_info_2` and so on, as far as the images are remapped."""
    more = ((f"image_{number}", f"camera_info_{number}") for number in count(2))
    return [("image", "camera_info"), *takewhile(lambda names: remapped(node, names[0]), more)]


def in_namespace(node: Node, kinds: dict[str, str]) -> dict[str, str]:
    """The topics that may be found unnamed. Those outside the node's namespace may be another robot's."""
    prefix = node.get_namespace().rstrip("/") + "/"
    return {topic: kind for topic, kind in kinds.items() if topic.startswith(prefix) or not topic.startswith("/")}


def in_launch_words(error: CrossviewError) -> str:
    """Replay's advice, with `fix:=/gps` for `--fix /gps`."""
    text = str(error).replace("--set ", "")
    return re.sub(r"--(image|camera-info|fix|odom) ", lambda flag: flag[1].replace("-", "_") + ":=", text)


class Wiring:
    """Subscribes, and hands every message on as a measurement."""

    def __init__(
        self,
        node: Node,
        settings: Settings,
        inputs: Inputs,
        broadcaster: Broadcaster,
        take: Callable[[Measurement | None], None],
    ) -> None:
        self._node, self._inputs, self._broadcaster, self._take = node, inputs, broadcaster, take
        self._inlets: dict[str, Inlet] = {}
        self._cameras: dict[str, str] = {}  # from our name for each image to the one that `inputs` knows
        self._early_infos: dict[str, CameraInfo] = {}
        self._advice: dict[str, str] = {}
        self._graph: dict[str, str] = {}
        self._graph_changed_s = 0.0
        self._named_odom, self._odometry_is_tf = named_odom(node), False
        self._camera_names = camera_names(node)
        self._needs_info = not settings.robot.calibration
        for image, info in self._camera_names:
            self._open(image, [Image, CompressedImage], partial(self._image, image), depth=1)
            if topic := remapped(node, image):
                self._add_camera(image, topic)
            if self._needs_info:
                self._open(info, [CameraInfo], partial(self._camera_info, image), depth=1, latched=True)
        self._open("fix", [NavSatFix], lambda fix: take(inputs.fix(fix, self._inlets["fix"].topic)), depth=50)
        self._open("odom", [Odometry], self._odometry, depth=200)
        map_frame = settings.output.map_frame
        self._open("initialpose", [PoseWithCovarianceStamped], lambda pose: take(inputs.initial_pose(pose, map_frame)))
        self._open("/tf", [TFMessage], self._tf, depth=100)
        self._open("/tf_static", [TFMessage], partial(inputs.tf, static=True), depth=100, latched=True)

    @property
    def expects_odometry(self) -> bool:
        return self._named_odom != NONE if self._named_odom else self._inlets["odom"].published

    @property
    def problems(self) -> list[str]:
        """The topics that are awaited."""
        needed = ["fix"]
        for image, info in self._camera_names:
            needed += [image, info] if self._needs_info and self._inlets[image].published else [image]
        if (self.expects_odometry or "odom" in self._advice) and not self._odometry_is_tf:
            needed.append("odom")
        awaited = {name: problem for name in needed if (problem := self._inlets[name].problem)}
        return [f"{text}; {self._advice[name]}" if name in self._advice else text for name, text in awaited.items()]

    def refresh(self) -> None:
        self._search()
        for inlet in self._inlets.values():
            inlet.refresh()

    def _search(self) -> None:
        graph = published_topics(self._node, only=[Image, CompressedImage, CameraInfo, NavSatFix, Odometry])
        if graph != self._graph:
            self._graph, self._graph_changed_s = graph, time.monotonic()
        ours = in_namespace(self._node, graph)
        settled = time.monotonic() - self._graph_changed_s >= SETTLING_S
        for image, info in self._camera_names:
            inlet = self._inlets[image]
            if inlet.topic not in graph and f"{inlet.topic}/compressed" in graph:
                inlet.topic += "/compressed"
            if settled and image not in self._cameras:
                self._find(image, partial(lone_image, ours))
            if inlet.topic in graph and image not in self._cameras:
                self._add_camera(image, inlet.topic)
            if inlet.topic in graph and self._needs_info:
                lone = settled and len(self._camera_names) == 1
                self._find(info, partial(camera_info_of, graph, inlet.topic, lone))
        if settled:
            self._find("fix", partial(choose_fix, ours, None))
            if not self._odometry_is_tf:
                self._find("odom", partial(choose_odom, ours, None))

    def _find(self, name: str, choose: Callable[[], str | None]) -> None:
        """Only a topic that was never heard is replaced: a driver that restarts must not hand over to another."""
        inlet = self._inlets[name]
        self._advice.pop(name, None)
        if remapped(self._node, name) or inlet.topic in self._graph or inlet.ever_heard:
            return
        try:
            if topic := choose():
                inlet.topic = topic
                log.info("found %s:=%s", name, topic)
        except CrossviewError as error:
            words = in_launch_words(error)
            self._advice[name] = words if ":=" in words else f"start its driver, or name it with {name}:=TOPIC"

    def _open(self, name: str, kinds: list[type], callback: Callable[[Any], object], **qos: Any) -> None:
        self._inlets[name] = Inlet(self._node, self._node.resolve_topic_name(name), kinds, callback, **qos)

    def _add_camera(self, image: str, topic: str) -> None:
        self._inputs.add_camera(topic)
        self._cameras[image] = topic
        if image in self._early_infos:
            self._inputs.camera_info(self._early_infos.pop(image), topic)

    def _image(self, image: str, message: Image | CompressedImage) -> None:
        if image in self._cameras:
            self._take(self._inputs.image(message, self._cameras[image]))

    def _camera_info(self, image: str, message: CameraInfo) -> None:
        if image in self._cameras:
            self._inputs.camera_info(message, self._cameras[image])
        else:  # it may be latched, and not come again
            self._early_infos[image] = message

    def _odometry(self, message: Odometry) -> None:
        if not self._odometry_is_tf:
            self._take(self._inputs.odometry(message, self._inlets["odom"].topic))

    def _tf(self, message: TFMessage) -> None:
        """With no odometry topic, the robot's own odom→base transform serves. The two are never mixed."""
        if self._broadcaster.is_echo(message):
            return
        self._inputs.tf(message, static=False)
        self._broadcaster.observe(message)
        has_topic = self._named_odom or self._inlets["odom"].published or self._inlets["odom"].ever_heard
        if (self._odometry_is_tf or not has_topic) and (odometry := self._inputs.tf_odometry(message, "/tf")):
            if not self._odometry_is_tf:
                log.info("taking odometry from the frame %s in TF", self._inputs.odom_frame)
            self._odometry_is_tf = True
            self._take(odometry)

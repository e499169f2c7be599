"""Finds the topics to localize from by their types. A lone candidate is taken; several are listed as flags."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from crossview_ros.errors import CrossviewError

IMAGE = ("Image", "CompressedImage")
TF = ("TFMessage",)
NOT_A_CAMERA = re.compile(r"depth|disparity|confidence|/debug_image$", re.IGNORECASE)
NONE = "none"


@dataclass(frozen=True)
class TopicChoice:
    """What the user has named."""

    images: Sequence[str] = ()
    camera_infos: Sequence[str] = ()
    fix: str | None = None
    odom: str | None = None
    truth: str | None = None  # as it is recorded; it is an input only if it is named as one


@dataclass(frozen=True)
class Topics:
    cameras: dict[str, str | None]  # each image topic's camera_info
    fix: str
    odom: str | None = None
    tf: list[str] = field(default_factory=list)
    initial_pose: str | None = None
    truth: str | None = None
    odom_from_tf: bool = False

    @property
    def names(self) -> list[str]:
        named = [*self.cameras, *self.cameras.values(), self.fix, self.odom, *self.tf, self.initial_pose, self.truth]
        return list(dict.fromkeys(filter(None, named)))


def choose_topics(kinds: Mapping[str, str], choice: TopicChoice, needs_camera_info: bool = True) -> Topics:
    """`kinds` is each topic's type, as "sensor_msgs/msg/Image"."""
    free = {name: kind for name, kind in kinds.items() if name != choice.truth}
    images = [find_topic(kinds, name, IMAGE, "--image") for name in choice.images] or [lone_image(free)]
    if len(choice.camera_infos) not in (0, len(images)):
        raise CrossviewError("give one --camera-info for each --image, in the same order")
    infos: list[str | None] = [
        find_topic(kinds, name, ("CameraInfo",), "--camera-info") for name in choice.camera_infos
    ]
    infos = infos or [camera_info_of(free, image, len(images) == 1) if needs_camera_info else None for image in images]
    odom = choose_odom(kinds if choice.odom else free, choice.odom)
    clicked = [name for name in of_type(free, ("PoseWithCovarianceStamped",)) if name.endswith("initialpose")]
    return Topics(
        dict(zip(images, infos, strict=True)),
        choose_fix(kinds if choice.fix else free, choice.fix),
        odom,
        _tf_of(kinds, images),
        clicked[0] if len(clicked) == 1 else None,
        choice.truth,
        odom_from_tf=not (odom or choice.odom),
    )


def choose_fix(kinds: Mapping[str, str], name: str | None) -> str:
    if name:
        return find_topic(kinds, name, ("NavSatFix",), "--fix")
    if candidates := _inputs(kinds, ("NavSatFix",)):
        return _lone(candidates, "GNSS", "--fix")
    raise CrossviewError(f"no GNSS topic (sensor_msgs/NavSatFix) among {_listed(kinds)}; record the receiver's fix")


def choose_odom(kinds: Mapping[str, str], name: str | None) -> str | None:
    if name:
        return None if name.lower() == NONE else find_topic(kinds, name, ("Odometry",), "--odom")
    candidates = _inputs(kinds, ("Odometry",))
    return _lone([*candidates, NONE] if candidates[1:] else candidates, "odometry", "--odom") if candidates else None


def find_topic(kinds: Mapping[str, str], name: str, types: Sequence[str], flag: str) -> str:
    """The topic as it is recorded, with or without its leading slash."""
    candidates = of_type(kinds, types)
    for candidate in candidates:
        if candidate.strip("/") == name.strip("/"):
            return candidate
    advice = f"try {_flags(candidates, flag)}" if candidates else f"there is none among {_listed(kinds)}"
    raise CrossviewError(f"{flag} {name} is no {' or '.join(types)} topic with messages; {advice}")


def of_type(kinds: Mapping[str, str], types: Sequence[str]) -> list[str]:
    standard = ("sensor_msgs/", "nav_msgs/", "geometry_msgs/", "tf2_msgs/")
    return sorted(name for name, kind in kinds.items() if kind.startswith(standard) and kind.split("/")[-1] in types)


def _tf_of(kinds: Mapping[str, str], images: Sequence[str]) -> list[str]:
    """Robots with TF topics in their own namespaces share frame names, so another's must not give the mounts."""
    topics = of_type(kinds, TF)
    spaces = {topic: topic.lstrip("/").rpartition("/")[0] for topic in topics}
    ours = {space for space in spaces.values() if any(name.lstrip("/").startswith(f"{space}/") for name in images)}
    return [topic for topic in topics if not ours or spaces[topic] in ("", *ours)]


def _inputs(kinds: Mapping[str, str], types: Sequence[str]) -> list[str]:
    """A bag recorded beside the node holds its outputs too, which must not be fed back."""
    return [name for name in of_type(kinds, types) if not re.search(r"(^|/)crossview/[^/]+$", name)]


def lone_image(kinds: Mapping[str, str]) -> str:
    images = [name for name in _inputs(kinds, IMAGE) if not NOT_A_CAMERA.search(name.replace("depthai", ""))]
    images = [name for name in images if name.removesuffix("/compressed") not in set(images) - {name}]
    if not images and not (images := _inputs(kinds, IMAGE)):
        raise CrossviewError(
            f"no camera topic (sensor_msgs/Image or CompressedImage) among {_listed(kinds)}; record the camera's images"
        )
    return _lone(images, "camera", "--image")


def camera_info_of(kinds: Mapping[str, str], image: str, only_camera: bool) -> str:
    """By convention it lies beside the image."""
    infos = of_type(kinds, ("CameraInfo",))
    namespace = image
    while namespace:
        namespace = namespace.rpartition("/")[0]
        if beside := [name for name in infos if name.rpartition("/")[0] == namespace]:
            return _lone(beside, f"calibration of {image}", "--camera-info")
    if not infos:
        raise CrossviewError(
            f"no sensor_msgs/CameraInfo topic for {image}; record it, or give --set robot.calibration=FILE"
        )
    if len(infos) == 1 and only_camera and len(_inputs(kinds, IMAGE)) == 1:
        return infos[0]
    raise CrossviewError(f"no camera_info lies beside {image}; choose with {_flags(infos, '--camera-info')}")


def _lone(candidates: Sequence[str], what: str, flag: str) -> str:
    if len(candidates) > 1:
        raise CrossviewError(f"several topics could be the {what}; choose with {_flags(candidates, flag)}")
    return candidates[0]


def _flags(names: Sequence[str], flag: str) -> str:
    return " or ".join(f"{flag} {shlex.quote(name)}" for name in names)


def _listed(kinds: Mapping[str, str]) -> str:
    names = sorted(kinds)
    return ", ".join(names[:10]) + (f" and {len(names) - 10} more" if names[10:] else "") or "no topics at all"

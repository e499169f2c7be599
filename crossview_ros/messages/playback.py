"""Recorded messages to measurements, in the order in which the robot received them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from crossview_ros.errors import CrossviewError
from crossview_ros.measurements import Fix, Measurement
from crossview_ros.messages.bags import Bag
from crossview_ros.messages.fields import Message
from crossview_ros.messages.fixes import read_fix
from crossview_ros.messages.inputs import Inputs
from crossview_ros.messages.topics import Topics, choose_fix

Record = tuple[str, int, Message]  # topic, arrival in nanoseconds, message


def measurements(
    bag: Bag, topics: Topics, inputs: Inputs, start_s: float = 0.0, duration_s: float | None = None
) -> Iterator[Measurement]:
    return convert(records(bag, topics, start_s, duration_s), topics, inputs)


def records(bag: Bag, topics: Topics, start_s: float = 0.0, duration_s: float | None = None) -> Iterator[Record]:
    """What was latched before the start comes first, as it would for a node started then."""
    length_s = (bag.end_ns - bag.start_ns) / 1e9
    if not start_s < length_s:
        raise CrossviewError(f"--start {start_s:g} is past the end of the bag, which lasts {length_s:.1f} s")
    start_ns = bag.start_ns + round(start_s * 1e9)
    if start_s:
        yield from bag.messages([topic for topic in topics.tf if is_static(topic)], None, start_ns)
        for info in filter(None, topics.cameras.values()):
            if first := next(bag.messages([info], None, start_ns), None):
                yield first
    stop_ns = start_ns + round(duration_s * 1e9) if duration_s is not None and duration_s < length_s else None
    yield from bag.messages(topics.names, start_ns, stop_ns)


def convert(records: Iterable[Record], topics: Topics, inputs: Inputs, map_frame: str = "map") -> Iterator[Measurement]:
    for topic, _, message in records:
        measurement: Measurement | None = None
        if topic == topics.odom:
            measurement = inputs.odometry(message, topic)
        elif topic == topics.fix:
            measurement = inputs.fix(message, topic)
        elif topic in topics.cameras:
            measurement = inputs.image(message, topic)
        elif topic in topics.tf:
            inputs.tf(message, is_static(topic))
            if topics.odom_from_tf and not is_static(topic):
                measurement = inputs.tf_odometry(message, topic)
        elif topic == topics.initial_pose:
            measurement = inputs.initial_pose(message, map_frame)
        else:
            for image in (image for image, info in topics.cameras.items() if info == topic):
                inputs.camera_info(message, image)
        if measurement is not None:
            yield measurement


def is_static(tf_topic: str) -> bool:
    return tf_topic.endswith("tf_static")


def read_fixes(path: Path | str, topic: str | None = None) -> list[Fix]:
    """A bag's valid fixes."""
    with Bag(path) as bag:
        topic = choose_fix(bag.kinds, topic)
        fixes = list(valid_fixes(bag.messages([topic])))
    if not fixes:
        raise CrossviewError(f"{topic} in {path} has no valid fix; the receiver needs a view of the sky")
    return fixes


def valid_fixes(records: Iterable[Record]) -> Iterator[Fix]:
    for _, _, message in records:
        with suppress(CrossviewError):
            yield read_fix(message)

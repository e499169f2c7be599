"""Ground truth from a topic or a file. It is only ever compared with, and never aligned."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from crossview_ros.errors import CrossviewError
from crossview_ros.geometry.local_frame import LocalFrame
from crossview_ros.geometry.poses import Pose2
from crossview_ros.geometry.transforms import frame_name
from crossview_ros.measurements import Fix
from crossview_ros.messages.bags import Bag
from crossview_ros.messages.fields import Message, matrix, planar, stamp_ns
from crossview_ros.messages.fixes import read_fix
from crossview_ros.messages.inputs import Inputs
from crossview_ros.messages.topics import find_topic
from crossview_ros.replay.result import Track
from crossview_ros.settings import Settings
from crossview_ros.tables import Row, read_table

POSE_TYPES = ("Odometry", "PoseStamped", "PoseWithCovarianceStamped")
ALIASES = dict.fromkeys(("timestamp", "time_stamp", "stamp", "t"), "time") | {
    "time_s": "stamp_s",
    "timestamp_s": "stamp_s",
    "time_ns": "stamp_ns",
    "timestamp_ns": "stamp_ns",
}


class Truth:
    """Places on Earth, or poses in a map whose datum is fixed."""

    def __init__(self, topic: str | None = None) -> None:
        self.topic = topic
        self._fixes: list[Fix] = []
        self._yaws_rad: list[float] = []
        self._poses: list[tuple[int, Pose2]] = []

    @staticmethod
    def open(name: str, bag: Bag, settings: Settings) -> Truth:
        if Path(name).is_file() or Path(name).suffix:
            truth = Truth()
            for row in read_table(Path(name), ["latitude", "longitude"], ALIASES):
                truth._add_row(row)
            return truth
        topic = find_topic(bag.kinds, name, ("NavSatFix", *POSE_TYPES), "--truth")
        if not bag.kinds[topic].endswith("NavSatFix"):
            frame = next((frame_name(message.header.frame_id) for _, _, message in bag.messages([topic])), "")
            if not settings.fusion.datum or frame == settings.output.odom_frame:
                raise CrossviewError(
                    f"--truth {topic} is in {frame!r}, whose place on Earth is unknown; give a NavSatFix topic, or "
                    "east/north poses with their origin as --set fusion.datum=LATITUDE,LONGITUDE"
                )
        return Truth(topic)

    @property
    def span_ns(self) -> tuple[int, int] | None:
        stamps_ns = [fix.stamp_ns for fix in self._fixes]
        return (min(stamps_ns), max(stamps_ns)) if stamps_ns else None

    def add_message(self, message: Message, inputs: Inputs) -> None:
        with suppress(CrossviewError):  # a gap in the truth
            if hasattr(message, "latitude"):
                fix, base_T_antenna = read_fix(message), inputs.mount_of(message.header.frame_id)
                self._fixes.append(fix if base_T_antenna is None else replace(fix, antenna_xy=base_T_antenna[:2, 3]))
                return
            pose = getattr(message.pose, "pose", message.pose)
            base_T_child = inputs.mount_of(getattr(message, "child_frame_id", ""))
            map_T_child = matrix(pose.position, pose.orientation)
            map_T_base = map_T_child if base_T_child is None else map_T_child @ np.linalg.inv(base_T_child)
            self._poses.append((stamp_ns(message.header.stamp), planar(map_T_base)))

    def track(self, frame: LocalFrame, estimated: Track) -> Track:
        if self._poses:
            return Track.of_poses(self._poses)
        return track_of_fixes(self._fixes, frame, estimated, self._yaws_rad)

    def _add_row(self, row: Row) -> None:
        if row.has("latitude") or row.has("longitude"):
            place = row.number("latitude", limits=(-90, 90)), row.number("longitude", limits=(-180, 360))
            self._fixes.append(Fix(_stamp_ns(row), *place))
            self._yaws_rad.append(_yaw_rad(row))


def track_of_fixes(fixes: Sequence[Fix], frame: LocalFrame, estimated: Track, yaws_rad: Sequence[float] = ()) -> Track:
    """Where the fixes put the base. A fix has no heading, so the estimate's turns the antenna's lever arm."""
    stamps_ns = np.array([fix.stamp_ns for fix in fixes], np.int64)
    xy = frame.to_xy(np.array([fix.latitude for fix in fixes]), np.array([fix.longitude for fix in fixes]))
    nearest = np.minimum(np.searchsorted(estimated.stamps_ns, stamps_ns), len(estimated.stamps_ns) - 1)
    heading_rad = estimated.at(stamps_ns).yaw_rad
    heading_rad = np.where(np.isnan(heading_rad), estimated.yaw_rad[nearest], heading_rad)
    arms = np.array([complex(*fix.antenna_xy) for fix in fixes], complex) * np.exp(1j * heading_rad)
    yaw_rad = np.array(yaws_rad) if yaws_rad else np.full(len(fixes), np.nan)
    return Track.in_order(stamps_ns, xy - np.column_stack([arms.real, arms.imag]), yaw_rad)


def _stamp_ns(row: Row) -> int:
    if "stamp_ns" in row.cells:
        column, value = "stamp_ns", row.integer("stamp_ns")
    elif "stamp_s" in row.cells:
        column, value = "stamp_s", round(row.exact("stamp_s") * 10**9)
    elif "time" in row.cells:  # since 1970, seconds, ms, µs and ns are a thousand times apart
        time = row.exact("time")
        column, value = "time", round(time * next((10**power for power in (9, 6, 3) if time * 10**power < 2**63), 1))
    else:
        raise row.error("there is no stamp_ns or stamp_s column; add one, on the clock of the fixes")
    if not 0 <= value < 2**63:
        raise row.bad(column, "give a stamp on the clock of the fixes, in the unit that the column names")
    return value


def _yaw_rad(row: Row) -> float:
    if row.has("yaw_deg"):
        return math.radians(row.number("yaw_deg", limits=(-360, 360)))
    if row.has("bearing_deg"):
        return math.radians(90 - row.number("bearing_deg", limits=(-360, 360)))
    if row.has("yaw_rad"):
        return row.number("yaw_rad")
    if column := next(filter(row.has, ("yaw", "heading", "heading_deg", "bearing")), None):
        raise row.bad(column, "name the column yaw_deg (from east, to the left) or bearing_deg (by the compass)")
    return math.nan

"""What the doctor reads from a stretch of messages, without looking at a pixel."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum

import numpy as np

from crossview_ros.geometry.mounts import mount_angles
from crossview_ros.measurements import Fix, Frame, Odometry
from crossview_ros.messages.fields import stamp_ns
from crossview_ros.messages.inputs import Inputs
from crossview_ros.messages.playback import Record, convert
from crossview_ros.messages.topics import Topics
from crossview_ros.settings import Settings

MIN_IMAGE_HZ, MIN_FIX_HZ, MIN_ODOMETRY_HZ = 2.0, 0.2, 5.0
IMAGE_DELAY_S = (-0.3, 1.0)  # beside the robot's other messages; a receiver's own delay can make it negative
MIN_SBAS_M = 0.5
MIN_FIELD_DEG = 50.0  # the narrowest that the network is trained on


class Level(Enum):
    OK = "ok"
    WARNING = "warning"
    FAULT = "FAULT"


@dataclass(frozen=True)
class Finding:
    level: Level
    subject: str
    text: str

    def __str__(self) -> str:
        return f"{self.level.value:<8}{self.subject:<13}{self.text}"


@dataclass
class Heard:
    """A stretch of messages, boiled down."""

    inputs: Inputs
    warnings: list[str]
    times_ns: dict[str, list[tuple[int, int]]] = field(default_factory=dict)  # each message's arrival and stamp
    fixes: list[Fix] = field(default_factory=list)
    odometry: list[Odometry] = field(default_factory=list)
    frames: dict[str, Frame] = field(default_factory=dict)  # each camera's newest

    @staticmethod
    def of(records: Iterable[Record], topics: Topics, settings: Settings) -> Heard:
        warnings: list[str] = []
        heard = Heard(Inputs(settings.robot, list(topics.cameras), warnings.append), warnings)
        for measurement in convert(heard._timed(records), topics, heard.inputs, settings.output.map_frame):
            if isinstance(measurement, Frame):
                heard.frames[measurement.camera_name] = measurement
            elif isinstance(measurement, Fix):
                heard.fixes.append(measurement)
            elif isinstance(measurement, Odometry):
                heard.odometry.append(measurement)
        return heard

    def _timed(self, records: Iterable[Record]) -> Iterator[Record]:
        for topic, arrival_ns, message in records:
            if hasattr(message, "header"):
                self.times_ns.setdefault(topic, []).append((arrival_ns, stamp_ns(message.header.stamp)))
            yield topic, arrival_ns, message


def check_messages(heard: Heard, topics: Topics, settings: Settings) -> Iterator[Finding]:
    streams = [("camera", topic, MIN_IMAGE_HZ, topic in heard.frames) for topic in topics.cameras]
    streams.append(("GNSS", topics.fix, MIN_FIX_HZ, bool(heard.fixes)))
    if topics.odom:
        streams.append(("odometry", topics.odom, MIN_ODOMETRY_HZ, bool(heard.odometry)))
    for subject, topic, min_hz, usable in streams:
        yield _rate(subject, topic, heard.times_ns.get(topic, []), min_hz)
        standing = heard.inputs.problems_of(topic)
        earlier = [line for line in heard.warnings if line.startswith(f"{topic}: ")]
        # Where all is dropped, the last problem is the cause; a topic that leaves the clock is a fault at any time.
        for line in standing or earlier:
            fatal = not usable or (line in standing and "one clock" in line)
            yield Finding(Level.FAULT if fatal else Level.WARNING, subject, line)
    claims_m = [math.sqrt(fix.covariance[0, 0]) for fix in heard.fixes if fix.sbas and fix.covariance is not None]
    if claims_m and min(claims_m) < MIN_SBAS_M:
        text = f"{topics.fix} claims {min(claims_m):.2g} m for SBAS fixes, which are metres off"
        yield Finding(Level.WARNING, "GNSS", f"{text}; the claim is not believed, but set the driver's own error")
    if not topics.odom:
        yield Finding(Level.OK, "odometry", "from TF" if heard.odometry else "none, so motion comes from the images")
    for line in heard.warnings:
        if not line.startswith(tuple(f"{topic}: " for _, topic, _, _ in streams)):
            yield Finding(Level.WARNING, "messages", line)
    for topic, frame in heard.frames.items():
        if heard.fixes:
            yield _clock(topic, topics.odom if topics.odom and heard.odometry else topics.fix, heard, settings)
        yield _calibration(frame)
        roll_deg, pitch_deg, yaw_deg = np.degrees(mount_angles(frame.base_T_optical)).round(1) + 0.0
        x, y, height_m = frame.base_T_optical[:3, 3]
        angles = f"roll {roll_deg}°, pitch {pitch_deg}° down, yaw {yaw_deg}°"
        yield Finding(Level.OK, "mount", f"{topic}: x {x:.2f} m, y {y:.2f} m, height {height_m:.2f} m, {angles}")


def _rate(subject: str, topic: str, times_ns: list[tuple[int, int]], min_hz: float) -> Finding:
    if not times_ns:
        return Finding(Level.FAULT, subject, f"{topic}: no message came; check that its driver runs")
    gaps_s = np.diff([arrival_ns for arrival_ns, _ in times_ns]) / 1e9
    if not gaps_s.any():
        return Finding(Level.WARNING, subject, f"{topic}: too few messages for a rate; try a longer --duration")
    text = f"{topic}: {1 / gaps_s.mean():.1f} Hz, longest gap {gaps_s.max():.2f} s"
    if 1 / gaps_s.mean() < 0.95 * min_hz:
        return Finding(Level.WARNING, subject, f"{text}; publish at {min_hz:g} Hz or more")
    return Finding(Level.OK, subject, text)


def _clock(topic: str, reference: str, heard: Heard, settings: Settings) -> Finding:
    """Measured against another topic, so that the recorder's or this computer's own clock drops out."""
    image_s, other_s = (
        np.median([came - made for came, made in heard.times_ns[name]]) / 1e9 for name in (topic, reference)
    )
    delay_s = image_s - other_s - settings.robot.camera_time_offset_s
    text = f"{topic} arrives {abs(delay_s):.3f} s {'after' if delay_s >= 0 else 'before'} {reference} of the same stamp"
    if IMAGE_DELAY_S[0] <= delay_s <= IMAGE_DELAY_S[1]:
        return Finding(Level.OK, "clock", text)
    remedy = f"if that is no real delay, add {delay_s:.2f} to robot.camera_time_offset_s"
    return Finding(Level.FAULT, "clock", f"{text}; {remedy}")


def _calibration(frame: Frame) -> Finding:
    camera = frame.camera
    rays = camera.rays(np.column_stack([np.linspace(0, camera.width - 1, 65), np.full(65, camera.cy)]))
    field_deg = math.degrees(np.nansum(np.arccos(np.clip((rays[1:] * rays[:-1]).sum(axis=1), -1, 1))))
    text = f"{frame.camera_name}: {camera.model}, {field_deg:.0f}° wide, used at {camera.width}×{camera.height}"
    if field_deg < MIN_FIELD_DEG:
        return Finding(Level.WARNING, "calibration", f"{text}; a lens under {MIN_FIELD_DEG:.0f}° sees little ground")
    return Finding(Level.OK, "calibration", text)

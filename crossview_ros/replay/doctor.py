"""Diagnoses a set-up from a stretch of its messages: what is wrong, and what to do."""

from __future__ import annotations

import cmath
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from crossview_ros.drawing.match import draw_projection, match_grid, upright
from crossview_ros.drawing.pictures import save_picture
from crossview_ros.errors import CrossviewError
from crossview_ros.geometry.grid import Grid
from crossview_ros.geometry.local_frame import LocalFrame
from crossview_ros.geometry.mounts import mount_angles
from crossview_ros.geometry.poses import Pose2
from crossview_ros.ground.movable import PriorFiles, file_name
from crossview_ros.ground.projection import project
from crossview_ros.ground.survey import Survey, survey
from crossview_ros.ground.view import VIEW_GRID
from crossview_ros.imagery.opening import open_imagery
from crossview_ros.imagery.source import ImagerySource
from crossview_ros.matching.interface import Matcher, SearchWindow
from crossview_ros.measurements import Frame, Measurement
from crossview_ros.messages.inputs import Inputs
from crossview_ros.messages.playback import Record, convert
from crossview_ros.messages.topics import Topics
from crossview_ros.replay.comparison import Comparison, compare_sensors
from crossview_ros.replay.findings import Finding, Heard, Level, check_messages
from crossview_ros.replay.recording import borne_out, check_coverage
from crossview_ros.replay.result import Track
from crossview_ros.settings import Settings
from crossview_ros.settings.model import ModelSettings
from crossview_ros.settings.redaction import redact_value

# The localizer mends a mount that is off by less.
MAX_HEIGHT_ERROR, MAX_ANGLE_ERROR_DEG = 0.15, 2.5
MIN_GROUND_M2 = 20.0
MIN_COURSE_M = 3.0
COVERAGE_PROBES = 12


@lru_cache(maxsize=1)
def _matcher(settings: ModelSettings) -> Matcher:
    from crossview_ros.matching.loading import load_matcher

    return load_matcher(settings)


def check_model(settings: ModelSettings) -> Iterator[Finding]:
    import torch

    try:
        _matcher(settings)
    except CrossviewError as error:
        yield Finding(Level.FAULT, "weights", str(error))
        return
    yield Finding(Level.OK, "weights", f"{settings.weights or 'the shipped weights'} and the encoder load")
    cuda = settings.device != "cpu" and torch.cuda.is_available()
    device = torch.cuda.get_device_name() if cuda else f"CPU, {torch.get_num_threads()} threads"
    yield Finding(Level.OK, "device", f"{device}, torch {torch.__version__}")


@dataclass(frozen=True)
class Examination:
    records: Callable[[], Iterable[Record]]  # read again for each camera, so that no images pile up
    topics: Topics
    settings: Settings
    out: Path

    def findings(self) -> Iterator[Finding]:
        heard = Heard.of(self.records(), self.topics, self.settings)
        yield from check_messages(heard, self.topics, self.settings)
        with ExitStack() as stack:
            imagery = None
            try:
                imagery = stack.enter_context(closing(open_imagery(self.settings.imagery)))
                if heard.fixes:
                    yield self._coverage(heard, imagery)
            except CrossviewError as error:
                yield Finding(Level.FAULT, "imagery", str(error))
            comparison = Comparison()
            with suppress(CrossviewError):  # the checks of the weights and the camera say what is wrong
                comparison = compare_sensors(
                    self._measurements(), self.settings, _matcher(self.settings.model), imagery
                )
            yield from comparison.findings
            for frame in heard.frames.values():
                yield from self._camera(frame, heard, comparison.wheel_scale)
                yield from self._draw(frame, heard, imagery)

    def _measurements(self) -> Iterator[Measurement]:
        inputs = Inputs(self.settings.robot, list(self.topics.cameras), lambda _: None)
        return convert(self.records(), self.topics, inputs, self.settings.output.map_frame)

    def _camera(self, frame: Frame, heard: Heard, wheel_scale: float | None) -> Iterator[Finding]:
        topic, found = frame.camera_name, survey(self._with_odometry(frame.camera_name, heard, wheel_scale))
        for problem, count in found.problems.items():
            level = Level.FAULT if sum(found.problems.values()) > found.frames / 2 else Level.WARNING
            yield Finding(level, "images", f"{topic}: {problem} ({count} of {found.frames} images)")
        yield _measured_mount(frame, found)
        try:
            PriorFiles(self.settings.ground.mask, self.settings.ground.movable).of(topic).sized(frame.camera)
        except CrossviewError as error:
            yield Finding(Level.FAULT, "mask", str(error))
        for name, grey in (("mask", found.mask), ("movable", found.movable)):
            if grey is not None:
                path = self.out / name / file_name(topic)
                save_picture(path, np.dstack([grey] * 3))
                what = "where it sees the robot itself" if name == "mask" else "where it sees traffic"
                given = path.parent if len(self.topics.cameras) > 1 else path
                yield Finding(
                    Level.OK, name, f"{topic}: {what}; if the picture looks right, set ground.{name} to {given}"
                )

    def _with_odometry(self, topic: str, heard: Heard, scale: float | None) -> Iterator[tuple[Frame, Pose2 | None]]:
        wheels = _wheels(heard)
        wheels = replace(wheels, xy=scale * wheels.xy) if wheels and scale else None
        for frame in self._measurements():
            if isinstance(frame, Frame) and frame.camera_name == topic:
                at = wheels.at(np.array([frame.stamp_ns])) if wheels else None
                yield frame, Pose2(at.xy[0, 0], at.xy[0, 1], at.yaw_rad[0]) if at and np.isfinite(at.xy).all() else None

    def _coverage(self, heard: Heard, imagery: ImagerySource) -> Finding:
        source = self.settings.imagery.source
        check_coverage(heard.fixes, imagery, source)
        fixes = list(borne_out(heard.fixes)) or heard.fixes
        probes = fixes[:: math.ceil(len(fixes) / COVERAGE_PROBES)]
        grid = Grid.around(0, 0, VIEW_GRID.m_per_px, VIEW_GRID.width)
        patches = [imagery.read(LocalFrame(fix.latitude, fix.longitude), grid) for fix in probes]
        if problem := next((patch.problem for patch in patches if patch.problem), ""):
            return Finding(Level.FAULT, "imagery", problem)
        share = np.mean([patch.valid.mean() for patch in patches])
        text = f"{redact_value(source)} covers {share:.0%} of the ground around this stretch"
        if share and all(patch.rgb[patch.valid].std(axis=0).max() < 2 for patch in patches if patch.valid.any()):
            return Finding(Level.FAULT, "imagery", f"{text}, but is blank there; choose another source")
        return Finding(Level.OK if share > 0.8 else Level.WARNING, "imagery", text)

    def _draw(self, frame: Frame, heard: Heard, imagery: ImagerySource | None) -> Iterator[Finding]:
        try:
            view = project(frame)
        except CrossviewError as error:
            yield Finding(Level.WARNING, "images", f"{frame.camera_name}: {error}")
            return
        if (ground_m2 := view.seen.sum() * VIEW_GRID.m_per_px**2) < MIN_GROUND_M2:
            text = f"{frame.camera_name} sees only {ground_m2:.0f} m² of ground; check its pitch, positive downward"
            yield Finding(Level.WARNING if ground_m2 else Level.FAULT, "mount", text)
        grid, patch, yaw_rad = match_grid(SearchWindow(Pose2(), 0.0, 0.0)), None, None
        if heard.fixes:
            fix = min(heard.fixes, key=lambda fix: abs(fix.stamp_ns - frame.stamp_ns))
            local = LocalFrame(fix.latitude, fix.longitude)
            patch, yaw_rad = imagery.read(local, grid) if imagery else None, _heading_rad(heard, local, frame.stamp_ns)
        caption = "Placed by GNSS alone, so metres off. " + (
            "The robot has not moved, so the heading is unknown."
            if yaw_rad is None
            else "Widths and angles should agree."
        )
        path = self.out / file_name(frame.camera_name)
        pose = Pose2(yaw_rad=yaw_rad or 0.0)
        save_picture(
            path, draw_projection(upright(frame), view, pose, patch, grid, caption, imagery.credit if imagery else "")
        )
        yield Finding(Level.OK, "picture", f"{path} shows the projected view beside the imagery")


def _measured_mount(frame: Frame, found: Survey) -> Finding:
    topic = frame.camera_name
    if found.pitch_rad is None or found.roll_rad is None:
        return Finding(Level.WARNING, "mount", f"{topic}: not checked against the images; drive some metres meanwhile")
    x, y, given_m = frame.base_T_optical[:3, 3]
    given_roll, given_pitch, yaw_deg = np.degrees(mount_angles(frame.base_T_optical))
    roll_deg, pitch_deg = math.degrees(found.roll_rad), math.degrees(found.pitch_rad)
    height_m = found.height_m or given_m
    height = f"height {height_m:.2f} m" if found.height_m else "no height (it needs sound odometry)"
    text = f"{topic}: the images show {height}, roll {roll_deg:.1f}°, pitch {pitch_deg:.1f}°"
    angle_error_deg = max(abs(math.remainder(roll_deg - given_roll, 360)), abs(pitch_deg - given_pitch))
    if abs(height_m / given_m - 1) <= MAX_HEIGHT_ERROR and angle_error_deg <= MAX_ANGLE_ERROR_DEG:
        return Finding(Level.OK, "mount", text)
    numbers = ", ".join(f"{value:.2f}" for value in (x, y, height_m, roll_deg, pitch_deg, yaw_deg))
    return Finding(Level.FAULT, "mount", f"{text}; correct TF, or give it in robot.camera_mount as [{numbers}]")


def _wheels(heard: Heard) -> Track | None:
    return Track.of_poses([(each.stamp_ns, each.odom_T_base) for each in heard.odometry]) if heard.odometry else None


def _heading_rad(heard: Heard, local: LocalFrame, stamp_ns: int) -> float | None:
    """The turn that lays the odometry's track on the fixes', or else the course of the last few metres."""
    places = np.array([complex(*local.to_xy(fix.latitude, fix.longitude)) for fix in heard.fixes])
    if wheels := _wheels(heard):
        rolled = wheels.at(np.array([fix.stamp_ns for fix in heard.fixes])).xy @ [1, 1j]
        places, rolled = places[np.isfinite(rolled)], rolled[np.isfinite(rolled)]
        if not len(rolled) or np.abs(rolled - rolled[0]).max() < MIN_COURSE_M:
            return None
        turn_rad = cmath.phase(np.vdot(rolled - rolled.mean(), places - places.mean()))
        return turn_rad + float(wheels.yaw_rad[np.abs(wheels.stamps_ns - stamp_ns).argmin()])
    behind = (place for fix, place in zip(heard.fixes[::-1], places[::-1], strict=True) if fix.stamp_ns <= stamp_ns)
    return next((cmath.phase(-place) for place in behind if abs(place) > MIN_COURSE_M), None)

"""Frames in; visual steps, image problems and views of the ground out."""

from __future__ import annotations

import cmath
import math
from dataclasses import dataclass, replace

import numpy as np

from crossview_ros.estimate import Sensor
from crossview_ros.geometry.poses import Pose2, rotation
from crossview_ros.ground.body import BodyFinder
from crossview_ros.ground.egomotion import TiltFilter
from crossview_ros.ground.mosaic import Mosaic
from crossview_ros.ground.motion import TERMS, Increment, Motion, Placement
from crossview_ros.ground.movable import NO_PRIORS, PixelPriors, PriorFiles
from crossview_ros.ground.projection import checked_rgb, height_above_ground
from crossview_ros.ground.tracking import Tracker, image_problem
from crossview_ros.ground.view import GroundView
from crossview_ros.ground.visual_odometry import Step, VisualOdometry
from crossview_ros.measurements import Frame
from crossview_ros.settings.ground import GroundSettings

# Just under whole periods of the usual frame rates, so that jitter does not skip a frame more.
SHORTEST_PERIOD_S, LONGEST_PERIOD_S, STANDING_PERIOD_S = 0.09, 0.19, 0.49
DUE_HEIGHTS, URGENT_HEIGHTS = 0.25, 0.8  # travel since the last frame, in camera heights
DUE_RAD = math.radians(2.0)
STANDING_M, STANDING_RAD = 0.005, 0.002
ALIGNMENT_RATE = 0.05  # for each step, of a further camera's height and yaw towards the first one's


@dataclass(frozen=True, eq=False)
class Observation:
    """What one frame told."""

    stamp_ns: int
    problem: str = ""  # why the image is useless
    step: Step | None = None


def standing(motion: Pose2) -> bool:
    return math.hypot(motion.x, motion.y) < STANDING_M and abs(motion.yaw_rad) < STANDING_RAD


class CameraFrontEnd:
    """All that is learnt from one camera's images. A gain's length scales the height, and its angle turns the mount."""

    def __init__(self, first: Frame, priors: PixelPriors = NO_PRIORS) -> None:
        self.camera, self._priors, self._nominal = first.camera, priors, first.base_T_optical
        self._tracker, self.tilt = Tracker(first.camera, priors.sized(first.camera)[0]), TiltFilter()
        self.odometry = VisualOdometry(self._tracker, self.tilt)
        self.relative_gain = 1 + 0j  # against the camera that measures the motion
        self.decoded_ns: int | None = None
        self.used_ns: int | None = None  # the last frame without a problem
        self._body = BodyFinder(self._tracker) if priors.mask is None else None
        self._grey: np.ndarray | None = None

    @property
    def priors(self) -> PixelPriors:
        """The user's, with the body that was found if there is no mask. It is the same object until that changes."""
        if self._body and self._body.mask is not self._priors.mask:
            self._priors = replace(self._priors, mask=self._body.mask)
        return self._priors

    def mount(self, gain: complex) -> np.ndarray:
        corrected, gain = self._nominal.copy(), gain * self.relative_gain
        corrected[:2, :3] = rotation(cmath.phase(gain)) @ corrected[:2, :3]
        corrected[2, 3] *= abs(gain)
        return corrected

    def observe(self, frame: Frame, guess: Pose2 | None, stands: bool, gain: complex = 1) -> Observation:
        """`guess` is the motion since the last frame without a problem. The step is given without the gain."""
        height_above_ground(frame.base_T_optical)
        before, grey = self._grey, self._tracker.grey(checked_rgb(frame))
        self._grey, self.decoded_ns = grey, frame.stamp_ns
        if problem := image_problem(grey, self._tracker.usable):
            return Observation(frame.stamp_ns, problem)
        # A live sensor never repeats itself, but a video codec may while nothing moves.
        if before is not None and np.array_equal(before, grey) and not stands:
            return Observation(frame.stamp_ns, "the image is frozen")

        if not np.allclose(frame.base_T_optical, self._nominal, atol=1e-3):  # a camera that pans is no robot that turns
            self._nominal = frame.base_T_optical
            self.odometry.forget()
        self.used_ns, mount = frame.stamp_ns, self.mount(gain)
        if step := self.odometry.add(frame.stamp_ns, grey, mount, guess):
            xy = complex(step.motion.x, step.motion.y) / gain
            step = replace(step, motion=Pose2(xy.real, xy.imag, step.motion.yaw_rad))
        if self._body and self.odometry.hypothesis:
            self._body.add(self.odometry.hypothesis, self.tilt.swayed(mount))
        return Observation(frame.stamp_ns, step=step)


class GroundObserver:
    """Serves any number of cameras, from one thread. The result depends only on what was added, and in what order.

    `Localizer` calls `observe`, has the step checked and added to `motion`, and then calls `stitch`.
    """

    def __init__(self, settings: GroundSettings, motion: Motion | None = None) -> None:
        self._priors, self._motion = PriorFiles(settings.mask, settings.movable), motion or Motion()
        self._mosaic = Mosaic()
        self._front_ends: dict[str, CameraFrontEnd] = {}
        self._masked: set[str] = set()
        self._stepped_ns = -math.inf  # the end of the newest step that was given out
        self.stamp_ns = 0  # when the base was at the centre of the snapshot
        self.placement = Placement(Increment(-math.inf), -1)

    def snapshot(self) -> GroundView:
        return self._mosaic.snapshot(self.placement.sample.pose)

    def add(self, frame: Frame, odom_T_base: Pose2 | None = None) -> Observation | None:
        """Observe and stitch, taking the odometry and the mount at their word."""
        if odom_T_base:
            self._motion.add_wheels(frame.stamp_ns, odom_T_base)
        if seen := self.observe(frame):
            self._motion.add_image(frame.stamp_ns, seen.step)
            if seen.step or odom_T_base:
                self._motion.extend_path(self._motion.seconds(frame.stamp_ns))
            if not seen.problem:
                self.stitch(frame)
        return seen

    def observe(self, frame: Frame) -> Observation | None:
        """None for a frame that is not needed, and is never decoded. A corrupt one raises and changes nothing."""
        name, stamp_ns = frame.camera_name, frame.stamp_ns
        if (front_end := self._front_ends.get(name)) is None or front_end.camera != frame.camera:
            front_end = self._front_ends[name] = CameraFrontEnd(frame, self._priors.of(name))
        if front_end.decoded_ns is not None and not self._due(front_end.decoded_ns, frame):
            return None
        guess, stands = (None, False) if front_end.used_ns is None else self._expected(front_end.used_ns, stamp_ns)
        seen = front_end.observe(frame, guess, stands, self._gain)
        if seen.step and seen.step.start_ns < self._stepped_ns:  # another camera has covered this time
            if guess and math.hypot(guess.x, guess.y) > DUE_HEIGHTS * frame.base_T_optical[2, 3]:
                ratio = complex(*guess.xy) / (self._gain * complex(*seen.step.motion.xy) or math.inf)
                front_end.relative_gain *= ratio**ALIGNMENT_RATE if abs(ratio - 1) < 0.5 else 1
            return Observation(stamp_ns)
        self._stepped_ns = stamp_ns if seen.step else self._stepped_ns
        return seen

    def stitch(self, frame: Frame) -> None:
        """Lay a frame that was just observed."""
        front_end, placement = self._front_ends[frame.camera_name], self._place(frame.stamp_ns)
        found_body = front_end.priors.mask is not None and frame.camera_name not in self._masked
        if found_body:
            self._masked.add(frame.camera_name)
        if found_body or placement.segment != self.placement.segment:
            self._mosaic.clear()  # the body has been painted over it, or nothing ties this frame to it
        if frame.stamp_ns >= self.stamp_ns or placement.segment != self.placement.segment:
            self.stamp_ns, self.placement = frame.stamp_ns, placement
        mount = front_end.tilt.swayed(front_end.mount(self._gain))
        self._mosaic.add(frame, placement.sample.pose, mount, front_end.priors)

    def _place(self, stamp_ns: int) -> Placement:
        return self._motion.place(self._motion.exposure_s(stamp_ns))

    @property
    def _gain(self) -> complex:
        return cmath.exp(complex(*self._motion.calibration[TERMS[Sensor.CAMERA]][:2]))

    def _expected(self, start_ns: int, end_ns: int) -> tuple[Pose2 | None, bool]:
        """The motion between two frames if there is an idea of it, and whether the robot is known to stand."""
        blend = self._motion.blend(self._motion.exposure_s(start_ns), self._motion.exposure_s(end_ns))
        (wheels, camera), expected = blend.parts.values(), blend.calibrated(self._motion.calibration)
        stands = wheels.measured and standing(wheels.pose) and camera.distance_m < 10 * STANDING_M
        stands = stands and Sensor.GNSS not in self._motion.verdict(math.inf).outvoted
        return expected.pose if expected.variance_m2 < 10 * expected.time_s else None, stands

    def _due(self, decoded_ns: int, frame: Frame) -> bool:
        if (period_s := (frame.stamp_ns - decoded_ns) / 1e9) <= 0:
            return False
        motion, stands = self._expected(decoded_ns, frame.stamp_ns)
        if stands or motion is None:
            return period_s >= (STANDING_PERIOD_S if stands else SHORTEST_PERIOD_S)
        travel_m, height_m = math.hypot(motion.x, motion.y), frame.base_T_optical[2, 3]
        moved = travel_m >= DUE_HEIGHTS * height_m or abs(motion.yaw_rad) >= DUE_RAD
        return travel_m > URGENT_HEIGHTS * height_m or period_s >= (SHORTEST_PERIOD_S if moved else LONGEST_PERIOD_S)

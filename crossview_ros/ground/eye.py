"""All that is learnt from one camera's images."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from crossview_ros.geometry.poses import Pose2
from crossview_ros.ground.body import BodyFinder
from crossview_ros.ground.movable import NO_PRIORS, PixelPriors
from crossview_ros.ground.projection import checked_rgb, height_above_ground
from crossview_ros.ground.quality import FROZEN, image_problem
from crossview_ros.ground.steps import Step
from crossview_ros.ground.tilt import TiltFilter
from crossview_ros.ground.tracking import Tracker
from crossview_ros.ground.visual_odometry import VisualOdometry
from crossview_ros.ground.wheels import SlipDetector, WheelCalibration
from crossview_ros.measurements import Frame

STANDING_M, STANDING_RAD = 0.005, 0.002


@dataclass(frozen=True, eq=False)
class Observation:
    """What one frame told."""

    stamp_ns: int
    problem: str = ""  # why the image is useless
    step: Step | None = None
    slipping: bool = False  # the wheels' motion over the step is wrong


def standing(motion: Pose2) -> bool:
    return math.hypot(motion.x, motion.y) < STANDING_M and abs(motion.yaw_rad) < STANDING_RAD


class Eye:
    def __init__(self, first: Frame, priors: PixelPriors = NO_PRIORS) -> None:
        self.camera, self._priors, self._nominal = first.camera, priors, first.base_T_optical
        self._tracker = Tracker(first.camera, priors.sized(first.camera)[0])
        self.tilt, self.calibration = TiltFilter(), WheelCalibration()
        self.odometry = VisualOdometry(self._tracker, self.tilt)
        self._body = BodyFinder(self._tracker) if priors.mask is None else None
        self._slip = SlipDetector()
        self._grey: np.ndarray | None = None

    @property
    def priors(self) -> PixelPriors:
        """The user's, with the body that was found if there is no mask. It is the same object until that changes."""
        if self._body and self._body.mask is not self._priors.mask:
            self._priors = replace(self._priors, mask=self._body.mask)
        return self._priors

    @property
    def mount(self) -> np.ndarray:
        """Where the camera really was for the newest frame, in the wheels' metres."""
        return self.tilt.swayed(self.calibration.corrected(self._nominal))

    def look(self, frame: Frame, wheels: Pose2 | None, guess: Pose2 | None) -> Observation:
        """`wheels` and `guess` are the motion since the last frame without a problem."""
        height_above_ground(frame.base_T_optical)
        before, grey = self._grey, self._tracker.grey(checked_rgb(frame))
        self._grey = grey
        if problem := image_problem(grey, self._tracker.usable):
            return Observation(frame.stamp_ns, problem)
        # A live sensor never repeats itself, but a video codec may while nothing moves.
        if before is not None and np.array_equal(before, grey) and not (wheels and standing(wheels)):
            return Observation(frame.stamp_ns, FROZEN)

        if not np.allclose(frame.base_T_optical, self._nominal, atol=1e-3):  # a camera that pans is no robot that turns
            self._nominal = frame.base_T_optical
            self.odometry.forget()
        step = self.odometry.add(frame.stamp_ns, grey, self.calibration.corrected(self._nominal), guess)
        if self._body and self.odometry.attempt:
            self._body.add(self.odometry.attempt, self.mount)
        if step is None or wheels is None:
            return Observation(frame.stamp_ns, step=step)
        slipping = self.calibration.sure and self._slip.slipping(step, wheels)
        if slipping and standing(wheels):  # a lorry that pulls away beside the robot is likelier than a skid
            return Observation(frame.stamp_ns)
        self.calibration.add(step, wheels, frame.base_T_optical)
        return Observation(frame.stamp_ns, step=step, slipping=slipping)

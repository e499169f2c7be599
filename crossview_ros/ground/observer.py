"""Frames and wheel odometry in; motion, image problems and views of the ground out."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from crossview_ros.geometry.poses import Pose2
from crossview_ros.ground.eye import Eye, Observation, standing
from crossview_ros.ground.mosaic import Mosaic
from crossview_ros.ground.movable import PriorFiles
from crossview_ros.ground.steps import Step
from crossview_ros.ground.view import GroundView
from crossview_ros.ground.wheels import agree, blend
from crossview_ros.measurements import Frame
from crossview_ros.settings.ground import GroundSettings

__all__ = ["GroundObserver", "Observation", "Step"]

# Just under whole periods of the usual frame rates, so that jitter does not skip a frame more.
SHORTEST_PERIOD_S, LONGEST_PERIOD_S, STANDING_PERIOD_S = 0.09, 0.19, 0.49
DUE_HEIGHTS, URGENT_HEIGHTS = 0.25, 0.8  # travel since the last frame, in camera heights
DUE_RAD = math.radians(2.0)
COAST_S = 0.45  # how long the last speed may stitch the mosaic
CLOCK_JUMP_NS = 5_000_000_000
MAX_WHEEL_M_S = 60.0  # any more is odometry that was reset


@dataclass(frozen=True)
class _Moment:
    stamp_ns: int
    odom_T_base: Pose2  # in the mosaic's own frame
    wheels: Pose2 | None

    def rolled(self, stamp_ns: int, wheels: Pose2 | None) -> Pose2 | None:
        """The wheels' motion since this moment, if they know it."""
        if wheels is None or self.wheels is None:
            return None
        motion = self.wheels.inverse() @ wheels
        reach_m = MAX_WHEEL_M_S * abs(stamp_ns - self.stamp_ns) / 1e9
        return motion if math.hypot(motion.x, motion.y) <= reach_m and math.isfinite(motion.yaw_rad) else None


@dataclass
class _Channel:
    eye: Eye
    looked: _Moment | None = None  # the last frame that was decoded
    used: _Moment | None = None  # and the last that had no problem
    slipping: bool = False


class GroundObserver:
    """Serves any number of cameras, from one thread. The result depends only on what was added, and in what order."""

    def __init__(self, settings: GroundSettings) -> None:
        self._priors = PriorFiles(settings.mask, settings.movable)
        self._reset()

    def _reset(self) -> None:
        self._mosaic = Mosaic()
        self._channels: dict[str, _Channel] = {}
        self._now: _Moment | None = None  # the newest frame in the mosaic
        self._step: Step | None = None  # the newest that was given out

    @property
    def stamp_ns(self) -> int:
        """When the base was at the centre of the snapshot."""
        return self._now.stamp_ns if self._now else 0

    def snapshot(self) -> GroundView:
        return self._mosaic.snapshot(self._now.odom_T_base if self._now else Pose2())

    def add(
        self, frame: Frame, wheels: Pose2 | None = None, scale: float = 1.0, yaw_bias_rad_s: float = 0.0
    ) -> Observation | None:
        """None for a frame that is not needed, and is never decoded. A corrupt one raises and changes nothing.

        `wheels` is the raw odometry at the frame's stamp. `scale` and `yaw_bias_rad_s` are the known errors of the
        wheels, or without them of the steps. They make the mosaic true, and leave the steps as measured.
        """
        stamp_ns, channel = frame.stamp_ns, self._channels.get(frame.camera_name)
        if channel and channel.looked and stamp_ns < channel.looked.stamp_ns - CLOCK_JUMP_NS:
            self._reset()  # or one stamp from the future would blind the camera for good
            channel = None
        if channel is None or channel.eye.camera != frame.camera:
            channel = self._channels[frame.camera_name] = _Channel(Eye(frame, self._priors.of(frame.camera_name)))
        if not self._due(channel, frame, wheels):
            return None

        used, priors = channel.used, channel.eye.priors
        rolled = used.rolled(stamp_ns, wheels) if used else None
        coasted = self._coasted(stamp_ns - used.stamp_ns) if used else None
        seen = channel.eye.look(frame, rolled, coasted if channel.slipping else rolled or coasted)
        channel.looked, channel.slipping = _Moment(stamp_ns, Pose2(), wheels), seen.slipping
        if seen.problem:
            return seen
        if seen.step and self._step and seen.step.start_ns < self._step.end_ns:
            seen = Observation(stamp_ns)  # another camera has covered this time
        self._step = seen.step or self._step

        start = used if seen.step else self._now
        motion = self._motion(start, seen, wheels, channel.slipping, yaw_bias_rad_s) if start else None
        if motion is None or (priors.mask is None and channel.eye.priors.mask is not None):
            self._mosaic.clear()  # nothing ties this frame to it, or the body has been painted over it
        odom_T_base = start.odom_T_base if start else Pose2()
        if motion:
            odom_T_base @= Pose2(motion.x * scale, motion.y * scale, motion.yaw_rad)
        channel.used = _Moment(stamp_ns, odom_T_base, wheels)
        if self._now is None or stamp_ns > self._now.stamp_ns or (stamp_ns == self._now.stamp_ns and seen.step):
            self._now = channel.used
        mount = channel.eye.mount
        mount[2, 3] *= scale
        self._mosaic.add(frame, odom_T_base, mount, channel.eye.priors)
        return seen

    def _due(self, channel: _Channel, frame: Frame, wheels: Pose2 | None) -> bool:
        if channel.looked is None:
            return True
        period_ns = frame.stamp_ns - channel.looked.stamp_ns
        if period_ns <= 0:
            return False
        rolled, period_s = channel.looked.rolled(frame.stamp_ns, wheels), period_ns / 1e9
        if rolled and standing(rolled):
            return period_s >= STANDING_PERIOD_S
        if (motion := rolled or self._coasted(period_ns)) is None:
            return period_s >= SHORTEST_PERIOD_S
        travel_m, height_m = math.hypot(motion.x, motion.y), frame.base_T_optical[2, 3]
        moved = travel_m >= DUE_HEIGHTS * height_m or abs(motion.yaw_rad) >= DUE_RAD
        return travel_m > URGENT_HEIGHTS * height_m or period_s >= (SHORTEST_PERIOD_S if moved else LONGEST_PERIOD_S)

    def _coasted(self, period_ns: int) -> Pose2 | None:
        """The motion over a period, at the speed of the last step."""
        if self._step is None:
            return None
        motion, share = self._step.motion, period_ns / (self._step.end_ns - self._step.start_ns)
        chord = Pose2(yaw_rad=motion.yaw_rad * (share - 1) / 2) @ Pose2(motion.x * share, motion.y * share)
        return Pose2(chord.x, chord.y, motion.yaw_rad * share)

    def _motion(
        self, start: _Moment, seen: Observation, wheels: Pose2 | None, slipping: bool, yaw_bias_rad_s: float
    ) -> Pose2 | None:
        """The best that is known of the motion from a moment to a frame."""
        if (period_ns := seen.stamp_ns - start.stamp_ns) == 0:
            return Pose2()
        fresh = self._step is not None and seen.stamp_ns - self._step.end_ns < COAST_S * 1e9
        visual = seen.step.motion if seen.step else self._coasted(period_ns) if fresh else None
        rolled = start.rolled(seen.stamp_ns, wheels)
        if slipping and visual:
            return visual
        motion = rolled or visual
        if motion and not standing(motion):
            motion = replace(motion, yaw_rad=motion.yaw_rad - yaw_bias_rad_s * period_ns / 1e9)
        return blend(seen.step, motion) if seen.step and rolled and motion and agree(seen.step, motion) else motion

"""The robot's own motion, from wheels and images. Nothing else integrates it.

Times are seconds from the first stamp, and planar vectors are complex numbers.
"""

from __future__ import annotations

import bisect
import cmath
import math
import operator
from collections import deque
from typing import NamedTuple

import numpy as np

from crossview_ros.estimate import Sensor
from crossview_ros.geometry.poses import Pose2, wrap_rad
from crossview_ros.ground.visual_odometry import Step

# The calibration vector, which is zero on an ideal robot. Each source has four terms, in this order: the log of its
# scale, the yaw of its axes, the log of its turn scale, and its turn rate bias. A delay is how late stamps are.
SCALE, AXES_YAW, TURN_SCALE, TURN_BIAS = range(4)
TERMS = {Sensor.ODOMETRY: slice(0, 4), Sensor.CAMERA: slice(4, 8)}
IMAGE_DELAY, FIX_DELAY, CALIBRATION_SIZE = 8, 9, 10

HISTORY_S = 20.0
SILENCE_S = 1.0  # a source that is quiet for this long has stopped
COAST_S = 2.0  # how long its last velocity is kept
ACCELERATION = np.array([2.0, 0.2])  # sigma, in m/s² and rad/s²
UNKNOWN_PER_S = np.array([20.0, 0.7]) ** 2  # m² and rad², of motion that nothing measures
MAX_RATES = 70.0, 10.0  # m/s and rad/s; any more is a driver that has restarted
# Variances of position and yaw for each metre and each radian, after calibration. Images add each step's own.
WHEEL_NOISE = np.array([[0.02, 0.0], [math.radians(0.08), math.radians(1.0)]]) ** 2
CAMERA_RAD2_PER_M = math.radians(0.04) ** 2
CAMERA_CORRELATION = 8.0  # this many steps share an error of length, so they weigh less beside wheels
VIEW_ARM_M = 5.0  # turning by a radian moves the view as much as driving this far
MAX_PATH_ERROR_M = 1.0  # a mosaic does not survive more
MAX_SCALE_CHANGE = 0.1


class Increment(NamedTuple):
    """One source's motion over an interval, in the axes at its start. From time 0, it is a sample of a trajectory."""

    time_s: float
    xy: complex = 0j
    yaw_rad: float = 0.0  # not wrapped
    travel: complex = 0j  # the integral of the velocity in the body's axes
    distance_m: float = 0.0
    moving_s: float = 0.0
    measured_s: float = 0.0  # the rest is extrapolated
    variance_m2: float = 0.0
    variance_rad2: float = 0.0

    @staticmethod
    def of(time_s: float, motion: Pose2, moving: bool, variance_m2: float, variance_rad2: float) -> Increment:
        xy = complex(motion.x, motion.y)
        travel = xy * cmath.rect(1, -motion.yaw_rad / 2)
        return Increment(
            time_s, xy, motion.yaw_rad, travel, abs(xy), moving * time_s, time_s, variance_m2, variance_rad2
        )

    @property
    def pose(self) -> Pose2:
        return Pose2(self.xy.real, self.xy.imag, wrap_rad(self.yaw_rad))

    @property
    def new_ground_m(self) -> float:
        """How far the view has moved on. Rocking on the spot does not add up."""
        return abs(self.xy) + VIEW_ARM_M * abs(self.yaw_rad)

    @property
    def measured(self) -> bool:
        return abs(self.measured_s) > 0.5 * abs(self.time_s)

    def then(self, step: Increment) -> Increment:
        time_s, _, *rest = map(operator.add, self, step)
        return Increment(time_s, self.xy + step.xy * cmath.rect(1, self.yaw_rad), *rest)

    def to(self, later: Increment) -> Increment:
        time_s, xy, *rest = map(operator.sub, later, self)
        return Increment(time_s, xy * cmath.rect(1, -self.yaw_rad), *rest)

    def calibrated(self, terms: np.ndarray) -> Increment:
        log_scale, axes_rad, log_turn_scale, bias_rad_s = terms.tolist()
        yaw_rad = math.exp(log_turn_scale) * self.yaw_rad - bias_rad_s * self.moving_s
        gain = cmath.exp(complex(log_scale, axes_rad))
        xy = self.xy * gain * cmath.rect(1, (yaw_rad - self.yaw_rad) / 2)
        return Increment(self.time_s, xy, yaw_rad, self.travel * gain, self.distance_m * abs(gain), *self[5:])


def unknown(time_s: float) -> Increment:
    return Increment(time_s, 0j, 0.0, 0j, 0.0, time_s, 0.0, *(UNKNOWN_PER_S * time_s).tolist())


class Trajectory:
    """One source's last seconds, as it measured them. One thread may add while others read."""

    def __init__(self) -> None:
        self._samples: list[Increment] = []
        self.heard_s = -math.inf

    def append(self, sample: Increment) -> None:
        samples = self._samples
        if not samples or sample.time_s > samples[-1].time_s:
            samples.append(sample)
        if sample.time_s - samples[0].time_s > 3 * HISTORY_S:
            self._samples = samples[bisect.bisect_left(samples, (sample.time_s - 2 * HISTORY_S,)) - 1 :]

    def add(self, start_s: float, step: Increment) -> None:
        start = self.at(start_s)
        self.append(start)
        self.append(start.then(step))

    def between(self, start_s: float, end_s: float) -> Increment:
        return self.at(start_s).to(self.at(end_s))

    def at(self, time_s: float) -> Increment:
        if not (samples := self._samples):
            return unknown(time_s)
        count = len(samples)
        after = bisect.bisect_left(samples, (time_s,), hi=count)
        if after == 0:
            return samples[0].then(unknown(time_s - samples[0].time_s))
        if after == count:
            return self._extrapolated(samples[0].time_s, samples[count - 1], time_s)
        earlier, later = samples[after - 1], samples[after]
        if later.time_s - time_s < 1e-9:
            return later
        share = (time_s - earlier.time_s) / (later.time_s - earlier.time_s)
        return Increment._make([a + share * (b - a) for a, b in zip(earlier, later, strict=True)])

    def _extrapolated(self, first_s: float, last: Increment, time_s: float) -> Increment:
        """At constant velocity, for a while."""
        elapsed_s, coast_s = time_s - last.time_s, min(time_s - last.time_s, COAST_S)
        if last.time_s == first_s or elapsed_s < 1e-9:
            return last.then(unknown(elapsed_s))
        recent = self.at(max(last.time_s - 0.2, first_s)).to(last)
        travel, yaw_rad = recent.travel * coast_s / recent.time_s, recent.yaw_rad * coast_s / recent.time_s
        variances = ((ACCELERATION * coast_s * (coast_s + 0.4) / 2) ** 2).tolist()
        xy, moving_s = travel * cmath.rect(1, yaw_rad / 2), recent.moving_s * coast_s / recent.time_s
        coasted = Increment(coast_s, xy, yaw_rad, travel, abs(travel), moving_s, 0.0, *variances)
        return last.then(coasted).then(unknown(elapsed_s - coast_s))


class Verdict(NamedTuple):
    """What the sensor monitor has decided."""

    outvoted: frozenset[Sensor] = frozenset()
    excluded: frozenset[Sensor] = frozenset()  # also those that agree again, and are still on trial


class Blend:
    """The motion over an interval: the sources that are not excluded, weighed by their variances."""

    def __init__(self, wheels: Increment, camera: Increment, excluded: frozenset[Sensor]) -> None:
        self.time_s = wheels.time_s
        self.parts = {
            sensor: unknown(self.time_s) if sensor in excluded else part
            for sensor, part in zip(TERMS, (wheels, camera), strict=True)
        }
        (a_m2, a_rad2), (b_m2, b_rad2) = ((abs(p[-2]) + 1e-14, abs(p[-1]) + 1e-14) for p in self.parts.values())
        share, turn_share = a_m2 / (a_m2 + CAMERA_CORRELATION * b_m2), a_rad2 / (a_rad2 + b_rad2)
        self._weights = (1 - share, 1 - turn_share), (share, turn_share)
        self._variances = (1 - share) ** 2 * a_m2 + share**2 * b_m2, turn_share * b_rad2

    def calibrated(self, calibration: np.ndarray) -> Increment:
        a, b = (part.calibrated(calibration[TERMS[sensor]]) for sensor, part in self.parts.items())
        share, turn_share = self._weights[1]
        mean = Increment._make([x + share * (y - x) for x, y in zip(a, b, strict=True)])
        yaw_rad, measured_s = a.yaw_rad + turn_share * (b.yaw_rad - a.yaw_rad), max(a[6], b[6], key=abs)
        return Increment(self.time_s, mean.xy, yaw_rad, *mean[3:6], measured_s, *self._variances)

    def linearized(self, calibration: np.ndarray) -> tuple[complex, float, np.ndarray, np.ndarray]:
        """The translation and the turn, and the derivatives of each by the calibration."""
        xy, yaw_rad = 0j, 0.0
        by_xy, by_yaw = np.zeros(CALIBRATION_SIZE, complex), np.zeros(CALIBRATION_SIZE)
        for (sensor, raw), (weight, turn_weight) in zip(self.parts.items(), self._weights, strict=True):
            terms = calibration[TERMS[sensor]]
            part, turn_rad = raw.calibrated(terms), math.exp(terms[TURN_SCALE]) * raw.yaw_rad
            moved, xy, yaw_rad = weight * part.xy, xy + weight * part.xy, yaw_rad + turn_weight * part.yaw_rad
            by_xy[TERMS[sensor]] = moved, 1j * moved, 0.5j * moved * turn_rad, -0.5j * moved * raw.moving_s
            by_yaw[TERMS[sensor]] = 0, 0, turn_weight * turn_rad, -turn_weight * raw.moving_s
        return xy, yaw_rad, by_xy, by_yaw


class Placement(NamedTuple):
    """A moment on the blended path. Placements of different segments are not tied well enough to stitch."""

    sample: Increment
    segment: int = 0
    log_scale: float = 0.0  # the camera's, when the segment began


class Motion:
    """`add_wheels` has one calling thread, and so has all else that changes it. Any thread may read."""

    def __init__(self) -> None:
        self.wheels, self.camera = Trajectory(), Trajectory()
        self.calibration = np.zeros(CALIBRATION_SIZE)  # replaced whole
        self.leaps_s: deque[float] = deque([-math.inf] * 3, maxlen=3)  # when the odometry last jumped
        self._origin: dict[str, int] = {}
        self._reported = Trajectory()
        self._verdicts: tuple[tuple[float, Verdict], ...] = ((-math.inf, Verdict()),)
        self._anchor = Placement(Increment(0.0))
        self._odom_T_path = Pose2()

    def seconds(self, stamp_ns: int) -> float:
        return (stamp_ns - self._origin.setdefault("ns", stamp_ns)) / 1e9

    def stamp_ns(self, time_s: float) -> int:
        return self._origin["ns"] + round(time_s * 1e9)

    def exposure_s(self, stamp_ns: int) -> float:
        """When an image was taken, on the odometry's clock."""
        return self.seconds(stamp_ns) - self.calibration[IMAGE_DELAY]

    def add_wheels(self, stamp_ns: int, odom_T_base: Pose2) -> None:
        """Poses are differenced, so one that comes out of order is already part of the path."""
        time_s, before_s = self.seconds(stamp_ns), self.wheels.heard_s
        if time_s <= before_s or not math.isfinite(odom_T_base.x + odom_T_base.y + odom_T_base.yaw_rad):
            return
        before = self._reported.at(before_s) if before_s > -math.inf else Increment(time_s)
        motion, period_s = before.pose.inverse() @ odom_T_base, time_s - before.time_s
        sizes = math.hypot(motion.x, motion.y), abs(motion.yaw_rad)
        if period_s and any(size > rate * (period_s + 0.02) for size, rate in zip(sizes, MAX_RATES, strict=True)):
            self.leaps_s.append(time_s)
        elif period_s:
            variances = WHEEL_NOISE @ sizes + (ACCELERATION * max(period_s - 0.5, 0) ** 2 / 8) ** 2
            self.wheels.add(before_s, Increment.of(period_s, motion, sum(sizes) > 1e-4 * period_s, *variances.tolist()))
        self._reported.append(Increment(time_s, complex(odom_T_base.x, odom_T_base.y), before.yaw_rad + motion.yaw_rad))
        self.wheels.heard_s = time_s

    def add_image(self, stamp_ns: int, step: Step | None) -> None:
        if step:
            start_s, length_m = self.seconds(step.start_ns), math.hypot(step.motion.x, step.motion.y)
            variances = step.covariance[:2, :2].trace(), step.covariance[2, 2] + CAMERA_RAD2_PER_M * length_m
            moving = length_m**2 > 9 * variances[0]
            self.camera.add(start_s, Increment.of(self.seconds(step.end_ns) - start_s, step.motion, moving, *variances))
        self.camera.heard_s = max(self.camera.heard_s, self.seconds(stamp_ns))

    def horizon_s(self, now_s: float) -> float:
        """Up to when every live source has reported."""
        heard = (self.wheels.heard_s, 0.0), (self.camera.heard_s, self.calibration[IMAGE_DELAY])
        return min((time_s - delay_s for time_s, delay_s in heard if now_s - time_s < SILENCE_S), default=now_s)

    def raw(self, start_s: float, end_s: float) -> tuple[Increment, Increment]:
        """What the wheels and the images say of an interval."""
        delay_s = float(self.calibration[IMAGE_DELAY])
        return self.wheels.between(start_s, end_s), self.camera.between(start_s + delay_s, end_s + delay_s)

    def blend(self, start_s: float, end_s: float) -> Blend:
        return Blend(*self.raw(start_s, end_s), self.verdict((start_s + end_s) / 2).excluded)

    def between(self, start_s: float, end_s: float) -> Increment:
        return self.blend(start_s, end_s).calibrated(self.calibration)

    def velocity(self, time_s: float, span_s: float = 0.2) -> tuple[complex, float, np.ndarray]:
        """In the body's axes just before a moment, the rate of turn, and the variances of both."""
        recent = self.between(time_s - span_s, time_s)
        return recent.travel / span_s, recent.yaw_rad / span_s, np.array(recent[-2:]) / span_s**2

    def verdict(self, time_s: float) -> Verdict:
        return next(verdict for since_s, verdict in reversed(self._verdicts) if since_s < time_s)

    def revise(self, since_s: float, verdict: Verdict) -> None:
        """Apply a verdict from a moment on, which may be past."""
        anchor = self._anchor
        before = self.between(min(since_s, anchor.sample.time_s), anchor.sample.time_s)
        earlier = [entry for entry in self._verdicts if entry[0] < since_s]
        first = max(sum(start_s < since_s - 2 * HISTORY_S for start_s, _ in earlier) - 1, 0)
        self._verdicts = ((-math.inf, earlier[first][1]), *earlier[first + 1 :], (since_s, verdict))
        after = self.between(anchor.sample.time_s - before.time_s, anchor.sample.time_s)
        correction = before.to(after)  # so that what is stitched next fits what was stitched before the fault
        sample = anchor.sample.then(Increment(0.0, correction.xy, correction.yaw_rad))
        broken = correction.new_ground_m + math.sqrt(abs(correction.variance_m2)) > 2 * MAX_PATH_ERROR_M
        self._odom_T_path @= anchor.sample.pose @ sample.pose.inverse()
        self._anchor = anchor._replace(sample=sample, segment=anchor.segment + broken)

    def place(self, time_s: float) -> Placement:
        anchor, log_scale = self._anchor, float(self.calibration[TERMS[Sensor.CAMERA]][SCALE])
        step = self.between(anchor.sample.time_s, time_s)
        if step.variance_m2 > MAX_PATH_ERROR_M**2 or abs(log_scale - anchor.log_scale) > MAX_SCALE_CHANGE:
            return Placement(anchor.sample.then(step), anchor.segment + 1, log_scale)
        return anchor._replace(sample=anchor.sample.then(step))

    def extend_path(self, time_s: float) -> None:
        """Fix the blended path up to a moment that all sources have passed."""
        if time_s > self._anchor.sample.time_s:
            self._anchor = self.place(time_s)
            if time_s <= self.wheels.heard_s:
                self._odom_T_path = self._reported.at(time_s).pose @ self._anchor.sample.pose.inverse()

    def odom_T_base(self, time_s: float) -> Pose2:
        """As the odometry reports it, right or wrong, so that map→odom makes up for it. Else along the path."""
        if time_s - self.wheels.heard_s < SILENCE_S:
            known_s = min(time_s, self.wheels.heard_s)
            return self._reported.at(known_s).pose @ self.wheels.between(known_s, time_s).pose
        return self._odom_T_path @ self.place(time_s).sample.pose

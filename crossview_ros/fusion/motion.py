"""The robot's own motion as one unbroken path, from wheels, from images, or by coasting when both are silent."""

from __future__ import annotations

import bisect
import math
from typing import NamedTuple

import numpy as np

from crossview_ros.geometry.poses import Pose2, wrap_rad

HISTORY_S = 10.0
SILENCE_S = 1.0  # a source that is quiet for this long has stopped
COAST_S = 2.0  # how long the last velocity is worth keeping
MAX_SPEED_M_S = 70.0
MAX_TURN_RAD_S = 10.0
TYPICAL_SPEED_M_S = 15.0
ACCELERATION_M_S2 = 2.0
VIEW_ARM_M = 5.0  # turning by a radian shows about as much new ground as driving this far

# What remains of wheel odometry's error once the graph has taken out its scale and its drift.
MAX_ROUGHNESS = 400.0
WHEEL_M2_PER_M = 0.02**2
WHEEL_RAD2_PER_M = math.radians(0.07) ** 2
WHEEL_RAD2_PER_RAD = math.radians(0.7) ** 2


class Waypoint(NamedTuple):
    """A moment on the path. All but `odom_T_base` run on from the start, so any two give the leg between them."""

    time_s: float
    x: float = 0.0
    y: float = 0.0
    yaw_rad: float = 0.0  # not wrapped
    distance_m: float = 0.0
    moving_s: float = 0.0
    visual_s: float = 0.0  # the part of it that images measured
    variance_m2: float = 0.0
    variance_rad2: float = 0.0
    odom_x: float = 0.0
    odom_y: float = 0.0
    odom_yaw_rad: float = 0.0

    @property
    def pose(self) -> Pose2:
        return Pose2(self.x, self.y, self.yaw_rad)

    @property
    def odom_T_base(self) -> Pose2:
        return Pose2(self.odom_x, self.odom_y, wrap_rad(self.odom_yaw_rad))

    def motion_to(self, other: Waypoint) -> Pose2:
        """In this waypoint's axes, with the whole turn."""
        cos, sin, x, y = math.cos(self.yaw_rad), math.sin(self.yaw_rad), other.x - self.x, other.y - self.y
        return Pose2(cos * x + sin * y, cos * y - sin * x, other.yaw_rad - self.yaw_rad)

    def new_ground_m(self, other: Waypoint) -> float:
        """How far the view has moved on between two waypoints. Rocking on the spot does not add up."""
        return math.hypot(other.x - self.x, other.y - self.y) + VIEW_ARM_M * abs(other.yaw_rad - self.yaw_rad)

    def then(self, time_s: float, motion: Pose2, variance_m2: float, variance_rad2: float) -> Waypoint:
        pose, odom_T_base = self.pose @ motion, self.odom_T_base @ motion
        length_m, elapsed_s = math.hypot(motion.x, motion.y), time_s - self.time_s
        moving = length_m + abs(motion.yaw_rad) > 1e-4 * elapsed_s
        return Waypoint(
            time_s,
            pose.x,
            pose.y,
            self.yaw_rad + motion.yaw_rad,
            self.distance_m + length_m,
            self.moving_s + moving * elapsed_s,
            self.visual_s,
            self.variance_m2 + variance_m2,
            self.variance_rad2 + variance_rad2,
            odom_T_base.x,
            odom_T_base.y,
            self.odom_yaw_rad + motion.yaw_rad,
        )

    def reported_as(self, odom_T_base: Pose2) -> Waypoint:
        yaw_rad = self.odom_yaw_rad + wrap_rad(odom_T_base.yaw_rad - self.odom_yaw_rad)
        return self._replace(odom_x=odom_T_base.x, odom_y=odom_T_base.y, odom_yaw_rad=yaw_rad)


class Motion:
    """The last seconds of the path. Times are seconds from any origin."""

    def __init__(self) -> None:
        self._path: list[Waypoint] = []
        self._wheels: tuple[float, Pose2] | None = None
        self._roughness = 1.0  # how many times the usual variance these wheels' turns have

    @property
    def newest_s(self) -> float:
        return self._path[-1].time_s if self._path else -math.inf

    def has_wheels(self, time_s: float) -> bool:
        return self._wheels is not None and time_s - self._wheels[0] < SILENCE_S

    def add_wheels(self, time_s: float, odom_T_base: Pose2) -> None:
        """Poses are differenced, so one that comes out of order is already part of the path."""
        if time_s <= self.newest_s or not math.isfinite(odom_T_base.x + odom_T_base.y + odom_T_base.yaw_rad):
            return
        waypoint = self.at(time_s)
        if self._wheels and self._wheels[0] == self.newest_s:
            motion = self._wheels[1].inverse() @ odom_T_base
            length_m, turn_rad = math.hypot(motion.x, motion.y), abs(motion.yaw_rad)
            allowance_s = time_s - self.newest_s + 0.02
            # A leap is a driver that has restarted, not motion.
            if length_m < MAX_SPEED_M_S * allowance_s and turn_rad < MAX_TURN_RAD_S * allowance_s:
                variance_rad2 = self._roughness * (WHEEL_RAD2_PER_M * length_m + WHEEL_RAD2_PER_RAD * turn_rad)
                waypoint = self._path[-1].then(time_s, motion, WHEEL_M2_PER_M * length_m, variance_rad2)
        self._wheels = time_s, odom_T_base
        self._extend(waypoint.reported_as(odom_T_base))

    def learn_roughness(self, chi2: float) -> None:
        """From the χ² of one check of the wheels' turns, which is 1 on average once their noise is right."""
        self._roughness = min(max(self._roughness * (0.85 + 0.15 * min(chi2, 20.0)), 1.0), MAX_ROUGHNESS)

    def add_visual(self, start_s: float, end_s: float, motion: Pose2, covariance: np.ndarray) -> None:
        """Motion seen in the images. It extends the path, or overrules what slipping wheels have said."""
        start = self.at(start_s)
        seen = start.then(end_s, motion, float(covariance[:2, :2].diagonal().max()), float(covariance[2, 2]))
        if self.has_wheels(end_s):
            self._overrule(start, seen)
        elif end_s > self.newest_s:
            self._extend(start)
            self._extend(seen._replace(visual_s=start.visual_s + seen.moving_s - start.moving_s))

    def at(self, time_s: float) -> Waypoint:
        if not self._path:
            return self._coast(Waypoint(0.0), time_s)
        after = bisect.bisect_left(self._path, (time_s,))
        if after == len(self._path):
            return self._coast(self._path[-1], time_s)
        if after == 0:
            return self._path[0]._replace(time_s=time_s)
        earlier, later = self._path[after - 1], self._path[after]
        share = (time_s - earlier.time_s) / (later.time_s - earlier.time_s)
        return Waypoint(time_s, *(a + share * (b - a) for a, b in zip(earlier[1:], later[1:], strict=True)))

    def _extend(self, waypoint: Waypoint) -> None:
        if waypoint.time_s > self.newest_s:
            self._path.append(waypoint)
        if waypoint.time_s - self._path[0].time_s > 2 * HISTORY_S:
            del self._path[: bisect.bisect_left(self._path, (waypoint.time_s - HISTORY_S,)) - 1]

    def _overrule(self, start: Waypoint, seen: Waypoint) -> None:
        said = self.at(seen.time_s)
        excess = [b - a for a, b in zip(said[1:3], seen[1:3], strict=True)]
        # Slip sets in gradually, so the legs before and after hold some that went unnoticed.
        doubt_m2 = seen.variance_m2 - start.variance_m2 + (excess[0] ** 2 + excess[1] ** 2) / 4
        for index in range(bisect.bisect_left(self._path, (start.time_s,)), len(self._path)):
            point = self._path[index]
            share = min((point.time_s - start.time_s) / (seen.time_s - start.time_s), 1.0)
            self._path[index] = point._replace(
                x=point.x + share * excess[0],
                y=point.y + share * excess[1],
                variance_m2=point.variance_m2 + share * doubt_m2,
            )

    def _coast(self, last: Waypoint, time_s: float) -> Waypoint:
        """Constant velocity for a moment, then no idea."""
        elapsed_s = abs(time_s - last.time_s)
        variance_m2 = TYPICAL_SPEED_M_S**2 * elapsed_s * min(elapsed_s, 1.0)
        motion = Pose2()
        if len(self._path) > 1:
            before = self.at(max(last.time_s - 0.2, self._path[0].time_s))
            recent, share = before.motion_to(last), min(elapsed_s, COAST_S) / (last.time_s - before.time_s)
            chord = Pose2(yaw_rad=recent.yaw_rad * (share - 1) / 2) @ Pose2(recent.x * share, recent.y * share)
            motion = Pose2(chord.x, chord.y, recent.yaw_rad * share)
            variance_m2 = min(variance_m2, (ACCELERATION_M_S2 * elapsed_s * (elapsed_s + 0.2) / 2) ** 2)
        sigma_rad = elapsed_s * min(0.05 + 0.1 * elapsed_s, 0.5)
        return last.then(time_s, motion, variance_m2, sigma_rad**2)

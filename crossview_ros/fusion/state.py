"""What each node of the graph holds, and how one node leads to the next."""

from __future__ import annotations

import math

import numpy as np

from crossview_ros.fusion.gaussian import Gaussian, spread
from crossview_ros.fusion.motion import Waypoint

SIZE = 14
POSE, POSITION, HEADING = slice(0, 3), slice(0, 2), slice(2, 3)
YAW = 2
SCALE = 3  # true metres for each one that the odometry reports
TURN_SCALE = 4  # likewise for radians: a wrong track width, or skid steering
DRIFT = 5  # the gyro's bias, in rad/s
CRAB = 6  # the angle between heading and travel, in units of its sigma: sideslip, or a camera that is turned
STRETCH = 7  # what camber and verges add to the scale of image motion for a while, in units of its sigma
BIAS = slice(8, 10)  # the receiver's wandering error, in units of its sigma
JUMP = slice(10, 12)  # a step in the receiver's error, in metres: multipath
SHIFT = slice(12, 14)  # the error that neighbouring matches share, in units of the imagery's sigma

BIAS_TIME_S = 60.0
SHIFT_LENGTH_M = 100.0
CRAB_LENGTH_M = 100.0
STRETCH_LENGTH_M = 40.0
VISUAL_STRETCH = 0.02
WHEEL_CRAB_RAD, VISUAL_CRAB_RAD = math.radians(0.2), math.radians(1.0)
VISUAL_DRIFT = 0.2  # of a gyro's
ANY_HEADING_RAD = math.pi / math.sqrt(3)  # the sigma of a uniform angle
LOST_HEADING_RAD = math.radians(40)  # past this, motion cannot be linearized in the heading
NO_JUMP = 1e-4 * np.eye(2)
_TINY = 1e-10  # keeps a component that does not change from becoming a hard constraint


def initial(pose: Gaussian) -> Gaussian:
    mean = np.zeros(SIZE)
    mean[[SCALE, TURN_SCALE]] = 1
    sigmas = np.ones(SIZE)
    sigmas[[SCALE, TURN_SCALE, DRIFT]] = 0.03, 0.05, math.radians(0.15)
    belief = Gaussian(mean, np.diag(sigmas**2))
    return belief.replacing(POSE, pose.mean, pose.covariance).replacing(JUMP, 0.0, NO_JUMP)


class Leg:
    """The motion from a node to another moment, before or after it."""

    def __init__(self, start: Waypoint, end: Waypoint, heading_known: bool) -> None:
        self.motion = start.motion_to(end)
        self.elapsed_s = end.time_s - start.time_s
        self.moving_s = end.moving_s - start.moving_s
        self.distance_m = abs(end.distance_m - start.distance_m)
        self.heading_known = heading_known
        visual = min(abs((end.visual_s - start.visual_s) / self.moving_s), 1.0) if self.moving_s else 0.0
        self._stretch = visual * VISUAL_STRETCH
        self._drifting_s = self.moving_s * (1 + visual * (VISUAL_DRIFT - 1))
        self._crab_rad = WHEEL_CRAB_RAD + visual * (VISUAL_CRAB_RAD - WHEEL_CRAB_RAD)
        variance_m2 = abs(end.variance_m2 - start.variance_m2)
        if not heading_known:
            # The legs all err the same way, which independent noise covers only if it is much longer than they are.
            length_m = math.hypot(self.motion.x, self.motion.y)
            variance_m2 += length_m * (length_m + 20.0)
        self.noise = spread(math.sqrt(variance_m2), math.sqrt(abs(end.variance_rad2 - start.variance_rad2)))

    def pose(self, state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """East, north and yaw at the leg's end, and their Jacobian."""
        east, north, yaw_rad, scale, turn_scale, drift, crab, stretch = state[:8].tolist()
        scale += stretch * self._stretch
        travel_rad = yaw_rad + crab * self._crab_rad
        cos, sin = (math.cos(travel_rad), math.sin(travel_rad)) if self.heading_known else (0.0, 0.0)
        x, y = cos * self.motion.x - sin * self.motion.y, sin * self.motion.x + cos * self.motion.y
        jacobian = np.zeros((3, SIZE))
        jacobian[:, :8] = (
            (1, 0, -scale * y, x, 0, 0, -scale * y * self._crab_rad, x * self._stretch),
            (0, 1, scale * x, y, 0, 0, scale * x * self._crab_rad, y * self._stretch),
            (0, 0, 1, 0, self.motion.yaw_rad, -self._drifting_s, 0, 0),
        )
        turn_rad = turn_scale * self.motion.yaw_rad - drift * self._drifting_s
        return np.array([east + scale * x, north + scale * y, yaw_rad + turn_rad]), jacobian

    def carry(self, belief: Gaussian) -> Gaussian:
        """The pose at the leg's end."""
        mean, jacobian = self.pose(belief.mean)
        return Gaussian(mean, jacobian @ belief.covariance @ jacobian.T + self.noise)

    def state(self, state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The whole state at the leg's end, and its Jacobian."""
        kept = np.ones(SIZE)
        # Reflections stay while the antenna does, so standing never averages the bias away.
        kept[BIAS] = math.exp(-abs(self.moving_s) / BIAS_TIME_S)
        kept[CRAB] = math.exp(-self.distance_m / CRAB_LENGTH_M)
        kept[STRETCH] = math.exp(-self.distance_m / STRETCH_LENGTH_M)
        kept[SHIFT] = math.exp(-self.distance_m / SHIFT_LENGTH_M)
        after, jacobian = kept * state, np.diag(kept)
        after[POSE], jacobian[POSE] = self.pose(state)
        return after, jacobian

    def state_sigmas(self) -> np.ndarray:
        variances = np.zeros(SIZE)
        variances[POSE] = self.noise.diagonal()
        variances[SCALE] = 0.0005**2 * self.distance_m
        variances[TURN_SCALE] = 0.005**2 * abs(self.motion.yaw_rad)
        variances[DRIFT] = math.radians(0.003) ** 2 * self.elapsed_s
        variances[BIAS] = -math.expm1(-2 * self.elapsed_s / BIAS_TIME_S)
        variances[CRAB] = -math.expm1(-2 * self.distance_m / CRAB_LENGTH_M)
        variances[STRETCH] = -math.expm1(-2 * self.distance_m / STRETCH_LENGTH_M)
        variances[SHIFT] = -math.expm1(-2 * self.distance_m / SHIFT_LENGTH_M)
        return np.sqrt(variances + _TINY)

"""The state of each node of the pose graph, and the factors on it. docs/fusion.md has the equations."""

from __future__ import annotations

import cmath
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from crossview_ros.estimate import Sensor
from crossview_ros.fusion.gaussian import Gaussian, isotropic
from crossview_ros.fusion.gnss import BIAS_TIME_S, LocalFix
from crossview_ros.geometry.poses import wrap_rad
from crossview_ros.ground.motion import (
    AXES_YAW,
    CALIBRATION_SIZE,
    FIX_DELAY,
    IMAGE_DELAY,
    SCALE,
    TERMS,
    TURN_BIAS,
    TURN_SCALE,
    Blend,
    Motion,
)

POSE, POSITION, HEADING = slice(0, 3), slice(0, 2), slice(2, 3)
CALIBRATION = slice(3, 3 + CALIBRATION_SIZE)
BIAS = slice(CALIBRATION.stop, CALIBRATION.stop + 2)  # the receiver's wandering error, in units of its sigma
SHIFT = slice(BIAS.stop, BIAS.stop + 2)  # the error that neighbouring matches share, in units of the imagery's sigma
SIZE = SHIFT.stop

# For each calibration term: its sigma on most robots, its sigma on one that is set up wrongly, the share of those,
# and how far it wanders in the root of a metre. Angles are in radians, and delays in seconds.
USUAL, WRONG, WRONG_SHARE, WANDER = np.array(
    [
        [0.025, 0.35, 0.02, 5e-4],  # wheels: scale
        [0.004, 0.004, 0.0, 3e-4],  # sideslip
        [0.06, 0.3, 0.2, 1e-3],  # turn scale
        [0.0026, 0.0026, 0.0, 3e-5],  # gyro bias
        [0.04, 0.35, 0.08, 4e-3],  # camera: height, which camber and verges change
        [0.015, 0.1, 0.05, 1e-3],  # yaw of the mount
        [0.008, 0.15, 0.02, 1e-4],  # turn scale, from the focal length
        [4e-4, 4e-4, 0.0, 1e-5],  # drift
        [0.01, 0.25, 0.05, 0.0],  # delay of images
        [0.002, 0.3, 0.02, 0.0],  # delay of fixes
    ]
).T
WIDE_PRIOR = Gaussian(np.zeros(CALIBRATION_SIZE), np.diag(WRONG**2))
SHIFT_LENGTH_M = 100.0
ANY_HEADING_RAD = math.pi / math.sqrt(3)  # the sigma of a uniform angle
LOST_HEADING_RAD = math.radians(40)  # past this, motion cannot be linearized in the heading


def initial_state(pose: Gaussian) -> Gaussian:
    state = Gaussian(np.zeros(SIZE), np.eye(SIZE)).replacing(CALIBRATION, 0.0, WIDE_PRIOR.covariance)
    return state.replacing(POSE, pose.mean, pose.covariance)


# Which terms are wrong: none, any one, any two, or all.
_SUSPECTS = np.flatnonzero(WRONG_SHARE)
_CASES = np.array([w for w in itertools.product([False, True], repeat=len(_SUSPECTS)) if sum(w) <= 2 or all(w)])
_PSEUDO = np.where(_CASES, 1e4, 1 / (USUAL[_SUSPECTS] ** -2 - WRONG[_SUSPECTS] ** -2))
_LOG_PRIOR = np.log(np.where(_CASES, WRONG_SHARE[_SUSPECTS], 1 - WRONG_SHARE[_SUSPECTS])).sum(1)
_LOG_PRIOR += np.log(WRONG[_SUSPECTS] ** 2 + _PSEUDO).sum(1) / 2


class Solution(NamedTuple):
    state: Gaussian
    wrong: np.ndarray  # the probability that each term of the calibration is far off
    calibration: np.ndarray  # to stitch with. It stays near the given one until that is all but disproved


def with_usual_calibration(state: Gaussian) -> Solution:
    """The state under a spike-and-slab prior on the calibration.

    The graph has the wide prior. Each case narrows it for the terms that are right, by a pseudo-measurement of zero,
    and the cases are averaged by their evidence. So a robot that is set up well pays little for the wide prior.
    """
    rows = CALIBRATION.start + _SUSPECTS
    cross, mean = state.covariance[:, rows], state.mean[rows]
    inverses = np.linalg.inv(cross[rows] + _PSEUDO[:, None] * np.eye(len(rows)))
    pulls = inverses @ mean
    log_weights = _LOG_PRIOR + (np.linalg.slogdet(inverses)[1] - pulls @ mean) / 2
    weights = np.exp(log_weights - np.logaddexp.reduce(log_weights))
    pull, wrong = weights @ pulls, np.zeros(CALIBRATION_SIZE)
    gained = np.tensordot(weights, inverses, 1) - (pulls - pull).T * weights @ (pulls - pull)
    wrong[_SUSPECTS] = weights @ _CASES
    calibration = (state.mean - cross @ pulls[0 if weights[0] > 0.02 else weights.argmax()])[CALIBRATION]
    return Solution(
        Gaussian(state.mean - cross @ pull, state.covariance - cross @ gained @ cross.T), wrong, calibration
    )


class Transition:
    """The motion from a node to another moment, before or after it."""

    def __init__(self, blend: Blend, heading_known: bool, calibration: np.ndarray) -> None:
        self._blend, self._heading_known, self.moved = blend, heading_known, blend.calibrated(calibration)
        # With no heading, all steps err the same way, which white noise covers only if it is much longer than they.
        lost_m2 = 0.0 if heading_known else abs(self.moved.xy) * (abs(self.moved.xy) + 20.0)
        self.noise = isotropic(math.sqrt(self.moved.variance_m2 + lost_m2), math.sqrt(self.moved.variance_rad2))
        self._kept = np.ones(SIZE)
        # Reflections stay while the antenna does, so standing never averages the bias away.
        self._kept[BIAS] = math.exp(-abs(self.moved.moving_s) / BIAS_TIME_S)
        self._kept[SHIFT] = math.exp(-abs(self.moved.distance_m) / SHIFT_LENGTH_M)

    def pose(self, state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """East, north and yaw at the end, and their Jacobian."""
        xy, turn_rad, by_xy, by_yaw = self._blend.linearized(state[CALIBRATION])
        heading = cmath.rect(self._heading_known, state[2])
        xy, by_xy, jacobian = heading * xy, heading * by_xy, np.eye(3, len(state))
        jacobian[:2, 2], jacobian[:, CALIBRATION] = (-xy.imag, xy.real), (by_xy.real, by_xy.imag, by_yaw)
        return state[POSE] + (xy.real, xy.imag, turn_rad), jacobian

    def carry(self, state: Gaussian) -> Gaussian:
        """The pose at the end."""
        mean, jacobian = self.pose(state.mean)
        return Gaussian(mean, jacobian @ state.covariance @ jacobian.T + self.noise)

    def state(self, state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        after, jacobian = self._kept * state, np.diag(self._kept)
        after[POSE], jacobian[POSE] = self.pose(state)
        return after, jacobian

    def state_sigmas(self) -> np.ndarray:
        variances = 1 - self._kept**2
        variances[POSE], variances[CALIBRATION] = self.noise.diagonal(), WANDER**2 * abs(self.moved.distance_m)
        variances[BIAS] = -math.expm1(-2 * self.moved.time_s / BIAS_TIME_S)
        return np.sqrt(variances + 1e-10)  # or a component that does not change would be a hard constraint


@dataclass(frozen=True, eq=False)
class Factor:
    """A measurement at one moment."""

    time_s: float
    covariance: np.ndarray
    # From the pose at that moment and the state: the residual, and its Jacobians by each of the two.
    model: Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray, np.ndarray]]

    def residual(self, transition: Transition, node: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The residual, its Jacobian by the node, and its covariance with the transition's noise."""
        pose, pose_by_node = transition.pose(node)
        residual, by_pose, by_state = self.model(pose, node)
        return residual, by_pose @ pose_by_node + by_state, self.covariance + by_pose @ transition.noise @ by_pose.T


def fix_factor(fix: LocalFix, motion: Motion, heading_known: bool) -> Factor:
    """Until the heading is known, the lever arm is noise."""
    covariance = (fix.noise_m**2 + (not heading_known) * abs(fix.antenna) ** 2) * np.eye(2)
    velocity = motion.velocity(fix.time_s, 1.0)[0]  # over less time, a slip of the wheels would pass for a delay

    def model(pose: np.ndarray, node: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        heading, by_state = cmath.rect(heading_known, pose[2]), np.zeros((2, SIZE))
        arm = heading * (fix.antenna - velocity * (node[CALIBRATION][FIX_DELAY] - fix.delay_s))
        by_state[:, BIAS] = fix.bias_m * np.eye(2)
        by_state[:, CALIBRATION][:, FIX_DELAY] = pair(-heading * velocity)
        by_pose = np.array([[1.0, 0.0, -arm.imag], [0.0, 1.0, arm.real]])
        return pose[:2] + pair(arm - fix.xy) + fix.bias_m * node[BIAS], by_pose, by_state

    return Factor(fix.time_s, covariance, model)


def match_factor(time_s: float, measured: Gaussian, motion: Motion, imagery_sigma_m: float) -> Factor:
    """The view was stitched under the calibration of its time. What has been learnt since moves and turns it."""
    by_state, used = np.zeros((3, SIZE)), np.zeros(SIZE)
    by_state[POSITION, SHIFT], used[CALIBRATION] = imagery_sigma_m * np.eye(2), motion.calibration
    by_state[2, CALIBRATION][TERMS[Sensor.CAMERA]][AXES_YAW] = 1
    if motion.blend(time_s - 0.2, time_s).parts[Sensor.ODOMETRY].measured:  # or the camera's clock is the reference
        velocity = cmath.rect(1, measured.mean[2]) * motion.velocity(time_s)[0]
        by_state[POSITION, CALIBRATION][:, IMAGE_DELAY] = pair(-velocity)

    def model(pose: np.ndarray, node: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        residual = pose + by_state @ (node - used) - measured.mean
        residual[2] = wrap_rad(residual[2])
        return residual, np.eye(3), by_state

    return Factor(time_s, measured.covariance, model)


def calibration_factor(start_s: float, end_s: float, motion: Motion, calibration: np.ndarray) -> Factor | None:
    """Wheels and images measured one motion, so what they differ by is calibration. It is linear about this one."""
    parts = zip(TERMS.values(), motion.raw(start_s, end_s), strict=True)
    wheels, camera = (part.calibrated(calibration[terms]) for terms, part in parts)
    variance_m2, variance_rad2 = np.add(wheels[-2:], camera[-2:]) + 1e-8
    outvoted = TERMS.keys() & (motion.verdict(start_s + 1e-6).outvoted | motion.verdict(end_s).outvoted)
    if outvoted or not (wheels.measured and camera.measured and wheels.moving_s):
        return None
    (speed, rate, _), (later_speed, later_rate, _) = (motion.velocity(time_s + 0.1) for time_s in (start_s, end_s))
    residual, jacobian = np.array([0, 0, wheels.yaw_rad - camera.yaw_rad]), np.zeros((3, CALIBRATION_SIZE))
    variances = [1.0, 1.0, variance_rad2 + (0.1 * residual[2]) ** 2]
    if (size_m2 := abs(wheels.travel * camera.travel)) > 25 * variance_m2:
        residual[:2], variances[:2] = pair(cmath.log(wheels.travel / camera.travel)), [variance_m2 / size_m2] * 2
        jacobian[0, IMAGE_DELAY] = (abs(speed) - abs(later_speed)) / math.sqrt(size_m2)
    jacobian[2, IMAGE_DELAY] = rate - later_rate
    # The blended turn is uncorrelated with the residual. Either source's own would bias its scale towards zero.
    turn_rad = motion.blend(start_s, end_s).calibrated(calibration).yaw_rad
    for sign, sensor, part in ((1, Sensor.ODOMETRY, wheels), (-1, Sensor.CAMERA, camera)):
        terms = jacobian[:, TERMS[sensor]]
        terms[0, SCALE] = terms[1, AXES_YAW] = sign * (size_m2 > 25 * variance_m2)
        terms[2, TURN_SCALE], terms[2, TURN_BIAS] = sign * turn_rad, -sign * part.moving_s
    by_state, used = np.zeros((3, SIZE)), np.append(calibration[:IMAGE_DELAY], motion.calibration[IMAGE_DELAY:])
    by_state[:, CALIBRATION] = jacobian
    return Factor(
        end_s,
        np.diag(variances),
        lambda _, node: (residual + jacobian @ (node[CALIBRATION] - used), np.zeros((3, 3)), by_state),
    )


def pair(xy: complex) -> np.ndarray:
    return np.array([xy.real, xy.imag])

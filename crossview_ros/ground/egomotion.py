"""The camera's motion and tilt between two frames, from tracked points.

Each point is on the ground, on something else that stands still, or wrong. All still points fix the rotation and the
direction of travel. Those on the ground also fix its length, as their depth is known. Lengths are in camera heights.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from crossview_ros.geometry.mounts import body_rotation
from crossview_ros.ground.tracking import Tracks

# The state. The shift is the camera's, in the earlier frame's base axes; a tilt is roll and pitch on top of the mount.
SHIFT, YAW, TILT_BEFORE, TILT_AFTER = slice(0, 3), 3, slice(4, 6), slice(6, 8)
TILTS, SIZE = slice(4, 8), 8

MAX_ITERATIONS = 12
TAIL = 4.0  # degrees of freedom of a track's error
WRONG_PER_PX2 = 0.2 / 30**2
INVERSE_DEPTH_SIGMA = 0.3  # of something off the ground, in inverse camera heights
HORIZON_SOFTNESS = 0.03
ROUGHNESS = 0.004  # how far the ground leaves its plane under the robot's path
ROUGHNESS_ASIDE = 0.07  # and how much further for each height to the side: camber, kerbs and verges
PATH_HALF_WIDTH = 2.0
STRETCHES = np.exp(np.linspace(-0.8, 0.8, 65))

MOUNT_SIGMA_RAD = math.radians(1.5)
MOUNT_DRIFT_RAD = math.radians(0.02)  # in the root of a second: loads shift and tyres soften
SWAY_SIGMA_RAD = math.radians(0.6)
SWAY_TIME_S = 0.3
BEND_RAD = math.radians(0.15)  # how much the ground's own plane turns, in the root of a camera height travelled
MIN_TRAVEL = 0.15  # camera heights


@dataclass(frozen=True, eq=False)
class Fit:
    state: np.ndarray
    covariance: np.ndarray
    score: float  # log likelihood against all tracks being wrong
    tilt_chi2: float  # χ² of the tilts under their prior
    ground: np.ndarray  # each track's probability of being on the ground
    still: np.ndarray  # and of standing still, on the ground or off it
    inverse_depth: np.ndarray  # the sine of its angle below the horizon, which is its inverse distance if on the ground
    offsets: np.ndarray  # how much nearer than that it seems


class TiltFilter:
    """A Kalman filter over roll and pitch: the earlier frame's, the later frame's, and the mount's share of both."""

    def __init__(self, mount_sigma_rad: float = MOUNT_SIGMA_RAD) -> None:
        self._mean = np.zeros(6)
        self._covariance = np.kron(mount_sigma_rad**2 + np.diag([1, 1, 0]) * SWAY_SIGMA_RAD**2, np.eye(2))

    def swayed(self, base_T_optical: np.ndarray) -> np.ndarray:
        """The mount as it was tilted in the newest frame."""
        return tilted(base_T_optical, *self._mean[2:4])

    def settled(self, base_T_optical: np.ndarray) -> np.ndarray:
        """The mount as it is tilted on average."""
        return tilted(base_T_optical, *self._mean[4:])

    def advance(self, period_s: float, travel: float, same_earlier: bool) -> tuple[np.ndarray, np.ndarray]:
        """Move on by one frame, and give the prior of the two frames' tilts. `travel` is in camera heights."""
        kept = math.exp(-period_s / SWAY_TIME_S)
        transition = np.kron([[1, 0, 0] if same_earlier else [0, 1, 0], [0, kept, 1 - kept], [0, 0, 1]], np.eye(2))
        bend, drift = BEND_RAD**2 * travel + 1e-10, MOUNT_DRIFT_RAD**2 * period_s
        sway = SWAY_SIGMA_RAD**2 * (1 - kept**2)
        noise = np.kron([[bend, bend, 0], [bend, bend + sway + drift, drift], [0, drift, drift]], np.eye(2))
        self._mean, self._covariance = transition @ self._mean, transition @ self._covariance @ transition.T + noise
        return self._mean[:4], self._covariance[:4, :4]

    def update(self, mean: np.ndarray, covariance: np.ndarray, travel: float) -> None:
        """Take the two frames' posterior, and pass on to the mount what it implies.

        Without travel there is no parallax to show the ground's plane, and only the change of tilt is real.
        """
        taken = np.eye(4) if travel >= MIN_TRAVEL else np.kron([[-1, 1]], np.eye(2))
        prior = taken @ self._covariance[:4, :4] @ taken.T
        gain = self._covariance[:, :4] @ taken.T @ np.linalg.inv(prior)
        self._mean = self._mean + gain @ taken @ (mean - self._mean[:4])
        updated = self._covariance + gain @ (taken @ covariance @ taken.T - prior) @ gain.T
        self._covariance = (updated + updated.T) / 2


def tilted(base_T_optical: np.ndarray, roll_rad: float, pitch_rad: float) -> np.ndarray:
    """The camera turned in place, about the base's axes."""
    turned = base_T_optical.copy()
    turned[:3, :3] = body_rotation(roll_rad, pitch_rad) @ base_T_optical[:3, :3]
    return turned


def expected_rays(rays: np.ndarray, state: np.ndarray, base_R_optical: np.ndarray) -> np.ndarray:
    """Where optical rays (..., 3) were a frame earlier, in a world of flat ground and distant things."""
    after = body_rotation(*state[TILT_AFTER]) @ base_R_optical
    before = body_rotation(*state[TILT_BEFORE]) @ base_R_optical
    turn = (before.T @ body_rotation(yaw_rad=state[YAW]) @ after).astype(rays.dtype)
    flat = rays.reshape(-1, 3)
    below = flat @ -after[2].astype(rays.dtype)
    inverse_depth = (below + np.sqrt(below * below + HORIZON_SOFTNESS**2)) / 2
    return (turn @ flat.T + (state[SHIFT] @ before).astype(rays.dtype)[:, None] * inverse_depth).T.reshape(rays.shape)


def fit_motion(
    tracks: Tracks, base_R_optical: np.ndarray, start: np.ndarray, mean: np.ndarray, information: np.ndarray
) -> Fit:
    """Expectation-maximization from `start` under a Gaussian prior, with each point's depth eliminated."""
    rays, seen, whiten = (values @ base_R_optical.T for values in (tracks.after, tracks.before, tracks.whiten))
    state, offsets, spread = start.copy(), np.zeros(len(rays)), np.inf
    stretched = False
    for iteration in range(MAX_ITERATIONS):
        shift, turn = state[SHIFT], body_rotation(yaw_rad=state[YAW])
        untilt = body_rotation(*state[TILT_BEFORE])
        level = rays @ body_rotation(*state[TILT_AFTER]).T
        inverse_depth = np.maximum(-level[:, 2], 0)
        turned = level @ turn.T
        point = turned + (inverse_depth + offsets)[:, None] * shift
        length = np.maximum(np.einsum("ni,ni->n", seen @ untilt.T, point), 0.1)
        to_error = (whiten.reshape(-1, 3) @ untilt.T).reshape(-1, 2, 3) / length[:, None, None]
        slide = to_error @ shift  # how the error moves with the point's inverse depth
        error = np.einsum("nij,nj->ni", to_error, turned) + inverse_depth[:, None] * slide

        # Errors split into a part along the epipolar line, which depth can explain, and one across it.
        reach = np.hypot(slide[:, 0], slide[:, 1])
        along = np.where(reach[:, None] > 1e-9, slide / np.maximum(reach, 1e-9)[:, None], [1.0, 0.0])
        axes = np.stack([along, along[:, ::-1] * [-1, 1]], axis=1)
        error_along, error_across = np.einsum("nij,nj->in", axes, error)
        chance, roughness = _ground_prior(level, shift)
        ground_variance, other_variance = (roughness * reach) ** 2, (INVERSE_DEPTH_SIGMA * reach) ** 2
        typical = np.median(error_across**2 + error_along**2 / (1 + other_variance))
        spread = max(1.0, min(typical, spread / 1.5))
        ground, ground_weight = _density(error_along, error_across, ground_variance, spread)
        other, other_weight = _density(error_along, error_across, other_variance, spread)
        ground, other, wrong = ground * chance, other * (1 - chance), WRONG_PER_PX2 * tracks.area_px2
        total = ground + other + wrong

        if not stretched and iteration >= 2 and spread < 4:
            # Kerbs and bonnets make rival peaks along the direction of travel, which descent alone would not leave.
            stretched = True
            moved = error_along + (STRETCHES[:, None] - 1) * inverse_depth * reach
            rival = _density(moved, error_across, ground_variance, spread)[0] * chance
            stretch = STRETCHES[np.argmax(np.log(rival + other + wrong).sum(1))]
            if abs(stretch - 1) > 0.04:
                state[SHIFT] *= stretch
                offsets = (inverse_depth + offsets) / stretch - inverse_depth
                continue

        ground_weight, other_weight = ground_weight * ground / total, other_weight * other / total
        ground_along, other_along = ground_weight / (spread + ground_variance), other_weight / (spread + other_variance)
        weights = np.column_stack([ground_along + other_along, (ground_weight + other_weight) / spread])
        explained = 1 - weights[:, 0] / np.maximum(weights[:, 1], 1e-300)
        offsets = np.clip(-error_along * explained / np.maximum(reach, 1e-9), -inverse_depth - 0.05, 2.0)

        jacobian = (axes @ to_error @ _derivatives(level, turn, shift, inverse_depth + offsets)).reshape(-1, SIZE)
        weighted = jacobian.T * weights.ravel()
        hessian = weighted @ jacobian + information
        gradient = weighted @ np.column_stack([error_along, error_across]).ravel() + information @ (state - mean)
        step = np.linalg.solve(hessian, gradient)
        state -= step
        if stretched and spread == 1 and step @ gradient < 1:
            break
    score = float(np.log(total / wrong).sum())
    tilt_chi2 = float((state - mean)[TILTS] @ information[TILTS, TILTS] @ (state - mean)[TILTS])
    return Fit(
        state,
        np.linalg.inv(hessian),
        score,
        tilt_chi2,
        ground / total,
        (ground + other) / total,
        inverse_depth,
        offsets,
    )


def _ground_prior(level: np.ndarray, shift: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How likely each ray is to end on the ground, and the sigma of its inverse depth if it does."""
    below = np.maximum(-level[:, 2], 1e-3)
    travel = shift[:2] + np.array([1e-3, 0])
    aside = np.abs(level[:, :2] @ [-travel[1], travel[0]]) / max(np.hypot(*travel), 1e-9) / below
    chance = (0.2 + 0.6 / (1 + (aside / PATH_HALF_WIDTH) ** 2)) * np.clip(below / 0.05 - 0.5, 0, 1)
    return chance, below * (ROUGHNESS + ROUGHNESS_ASIDE * np.minimum(aside, 2 * PATH_HALF_WIDTH))


def _density(
    along: np.ndarray, across: np.ndarray, extra_variance: np.ndarray, spread: float
) -> tuple[np.ndarray, np.ndarray]:
    """Student's density of errors that may be wider along the epipolar line, and their least-squares weight."""
    shrinkage = 1 / (1 + (along * along / (spread + extra_variance) + across * across / spread) / TAIL)
    return shrinkage ** (TAIL / 2 + 1) / (2 * np.pi * np.sqrt(spread * (spread + extra_variance))), shrinkage


def _derivatives(level: np.ndarray, turn: np.ndarray, shift: np.ndarray, inverse_depth: np.ndarray) -> np.ndarray:
    """Of each point's earlier direction by the state, of shape (n, 3, SIZE)."""
    x, y, z = level.T
    turned = turn @ level.T
    point = turned + shift[:, None] * inverse_depth
    slopes = np.zeros((SIZE, 3, len(level)))
    slopes[0, 0] = slopes[1, 1] = slopes[2, 2] = inverse_depth
    slopes[YAW, 0], slopes[YAW, 1] = -turned[1], turned[0]
    slopes[4, 1], slopes[4, 2] = point[2], -point[1]
    slopes[5, 0], slopes[5, 2] = -point[2], point[0]
    slopes[6] = (turn[:, 2] - shift)[:, None] * y - turn[:, 1:2] * z
    slopes[7] = turn[:, :1] * z - (turn[:, 2] - shift)[:, None] * x
    return slopes.transpose(2, 1, 0)

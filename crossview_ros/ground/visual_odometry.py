"""One camera's motion from frame to frame, with its sway and the true tilt of its mount."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from crossview_ros.geometry.mounts import body_rotation
from crossview_ros.geometry.poses import Pose2, rotation
from crossview_ros.ground.egomotion import SHIFT, SIZE, TILT_AFTER, TILT_BEFORE, YAW, Fit, expected_rays, fit_motion
from crossview_ros.ground.tracking import Picture, Tracker, Tracks

MOUNT_SIGMA_RAD = math.radians(1.5)
MOUNT_DRIFT_RAD = math.radians(0.02)  # in the root of a second: loads shift and tyres soften
SWAY_SIGMA_RAD = math.radians(0.6)
SWAY_TIME_S = 0.3
BEND_RAD = math.radians(0.15)  # how much the ground's own plane turns, in the root of a camera height travelled
BOUNCE, BOUNCE_SHARE = 0.002, 0.005  # the sigma of vertical motion: in camera heights, and of the distance

MAX_GAP_S = 1.1
MAX_SPEED_M_S = 20.0
SEARCH_SHIFTS = (0.0, 0.6, 1.3, -0.6, 2.2, -1.3)  # camera heights forward
SEARCH_TURNS_RAD = (0.25, -0.25)
MIN_GROUND_POINTS = 8.0
MIN_STILL_SHARE = 0.35
GOOD_SHARE = 0.5
NEAR = 0.1  # ground within ten camera heights tells one speed from another

# Neighbouring tracks share their errors, and no ground is quite a plane.
INFLATION = 4.0
ALONG_SHARE, ACROSS_SHARE, TURN_SHARE = 0.02, 0.005, 0.005
FLOOR_M, FLOOR_RAD = 0.001, 1e-4


@dataclass(frozen=True, eq=False)
class Step:
    """The base's motion between two frames, from their images alone."""

    start_ns: int
    end_ns: int
    motion: Pose2  # the base at the end, in the base at the start
    covariance: np.ndarray  # 3×3 over x, y and yaw; without the scale error that all steps share


@dataclass(frozen=True, eq=False)
class _Attempt:
    tracks: Tracks
    fit: Fit
    ground_share: float  # of the near points that could have been on the ground

    @property
    def usable(self) -> bool:
        near = self.fit.nearness > NEAR / 2
        return self.fit.ground[near].sum() >= MIN_GROUND_POINTS and self.fit.still.mean() >= MIN_STILL_SHARE

    @property
    def convincing(self) -> bool:
        return self.usable and self.ground_share >= GOOD_SHARE


class VisualOdometry:
    """Tilt is a Kalman filter over the body's sway and the mount's error, each as roll and pitch."""

    def __init__(self, tracker: Tracker, mount_sigma_rad: float = MOUNT_SIGMA_RAD) -> None:
        self._tracker = tracker
        self._before: tuple[int, Picture] | None = None
        self._tilts = np.zeros(4)  # the newest frame's whole tilt, then the mount's part of it
        self._covariance = np.kron(np.ones((2, 2)), np.eye(2)) * mount_sigma_rad**2
        self._covariance[:2, :2] += np.eye(2) * SWAY_SIGMA_RAD**2
        self._following = False

    def swayed(self, base_T_optical: np.ndarray) -> np.ndarray:
        """The mount as it was tilted in the newest frame."""
        return _tilted(base_T_optical, self._tilts[:2])

    def settled(self, base_T_optical: np.ndarray) -> np.ndarray:
        """The mount as it is tilted on average."""
        return _tilted(base_T_optical, self._tilts[2:])

    def add(self, stamp_ns: int, grey: np.ndarray, base_T_optical: np.ndarray, guess: Pose2 | None) -> Step | None:
        """The step from the frame before, or None if it cannot be told. `guess` only says where to look first."""
        picture = self._tracker.picture(grey, -self.settled(base_T_optical)[2, :3])
        before, self._before = self._before, (stamp_ns, picture)
        if before is None:
            return None
        period_s = (stamp_ns - before[0]) / 1e9
        travel = math.hypot(guess.x, guess.y) / base_T_optical[2, 3] if guess else 1.0
        tilts, covariance = self._predict(period_s, travel)
        mean, information = np.zeros(SIZE), np.zeros((SIZE, SIZE))
        mean[4:], information[4:, 4:] = tilts[:4], np.linalg.inv(covariance[:4, :4])
        information[:4, :4] = np.diag([1e-2, 1e-2, (BOUNCE + BOUNCE_SHARE * travel) ** -2, 1.0])

        best = None
        if period_s <= MAX_GAP_S:
            best = self._search(before[1], picture, base_T_optical, guess, period_s, mean, information)
        if best is not None:
            gain = covariance[:, :4] @ information[4:, 4:]
            tilts = tilts + gain @ (best.fit.state[4:] - tilts[:4])
            covariance = covariance + gain @ (best.fit.covariance[4:, 4:] - covariance[:4, :4]) @ gain.T
        self._tilts, self._covariance = tilts[2:], (covariance + covariance.T)[2:, 2:] / 2
        self.best = best
        return None if best is None else _step(before[0], stamp_ns, best, base_T_optical)

    def _predict(self, period_s: float, travel: float) -> tuple[np.ndarray, np.ndarray]:
        """The earlier frame's tilt, the later one's and the mount's, and their covariance."""
        kept = math.exp(-period_s / SWAY_TIME_S)
        transition = np.kron([[1, 0], [kept, 1 - kept], [0, 1]], np.eye(2))
        bend, drift = BEND_RAD**2 * travel + 1e-10, MOUNT_DRIFT_RAD**2 * period_s
        sway = SWAY_SIGMA_RAD**2 * (1 - kept**2)
        noise = np.kron([[bend, bend, 0], [bend, bend + sway + drift, drift], [0, drift, drift]], np.eye(2))
        return transition @ self._tilts, transition @ self._covariance @ transition.T + noise

    def _search(
        self,
        before: Picture,
        after: Picture,
        base_T_optical: np.ndarray,
        guess: Pose2 | None,
        period_s: float,
        mean: np.ndarray,
        information: np.ndarray,
    ) -> _Attempt | None:
        base_R_optical, lever, height_m = base_T_optical[:3, :3], base_T_optical[:2, 3], base_T_optical[2, 3]

        def attempt(start: np.ndarray) -> _Attempt | None:
            tracks = self._tracker.track(
                before, after, partial(expected_rays, state=start, base_R_optical=base_R_optical)
            )
            if tracks is None or len(tracks.uv) < MIN_GROUND_POINTS:
                return None
            fit = fit_motion(tracks, base_R_optical, start, mean, information)
            near = fit.nearness > NEAR
            return _Attempt(tracks, fit, float(fit.ground[near].sum() / (near.sum() + 1)))

        def refined(motion: Pose2) -> _Attempt | None:
            start = mean.copy()
            start[:2], start[YAW] = (motion.apply(lever) - lever) / height_m, motion.yaw_rad
            first = attempt(start)
            if first is None or not first.usable or np.linalg.norm(first.fit.state[SHIFT] - start[SHIFT]) < 0.08:
                return first
            return attempt(first.fit.state)  # the warp was poor, and biased the tracks

        attempts = [refined(guess)] if guess else []
        if not (attempts and attempts[0] and attempts[0].convincing):
            yaw_rad = attempts[0].fit.state[YAW] if attempts and attempts[0] and attempts[0].usable else 0.0
            motions = [Pose2(shift * height_m, 0, yaw_rad) for shift in SEARCH_SHIFTS]
            motions += [Pose2(guess.x if guess else 0, 0, turn_rad) for turn_rad in SEARCH_TURNS_RAD]
            attempts += [refined(motion) for motion in motions if abs(motion.x) <= MAX_SPEED_M_S * period_s]
        self.n = len(attempts)
        return max((a for a in attempts if a and a.usable), key=lambda a: a.fit.score, default=None)


def _tilted(base_T_optical: np.ndarray, tilt: np.ndarray) -> np.ndarray:
    tilted = base_T_optical.copy()
    tilted[:3, :3] = body_rotation(*tilt) @ base_T_optical[:3, :3]
    return tilted


def _step(start_ns: int, end_ns: int, attempt: _Attempt, base_T_optical: np.ndarray) -> Step:
    """From the camera's motion in its own heights to the base's in metres."""
    fit, lever, height_m = attempt.fit, base_T_optical[:2, 3], base_T_optical[2, 3]
    shift, yaw_rad = fit.state[:2] * height_m, float(fit.state[YAW])
    units = np.array([height_m, height_m, 1.0])
    covariance = INFLATION * fit.covariance[np.ix_([0, 1, YAW], [0, 1, YAW])] * np.outer(units, units)
    along, across = ALONG_SHARE * shift, ACROSS_SHARE * shift[::-1] * [-1, 1]
    covariance[:2, :2] += np.outer(along, along) + np.outer(across, across) + FLOOR_M**2 * np.eye(2)
    covariance[2, 2] += (TURN_SHARE * yaw_rad) ** 2 + FLOOR_RAD**2
    turned = rotation(yaw_rad) @ lever
    to_base = np.array([[1, 0, turned[1]], [0, 1, -turned[0]], [0, 0, 1]])
    x, y = (shift + lever - turned).tolist()
    return Step(start_ns, end_ns, Pose2(x, y, yaw_rad), to_base @ covariance @ to_base.T)

"""One camera's motion from frame to frame, with its sway and the true tilt of its mount."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from crossview_ros.geometry.poses import Pose2, rotation
from crossview_ros.ground.egomotion import SHIFT, SIZE, TILTS, YAW, Fit, expected_rays, fit_motion
from crossview_ros.ground.tilt import TiltFilter
from crossview_ros.ground.tracking import Picture, Tracker, Tracks

BOUNCE, BOUNCE_SHARE = 0.002, 0.005  # the sigma of vertical motion: in camera heights, and of the distance

MAX_GAP_S = 1.1
MAX_SPEED_M_S = 20.0
SEARCH_SHIFTS = (0.0, 0.6, 1.3, -0.6, 2.2, -1.3)  # camera heights forward
SEARCH_TURNS_RAD = (0.25, -0.25)
SEARCH_PAUSE_NS = 900_000_000  # after a search that found nothing better, as each costs as much as many frames
REWARP_HEIGHTS, REWARP_RAD = 0.08, 0.03  # a warp that was further off has biased the tracks

FAR, NEAR = 0.05, 0.1  # nearness; only ground within ten camera heights tells one speed from another
MIN_GROUND_POINTS, PLENTY_OF_GROUND_POINTS = 8, 30
MIN_STILL_SHARE, STANDING_STILL_SHARE = 0.35, 0.8
GOOD_GROUND_SHARE = 0.5
MOVING_HEIGHTS = 0.05

# Neighbouring tracks share their errors, and no ground is quite a plane.
INFLATION = 4.0
ALONG_SHARE, ACROSS_SHARE, TURN_SHARE = 0.02, 0.01, 0.005
FLOOR_M, FLOOR_RAD = 0.001, 1e-4


@dataclass(frozen=True, eq=False)
class Step:
    """The base's motion between two frames, from their images alone."""

    start_ns: int
    end_ns: int
    motion: Pose2  # the base at the end, in the base at the start
    covariance: np.ndarray  # 3×3 over x, y and yaw; without the scale error that all steps share


@dataclass(frozen=True, eq=False)
class Attempt:
    """One explanation of a pair of pictures."""

    before: Picture
    after: Picture
    base_R_optical: np.ndarray
    tracks: Tracks
    fit: Fit

    @property
    def travel(self) -> float:
        """In camera heights."""
        return float(np.linalg.norm(self.fit.state[SHIFT]))

    @property
    def usable(self) -> bool:
        fit = self.fit
        return bool(fit.ground[fit.nearness > FAR].sum() >= MIN_GROUND_POINTS and fit.still.mean() >= MIN_STILL_SHARE)

    @property
    def convincing(self) -> bool:
        """Streaming ground cannot agree by chance. Standing can seem so: a bonnet, traffic and the distance keep still."""
        near = self.fit.ground[self.fit.nearness > NEAR]
        if self.travel < MOVING_HEIGHTS:
            return self.usable and bool(self.fit.still.mean() >= STANDING_STILL_SHARE)
        return self.usable and bool(near.sum() >= min(PLENTY_OF_GROUND_POINTS, GOOD_GROUND_SHARE * (near.size + 1)))

    def expected_rays(self, rays: np.ndarray) -> np.ndarray:
        return expected_rays(rays, self.fit.state, self.base_R_optical)


class VisualOdometry:
    def __init__(self, tracker: Tracker, tilt: TiltFilter) -> None:
        self._tracker, self._tilt = tracker, tilt
        self._before: tuple[int, Picture] | None = None
        self._search_from_ns = -math.inf
        self.attempt: Attempt | None = None  # what the newest step rests on

    def forget(self) -> None:
        """The next frame cannot be compared with the last."""
        self._before = None

    def add(self, stamp_ns: int, grey: np.ndarray, base_T_optical: np.ndarray, guess: Pose2 | None) -> Step | None:
        """The step from the frame before, or None if it cannot be told. `guess` only says where to look first."""
        picture = self._tracker.picture(grey, -self._tilt.settled(base_T_optical)[2, :3])
        before, self._before, self.attempt = self._before, (stamp_ns, picture), None
        if before is None:
            return None
        period_s, height_m = (stamp_ns - before[0]) / 1e9, base_T_optical[2, 3]
        travel = math.hypot(guess.x, guess.y) / height_m if guess else 1.0
        mean, information = np.zeros(SIZE), np.diag([1e-2, 1e-2, (BOUNCE + BOUNCE_SHARE * travel) ** -2, 1, 0, 0, 0, 0])
        mean[TILTS], tilt_covariance = self._tilt.advance(period_s, travel)
        information[TILTS, TILTS] = np.linalg.inv(tilt_covariance)
        if period_s > MAX_GAP_S:
            return None

        explain = partial(self._explain, before[1], picture, base_T_optical, mean, information)
        best = first = explain(guess or Pose2())
        if not (guess and first and first.convincing) and stamp_ns >= self._search_from_ns:
            yaw_rad = float(first.fit.state[YAW]) if first else 0.0
            motions = [Pose2(shift * height_m, 0, yaw_rad) for shift in SEARCH_SHIFTS]
            motions += [Pose2(guess.x if guess else 0, 0, turn_rad) for turn_rad in SEARCH_TURNS_RAD]
            others = [explain(motion) for motion in motions if abs(motion.x) <= MAX_SPEED_M_S * period_s]
            best = max(filter(None, [first, *others]), key=lambda attempt: attempt.fit.score, default=None)
            if not (best and best.convincing):
                self._search_from_ns = stamp_ns + SEARCH_PAUSE_NS
        if best is None:
            return None
        self.attempt = best
        self._tilt.update(best.fit.state[TILTS], best.fit.covariance[TILTS, TILTS])
        return _step(before[0], stamp_ns, best.fit, base_T_optical)

    def _explain(
        self,
        before: Picture,
        after: Picture,
        base_T_optical: np.ndarray,
        mean: np.ndarray,
        information: np.ndarray,
        motion: Pose2,
    ) -> Attempt | None:
        """The usable fit that is reached from this motion of the base, if any."""
        base_R_optical, lever, start = base_T_optical[:3, :3], base_T_optical[:2, 3], mean.copy()
        start[:2], start[YAW] = (motion.apply(lever) - lever) / base_T_optical[2, 3], motion.yaw_rad
        for _ in range(2):
            expect = partial(expected_rays, state=start, base_R_optical=base_R_optical)
            tracks = self._tracker.track(before, after, expect)
            if tracks is None or len(tracks.uv) < MIN_GROUND_POINTS:
                return None
            fit = fit_motion(tracks, base_R_optical, start, mean, information)
            attempt = Attempt(before, after, base_R_optical, tracks, fit)
            if not attempt.usable:
                return None
            change, start = fit.state - start, fit.state
            if np.linalg.norm(change[SHIFT]) < REWARP_HEIGHTS and np.abs(change[YAW:]).max() < REWARP_RAD:
                break
        return attempt


def _step(start_ns: int, end_ns: int, fit: Fit, base_T_optical: np.ndarray) -> Step:
    """From the camera's motion in its own heights to the base's in metres."""
    lever, height_m = base_T_optical[:2, 3], base_T_optical[2, 3]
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

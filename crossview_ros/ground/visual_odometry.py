"""One camera's motion from frame to frame, with its sway and the true tilt of its mount."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from crossview_ros.geometry.poses import Pose2
from crossview_ros.ground.attempts import MIN_GROUND_POINTS, Attempt
from crossview_ros.ground.egomotion import SHIFT, SIZE, TILTS, YAW, expected_rays, fit_motion
from crossview_ros.ground.steps import Step, base_motion, reachable
from crossview_ros.ground.tilt import TiltFilter
from crossview_ros.ground.tracking import Picture, Tracker

BOUNCE, BOUNCE_SHARE = 0.002, 0.005  # the sigma of vertical motion: in camera heights, and of the distance

# A picture stays the key until the robot has moved well on, so that the errors of many small steps do not add up.
KEY_HEIGHTS, KEY_RAD, KEY_NS, KEY_STILL_SHARE = 0.5, 0.05, 10_000_000_000, 0.8

MAX_GAP_S = 1.1
MAX_SPEED_M_S = 20.0
SEARCH_SHIFTS = (0.0, 0.6, 1.3, -0.6, 2.2, -1.3)  # camera heights forward
SEARCH_TURNS_RAD = (0.25, -0.25)
SEARCH_PAUSE_NS = 900_000_000  # after a search that found nothing better, as each costs as much as many frames
REWARP_HEIGHTS, REWARP_RAD = 0.08, 0.03  # a warp that was further off has biased the tracks


@dataclass(frozen=True, eq=False)
class _Key:
    """The picture that the next frame is compared with."""

    picture: Picture
    stamp_ns: int
    last_ns: int  # of the newest frame, which may be later
    key_T_last: Pose2


class VisualOdometry:
    def __init__(self, tracker: Tracker, tilt: TiltFilter) -> None:
        self._tracker, self._tilt = tracker, tilt
        self._key: _Key | None = None
        self._step: Step | None = None
        self._search_from_ns = -math.inf
        self.attempt: Attempt | None = None  # what the newest step rests on

    def forget(self) -> None:
        """The next frame cannot be compared with the last."""
        self._key = None

    def add(self, stamp_ns: int, grey: np.ndarray, base_T_optical: np.ndarray, guess: Pose2 | None) -> Step | None:
        """The step from the frame before, or None if it cannot be told. `guess` only says where to look first."""
        picture = self._tracker.picture(grey, -self._tilt.settled(base_T_optical)[2, :3])
        key, self._key, self.attempt = self._key, _Key(picture, stamp_ns, stamp_ns, Pose2()), None
        if key is None or (best := self._search(key, picture, stamp_ns, base_T_optical, guess)) is None:
            return None
        key_T_base, covariance = base_motion(best, base_T_optical, key.key_T_last)
        step = Step(key.last_ns, stamp_ns, key.key_T_last.inverse() @ key_T_base, covariance)
        if not best.credible or (self._step and not reachable(self._step, step, best.convincing)):
            return None
        self._step, self.attempt = step, best
        self._tilt.update(best.fit.state[TILTS], best.fit.covariance[TILTS, TILTS], best.travel)
        close = best.travel < KEY_HEIGHTS and abs(key_T_base.yaw_rad) < KEY_RAD
        if close and stamp_ns - key.stamp_ns < KEY_NS and best.fit.still.mean() > KEY_STILL_SHARE:
            self._key = _Key(key.picture, key.stamp_ns, stamp_ns, key_T_base)
        return step

    def _search(
        self, key: _Key, picture: Picture, stamp_ns: int, base_T_optical: np.ndarray, guess: Pose2 | None
    ) -> Attempt | None:
        """Start from the guess, and from other motions too if that does not convince."""
        period_s, height_m = (stamp_ns - key.last_ns) / 1e9, base_T_optical[2, 3]
        travel = math.hypot(guess.x, guess.y) / height_m if guess else 1.0
        mean, information = np.zeros(SIZE), np.diag(np.full(SIZE, 1e-2))
        mean[TILTS], tilt_covariance = self._tilt.advance(period_s, travel, same_earlier=key.last_ns != key.stamp_ns)
        information[TILTS, TILTS] = np.linalg.inv(tilt_covariance)
        information[2, 2] = (BOUNCE + BOUNCE_SHARE * travel) ** -2
        if period_s > MAX_GAP_S:
            return None

        explain = partial(self._explain, key.picture, picture, base_T_optical, mean, information)
        first = explain(key.key_T_last @ (guess or Pose2()))
        if (guess and first and first.convincing) or stamp_ns < self._search_from_ns:
            return first
        yaw_rad = float(first.fit.state[YAW]) if first else 0.0
        motions = [Pose2(shift * height_m, 0, yaw_rad) for shift in SEARCH_SHIFTS]
        motions += [Pose2(guess.x if guess else 0, 0, turn_rad) for turn_rad in SEARCH_TURNS_RAD]
        others = [explain(motion) for motion in motions if abs(motion.x) <= MAX_SPEED_M_S * period_s]
        best = max(filter(None, [first, *others]), key=lambda attempt: attempt.fit.score, default=None)
        if not (best and best.convincing):
            self._search_from_ns = stamp_ns + SEARCH_PAUSE_NS
        return best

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

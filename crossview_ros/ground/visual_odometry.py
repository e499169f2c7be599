"""One camera's motion from frame to frame, with its sway and the true tilt of its mount."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from crossview_ros.geometry.poses import Pose2, rotation
from crossview_ros.ground.egomotion import SHIFT, SIZE, TILTS, YAW, Fit, TiltFilter, expected_rays, fit_motion
from crossview_ros.ground.tracking import PYRAMID_LEVELS, Tracker, Tracks, WorkingImage

FAR, NEAR = 0.05, 0.1  # inverse depth; only ground within ten camera heights tells one speed from another
MOVING_HEIGHTS = 0.05
MIN_GROUND_POINTS, PLENTY_OF_GROUND_POINTS = 8, 30
MIN_GROUND_SHARE, GOOD_GROUND_SHARE = 0.3, 0.5
MIN_STILL_SHARE = 0.35
STANDING_STILL_SHARE = 0.7  # a bonnet, the traffic ahead and the far distance all keep still while the robot moves
MAX_TILT_CHI2 = 20.0  # χ² of the four tilt angles under their prior

# How much the speed may have changed since the last step. Anything more is something that moves across the view.
MAX_ACCELERATION_M_S2, DOUBTFUL_ACCELERATION_M_S2 = 10.0, 3.0
JITTER_SHARE, JITTER_M = 0.25, 0.03

# Neighbouring tracks share their errors, and no ground is quite a plane.
INFLATION = 4.0
ALONG_SHARE, ACROSS_SHARE, TURN_SHARE = 0.02, 0.01, 0.005
DOUBTFUL_SHARE = 0.12  # with little ground in view, a pavement or a verge may pass for it
DOUBTFUL_RAD = math.radians(0.15)  # and traffic that keeps pace may pass for the distance
FLOOR_M, FLOOR_RAD = 0.001, 1e-4

BOUNCE, BOUNCE_SHARE = 0.002, 0.005  # the sigma of vertical motion: in camera heights, and of the distance

# A picture stays the key until the robot has moved well on, so that the errors of many small steps do not add up.
KEY_HEIGHTS, KEY_RAD, KEY_NS, KEY_STILL_SHARE = 0.5, 0.05, 10_000_000_000, 0.8

UNMOVED_RAD = 0.02  # sway alone moves a point by less
MAX_GAP_S = 1.1
MAX_SPEED_M_S = 20.0
SEARCH_SHIFTS = (0.0, 0.6, 1.3, -0.6, 2.2, -1.3)  # camera heights forward
SEARCH_TURNS_RAD = (0.25, -0.25)
SEARCH_PAUSE_NS = 900_000_000  # after a search that found nothing better, as each costs as much as many frames
REWARP_HEIGHTS, REWARP_RAD = 0.08, 0.03  # a warp that was further off has biased the tracks


@dataclass(frozen=True, eq=False)
class Step:
    """The base's motion between two frames, from their images alone."""

    start_ns: int
    end_ns: int
    motion: Pose2  # the base at the end, in the base at the start
    covariance: np.ndarray  # 3×3 over x, y and yaw; without the scale error that all steps share


@dataclass(frozen=True, eq=False)
class MotionHypothesis:
    before: WorkingImage
    after: WorkingImage
    base_R_optical: np.ndarray
    tracks: Tracks
    fit: Fit

    @property
    def moving(self) -> bool:
        return self.travel >= MOVING_HEIGHTS

    @property
    def travel(self) -> float:
        """In camera heights."""
        return float(np.linalg.norm(self.fit.state[SHIFT]))

    @property
    def usable(self) -> bool:
        enough_ground = self.fit.ground[self.fit.inverse_depth > FAR].sum() >= MIN_GROUND_POINTS
        return bool(enough_ground and self.fit.still.mean() >= MIN_STILL_SHARE)

    @property
    def convincing(self) -> bool:
        """Ground that streams past cannot agree by chance, but standing has to be borne out by most of the picture."""
        if not self.moving:
            return bool(self.fit.still.mean() >= STANDING_STILL_SHARE)
        near = self.fit.ground[self.fit.inverse_depth > NEAR]
        share = MIN_GROUND_SHARE if near.sum() >= PLENTY_OF_GROUND_POINTS else GOOD_GROUND_SHARE
        return bool(near.sum() >= share * (near.size + 1))

    @property
    def credible(self) -> bool:
        """With a wild enough tilt, a wall or a lorry's flank passes for the ground."""
        return self.convincing or (self.moving and self.fit.tilt_chi2 < MAX_TILT_CHI2)

    def expected_rays(self, rays: np.ndarray) -> np.ndarray:
        return expected_rays(rays, self.fit.state, self.base_R_optical)


@dataclass(frozen=True, eq=False)
class _Key:
    """The picture that the next frame is compared with."""

    picture: WorkingImage
    stamp_ns: int
    last_ns: int  # of the newest frame, which may be later
    key_T_last: Pose2


class VisualOdometry:
    def __init__(self, tracker: Tracker, tilt: TiltFilter) -> None:
        self._tracker, self._tilt = tracker, tilt
        self._key: _Key | None = None
        self._step: Step | None = None
        self._search_from_ns = -math.inf
        self.hypothesis: MotionHypothesis | None = None  # what the newest step rests on

    def forget(self) -> None:
        """The next frame cannot be compared with the last."""
        self._key = None

    def add(self, stamp_ns: int, grey: np.ndarray, base_T_optical: np.ndarray, guess: Pose2 | None) -> Step | None:
        """The step from the frame before, or None if it cannot be told. `guess` only says where to look first."""
        picture = self._tracker.picture(grey, -self._tilt.settled(base_T_optical)[2, :3])
        key, self._key, self.hypothesis = self._key, _Key(picture, stamp_ns, stamp_ns, Pose2()), None
        if key is None or (best := self._search(key, picture, stamp_ns, base_T_optical, guess)) is None:
            return None
        key_T_base, covariance = _base_motion(best, base_T_optical, key.key_T_last)
        step = Step(key.last_ns, stamp_ns, key.key_T_last.inverse() @ key_T_base, covariance)
        if not best.credible or (self._step and not _reachable(self._step, step, best.convincing)):
            return None
        self._step, self.hypothesis = step, best
        self._tilt.update(best.fit.state[TILTS], best.fit.covariance[TILTS, TILTS], best.travel)
        close = best.travel < KEY_HEIGHTS and abs(key_T_base.yaw_rad) < KEY_RAD
        if close and stamp_ns - key.stamp_ns < KEY_NS and best.fit.still.mean() > KEY_STILL_SHARE:
            self._key = _Key(key.picture, key.stamp_ns, stamp_ns, key_T_base)
        return step

    def _search(
        self, key: _Key, picture: WorkingImage, stamp_ns: int, base_T_optical: np.ndarray, guess: Pose2 | None
    ) -> MotionHypothesis | None:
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
        last, stood = self._step, None
        if (
            last
            and math.hypot(last.motion.x, last.motion.y) < MOVING_HEIGHTS * height_m
            and not _plausible_after_standing(first)
        ):
            stood = explain(key.key_T_last, unmoved_only=True)
            stood = stood if stood and stood.convincing else None
        if (guess and first and first.convincing) or stamp_ns < self._search_from_ns:
            return stood or first
        yaw_rad = float(first.fit.state[YAW]) if first else 0.0
        motions = [Pose2(shift * height_m, 0, yaw_rad) for shift in SEARCH_SHIFTS]
        motions += [Pose2(guess.x if guess else 0, 0, turn_rad) for turn_rad in SEARCH_TURNS_RAD]
        if last:  # the guess may come from wheels that have failed
            share = (stamp_ns - key.last_ns) / (last.end_ns - last.start_ns)
            motions.append(
                key.key_T_last @ Pose2(share * last.motion.x, share * last.motion.y, share * last.motion.yaw_rad)
            )
        others = [explain(motion) for motion in motions if abs(motion.x) <= MAX_SPEED_M_S * period_s]
        best = max(filter(None, [first, *others]), key=lambda hypothesis: hypothesis.fit.score, default=None)
        best = best if _plausible_after_standing(best) else stood or best
        if best is stood or not (best and best.convincing):
            self._search_from_ns = stamp_ns + SEARCH_PAUSE_NS
        return best

    def _explain(
        self,
        before: WorkingImage,
        after: WorkingImage,
        base_T_optical: np.ndarray,
        mean: np.ndarray,
        information: np.ndarray,
        motion: Pose2,
        unmoved_only: bool = False,
    ) -> MotionHypothesis | None:
        """The usable fit that is reached from this motion of the base, if any.

        Traffic may fill the view of a robot that stands. `unmoved_only` looks for ground beside it that has kept still.
        """
        base_R_optical, lever, start = base_T_optical[:3, :3], base_T_optical[:2, 3], mean.copy()
        start[:2], start[YAW] = (motion.apply(lever) - lever) / base_T_optical[2, 3], motion.yaw_rad
        if unmoved_only:  # a strip of ground cannot tell a small shift from a turn
            mean, information = start, information + np.diag(np.arange(SIZE) < 2) * BOUNCE**-2
        for _ in range(2):
            expect = partial(expected_rays, state=start, base_R_optical=base_R_optical)
            tracks = self._tracker.track(before, after, expect, 1 if unmoved_only else PYRAMID_LEVELS)
            if tracks and unmoved_only:
                flow_rad = np.linalg.norm(tracks.before - tracks.after, axis=1)
                kept = (flow_rad < UNMOVED_RAD) & (tracks.area_px2 < 1) & (tracks.after @ base_R_optical[2] < -NEAR)
                tracks = Tracks(*(values[kept] for values in vars(tracks).values()))
            if tracks is None or len(tracks.uv) < MIN_GROUND_POINTS:
                return None
            fit = fit_motion(tracks, base_R_optical, start, mean, information)
            hypothesis = MotionHypothesis(before, after, base_R_optical, tracks, fit)
            if not hypothesis.usable:
                return None
            change, start = fit.state - start, fit.state
            if np.linalg.norm(change[SHIFT]) < REWARP_HEIGHTS and np.abs(change[YAW:]).max() < REWARP_RAD:
                break
        return hypothesis


def _plausible_after_standing(hypothesis: MotionHypothesis | None) -> bool:
    """Whether it convinces, and is not the sideways motion that crossing traffic looks like."""
    if hypothesis is None or not hypothesis.convincing:
        return False
    return not hypothesis.moving or abs(hypothesis.fit.state[0]) > abs(hypothesis.fit.state[1])


def _reachable(last: Step, step: Step, convincing: bool) -> bool:
    limit_m_s2 = MAX_ACCELERATION_M_S2 if convincing else DOUBTFUL_ACCELERATION_M_S2
    period_ns = step.end_ns - step.start_ns
    expected = last.motion.xy * period_ns / (last.end_ns - last.start_ns)
    change_m = limit_m_s2 * period_ns * (step.end_ns - last.end_ns) / 1e18
    return math.dist(step.motion.xy, expected) < change_m + JITTER_SHARE * math.hypot(*expected) + JITTER_M


def _base_motion(
    hypothesis: MotionHypothesis, base_T_optical: np.ndarray, key_T_last: Pose2
) -> tuple[Pose2, np.ndarray]:
    """The base in the key's base, from the camera's motion in its own heights, and the covariance of the last step."""
    fit, lever, height_m = hypothesis.fit, base_T_optical[:2, 3], base_T_optical[2, 3]
    shift, yaw_rad = fit.state[:2] * height_m, float(fit.state[YAW])
    units = np.array([height_m, height_m, 1.0])
    covariance = INFLATION * fit.covariance[np.ix_([0, 1, YAW], [0, 1, YAW])] * np.outer(units, units)
    along_share = ALONG_SHARE if hypothesis.convincing else DOUBTFUL_SHARE
    latest = shift - key_T_last.apply(lever) + lever
    along, across = along_share * latest, ACROSS_SHARE * latest[::-1] * [-1, 1]
    covariance[:2, :2] += np.outer(along, along) + np.outer(across, across) + FLOOR_M**2 * np.eye(2)
    covariance[2, 2] += (TURN_SHARE * yaw_rad) ** 2 + (FLOOR_RAD if hypothesis.convincing else DOUBTFUL_RAD) ** 2
    turned = rotation(yaw_rad) @ lever
    to_base = np.array([[1, 0, turned[1]], [0, 1, -turned[0]], [0, 0, 1]])
    x, y = (shift + lever - turned).tolist()
    return Pose2(x, y, yaw_rad), to_base @ covariance @ to_base.T

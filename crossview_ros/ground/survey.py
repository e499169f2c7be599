"""What a drive says about a camera: its true mount, where it sees the robot, and where it sees traffic."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import cv2
import numpy as np

from crossview_ros.errors import CrossviewError
from crossview_ros.geometry.cameras import Camera
from crossview_ros.geometry.mounts import mount, mount_angles
from crossview_ros.geometry.poses import Pose2
from crossview_ros.ground.egomotion import TiltFilter
from crossview_ros.ground.movable import default_prior
from crossview_ros.ground.observer import CameraFrontEnd, standing
from crossview_ros.ground.projection import checked_rgb
from crossview_ros.ground.tracking import CELL_PX, Tracker
from crossview_ros.ground.visual_odometry import FAR, MotionHypothesis, VisualOdometry
from crossview_ros.measurements import Frame

SHORTEST_PERIOD_NS, STANDING_PERIOD_NS = 90_000_000, 2_000_000_000
MAX_FRAMES = 600
MIN_STEPS = 8
PILOT_FRAMES = 12
PILOT_PITCHES_DEG = (0, 8, -8, 16, -16, 28)
PILOT_SIGMA_RAD = math.radians(6)
PILOT_HEIGHTS_M = (0.3, 3.0)

SHARP_PX2 = 0.25  # a vaguer track that fits nothing is more likely lost than moving
SUNKEN_SHARE = 0.5
PRIOR_FRAMES = 200  # a short drive mostly keeps the default: parked cars are movable too, and never seen to move
MAX_RATE = 0.25  # dropout hides more than half of what has a higher prior


@dataclass(frozen=True, eq=False)
class Survey:
    """What could not be measured is None. The height needs wheel odometry, and shares its scale error."""

    frames: int
    tracked: int
    problems: dict[str, int]  # how many frames had each
    height_m: float | None = None
    pitch_rad: float | None = None
    roll_rad: float | None = None
    mask: np.ndarray | None = None  # for the setting `ground.mask`; None if the robot is not in view
    movable: np.ndarray | None = None  # for `ground.movable`


@dataclass(frozen=True, eq=False)
class _Shot:
    frame: Frame  # at the working size
    grey: np.ndarray
    wheels: Pose2 | None

    def rolled(self, start: _Shot | None) -> Pose2 | None:
        return start.wheels.inverse() @ self.wheels if start and start.wheels and self.wheels else None


def survey(pairs: Iterable[tuple[Frame, Pose2 | None]]) -> Survey:
    """Takes one camera's frames in order, each with the wheel odometry at its stamp, if there is any."""
    problems: Counter[str] = Counter()
    shots = _collect(pairs, problems)
    frames = len(shots) + problems.total()
    if not shots:
        return Survey(frames, 0, dict(problems))
    base_T_optical = _rough_mount(shots)
    front_end = CameraFrontEnd(replace(shots[0].frame, base_T_optical=base_T_optical))
    traffic = _TrafficCounter(front_end.camera)
    used, guess, tracked, moving, ratios = None, None, 0, 0, []
    for shot in shots:
        rolled, frame = shot.rolled(used), replace(shot.frame, base_T_optical=base_T_optical)
        seen = front_end.observe(frame, rolled or guess, stands=bool(rolled and standing(rolled)))
        if seen.problem:
            problems[seen.problem] += 1
            continue
        used = shot
        if seen.step and (hypothesis := front_end.odometry.hypothesis):
            guess, tracked, moving = seen.step.motion, tracked + 1, moving + hypothesis.moving
            ratios += _height_ratios(rolled, seen.step.motion, hypothesis)
            traffic.add(hypothesis)
    if moving < MIN_STEPS:
        return Survey(frames, tracked, dict(problems))
    found = front_end.tilt.settled(base_T_optical)
    found[2, 3] *= np.median(ratios or [1.0])
    roll_rad, pitch_rad, _ = mount_angles(found)
    height_m, mask = float(found[2, 3]) if len(ratios) >= MIN_STEPS else None, front_end.priors.mask
    return Survey(frames, tracked, dict(problems), height_m, pitch_rad, roll_rad, mask, traffic.prior(found))


def _height_ratios(rolled: Pose2 | None, seen: Pose2, hypothesis: MotionHypothesis) -> list[float]:
    """The true height over the assumed one, if this step shows it."""
    return (
        [math.hypot(*rolled.xy) / math.hypot(*seen.xy)] if rolled and not standing(rolled) and hypothesis.moving else []
    )


def _collect(pairs: Iterable[tuple[Frame, Pose2 | None]], problems: Counter[str]) -> list[_Shot]:
    """Small grey copies, so that the drive can be gone over several times."""
    shots: list[_Shot] = []
    tracker = None
    for frame, wheels in pairs:
        if shots:
            last = shots[-1]
            idle = wheels and last.wheels and standing(last.wheels.inverse() @ wheels)
            if frame.stamp_ns - last.frame.stamp_ns < (STANDING_PERIOD_NS if idle else SHORTEST_PERIOD_NS):
                continue
        tracker = tracker or Tracker(frame.camera)
        try:
            grey = tracker.grey(checked_rgb(frame))
        except CrossviewError as error:
            problems[str(error)] += 1
            continue
        small = replace(
            frame, camera=tracker.camera, decode=partial(np.broadcast_to, grey[..., None], (*grey.shape, 3))
        )
        shots.append(_Shot(small, grey, wheels))
        if len(shots) == MAX_FRAMES:
            break
    return shots


def _rough_mount(shots: list[_Shot]) -> np.ndarray:
    """Tracking only mends a degree or two. So try a short stretch from several pitches, and keep what explains most."""
    given = shots[0].frame.base_T_optical
    roll_rad, pitch_rad, yaw_rad = mount_angles(given)
    (x, y), height_m = given[:2, 3], float(np.clip(given[2, 3], *PILOT_HEIGHTS_M))
    # The stretch in which the picture changes most is one in which the robot moves.
    changes = [cv2.norm(a.grey, b.grey, cv2.NORM_L1) for a, b in pairwise(shots)]
    first = max(range(max(1, len(shots) - PILOT_FRAMES)), key=lambda i: min(changes[i : i + PILOT_FRAMES], default=0))
    stretch, tracker = shots[first : first + PILOT_FRAMES], Tracker(shots[0].frame.camera)
    starts = [mount(x, y, height_m, roll_rad, pitch_rad + math.radians(d), yaw_rad) for d in PILOT_PITCHES_DEG]
    return max((_pilot(stretch, tracker, start) for start in starts), key=lambda result: result[0])[1]


def _pilot(shots: list[_Shot], tracker: Tracker, base_T_optical: np.ndarray) -> tuple[float, np.ndarray]:
    """How well a stretch is explained from this mount, and the mount that it leads to."""
    tilt = TiltFilter(PILOT_SIGMA_RAD)
    odometry = VisualOdometry(tracker, tilt)
    score, ratios, guess = 0.0, [], None
    for before, shot in zip([None, *shots], shots, strict=False):
        step = odometry.add(shot.frame.stamp_ns, shot.grey, base_T_optical, guess)
        if step and odometry.hypothesis:
            score, guess = score + odometry.hypothesis.fit.score, step.motion
            ratios += _height_ratios(shot.rolled(before), step.motion, odometry.hypothesis)
    found = tilt.settled(base_T_optical)
    found[2, 3] = max(found[2, 3] * np.median(ratios or [1.0]), PILOT_HEIGHTS_M[0] / 3)
    return score, found


class _TrafficCounter:
    """Counts where in a camera's image things move by themselves."""

    def __init__(self, camera: Camera) -> None:
        """`camera` is at the tracker's working size."""
        self._cells = camera.resized(camera.width // CELL_PX, camera.height // CELL_PX)
        self._camera = camera
        self._counts = np.zeros((self._cells.height, self._cells.width), np.float32)
        self._frames = 0

    def add(self, hypothesis: MotionHypothesis) -> None:
        """Crossing traffic fits no still world. Traffic that goes the robot's way seems to lie under the road."""
        fit, tracks = hypothesis.fit, hypothesis.tracks
        sunken = (fit.inverse_depth > FAR) & (fit.offsets < -SUNKEN_SHARE * fit.inverse_depth)
        moving = (tracks.area_px2 < SHARP_PX2) & ((fit.still < 0.5) | (sunken & hypothesis.moving))
        u, v = (tracks.uv[moving] // CELL_PX).astype(int).T
        self._counts[v, u] += 1
        self._frames += 1

    def prior(self, base_T_optical: np.ndarray) -> np.ndarray:
        """A grey image in which 255 is always."""
        rays = np.nan_to_num(self._cells.rays(self._cells.pixels())) @ base_T_optical[:3, :3].T
        expected = PRIOR_FRAMES * default_prior(rays, float(base_T_optical[2, 3]))
        rate = (cv2.GaussianBlur(self._counts, (0, 0), 1.0) + expected) / (self._frames + PRIOR_FRAMES)
        full = cv2.resize(np.minimum(rate, MAX_RATE), (self._camera.width, self._camera.height))
        return np.round(full * 255).astype(np.uint8)

"""Fits the lock test's two thresholds on simulated drives, with right and wrong imagery and with faulty sensors."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from crossview_ros.fusion.gaussian import GATE, Gaussian
from crossview_ros.fusion.lock import TOLERANCE, LockTest
from crossview_ros.geometry.poses import Pose2
from crossview_ros.ground.motion import Placement
from crossview_ros.imagery.files import write_geotiff
from crossview_ros.imagery.opening import open_imagery
from crossview_ros.localizer import Localizer
from crossview_ros.matching.interface import Match, Matcher
from crossview_ros.settings import Settings
from crossview_ros.settings.fusion import FusionSettings
from crossview_ros.settings.imagery import ImagerySettings
from crossview_ros.simulation.drive import SITE, simulate_drive
from crossview_ros.simulation.faults import inject
from crossview_ros.simulation.scene import Scene

FIRST_SEED = 9_000_000
KINDS = ("town", "suburb", "country", "car_park", "park")
FAULTS = (None, "biased-gnss", None, "frozen-odometry", None, "late-images", "scaled-odometry")
LENGTH_M = 100.0
WEIGHTS = (0.5, 0.75, 1.0, 1.5, 2.0)
MARGIN = math.log(10)  # real ground holds closer coincidences than a few simulated drives do


@dataclass(frozen=True, eq=False)
class View:
    """What the lock test was given for one keyframe of a search."""

    match: Match
    placement: Placement
    prior: Gaussian
    truth: Pose2


@dataclass(frozen=True)
class Fit:
    inconsistency_weight: float
    log_odds: float
    locks: int
    mean_distance_m: float  # to the lock on right imagery; a search that finds none counts with its whole length


def searches(settings: Settings, matcher: Matcher, index: int) -> tuple[list[View], list[View]]:
    """One drive that is never allowed to lock: against its own imagery, and against that mirrored."""
    scene = Scene(FIRST_SEED + index, KINDS[index % len(KINDS)])
    drive = simulate_drive(scene, seed=index, speed_m_s=6.0, length_m=LENGTH_M, frame_rate_hz=4.0)
    drive = inject(drive, fault) if (fault := FAULTS[index % len(FAULTS)]) else drive
    settings = replace(settings, fusion=FusionSettings(datum=SITE, lock_log_odds=math.inf))
    found: tuple[list[View], list[View]] = [], []
    with TemporaryDirectory() as folder:
        rgb, grid = scene.aerial()
        paths = Path(folder, "right.tif"), Path(folder, "mirrored.tif")
        for path, picture in zip(paths, (rgb, np.ascontiguousarray(rgb[::-1])), strict=True):
            write_geotiff(path, picture, drive.frame, grid)
        right, mirrored = (open_imagery(ImagerySettings(source=str(path))) for path in paths)
        with closing(right), closing(mirrored):
            localizer, elsewhere = Localizer(settings, matcher, right), matcher.on(mirrored, drive.frame)
            for query in filter(None, map(localizer.add, drive.measurements)):
                localizer.prepare()
                elsewhere.prepare(query.window)
                keyframe, matches = localizer.epoch.keyframes[query], (localizer.match(query), elsewhere.match(query))
                truth = drive.pose_at(localizer.epoch.motion.stamp_ns(keyframe.placement.sample.time_s))
                for views, match in zip(found, matches, strict=True):
                    if match:
                        match = replace(match, query=replace(query, frame=None))
                        views.append(View(match, keyframe.placement, keyframe.prior, truth))
                localizer.add_match(query, matches[0])
    return found


def fit(drives: Iterable[tuple[list[View], list[View]]]) -> list[Fit]:
    """For each weight, a threshold that is a margin above every false candidate. The quickest to lock comes first."""
    # A drive's views take some 300 MB, so only its candidates are kept.
    found = [{weight: [list(_candidates(views, weight)) for views in drive] for weight in WEIGHTS} for drive in drives]
    fits = []
    for weight in WEIGHTS:
        right, mirrored = ([drive[weight][side] for drive in found] for side in (0, 1))
        worst = max([0.0, *(odds for search in right + mirrored for odds, _, true in search if not true)])
        log_odds = round(worst + MARGIN, 1)
        locks_m = [next((m for odds, m, true in search if true and odds > log_odds), LENGTH_M) for search in right]
        fits.append(Fit(weight, log_odds, sum(bool(m < LENGTH_M) for m in locks_m), float(np.mean(locks_m))))
    return sorted(fits, key=lambda each: each.mean_distance_m)


def _candidates(views: list[View], weight: float) -> Iterator[tuple[float, float, bool]]:
    """Each candidate's log-odds, the distance searched until then, and whether it holds the truth."""
    test = LockTest(FusionSettings(lock_inconsistency_weight=weight))
    for view in views:
        if candidate := test.add(view.match, view.placement, view.prior):
            true = candidate.pose.separation(Gaussian.at(view.truth, TOLERANCE)) < GATE
            yield candidate.log_odds, view.placement.sample.distance_m - views[0].placement.sample.distance_m, true

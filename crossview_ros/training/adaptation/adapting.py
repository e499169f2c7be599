"""Label the drive with the weights, train on the labels, and keep the result only if it does better on unseen road."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from crossview_ros.errors import CrossviewError
from crossview_ros.geometry.local_frame import LocalFrame
from crossview_ros.geometry.poses import Pose2
from crossview_ros.imagery.source import ImagerySource
from crossview_ros.matching.default import RECIPE, DefaultMatcher, pack
from crossview_ros.matching.interface import MapMatcher, Query
from crossview_ros.model.hardware import pick_device
from crossview_ros.model.weights import Weights
from crossview_ros.settings.model import ModelSettings
from crossview_ros.training.adaptation.labelling import label, votes
from crossview_ros.training.datasets.drive import PRIOR_HALF_SIDE_M, YAW_RANGE_RAD, Drive, smoothed
from crossview_ros.training.datasets.keyframes import Keyframe
from crossview_ros.training.datasets.sample import random_prior
from crossview_ros.training.default.pairs import Pairs
from crossview_ros.training.default.recipe import DefaultRecipe, Plan
from crossview_ros.training.default.setup import FINE_TUNING_RATE, starting_point
from crossview_ros.training.trainer import Run, train

LEAST_M = 120.0
HELD_BACK_SHARE = 0.2
_GAP_M = 20.0  # views this close to the held-back stretch show its ground
_ROUNDS = 2  # the second has better labels
_SURE_M = 1.0
_LEAST_PLACED = 0.5  # views of the wrong place get a few keyframes that sure by chance
_PLAN = Plan(batch_size=8, cached=10, reuse=4, learning_rate=FINE_TUNING_RATE, asam_rho=0.0)
_CHECKS = 100
_WORST_M = 5.0  # a match that is further off is simply wrong
_NEEDED_GAIN = 0.1
_USEFUL_M = 2.5  # no better than this, and the trajectory that it is measured against may be a figment


@dataclass(frozen=True)
class Outcome:
    weights: Weights
    improved: bool
    placed_share: float  # of the keyframes that could be trained on, by the old weights
    old_error_m: float | None = None  # on the held-back stretch; None if too few were placed to train at all
    new_error_m: float | None = None
    complete: bool = True


@dataclass(frozen=True)
class Site:
    keyframes: Sequence[Keyframe]
    frame: LocalFrame
    imagery: ImagerySource


def check_adaptable(weights: Weights) -> None:
    if weights.recipe != RECIPE:
        raise CrossviewError(f"only the default recipe's weights can be adapted, and these are {weights.recipe}'s")


def adapt(
    site: Site, old: Weights, settings: ModelSettings, steps: int, seed: int, say: Callable[[str], object]
) -> Outcome:
    """Ctrl-C during training goes straight on to the check."""
    keyframes, coarse = site.keyframes, smoothed(site.keyframes)
    trainable, held_back = split(coarse)

    def survey(weights: Weights) -> tuple[MapMatcher, np.ndarray]:
        matcher = DefaultMatcher(weights, settings).on(site.imagery, site.frame)
        return matcher, np.array(list(votes(matcher, keyframes, coarse)))

    say(f"Matching {len(keyframes)} keyframes")
    old_matcher, old_votes = new_matcher, new_votes = survey(old)
    if not (imaged := [index for index in trainable if old_votes[index].any()]):
        raise CrossviewError(
            old_matcher.problem or "the imagery shows nothing along this drive; give another --imagery"
        )

    def labels(voted: np.ndarray) -> tuple[list[Pose2], list[int]]:
        poses, sigmas_m = label(keyframes, coarse, voted)
        return poses, [index for index in imaged if sigmas_m[index] <= _SURE_M]

    # Training would make the weights agree with any labels, right or wrong. So this is asked of the old ones.
    if (placed_share := len(labels(old_votes)[1]) / len(imaged)) < _LEAST_PLACED:
        return Outcome(old, False, placed_share)
    new, complete, rounds = old, True, min(_ROUNDS, steps)
    for number in range(rounds):
        poses, sure = labels(new_votes)
        if len(sure) < _LEAST_PLACED * len(imaged):
            break
        say(f"Round {number + 1} of {rounds}: training on {len(sure)} keyframes")
        pairs = Pairs(Drive(keyframes, poses, site.imagery, site.frame), sure, pick_device(settings))
        new, complete = _fine_tune(new, pairs, settings, steps // rounds, _ROUNDS * seed + number)
        new_matcher, new_votes = survey(new)
        if not complete:
            break

    # Both have an equal say in the trajectory that they are measured against.
    reference, _ = label(keyframes, coarse, (old_votes + new_votes) / 2)
    checked = np.resize(np.random.default_rng(seed).permutation(held_back), _CHECKS).tolist()
    old_m, new_m = (_error_m(each, keyframes, reference, sorted(checked)) for each in (old_matcher, new_matcher))
    improved = new_m < min((1 - _NEEDED_GAIN) * old_m, _USEFUL_M)
    return Outcome(new if improved else old, improved, placed_share, old_m, new_m, complete)


def split(poses: Sequence[Pose2]) -> tuple[list[int], list[int]]:
    """The keyframes to train on, and the last stretch. A drive that passes there earlier is not trained on there."""
    xy = np.array([pose.xy for pose in poses])
    along_m = np.append(0, np.linalg.norm(np.diff(xy, axis=0), axis=1).cumsum())
    held_back = along_m >= (1 - HELD_BACK_SHARE) * along_m[-1]
    away = np.linalg.norm(xy[:, None] - xy[held_back], axis=-1).min(axis=1) > _GAP_M
    if along_m[-1] < LEAST_M or away.mean() < HELD_BACK_SHARE:
        raise CrossviewError(
            f"this drive has {along_m[-1]:.0f} usable metres, {away.mean():.0%} of them clear of the stretch that is "
            f"held back; record at least {LEAST_M:.0f} m that do not go over the same ground"
        )
    return np.flatnonzero(away).tolist(), np.flatnonzero(held_back).tolist()


def _fine_tune(start: Weights, pairs: Pairs, settings: ModelSettings, steps: int, seed: int) -> tuple[Weights, bool]:
    encoder, network, calibration = starting_point(settings, start, seed)
    with TemporaryDirectory() as folder:
        complete = train(DefaultRecipe(encoder, network, pairs, _PLAN, seed), Run(Path(folder), steps, seed, {}))
    return Weights(RECIPE, start.config, start.tensors | pack(network, calibration).tensors), complete


def _error_m(
    matcher: MapMatcher, keyframes: Sequence[Keyframe], reference: Sequence[Pose2], checked: list[int]
) -> float:
    """How far single matches lie from the trajectory, from priors that are the same for every matcher."""
    rng, errors_m = np.random.default_rng(0), []
    for index in checked:
        window = random_prior(reference[index], PRIOR_HALF_SIDE_M, YAW_RANGE_RAD, rng)
        matcher.prepare(window)
        match = matcher.match(Query(index, keyframes[index].view, window))
        errors_m.append(np.linalg.norm(match.map_T_base.xy - reference[index].xy) if match else _WORST_M)
    return float(np.array(errors_m).clip(max=_WORST_M).mean())

"""Any recipe's weights on any data set's test split, through the matcher that a robot would use."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

import numpy as np

from crossview_ros.errors import CrossviewError
from crossview_ros.geometry.cameras import pinhole_camera
from crossview_ros.geometry.mounts import mount
from crossview_ros.ground.view import GroundView
from crossview_ros.matching.default import RECIPE, DefaultMatcher
from crossview_ros.matching.interface import Matcher, Query
from crossview_ros.matching.loading import matcher_of
from crossview_ros.matching.uncertainty import Calibration
from crossview_ros.measurements import Frame
from crossview_ros.model.hardware import pick_device
from crossview_ros.model.papers import ad_posenet
from crossview_ros.model.weights import Weights
from crossview_ros.settings import Settings
from crossview_ros.settings.model import ModelSettings
from crossview_ros.simulation.atlas import Atlas
from crossview_ros.training.datasets.opening import SIMULATED, open_dataset
from crossview_ros.training.datasets.sample import Dataset, Sample
from crossview_ros.training.default.pairs import ground_view
from crossview_ros.training.default.trials import Trial, trials
from crossview_ros.training.papers.cross_view import as_seen_by
from crossview_ros.training.recipes import RECIPES
from crossview_ros.training.scoring import Answer

SIMULATED_VIEWS = 500
_VIEWS_A_WORLD = 10
_WORLD_SEED = 1_000_003  # calibration takes the unseen worlds of the training seed, so these are others again


@dataclass(frozen=True)
class Exam:
    data: str = SIMULATED
    variants: Sequence[str] = ()
    limit: int | None = None
    seed: int = 0
    orthophotos: Path | None = None
    query_head: bool = True
    ground_view: bool = True  # without, each map gets another place's photo: what is left is the bias towards roads
    fine_stage: bool = True


def evaluate(weights: Weights, settings: Settings, exam: Exam) -> tuple[int, Iterator[Answer]]:
    """How many answers there will be, and the answers."""
    if weights.recipe not in RECIPES:
        raise CrossviewError(f"these weights are of an unknown recipe, {weights.recipe}; upgrade crossview_ros")
    is_default = weights.recipe == RECIPE
    if not ((exam.query_head and exam.fine_stage) or is_default) or (
        not exam.ground_view and weights.recipe in ad_posenet.RECIPES
    ):
        raise CrossviewError(f"{weights.recipe} cannot do without that part; leave out --without")
    if not exam.fine_stage:
        calibration = weights.config["calibration"] | {"paint_weight": 0.0, "line_weight": 0.0}
        weights = replace(weights, config=weights.config | {"calibration": calibration})
    if is_default and exam.data == SIMULATED and not exam.variants:
        count = exam.limit or SIMULATED_VIEWS
        atlas = Atlas(
            max(count // _VIEWS_A_WORLD, 4),
            _WORLD_SEED + exam.seed,
            pick_device(settings.model),
            exam.orthophotos,
            unseen=True,
        )
        matcher = DefaultMatcher(weights, settings.model, exam.query_head)
        return count, (_answer(matcher, trial) for trial in trials(atlas, count, exam.seed, not exam.ground_view))
    if exam.orthophotos:
        raise CrossviewError("--orthophotos serves only the default recipe on simulated data with no --variant")
    data = open_dataset(exam.data, False, exam.variants, settings, RECIPES[weights.recipe].test_variants)
    return len(data.spread(exam.limit)), answers_on(data, weights, settings.model, exam)


def answers_on(data: Dataset, weights: Weights, settings: ModelSettings, exam: Exam) -> Iterator[Answer]:
    if weights.recipe in ad_posenet.RECIPES:
        from crossview_ros.training.papers.site_evaluation import regress  # only it needs GTSAM

        yield from regress(weights, settings, data, exam.limit, exam.seed)
        return
    matcher = matcher_of(weights, settings) if exam.query_head else DefaultMatcher(weights, settings, refine=False)

    def sample(index: int) -> Sample:
        rng = np.random.default_rng([exam.seed, index])
        return as_seen_by(weights.recipe, data.sample(index, rng), rng)

    for index in data.spread(exam.limit):
        mapped = seen = sample(index)
        if not exam.ground_view:
            other = sample((index + len(data) // 2 + 1) % len(data))
            seen = replace(
                other, aerial=mapped.aerial, grid=mapped.grid, map_T_base=mapped.map_T_base, prior=mapped.prior
            )
        yield _answer(matcher, _trial(index, seen, matcher))


def _trial(index: int, sample: Sample, matcher: Matcher) -> Trial:
    height, width = sample.photo.shape[:2]
    camera = sample.camera or pinhole_camera(width, height)
    base_T_optical = mount(0.0, 0.0, 1.0, 0.0, 0.0, 0.0) if sample.base_T_optical is None else sample.base_T_optical
    view = ground_view(sample) if matcher.needs_calibration else cast(GroundView, None)
    query = Query(index, view, sample.prior, Frame(index, camera, base_T_optical, lambda: sample.photo))
    rgba = np.dstack([sample.aerial, sample.aerial.any(axis=-1) * np.uint8(255)])
    return Trial(query, sample.map_T_base, True, rgba, sample.grid)


def _answer(matcher: Matcher, trial: Trial) -> Answer:
    """Where there is no match, the answer is the prior."""
    window = trial.query.window
    if match := trial.bind(matcher).match(trial.query):
        return Answer(
            trial.truth, match.map_T_base, match.covariance, match.dropout_spread_m, match.accepted, window.centre
        )
    return Answer(
        trial.truth, window.centre, Calibration().covariance(np.eye(3), 0.0, window), 0.0, False, window.centre
    )

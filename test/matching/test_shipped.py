"""The shipped weights, on simulated worlds that training never saw."""

from dataclasses import replace

import numpy as np
import pytest

from crossview_ros.errors import CrossviewError
from crossview_ros.geometry.poses import Pose2
from crossview_ros.ground.view import VIEW_GRID
from crossview_ros.matching.interface import Query, SearchWindow
from crossview_ros.training.default.trials import trials


@pytest.fixture(scope="module")
def results(matcher, unseen):
    return [(trial, trial.bind(matcher).match(trial.query)) for trial in trials(unseen, 50, 0, 0.3)]


@pytest.fixture(scope="module")
def matched(results):
    return [(trial, match) for trial, match in results if trial.matched and match]


def test_it_halves_the_error_of_the_prior_and_knows_what_is_left(matched):
    errors = [trial.error(match.map_T_base)[:2] for trial, match in matched]
    assert np.median(np.linalg.norm(errors, axis=1)) < np.median([np.hypot(*t.truth.xy) for t, _ in matched]) / 2
    squared = [e @ np.linalg.solve(match.covariance[:2, :2], e) for e, (_, match) in zip(errors, matched, strict=True)]
    assert np.mean(np.less(squared, 5.991)) > 0.85


@pytest.mark.xfail(strict=True, reason="the goal for a single view; the shipped weights do not reach it")
def test_a_single_view_is_good_to_a_metre(matched):
    errors = np.array([trial.error(match.map_T_base) for trial, match in matched])
    assert np.median(np.hypot(*errors[:, :2].T)) < 1.0
    assert np.median(abs(errors[:, 2])) < np.radians(1.5)


def test_it_accepts_the_right_place_and_not_another(matcher, unseen, results):
    elsewhere = [(trial, trial.bind(matcher).match(trial.query)) for trial in trials(unseen, 60, 2, 1.0)]
    for matched, low, high in ((True, 0.7, 1.0), (False, 0.0, 0.25)):
        accepted = [bool(match and match.accepted) for trial, match in results + elsewhere if trial.matched == matched]
        assert low <= np.mean(accepted) <= high


def test_a_query_repeats_exactly(matcher, results):
    trial, match = results[0]
    assert trial.bind(matcher).match(trial.query).map_T_base == match.map_T_base


@pytest.mark.parametrize("centre_m", [(2.9, -2.7), (-3.3, 1.1)])
def test_a_sharp_match_does_not_follow_its_window(matcher, results, centre_m):
    trial, match = min(((t, m) for t, m in results if t.matched and m), key=lambda each: each[1].covariance.trace())
    window = SearchWindow(Pose2(*(trial.truth.xy + centre_m), trial.truth.yaw_rad + 0.1), 9, 0.3)
    moved = replace(trial, query=replace(trial.query, window=window))
    assert np.linalg.norm(moved.bind(matcher).match(moved.query).map_T_base.xy - match.map_T_base.xy) < 0.25


def test_nothing_is_matched_without_a_view_or_imagery(matcher, results):
    trial = results[0][0]
    blind = replace(trial.query.view, range_m=np.full_like(trial.query.view.range_m, np.inf))
    assert trial.bind(matcher).match(replace(trial.query, view=blind)) is None
    far = replace(trial, query=replace(trial.query, window=SearchWindow(Pose2(500, 0, 0), 5, 0.2)))
    assert far.bind(matcher).match(far.query) is None


@pytest.mark.parametrize("yaw_range_rad", [0.2, np.pi])
def test_poses_that_look_past_the_imagery_are_masked(matcher, results, yaw_range_rad):
    trial = results[0][0]
    rgba = trial.rgba * (trial.grid.xs < 0)[:, None]
    ahead_m = np.where(VIEW_GRID.xs > 6, np.float32(8), np.float32(np.inf)) * np.ones((VIEW_GRID.height, 1), "f")
    view = replace(trial.query.view, range_m=ahead_m)
    half = replace(trial, rgba=rgba, query=Query(0, view, SearchWindow(Pose2(-6, 0, 0), 16, yaw_range_rad)))
    scores = half.bind(matcher).match(half.query).scores
    facing_east = scores.imaged[np.abs(scores.yaws_rad).argmin()]
    assert facing_east[:, scores.grid.xs < -12].all() and not facing_east[:, scores.grid.xs > -4].any()
    assert yaw_range_rad < 1 or scores.imaged[0][:, np.abs(scores.grid.xs) < 8].all()  # facing west


def test_scores_that_are_not_finite_are_not_taken_for_missing_imagery(matcher, results, monkeypatch):
    trial = results[0][0]
    monkeypatch.setattr(matcher, "calibration", replace(matcher.calibration, temperature=np.nan))
    assert np.isnan(trial.bind(matcher).match(trial.query).scores.log_ratio).all()


def test_a_huge_search_is_refused(matcher, results):
    with pytest.raises(CrossviewError, match="limit of 100 m"):
        results[0][0].bind(matcher).prepare(SearchWindow(Pose2(), 5000, 0.2))

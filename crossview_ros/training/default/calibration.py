"""Fitting the two stages' weights, the covariance's floor and the "no match" threshold on unseen scenes."""

from __future__ import annotations

import logging
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from crossview_ros.geometry.confidence import CHI2_95
from crossview_ros.geometry.poses import wrap_rad
from crossview_ros.matching.default import DefaultMatcher
from crossview_ros.matching.interface import MapMatcher, Match, PoseScores
from crossview_ros.matching.uncertainty import Calibration
from crossview_ros.model.weights import Weights
from crossview_ros.settings.model import ModelSettings
from crossview_ros.training.default.losses import MISMATCHED_SHARE
from crossview_ros.training.default.recipe import ViewSource
from crossview_ros.training.default.trials import Trial, trials

_RIGHT_HEADING_RAD = 0.35
_LEAST_MATCHES = 20
_COARSE_LIMIT = 0.75  # of the coarse gain beside a fine stage; alone it is 1
_FINE_WEIGHTS = (0.01, 2.0)  # at 0 the matcher would skip the stage


def calibrate(weights: Weights, settings: ModelSettings, unseen: ViewSource, count: int) -> Calibration:
    """As in training, some of the `count` views get another place's imagery."""
    matcher = DefaultMatcher(weights, settings)
    cases = [(trial, trial.bind(matcher)) for trial in trials(unseen, count, 0, MISMATCHED_SHARE)]

    def matches(gains: list[float], chosen: list[tuple[Trial, MapMatcher]]) -> list[tuple[Trial, Match]]:
        # With no floor and no doubt, the covariances are the search's own.
        matcher.calibration = Calibration(1 / gains[0], 0.0, 0.0, 0.0, 0.0, gains[1], gains[2])
        found = ((trial, bound.match(trial.query)) for trial, bound in chosen)
        return [(trial, match) for trial, match in found if match]

    # A gain that is nearly 0 leaves a score out, and keeps the fine stage's lattice.
    alone = [matches(gains, [case for case in cases if case[0].matched]) for gains in (np.eye(3) + 1e-9).tolist()]
    volumes = [_Volume.of(row[0][0], [match.scores for _, match in row]) for row in zip(*alone, strict=True)]
    gains = _gains(volumes, _COARSE_LIMIT if matcher.network.architecture.fine_stage else 1.0)
    results = matches(gains, cases)
    if len(results) < _LEAST_MATCHES:
        return _unfitted()
    evidence = np.array([match.evidence for _, match in results])
    errors = np.array([trial.error(match.map_T_base) for trial, match in results])
    right = np.array([trial.matched for trial, _ in results]) & (abs(errors[:, 2]) < _RIGHT_HEADING_RAD)
    slope, offset = _logistic(evidence, right)

    kept = right & (evidence > 0) & (slope * evidence + offset > 0)
    if kept.sum() < _LEAST_MATCHES:
        return _unfitted()
    covariances = np.array([match.covariance for _, match in results])[kept]
    floor_m = _floor(errors[kept, :2], covariances[:, :2, :2], np.linspace(0.1, 1.0, 46))
    floor_rad = _floor(errors[kept, 2:], covariances[:, 2:, 2:], np.radians(np.linspace(0.3, 3.0, 28)))
    return Calibration(1 / gains[0], floor_m, floor_rad, slope, offset, gains[1], gains[2], cautious_scores=True)


def _unfitted() -> Calibration:
    logging.getLogger(__name__).warning("Too few matches to calibrate on: the weights get a typical calibration")
    return Calibration()


class _Volume(NamedTuple):
    """One trial's scores from the coarse stage, from paint and from other lines."""

    scores: Tensor  # (3, poses)
    log_prior: Tensor  # (poses,)
    at_truth: np.ndarray  # (3,)

    @staticmethod
    def of(trial: Trial, parts: list[PoseScores]) -> _Volume:
        grid, yaws, truth = parts[0].grid, parts[0].yaws_rad, trial.truth
        log_prior = -0.5 * (grid.xs**2 + grid.ys[:, None] ** 2) / trial.query.window.sigma_m**2
        turns = wrap_rad(yaws - truth.yaw_rad) / (yaws[1] - yaws[0])
        steps = (grid.xs - truth.x) / grid.m_per_px, (grid.ys - truth.y) / grid.m_per_px, turns
        across, down, around = (np.maximum(1 - abs(each), 0) for each in steps)
        scores = np.stack([part.log_ratio for part in parts])
        flat_prior = torch.from_numpy(log_prior).float().flatten().repeat(len(yaws))
        return _Volume(torch.from_numpy(scores).flatten(1), flat_prior, scores @ across @ down @ around)


def _gains(volumes: list[_Volume], coarse_limit: float) -> list[float]:
    """The gains of the three scores under which the true poses are likeliest.

    Paint is fitted alone. The coarse stage has learned to read simulated paint and would take over its share, but it
    does not read real paint. The coarse gain is at most `coarse_limit`, as real views are harder than these.
    """

    def cost(gains: np.ndarray) -> tuple[float, np.ndarray]:
        total, slope = 0.0, np.zeros(3)
        for scores, log_prior, at_truth in volumes:
            logits = torch.from_numpy(gains).float() @ scores + log_prior
            total += float(logits.logsumexp(0)) - gains @ at_truth
            slope += (scores @ logits.softmax(0)).numpy() - at_truth
        return total, slope

    def fitted(*bounds: tuple[float, float]) -> np.ndarray:
        return minimize(cost, np.mean(bounds, 1), jac=True, bounds=bounds, method="L-BFGS-B", tol=1e-4).x

    paint = fitted((0, 0), _FINE_WEIGHTS, (0, 0))[1]
    return fitted((0.4, coarse_limit), (paint, paint), _FINE_WEIGHTS).tolist()


def _logistic(evidence: np.ndarray, right: np.ndarray) -> tuple[float, float]:
    def cost(line: np.ndarray) -> float:
        return np.logaddexp(0, -np.where(right, 1, -1) * (line[0] * evidence + line[1])).sum()

    slope, offset = minimize(cost, np.array([1.0, -0.5]), bounds=[(0.1, 2.0), (-5.0, Calibration.evidence_offset)]).x
    return float(slope), float(offset)


def _floor(errors: np.ndarray, covariances: np.ndarray, candidates: np.ndarray) -> float:
    """The least standard deviation which, added to all, puts 95% of the errors inside their 95% bounds."""
    size = errors.shape[1]
    for floor in candidates:
        scaled = np.linalg.solve(covariances + floor**2 * np.eye(size), errors[..., None])[..., 0]
        if np.sum((errors * scaled).sum(axis=1) < CHI2_95[size]) >= 0.95 * len(errors):
            break
    return float(floor)

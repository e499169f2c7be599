"""Fitting the two stages' weights, the covariance's floor and the "no match" threshold on unseen scenes."""

from __future__ import annotations

import logging
import math

import numpy as np
import torch
from scipy.optimize import minimize

from crossview_ros.geometry.confidence import CHI2_95
from crossview_ros.geometry.poses import wrap_rad
from crossview_ros.matching.default import DefaultMatcher
from crossview_ros.matching.interface import Match
from crossview_ros.matching.uncertainty import Calibration
from crossview_ros.model.weights import Weights
from crossview_ros.settings.model import ModelSettings
from crossview_ros.training.default.losses import MISMATCHED_SHARE
from crossview_ros.training.default.recipe import ViewSource
from crossview_ros.training.default.trials import Trial, trials

_RIGHT_HEADING_RAD = 0.35
_LEAST_MATCHES = 20
_LEAST_FINE_WEIGHT = 0.01  # at 0 the matcher skips the stage, and its lattice


def calibrate(weights: Weights, settings: ModelSettings, unseen: ViewSource, count: int) -> Calibration:
    """As in training, some of the `count` views get another place's imagery."""
    matcher = DefaultMatcher(weights, settings)
    cases = [(trial, trial.bind(matcher)) for trial in trials(unseen, count, 0, MISMATCHED_SHARE)]

    def matches(temperature: float, fine_weight: float, matched_only: bool = False) -> list[tuple[Trial, Match]]:
        # With no floor and no doubt, the covariances are the search's own.
        matcher.calibration = Calibration(temperature, 0.0, 0.0, 0.0, 0.0, fine_weight)
        found = ((trial, bound.match(trial.query)) for trial, bound in cases if trial.matched or not matched_only)
        return [(trial, match) for trial, match in found if match]

    temperature, fine_weight = _gains(matches(1.0, 1e-9, matched_only=True), matches(math.inf, 1.0, matched_only=True))
    results = matches(temperature, fine_weight)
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
    return Calibration(temperature, floor_m, floor_rad, slope, offset, fine_weight)


def _unfitted() -> Calibration:
    logging.getLogger(__name__).warning("Too few matches to calibrate on: the weights get a typical calibration")
    return Calibration()


def _gains(coarse: list[tuple[Trial, Match]], fine: list[tuple[Trial, Match]]) -> tuple[float, float]:
    """The temperature and the fine stage's weight under which the true poses are likeliest.

    The coarse scores are never sharpened, as real views are harder than these.
    """
    volumes = []
    for (trial, match), (_, aligned) in zip(coarse, fine, strict=True):
        scores, window = match.scores, trial.query.window
        grid, yaws = scores.grid, scores.yaws_rad
        log_prior = -0.5 * (grid.xs**2 + grid.ys[:, None] ** 2) / window.sigma_m**2
        parts = (
            wrap_rad(yaws - trial.truth.yaw_rad) / (yaws[1] - yaws[0]),
            (grid.ys - trial.truth.y) / grid.m_per_px,
            (grid.xs - trial.truth.x) / grid.m_per_px,
        )
        shares = [np.maximum(1 - abs(part), 0) for part in parts]
        stages = np.stack([scores.log_ratio, aligned.scores.log_ratio])
        at_truth = stages @ shares[2] @ shares[1] @ shares[0]
        volumes.append((torch.from_numpy(stages), torch.from_numpy(log_prior).float(), at_truth))

    def cost(gains: np.ndarray) -> tuple[float, np.ndarray]:
        total, slope = 0.0, np.zeros(2)
        for stages, log_prior, at_truth in volumes:
            logits = (gains[0] * stages[0] + gains[1] * stages[1] + log_prior).flatten()
            total += float(logits.logsumexp(0)) - gains @ at_truth
            slope += (stages.flatten(1) @ logits.softmax(0)).numpy() - at_truth
        return total, slope

    bounds = [(0.4, 1.0), (_LEAST_FINE_WEIGHT, 1.5)]
    coarse_gain, fine_weight = minimize(cost, np.ones(2), jac=True, bounds=bounds, tol=1e-5).x
    return round(1 / float(coarse_gain), 2), round(float(fine_weight), 2)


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

"""From features to a pose: the best region, poses sampled in it, and gradient steps that may leave it.

Everything here is tensors of fixed shapes, with no branch on their values, so a GPU can replay it as one graph.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import torch
from torch import Tensor

from crossview_ros.geometry.poses import wrap_rad
from crossview_ros.model.correlation import correlate
from crossview_ros.model.layout import CELL_M, HEADING_BINS, YAW_STEPS
from crossview_ros.model.network import GroundFeatures, MapFeatures, Network

_RIVAL_SHARE = 0.05  # other headings widen the covariance once they would break a 95% bound
_CAUTION = 1.5  # on real photos, peaks along a road are sharper than they deserve, which simulation cannot show
_STEPS_M = (0.4, 0.25, 0.12, 0.06)  # the longest that each refining step may be
_STEP_GAIN_M2 = 0.08
_LEVER_M = 10.0  # a turn counts as the distance that it moves ground this far away


class Found(NamedTuple):
    """Positions are from the centre of the map features; yaws are as in `yaws_rad`."""

    log_ratio: Tensor  # (yaws, rows, columns), the mean of the dropout samples
    pose: Tensor  # (3,)
    covariance: Tensor  # (3, 3): within the dropout samples plus between them
    sample_poses: Tensor  # (samples, 3)
    evidence: Tensor  # the log Bayes factor of the window against "no match"


def search(
    network: Network,
    ground: GroundFeatures,
    aerial: MapFeatures,
    yaws_rad: Tensor,
    prior: Tensor,
    temperature: Tensor,
    refine: bool,
) -> Found:
    """`prior` holds the window's east, north and sigma, then the search's east and north of the tokens' centre."""
    quarters = 4 if len(yaws_rad) == YAW_STEPS else 1
    log_ratio = (
        correlate(ground.cells[None], aerial.cells, yaws_rad.chunk(quarters)[0][None], quarters)[0] / temperature
    )
    side = log_ratio.shape[-1]
    steps_m = (torch.arange(side, device=prior.device) - (side - 1) / 2) * CELL_M
    xy = torch.stack(torch.broadcast_tensors(steps_m, -steps_m[:, None]), -1).flatten(0, 1)
    log_prior = _log_prior(xy, prior).log_softmax(0) - math.log(len(yaws_rad))
    together = (log_ratio.mean(0).flatten(1) + log_prior).logsumexp(1)
    logits = log_ratio.flatten(2) / _CAUTION + log_prior

    # The heading bins are centred on the best heading, so that no border splits it.
    by_yaw = together.softmax(0)
    turns = wrap_rad(yaws_rad - yaws_rad[:, None])
    in_bin = (turns.abs() < math.pi / HEADING_BINS).float()
    best = (in_bin @ by_yaw + by_yaw).argmax()[None]
    turns, winning = turns.index_select(0, best)[0], in_bin.index_select(0, best)[0]
    poses = torch.cat([xy.expand(len(turns), -1, -1), turns[:, None, None].expand(-1, len(xy), 1)], -1).flatten(0, 1)

    region = (logits + winning.log()[:, None]).flatten(1).softmax(1)
    means = region @ poses
    best_yaw = torch.nn.functional.pad(yaws_rad.index_select(0, best), (2, 0))
    sample_poses = means + best_yaw
    if refine:
        starts = _sigma_points(sample_poses, _second_moments(region, poses - means[:, None]))
        sample_poses = _refined(network, ground, aerial, starts, prior).mean(1)

    counted = torch.maximum(winning, (1 - by_yaw @ winning > _RIVAL_SHARE).float())
    weights = (logits + counted.log()[:, None]).flatten(1).softmax(1)
    # The opposite heading puts the robot in the other lane, so a rival heading has a say in the position too.
    pull = torch.nn.functional.pad((weights @ poses - means)[:, :2], (0, 1))
    sample_poses = sample_poses + pull
    covariance = _second_moments(weights, (poses - (means + pull).mean(0))[None]).mean(0)
    return Found(log_ratio.mean(0), sample_poses.mean(0), covariance, sample_poses, together.logsumexp(0))


def _log_prior(xy: Tensor, prior: Tensor) -> Tensor:
    return -0.5 * ((xy - prior[:2]) / prior[2]).square().sum(-1)


def _second_moments(weights: Tensor, offsets: Tensor) -> Tensor:
    return (offsets * weights[..., None]).transpose(1, 2) @ offsets.expand(len(weights), -1, -1)


def _sigma_points(means: Tensor, covariances: Tensor) -> Tensor:
    """Three poses for each sample, along the line on which it is least sure. Random draws would add their noise."""
    east, cross, north = covariances[:, 0, 0], covariances[:, 0, 1], covariances[:, 1, 1]
    angle = 0.5 * torch.atan2(2 * cross, east - north)
    sigma_m = ((east + north) / 2 + ((east - north) / 2).hypot(cross)).sqrt()
    axis = torch.stack([angle.cos(), angle.sin(), torch.zeros_like(angle)], -1) * sigma_m[:, None]
    return torch.stack([means - axis, means, means + axis], 1)


def _refined(network: Network, ground: GroundFeatures, aerial: MapFeatures, poses: Tensor, prior: Tensor) -> Tensor:
    per_metre = torch.where(torch.arange(3, device=poses.device) == 2, 1 / _LEVER_M, 1.0)
    for longest_m in _STEPS_M:
        with torch.enable_grad():
            poses = poses.detach().requires_grad_()
            score = network.score_poses(ground, aerial, poses, prior[3:]) + _log_prior(poses[..., :2], prior)
            (slope,) = torch.autograd.grad(score.sum(), poses)
        step_m = _STEP_GAIN_M2 * slope * per_metre
        poses = poses.detach() + step_m * per_metre * (longest_m / step_m.norm(dim=-1, keepdim=True)).clamp_max(1)
    return poses

"""From features to a pose: the best region, poses sampled in it, and gradient steps that may leave it.

Everything here is tensors of fixed shapes, with no branch on their values, so a GPU can replay it as one graph.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import torch
from torch import Tensor

from crossview_ros.geometry.confidence import CHI2_95
from crossview_ros.geometry.poses import wrap_rad
from crossview_ros.model.correlation import correlate, halving
from crossview_ros.model.layout import CELL_M, FINE_M, HEADING_BINS, YAW_STEPS
from crossview_ros.model.network import GroundFeatures, MapFeatures, Network
from crossview_ros.model.ridges import PAINT, RIDGE_HARMONICS, split_lane_paint, weighted

_BIN_YAWS = YAW_STEPS // HEADING_BINS
_SAMPLED_YAWS = 5  # at a region's other yaws, the samples of a wide search share their mean's scores
_RIVAL_SHARE = 0.05  # other headings widen the covariance once they would break a 95% bound
_CAUTION = 2.5  # on real photos, peaks along a road are sharper than they deserve, which simulation cannot show
_NARROW_CAUTION, _NARROW_CELLS = 1.5, 15  # a tracking window has left most of the rival peaks out
_SLIDE_CELLS = 20.0  # 8 m, the sigma of how far a dash may have moved
_STEPS_M = (0.3, 0.12)  # the longest that each refining step may be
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
    gains: Tensor,
    given: Tensor,
    refine: bool,
    cautious: bool = False,
) -> Found:
    """`prior` holds the window's east, north and sigma, then the search's east and north of the tokens' centre.

    `gains` multiply the scores of the coarse stage, of paint and of other lines. `given` (yaws, places or 1) is added
    to every sample's scores. If the map has ridges, the lattice is twice as fine as the coarse stage's on each axis.
    The pose always distrusts peaks along the road. If `cautious`, so do the scores that are returned.
    """
    side = aerial.cells.shape[-1] - ground.cells.shape[-1] + 1
    circle = len(yaws_rad) == YAW_STEPS * (split := 1 if aerial.ridges is None else 2)
    coarse_yaws, count = yaws_rad[::split], split * (side - 1) + 1
    steps_m = (torch.arange(count, device=prior.device) - (count - 1) / 2) * (CELL_M if split == 1 else FINE_M)
    xy = torch.stack(torch.broadcast_tensors(steps_m, -steps_m[:, None]), -1).flatten(0, 1)
    log_prior = _log_prior(xy, prior).log_softmax(0) - math.log(len(yaws_rad))

    def scores(cells: Tensor, yaws: Tensor) -> Tensor:
        sectors = 4 if len(yaws) == YAW_STEPS else 1
        found = correlate(cells[None], aerial.cells, yaws.chunk(sectors)[0][None], sectors, aerial.tokens.dtype)
        found = found[0] * gains[0]
        if split > 1:
            halves = halving(side, False, found.device)
            found = halves @ found @ halves.T
        return found.flatten(2)

    in_place = given.new_zeros(())  # what lane paint adds if it has not moved
    if aerial.ridges is not None and ground.ridges is not None:
        sectors = 4 if circle else 1
        ridges, yaws = weighted(ground.ridges, gains[1:]), yaws_rad.chunk(sectors)[0][None]
        lanes, rest = split_lane_paint(ridges)
        aligned = correlate(rest[None], aerial.ridges, yaws, sectors, harmonics=RIDGE_HARMONICS)[0, 0]
        in_lane = correlate(lanes[None], aerial.ridges[:, PAINT.start :], yaws, sectors, harmonics=RIDGE_HARMONICS)[
            0, 0
        ]
        slid = _slid(in_lane, yaws_rad)
        given, in_place = given + (aligned + slid).flatten(1), (in_lane - slid).flatten(1)

    # Scores are linear in the features, so a wide search needs only the mean sample until it has its region.
    wide = len(coarse_yaws) > _BIN_YAWS
    sampled = scores(ground.cells.mean(0, keepdim=True) if wide else ground.cells, coarse_yaws)
    sampled = (sampled if split == 1 else halving(len(coarse_yaws), circle, prior.device) @ sampled) + given
    log_ratio = sampled.mean(0)
    together = (log_ratio + log_prior).logsumexp(1)
    by_yaw = together.softmax(0)

    # The heading bins are centred on the best heading, so that no border splits it.
    turns = wrap_rad(yaws_rad - yaws_rad[:, None])
    best = ((turns.abs() < math.pi / HEADING_BINS).float() @ by_yaw + by_yaw).argmax()[None]
    turns, best_yaw = turns.index_select(0, best)[0], yaws_rad.index_select(0, best)
    region = turns.abs().topk(min(split * (_BIN_YAWS - 1) + 1, len(turns)), largest=False).indices
    sampled = sampled[:, region]
    if wide:
        likeliest = by_yaw[region].topk(_SAMPLED_YAWS).indices
        apart = scores(ground.cells, yaws_rad[region[likeliest]]) + given[region[likeliest]]
        sampled = sampled.expand(len(apart), -1, -1).index_copy(1, likeliest, apart)
    loosest, _ = _loosest(_moments(sampled.mean(0, keepdim=True) + log_prior, xy, turns[region])[1])
    along = xy @ loosest[0, :2] / CELL_M
    means, covariances = _moments(_flattened(sampled, along, side) + log_prior, xy, turns[region])
    sample_poses = means + torch.nn.functional.pad(best_yaw, (2, 0))
    if refine:
        sample_poses = _refined(network, ground, aerial, _sigma_points(sample_poses, covariances), prior).mean(1)

    middle = means.mean(0)
    covariance = covariances.mean(0) + (means - middle).T @ (means - middle) / len(means)
    if wide:
        others = _flattened(log_ratio.index_fill(0, region, -1e4)[None], along, side)
        (mean,), (within,) = _moments(others + log_prior, xy, turns)
        share = 1 - by_yaw[region].sum()
        share = share * (share > _RIVAL_SHARE)
        # The opposite heading puts the robot in the other lane, so a rival has its share in the position too.
        pull = torch.nn.functional.pad(share * (mean - middle)[:2], (0, 1))
        sample_poses, rival = sample_poses + pull, mean - middle - pull
        apart = within + rival.outer(rival)
        covariance = (covariance + pull.outer(pull)).lerp(apart, share)
        # A mixture's variance leaves a rival with under a quarter of the mass outside the 95% bound: widen that.
        short = (apart[2, 2] / CHI2_95[1] - covariance[2, 2]).relu() * (share > 0)
        covariance = covariance + torch.nn.functional.pad(short.view(1, 1), (2, 0, 2, 0))
    evidence = (log_ratio + in_place + log_prior).logsumexp((0, 1))  # dashes that fit say that the place is right
    if cautious:  # dashes are repainted elsewhere, so along a road each view has sharp peaks of its own
        log_ratio = _flattened(log_ratio[None], along, side)[0]
        log_ratio = log_ratio + (evidence - (log_ratio + log_prior).logsumexp((0, 1)))
    return Found(log_ratio.view(-1, count, count), sample_poses.mean(0), covariance, sample_poses, evidence)


def _moments(logits: Tensor, xy: Tensor, turns: Tensor) -> tuple[Tensor, Tensor]:
    """The mean (samples, 3) and covariance of each posterior, given as logits (samples, yaws, places)."""
    weights = logits.flatten(1).softmax(1).view_as(logits)
    by_place, by_yaw = weights.sum(1)[:, None], weights.sum(2)[:, None]
    mean_xy, mean_turn = by_place @ xy, by_yaw @ turns[:, None]
    offsets, turned = xy - mean_xy, turns - mean_turn
    cross = turned @ weights @ offsets
    upper = torch.cat([offsets.mT * by_place @ offsets, cross.mT], 2)
    lower = torch.cat([cross, turned * by_yaw @ turned.mT], 2)
    return torch.cat([mean_xy, mean_turn], 2)[:, 0], torch.cat([upper, lower], 1)


def _log_prior(xy: Tensor, prior: Tensor) -> Tensor:
    return -0.5 * ((xy - prior[:2]) / prior[2]).square().sum(-1)


def _flattened(scores: Tensor, along: Tensor, side: int) -> Tensor:
    """Scores (samples, yaws, places) with less say in how far `along` a line the robot is, and as much across it."""
    stations = torch.arange(math.ceil(1.5 * side), device=scores.device) - 0.75 * side
    near = (1 - (along[:, None] - stations).abs()).relu()
    ratio = (scores - scores.amax((1, 2), keepdim=True)).exp().sum(1) @ near / near.sum(0).clamp_min(1e-6)
    caution = _NARROW_CAUTION if side <= _NARROW_CELLS else _CAUTION
    return scores - (1 - 1 / caution) * (ratio @ near.T + 1e-12).log()[:, None]


def _slid(scores: Tensor, yaws_rad: Tensor) -> Tensor:
    """Scores (yaws, rows, columns), with the likelihood averaged along each yaw's heading.

    Dashes are repainted at other places along the road, so that every view would agree on the same wrong position.
    """
    count, size = scores.shape[-1], -(-(scores.shape[-1] + round(2.5 * _SLIDE_CELLS)) // 16) * 16
    east = (torch.arange(size, device=scores.device) + size // 2) % size - size // 2
    cos, sin, north = yaws_rad.cos()[:, None, None], yaws_rad.sin()[:, None, None], -east[:, None]
    kernel = (1 - (cos * north - sin * east).abs()).relu() * (-0.5 * (east**2 + north**2) / _SLIDE_CELLS**2).exp()
    peak, spectrum = scores.amax((1, 2), keepdim=True), torch.fft.rfft2(kernel)
    summed, weights = (
        torch.fft.irfft2(torch.fft.rfft2(each, (size, size)) * spectrum, (size, size))[:, :count, :count]
        for each in ((scores - peak).exp(), torch.ones_like(scores[:1]))
    )
    return (summed / weights).clamp_min(1e-6).log() + peak


def _loosest(covariances: Tensor) -> tuple[Tensor, Tensor]:
    """The direction (samples, 3) in which each position is least sure, and its sigma there."""
    east, cross, north = covariances[:, 0, 0], covariances[:, 0, 1], covariances[:, 1, 1]
    angle = 0.5 * torch.atan2(2 * cross, east - north)
    sigma_m = ((east + north) / 2 + ((east - north) / 2).hypot(cross)).sqrt()
    return torch.stack([angle.cos(), angle.sin(), torch.zeros_like(angle)], -1), sigma_m[:, None]


def _sigma_points(means: Tensor, covariances: Tensor) -> Tensor:
    """Three poses for each sample, along the line on which it is least sure. Random draws would add their noise."""
    direction, sigma_m = _loosest(covariances)
    return torch.stack([means - direction * sigma_m, means, means + direction * sigma_m], 1)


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

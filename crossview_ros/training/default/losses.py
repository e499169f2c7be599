"""What the default network learns: where a view was taken, or that it was taken somewhere else."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from crossview_ros.model.branch import CELL_CHANNELS, Picture
from crossview_ros.model.correlation import correlate
from crossview_ros.model.layout import CELL_M, TRAINING_RADIUS_M, YAW_STEPS
from crossview_ros.model.network import VIEW_TOKENS, GroundFeatures, MapFeatures, Network

MISMATCHED_SHARE = 0.2
REACH = round(TRAINING_RADIUS_M / CELL_M)
_YAW_STEP_RAD = math.tau / YAW_STEPS
_HALF_TURN = YAW_STEPS // 2
_CLOSE_YAWS = (-1, 0, 1, 2)
# One yaw drawn from each of these stands for the rest, so that the loss is that of a search over the full circle.
_OTHER_YAWS = ((-4, -3, -2, 3, 4, 5), range(6, 17), range(17, 28), range(28, _HALF_TURN - 4))
_YAW_SHARES = np.tile([1] * len(_CLOSE_YAWS) + [len(stratum) for stratum in _OTHER_YAWS], 2) / YAW_STEPS
_COVER_GAIN = 12.0  # from a channel of a unit vector to a logit
_COVER_WEIGHT = 8.0
_INFORMED = 24
_UNIFORM = 2 * _INFORMED


class Examples(NamedTuple):
    aerial: Picture
    ground: Picture
    movable: Tensor
    pose: Tensor  # (batch, 3), within TRAINING_RADIUS_M of the aerial picture's centre on each axis
    matched: Tensor
    cover: tuple[Tensor, ...]


class Luck(NamedTuple):
    """All that the loss leaves to chance, so that ASAM's two passes see the same."""

    dropout: Tensor  # (batch, 1, 16, 16) unit normals
    turns: Tensor  # (batch, yaws): from the true yaw, in yaw steps
    negatives: Tensor  # (batch, negatives, 4) uniform draws
    log_shares: Tensor  # (batch, yaws): how much of the circle each yaw stands for

    @staticmethod
    def draw(rngs: list[np.random.Generator], device: torch.device) -> Luck:
        def one(rng: np.random.Generator) -> tuple[np.ndarray, ...]:
            turns = np.r_[_CLOSE_YAWS, [rng.choice(stratum) for stratum in _OTHER_YAWS]] - rng.random()
            turns = np.r_[turns, turns + _HALF_TURN]
            dropout = rng.standard_normal((1, VIEW_TOKENS, VIEW_TOKENS))
            return dropout, turns, rng.random((_UNIFORM + _INFORMED, 4)), np.log(_YAW_SHARES)

        columns = zip(*map(one, rngs), strict=True)
        return Luck(
            *(torch.from_numpy(np.array(column, np.float32)).to(device, non_blocking=True) for column in columns)
        )


class Scored(NamedTuple):
    ground: GroundFeatures
    aerial: MapFeatures
    log_ratio: Tensor  # (batch, yaws, rows, columns), over ±TRAINING_RADIUS_M
    log_prior: Tensor  # of each cell: flat over position and the whole circle


def score(network: Network, examples: Examples, luck: Luck) -> Scored:
    aerial = network.encode_map(examples.aerial)
    ground = network.encode_ground(examples.ground, examples.movable, luck.dropout, aerial.tokens)
    margin = (aerial.cells.shape[-1] - ground.cells.shape[-1]) // 2 - REACH
    yaws_rad = examples.pose[:, 2:] + luck.turns.chunk(2, 1)[0] * _YAW_STEP_RAD
    log_ratio = correlate(ground.cells[:, None], aerial.cells[..., margin:-margin, margin:-margin], yaws_rad, 2)[:, 0]
    log_prior = luck.log_shares[..., None, None] - 2 * math.log(2 * REACH + 1)
    return Scored(ground, aerial, log_ratio, log_prior.expand_as(log_ratio))


def losses(network: Network, examples: Examples, luck: Luck) -> dict[str, Tensor]:
    scored = score(network, examples, luck)
    target = _target(examples.pose, luck.turns)
    found = {
        "region": region_loss(scored.log_ratio + scored.log_prior, target, examples.matched),
        "query": 0.5 * _query_loss(network, scored, target, examples, luck),
    }
    if examples.cover:
        found["aerial cover"] = _COVER_WEIGHT * _cover_loss(scored.aerial.cells, examples.cover[0])
        found["ground cover"] = _COVER_WEIGHT * _cover_loss(scored.ground.cells, examples.cover[1])
    return found


def region_loss(logits: Tensor, target: Tensor, matched: Tensor) -> Tensor:
    """Cross-entropy over the poses and one more class, "no match". That class makes the scores likelihood ratios."""
    nowhere = math.log(MISMATCHED_SHARE / (1 - MISMATCHED_SHARE))
    total = torch.nn.functional.pad(logits.flatten(1), (0, 1), value=nowhere).logsumexp(1)
    return (total - torch.where(matched, (logits * target).sum((1, 2, 3)), nowhere)).mean()


def _cover_loss(cells: Tensor, shares: Tensor) -> Tensor:
    """The first channels of both views say what covers the ground. A pose is one label, and this is thousands."""
    features = cells[:, : CELL_CHANNELS - 1]
    squared = features.square().sum(1, keepdim=True)
    logits = _COVER_GAIN * features[:, : shares.shape[1]] * (squared + 1e-12).rsqrt() - 1
    known = shares.isfinite() & (squared > 1e-9)
    each = torch.nn.functional.binary_cross_entropy_with_logits(logits, shares.nan_to_num(), reduction="none")
    return ((each * known).sum((1, 2, 3)) / known.sum((1, 2, 3)).clamp_min(1)).mean()


def _target(pose: Tensor, turns: Tensor) -> Tensor:
    """The true pose, shared among the eight cells around it so that their mean is exact."""
    steps = torch.arange(-REACH, REACH + 1, device=pose.device)
    across, down = ((1 - (steps - at[:, None] / CELL_M).abs()).relu() for at in (pose[:, 0], -pose[:, 1]))
    return (1 - turns.abs()).relu()[:, :, None, None] * down[:, None, :, None] * across[:, None, None, :]


def _query_loss(network: Network, scored: Scored, target: Tensor, examples: Examples, luck: Luck) -> Tensor:
    """Tell the true pose from negatives: two drawn uniformly for each one drawn from the region predictor."""
    uniform = scored.log_prior.flatten(1).exp()
    informed = (scored.log_ratio.detach() + scored.log_prior).flatten(1).softmax(1)
    draws = luck.negatives[..., 0].split([_UNIFORM, _INFORMED], 1)
    picked = [torch.searchsorted(p.cumsum(1), u.contiguous()) for p, u in zip((uniform, informed), draws, strict=True)]
    cells, side = torch.cat(picked, 1).clamp_max(uniform.shape[1] - 1), 2 * REACH + 1
    dx, dy, turn = (luck.negatives[..., 1:] - 0.5).unbind(-1)
    yaw_rad = examples.pose[:, 2:] + (luck.turns.gather(1, cells // side**2) + turn) * _YAW_STEP_RAD
    x_m, y_m = (cells % side - REACH + dx) * CELL_M, (REACH - cells // side % side + dy) * CELL_M
    poses = torch.cat([examples.pose[:, None], torch.stack([x_m, y_m, yaw_rad], -1)], 1)

    # Dividing by the density that the poses were drawn from makes the score a log-density of its own.
    density = (_UNIFORM + _INFORMED * informed / uniform).log()
    density = density.gather(1, torch.cat([target.flatten(1).argmax(1, keepdim=True), cells], 1))
    logits = network.score_poses(scored.ground, scored.aerial, poses) - density
    return (-logits.log_softmax(1)[:, 0] * examples.matched).mean()

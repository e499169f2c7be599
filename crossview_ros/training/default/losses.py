"""What the default network learns: where a view was taken, or that it was taken somewhere else."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from crossview_ros.model.branch import CELL_CHANNELS, Picture
from crossview_ros.model.correlation import correlate, halving
from crossview_ros.model.directions import HARMONICS
from crossview_ros.model.layout import CELL_M, FINE_M, FINE_PX, FINE_YAW_STEPS, TRAINING_RADIUS_M, YAW_STEPS
from crossview_ros.model.network import VIEW_TOKENS, GroundFeatures, MapFeatures, Network
from crossview_ros.model.ridges import RIDGE_HARMONICS

MISMATCHED_SHARE = 0.2
REACH = round(TRAINING_RADIUS_M / CELL_M)
_YAW_STEP_RAD = math.tau / YAW_STEPS
_HALF_TURN = YAW_STEPS // 2
_CLOSE_YAWS = (-1, 0, 1, 2)
# One yaw drawn from each of these stands for the rest, so that the loss is that of a search over the full circle.
_OTHER_YAWS = ((-4, -3, -2, 3, 4, 5), range(6, 17), range(17, 28), range(28, _HALF_TURN - 4))
_YAW_SHARES = np.tile([1] * len(_CLOSE_YAWS) + [len(stratum) for stratum in _OTHER_YAWS], 2) / YAW_STEPS
_FINE_YAWS = ((0,), (1,), (-3, -2, -1, 2, 3, 4), range(5, FINE_YAW_STEPS // 2 - 3))  # likewise, in the fine steps
_FINE_YAW_SHARES = np.tile([len(stratum) for stratum in _FINE_YAWS], 2) / FINE_YAW_STEPS
_COARSE_TRUST = 0.6  # beside the fine stage: on real views the coarse scores deserve less than on these
_UPRIGHT_WEIGHT = 2.0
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
    fine_turns: Tensor  # the same two for the fine stage
    fine_log_shares: Tensor

    @staticmethod
    def draw(rngs: list[np.random.Generator], device: torch.device) -> Luck:
        def one(rng: np.random.Generator) -> tuple[np.ndarray, ...]:
            turns = np.r_[_CLOSE_YAWS, [rng.choice(stratum) for stratum in _OTHER_YAWS]] - rng.random()
            turns = np.r_[turns, turns + _HALF_TURN]
            dropout = rng.standard_normal((1, VIEW_TOKENS, VIEW_TOKENS))
            negatives = rng.random((_UNIFORM + _INFORMED, 4))
            fine_turns = np.array([rng.choice(stratum) for stratum in _FINE_YAWS]) - rng.random()
            fine_turns = np.r_[fine_turns, fine_turns + FINE_YAW_STEPS // 2]
            return dropout, turns, negatives, np.log(_YAW_SHARES), fine_turns, np.log(_FINE_YAW_SHARES)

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
    yaws_rad = examples.pose[:, 2:] + luck.turns.chunk(2, 1)[0] * _YAW_STEP_RAD
    log_ratio = _correlated(ground.cells, aerial.cells, yaws_rad, REACH, HARMONICS)
    log_prior = luck.log_shares[..., None, None] - 2 * math.log(2 * REACH + 1)
    return Scored(ground, aerial, log_ratio, log_prior.expand_as(log_ratio))


def losses(network: Network, examples: Examples, luck: Luck) -> dict[str, Tensor]:
    scored = score(network, examples, luck)
    target = _target(examples.pose, luck.turns, CELL_M)
    found = {
        "region": region_loss(scored.log_ratio + scored.log_prior, target, examples.matched),
        "query": 0.5 * _query_loss(network, scored, target, examples, luck),
    }
    if network.architecture.fine_stage:
        found["fine"] = _fine_loss(scored.ground, scored.aerial, examples, luck)
    if examples.cover and scored.ground.upright is not None:
        found["upright"] = _UPRIGHT_WEIGHT * _upright_loss(scored.ground.upright, examples)
    if examples.cover:
        found["aerial cover"] = _COVER_WEIGHT * _cover_loss(scored.aerial.cells, examples.cover[0])
        found["ground cover"] = _COVER_WEIGHT * _cover_loss(scored.ground.cells, examples.cover[1])
    return found


def region_loss(logits: Tensor, target: Tensor, matched: Tensor) -> Tensor:
    """Cross-entropy over the poses and one more class, "no match". That class makes the scores likelihood ratios."""
    nowhere = math.log(MISMATCHED_SHARE / (1 - MISMATCHED_SHARE))
    total = torch.nn.functional.pad(logits.flatten(1), (0, 1), value=nowhere).logsumexp(1)
    return (total - torch.where(matched, (logits * target).sum((1, 2, 3)), nowhere)).mean()


def _correlated(ground: Tensor, aerial: Tensor, yaws_rad: Tensor, reach: int, harmonics: tuple[int, ...]) -> Tensor:
    """Scores within `reach` pixels of the centre, at these yaws and then at the opposite ones."""
    margin = (aerial.shape[-1] - ground.shape[-1]) // 2 - reach
    aerial = aerial[..., margin:-margin, margin:-margin]
    return correlate(ground[:, None], aerial, yaws_rad, 2, harmonics=harmonics)[:, 0]


def _fine_loss(ground: GroundFeatures, aerial: MapFeatures, examples: Examples, luck: Luck) -> Tensor:
    """The region loss of both stages together, which trains the fine one to add what the coarse one leaves open."""
    assert ground.ridges is not None and aerial.ridges is not None
    yaws_rad = examples.pose[:, 2:] + luck.fine_turns.chunk(2, 1)[0] * (math.tau / FINE_YAW_STEPS)
    with torch.no_grad(), torch.autocast(yaws_rad.device.type, enabled=False):
        halves = halving(2 * REACH + 1, False, yaws_rad.device)
        coarse = halves @ _correlated(ground.cells, aerial.cells, yaws_rad, REACH, HARMONICS) @ halves.T
    log_ratio = _COARSE_TRUST * coarse + _correlated(ground.ridges, aerial.ridges, yaws_rad, 2 * REACH, RIDGE_HARMONICS)
    log_prior = luck.fine_log_shares[..., None, None] - 2 * math.log(len(halves))
    return region_loss(log_ratio + log_prior, _target(examples.pose, luck.fine_turns, FINE_M), examples.matched)


def _upright_loss(logits: Tensor, examples: Examples) -> Tensor:
    seen, upright = (
        torch.nn.functional.avg_pool2d(mask.float(), FINE_PX) for mask in (examples.ground.known, examples.cover[2])
    )
    each = torch.nn.functional.binary_cross_entropy_with_logits(logits, upright, reduction="none")
    return ((each * seen).sum((1, 2, 3)) / seen.sum((1, 2, 3)).clamp_min(1)).mean()


def _cover_loss(cells: Tensor, shares: Tensor) -> Tensor:
    """The first channels of both views say what covers the ground. A pose is one label, and this is thousands."""
    features = cells[:, : CELL_CHANNELS - 1]
    squared = features.square().sum(1, keepdim=True)
    logits = _COVER_GAIN * features[:, : shares.shape[1]] * (squared + 1e-12).rsqrt() - 1
    known = shares.isfinite() & (squared > 1e-9)
    each = torch.nn.functional.binary_cross_entropy_with_logits(logits, shares.nan_to_num(), reduction="none")
    return ((each * known).sum((1, 2, 3)) / known.sum((1, 2, 3)).clamp_min(1)).mean()


def _target(pose: Tensor, turns: Tensor, cell_m: float) -> Tensor:
    """The true pose, shared among the eight cells around it so that their mean is exact."""
    reach = round(TRAINING_RADIUS_M / cell_m)
    steps = torch.arange(-reach, reach + 1, device=pose.device)
    across, down = ((1 - (steps - at[:, None] / cell_m).abs()).relu() for at in (pose[:, 0], -pose[:, 1]))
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

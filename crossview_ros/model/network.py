"""The default network: two views in, features out whose products are log-likelihood ratios of poses."""

from __future__ import annotations

import copy
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from crossview_ros.model import encoder
from crossview_ros.model.attention import Attention, sinusoid
from crossview_ros.model.branch import CELL_CHANNELS, WIDTH, Branch, Picture, as_raster
from crossview_ros.model.correlation import compare_points
from crossview_ros.model.dropout import keep_mask
from crossview_ros.model.layout import (
    BLOCK_PX,
    CELL_PX,
    FINE_M,
    FINE_PX,
    PIXEL_M,
    TOKEN_M,
    TOKEN_PX,
    VIEW_PX,
    VIEW_RADIUS_M,
)
from crossview_ros.model.pose_query import PoseQuery
from crossview_ros.model.ridges import RidgeStage

VIEW_TOKENS = VIEW_PX // TOKEN_PX
COVERAGE_CHANNEL = CELL_CHANNELS - 1  # of a map's cells: the share of each that has imagery
_POINTS = 1024  # the most telling places of a view, on which poses are refined
_BASE_PRIOR = 0.085  # drops 7% of the tokens, so that samples differ even where nothing moves
_POSITION_BASE = 60.0  # wavelengths from 6 tokens to the size of a wide search


@dataclass(frozen=True)
class Architecture:
    taps: tuple[int, ...] = (2, 4, 6)  # the encoder's layers that are read; it stops at the last
    layers: int = 2
    cross_attention: bool = True
    dropout: bool = True
    fine_stage: bool = False  # weights of format 1 do not name it, and have none


class MapFeatures(NamedTuple):
    """North-up rasters of the same square, zero where there is no imagery."""

    tokens: Tensor
    cells: Tensor
    fine: Tensor
    ridges: Tensor | None = None  # the fine stage's


class GroundFeatures(NamedTuple):
    """One row for each dropout sample of each view."""

    cells: Tensor  # (rows, channels, 56, 56); the last channels are line directions
    points_m: Tensor  # (rows, points, 2), in the base frame
    descriptors: Tensor  # (rows, channels, points)
    summary: Tensor  # (rows, width)
    ridges: Tensor | None = None  # (views, channels, 112, 112): the fine stage's, which a view's samples share
    upright: Tensor | None = None  # (views, 1, 112, 112): the logit that something stands there


class Network(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        self.ground = Branch(len(architecture.taps) * encoder.WIDTH)
        self.aerial = copy.deepcopy(self.ground)  # alike at first, so that like places correlate from the first step
        # The encoder's tokens give away their own position; these learn to cancel that.
        self.ground_places = nn.Parameter(torch.zeros(VIEW_TOKENS**2, WIDTH))
        self.aerial_places = nn.Parameter(torch.zeros((BLOCK_PX // TOKEN_PX) ** 2, WIDTH))
        self.aerial_attention = nn.ModuleList(Attention(WIDTH, 4, 2 * WIDTH) for _ in range(architecture.layers))
        self.self_attention = nn.ModuleList(Attention(WIDTH, 4, 2 * WIDTH) for _ in range(architecture.layers))
        crossings = architecture.layers * architecture.cross_attention
        self.cross_attention = nn.ModuleList(Attention(WIDTH, 4) for _ in range(crossings))
        self.pose_query = PoseQuery(WIDTH)
        self.log_scales = nn.Parameter(torch.full((2,), 0.05))
        self.ridge_stage = RidgeStage() if architecture.fine_stage else None
        self.register_load_state_dict_pre_hook(Network._follow_checkpoint)

    def _follow_checkpoint(self, state: dict[str, Tensor], prefix: str, *_: object) -> None:
        """A run that began without a fine stage goes on without one."""
        if not any(name.startswith(f"{prefix}ridge_stage.") for name in state):
            self.architecture, self.ridge_stage = replace(self.architecture, fine_stage=False), None

    def encode_map(self, picture: Picture) -> MapFeatures:
        """One block of imagery. Nothing in it depends on the ground view, so it can be cached."""
        tokens, detail = self.aerial.encode(picture)
        tokens, positions = tokens + self.aerial_places, _positions(tokens)
        for layer in self.aerial_attention:
            tokens = layer(tokens, positions)
        (cells, fine, lines), context = self.aerial.decode(tokens, detail)
        # The constant channel meets the ground view's offset: no imagery then scores exactly 0.
        cells = torch.cat([_unit(cells[:, :-2]), torch.ones_like(lines[:, :1]), lines], 1)
        known = picture.known.float()
        return MapFeatures(
            as_raster(tokens) * F.avg_pool2d(known, TOKEN_PX).to(tokens.dtype),
            cells * F.avg_pool2d(known, CELL_PX),
            _unit(fine[:, :-1]) * F.avg_pool2d(known, FINE_PX),
            self.ridge_stage.encode_map(picture, context) if self.ridge_stage else None,
        )

    def encode_ground(self, picture: Picture, movable: Tensor, normal: Tensor, map_tokens: Tensor) -> GroundFeatures:
        """Views with their dropout samples, which share everything up to the attention.

        `movable` is the prior (batch, 1, 224, 224), and `normal` holds unit draws (batch × samples, 1, 16, 16). With
        several samples the batch is one.
        """
        known = picture.known.float()
        seen = F.avg_pool2d(known, TOKEN_PX)
        prior = (F.avg_pool2d(movable * known, TOKEN_PX) / seen.clamp_min(1e-3)).clamp_min(_BASE_PRIOR)
        keep = keep_mask(prior * self.architecture.dropout, normal).float()

        tokens, detail = self.ground.encode(picture)
        tokens = (tokens + self.ground_places) * (keep * (seen > 0)).flatten(1)[..., None].to(tokens.dtype)
        others = F.avg_pool2d(map_tokens, 2).flatten(2).transpose(1, 2)
        positions, other_positions = _positions(tokens), _positions(others)
        for index, layer in enumerate(self.self_attention):
            tokens = layer(tokens, positions)
            if self.cross_attention:
                tokens = self.cross_attention[index](tokens, positions, others, other_positions)
        (cells, fine, lines), context = self.ground.decode(tokens, detail)
        cell_scale, fine_scale = (4 * self.log_scales.float()).exp()

        trust = _trust(cells, known, keep)
        cells = torch.cat([_unit(cells[:, :-2]), 0.1 * cells[:, -2:-1].float(), lines], 1)
        cells = cells * (cell_scale * trust * (trust.sum((2, 3), keepdim=True) + 1).rsqrt())
        trust, chosen = _trust(fine, known, keep).flatten(2).topk(_POINTS, sorted=False)
        descriptors = _unit(fine[:, :-1].flatten(2).expand(len(chosen), -1, -1).take_along_dim(chosen, 2))
        descriptors = descriptors * (fine_scale * trust * (trust.sum(2, keepdim=True) + 1).rsqrt())
        side = fine.shape[-1]
        column, row = (at.float() - (side - 1) / 2 for at in (chosen[:, 0] % side, chosen[:, 0] // side))
        points_m = torch.stack([column, -row], -1) * FINE_M
        ridges = self.ridge_stage.encode_ground(picture, context) if self.ridge_stage else ()
        return GroundFeatures(cells, points_m, descriptors, tokens.mean(1), *ridges)

    def score_poses(
        self, ground: GroundFeatures, aerial: MapFeatures, poses: Tensor, shift_m: Tensor | float = 0.0
    ) -> Tensor:
        """The pose-queryable predictor: scores (rows, poses) of poses (rows, poses, 3), differentiable in the pose.

        Poses are from the centre of the fine features, which lies `shift_m` from that of the tokens.
        """
        rows, middle = len(poses), (aerial.tokens.shape[-1] - 1) / 2
        east, north = ((poses[..., :2] + shift_m) / TOKEN_M).unbind(-1)
        uv = torch.stack([middle + east, middle - north], -1)
        queried = self.pose_query(aerial.tokens.expand(rows, -1, -1, -1), ground.summary, uv, poses[..., 2])
        return queried + compare_points(
            ground.points_m, ground.descriptors, aerial.fine.expand(rows, -1, -1, -1), poses
        )


def map_picture(frozen: encoder.Encoder, rgb: Tensor, imaged: Tensor) -> Picture:
    return Picture(rgb, imaged, imaged.float(), frozen(rgb, imaged))


def ground_picture(frozen: encoder.Encoder, rgb: Tensor, range_m: Tensor) -> Picture:
    """Only the disc inside the view counts, as it is the same at every yaw."""
    steps_m = (torch.arange(VIEW_PX, device=rgb.device) - (VIEW_PX - 1) / 2) * PIXEL_M
    known = (range_m < 1e3) & (steps_m**2 + steps_m[:, None] ** 2 < VIEW_RADIUS_M**2)
    return Picture(rgb, known, 1 - range_m.clamp_max(25) / 12.5, frozen(rgb, known))


def _positions(tokens: Tensor) -> Tensor:
    side = round(tokens.shape[1] ** 0.5)
    return sinusoid(side, side, WIDTH, tokens.device, _POSITION_BASE)


def _unit(features: Tensor) -> Tensor:
    features = features.float()
    return features * (features.square().sum(1, keepdim=True) + 1e-2).rsqrt()


def _trust(features: Tensor, known: Tensor, keep: Tensor) -> Tensor:
    size = features.shape[2:]
    seen = F.avg_pool2d(known, known.shape[-1] // size[0])
    # Bounded, or early training finds that trusting nothing is the quickest way down, and never recovers.
    trust = (4 * (features[:, -1:].float() / 4).tanh()).sigmoid()
    return trust * seen * F.interpolate(keep, size, mode="nearest-exact")

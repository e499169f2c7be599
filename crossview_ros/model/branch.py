"""What each view has of its own: from pixels and encoder tokens to tokens, and from tokens to dense features."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from crossview_ros.model.attention import CompositeGate
from crossview_ros.model.directions import HARMONICS, line_directions
from crossview_ros.model.layout import CELL_PX

WIDTH = 128
CELL_CHANNELS = 20
FINE_CHANNELS = 12
FINE_WIDTH = 16
_CELL_WIDTH = 64


class Picture(NamedTuple):
    """Either view, in ground metres."""

    rgb: Tensor  # (batch, 3, h, w), from 0 to 1
    known: Tensor  # (batch, 1, h, w) bool
    nearness: Tensor  # (batch, 1, h, w): 1 for the map, and falling with the range that the ground was seen from
    patches: Tensor  # (batch, tokens, channels), from the encoder


class Detail(NamedTuple):
    """What a token is too coarse to hold: markings, kerbs and edges."""

    cells: Tensor
    fine: Tensor
    lines: Tensor


class _Residual(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.body = nn.Sequential(nn.Conv2d(width, hidden, 3, padding=1), nn.ReLU(), nn.Conv2d(hidden, width, 1))

    def forward(self, raster: Tensor) -> Tensor:
        return raster + self.body(_per_pixel(self.norm, raster))


class Branch(nn.Module):
    def __init__(self, patch_channels: int) -> None:
        super().__init__()
        self.to_fine = nn.Sequential(
            nn.Conv2d(8, 32, 4, 2, 1), nn.ReLU(), nn.Conv2d(32, FINE_WIDTH, 3, padding=1), nn.ReLU()
        )
        self.to_cells = nn.Sequential(
            nn.Conv2d(FINE_WIDTH, _CELL_WIDTH, 4, 2, 1), _Residual(_CELL_WIDTH, 64), _Residual(_CELL_WIDTH, 64)
        )
        self.from_patches = nn.Sequential(nn.Linear(patch_channels, 2 * WIDTH), nn.GELU(), nn.Linear(2 * WIDTH, WIDTH))
        self.from_cells = nn.Linear(_CELL_WIDTH, WIDTH)
        self.gate = CompositeGate(WIDTH)
        self.from_tokens = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, _CELL_WIDTH))
        self.mix = _Residual(_CELL_WIDTH, 64)
        self.norm = nn.LayerNorm(_CELL_WIDTH)
        # Each head has one channel more than its features: the ground view's trust in each place.
        self.cell_head = nn.Conv2d(_CELL_WIDTH, CELL_CHANNELS + 1 + len(HARMONICS) + FINE_WIDTH, 1)
        self.fine_head = nn.Conv2d(FINE_WIDTH, FINE_CHANNELS + 1, 3, padding=1)
        for layer in (*self.to_fine, self.to_cells[0]):
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight)

    def encode(self, picture: Picture) -> tuple[Tensor, Detail]:
        """Gated tokens (batch, tokens, WIDTH), and the detail."""
        dtype = self.cell_head.weight.dtype
        fine = self.to_fine(_pixels(picture).to(dtype, memory_format=torch.channels_last))
        cells = self.to_cells(fine)
        side = round(picture.patches.shape[1] ** 0.5)
        pooled = _resized(F.avg_pool2d(cells, 2), side).flatten(2).transpose(1, 2)
        tokens = self.from_patches(picture.patches.to(dtype)) + self.from_cells(pooled)
        detail = Detail(cells, fine, line_directions(picture.rgb, picture.known))
        return 4 * self.gate(tokens), detail  # the two gates start at a half each

    def decode(self, tokens: Tensor, detail: Detail) -> tuple[Detail, Tensor]:
        """Unnormalised features for correlation and for refinement, each with a last channel of trust, and the
        context that the fine stage weighs its lines by.

        The lines come back weighted: a kerb's direction counts, and a shadow's does not.
        """
        spread = as_raster(self.from_tokens(tokens))
        mixed = _per_pixel(self.norm, self.mix(_resized(spread, detail.cells.shape[-1]) + detail.cells))
        cells, gates, hint = self.cell_head(mixed).split([CELL_CHANNELS + 1, len(HARMONICS), FINE_WIDTH], 1)
        # Dropout samples of one view share the fine features, which are four times as many.
        hint = hint.unflatten(0, (len(detail.fine), -1)).mean(1).contiguous(memory_format=torch.channels_last)
        context = (_resized(hint, detail.fine.shape[-1]) + detail.fine).relu()
        lines = (2 * (gates.float() - 1).sigmoid()[:, :, None] * detail.lines).flatten(1, 2)
        return Detail(cells, self.fine_head(context), lines), context


def as_raster(tokens: Tensor) -> Tensor:
    """A square grid of tokens as (batch, width, side, side)."""
    side = round(tokens.shape[1] ** 0.5)
    return tokens.unflatten(1, (side, side)).permute(0, 3, 1, 2)


def _per_pixel(layer: nn.Module, raster: Tensor) -> Tensor:
    with torch.autocast(raster.device.type, enabled=False):
        weight, bias = (each.to(raster.dtype) for each in layer.parameters())
        return F.layer_norm(raster.permute(0, 2, 3, 1), weight.shape, weight, bias).permute(0, 3, 1, 2)


def _resized(raster: Tensor, side: int) -> Tensor:
    with torch.autocast(raster.device.type, enabled=False):  # which would do it in 32 bits
        return F.interpolate(raster, (side, side), mode="bilinear")


def _pixels(picture: Picture) -> Tensor:
    """Colour, and its contrast with the surrounding few metres, which exposure and shade leave alone."""
    known = picture.known.float()
    log_rgb = (picture.rgb + 0.04).log() * known
    sums = F.avg_pool2d(F.avg_pool2d(torch.cat([log_rgb, known], 1), 2 * CELL_PX), 3, 1, 1)
    local = F.interpolate(sums, known.shape[2:], mode="bilinear")
    contrast = 3 * (log_rgb - local[:, :3] / local[:, 3:].clamp_min(1e-3))
    return torch.cat([3 * (picture.rgb - 0.45), contrast, picture.nearness, known], 1) * known

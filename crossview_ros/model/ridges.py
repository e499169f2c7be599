"""The fine stage's features: paint, kerbs, rails and paving edges, found by oriented filters and weighted by a CNN.

The filters are fixed, and work on log colour, so shade leaves their answer alone. The CNN can only scale that answer:
where there is no thin structure, the features are zero whatever it has learned. Paint is not even scaled,
except where something stands up: gates that were learned in simulation shut real paint out.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from crossview_ros.model.branch import FINE_WIDTH, Picture
from crossview_ros.model.layout import FINE_PX

# Paint and other lines each have an offset, and then a pair: the cosine and sine of twice the line's direction.
RIDGE_HARMONICS = (2, 2)
PAINT = slice(2, 4)
_KINDS = 4  # bright ridges, which are paint; dark ridges, steps of brightness and steps of greenness
_DIRECTIONS = 8
_TAPS = 9
_ALONG_PX, _ACROSS_PX, _FLANK_PX = 2.6, 0.65, 2.0  # the filters' sigmas, and how far aside a ridge's flanks are read
_OPENING_PX = 2  # a line must also be found this far along it, both ways
_FAINT = 0.03  # a contrast of log colour below which a line is noise
_SURROUND_CELLS = 2.5  # the sigma of the local mean that is taken out
_PAINT_SCALE, _PAINT_SOFTENING = 7.0, 3.0  # calibration fits the weight of paint


class Ridges(NamedTuple):
    features: Tensor  # (batch, 6, h / 2, w / 2)
    upright: Tensor  # (batch, 1, h / 2, w / 2): the logit that a ground view shows something standing there


class RidgeStage(nn.Module):
    """The product of the two views' features, summed over the view, adds to the coarse log-likelihood ratio."""

    def __init__(self) -> None:
        super().__init__()
        self.ground, self.aerial = _Weighting(), _Weighting()
        # The other lines' scale and softening, and the offsets of paint and of other lines.
        self.log_scales = nn.Parameter(torch.tensor([3.0, 10.0, 0.01, 0.01]).log() / 4)

    def encode_map(self, picture: Picture, context: Tensor) -> Tensor:
        paint, others, inside, _ = self.aerial(picture, context)
        return torch.cat([inside, inside, paint, others], 1)

    def encode_ground(self, picture: Picture, context: Tensor) -> Ridges:
        paint, others, inside, upright = self.ground(picture, context)
        flat = (-upright).sigmoid()
        scale, softening, paint_offset, offset = (4 * self.log_scales.float()).exp()
        paint = _PAINT_SCALE * _normalised(paint * flat.detach(), inside, _PAINT_SOFTENING)
        others = scale * _normalised(others * flat, inside, softening)
        # The more a view has to say, the higher it scores somewhere by chance. The offsets pay for that.
        offsets = -paint_offset * paint.square().sum(1, keepdim=True), -offset * others.square().sum(1, keepdim=True)
        return Ridges(torch.cat([*offsets, paint, others], 1), upright)


def weighted(features: Tensor, weights: Tensor) -> Tensor:
    """A view's features, with paint and the other lines scaled by the two `weights`."""
    return features * torch.cat([weights, weights[:, None].expand(2, 2).flatten()])[:, None, None]


def split_lane_paint(features: Tensor) -> tuple[Tensor, Tensor]:
    """A view's lines (batch, 4, h, w) where paint runs the robot's way, and its features without those.

    The edges of paint are found as other lines too, so they go with it.
    """
    paint = features[:, PAINT]
    ahead, total = _blurred(torch.stack([paint[:, 0].relu().square(), paint.square().sum(1)], 1)).split(1, 1)
    # The local mean was taken out, so each dash has a negative halo, which would give its place away.
    lanes = features[:, PAINT.start :] * F.max_pool2d((ahead > total / 2).float(), (7, 15), 1, (3, 7))
    return lanes, features - F.pad(lanes, (0, 0, 0, 0, PAINT.start, 0))


class _Weighting(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        last = nn.Conv2d(16, _KINDS, 1)  # standing up, and a gate for each kind but paint
        nn.init.zeros_(last.weight)
        self.gates = nn.Sequential(nn.Conv2d(FINE_WIDTH + 2 * _KINDS, 16, 3, padding=1), nn.ReLU(), last)

    def forward(self, picture: Picture, context: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The pairs of paint and of other lines, where they are defined, and the logit of standing up."""
        with torch.no_grad(), torch.autocast(context.device.type, enabled=False):
            inside = (F.avg_pool2d(F.avg_pool2d(picture.known.float(), FINE_PX), 5, 1, 2) > 0.97).float()
            cos, sin = (part * inside for part in thin_structure(picture.rgb))
            ray_cos, ray_sin = _ray_directions(picture.nearness)
            # What stands up is drawn out along the rays of the camera.
            cues = 3 * torch.cat([(cos.square() + sin.square()).sqrt(), cos * ray_cos + sin * ray_sin], 1)
        logits = self.gates(torch.cat([context, cues.to(context.dtype, memory_format=torch.channels_last)], 1))
        logits = logits.to(torch.float32, memory_format=torch.contiguous_format)
        gates = 2 * logits[:, 1:].sigmoid()
        others = torch.stack([(gates * part[:, 1:]).sum(1) for part in (cos, sin)], 1)
        return torch.stack([cos[:, 0], sin[:, 0]], 1), others, inside, 3 * logits[:, :1] - 1


def thin_structure(rgb: Tensor) -> tuple[Tensor, Tensor]:
    """For each kind of line, the cosine and sine (batch, kinds, h / 2, w / 2) of twice its direction.

    Their length is about the square root of its contrast. A ridge must stand out from both flanks, so the edge of a
    shadow is none. Every line must go on for about 2 m, which sun flecks do not.
    """
    angles = torch.arange(_DIRECTIONS, device=rgb.device) * (math.pi / _DIRECTIONS)
    centre, left, right = (_bar(angles, aside_px) for aside_px in (0, _FLANK_PX, -_FLANK_PX))
    red, green, blue = F.pad(rgb + 0.04, [_TAPS // 2 + _OPENING_PX] * 4, "replicate").contiguous().split(1, 1)
    grey, greenness = (red + green + 0.5 * blue).log(), (green / (0.7 * red + 0.3 * blue)).log()
    ridges, steps = F.conv2d(grey, torch.cat([centre - (left + right) / 2, (left - right) / 2])).chunk(2, 1)
    verges = F.conv2d(greenness, left - right)
    rows, columns = rgb.shape[2:]
    cos, sin = (rgb.new_zeros(len(rgb), _KINDS, rows, columns) for _ in range(2))
    for index in range(_DIRECTIONS):
        ridge, step, angle = ridges[:, index], steps[:, index].abs(), index * math.pi / _DIRECTIONS
        found = torch.stack([ridge - step, -ridge - step, 0.3 * step, 0.3 * verges[:, index].abs()], 1)
        down, across = -round(_OPENING_PX * math.sin(angle)), round(_OPENING_PX * math.cos(angle))
        behind, here, ahead = (
            found.narrow(2, _OPENING_PX + way * down, rows).narrow(3, _OPENING_PX + way * across, columns)
            for way in (-1, 0, 1)
        )
        opened = torch.minimum(torch.minimum(behind, ahead), here).relu_()
        cos.add_(opened, alpha=math.cos(2 * angle))
        sin.add_(opened, alpha=math.sin(2 * angle))
    taps = 2.5 - (torch.arange(4, device=rgb.device) - 1.5).abs()  # 1, 2, 2, 1: halving with little aliasing
    kernel = (taps * taps[:, None] / 36).expand(_KINDS, 1, -1, -1)
    cos, sin = (F.conv2d(part, kernel, stride=FINE_PX, padding=1, groups=_KINDS) for part in (cos, sin))
    compression = (cos.square() + sin.square() + _FAINT**2).rsqrt().sqrt()
    return cos * compression, sin * compression


def _normalised(pair: Tensor, inside: Tensor, softening: Tensor | float) -> Tensor:
    """Of length 1 if its energy is well over `softening`. Its local mean is taken out, as the coarse stage has that."""
    surround = _blurred(torch.cat([pair, inside], 1))
    pair = (pair - surround[:, :-1] / surround[:, -1:].clamp_min(1e-3)) * inside
    return pair * (pair.square().sum((1, 2, 3), keepdim=True) + softening).rsqrt()


def _bar(angles: Tensor, aside_px: float) -> Tensor:
    """Kernels (angles, 1, taps, taps) that average along a short line, this far to the left of their centre."""
    east = torch.arange(_TAPS, device=angles.device) - _TAPS // 2
    north, cos, sin = -east[:, None], angles.cos().view(-1, 1, 1, 1), angles.sin().view(-1, 1, 1, 1)
    along, across = cos * east + sin * north, cos * north - sin * east
    weights = (-0.5 * ((along / _ALONG_PX) ** 2 + ((across - aside_px) / _ACROSS_PX) ** 2)).exp() * (along.abs() < 4.5)
    return weights / weights.sum((2, 3), keepdim=True)


def _ray_directions(nearness: Tensor) -> tuple[Tensor, Tensor]:
    """The cosine and sine of twice the direction in which each place was seen. Both are zero in a map."""
    padded = F.pad(F.avg_pool2d(nearness, FINE_PX), (1, 1, 1, 1), "replicate")
    east, north = padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2], padded[..., :-2, 1:-1] - padded[..., 2:, 1:-1]
    squared = east.square() + north.square() + 1e-5
    return (east.square() - north.square()) / squared, 2 * east * north / squared


def _blurred(raster: Tensor) -> Tensor:
    with torch.autocast(raster.device.type, enabled=False):
        steps = torch.arange(raster.shape[-1], device=raster.device)
        bell = (-0.5 * ((steps - steps[:, None]) / _SURROUND_CELLS) ** 2).clamp_min(-30).exp()
        return bell @ raster @ bell / (math.tau * _SURROUND_CELLS**2)

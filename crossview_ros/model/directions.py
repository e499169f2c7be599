"""Which way the lines in each cell run. Learned features say what lies where, and that fixes a yaw only loosely."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional as F

# A line at the angle θ is coded as the cosine and sine of these multiples of θ, which a quarter turn leaves alone.
HARMONICS = (4, 8, 8)
_TAPS = 6
_SIGMA_PX = 1.1
_FAINT = 0.01  # a gradient of log colour, per pixel, below which an edge is noise


def line_directions(rgb: Tensor, known: Tensor) -> Tensor:
    """Pairs (batch, HARMONICS, 2, h / 4, w / 4), of length 1 where all edges nearby are parallel.

    The first two look at the few metres around a cell, and the last at a road's width.
    """
    with torch.autocast(rgb.device.type, enabled=False):
        taps = torch.arange(_TAPS, device=rgb.device) - (_TAPS - 1) / 2
        bell = (-0.5 * (taps / _SIGMA_PX) ** 2).softmax(0)
        slope = taps * bell / _SIGMA_PX**2
        kernels = torch.stack([bell[:, None] * slope, -slope[:, None] * bell])[:, None]
        gradients = F.conv2d((rgb + 0.04).log().flatten(0, 1)[:, None], kernels, stride=2, padding=2)
        east, north = gradients.unflatten(0, (len(rgb), 3)).unbind(2)
        xx, xy, yy = ((first * second).mean(1) for first, second in ((east, east), (east, north), (north, north)))
        inside = F.avg_pool2d(known.float(), _TAPS, 2, 2) > 0.99
        # The structure tensor, weighted so that one harsh shadow does not drown the markings.
        tensor = torch.stack([xx - yy, 2 * xy, xx + yy], 1) * (inside * (xx + yy + _FAINT**2).rsqrt()[:, None])
        near = _blurred(F.avg_pool2d(tensor, 2), 3)
        fourths = [_doubled(each[:, :2] / (each[:, 2:] + _FAINT / 3)) for each in (near, _blurred(near, 7))]
        eighths = (_doubled(each) * (each.square().sum(1, keepdim=True) + 1e-6).rsqrt() for each in fourths)
        return torch.stack([fourths[0], *eighths], 1)


def _blurred(raster: Tensor, width: int) -> Tensor:
    return F.avg_pool2d(F.avg_pool2d(raster, width, 1, width // 2), width, 1, width // 2)


def _doubled(pair: Tensor) -> Tensor:
    """The complex square: twice the angle."""
    cos, sin = pair.unbind(1)
    return torch.stack([cos * cos - sin * sin, 2 * cos * sin], 1)

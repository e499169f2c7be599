"""Laying ground features on map features. Poses are metres east and north of the map raster's centre, and yaw."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional as F

from crossview_ros.model.layout import FINE_M

_YAWS_AT_ONCE = {"cpu": 1, "cuda": 32}  # one yaw stays in a CPU's cache


def correlate(ground: Tensor, aerial: Tensor, yaws_rad: Tensor, sectors: int = 1) -> Tensor:
    """The score of every shift at every yaw.

    `ground` is (batch, samples, channels, n, n), `aerial` is (batch, channels, m, m) and `yaws_rad` is (batch, yaws).
    The result is (batch, samples, yaws, m − n + 1, m − n + 1). With `sectors` of 2 or 4, the yaws are repeated in each
    further half or quarter of the circle. Those come cheap: turning the map instead needs no interpolation.
    """
    samples, size = ground.shape[1], ground.shape[-1]
    shifts, padded = aerial.shape[-1] - size + 1, [-(-aerial.shape[-1] // 8) * 8] * 2
    quarters = range(0, 4, 4 // sectors)
    turned_maps = (aerial.float().rot90(-quarter, (2, 3)) for quarter in quarters)
    spectra = [torch.fft.rfft2(each, padded).conj().resolve_conj()[:, None, :, None] for each in turned_maps]
    table = ground.flatten(1, 2).permute(0, 2, 3, 1).flatten(0, 2).float().contiguous()
    pixels, weights = (each.split(_YAWS_AT_ONCE[ground.device.type], 1) for each in _turning(yaws_rad, size))
    products: list[list[Tensor]] = [[] for _ in spectra]
    for pixel, weight in zip(pixels, weights, strict=True):
        # As grid_sample would, which on a CPU takes six times as long.
        turned = F.embedding_bag(pixel.flatten(0, 3), table, per_sample_weights=weight.flatten(0, 3), mode="sum")
        turned = turned.view(*pixel.shape[:4], samples, -1).permute(0, 4, 5, 1, 2, 3)
        turned = torch.fft.rfft2(turned, padded)
        for found, spectrum in zip(products, spectra, strict=True):
            found.append((turned * spectrum).sum(2))
    scores = (torch.fft.irfft2(torch.cat(found, 2).conj(), padded)[..., :shifts, :shifts] for found in products)
    return torch.cat([each.rot90(quarter, (3, 4)) for each, quarter in zip(scores, quarters, strict=True)], 2)


def _turning(yaws_rad: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """Which four pixels of the batch each turned pixel blends, and their weights: (batch, yaws, n, n, 4)."""
    middle = (size - 1) / 2
    right = torch.arange(size, device=yaws_rad.device) - middle
    cos, sin, down = yaws_rad.cos()[..., None, None], yaws_rad.sin()[..., None, None], right[:, None]
    u, v = middle + cos * right - sin * down, middle + sin * right + cos * down
    left, top = u.floor().clamp(0, size - 2), v.floor().clamp(0, size - 2)
    across, along = ([(1 - (part - side).abs()).relu() for side in (0, 1)] for part in (u - left, v - top))
    first = (top * size + left).int() + size**2 * torch.arange(len(u), device=u.device).int().view(-1, 1, 1, 1)
    pixels = torch.stack([first, first + 1, first + size, first + size + 1], -1)
    return pixels, torch.stack([row * column for row in along for column in across], -1)


def compare_points(points_m: Tensor, descriptors: Tensor, aerial: Tensor, poses: Tensor) -> Tensor:
    """The score (batch, poses) of ground points (batch, points, 2) with descriptors (batch, channels, points)."""
    x, y, yaw_rad = poses[..., None].unbind(2)
    ahead, left = points_m[:, None].unbind(-1)
    cos, sin = yaw_rad.cos(), yaw_rad.sin()
    grid = torch.stack([x + cos * ahead - sin * left, -(y + sin * ahead + cos * left)], -1)
    found = F.grid_sample(aerial.float(), grid / (aerial.shape[-1] * FINE_M / 2), align_corners=False)
    return (found * descriptors[:, :, None]).sum((1, 3))

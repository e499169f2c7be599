"""Laying ground features on map features. Poses are metres east and north of the map raster's centre, and yaw."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional as F

from crossview_ros.model.layout import FINE_M

_YAWS_AT_ONCE = {"cpu": 1, "cuda": 16}  # one yaw stays in a CPU's cache


def correlate(ground: Tensor, aerial: Tensor, yaws_rad: Tensor, quarters: int = 1) -> Tensor:
    """The score of every shift at every yaw.

    `ground` is (batch, samples, channels, n, n), `aerial` is (batch, channels, m, m) and `yaws_rad` is (batch, yaws).
    The result is (batch, samples, yaws, m − n + 1, m − n + 1). With `quarters` of 4, the yaws are followed by the
    same one, two and three quarter turns on. Those come cheap: turning the map instead needs no interpolation.
    """
    samples, size = ground.shape[1], ground.shape[-1]
    shifts, padded = aerial.shape[-1] - size + 1, [-(-aerial.shape[-1] // 8) * 8] * 2
    turned_maps = (aerial.float().rot90(-quarter, (2, 3)) for quarter in range(quarters))
    spectra = [torch.fft.rfft2(each, padded).conj().resolve_conj()[:, None, :, None] for each in turned_maps]
    steps = (2 * torch.arange(size, device=ground.device) + 1) / size - 1
    right, down = steps, steps[:, None]
    ground = ground.flatten(1, 2).float().contiguous()
    parts: list[list[Tensor]] = [[] for _ in spectra]
    for yaws in yaws_rad.split(_YAWS_AT_ONCE[ground.device.type], 1):
        cos, sin = yaws.cos()[..., None, None], yaws.sin()[..., None, None]
        grid = torch.stack([cos * right - sin * down, sin * right + cos * down], -1).flatten(1, 2)
        turned = F.grid_sample(ground, grid, align_corners=False)
        turned = torch.fft.rfft2(turned.unflatten(2, (-1, size)).unflatten(1, (samples, -1)), padded)
        for quarter, spectrum in enumerate(spectra):
            scores = torch.fft.irfft2((turned * spectrum).sum(2).conj(), padded)[..., :shifts, :shifts]
            parts[quarter].append(scores.rot90(quarter, (3, 4)))
    return torch.cat([scores for quarter in parts for scores in quarter], 2)


def compare_points(points_m: Tensor, descriptors: Tensor, aerial: Tensor, poses: Tensor) -> Tensor:
    """The score (batch, poses) of ground points (batch, points, 2) with descriptors (batch, channels, points)."""
    x, y, yaw_rad = poses[..., None].unbind(2)
    ahead, left = points_m[:, None].unbind(-1)
    cos, sin = yaw_rad.cos(), yaw_rad.sin()
    grid = torch.stack([x + cos * ahead - sin * left, -(y + sin * ahead + cos * left)], -1)
    found = F.grid_sample(aerial.float(), grid / (aerial.shape[-1] * FINE_M / 2), align_corners=False)
    return (found * descriptors[:, :, None]).sum((1, 3))

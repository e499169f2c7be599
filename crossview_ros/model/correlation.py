"""Laying ground features on map features. Poses are metres east and north of the map raster's centre, and yaw."""

from __future__ import annotations

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional as F

from crossview_ros.model.directions import HARMONICS
from crossview_ros.model.layout import FINE_M

_YAWS_AT_ONCE = {"cpu": 1, "cuda": 32}  # one yaw stays in a CPU's cache
_DIRECT_SHIFTS = 29  # up to here, a CPU multiplies out sooner than it transforms
_FIELDS = 4  # a view is dealt out row by row into this many kernels, as a few large ones leave vector units idle


def correlate(
    ground: Tensor,
    aerial: Tensor,
    yaws_rad: Tensor,
    sectors: int = 1,
    dtype: torch.dtype = torch.float32,
    harmonics: tuple[int, ...] = HARMONICS,
) -> Tensor:
    """The score of every shift at every yaw. A narrow search may be worked out in `dtype`.

    `ground` is (batch, samples, channels, n, n), `aerial` is (batch, channels, m, m) and `yaws_rad` is (batch, yaws).
    The result is (batch, samples, yaws, m − n + 1, m − n + 1). With `sectors` of 2 or 4, the yaws are repeated in each
    further half or quarter of the circle. Those come cheap: turning the map instead needs no interpolation.

    The last channels are pairs: the cosine and sine of a direction times each of the even `harmonics`.
    """
    shifts, padded = aerial.shape[-1] - ground.shape[-1] + 1, [-(-aerial.shape[-1] // 8) * 8] * 2
    if ground.is_cpu and len(ground) == sectors == 1 and shifts <= _DIRECT_SHIFTS:
        return _multiplied_out(ground, aerial, yaws_rad, dtype, harmonics)
    quarters = range(0, 4, 4 // sectors)
    turned_maps = (_quarter_turned(aerial.float(), quarter, harmonics) for quarter in quarters)
    spectra = [torch.fft.rfft2(each, padded).conj().resolve_conj()[:, None, :, None] for each in turned_maps]
    products: list[list[Tensor]] = [[] for _ in spectra]
    for turned in _turned(ground, yaws_rad, harmonics):
        transformed = torch.fft.rfft2(turned, padded)
        for found, spectrum in zip(products, spectra, strict=True):
            found.append((transformed * spectrum).sum(2))
    parts = (torch.fft.irfft2(torch.cat(found, 2).conj(), padded)[..., :shifts, :shifts] for found in products)
    return torch.cat([part.rot90(quarter, (3, 4)) for part, quarter in zip(parts, quarters, strict=True)], 2)


def _quarter_turned(aerial: Tensor, quarters: int, harmonics: tuple[int, ...]) -> Tensor:
    plain, *pairs = aerial.rot90(-quarters, (2, 3)).split(
        [aerial.shape[1] - 2 * len(harmonics)] + [2] * len(harmonics), 1
    )
    signed = (-pair if quarters * harmonic % 4 else pair for pair, harmonic in zip(pairs, harmonics, strict=True))
    return torch.cat([plain, *signed], 1)


def _multiplied_out(
    ground: Tensor, aerial: Tensor, yaws_rad: Tensor, dtype: torch.dtype, harmonics: tuple[int, ...]
) -> Tensor:
    _, samples, channels, size, _ = ground.shape
    kernels = ground.new_empty((samples, yaws_rad.shape[1], _FIELDS, size // _FIELDS, size, channels), dtype=dtype)
    for index, turned in enumerate(_turned(ground, yaws_rad, harmonics)):
        kernels[:, index] = turned[0, :, :, 0].unflatten(2, (-1, _FIELDS)).permute(0, 3, 2, 4, 1)
    aerial = aerial.to(dtype, memory_format=torch.channels_last)
    fields = F.conv2d(aerial, kernels.flatten(0, 2).permute(0, 3, 1, 2), dilation=(_FIELDS, 1))
    fields = fields.unflatten(1, kernels.shape[:3]).float()
    return torch.stack([fields[:, :, :, row, row : row + fields.shape[-1]] for row in range(_FIELDS)]).sum(0)


def _turned(ground: Tensor, yaws_rad: Tensor, harmonics: tuple[int, ...]) -> Iterator[Tensor]:
    """The views at a few yaws at a time, (batch, samples, channels, yaws, n, n). Directions turn too."""
    table = ground.flatten(1, 2).permute(0, 2, 3, 1).flatten(0, 2).float().contiguous()
    phases = torch.stack([(1j * harmonic * yaws_rad).exp() for harmonic in harmonics], -1)[:, :, None, None, None]
    at_once = _YAWS_AT_ONCE[ground.device.type]
    chunks = (each.split(at_once, 1) for each in (*_turning(yaws_rad, ground.shape[-1]), phases))
    for pixels, weights, phase in zip(*chunks, strict=True):
        # As grid_sample would, which on a CPU takes six times as long.
        turned = F.embedding_bag(pixels.flatten(0, 3), table, per_sample_weights=weights.flatten(0, 3), mode="sum")
        turned = turned.view(*pixels.shape[:4], *ground.shape[1:3])
        torch.view_as_complex(turned[..., -2 * len(harmonics) :].unflatten(-1, (-1, 2))).mul_(phase)
        yield turned.permute(0, 4, 5, 1, 2, 3)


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


def halving(count: int, wraps: bool, device: torch.device) -> Tensor:
    """The matrix that keeps `count` values and puts one between each two, by cubic interpolation."""
    at = torch.arange(2 * count - 1 + wraps, device=device)[:, None] / 2
    taps = torch.arange(-1, count + 2, device=device)
    apart = (at - taps).abs()
    weights = (apart == 0) + (apart == 0.5) * (9 / 16) - (apart == 1.5) / 16
    source = taps % count if wraps else taps.clamp(0, count - 1)
    return weights @ (source[:, None] == torch.arange(count, device=device)).float()


def compare_points(points_m: Tensor, descriptors: Tensor, aerial: Tensor, poses: Tensor) -> Tensor:
    """The score (batch, poses) of ground points (batch, points, 2) with descriptors (batch, channels, points)."""
    x, y, yaw_rad = poses[..., None].unbind(2)
    ahead, left = points_m[:, None].unbind(-1)
    cos, sin = yaw_rad.cos(), yaw_rad.sin()
    grid = torch.stack([x + cos * ahead - sin * left, -(y + sin * ahead + cos * left)], -1)
    found = F.grid_sample(aerial.float(), grid / (aerial.shape[-1] * FINE_M / 2), align_corners=False)
    return (found * descriptors[:, :, None]).sum((1, 3))

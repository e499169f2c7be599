"""Small operations on batches of square rasters (batch, channels, size, size)."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F


def sample(raster: Tensor, x_m: Tensor, y_m: Tensor, half_m: float, mode: str = "bilinear") -> Tensor:
    """Values (batch, channels, h, w) at points (batch, 1, h, w), in metres east and north of the raster's centre."""
    grid = torch.stack(torch.broadcast_tensors(x_m[:, 0], -y_m[:, 0]), dim=-1) / half_m
    return F.grid_sample(raster, grid, mode, "reflection", align_corners=False)


def shifted(raster: Tensor, by_px: Tensor, mode: str = "nearest") -> Tensor:
    """Each raster moved east and north by its own (batch, 2, 1, 1) pixels."""
    size = raster.shape[-1]
    x, y = centres(size, 1.0, raster.device)
    return sample(raster, x - by_px[:, :1], y - by_px[:, 1:], size / 2, mode)


def centres(size: int, m_per_px: float, device: torch.device) -> tuple[Tensor, Tensor]:
    """East (1, 1, 1, size) and north (1, 1, size, 1) of each pixel."""
    steps = (torch.arange(size, device=device) - (size - 1) / 2) * m_per_px
    return steps.view(1, 1, 1, -1), -steps.view(1, 1, -1, 1)


def blur(raster: Tensor, sigma_px: Tensor | float, reach_px: int = 4) -> Tensor:
    """A Gaussian blur, which may differ for each raster of the batch."""
    batch, channels, height, width = raster.shape
    taps = torch.arange(-reach_px, reach_px + 1, device=raster.device)
    kernel = (-0.5 * (taps / sigma_px) ** 2).softmax(-1).expand(batch, channels, 1, -1).flatten(0, 1)[:, None]
    flat = F.pad(raster.reshape(1, -1, height, width), [reach_px] * 4, "replicate")
    flat = F.conv2d(F.conv2d(flat, kernel, groups=len(kernel)), kernel.transpose(2, 3), groups=len(kernel))
    return flat.view_as(raster)


def look_up(table: Tensor, index: Tensor) -> Tensor:
    """Rows of each picture's own table (batch, channels, rows, 1), by an index raster (batch, 1, size, size)."""
    values = table[..., 0].gather(2, index.flatten(2).expand(-1, table.shape[1], -1))
    return values.unflatten(2, index.shape[2:])


def to_bytes(raster: Tensor) -> np.ndarray:
    """One raster (channels, height, width) from 0 to 1, as (height, width, channels) uint8."""
    return raster.mul(255).clamp(0, 255).round().byte().permute(1, 2, 0).contiguous().cpu().numpy()

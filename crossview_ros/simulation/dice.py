"""Seeded randomness for a batch of rasters, on any device."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional as F


class Dice:
    """Draws have the shape (batch, channels, 1, 1), so each picture of a batch gets its own."""

    def __init__(self, seed: int, batch: int, device: torch.device) -> None:
        self.batch, self.device = batch, device
        self._generator = torch.Generator(device).manual_seed(seed)

    def uniform(self, low: float, high: float, channels: int = 1) -> Tensor:
        unit = torch.rand((self.batch, channels, 1, 1), generator=self._generator, device=self.device)
        return low + (high - low) * unit

    def chance(self, probability: float) -> Tensor:
        return (self.uniform(0, 1) < probability).float()

    def normal(self, channels: int = 1, height: int = 1, width: int = 1) -> Tensor:
        return torch.randn((self.batch, channels, height, width), generator=self._generator, device=self.device)

    def noise(self, size: int, scale_px: float, channels: int = 1) -> Tensor:
        """Smooth noise (batch, channels, size, size) of about unit variance."""
        knots = round(size / scale_px) + 2
        return 1.5 * F.interpolate(self.normal(channels, knots, knots), (size, size), mode="bilinear")

    def texture(self, size: int) -> Tensor:
        """Noise at several scales, mixed differently for each picture."""
        return torch.stack([self.uniform(0, 0.9) * self.noise(size, scale) for scale in (1.3, 3, 8, 30)]).sum(0)

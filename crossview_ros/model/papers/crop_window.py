"""A search window as the papers' networks see it. Poses are a token's column and row, and the yaw in the crop."""

from __future__ import annotations

import math
from typing import NamedTuple

import torch
from torch import Tensor

from crossview_ros.geometry.poses import wrap_rad


class CropWindow(NamedTuple):
    """Training's prior is flat, so without this one an unsure network would answer anywhere in the window."""

    touched: Tensor  # (heading bins, cells, cells) bool
    centre: Tensor  # (3,)
    sigma_cells: float
    yaw_range_rad: float

    def log_prior(self, uv: Tensor) -> Tensor:
        return -0.5 * ((uv - self.centre[:2]) / self.sigma_cells).square().sum(-1)

    def best_region(self, logits: Tensor, uv: Tensor) -> Tensor:
        """From the flattened regions' logits, and the place (regions, 2) that each stands for."""
        return (logits + self.log_prior(uv)).where(self.touched.flatten(), -math.inf).argmax()

    def with_allowed_yaw(self, poses: Tensor) -> Tensor:
        """A heading bin is wider than most windows."""
        turn_rad = wrap_rad(poses[..., 2:] - self.centre[2]).clamp(-self.yaw_range_rad, self.yaw_range_rad)
        return torch.cat([poses[..., :2], self.centre[2] + turn_rad], -1)

"""Wollam et al. (WACV 2026): position and heading from a photo of unknown field of view, pitch and roll.

Poses are a token's column and row, with whole numbers at its centre, and the yaw in the aerial crop.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from crossview_ros.model.branch import as_raster
from crossview_ros.model.layout import HEADING_BINS
from crossview_ros.model.papers.crop_window import CropWindow
from crossview_ros.model.papers.two_views import Design, TwoViews, mlp
from crossview_ros.model.pose_query import PoseQuery

SAMPLES = 32
ITERATIONS = 2
_REGION = (1.0, 1.0, math.tau / HEADING_BINS)
_STEPS = (0.0, 0.03, 0.1, 0.3, 0.6)  # the lengths that an iteration tries along the gradient, in regions
_PLACES, _YAWS = 2, 4  # how finely the distribution that is handed on divides a region


class Encoded(NamedTuple):
    regions: Tensor  # logits (batch, HEADING_BINS, cells, cells); bin k is centred on a yaw of k × 45°
    tokens: Tensor
    summary: Tensor


class Unconstrained(nn.Module):
    needs_heading = False
    heading_bins = HEADING_BINS

    def __init__(self, design: Design) -> None:
        super().__init__()
        self.design = design
        self.views = TwoViews(design, stride_8=False)
        self.region = mlp(design.width, HEADING_BINS)
        self.query = PoseQuery(design.width)

    def forward(self, photo: Tensor, aerial: Tensor) -> Encoded:
        ground, tokens = self.views(photo, aerial)
        return Encoded(as_raster(self.region(tokens)).float(), as_raster(tokens), ground.mean(1))

    def score(self, encoded: Encoded, poses: Tensor) -> Tensor:
        """(batch, poses, 3) → (batch, poses)."""
        return self.query(encoded.tokens, encoded.summary, poses[..., :2], poses[..., 2])

    def region_of(self, poses: Tensor) -> Tensor:
        """The index in the flattened `regions`."""
        cells = self.design.cells
        column, row, heading = (poses / poses.new_tensor(_REGION)).round().long().unbind(-1)
        return (heading % HEADING_BINS * cells + row.clamp(0, cells - 1)) * cells + column.clamp(0, cells - 1)

    def poses_in(self, regions: Tensor, within: Tensor) -> Tensor:
        """`within` (..., 3) runs from 0 to 1 across a region."""
        cells = self.design.cells
        centres = torch.stack([regions % cells, regions // cells % cells, regions // cells**2], -1)
        return (centres + within - 0.5) * within.new_tensor(_REGION)

    def locate(self, photo: Tensor, aerial: Tensor, window: CropWindow) -> tuple[Tensor, Tensor]:
        """Log-probabilities (yaws, rows, columns) from yaw 0, and the pose found from the window's best region."""
        encoded = self(photo, aerial)

        def posterior(poses: Tensor) -> Tensor:
            return self.score(encoded, poses.view(1, -1, 3)).view(poses.shape[:-1]) + window.log_prior(poses[..., :2])

        logits = encoded.regions.flatten()
        centres = self.poses_in(torch.arange(len(logits), device=logits.device), logits.new_tensor(0.5))
        within = torch.quasirandom.SobolEngine(3).draw(SAMPLES).to(logits.device)
        poses = window.with_allowed_yaw(self.poses_in(window.best_region(logits, centres[:, :2]), within))
        size = poses.new_tensor(_REGION)
        for _ in range(ITERATIONS):
            with torch.enable_grad():
                (slope,) = torch.autograd.grad(posterior(poses.requires_grad_()).sum(), poses)
            uphill = nn.functional.normalize(slope * size, dim=-1) * size
            tried = window.with_allowed_yaw(poses.detach() + poses.new_tensor(_STEPS)[:, None, None] * uphill)
            scores, step = posterior(tried).max(0)
            poses = tried[step, torch.arange(SAMPLES)]
        return self._distribution(encoded), poses[scores.argmax()]

    def _distribution(self, encoded: Encoded) -> Tensor:
        places, yaws = _PLACES * self.design.cells, _YAWS * HEADING_BINS
        steps = (torch.arange(places, device=encoded.tokens.device) + 0.5) / _PLACES - 0.5
        yaw, row, column = torch.cartesian_prod(torch.arange(yaws).to(steps) * math.tau / yaws, steps, steps).T
        scores = self.score(encoded, torch.stack([column, row, yaw], -1)[None])
        return scores.log_softmax(1).view(yaws, places, places)

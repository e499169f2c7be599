"""Yuan, Maire and Dayoub (WACV 2024): the position in an aerial crop that is turned so that the camera faces up."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from crossview_ros.model.papers.crop_window import CropWindow
from crossview_ros.model.papers.two_views import Design, TwoViews, mlp


class CrossAttention(nn.Module):
    needs_heading = True
    heading_bins = 1

    def __init__(self, design: Design) -> None:
        super().__init__()
        self.design = design
        self.views = TwoViews(design, stride_8=True)
        self.cell, self.offset = mlp(design.width, 1), mlp(design.width, 2)

    def forward(self, photo: Tensor, aerial: Tensor) -> tuple[Tensor, Tensor]:
        """Each cell's logit (batch, cells²), and how far across and down it the camera is (batch, cells², 2)."""
        _, tokens = self.views(photo, aerial)
        return self.cell(tokens)[..., 0].float(), self.offset(tokens).float().sigmoid()

    def locate(self, photo: Tensor, aerial: Tensor, window: CropWindow) -> tuple[Tensor, Tensor]:
        """Log-probabilities (1, cells, cells), and the best column and row with the window's yaw."""
        cells = self.design.cells
        logits, offsets = (each[0] for each in self(photo, aerial))
        index = torch.arange(cells**2, device=logits.device)
        uv = torch.stack([index % cells, index // cells], -1) + offsets - 0.5
        best = uv[window.best_region(logits, uv)]
        return logits.log_softmax(0).view(1, cells, cells), torch.cat([best, window.centre[2:]])

"""A score for any continuous pose, from the four map tokens around it."""

from __future__ import annotations

import torch
from torch import Tensor, nn


class PoseQuery(nn.Module):
    """A pose-conditioned MLP scores the pose from each of the four tokens, and the scores are blended bilinearly."""

    def __init__(self, width: int, hidden: int = 64) -> None:
        super().__init__()
        self.token = nn.Linear(width, hidden)
        self.view = nn.Linear(width, hidden, bias=False)
        self.pose = nn.Linear(6, hidden, bias=False)
        self.score = nn.Sequential(nn.GELU(), nn.Linear(hidden, hidden), nn.GELU(), nn.Linear(hidden, 1))

    def forward(self, tokens: Tensor, view: Tensor, uv: Tensor, yaw_rad: Tensor) -> Tensor:
        """Scores (batch, poses) from map tokens (batch, width, rows, columns) and a view's summary (batch, width).

        `uv` is (batch, poses, 2): column and row, with whole numbers at token centres.
        """
        batch, _, rows, columns = tokens.shape
        corner = torch.arange(4, device=uv.device)
        corners = uv.detach().floor()[:, :, None] + torch.stack([corner % 2, corner // 2], -1)
        offsets = uv[:, :, None] - corners
        column, row = corners.long().unbind(-1)
        inside = (column >= 0) & (column < columns) & (row >= 0) & (row < rows)
        across, down = (1 - offsets.abs()).unbind(-1)
        weights = across * down * inside

        index = (row.clamp(0, rows - 1) * columns + column.clamp(0, columns - 1)).flatten(1)
        near = tokens.flatten(2).transpose(1, 2)[torch.arange(batch, device=uv.device)[:, None], index]
        angles = torch.stack([yaw_rad.cos(), yaw_rad.sin(), (2 * yaw_rad).cos(), (2 * yaw_rad).sin()], -1)
        pose = torch.cat([offsets, angles[:, :, None].expand(-1, -1, 4, -1)], -1).flatten(1, 2)
        hidden = self.token(near) + self.view(view)[:, None] + self.pose(pose.to(self.pose.weight.dtype))
        scores = self.score(hidden).float().view_as(weights)
        return (scores * weights).sum(-1) / weights.sum(-1).clamp_min(1e-6)

"""Huang et al. (ICCV 2019): one site's pose from a photo alone, with prior-guided dropout and composite attention."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from crossview_ros.model.attention import CompositeGate
from crossview_ros.model.dropout import keep_mask
from crossview_ros.model.papers.resnet import MEAN, ResNet

RECIPES = ("ad-posenet", "ad-mapnet")


@dataclass(frozen=True)
class SiteDesign:
    east_m: float  # the mean and spread of the training positions, by which translations are normalised
    north_m: float
    scale_m: float
    datum: tuple[float, float] | None = None
    photo_width: int = 384
    photo_height: int = 256
    encoder: str = "resnet-34"
    imagenet: bool = True


class AdPoseNet(nn.Module):
    movable: Tensor

    def __init__(self, design: SiteDesign) -> None:
        super().__init__()
        self.design = design
        self.encoder = ResNet(design.encoder, design.imagenet)
        width = self.encoder.channels
        self.gate = CompositeGate(width)
        self.regress = nn.Sequential(nn.Linear(width, 4 * width), nn.ReLU(), nn.Linear(4 * width, 6))
        self.loss_weights = nn.Parameter(torch.full((2, 2), -3.0))  # β and γ, of absolute and of relative poses
        self.register_buffer("movable", torch.zeros(design.photo_height, design.photo_width))

    def forward(self, photo: Tensor, normal: Tensor) -> Tensor:
        """Photos (batch, h, w, 3) and unit draws (batch, h, w) → normalised translation and log-quaternion."""
        blank = 255 * torch.tensor(MEAN, device=photo.device)  # zero, once the encoder has normalised it
        features = self.encoder(torch.where(keep_mask(self.movable, normal)[..., None], photo, blank))
        pooled = self.gate(features.flatten(2).transpose(1, 2)).mean(1)
        with torch.autocast(photo.device.type, enabled=False):  # 8 bits of mantissa are metres on a large site
            return self.regress(pooled.float())

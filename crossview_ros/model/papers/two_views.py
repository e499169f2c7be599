"""What the two cross-view papers share: an encoder for each view, and attention within and between them."""

from __future__ import annotations

from dataclasses import dataclass

from torch import Tensor, nn
from torch.nn import functional as F

from crossview_ros.model.attention import Attention, sinusoid
from crossview_ros.model.papers.resnet import ResNet


@dataclass(frozen=True)
class Design:
    """The defaults are those of Yuan et al. on VIGOR."""

    aerial_m: float = 72.0
    reach_m: float = 18.0  # how far from the crop's centre, on each axis, training put the camera
    aerial_px: int = 256
    photo_width: int = 512
    photo_height: int = 256
    panoramic: bool = True
    encoder: str = "resnet-50"
    imagenet: bool = True
    cells: int = 32  # aerial tokens along a side
    width: int = 256
    layers: int = 4
    dropout: float = 0.1


class TwoViews(nn.Module):
    def __init__(self, design: Design, stride_8: bool) -> None:
        super().__init__()
        self.cells, width = design.cells, design.width

        def layers(count: int, hidden: int) -> nn.ModuleList:
            return nn.ModuleList(Attention(width, width // 32, hidden, design.dropout) for _ in range(count))

        self.ground, self.aerial = (ResNet(design.encoder, design.imagenet, 3, stride_8) for _ in range(2))
        self.ground_in, self.aerial_in = (nn.Conv2d(self.ground.channels, width, 1) for _ in range(2))
        self.ground_self, self.aerial_self = layers(design.layers, 0), layers(design.layers, 0)
        self.ground_cross, self.aerial_cross = layers(design.layers, 4 * width), layers(design.layers + 1, 4 * width)
        self.norm = nn.LayerNorm(width)

    def forward(self, photo: Tensor, aerial: Tensor) -> tuple[Tensor, Tensor]:
        """Images (batch, h, w, 3) → ground tokens (batch, tokens, width) and aerial ones (batch, cells², width)."""
        ground, ground_at = _tokens(self.ground_in(self.ground(photo)))
        aerial, aerial_at = _tokens(F.adaptive_avg_pool2d(self.aerial_in(self.aerial(aerial)), self.cells))
        for layer in range(len(self.ground_self)):
            ground, aerial = self.ground_self[layer](ground, ground_at), self.aerial_self[layer](aerial, aerial_at)
            aerial = self.aerial_cross[layer](aerial, aerial_at, ground, ground_at)
            ground = self.ground_cross[layer](ground, ground_at, aerial, aerial_at)
        return self.norm(ground), self.norm(self.aerial_cross[-1](aerial, aerial_at, ground, ground_at))


def mlp(width: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, outputs)
    )


def _tokens(raster: Tensor) -> tuple[Tensor, Tensor]:
    _, width, rows, columns = raster.shape
    return raster.flatten(2).transpose(1, 2), sinusoid(rows, columns, width, raster.device)

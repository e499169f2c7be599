"""The network as two ONNX graphs of fixed shapes and standard operators, which is what TensorRT wants."""

from __future__ import annotations

import logging
import warnings
from pathlib import Path

import torch
from torch import Tensor, nn

from crossview_ros.model.branch import WIDTH
from crossview_ros.model.encoder import Encoder
from crossview_ros.model.layout import BLOCK_PX, TOKEN_PX, VIEW_PX
from crossview_ros.model.network import VIEW_TOKENS, GroundFeatures, MapFeatures, Network, ground_picture, map_picture

OPSET = 18


class _Graph(nn.Module):
    def __init__(self, encoder: Encoder, network: Network) -> None:
        super().__init__()
        self.encoder, self.network = encoder, network
        self.eval()


class MapGraph(_Graph):
    def forward(self, rgb: Tensor, imaged: Tensor) -> MapFeatures:
        return self.network.encode_map(map_picture(self.encoder, rgb, imaged))


class GroundGraph(_Graph):
    def forward(self, rgb: Tensor, range_m: Tensor, movable: Tensor, normal: Tensor, tokens: Tensor) -> GroundFeatures:
        return self.network.encode_ground(ground_picture(self.encoder, rgb, range_m), movable, normal, tokens)


def export_onnx(encoder: Encoder, network: Network, samples: int, folder: Path) -> list[Path]:
    """The search is left out: TensorRT has no FFT, and refinement needs gradients."""
    side = BLOCK_PX // TOKEN_PX
    block = {"rgb": torch.rand(1, 3, BLOCK_PX, BLOCK_PX), "imaged": torch.ones(1, 1, BLOCK_PX, BLOCK_PX).bool()}
    view = {
        "rgb": torch.rand(1, 3, VIEW_PX, VIEW_PX),
        "range_m": torch.rand(1, 1, VIEW_PX, VIEW_PX),
        "movable": torch.rand(1, 1, VIEW_PX, VIEW_PX),
        "normal": torch.randn(samples, 1, VIEW_TOKENS, VIEW_TOKENS),
        "tokens": torch.randn(1, WIDTH, side, side),
    }
    graphs = {
        folder / "map.onnx": (MapGraph(encoder, network), block),
        folder / "ground.onnx": (GroundGraph(encoder, network), view),
    }
    folder.mkdir(parents=True, exist_ok=True)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    for path, (graph, inputs) in graphs.items():
        with torch.no_grad(), warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)
            outputs = graph(*inputs.values())  # fills the encoder's table of positions, which becomes a constant
            torch.onnx.export(
                graph,
                tuple(inputs.values()),
                path,
                input_names=list(inputs),
                output_names=[name for name, value in outputs._asdict().items() if value is not None],
                opset_version=OPSET,
                dynamo=True,
                external_data=False,
                verbose=False,
            )
    return list(graphs)

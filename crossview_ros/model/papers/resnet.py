"""ResNet encoders whose output does not depend on the rest of the batch."""

from __future__ import annotations

import re
from dataclasses import dataclass

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from crossview_ros.errors import CrossviewError

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class Shape:
    block: str
    stem: int
    widths: tuple[int, ...]
    depths: tuple[int, ...]
    hub_name: str = ""  # of the ImageNet weights


SHAPES = {
    "resnet-50": Shape("bottleneck", 64, (256, 512, 1024, 2048), (3, 4, 6, 3), "timm/resnet50.a1_in1k"),
    "resnet-34": Shape("basic", 64, (64, 128, 256, 512), (3, 4, 6, 3), "timm/resnet34.a1_in1k"),
    "resnet-small": Shape("basic", 16, (16, 32, 64, 128), (1, 1, 1, 1)),
}


class ResNet(nn.Module):
    """Batch statistics would differ between ASAM's two passes and between processes. So ImageNet's stay frozen,
    and a network that starts from nothing has group norms."""

    def __init__(self, name: str, imagenet: bool, stages: int = 4, dilate_last: bool = False) -> None:
        super().__init__()
        try:
            from transformers import ResNetConfig, ResNetModel
        except ImportError:  # the node loads these weights too, so the command line's own hint is not enough
            raise CrossviewError(
                "the papers' networks need transformers: pip install '.[train]' in the clone"
            ) from None
        self._shape = shape = SHAPES[name]
        self.channels = shape.widths[stages - 1]
        self.resnet = ResNetModel(
            ResNetConfig(
                layer_type=shape.block,
                embedding_size=shape.stem,
                hidden_sizes=list(shape.widths[:stages]),
                depths=list(shape.depths[:stages]),
            )
        )
        if dilate_last:
            for conv in self.resnet.encoder.stages[-1].modules():
                if isinstance(conv, nn.Conv2d) and conv.stride == (2, 2):
                    conv.stride = (1, 1)
                elif isinstance(conv, nn.Conv2d) and conv.kernel_size == (3, 3):
                    conv.dilation = conv.padding = (2, 2)
        if not imagenet:
            for path, norm in list(self.resnet.named_modules()):
                if isinstance(norm, nn.BatchNorm2d):
                    self.resnet.set_submodule(path, nn.GroupNorm(8, norm.num_features))
        self.resnet.eval()

    def train(self, mode: bool = True) -> ResNet:
        return self

    def load_imagenet(self) -> None:
        from huggingface_hub import hf_hub_download

        try:
            tensors = load_file(hf_hub_download(self._shape.hub_name, "model.safetensors"))
        except Exception as error:  # the hub's client lets its HTTP library's errors through
            raise CrossviewError(
                f"the ImageNet weights {self._shape.hub_name} could not be downloaded ({type(error).__name__}); "
                "train once with a network, or give --small, which needs none"
            ) from error
        self.resnet.load_state_dict({name: tensors[_published(name)] for name in self.resnet.state_dict()})

    def forward(self, rgb: Tensor) -> Tensor:
        """(B, H, W, 3) from 0 to 255 → (B, channels, h, w)."""
        mean, std = torch.tensor([MEAN, STD], device=rgb.device)
        return self.resnet.encoder(self.resnet.embedder(((rgb / 255 - mean) / std).permute(0, 3, 1, 2)))[0]


def _published(name: str) -> str:
    """What the published file calls a tensor of transformers' ResNet."""
    *path, kind, tensor = name.split(".")
    numbers = [int(number) for number in re.findall(r"\d+", ".".join(path))]
    is_norm = kind == "normalization"
    block = f"layer{numbers[0] + 1}.{numbers[1]}." if numbers else ""
    if "shortcut" in path:
        return f"{block}downsample.{int(is_norm)}.{tensor}"
    return f"{block}{'bn' if is_norm else 'conv'}{numbers[2] + 1 if numbers else 1}.{tensor}"

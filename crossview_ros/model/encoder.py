"""The frozen DINOv2-S encoder. It stops early and skips unseen patches, which the model hub's own class cannot."""

from __future__ import annotations

import logging
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional as F

from crossview_ros.errors import CrossviewError
from crossview_ros.model.attention import attend
from crossview_ros.model.layout import TOKEN_PX

REPOSITORY = "facebook/dinov2-small"
REVISION = "ed25f3a31f01632728cabb09d1542f84ab7b0056"
WIDTH = 384
_HEADS = 6
_COUNT_STEP = 16  # torch plans and keeps kernels for each number of tokens, at 2 MB a time
_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def fetch_encoder() -> Path:
    """The encoder's weights in the model hub's cache. Only the first call needs a network."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if isinstance(cached := try_to_load_from_cache(REPOSITORY, "model.safetensors", revision=REVISION), str):
        return Path(cached)
    logging.getLogger(__name__).info("Downloading the image encoder %s (88 MB), once", REPOSITORY)
    try:
        return Path(hf_hub_download(REPOSITORY, "model.safetensors", revision=REVISION))
    except Exception as error:  # the hub's client lets its HTTP library's errors through
        raise CrossviewError(
            f"the image encoder {REPOSITORY} is not on this machine and could not be downloaded "
            f"({type(error).__name__}); run `crossview prefetch` once with a network, or set model.encoder to a copy"
        ) from error


class _Block(nn.Module):
    def __init__(self, weights: dict[str, Tensor]) -> None:
        super().__init__()

        def linear(*names: str, scale: str = "") -> nn.Linear:
            weight, bias = (torch.cat([weights[f"{name}.{part}"] for name in names]) for part in ("weight", "bias"))
            if scale:  # the layer scale folds into the layer before it
                weight, bias = weight * weights[scale][:, None], bias * weights[scale]
            layer = nn.Linear(weight.shape[1], weight.shape[0], device="meta")
            layer.weight, layer.bias = nn.Parameter(weight), nn.Parameter(bias)
            return layer

        def norm(name: str) -> nn.LayerNorm:
            layer = nn.LayerNorm(WIDTH, eps=1e-6)
            layer.load_state_dict({part: weights[f"{name}.{part}"] for part in ("weight", "bias")})
            return layer

        self.norm = norm("norm1")
        self.qkv = linear(*(f"attention.attention.{part}" for part in ("query", "key", "value")))
        self.out = linear("attention.output.dense", scale="layer_scale1.lambda1")
        self.mlp = nn.Sequential(
            norm("norm2"), linear("mlp.fc1"), nn.GELU(), linear("mlp.fc2", scale="layer_scale2.lambda1")
        )

    def forward(self, tokens: Tensor, bias: Tensor | None) -> Tensor:
        query, key, value = self.qkv(self.norm(tokens)).unflatten(-1, (3, _HEADS, -1)).permute(2, 0, 3, 1, 4)
        tokens = tokens + self.out(attend(query, key, value, bias))
        return tokens + self.mlp(tokens)


class Encoder(nn.Module):
    """Gives the normalised tokens after each of the layers `taps`, side by side."""

    mean: Tensor
    std: Tensor

    def __init__(self, taps: tuple[int, ...], path: str = "") -> None:
        super().__init__()
        self.taps = taps
        try:
            weights = {name: value.float() for name, value in load_file(path or fetch_encoder()).items()}
            self.blocks = nn.ModuleList(
                _Block({name.removeprefix(f"encoder.layer.{index}."): value for name, value in weights.items()})
                for index in range(max(taps))
            )
        except (OSError, SafetensorError, KeyError) as error:
            raise CrossviewError(f"model.encoder: {path} is not the model.safetensors of {REPOSITORY}") from error
        self.patch_weight = nn.Parameter(weights["embeddings.patch_embeddings.projection.weight"].flatten(1))
        self.patch_bias = nn.Parameter(weights["embeddings.patch_embeddings.projection.bias"])
        positions = weights["embeddings.position_embeddings"]
        self.class_token = nn.Parameter(weights["embeddings.cls_token"] + positions[:, :1])
        self._trained_positions = positions[:, 1:].transpose(1, 2).unflatten(2, (37, 37))
        self._positions: dict[tuple, Tensor] = {}
        self.register_buffer("mean", torch.tensor(_MEAN).view(3, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(_STD).view(3, 1, 1), persistent=False)
        self.requires_grad_(False)

    def forward(self, rgb: Tensor, known: Tensor) -> Tensor:
        """Colours (batch, 3, h, w) from 0 to 1 and a mask (batch, 1, h, w) give (batch, patches, taps × 384).

        Patches with no known pixel take no part, and come out as zeros.
        """
        pixels = ((rgb - self.mean) / self.std * known).to(self.patch_weight.dtype)
        patches = F.pixel_unshuffle(pixels, TOKEN_PX).flatten(2).transpose(1, 2)
        tokens = F.linear(patches, self.patch_weight, self.patch_bias) + self._positions_for(pixels)
        used = known_tokens(known)
        if not rgb.is_cpu or torch.compiler.is_exporting():
            return self._run(tokens, used)
        return torch.cat([self._run_known(*one) for one in zip(tokens.split(1), used.split(1), strict=True)])

    def _run_known(self, tokens: Tensor, used: Tensor) -> Tensor:
        """Leaving patches out gives the same result as masking them, sooner. A GPU would rather have fixed shapes."""
        if used.all():
            return self._run(tokens, None)
        count = (int(used.sum()) // _COUNT_STEP + 1) * _COUNT_STEP - 1
        kept = used[0].byte().argsort(descending=True, stable=True)[:count]
        found = self._run(tokens[:, kept], used[:, kept])
        return found.new_zeros(1, used.shape[1], found.shape[2]).index_copy(1, kept, found)

    def _run(self, tokens: Tensor, used: Tensor | None) -> Tensor:
        bias = None if used is None else F.pad(used, (1, 0), value=True)[:, None, None].to(tokens.dtype).log()
        tokens = torch.cat([self.class_token.expand(len(tokens), -1, -1).to(tokens.dtype), tokens], 1)
        tapped = []
        for depth, block in enumerate(self.blocks, 1):
            tokens = block(tokens, bias)
            if depth in self.taps:
                tapped.append(F.layer_norm(tokens[:, 1:], (WIDTH,)))
        return torch.cat(tapped, -1) * (1 if used is None else used[..., None])

    def _positions_for(self, pixels: Tensor) -> Tensor:
        size = (pixels.shape[2] // TOKEN_PX, pixels.shape[3] // TOKEN_PX)
        if (key := (size, pixels.dtype, pixels.device)) not in self._positions:
            resized = F.interpolate(self._trained_positions, size, mode="bicubic")
            self._positions[key] = resized.flatten(2).transpose(1, 2).to(pixels).contiguous()
        return self._positions[key]


def known_tokens(known: Tensor) -> Tensor:
    """Which patches (batch, patches) hold a known pixel."""
    return F.avg_pool2d(known.float(), TOKEN_PX).flatten(1) > 0

"""Where a network runs, and in what precision."""

from __future__ import annotations

import os

import torch

from crossview_ros.errors import CrossviewError
from crossview_ros.settings.model import ModelSettings


def pick_device(settings: ModelSettings) -> torch.device:
    if settings.device == "cuda" and not torch.cuda.is_available():
        raise CrossviewError("model.device is cuda, but this torch sees no GPU; install a CUDA build, or use auto")
    if settings.device == "cpu" or not torch.cuda.is_available():
        return torch.device("cpu")
    torch.cuda.set_device(index := int(os.environ.get("LOCAL_RANK", "0")))  # torchrun starts a process for each GPU
    return torch.device("cuda", index)


def pick_dtype(settings: ModelSettings, device: torch.device) -> torch.dtype:
    """16 bits only where the hardware has them: emulated, they are slower than 32."""
    if settings.precision == "fp32":
        return torch.float32
    if device.type == "cuda":
        return torch.float16
    native = getattr(torch.cpu, "_is_avx512_bf16_supported", None)
    return torch.bfloat16 if native and native() else torch.float32

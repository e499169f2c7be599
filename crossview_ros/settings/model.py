"""Which network matches, and where it runs."""

from __future__ import annotations

from dataclasses import dataclass

from crossview_ros.settings.fields import setting


@dataclass(frozen=True)
class ModelSettings:
    weights: str = setting("", "A weights file or a training folder. Empty takes the shipped weights.")
    encoder: str = setting("", "A local DINOv2-S model.safetensors. Empty takes it from the model hub.")
    device: str = setting("auto", "auto takes CUDA when present.", choices=("auto", "cpu", "cuda"))
    precision: str = setting("auto", "auto takes 16 bits where the hardware has them.", choices=("auto", "fp32"))
    dropout_samples: int = setting(3, "Samples whose spread enters the covariance.", limits=(1, 32))

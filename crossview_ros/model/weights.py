"""The weights file: safetensors, with the recipe's name and settings inside."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from crossview_ros.errors import CrossviewError

FORMAT_VERSION = 2  # 2 added the fine stage
FILE_NAME = "weights.safetensors"
SHIPPED = Path(__file__).with_name(FILE_NAME)


@dataclass(frozen=True)
class Weights:
    recipe: str
    config: dict[str, Any]
    tensors: dict[str, Tensor]


def save_weights(path: Path, weights: Weights) -> None:
    header = json.dumps({"version": FORMAT_VERSION, "recipe": weights.recipe, "config": weights.config})
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in weights.tensors.items()}
    partial = path.with_suffix(".partial")
    partial.write_bytes(save(tensors, {"crossview": header}))
    partial.replace(path)


def load_weights(where: str | Path = "") -> Weights:
    """From a file or a training folder; the shipped weights by default."""
    path = Path(where).expanduser() if where else SHIPPED
    path = path / FILE_NAME if path.is_dir() else path
    if not path.is_file():
        raise CrossviewError(f"there are no weights at {path}; give a folder that `crossview train` has finished")
    try:
        with safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {})["crossview"])
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (it is no dictionary)
    except (SafetensorError, KeyError) as error:
        raise CrossviewError(f"{path} is not a weights file; give one that `crossview train` wrote") from error
    if header["version"] > FORMAT_VERSION:
        raise CrossviewError(f"{path} has format version {header['version']}; upgrade crossview_ros to read it")
    return Weights(header["recipe"], header["config"], tensors)

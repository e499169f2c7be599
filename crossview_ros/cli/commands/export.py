"""`crossview export`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from crossview_ros.cli.options import ConfigOption, SetOption, new_folder, resolve_settings
from crossview_ros.errors import CrossviewError


def export(
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder for map.onnx and ground.onnx.")],
    config: ConfigOption = None,
    overrides: SetOption = None,
) -> None:
    """Write the default network as ONNX, for TensorRT or ONNX Runtime."""
    settings, out = resolve_settings(config, overrides).model, new_folder(out)

    from crossview_ros.matching.default import RECIPE, unpack
    from crossview_ros.model.export import export_onnx
    from crossview_ros.model.weights import load_weights

    weights = load_weights(settings.weights)
    if weights.recipe != RECIPE:
        raise CrossviewError(f"these weights are of the recipe {weights.recipe}; only {RECIPE} can be exported")
    encoder, network, _ = unpack(weights, settings.encoder)
    for path in export_onnx(encoder, network, settings.dropout_samples, out):
        typer.echo(path)

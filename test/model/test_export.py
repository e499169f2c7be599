import numpy as np
import onnx
import torch
from typer.testing import CliRunner

from crossview_ros.cli.main import app
from crossview_ros.matching.default import unpack
from crossview_ros.model.export import GroundGraph, MapGraph
from crossview_ros.model.weights import load_weights
from crossview_ros.simulation.atlas import Atlas


def run(path, **inputs):
    import onnxruntime

    assert {node.domain for node in onnx.load(path).graph.node} == {""}
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return session.run(None, {name: tensor.numpy() for name, tensor in inputs.items()})


@torch.no_grad()
def test_onnx_runtime_agrees_with_torch(tmp_path, monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")  # read on import; by default it reports to its makers
    assert CliRunner().invoke(app, ["export", "--out", str(tmp_path)], catch_exceptions=False).exit_code == 0
    encoder, network, _ = unpack(load_weights())
    views = Atlas(1, 0, torch.device("cpu")).draw(1, 0)

    block = {"rgb": views.aerial, "imaged": views.imaged}
    aerial = MapGraph(encoder, network)(**block)
    for found, expected in zip(run(tmp_path / "map.onnx", **block), aerial, strict=True):
        np.testing.assert_allclose(found, expected, atol=5e-3, rtol=1e-3)

    normal = torch.randn(3, 1, 16, 16, generator=torch.Generator().manual_seed(0))
    view = {"rgb": views.ground, "range_m": views.range_m, "movable": views.movable, "normal": normal}
    ground = GroundGraph(encoder, network)(**view, tokens=aerial.tokens)
    cells, _, descriptors, summary, ridges, upright = run(tmp_path / "ground.onnx", **view, tokens=aerial.tokens)
    np.testing.assert_allclose(cells, ground.cells, atol=1e-4)
    np.testing.assert_allclose(ridges, ground.ridges, atol=1e-4)
    np.testing.assert_allclose(upright, ground.upright, atol=5e-3)
    np.testing.assert_allclose(summary, ground.summary, atol=5e-3)
    np.testing.assert_allclose(descriptors.sum(2), ground.descriptors.sum(2), atol=0.1)  # the points are unordered

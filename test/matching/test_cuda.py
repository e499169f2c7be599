import numpy as np
import pytest
import torch

from crossview_ros.matching.default import DefaultMatcher
from crossview_ros.model.weights import load_weights
from crossview_ros.settings.model import ModelSettings
from crossview_ros.training.default.trials import trials

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(scope="module")
def cases(unseen):
    return list(trials(unseen, 6, 0, 0))


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 0.15), ("auto", 0.3)])
def test_a_replayed_graph_agrees_with_the_cpu(cases, precision, tolerance):
    on_cpu = DefaultMatcher(load_weights(), ModelSettings(device="cpu", precision="fp32"))
    on_gpu = DefaultMatcher(load_weights(), ModelSettings(device="cuda", precision=precision))
    for trial in cases:
        expected, found = (trial.bind(matcher).match(trial.query) for matcher in (on_cpu, on_gpu))
        np.testing.assert_allclose(found.scores.log_ratio, expected.scores.log_ratio, atol=tolerance, rtol=0.02)
        assert np.linalg.norm(found.map_T_base.xy - expected.map_T_base.xy) < tolerance
        assert found.probability == pytest.approx(expected.probability, abs=0.03)

import json
import math

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from crossview_ros.errors import CrossviewError
from crossview_ros.model.attention import Attention, attend, sinusoid
from crossview_ros.model.correlation import compare_points, correlate
from crossview_ros.model.directions import line_directions
from crossview_ros.model.dropout import keep_mask
from crossview_ros.model.layout import FINE_M
from crossview_ros.model.weights import SHIPPED, Weights, load_weights, save_weights


@pytest.mark.parametrize(("prior", "dropped"), [(0.0, 0.0), (0.1, 0.133), (0.2, 0.5)])
def test_dropout_follows_the_prior(prior, dropped):
    normal = torch.randn(100_000, generator=torch.Generator().manual_seed(0))
    assert 1 - keep_mask(torch.tensor(prior), normal).float().mean() == pytest.approx(dropped, abs=0.005)


def test_attention_starts_as_the_identity():
    tokens, other = torch.randn(2, 9, 16), torch.randn(1, 4, 16)
    positions = (sinusoid(side, side, 16, tokens.device) for side in (3, 2))
    assert torch.equal(Attention(16, 2, 32)(tokens, next(positions), other, next(positions)), tokens)


@pytest.mark.parametrize("seed", range(8))
def test_correlation_peaks_at_the_pose_that_lays_one_point_on_another(seed):
    rng = np.random.default_rng(seed)
    quarter_turns, (ahead, left), (east, north) = rng.integers(4), rng.integers(-4, 4, 2) + 0.5, rng.integers(-3, 4, 2)
    x, y = [(ahead, left), (-left, ahead), (-ahead, -left), (left, -ahead)][quarter_turns]
    ground, aerial = torch.zeros(1, 1, 8, 12, 12), torch.zeros(1, 8, 18, 18)
    ground[..., 0, int(5.5 - left), int(5.5 + ahead)] = 1
    aerial[..., 0, int(8.5 - north - y), int(8.5 + east + x)] = 1
    yaw_rad = quarter_turns * math.pi / 2

    scores = correlate(ground, aerial, torch.tensor([[yaw_rad]]).float())[0, 0, 0]
    assert scores[3 - north, 3 + east] == pytest.approx(1, abs=1e-4)
    assert scores.abs().sum() == pytest.approx(1, abs=1e-3)
    point, pose = torch.tensor([[[ahead, left]]]) * FINE_M, torch.tensor([[[east * FINE_M, north * FINE_M, yaw_rad]]])
    assert compare_points(point.float(), torch.ones(1, 8, 1), aerial, pose.float()) == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("sectors", [2, 4])
def test_turning_the_map_equals_turning_the_view(sectors):
    generator = torch.Generator().manual_seed(0)
    ground, aerial = torch.randn(1, 2, 8, 12, 12, generator=generator), torch.randn(1, 8, 18, 18, generator=generator)
    yaws_rad = 0.3 + torch.arange(8)[None] * math.pi / 4
    expected = correlate(ground, aerial, yaws_rad)
    torch.testing.assert_close(
        correlate(ground, aerial, yaws_rad[:, : 8 // sectors], sectors), expected, atol=1e-3, rtol=0
    )


def test_a_narrow_search_is_the_middle_of_a_wide_one():
    generator = torch.Generator().manual_seed(0)
    ground, aerial = torch.randn(1, 2, 8, 12, 12, generator=generator), torch.randn(1, 8, 44, 44, generator=generator)
    yaws_rad = torch.tensor([[0.1, 0.7, -2.0]])
    expected = correlate(ground, aerial, yaws_rad)[..., 10:-10, 10:-10]
    torch.testing.assert_close(correlate(ground, aerial[..., 10:-10, 10:-10], yaws_rad), expected, atol=1e-3, rtol=0)


def stripes(size_px, angle_rad):
    steps = torch.arange(size_px) - (size_px - 1) / 2
    across = -steps[:, None] * math.cos(angle_rad) - steps * math.sin(angle_rad)
    return (0.4 + 0.3 * (0.4 * across).sin()).expand(1, 3, -1, -1), torch.ones(1, 1, size_px, size_px, dtype=torch.bool)


@pytest.mark.parametrize("seed", range(6))
def test_line_directions_alone_give_the_yaw_to_a_degree(seed):
    rng = np.random.default_rng(seed)
    seen_rad, yaw_rad = rng.uniform(-math.pi, math.pi, 2)
    ground = line_directions(*stripes(64, seen_rad)).flatten(1, 2)
    aerial = line_directions(*stripes(96, seen_rad + yaw_rad)).flatten(1, 2)
    errors_deg = torch.arange(-30.0, 31)
    scores = correlate(ground[:, None], aerial, yaw_rad + errors_deg.deg2rad()[None])[0, 0, :, 4, 4]
    assert abs(errors_deg[scores.argmax()]) <= 1


def test_the_rim_of_a_view_is_no_line():
    known = torch.ones(1, 1, 64, 64).tril().bool()
    assert line_directions(0.6 * known.expand(1, 3, -1, -1), known).abs().max() < 1e-4


def test_attention_in_16_bits_agrees_with_32():
    query, key, value = torch.randn(3, 1, 6, 500, 32, generator=torch.Generator().manual_seed(0))
    bias = (torch.arange(500) < 400).float().log()[None, None, None]
    found = attend(*(each.bfloat16() for each in (query, key, value, bias)))
    torch.testing.assert_close(found.float(), attend(query, key, value, bias), atol=0.02, rtol=0)


def test_weights_keep_their_settings(tmp_path):
    save_weights(tmp_path / "weights.safetensors", Weights("default", {"a": [1]}, {"w": torch.ones(2)}))
    weights = load_weights(tmp_path)
    assert (weights.recipe, weights.config, weights.tensors["w"].tolist()) == ("default", {"a": [1]}, [1, 1])


@pytest.mark.parametrize(
    ("metadata", "message"), [({}, "not a weights file"), ({"crossview": json.dumps({"version": 99})}, "upgrade")]
)
def test_foreign_and_newer_weights_are_refused(tmp_path, metadata, message):
    save_file({"w": torch.ones(1)}, tmp_path / "other.safetensors", metadata)
    with pytest.raises(CrossviewError, match=message):
        load_weights(tmp_path / "other.safetensors")


def test_the_shipped_weights_are_small():
    assert SHIPPED.stat().st_size < 15e6

import pytest
import torch
from torch.nn import functional as F
from transformers import Dinov2Model

from crossview_ros.errors import CrossviewError
from crossview_ros.model import encoder as dinov2


@pytest.fixture(scope="module")
def encoder():
    return dinov2.Encoder((2, 4))


def test_it_gives_the_tokens_of_the_published_model(encoder):
    rgb = torch.rand(1, 3, 112, 112, generator=torch.Generator().manual_seed(0))
    published = Dinov2Model.from_pretrained(dinov2.REPOSITORY, revision=dinov2.REVISION).eval()
    with torch.no_grad():
        layers = published((rgb - encoder.mean) / encoder.std, output_hidden_states=True).hidden_states
    expected = torch.cat([F.layer_norm(layers[tap][:, 1:], (384,)) for tap in (2, 4)], -1)
    torch.testing.assert_close(encoder(rgb, torch.ones(1, 1, 112, 112).bool()), expected, atol=2e-3, rtol=0)


def test_unseen_patches_change_nothing_whether_dropped_or_masked(encoder):
    rgb = torch.rand(2, 3, 112, 112, generator=torch.Generator().manual_seed(0))
    rgb[1, ..., :56] = rgb[0, ..., :56]
    known = (torch.arange(112) < 56).expand(2, 1, 112, 112)
    masked, dropped = encoder(rgb, known), encoder(rgb[:1], known[:1])
    torch.testing.assert_close(masked, dropped.expand(2, -1, -1), atol=1e-3, rtol=0)
    assert not dropped.view(8, 8, -1)[:, 4:].any()


def test_a_wrong_encoder_file_is_named(tmp_path):
    (path := tmp_path / "model.safetensors").write_text("<html>")
    with pytest.raises(CrossviewError, match=r"model\.encoder.*is not"):
        dinov2.Encoder((2,), str(path))


def test_a_first_start_with_no_network_says_what_to_run(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(CrossviewError, match="crossview prefetch"):
        dinov2.fetch_encoder()

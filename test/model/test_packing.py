import pytest
import torch
from torch import nn

from crossview_ros.model.hardware import pick_dtype
from crossview_ros.model.packing import pack_linears
from crossview_ros.settings.model import ModelSettings


@pytest.mark.parametrize("precision", ["fp32", "auto"])
@torch.no_grad()
def test_packed_layers_give_the_same_result_for_any_number_of_tokens(precision):
    torch.manual_seed(0)
    dtype = pick_dtype(ModelSettings(precision=precision), torch.device("cpu"))
    inner = nn.Sequential(nn.Linear(64, 40, bias=False), nn.ReLU(), nn.Linear(40, 1))
    layers = nn.Sequential(nn.LayerNorm(24), nn.Linear(24, 64), nn.GELU(), inner, nn.GELU()).to(dtype)
    inputs = [torch.randn(3, 24, count).to(dtype).mT for count in (1, 17, 300)]
    expected = [layers(each) for each in inputs]
    pack_linears(layers)
    tolerance = 8 * torch.finfo(dtype).eps
    torch.testing.assert_close([layers(each) for each in inputs], expected, atol=tolerance, rtol=0)

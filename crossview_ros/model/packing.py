"""Linear layers laid out once for an x86 CPU's kernels, as torch.compile would after a minute and with a C++ compiler.

Eager torch lays a bf16 weight out anew at every call, and gives fp32 to a library that is slow on AMD.
"""

from __future__ import annotations

import platform

import torch
from torch import Tensor, nn


class _PackedLinear(nn.Module):
    def __init__(self, linear: nn.Linear, activation: tuple[str, list, str]) -> None:
        super().__init__()
        self._weight = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach(), None)
        self._bias, self._activation = linear.bias, activation

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(inputs, self._weight, self._bias, *self._activation)


def pack_linears(module: nn.Module) -> None:
    """Speed a module up in place. It can then no longer be moved, saved, exported or differentiated."""
    if platform.machine() != "x86_64" or not all(each.is_cpu for each in module.parameters()):
        return
    for parent in list(module.modules()):
        children = list(parent.named_children())
        for (name, child), (next_name, after) in zip(children, [*children[1:], ("", None)], strict=False):
            if isinstance(child, nn.Linear):
                fused = isinstance(parent, nn.Sequential) and isinstance(after, nn.GELU)
                setattr(parent, name, _PackedLinear(child, ("gelu", [], "none") if fused else ("none", [], "")))
                if fused:
                    setattr(parent, next_name, nn.Identity())

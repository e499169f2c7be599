"""Muon (Jordan et al., 2024) for weight matrices. Torch's own takes no convolutions."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.9
_ADAM_RMS = 0.2  # steps are made as long as AdamW's tend to be, so that one learning rate serves both
_QUINTIC = (3.4445, -4.7750, 2.0315)


class Muon(torch.optim.AdamW):
    """Groups marked `orthogonal` step equally far in every direction of their momentum. The rest use AdamW."""

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in (group for group in self.param_groups if group.get("orthogonal")):
            for weight in (each for each in group["params"] if each.grad is not None):
                state = self.state[weight]
                if not state:
                    state.update(step=torch.tensor(0.0), momentum=torch.zeros_like(weight))
                ahead = weight.grad.lerp(state["momentum"].lerp_(weight.grad, 1 - _MOMENTUM), _MOMENTUM).flatten(1)
                direction = orthogonalised(ahead).view(weight.shape)
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(direction, alpha=group["lr"] * _ADAM_RMS * max(ahead.shape) ** 0.5)
                weight.grad = None  # which hides it from AdamW
        super().step(closure)


def orthogonalised(matrix: Tensor) -> Tensor:
    """The same singular vectors with singular values near 1, by five Newton-Schulz steps."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T.contiguous()
    matrix = matrix / (matrix.norm() + 1e-12)
    first, third, fifth = _QUINTIC
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = first * matrix + (third * gram + fifth * gram @ gram) @ matrix
    return matrix

"""Adaptive sharpness-aware minimisation (Kwon et al., ICML 2021)."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor


@contextmanager
def perturbed(parameters: Sequence[Tensor], rho: float) -> Iterator[None]:
    """Step the weights by ρ·w²·g / ‖|w|·g‖, with one norm over all of them, and put them back afterwards."""
    weights = [parameter.data for parameter in parameters if parameter.grad is not None]
    gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
    originals = torch._foreach_mul(weights, 1.0)
    steps = torch._foreach_mul(weights, gradients)
    norm = torch.stack(torch._foreach_norm(steps)).norm()
    torch._foreach_mul_(steps, weights)
    torch._foreach_mul_(steps, rho / (norm + 1e-12))
    torch._foreach_add_(weights, steps)
    try:
        yield
    finally:
        torch._foreach_copy_(weights, list(originals))

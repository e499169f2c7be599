"""Prior-guided dropout: what probably moves is probably left out."""

from __future__ import annotations

from torch import Tensor

THRESHOLD = 0.2


def keep_mask(prior: Tensor, normal: Tensor) -> Tensor:
    """Keep where a draw with mean μ and deviation μ(1 − μ) is below the threshold. `normal` holds unit draws.

    It drops nothing at μ = 0, 13% at 0.1 and half at 0.2. The rest is not rescaled, in training or at run time.
    """
    return prior + prior * (1 - prior) * normal < THRESHOLD

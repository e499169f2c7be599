"""Attention blocks over tokens (batch, tokens, width)."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_SCORES_AT_ONCE = 500_000  # these stay in a CPU's cache


def sinusoid(rows: int, columns: int, width: int, device: torch.device, base: float = 10_000.0) -> Tensor:
    """Fixed positions (rows × columns, width) about the grid's centre: sin x, cos x, sin y, cos y at each frequency."""
    frequencies = base ** (-4 * torch.arange(width // 4, device=device) / width)
    y, x = torch.meshgrid(*(torch.arange(n, device=device) - (n - 1) / 2 for n in (rows, columns)), indexing="ij")
    x, y = x.reshape(-1, 1) * frequencies, y.reshape(-1, 1) * frequencies
    return torch.stack([x.sin(), x.cos(), y.sin(), y.cos()], -1).flatten(1)


def attend(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None = None) -> Tensor:
    """Heads (batch, heads, tokens, width) in, and side by side (batch, tokens, heads × width) out."""
    if not (query.is_cpu and query.dtype == torch.bfloat16):
        return F.scaled_dot_product_attention(query, key, value, bias).transpose(1, 2).flatten(2)
    # There, torch's fused kernel takes twice as long as this.
    heads = max(_SCORES_AT_ONCE // (query.shape[2] * key.shape[2]), 1)
    parts = (each.split(heads, 1) for each in (query * query.shape[-1] ** -0.5, key, value))
    attended = []
    for queries, keys, values in zip(*parts, strict=True):
        scores = queries @ keys.mT
        attended.append((scores if bias is None else scores.add_(bias)).softmax(-1, query.dtype) @ values)
    return torch.cat([each.transpose(1, 2) for each in attended], 2).flatten(2)


class Attention(nn.Module):
    """A residual attention layer, then a feed-forward one if `hidden` is not 0. It starts as the identity.

    Positions are added to queries and keys, never to values.
    """

    def __init__(self, width: int, heads: int, hidden: int = 0, dropout: float = 0.0) -> None:
        super().__init__()
        self.heads = heads
        self.norm = nn.LayerNorm(width)
        self.query, self.key, self.value = (nn.Linear(width, width) for _ in range(3))
        self.out = _zeroed(nn.Linear(width, width))
        self.dropout = nn.Dropout(dropout)
        self.feed_forward = None
        if hidden:
            last = _zeroed(nn.Linear(hidden, width))
            self.feed_forward = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, hidden), nn.GELU(), last)

    def forward(
        self,
        tokens: Tensor,
        positions: Tensor,
        other: Tensor | None = None,
        other_positions: Tensor | None = None,
    ) -> Tensor:
        """Attend to `other`, or to the tokens themselves. A batch of one in `other` serves the whole batch."""
        normed = self.norm(tokens)
        source = normed if other is None else self.norm(other)
        placed = source + (positions if other_positions is None else other_positions).to(source.dtype)
        parts = self.query(normed + positions.to(normed.dtype)), self.key(placed), self.value(source)
        query, key, value = (
            part.unflatten(-1, (self.heads, -1)).transpose(1, 2).expand(len(tokens), -1, -1, -1) for part in parts
        )
        tokens = tokens + self.dropout(self.out(attend(query, key, value)))
        return tokens if self.feed_forward is None else tokens + self.dropout(self.feed_forward(tokens))


class CompositeGate(nn.Module):
    """Composite self-attention: a channel gate and a spatial gate, both computed from the ungated tokens."""

    def __init__(self, width: int, reduction: int = 16) -> None:
        super().__init__()
        self.channel = nn.Sequential(
            nn.Linear(width, width // reduction), nn.ReLU(), nn.Linear(width // reduction, width)
        )
        self.spatial = nn.Linear(width, 1)

    def forward(self, tokens: Tensor) -> Tensor:
        return tokens * self.channel(tokens.mean(1, keepdim=True)).sigmoid() * self.spatial(tokens).sigmoid()


def _zeroed(layer: nn.Linear) -> nn.Linear:
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer

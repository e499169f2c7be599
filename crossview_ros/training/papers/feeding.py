"""Examples in an order, and with luck, that depend on the seed alone: not on threads, processes or restarts."""

from __future__ import annotations

import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor, nn

Example = tuple[np.ndarray, ...]


class Feed:
    """Goes through `count` examples in a new order each epoch, making the next batch while this one is trained on."""

    def __init__(
        self, make: Callable[[int, np.random.Generator], Example], count: int, batch_size: int, seed: int
    ) -> None:
        self._make, self._count, self._batch_size, self._seed = make, count, batch_size, seed
        self._pool = ThreadPoolExecutor(min(8, os.cpu_count() or 1), "examples")
        self._coming: dict[int, Future[Example]] = {}

    def batch(self, step: int, slots: range, device: torch.device) -> list[Tensor]:
        places = [step * self._batch_size + slot for slot in slots]
        futures = [self._coming.get(place) or self._pool.submit(self._example, place) for place in places]
        later = (place + self._batch_size for place in places)
        self._coming = {place: self._pool.submit(self._example, place) for place in later}
        columns = zip(*(future.result() for future in futures), strict=True)
        return [torch.from_numpy(np.stack(column)).to(device) for column in columns]

    def _example(self, place: int) -> Example:
        epoch, at = divmod(place, self._count)
        index = int(_order(self._seed, epoch, self._count)[at])
        return self._make(index, np.random.default_rng([self._seed, 1, place]))


@lru_cache(maxsize=2)
def _order(seed: int, epoch: int, count: int) -> np.ndarray:
    return np.random.default_rng([seed, 0, epoch]).permutation(count)


class ExampleDropout(nn.Module):
    """Dropout with a generator for each example, so that its mask is the same in whichever process it is trained."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self._rate = rate
        self._generators: list[torch.Generator] = []

    def install(self, model: nn.Module) -> None:
        for path, module in list(model.named_modules()):
            if isinstance(module, nn.Dropout):
                model.set_submodule(path, self)

    def seed(self, seeds: Tensor) -> None:
        self._generators = [torch.Generator(seeds.device).manual_seed(seed) for seed in seeds.tolist()]

    def forward(self, tokens: Tensor) -> Tensor:
        if not (self.training and self._rate):
            return tokens
        draws = [torch.rand(tokens.shape[1:], generator=each, device=tokens.device) for each in self._generators]
        return tokens * (torch.stack(draws) >= self._rate) / (1 - self._rate)

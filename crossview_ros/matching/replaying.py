"""CUDA graphs: an update is hundreds of small kernels, and launching them one by one takes longer than they run."""

from __future__ import annotations

import gc
import threading
from collections.abc import Callable, Sequence
from functools import lru_cache

import torch
from torch import Tensor

Function = Callable[..., Sequence[Tensor]]

# A capture fails if another thread uses the GPU meanwhile.
GPU_LOCK = threading.RLock()


class Replayed:
    """Calls a function of tensors through a graph captured for their shapes. Results last until the next call."""

    def __init__(self, function: Function, device: torch.device) -> None:
        self._function, self._device = function, device
        self._pool = torch.cuda.graph_pool_handle()  # one graph runs at a time, so they share their memory
        self._graph_for = lru_cache(maxsize=32)(self._capture)

    def __call__(self, *inputs: Tensor) -> Sequence[Tensor]:
        graph, slots, outputs = self._graph_for(tuple((tensor.shape, tensor.dtype) for tensor in inputs))
        for slot, tensor in zip(slots, inputs, strict=True):
            slot.copy_(tensor, non_blocking=True)
        graph.replay()
        return outputs

    def _capture(self, layout: tuple) -> tuple[torch.cuda.CUDAGraph, list[Tensor], Sequence[Tensor]]:
        slots = [torch.ones(shape, dtype=dtype, device=self._device) for shape, dtype in layout]
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            self._function(*slots)  # libraries make their plans and handles on first use, which a capture forbids
        torch.cuda.current_stream().wait_stream(side)
        graph = torch.cuda.CUDAGraph()
        gc.disable()  # freeing another matcher's graph in the middle would spoil this one
        try:
            with torch.cuda.graph(graph, self._pool, side):
                outputs = self._function(*slots)
        finally:
            gc.enable()
        return graph, slots, outputs

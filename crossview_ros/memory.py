"""glibc's allocator, set for work that makes and frees the same large tensors again and again."""

from __future__ import annotations

import ctypes
import sys

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # mallopt's parameters


def keep_freed_memory() -> None:
    """What goes back to the kernel returns a page fault at a time, which can double the time of a wide search."""
    if sys.platform == "linux":
        ctypes.CDLL(None).mallopt(_MMAP_THRESHOLD, 32 << 20)
        ctypes.CDLL(None).mallopt(_TRIM_THRESHOLD, 128 << 20)


def return_free_memory() -> None:
    """Searches of changing size leave holes in the heaps, which would stay: 230 MB after ten minutes."""
    ctypes.CDLL(None).malloc_trim(0)

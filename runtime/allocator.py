"""Memory for the results and the workspace of compiled programs."""

from __future__ import annotations

import sys
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from aotgrad.runtime.dtypes import Array, dtype

CACHE_LINE = ALIGNMENT = 64
# Below this size malloc reuses memory by itself. Above it, fresh pages can cost more than the kernel.
_RECYCLED_FROM_BYTES = 1 << 16
_BLOCKS_KEPT = 4
_UNUSED_SECONDS = 10


def _padded(count: int, element: str) -> Array:
    """`count` bytes, and room to align them."""
    try:
        return np.empty(count + ALIGNMENT, element)
    except (MemoryError, ValueError):  # the second is for more than addresses reach
        raise MemoryError(f"cannot allocate {count:,} bytes for a compiled program") from None


def aligned_bytes(count: int) -> Array:
    """Uninitialised bytes that start on a cache line."""
    block = _padded(count, "uint8")
    start = -block.ctypes.data % ALIGNMENT
    return block[start : start + count]


def extent_in_bytes(element: dtype, shape: Sequence[int], strides: Sequence[int]) -> int:
    """The distance from a tensor's first byte to just past its last."""
    if 0 in shape:
        return 0
    return (1 + sum((size - 1) * step for size, step in zip(shape, strides, strict=True))) * element.itemsize


def empty_strided(element: dtype, shape: Sequence[int], strides: Sequence[int]) -> Array:
    block = np.empty(extent_in_bytes(element, shape, strides), np.uint8)
    return np.ndarray(shape, element._numpy, block, 0, [step * element.itemsize for step in strides])


class _Block(NamedTuple):
    memory: Array
    start: int

    def references(self) -> int:
        return sys.getrefcount(self.memory)


# Measured, since how many references the counting itself takes differs between versions of Python.
_IDLE_REFERENCES = _Block(np.empty(0), 0).references()


def _new_block(size: int) -> _Block:
    # The void type marks a block whose tensor starts at its first aligned byte.
    memory = _padded(size, "V1")
    return _Block(memory, -memory.ctypes.data % ALIGNMENT)


class Recycler:
    """Hands out the arrays for one result, reusing a block once no array refers to it any more."""

    _last_search = 0.0

    def __init__(self) -> None:
        self._blocks: list[_Block] = []
        self._lock = threading.Lock()
        self._last_used = 0.0

    def take(self, size: int, shape: Sequence[int], element: np.dtype[Any], steps: Sequence[int]) -> Array:
        # Never wait: after a fork or a Ctrl-C, the lock may stay held.
        if not self._lock.acquire(blocking=False):
            return np.ndarray(shape, element, *_new_block(size), steps)
        try:
            self._last_used = time.monotonic()
            for block in self._blocks:
                if block.references() == _IDLE_REFERENCES and size <= len(block.memory) - ALIGNMENT <= 2 * size:
                    return np.ndarray(shape, element, *block, steps)
            _holders[id(self)] = self
            self._let_unused_go(self._last_used)
            block = _new_block(size)
            self._blocks = [*self._blocks[1 - _BLOCKS_KEPT :], block]
            return np.ndarray(shape, element, *block, steps)
        finally:
            self._lock.release()

    @staticmethod
    def _let_unused_go(now: float) -> None:
        """Programs stay cached long after their last call. They give their blocks up when another needs a new one."""
        if abs(now - Recycler._last_search) >= 1:
            Recycler._last_search = now
            for reference in _holders.valuerefs():
                if (each := reference()) is not None and now - each._last_used > _UNUSED_SECONDS:
                    each._blocks = []


_holders: weakref.WeakValueDictionary[int, Recycler] = weakref.WeakValueDictionary()


def allocator_for(
    element: dtype,
    shape: Sequence[int],
    strides: Sequence[int],
    recycler: Recycler,
    row_major: Callable[[Sequence[int], np.dtype[Any]], Callable[[], Array]],
) -> Callable[[], Array]:
    """A function that returns a new, uninitialised array of this dense layout on every call."""
    size = extent_in_bytes(element, shape, strides)
    if size >= _RECYCLED_FROM_BYTES:
        steps = [step * element.itemsize for step in strides]
        return partial(recycler.take, size, shape, element._numpy, steps)
    if empty_strided(element, shape, strides).flags.c_contiguous:
        return row_major(shape, element._numpy)
    return partial(empty_strided, element, shape, strides)

"""Tensor types, and the stride arithmetic that places a tensor in memory."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

from aotgrad.ir import sizes
from aotgrad.ir.sizes import Shape, Size
from aotgrad.runtime import dtypes

MAX_RANK = 64
_MAX_BYTES = 2**63 - 1

_Comparison = Callable[[Size, Size], bool]


class TensorType(NamedTuple):
    dtype: dtypes.dtype
    shape: Shape

    @property
    def numel(self) -> Size:
        return sizes.product(self.shape)

    @property
    def nbytes(self) -> Size:
        return self.numel * self.dtype.itemsize

    def __str__(self) -> str:
        return f"{self.dtype._short_name}{list(self.shape)}"


def require_possible(op: str, result: TensorType) -> None:
    """Compiled code might never store the tensor, but it would count its elements in 64 bits."""
    dtype, shape = result
    if len(shape) > MAX_RANK:
        raise RuntimeError(f"{op}: a tensor can have at most {MAX_RANK} dimensions, got {len(shape)}")
    count: Size = math.prod(shape)
    if type(count) is int and count * dtype.itemsize > _MAX_BYTES:
        raise RuntimeError(f"{op}: {result} is too large: its size in bytes overflows 64 bits")


def contiguous_strides(shape: Shape) -> Shape:
    # A cache would compare symbols with those of other captures, which may have the same names.
    return _row_major(shape) if sizes.Polynomial in map(type, shape) else _fixed_row_major(shape)


def _row_major(shape: Shape) -> Shape:
    return strides_in_order(shape, range(len(shape)))


_fixed_row_major = lru_cache(maxsize=4096)(_row_major)


def strides_in_order(shape: Shape, order: Sequence[int]) -> Shape:
    """Dense strides, with the dimensions nested as in `order`, outermost first."""
    strides: list[Size] = [1] * len(shape)
    step: Size = 1
    for dim in reversed(order):
        strides[dim] = step
        step = step * (shape[dim] or 1)
    return tuple(strides)


def order_in_memory(shape: Shape, strides: Shape) -> list[int]:
    """The reverse of `strides_in_order`. It is exact for dense strides, which estimates of symbolic ones are not."""
    outer, inner = [dim for dim, size in enumerate(shape) if size != 1], []
    step: Size = 1
    while (dim := next((each for each in outer if sizes.identical(strides[each], step)), None)) is not None:
        outer.remove(dim)
        inner.append(dim)
        step = step * (shape[dim] or 1)
    others = (dim for dim in range(len(shape)) if dim not in inner)
    return [*sorted(others, key=lambda dim: -sizes.estimate(strides[dim])), *reversed(inner)]


def is_contiguous(shape: Shape, strides: Shape) -> bool:
    expected = contiguous_strides(shape)
    return (
        strides == expected
        or 0 in shape
        or all(size == 1 or a == b for size, a, b in zip(shape, strides, expected, strict=True))
    )


def surely_contiguous(shape: Shape, strides: Shape) -> bool:
    """For shortcuts: it overlooks strides that are contiguous only for some values of the symbols."""
    if sizes.asking.oracle is None:
        return is_contiguous(shape, strides)
    dims = zip(shape, strides, contiguous_strides(shape), strict=True)
    return 0 in shape or all(sizes.identical(a, b) or size == 1 for size, a, b in dims)


def broadcast_shapes(op: str, shapes: Sequence[Shape]) -> Shape:
    result = max(shapes, key=len)
    for shape in shapes:
        if sizes.identical_shapes(shape, result) or not shape:
            continue
        padded = (1,) * (len(result) - len(shape)) + shape
        if any(1 not in (a, b) and a != b for a, b in zip(padded, result, strict=True)):
            listed = " and ".join(str(list(each)) for each in shapes if each)
            raise RuntimeError(f"{op}: shapes {listed} cannot be broadcast together")
        result = tuple(b if a == 1 else a for a, b in zip(padded, result, strict=True))
    return result


def reshape_groups(old: Shape, new: Shape, same: _Comparison = sizes.identical) -> list[tuple[list[int], list[int]]]:
    """Pair up the shortest runs of dimensions that hold equally many elements. Sizes of 1 are left out."""
    before, after = ([dim for dim, size in enumerate(shape) if size != 1] for shape in (old, new))
    groups = []
    while before and after:
        i, j = next(
            (i, j)
            for i in range(1, len(before) + 1)
            for j in range(1, len(after) + 1)
            if same(sizes.product(old[d] for d in before[:i]), sizes.product(new[d] for d in after[:j]))
        )
        groups.append((before[:i], after[:j]))
        before, after = before[i:], after[j:]
    return groups


def reshaped_strides(old: Shape, strides: Shape, new: Shape) -> Shape | None:
    """Strides that show the same memory in shape `new`, or None if that takes a copy."""
    if sizes.identical_shapes(old, new):
        return strides
    if surely_contiguous(old, strides):
        return contiguous_strides(new)
    found = _regrouped(old, strides, new, sizes.identical)
    # Sizes that happen to be equal can turn a copy into a view, but never a view into a copy.
    return _regrouped(old, strides, new, operator.eq) if found is None and sizes.asking.oracle else found


def _regrouped(old: Shape, strides: Shape, new: Shape, same: _Comparison) -> Shape | None:
    result: list[Size] = [1] * len(new)
    for before, after in reshape_groups(old, new, same):
        if not all(same(strides[a], strides[b] * old[b]) for a, b in itertools.pairwise(before)):
            return None
        step = strides[before[-1]]
        for dim in reversed(after):
            result[dim], step = step, step * new[dim]
    for dim in reversed(range(len(new))):
        if new[dim] == 1:
            result[dim] = result[dim + 1] * new[dim + 1] if dim + 1 < len(new) else strides[-1]
    return tuple(result)

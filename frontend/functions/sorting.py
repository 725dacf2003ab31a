"""Sorting and searching. Equal elements always keep their order, and NaN counts as the largest."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from aotgrad.frontend import dispatch, memory, symbolic
from aotgrad.frontend.functions import elementwise, indexing, shapes
from aotgrad.frontend.functions.binding import function, method, require_tensors
from aotgrad.frontend.functions.creation import tensor
from aotgrad.frontend.functions.cumulative import along, picked
from aotgrad.frontend.functions.indexing import laid_out, reshaped
from aotgrad.frontend.functions.promotion import Operand, common_dtype, converted, require_kind
from aotgrad.frontend.functions.reductions import Extreme
from aotgrad.frontend.tensor import Tensor, normalize_dim
from aotgrad.ir import ops
from aotgrad.ir.sizes import Size
from aotgrad.runtime import dtypes
from aotgrad.runtime.dtypes import Kind


def _length(op: str, x: Tensor, dim: int) -> Size:
    dim = normalize_dim(op, dim, x.ndim)
    return x._type.shape[dim] if x.ndim else 1


def first_in_order(lines: Tensor, length: Size | None = None, descending: bool = False) -> Tensor:
    """The positions of so many elements along the last dimension, or of all."""
    return ops.argsort(lines, length=lines._type.shape[-1] if length is None else length, descending=bool(descending))


@method
def sort(input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool | None = False) -> Extreme:
    """Values and indices along `dim`. It is always stable, and NaN counts as the largest."""
    pair = picked(input, dim, along("sort", input, dim, lambda lines: first_in_order(lines, None, descending)))
    return Extreme(*(laid_out(each, input._dense_strides()) for each in pair))


@method
def argsort(input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False) -> Tensor:
    """The positions that would sort `input` along `dim`."""
    order = along("argsort", input, dim, lambda lines: first_in_order(lines, None, descending))
    return laid_out(reshaped(order, input._type.shape), input._dense_strides())


def _checked_count(op: str, x: Tensor, dim: int, k: Any, least: int) -> Size:
    count, length = symbolic.unwrap(k), _length(op, x, dim)
    for low, high in ((least, count), (count, length)):
        symbolic.require_at_most(
            low, high, RuntimeError(f"{op}: k={k} is out of range for dimension {dim} of {x._type}")
        )
    return count


@method
def topk(input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Extreme:
    """The results are always in order, which `sorted=False` allows too."""
    if input.dtype is dtypes.bool:
        raise RuntimeError(f"topk: not defined for bool tensors, got {input._type}")
    count = _checked_count("topk", input, dim, k, 0)
    order = along("topk", input, dim, lambda lines: first_in_order(lines, count if input.ndim else 1, largest))
    return picked(input, dim, order)


def _require_elements(op: str, x: Tensor, dim: int) -> Tensor:
    symbolic.require_at_most(1, _length(op, x, dim), IndexError(f"{op}: dimension {dim} of {x._type} has no elements"))
    return require_kind(op, x, Kind.INTEGER)


def _one_per_line(x: Tensor, dim: int, indices: Tensor, keepdim: bool) -> Extreme:
    pair = picked(x, dim, indices)
    return pair if keepdim or not x.ndim else Extreme(*(dispatch.as_own(each.squeeze(dim)) for each in pair))


@method
def kthvalue(input: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> Extreme:
    """The `k`th smallest along `dim`, counted from 1, and its position."""
    count = _checked_count("kthvalue", _require_elements("kthvalue", input, dim), dim, k, 1)

    def position(lines: Tensor) -> Tensor:
        return ops.slice(first_in_order(lines, count), dim=lines.ndim - 1, start=count - 1, length=1, step=1)

    return _one_per_line(input, dim, along("kthvalue", input, dim, position), keepdim)


def _median(op: str, x: Tensor, dim: int | None, keepdim: bool, skips_nan: bool) -> Any:
    def position(lines: Tensor) -> Tensor:
        """Of the lower of the middle elements, or else of the first NaN."""
        numbers = ops.eq(lines, lines).sum(-1, keepdim=True)
        middle = ops.relu(numbers - 1) >> 1
        rank = middle if skips_nan else ops.where(numbers < lines.shape[-1], numbers, middle)
        return ops.gather(first_in_order(lines), rank, dim=lines.ndim - 1)

    if dim is not None:
        return _one_per_line(x, dim, along(op, _require_elements(op, x, dim), dim, position), keepdim)
    if x._type.numel == 0:
        return x.sum(dtype=x.dtype) + converted(math.nan, x.dtype)
    x = shapes.flatten(x)
    middle = _median(op, x.detach(), 0, False, skips_nan).values
    # Equal elements share the gradient.
    is_middle = ops.eq(x, middle) | (elementwise.isnan(x) & elementwise.isnan(middle))
    return ops.where(is_middle, x, converted(ops.amax.identity(x.dtype), x.dtype)).amax()


@method
def median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """The middle element, or the lower of the two. With a `dim`, values and indices."""
    return _median("median", input, dim, keepdim, skips_nan=False)


@method
def nanmedian(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """The `median` of the elements that are not NaN."""
    return _median("nanmedian", input, dim, keepdim, skips_nan=True)


def _places(op: str, lines: Tensor, values: Operand, out_int32: bool, right: bool) -> Tensor:
    dtype = common_dtype(op, lines, values)
    lines, wanted = (require_kind(op, converted(each, dtype), Kind.INTEGER) for each in (lines, values))
    shape = wanted._type.shape
    if lines.ndim == 1:
        wanted = shapes.flatten(wanted)
    elif not lines.ndim or lines._type.shape[:-1] != shape[:-1]:
        raise RuntimeError(f"{op}: {lines._type} is neither a vector, nor has a line for each of {wanted._type}")
    places = ops.searchsorted(lines, wanted, right=bool(right))
    return reshaped(places.int() if out_int32 else places, shape)


@function
def searchsorted(
    sorted_sequence: Tensor,
    input: Operand,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """Where each value would be inserted along the last dimension: before its equals, or with `right`, after them."""
    require_tensors("searchsorted", sorted_sequence)
    if side not in (None, "left", "right") or (right and side == "left"):
        raise RuntimeError(f"searchsorted: side must be 'left' or 'right', and agree with right={right}; got {side!r}")
    lines = sorted_sequence.detach()
    if sorter is not None:
        require_tensors("searchsorted", sorter)
        if sorter._type != lines._type._replace(dtype=dtypes.int64):
            raise RuntimeError(
                f"searchsorted: the sorter {sorter._type} does not hold int64 positions for {lines._type}"
            )
        lines = indexing.gather(lines, -1, sorter)
    return _places("searchsorted", lines, input, out_int32, right or side == "right")


@function
def bucketize(input: Operand, boundaries: Tensor, *, out_int32: bool = False, right: bool = False) -> Tensor:
    """For each element, where it would go in the sorted `boundaries`."""
    require_tensors("bucketize", boundaries)
    if boundaries.ndim != 1:
        raise RuntimeError(f"bucketize: the boundaries must be a vector, got {boundaries._type}")
    return _places("bucketize", boundaries, input, out_int32, right)


@method
def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """Always in order. The size of the result depends on values, so a compiled function that calls this is re-run."""
    if dim is not None and not input.ndim:
        raise IndexError("unique: the tensor has no dimensions")
    x, axis = (shapes.flatten(input), 0) if dim is None else (input, normalize_dim("unique", dim, input.ndim))
    array = dtypes.widened(memory.array_of(x, "asks for unique elements, so a size depends on values"))
    found = np.unique(array, True, True, True, None if x.ndim == 1 else axis, equal_nan=False)
    firsts, inverse, counts = (tensor(each.ravel(), dtype=dtypes.int64, device=x.device) for each in found[1:])
    values = indexing.take(ops.underivable(x, function="unique"), axis, firsts)
    inverse = reshaped(inverse, input._type.shape) if dim is None else inverse
    extras = [inverse] * bool(return_inverse) + [counts] * bool(return_counts)
    return (values, *extras) if extras else values

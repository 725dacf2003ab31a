"""`x[...] = value`, and the functions that overwrite the positions that a tensor names.

Where a position is named more than once, the last value stays, and only that one gets a gradient.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from aotgrad.frontend import dispatch
from aotgrad.frontend.functions import indexing, shapes
from aotgrad.frontend.functions.binding import elementwise, require_one_dtype, require_tensors
from aotgrad.frontend.functions.conversion import overwrite
from aotgrad.frontend.functions.creation import tensor
from aotgrad.frontend.functions.indexing import is_mask, is_single_position, reshaped, scattered, with_a_dimension
from aotgrad.frontend.functions.promotion import Operand, fitted
from aotgrad.frontend.functions.rearranging import movedim
from aotgrad.frontend.modes import current
from aotgrad.frontend.tensor import Tensor, normalize_dim
from aotgrad.ir import ops
from aotgrad.runtime import dtypes

_SCATTERS = {None: ops.scatter, "add": ops.scatter_add, "multiply": ops.scatter_mul}


@elementwise()
def index_copy(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """Put the slices of `source` along `dim` in place of the slices of `input` that `index` names."""
    require_one_dtype("index_copy", input, source)
    indexing.require_vector("index_copy", index)
    x, new, dim = with_a_dimension(input), with_a_dimension(source), normalize_dim("index_copy", dim, input.ndim)
    misfit = f"index_copy: cannot put {source._type} at {index._type} along {dim} of {input._type}"
    if new.ndim != x.ndim or new._type.shape[dim] != index._type.numel:
        raise IndexError(misfit)
    if new._type.shape != ops.replace_at(x._type.shape, dim, index._type.numel) or index.dtype is not dtypes.int64:
        raise RuntimeError(misfit)
    places = indexing.positions_along("index_copy", x, dim, index, IndexError)
    return reshaped(scattered(ops.scatter, x, dim, indexing.of_whole_slices(x, dim, places), new), input._type.shape)


@elementwise()
def scatter(
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Operand | None = None,
    *,
    value: Operand | None = None,
    reduce: str | None = None,
) -> Tensor:
    """Put each element of `src` at the place in `input` from which `gather` would read it."""
    source = value if src is None else src
    if source is None or not (src is None or value is None):
        raise TypeError("scatter: expected either src or value")
    if isinstance(value, Tensor) and not value.ndim:
        source = fitted("scatter", value, input.dtype)
    if reduce not in _SCATTERS:
        raise RuntimeError(f"scatter: reduce must be 'add' or 'multiply', got {reduce!r}")
    return indexing.scatter_with("scatter", partial(scattered, _SCATTERS[reduce]), input, dim, index, source)


def _without_leading_ones(value: Tensor, rank: int) -> Tensor:
    while value.ndim > rank and value._type.shape[0] == 1:
        value = value[0]
    return value


def _put_under_mask(op: str, x: Tensor, dim: int, mask: Tensor, value: Tensor, accumulate: bool) -> Tensor | None:
    """If every selected slice gets the same value, nobody needs to know how many there are. Otherwise None."""
    before, after = x._type.shape[:dim], x._type.shape[dim + mask.ndim :]
    rank = len(before) + 1 + len(after)
    value = _without_leading_ones(value, rank)
    shape = (1,) * (rank - value.ndim) + value._type.shape
    if shape[dim] != 1:
        return None
    ops.expand.meta(op, value._type, shape=(*before, 1, *after))
    new = ops.reshape(value, shape=(*shape[:dim], *(1,) * mask.ndim, *shape[dim + 1 :]))
    return ops.where(ops.reshape(mask, shape=mask._type.shape + (1,) * len(after)), x + new if accumulate else new, x)


def _put(op: str, x: Tensor, indices: dict[int, Tensor], value: Tensor, accumulate: bool = False) -> Tensor:
    """`x` with `value`, which broadcasts to what these indices would read, in those places."""
    if len(indices) == 1:
        ((dim, index),) = indices.items()
        if is_mask(index) and (result := _put_under_mask(op, x, dim, index, value, accumulate)) is not None:
            return result
    indices = indexing.without_masks(x, indices)
    places, dims = indexing.flat_positions(x, indices), list(indices)
    others = [dim for dim in range(x.ndim) if dim not in indices]
    rest = tuple(x._type.shape[dim] for dim in others)
    # The dimensions of the indices stay in their place, unless they are apart. Single positions do not count.
    starts = {sum(other < dim for other in others) for dim, index in indices.items() if index.ndim}
    start = starts.pop() if len(starts) == 1 else 0
    first = dims[0] if dims[-1] - dims[0] < len(dims) else 0  # where they come together, to be flattened
    together = range(first, first + len(dims))
    if value.ndim:
        selected = (*rest[:start], *places._type.shape, *rest[start:])
        value = _without_leading_ones(value, len(selected))
        ops.expand.meta(op, value._type, shape=selected)
        source, destination = (range(dim, dim + places.ndim) for dim in (start, first))
        value = movedim(ops.expand(value, shape=selected), source, destination)
        value = ops.reshape(value, shape=(*rest[:first], places._type.numel, *rest[first:]))
    moved = movedim(x, dims, together)
    flat = shapes.flatten(moved, first, together[-1])
    scatter = ops.scatter_add if accumulate else ops.scatter
    flat = scattered(scatter, flat, first, indexing.of_whole_slices(flat, first, places), value)
    return movedim(ops.reshape(flat, shape=moved._type.shape), together, dims)


def _stored(op: str, x: Tensor, indices: dict[int, Tensor], value: Operand) -> Tensor:
    """As in PyTorch, a tensor is converted only if it is one number under a mask, or goes to single positions."""
    if isinstance(value, Tensor):
        fills_a_mask = value._type.numel == 1 and list(map(is_mask, indices.values())) == [True]
        if not fills_a_mask and not all(map(is_single_position, indices.values())):
            require_one_dtype(op, x, value)
    return fitted(op, value, x.dtype)


@elementwise()
def index_put(input: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False) -> Tensor:
    """A copy with `values` at `indices`, or added there with `accumulate`."""
    shapes.require_list("index_put", indices)
    require_tensors("index_put", input, values)
    if not indices:
        raise RuntimeError("index_put: expected at least one index")
    _, by_dim = indexing.apply_basic(input, indexing.index_items(tuple(indices)), only_views=True)
    result = _put("index_put", input, by_dim, _stored("index_put", input, by_dim, values), accumulate)
    return dispatch.restrided(result, input._dense_strides())


def _setitem(x: Tensor, key: Any, value: Any) -> None:
    if isinstance(value, list | tuple | np.ndarray):
        value = tensor(value, dtype=x.dtype, device=x.device)
    if is_mask(key) and key._type.shape == x._type.shape[: key.ndim] and not getattr(value, "ndim", 0):
        x.masked_fill_(key[(..., *[None] * (x.ndim - key.ndim))], value)
        return
    items = indexing.index_items(key)
    if current.recorder is None and not x.is_meta:  # a position that is read makes a view, which spares a copy of x
        items = [int(item) if is_single_position(item) else item for item in items]
    view, indices = indexing.apply_basic(x, items, only_views=True)
    if not indices:
        overwrite("__setitem__", view, _without_leading_ones(value, view.ndim) if isinstance(value, Tensor) else value)
        return
    if isinstance(value, Tensor) and all(map(is_single_position, indices.values())):
        value = ops.copy(value)  # it may be another slice of x
    new = _stored("__setitem__", x, indices, value)
    dispatch.write("__setitem__", view, lambda old: _put("__setitem__", old, indices, new), [new])


Tensor.__setitem__ = _setitem

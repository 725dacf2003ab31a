"""Diagonals and triangles of matrices."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from aotgrad.frontend import dispatch, symbolic
from aotgrad.frontend.functions import shapes
from aotgrad.frontend.functions.binding import elementwise, factory, method, require_tensors
from aotgrad.frontend.functions.conversion import contiguous
from aotgrad.frontend.functions.creation import DType, chosen_dtype, positions, tensor
from aotgrad.frontend.functions.promotion import filled, require_kind
from aotgrad.frontend.functions.rearranging import distinct_dims, movedim
from aotgrad.frontend.tensor import Tensor
from aotgrad.ir import ops, sizes
from aotgrad.ir.sizes import Size
from aotgrad.ir.types import contiguous_strides
from aotgrad.runtime import dtypes
from aotgrad.runtime.dtypes import Array, Kind


@method
def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """A view. The diagonal takes the place of the two dimensions, at the end."""
    offset, dims = symbolic.plain_int("diagonal", offset), distinct_dims("diagonal", (dim1, dim2), input.ndim)
    starts, shape = (max(-offset, 0), max(offset, 0)), input._type.shape
    length = sizes.maximum(sizes.minimum(shape[dims[0]] - starts[0], shape[dims[1]] - starts[1]), 0)
    for dim, start in zip(dims, starts, strict=True):
        if length != shape[dim]:
            input = ops.slice(input, dim=dim, start=start if length != 0 else 0, length=length, step=1)
    return ops.diagonal(input, dims=tuple(dims))


def diagonal_copy(x: Tensor, offset: int = 0) -> Tensor:
    """A diagonal of the last two dimensions, which it replaces."""
    view = diagonal(x, offset, -2, -1)
    return dispatch.contiguous_copy(view)


def _offsets(rows: Size, columns: Size) -> Tensor:
    """For each place in a matrix, the diagonal that it lies on."""
    return positions(columns) - shapes.unsqueeze(positions(rows), 1)


def _kept(keep: Tensor, x: Tensor) -> Tensor:
    shape = (*x._type.shape[:-2], *keep._type.shape)
    return dispatch.apply(ops.where, (keep, x, filled(0, x.dtype)), {}, contiguous_strides(shape))


@method
def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Matrices with the last dimension on their diagonals."""
    offset, dims = symbolic.plain_int("diag_embed", offset), distinct_dims("diag_embed", (dim1, dim2), input.ndim + 1)
    *batch, length = input._type.shape
    size = length + abs(offset)
    padded = shapes.cat([input, filled(0, input.dtype, (*batch, abs(offset)))], -1) if offset else input
    # Above the main diagonal an element's position is its row, and below it its column.
    matrices = _kept(ops.eq(_offsets(size, size), offset), shapes.unsqueeze(padded, -1 if offset > 0 else -2))
    return dispatch.as_own(contiguous(movedim(matrices, (-2, -1), dims)))


@method
def diag(input: Tensor, diagonal: int = 0) -> Tensor:
    """A matrix with a vector on its diagonal, or a matrix's diagonal."""
    if input.ndim not in (1, 2):
        raise RuntimeError(f"diag: expected a vector or a matrix, got {input._type}")
    return (diag_embed if input.ndim == 1 else diagonal_copy)(input, symbolic.plain_int("diag", diagonal))


@method
def trace(input: Tensor) -> Tensor:
    """The sum of a matrix's diagonal."""
    if input.ndim != 2:
        raise RuntimeError(f"trace: expected a matrix, got {input._type}")
    total: Tensor = diagonal_copy(require_kind("trace", input, Kind.INTEGER)).sum()
    return total


def _offsets_in(op: str, x: Tensor) -> Tensor:
    require_tensors(op, x)
    if x.ndim < 2:
        raise RuntimeError(f"{op}: expected at least 2 dimensions, got {x._type}")
    return _offsets(*x._type.shape[-2:])


@elementwise()
def tril(input: Tensor, diagonal: int = 0) -> Tensor:
    """A copy with zeros above the given diagonal."""
    return _kept(_offsets_in("tril", input) <= symbolic.wrap(symbolic.unwrap(diagonal)), input)


@elementwise()
def triu(input: Tensor, diagonal: int = 0) -> Tensor:
    """A copy with zeros below the given diagonal."""
    return _kept(_offsets_in("triu", input) >= symbolic.wrap(symbolic.unwrap(diagonal)), input)


def _places(op: str, row: int, col: int, dtype: DType, is_inside: Callable[[Array], Array]) -> Tensor:
    row, col = (symbolic.plain_int(op, size) for size in (row, col))
    if min(row, col) < 0:
        raise RuntimeError(f"{op}: sizes must not be negative, got {row} and {col}")
    inside = is_inside(np.arange(col) - np.arange(row)[:, None])
    return tensor(np.stack(inside.nonzero()), dtype=chosen_dtype(op, dtype, dtypes.int64))


@factory
def tril_indices(row: int, col: int, offset: int = 0, *, dtype: DType = None) -> Tensor:
    """The rows and columns of a matrix's lower triangle."""
    return _places("tril_indices", row, col, dtype, lambda offsets: offsets <= int(offset))


@factory
def triu_indices(row: int, col: int, offset: int = 0, *, dtype: DType = None) -> Tensor:
    """The rows and columns of a matrix's upper triangle."""
    return _places("triu_indices", row, col, dtype, lambda offsets: offsets >= int(offset))

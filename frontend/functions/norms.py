"""The functions of `aotgrad.linalg` that need no factorization: norms and products."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

from aotgrad.frontend import dispatch, symbolic
from aotgrad.frontend.functions import diagonals, reductions
from aotgrad.frontend.functions.binding import function, require_one_dtype, require_tensors, rounded_once
from aotgrad.frontend.functions.conversion import contiguous
from aotgrad.frontend.functions.creation import DType
from aotgrad.frontend.functions.factorizations import require_matrices
from aotgrad.frontend.functions.promotion import require_kind
from aotgrad.frontend.functions.rearranging import distinct_dims, roll
from aotgrad.frontend.functions.reductions import Dims
from aotgrad.frontend.tensor import Tensor, normalize_dim
from aotgrad.ir import sizes
from aotgrad.runtime.dtypes import Kind


@function
def vector_norm(x: Tensor, ord: float = 2, dim: Dims = None, keepdim: bool = False, *, dtype: DType = None) -> Tensor:
    """The norm of order `ord` along `dim`."""
    require_tensors("linalg.vector_norm", x)
    if ord is None or isinstance(ord, str):
        raise TypeError(f"linalg.vector_norm: ord must be a number, got {ord!r}")
    return reductions.norm(x, ord, dim, keepdim, dtype=dtype)


@function
def matrix_norm(
    input: Tensor, ord: float | str = "fro", dim: Dims = (-2, -1), keepdim: bool = False, *, dtype: DType = None
) -> Tensor:
    """A norm of each matrix, by default Frobenius's. None may need an SVD."""
    require_matrices("linalg.matrix_norm", input)
    if not isinstance(dim, Sequence) or len(dim) != 2:
        raise RuntimeError(f"linalg.matrix_norm: dim must be two dimensions, got {dim}")
    dims = distinct_dims("linalg.matrix_norm", dim, input.ndim)
    if ord == "fro":
        return reductions.norm(input, 2, dims, keepdim, dtype=dtype)
    if ord in ("nuc", 2, -2):
        raise NotImplementedError(f"linalg.matrix_norm: ord={ord!r} is not supported, since it needs singular values")
    if isinstance(ord, str) or abs(ord) not in (1, math.inf):
        raise RuntimeError(f"linalg.matrix_norm: there is no matrix norm of order {ord!r}")
    summed, compared = dims if abs(ord) == 1 else dims[::-1]
    sums = reductions.norm(input, 1, summed, True, dtype=dtype)
    if ord > 0 and symbolic.equal(sums._type.shape[compared], 0):
        return reductions.sum(sums, dims, keepdim)
    return (reductions.amax if ord > 0 else reductions.amin)(sums, dims, keepdim)


@function
def norm(
    input: Tensor, ord: float | str | None = None, dim: Dims = None, keepdim: bool = False, *, dtype: DType = None
) -> Tensor:
    """`vector_norm` or `matrix_norm`, by the number of dimensions."""
    require_tensors("linalg.norm", input)
    count = input.ndim if dim is None else len(dim) if isinstance(dim, Sequence) else 1
    if count not in (1, 2) and not (ord is None and dim is None):
        raise RuntimeError(f"linalg.norm: expected one or two dimensions, got dim={dim} for {input._type}")
    if isinstance(ord, str) or (count == 2 and ord is not None):
        return matrix_norm(input, ord, tuple(range(count)) if dim is None else dim, keepdim, dtype=dtype)
    return vector_norm(input, 2 if ord is None else ord, dim, keepdim, dtype=dtype)


@function
@rounded_once
def cross(input: Tensor, other: Tensor, *, dim: int = -1) -> Tensor:
    """The cross product of the 3-vectors along `dim`."""
    require_one_dtype("linalg.cross", input, other)
    a, b = require_kind("linalg.cross", input, Kind.INTEGER), other
    dim = normalize_dim("linalg.cross", dim, a.ndim)
    if a.ndim != b.ndim or not a.ndim or not all(symbolic.equal(each._type.shape[dim], 3) for each in (a, b)):
        raise RuntimeError(
            f"linalg.cross: expected equal ranks, and size 3 at dimension {dim}; got {a._type} and {b._type}"
        )
    return contiguous(roll(a, -1, dim) * roll(b, 1, dim) - roll(a, 1, dim) * roll(b, -1, dim))


@function
@rounded_once
def vecdot(x: Tensor, y: Tensor, *, dim: int = -1) -> Tensor:
    """The inner products along `dim`."""
    require_one_dtype("linalg.vecdot", x, y)
    if not x.is_floating_point():
        raise RuntimeError(f"linalg.vecdot: expected floating point tensors, got {x._type}")
    return reductions.sum(x * y, symbolic.plain_int("linalg.vecdot", dim))


@function
def multi_dot(tensors: Sequence[Tensor]) -> Any:
    """In the order that takes the fewest multiplications."""
    require_one_dtype("linalg.multi_dot", *tensors)
    if len(tensors) < 2:
        raise RuntimeError(f"linalg.multi_dot: expected at least 2 tensors, got {len(tensors)}")
    first, *inner, last = tensors
    if any(each.ndim != 2 for each in inner) or not {first.ndim, last.ndim} <= {1, 2}:
        listed = ", ".join(str(each._type) for each in tensors)
        raise RuntimeError(f"linalg.multi_dot: expected matrices, or vectors at the ends, got {listed}")
    matrices = [first if first.ndim == 2 else first[None], *inner, last if last.ndim == 2 else last[:, None]]
    edges = [matrices[0]._type.shape[0], *(each._type.shape[1] for each in matrices)]
    lengths = [sizes.bounds(size)[0] for size in edges]

    @cache
    def cheapest(start: int, stop: int) -> tuple[float, int]:
        """The cost of multiplying matrices[start:stop], and where to split them."""
        ends = lengths[start] * lengths[stop]
        cuts = range(start + 1, stop)
        costs = ((cheapest(start, cut)[0] + cheapest(cut, stop)[0] + ends * lengths[cut], cut) for cut in cuts)
        return min(costs, default=(0, stop))

    def product(start: int, stop: int) -> Any:
        cut = cheapest(start, stop)[1]
        return matrices[start] if cut == stop else product(start, cut) @ product(cut, stop)

    return dispatch.as_own(product(0, len(matrices)).reshape((*first.shape[:-1], *last.shape[1:])))


@function
def diagonal(A: Tensor, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """A view of the diagonals of the last two dimensions."""
    return diagonals.diagonal(A, offset, dim1, dim2)

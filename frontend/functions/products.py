"""Matrix and vector products."""

from __future__ import annotations

import math
from typing import Any

from aotgrad.frontend import dispatch
from aotgrad.frontend.functions.binding import (
    elementwise,
    function,
    method,
    require_one_dtype,
    require_tensors,
    rounded_once,
)
from aotgrad.frontend.functions.conversion import contiguous
from aotgrad.frontend.functions.elementwise import scaled
from aotgrad.frontend.functions.promotion import Operand, converted, promoted, require_kind
from aotgrad.frontend.tensor import Tensor
from aotgrad.ir import ops, sizes
from aotgrad.ir.sizes import Shape
from aotgrad.ir.types import broadcast_shapes
from aotgrad.runtime import dtypes
from aotgrad.runtime.dtypes import Kind


def _as(x: Tensor, shape: Shape, view: Any = ops.reshape) -> Tensor:
    return x if x._type.shape == shape else view(x, shape=shape)


def multiply(op: str, a: Tensor, b: Tensor, ranks: tuple[int, int] | None = None) -> Tensor:
    require_tensors(op, a, b)
    left, right = a._type.shape, b._type.shape
    require_one_dtype(op, a, b)
    require_kind(op, a, Kind.INTEGER)
    if ranks and ranks != (a.ndim, b.ndim):
        raise RuntimeError(f"{op}: expected {ranks[0]} and {ranks[1]} dimensions, got {a._type} and {b._type}")
    if not left or not right or left[-1] != right[-min(b.ndim, 2)]:
        raise RuntimeError(f"{op}: shapes cannot be multiplied, got {a._type} and {b._type}")
    rows, depth, columns = left[-2:-1], left[-1], right[1:][-1:]
    batch = broadcast_shapes(op, (left[:-2], right[:-2]))
    if b.ndim <= 2:  # one tall product, whose weight gradient needs no sum over the batch
        a, b = _as(a, (sizes.product(left[:-1]), depth)), _as(b, (depth, *(columns or (1,))))
    else:
        a, b = _as(a, (*batch, *(rows or (1,)), depth), ops.expand), _as(b, (*batch, depth, *columns), ops.expand)
    return dispatch.as_own(_as(ops.matmul(a, b), (*batch, *rows, *columns)))


@method
def matmul(input: Tensor, other: Tensor) -> Tensor:
    """input @ other, for vectors, matrices, and batches that broadcast."""
    return multiply("matmul", input, other)


Tensor.__matmul__ = lambda self, other: matmul(self, other) if isinstance(other, Tensor) else NotImplemented


@method
def mm(input: Tensor, mat2: Tensor) -> Tensor:
    """The product of two matrices."""
    return multiply("mm", input, mat2, (2, 2))


def _multiply_batches(op: str, a: Tensor, b: Tensor) -> Tensor:
    require_tensors(op, a, b)
    if a._type.shape[:1] != b._type.shape[:1]:
        raise RuntimeError(f"{op}: expected equal batch sizes, got {a._type} and {b._type}")
    return multiply(op, a, b, (3, 3))


@method
def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    """The products of two equally long batches of matrices."""
    return _multiply_batches("bmm", input, mat2)


@method
def mv(input: Tensor, vec: Tensor) -> Tensor:
    """A matrix times a vector."""
    return multiply("mv", input, vec, (2, 1))


@method
def dot(input: Tensor, tensor: Tensor) -> Tensor:
    """The inner product of two vectors."""
    return multiply("dot", input, tensor, (1, 1))


@method
def vdot(input: Tensor, other: Tensor) -> Tensor:
    """The same as `dot`, since there are no complex numbers."""
    return multiply("vdot", input, other, (1, 1))


@method
def inner(input: Tensor, other: Tensor) -> Tensor:
    """Contracts the last dimension of each."""
    require_tensors("inner", other)
    if not input.ndim or not other.ndim:
        return input * other
    *kept, depth = other._type.shape
    product = multiply("inner", input, _as(other, (sizes.product(kept), depth)).mT)
    return dispatch.as_own(_as(product, (*input._type.shape[:-1], *kept)))


@method
def outer(input: Tensor, vec2: Tensor) -> Any:
    """The matrix of the products of two vectors' elements."""
    require_tensors("outer", vec2)
    if (input.ndim, vec2.ndim) != (1, 1):
        raise RuntimeError(f"outer: expected two vectors, got {input._type} and {vec2._type}")
    return input.unsqueeze(1) * vec2


def _added_to_product(op: str, x: Tensor, product: Tensor, beta: Operand, alpha: Operand) -> Tensor:
    require_tensors(op, x)
    if x.dtype is not product.dtype:
        raise RuntimeError(f"{op}: expected tensors of one dtype, got {x._type} and a product of {product._type}")
    ops.expand.meta(op, x._type, shape=product._type.shape)
    term = scaled(op, product, alpha)
    if isinstance(beta, int | float) and beta != 0:
        return term + scaled(op, x, beta)
    # If beta is zero, not even a NaN in x shows, but x gets its gradient of zero.
    return ops.where(ops.eq(converted(beta, dtypes.float64), 0), term, term + scaled(op, x, beta))


@elementwise()
def addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Operand = 1, alpha: Operand = 1) -> Tensor:
    """beta * input + alpha * (mat1 @ mat2)."""
    return _added_to_product("addmm", input, multiply("addmm", mat1, mat2, (2, 2)), beta, alpha)


@elementwise()
def baddbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Operand = 1, alpha: Operand = 1) -> Tensor:
    """beta * input + alpha * bmm(batch1, batch2)."""
    return _added_to_product("baddbmm", input, _multiply_batches("baddbmm", batch1, batch2), beta, alpha)


@elementwise()
def addbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Operand = 1, alpha: Operand = 1) -> Tensor:
    """beta * input + alpha * the sum of the products batch1[i] @ batch2[i]."""
    products = _multiply_batches("addbmm", batch1, batch2)
    return _added_to_product("addbmm", input, products.sum(0, dtype=products.dtype), beta, alpha)


@elementwise()
def addmv(input: Tensor, mat: Tensor, vec: Tensor, *, beta: Operand = 1, alpha: Operand = 1) -> Tensor:
    """beta * input + alpha * (mat @ vec)."""
    return _added_to_product("addmv", input, multiply("addmv", mat, vec, (2, 1)), beta, alpha)


@elementwise()
def addr(input: Tensor, vec1: Tensor, vec2: Tensor, *, beta: Operand = 1, alpha: Operand = 1) -> Tensor:
    """beta * input + alpha * outer(vec1, vec2)."""
    require_tensors("addr", input)
    x, product = promoted("addr", input, outer(vec1, vec2))
    return _added_to_product("addr", x, product, beta, alpha)


@method
def kron(input: Tensor, other: Tensor) -> Tensor:
    """The Kronecker product."""
    require_tensors("kron", other)
    rank = max(input.ndim, other.ndim)
    left, right = ((1,) * (rank - each.ndim) + each._type.shape for each in (input, other))
    blocks = _as(input, tuple(each for size in left for each in (size, 1)))
    within = _as(other, tuple(each for size in right for each in (1, size)))
    return dispatch.as_own(_as(contiguous(blocks * within), tuple(a * b for a, b in zip(left, right, strict=True))))


# For each compute_mode, how many points it takes before Euclidean distances come from a matrix product.
_POINTS_FOR_A_PRODUCT = {
    "use_mm_for_euclid_dist_if_necessary": 26,
    "use_mm_for_euclid_dist": 0,
    "donot_use_mm_for_euclid_dist": math.inf,
}


@function
@rounded_once
def cdist(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: str = "use_mm_for_euclid_dist_if_necessary") -> Any:
    """The distance from each row of `x1` to each row of `x2`. The matrix product is quicker, but less exact near 0."""
    require_tensors("cdist", x1, x2)
    if compute_mode not in _POINTS_FOR_A_PRODUCT:
        raise ValueError(f"cdist: compute_mode must be one of {list(_POINTS_FOR_A_PRODUCT)}, got {compute_mode!r}")
    if min(x1.ndim, x2.ndim) < 2 or x1._type.shape[-1] != x2._type.shape[-1]:
        raise RuntimeError(f"cdist: expected matrices with equally many columns, got {x1._type} and {x2._type}")
    if x1.dtype is not x2.dtype or not x1.is_floating_point():
        raise RuntimeError(f"cdist: expected tensors of one floating point dtype, got {x1._type} and {x2._type}")
    if not p >= 0:
        raise RuntimeError(f"cdist: p must not be negative, got {p}")
    if p == 2 and max(sizes.bounds(x._type.shape[-2])[0] for x in (x1, x2)) >= _POINTS_FOR_A_PRODUCT[compute_mode]:
        squares1, squares2 = ((x * x).sum(-1, keepdim=True) for x in (x1, x2))
        return ops.sqrt(ops.relu((x1 * -2) @ x2.mT + squares1 + squares2.mT))
    differences = x1.unsqueeze(-2) - x2.unsqueeze(-3)
    if p == 0 or x1._type.shape[-1] == 0:
        return ops.minimum(ops.ceil(ops.abs(differences)), 1).sum(-1)
    return differences.norm(p, -1)

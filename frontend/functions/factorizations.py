"""The functions of `aotgrad.linalg` that factor a matrix, or solve with one.

Results are laid out column by column, as PyTorch's are.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from aotgrad.frontend import dispatch, symbolic
from aotgrad.frontend.functions.binding import function, require_one_dtype, require_tensors
from aotgrad.frontend.functions.creation import positions
from aotgrad.frontend.functions.diagonals import diagonal_copy, tril, triu
from aotgrad.frontend.functions.promotion import converted, filled
from aotgrad.frontend.functions.rearranging import movedim
from aotgrad.frontend.functions.shapes import cat
from aotgrad.frontend.tensor import Tensor
from aotgrad.ir import ops
from aotgrad.ir.sizes import Shape
from aotgrad.ir.types import broadcast_shapes, strides_in_order
from aotgrad.runtime import dtypes


class LinAlgError(RuntimeError):
    """A matrix is singular, or is not positive definite."""

    __module__ = "aotgrad.linalg"


class CholeskyAndInfo(NamedTuple):
    L: Tensor
    info: Tensor


class InverseAndInfo(NamedTuple):
    inverse: Tensor
    info: Tensor


class SolutionAndInfo(NamedTuple):
    result: Tensor
    info: Tensor


class SignAndLogarithm(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


class QR(NamedTuple):
    Q: Tensor
    R: Tensor


# Arguments and results


def require_matrices(op: str, *given: Tensor) -> None:
    require_tensors(op, *given)
    for x in given:
        if x.ndim < 2:
            raise RuntimeError(f"{op}: expected at least 2 dimensions, got {x._type}")


def require_square(op: str, a: Tensor) -> None:
    require_matrices(op, a)
    if not symbolic.equal(*a._type.shape[-2:]):
        raise RuntimeError(f"{op}: expected square matrices, got {a._type}")


def _factorable(op: str, a: Tensor) -> Tensor:
    require_matrices(op, a)
    if a.dtype not in (dtypes.float32, dtypes.float64):
        raise RuntimeError(f"{op}: expected float32 or float64 matrices, got {a._type}")
    return a


def square(op: str, a: Tensor) -> Tensor:
    require_square(op, a)
    return _factorable(op, a)


def require_system(op: str, a: Tensor, b: Tensor, *, left: bool = True) -> None:
    require_matrices(op, square(op, a), b)
    require_one_dtype(op, a, b)
    if not symbolic.equal(a._type.shape[-1], b._type.shape[-2 if left else -1]):
        raise RuntimeError(f"{op}: A = {a._type} and B = {b._type} do not fit {'AX = B' if left else 'XA = B'}")
    broadcast_shapes(op, (a._type.shape[:-2], b._type.shape[:-2]))


def by_columns(x: Tensor) -> Tensor:
    strides = strides_in_order(x._type.shape, (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))
    return dispatch.as_own(x) if x._strides == strides else dispatch.restrided(x, strides)


def in_batch(x: Tensor, batch: Shape) -> Tensor:
    return x if x._type.shape[:-2] == batch else ops.expand(x, shape=(*batch, *x._type.shape[-2:]))


def solved(solve: Callable[..., Tensor], matrices: tuple[Tensor, ...], b: Tensor) -> Tensor:
    """`solve(*matrices, b)`, broadcast. One matrix takes a whole batch of right-hand sides as more columns."""
    if matrices[0].ndim == 2 < b.ndim:
        columns = movedim(b, -2, 0)
        return movedim(solve(*matrices, columns.flatten(1)).reshape(columns.shape), 0, -2)
    batch = broadcast_shapes("solve", (matrices[0]._type.shape[:-2], b._type.shape[:-2]))
    return solve(*(in_batch(each, batch) for each in (*matrices, b)))


def over_triangle(a: Tensor, b: Tensor, *, upper: bool) -> Tensor:
    return solved(lambda a, b: ops.triangular_solve(a, b, upper=upper), (a,), b)


# Failures


def _ordinals(verdicts: Tensor) -> Tensor:
    return ops.expand(positions(verdicts._type.shape[-1]) + 1, shape=verdicts._type.shape)


def _info(verdicts: Tensor) -> Tensor:
    """LAPACK's: the first row with a false verdict, counted from 1. It is 0 if there is none."""
    never = 2**31 - 1
    first = ops.amin(ops.where(verdicts, never, _ordinals(verdicts).int()), dims=(verdicts.ndim - 1,), keepdim=False)
    return ops.where(ops.eq(first, never), 0, first)


def _require(verdicts: Tensor, message: str) -> None:
    ops.check(_ordinals(verdicts), verdicts, fault=ops.Fault(LinAlgError, message))


def _are_pivots(factors: Tensor) -> Tensor:
    return ops.ne(diagonal_copy(factors.detach()), 0)


def require_regular(op: str, factors: Tensor) -> None:
    _require(_are_pivots(factors), f"{op}: the matrix is singular: diagonal element {{}} of its factor is zero")


# Cholesky


def _cholesky(op: str, a: Tensor, upper: bool, check_errors: bool) -> tuple[Tensor, Tensor]:
    """The factor, and a verdict on each of its rows."""
    factor = ops.cholesky(square(op, a) if upper else square(op, a).mT)
    verdicts = ops.lt(0, diagonal_copy(factor.detach()))
    if check_errors:
        _require(verdicts, f"{op}: the input is not positive-definite (the leading minor of order {{}} is not)")
    return by_columns(factor if upper else factor.mT), verdicts


@function
def cholesky(input: Tensor, *, upper: bool = False) -> Tensor:
    """The lower triangular L with L @ L.mT == A. It raises unless A is positive definite."""
    return _cholesky("linalg.cholesky", input, upper, True)[0]


@function
def cholesky_ex(input: Tensor, *, upper: bool = False, check_errors: bool = False) -> CholeskyAndInfo:
    """`cholesky`, and in place of an error an `info` that is not zero."""
    factor, verdicts = _cholesky("linalg.cholesky_ex", input, upper, check_errors)
    return CholeskyAndInfo(factor, _info(verdicts))


@function
def solve_triangular(input: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False) -> Any:
    """`solve`, reading only one triangle of A."""
    require_tensors("linalg.solve_triangular", input, B)
    b = converted(B, input.dtype)
    require_system("linalg.solve_triangular", input, b, left=left)
    a = triu(input, int(unitriangular)) if upper else tril(input, -int(unitriangular))
    a = a + ops.identity_like(a) if unitriangular else a
    return by_columns(over_triangle(a, b, upper=bool(upper)) if left else over_triangle(a.mT, b.mT, upper=not upper).mT)


# LU


def _lu(op: str, a: Tensor, check_errors: bool) -> Tensor:
    factors = ops.lu(square(op, a))
    if check_errors:
        require_regular(op, factors)
    return factors


def _solve(op: str, a: Tensor, b: Tensor, left: bool, check_errors: bool) -> tuple[Tensor, Tensor]:
    """The solution, and the factors of `a`."""
    require_tensors(op, a, b)
    is_vector = b.ndim == 1 or (
        b.ndim == a.ndim - 1 and all(map(symbolic.equal, b._type.shape[::-1], a._type.shape[-2::-1]))
    )
    b = b.unsqueeze(-1) if is_vector else b
    require_system(op, a, b, left=left)
    factors = _lu(op, a, check_errors)
    x = by_columns(solved(lambda *each: ops.lu_solve(*each, transposed=not left), (a, factors), b if left else b.mT))
    x = x if left else x.mT
    return dispatch.as_own(x.squeeze(-1) if is_vector else x), factors


@function
def solve(A: Tensor, B: Tensor, *, left: bool = True) -> Tensor:
    """The X with A @ X == B. It raises for a singular A."""
    return _solve("linalg.solve", A, B, left, True)[0]


@function
def solve_ex(A: Tensor, B: Tensor, *, left: bool = True, check_errors: bool = False) -> SolutionAndInfo:
    """`solve`, and in place of an error an `info` that is not zero."""
    x, factors = _solve("linalg.solve_ex", A, B, left, check_errors)
    return SolutionAndInfo(x, _info(_are_pivots(factors)))


def _inverse(a: Tensor, factors: Tensor) -> Tensor:
    return by_columns(ops.lu_solve(a, factors, ops.identity_like(a), transposed=False))


@function
def inv(A: Tensor) -> Tensor:
    """The inverse of each matrix. It raises for a singular one."""
    return _inverse(A, _lu("linalg.inv", A, True))


@function
def inv_ex(A: Tensor, *, check_errors: bool = False) -> InverseAndInfo:
    """`inv`, and in place of an error an `info` that is not zero."""
    factors = _lu("linalg.inv_ex", A, check_errors)
    return InverseAndInfo(_inverse(A, factors), _info(_are_pivots(factors)))


@function
def det(A: Tensor) -> Tensor:
    """The determinant of each matrix."""
    return ops.det(A, _lu("linalg.det", A, False))


@function
def slogdet(A: Tensor) -> SignAndLogarithm:
    """Each determinant's sign, and the logarithm of its size."""
    factors, size = _lu("linalg.slogdet", A, False), A._type.shape[-1]
    # Signs of the pivots in their place, and the swaps as they were, multiply to the sign without overflow.
    signs = ops.slice_update(factors, ops.sign(ops.rows_of(factors, 0, size)), dim=A.ndim - 2, start=0, step=1)
    return SignAndLogarithm(ops.det(A.detach(), signs), ops.log_abs_det(A, factors))


# QR


@function
def qr(A: Tensor, mode: str = "reduced") -> QR:
    """An orthonormal Q and an upper triangular R with Q @ R == A."""
    if mode not in ("reduced", "complete", "r"):
        raise RuntimeError(f"linalg.qr: mode must be 'reduced', 'complete' or 'r', got {mode!r}")
    *batch, rows, columns = _factorable("linalg.qr", A)._type.shape
    is_wide = not symbolic.at_most(columns, rows)
    tall = A[..., : symbolic.wrap(rows)] if is_wide else A
    if mode == "complete" and not symbolic.at_most(rows, columns):  # the added columns of Q are arbitrary
        padded = cat([A, filled(0, A.dtype, (*batch, rows, rows - columns))], -1)
        tall = ops.underivable(padded, function="linalg.qr with mode='complete' and more rows than columns")
    stacked = ops.qr(tall)
    q, r = ops.rows_of(stacked, 0, rows), ops.rows_of(stacked, rows, tall._type.shape[-1])
    r = cat([r, q.mT @ A[..., symbolic.wrap(rows) :]], -1) if is_wide else r[..., : symbolic.wrap(columns)]
    q, r = (by_columns(ops.copy(each)) for each in (q, r))
    return QR(A.new_empty(0) if mode == "r" else q, r)

"""The linear algebra that PyTorch also has at its top level, and as methods."""

from __future__ import annotations

from typing import Any

from aotgrad.frontend import symbolic
from aotgrad.frontend.functions import factorizations, norms
from aotgrad.frontend.functions.binding import method
from aotgrad.frontend.functions.factorizations import SignAndLogarithm, by_columns, over_triangle
from aotgrad.frontend.tensor import Tensor
from aotgrad.ir import ops


def _over_cholesky(factor: Tensor, b: Tensor, upper: bool) -> Tensor:
    lower = factor.mT if upper else factor
    return by_columns(over_triangle(lower.mT, over_triangle(lower, b, upper=False), upper=True))


@method
def cholesky_solve(input: Tensor, input2: Tensor, upper: bool = False) -> Tensor:
    """Solves a linear system, from the Cholesky factor of its matrix."""
    factorizations.require_system("cholesky_solve", input2, input)
    return _over_cholesky(input2, input, upper)


@method
def cholesky_inverse(input: Tensor, upper: bool = False) -> Tensor:
    """The inverse of a matrix, from its Cholesky factor."""
    factorizations.require_regular("cholesky_inverse", factorizations.square("cholesky_inverse", input))
    return _over_cholesky(input, ops.identity_like(input), upper)


@method
def inverse(input: Tensor) -> Tensor:
    """The inverse of each matrix."""
    return factorizations.inv(input)


@method
def det(input: Tensor) -> Tensor:
    """The determinant."""
    return factorizations.det(input)


@method
def slogdet(input: Tensor) -> SignAndLogarithm:
    """The determinant's sign, and the logarithm of its size."""
    return factorizations.slogdet(input)


@method
def logdet(input: Tensor) -> Tensor:
    """The logarithm of the determinant; NaN if that is negative."""
    sign, logarithm = factorizations.slogdet(input)
    return ops.where(ops.lt(sign, 0), float("nan"), logarithm)


@method
def matrix_power(input: Tensor, n: int) -> Any:
    """By repeated squaring."""
    factorizations.require_square("matrix_power", input)
    n = symbolic.plain_int("matrix_power", n)
    if n == 0:  # through `where`, it has a gradient of zero
        return ops.where(input.new_ones((), dtype=bool), ops.identity_like(input), input).contiguous()
    base = result = factorizations.inv(input) if n < 0 else input
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result @ base if bit == "1" else result @ result
    return input.clone().contiguous() if n == 1 else result


@method
def cross(input: Tensor, other: Tensor, dim: int | None = None) -> Tensor:
    """By default along the first dimension of size 3."""
    if dim is None:
        dim = next((dim for dim, size in enumerate(input._type.shape) if symbolic.equal(size, 3)), None)
    if dim is None:
        raise RuntimeError(f"cross: {input._type} has no dimension of size 3")
    return norms.cross(input, other, dim=dim)

"""Less common arithmetic and comparisons, element by element."""

from __future__ import annotations

import math

from aotgrad.frontend.functions import reductions
from aotgrad.frontend.functions.binding import elementwise, function, method, require_one_dtype, require_tensors
from aotgrad.frontend.functions.elementwise import isinf, isnan, laid_out_like, pow, require_a_tensor, sub
from aotgrad.frontend.functions.promotion import Operand, common_dtype, converted, promoted, require_kind
from aotgrad.frontend.tensor import Tensor
from aotgrad.ir import ops
from aotgrad.runtime import dtypes
from aotgrad.runtime.dtypes import Kind


@elementwise(in_place=False)
def signbit(input: Tensor) -> Tensor:
    """Whether the sign bit is set, as it is in -0.0."""
    require_tensors("signbit", input)
    return ops.lt(ops.copysign(1, input.detach()) if input.is_floating_point() else input, 0)


@elementwise(in_place=False)
def isposinf(input: Tensor) -> Tensor:
    """Whether each element is +inf."""
    return isinf(input) & (input > 0)


@elementwise(in_place=False)
def isneginf(input: Tensor) -> Tensor:
    """Whether each element is -inf."""
    return isinf(input) & (input < 0)


@method
def positive(input: Tensor) -> Tensor:
    """The tensor itself."""
    if input.dtype is dtypes.bool:
        raise RuntimeError("positive: not defined for bool tensors")
    return input


@function
def rsub(input: Tensor, other: Operand, *, alpha: Operand = 1) -> Tensor:
    """other - alpha * input."""
    require_tensors("rsub", input)
    return sub(other, input, alpha=alpha)


@elementwise()
def frac(input: Tensor) -> Tensor:
    """input - trunc(input)."""
    require_tensors("frac", input)
    return input - ops.trunc(require_kind("frac", input, Kind.FLOAT).detach())


@elementwise()
def deg2rad(input: Tensor) -> Tensor:
    """Degrees as radians."""
    require_tensors("deg2rad", input)
    return input * (math.pi / 180)


@elementwise()
def rad2deg(input: Tensor) -> Tensor:
    """Radians as degrees."""
    require_tensors("rad2deg", input)
    return input * (180 / math.pi)


@elementwise(in_place=False)
def float_power(input: Operand, exponent: Operand) -> Tensor:
    """`pow` in float64."""
    require_a_tensor("float_power", input, exponent)
    return pow(*(converted(each, dtypes.float64) if isinstance(each, Tensor) else each for each in (input, exponent)))


@elementwise(in_place=False)
def fmax(input: Tensor, other: Tensor) -> Tensor:
    """Unlike `maximum`, it passes over a NaN, and a tie gives the whole gradient to `input`."""
    require_tensors("fmax", input, other)
    x, y = promoted("fmax", input, other)
    return laid_out_like(ops.where((x >= y) | isnan(y), x, y), x, y)


@elementwise(in_place=False)
def fmin(input: Tensor, other: Tensor) -> Tensor:
    """`minimum`, but a number wins over NaN."""
    require_tensors("fmin", input, other)
    x, y = promoted("fmin", input, other)
    return laid_out_like(ops.where((x <= y) | isnan(y), x, y), x, y)


@elementwise()
def heaviside(input: Tensor, values: Tensor) -> Tensor:
    """0 below zero, 1 above, and `values` at zero."""
    require_one_dtype("heaviside", input, values)
    return laid_out_like(ops.where(ops.eq(input, 0), values, converted(input > 0, input.dtype)), input, values)


@function
def isin(elements: Operand, test_elements: Operand, *, assume_unique: bool = False, invert: bool = False) -> Tensor:
    """Compares every pair, so `assume_unique` has nothing to save."""
    require_a_tensor("isin", elements, test_elements)
    dtype = common_dtype("isin", elements, test_elements)
    x, tests = converted(elements, dtype), converted(test_elements, dtype)
    found = reductions.any(x.unsqueeze(-1) == tests.flatten(), -1)
    return ~found if invert else found

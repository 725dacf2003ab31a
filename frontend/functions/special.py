"""Trigonometric, hyperbolic and special functions, element by element."""

from __future__ import annotations

import math

from aotgrad.frontend import dispatch, symbolic
from aotgrad.frontend.functions.binding import elementwise, function, require_tensors, rounded_once
from aotgrad.frontend.functions.creation import positions
from aotgrad.frontend.functions.elementwise import isinf, laid_out_like, require_a_tensor
from aotgrad.frontend.functions.promotion import Operand, converted, promoted, require_kind
from aotgrad.frontend.tensor import Tensor
from aotgrad.ir import ops
from aotgrad.ir.op import Pointwise
from aotgrad.runtime import dtypes
from aotgrad.runtime.dtypes import Kind

_LARGEST_FACTORIAL = 170
_SINC_ORDER = 14


def _as_floats(op: str, *tensors: Tensor) -> list[Tensor]:
    require_tensors(op, *tensors)
    return promoted(op, *tensors, at_least=Kind.FLOAT)


@elementwise()
def tan(input: Tensor) -> Tensor:
    """The tangent of radians."""
    (x,) = _as_floats("tan", input)
    return ops.sin(x) / ops.cos(x)


@elementwise()
def atan(input: Tensor) -> Tensor:
    """The inverse tangent."""
    (x,) = _as_floats("atan", input)
    return ops.atan2(x, 1)


@elementwise()
def hypot(input: Tensor, other: Tensor) -> Tensor:
    """sqrt(input ** 2 + other ** 2), without overflow."""
    require_tensors("hypot", input, other)
    return ops.hypot(*promoted("hypot", input, other))


@elementwise()
def copysign(input: Tensor, other: Operand) -> Tensor:
    """The size of `input` with the sign of `other`."""
    require_tensors("copysign", input)
    return ops.copysign(*promoted("copysign", input, other, at_least=Kind.FLOAT))


def _larger_and_gap(op: str, input: Tensor, other: Tensor) -> tuple[Tensor, Tensor]:
    require_tensors(op, input, other)
    x, y = promoted(op, input, other)
    # Unlike maximum and abs, a plain choice leaves every derivative right at a tie.
    ascends = ops.lt(require_kind(op, x, Kind.FLOAT), y)
    larger, smaller = ops.where(ascends, y, x), ops.where(ascends, x, y)
    return larger, ops.where(ops.eq(x, y) & isinf(x), 0, smaller - larger)


@elementwise(in_place=False)
def logaddexp(input: Tensor, other: Tensor) -> Tensor:
    """log(exp(input) + exp(other)), without overflow."""
    larger, gap = _larger_and_gap("logaddexp", input, other)
    return laid_out_like(larger + ops.log1p(ops.exp(gap)), input, other)


@elementwise(in_place=False)
def logaddexp2(input: Tensor, other: Tensor) -> Tensor:
    """log2(2 ** input + 2 ** other), without overflow."""
    larger, gap = _larger_and_gap("logaddexp2", input, other)
    return laid_out_like(larger + ops.log1p(ops.exp2(gap)) / math.log(2), input, other)


@elementwise()
def sinc(input: Tensor) -> Tensor:
    """sin(pi x) / (pi x). Near 0 the slope of that quotient cancels, so a series takes over."""
    angle = _as_floats("sinc", input)[0] * math.pi
    is_small = ops.abs(angle) < 0.5
    small, large = ops.where(is_small, angle, 0), ops.where(is_small, 1, angle)
    series = converted(1, angle.dtype)
    for n in range(_SINC_ORDER, 0, -2):
        series = 1 - series * (small * small) / (n * (n + 1))
    return ops.where(is_small, series, ops.sin(large) / large)


@elementwise()
def logit(input: Tensor, eps: float | None = None) -> Tensor:
    """The inverse of `sigmoid`. With `eps`, the input first keeps that far from 0 and 1."""
    (x,) = _as_floats("logit", input)
    if eps is not None:
        least = converted(eps, x.dtype)
        x = ops.where(x < least, least, ops.where(x > 1 - least, 1 - least, x))
    # The logarithms cancel near 1/2, and 2 x - 1 is rounded below 1/4. Each form sees only its own arguments.
    is_low = x < 0.25
    low, high = ops.where(is_low, x, 0.25), ops.where(is_low, 0.25, x)
    return ops.where(is_low, ops.log(low) - ops.log1p(-low), 2 * ops.atanh(2 * high - 1))


def _times_logarithm(op: str, logarithm: Pointwise, pole: int, input: Operand, other: Operand) -> Tensor:
    require_a_tensor(op, input, other)
    x, y = promoted(op, input, other, at_least=Kind.FLOAT)
    vanishes = ops.eq(x, 0) & (ops.le(y, pole) | isinf(y))
    return laid_out_like(x * logarithm(ops.where(vanishes, pole + 1, y)), x, y)


@elementwise()
def xlogy(input: Operand, other: Operand) -> Tensor:
    """x log(y), but 0 where x is 0 and y is not NaN."""
    return _times_logarithm("xlogy", ops.log, 0, input, other)


@function
@rounded_once
def xlog1py(input: Operand, other: Operand) -> Tensor:
    """x log1p(y), but 0 where x is 0 and y is not NaN."""
    return _times_logarithm("xlog1py", ops.log1p, -1, input, other)


@function
def polygamma(n: int, input: Tensor) -> Tensor:
    """The `n`th derivative of `digamma`."""
    (x,), n = _as_floats("polygamma", input), symbolic.plain_int("polygamma", n)
    if n < 0:
        raise RuntimeError(f"polygamma: n cannot be negative, got {n}")
    if n > _LARGEST_FACTORIAL:
        raise NotImplementedError(f"polygamma: n={n} is not supported, since its factorial overflows")
    if n == 0:
        return ops.digamma(x)
    # In float32 either factor could leave the range while their product is within it.
    return converted(ops.zeta(n + 1, converted(x, dtypes.float64)) * (-((-1.0) ** n) * math.factorial(n)), x.dtype)


def _polygamma_method(self: Tensor, n: int) -> Tensor:
    """`polygamma(n, self)`."""
    return polygamma(n, self)


def _polygamma_in_place(self: Tensor, n: int) -> Tensor:
    """`polygamma`, in place."""
    return dispatch.write("polygamma_", self, lambda old: polygamma(n, old))


Tensor.polygamma = _polygamma_method  # type: ignore[attr-defined]
Tensor.polygamma_ = _polygamma_in_place  # type: ignore[attr-defined]


@function
@rounded_once
def entr(input: Tensor) -> Tensor:
    """-x log(x): 0 at 0, and -inf below."""
    (x,) = _as_floats("entr", input)
    return ops.where(x < 0, -math.inf, 0 - xlogy(x, x))


@function
@rounded_once
def ndtr(input: Tensor) -> Tensor:
    """The standard normal distribution function."""
    return ops.erfc(_as_floats("ndtr", input)[0] * -math.sqrt(0.5)) * 0.5


@function
@rounded_once
def multigammaln(input: Tensor, p: int) -> Tensor:
    """The logarithm of the multivariate gamma function in `p` dimensions."""
    if p < 1:
        raise RuntimeError(f"multigammaln: p must be at least 1, got {p}")
    x = _as_floats("multigammaln", input)[0]
    terms: Tensor = ops.lgamma(x.unsqueeze(-1) - converted(positions(p), x.dtype) / 2)
    return ops.sum(terms, dims=(x.ndim,), keepdim=False) + p * (p - 1) / 4 * math.log(math.pi)

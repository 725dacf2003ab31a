"""Pointwise functions that a composite would get wrong, in value or in slope, somewhere in their range."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from aotgrad.ir.op import Pointwise
from aotgrad.ir.ops.pointwise import FLOATS, define, eq, exp, flat, from_scipy, rsqrt, sign, where
from aotgrad.runtime.dtypes import Array

ZETA_MAX_ORDER = 1024
"""Derivatives of `digamma` overflow long before they need this order."""


def _erfinv(x: Array) -> Any:
    return np.copysign(from_scipy("erfinv")(x), x)  # SciPy drops the sign of -0


def _lgamma(x: Array) -> Any:
    # SciPy overflows at subnormal numbers, and gives -inf at -inf.
    size = np.abs(x)
    return np.where(size < 1e-30, -np.log(size), np.where(np.isinf(x), size, from_scipy("gammaln")(x)))


def _zeta(x: Array, y: Array) -> Any:
    """The sum of (y + k) ** -x over k from 0, for whole x from 2."""
    is_defined = (x >= 2) & (x <= ZETA_MAX_ORDER) & (x == np.floor(x))
    hurwitz, order, start = from_scipy("zeta"), np.where(is_defined, x, 2).astype(np.float64), y.astype(np.float64)
    total = hurwitz(order, np.where(start < 0, start - np.floor(start), start))
    if (start < 0).any():
        # SciPy would add the negative terms one at a time. Mirrored, they are a difference of two such sums.
        size, parity = np.abs(start), (-1.0) ** order
        mirrored = (total + parity * hurwitz(order, size - np.floor(size))) - parity * hurwitz(order, size + 1)
        total = np.where(start < 0, mirrored, total)
    is_pole = (start <= 0) & (start - np.floor(start) == 0)
    return np.where(is_defined, np.where(is_pole, np.inf, np.where(start == np.inf, 0, total)), np.nan).astype(y.dtype)


def _over_squared_length(numerator: Any, x: Any, y: Any) -> Any:
    """Zero at the origin, to every order."""
    squares = x * x + y * y
    return numerator / where(eq(squares, 0), math.inf, squares)


exp2 = define("exp2", FLOATS, np.exp2, cost=16, x=lambda g, out: g * out * math.log(2), doc="2 to the power x.")
log2 = define("log2", FLOATS, np.log2, cost=25, x=lambda g, x: g / (x * math.log(2)), doc="The logarithm to base 2.")
log10 = define(
    "log10", FLOATS, np.log10, cost=25, x=lambda g, x: g / (x * math.log(10)), doc="The logarithm to base 10."
)

asin = define("asin", FLOATS, np.arcsin, cost=35, x=lambda g, x: g * rsqrt((1 - x) * (1 + x)), doc="The inverse sine.")
acos = define(
    "acos", FLOATS, np.arccos, cost=35, x=lambda g, x: -g * rsqrt((1 - x) * (1 + x)), doc="The inverse cosine."
)
atan2 = define(
    "atan2",
    FLOATS,
    np.arctan2,
    arity=2,
    cost=30,
    x=lambda g, x, y: _over_squared_length(g * y, x, y),
    y=lambda g, x, y: _over_squared_length(-g * x, x, y),
    doc="The angle of the point (other, input), from -pi to pi.",
)
hypot = define(
    "hypot", FLOATS, np.hypot, arity=2, cost=22, x=lambda g, x, out: g * (x / out), y=lambda g, y, out: g * (y / out)
)
copysign = define("copysign", FLOATS, np.copysign, arity=2, x=lambda g, x, out: g * (sign(x) * sign(out)), y=flat)

sinh: Pointwise = define("sinh", FLOATS, np.sinh, cost=30, x=lambda g, x: g * cosh(x), doc="The hyperbolic sine.")
cosh: Pointwise = define("cosh", FLOATS, np.cosh, cost=22, x=lambda g, x: g * sinh(x), doc="The hyperbolic cosine.")
asinh = define("asinh", FLOATS, np.arcsinh, cost=45, x=lambda g, x: g * rsqrt(x * x + 1), doc="The inverse of sinh.")
acosh = define(
    "acosh", FLOATS, np.arccosh, cost=42, x=lambda g, x: g * rsqrt(0 - (1 - x) * (1 + x)), doc="The inverse of cosh."
)
atanh = define("atanh", FLOATS, np.arctanh, cost=38, x=lambda g, x: g / ((1 - x) * (1 + x)), doc="The inverse of tanh.")

erfc = define(
    "erfc",
    FLOATS,
    from_scipy("erfc"),
    cost=90,
    x=lambda g, x: -2 / math.sqrt(math.pi) * exp(-(x * x)) * g,
    doc="1 - erf(x), accurate for large x.",
)
erfinv = define(
    "erfinv",
    FLOATS,
    _erfinv,
    cost=70,
    x=lambda g, out: math.sqrt(math.pi) / 2 * exp(out * out) * g,
    doc="The inverse of erf.",
)

lgamma = define("lgamma", FLOATS, _lgamma, cost=300, x=lambda g, x: g * digamma(x), doc="log(abs(gamma(x))).")
digamma: Pointwise = define(
    "digamma", FLOATS, from_scipy("psi"), cost=300, x=lambda g, x: g * zeta(2, x), doc="The derivative of lgamma."
)
zeta: Pointwise = define("zeta", FLOATS, _zeta, arity=2, cost=400, y=lambda g, x, y: -g * x * zeta(x + 1, y))

"""Ops that map broadcast operands element by element. They never promote: that is the frontend's job."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from aotgrad.ir.op import Op, Pointwise, constant
from aotgrad.ir.types import TensorType, broadcast_shapes
from aotgrad.runtime import dtypes
from aotgrad.runtime.dtypes import Array, Kind

__all__ = [
    "abs", "add", "bitwise_and", "bitwise_not", "bitwise_or", "bitwise_xor", "cast", "ceil", "copy", "cos",
    "div", "eq", "erf", "exp", "expm1", "floor", "fmod", "le", "log", "log1p", "lt", "maximum", "minimum",
    "mul", "ne", "neg", "pow", "quotient", "reciprocal", "relu", "round", "rsqrt", "scramble", "shift_left",
    "shift_right", "sigmoid", "sign", "sin", "sqrt", "sub", "tanh", "trunc", "where",
]  # fmt: skip

FLOATS = (Kind.FLOAT,)
NUMBERS = (Kind.INTEGER, Kind.FLOAT)
BITS = (Kind.BOOL, Kind.INTEGER)
ANY = tuple(Kind)
SCRAMBLE_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1))
"""The output function of SplitMix64, on int64: each round xors in a right shift, then multiplies."""


def define(
    name: str,
    kinds: tuple[Kind, ...],
    evaluate: Callable[..., Any],
    *,
    arity: int = 1,
    result: dtypes.dtype | None = None,
    cost: int = 1,
    doc: str | None = None,
    **derivative: Callable[..., Any],
) -> Pointwise:
    def meta(op: Op, *types: TensorType) -> TensorType:
        first, last = types[0], types[-1]
        if first.dtype is not last.dtype:
            raise RuntimeError(f"{op}: expected operands of one dtype, got {first} and {last}")
        if first.dtype._kind not in kinds:
            raise NotImplementedError(f"{op}: not defined for {first.dtype._name} tensors, got {first}")
        return TensorType(result or first.dtype, broadcast_shapes(name, (first.shape, last.shape)))

    return Pointwise(name, ("x", "y")[:arity], meta, evaluate, derivative, cost=cost, doc=doc)


def flat(g: Any) -> Any:
    return constant(g, 0, g._type.shape)


def _share(g: Any, loser: Any, winner: Any) -> Any:
    """The gradient for one side of maximum or minimum; a tie splits it."""
    return where(lt(loser, winner), 0, where(eq(loser, winner), g / 2, g))


def from_scipy(name: str) -> Callable[..., Any]:
    def evaluate(*arrays: Array) -> Any:
        from scipy import special  # slow to import, and seldom needed

        return getattr(special, name)(*arrays)

    return evaluate


def _power(x: Array, y: Array) -> Any:
    if x.dtype.kind == "f":
        # With a scalar exponent NumPy swaps in sqrt and the like, which differ at -0 and -inf.
        return np.power(x, y + np.zeros_like(x))
    # A negative power truncates to 0, except for the bases 1 and -1.
    return np.where((y < 0) & (np.abs(x) != 1), 0, np.power(x, np.where(y < 0, y & 1, y)))


def _scramble_meta(op: Op, x: TensorType) -> TensorType:
    if x.dtype is not dtypes.int64:
        raise NotImplementedError(f"{op}: defined only for int64, got {x}")
    return x


def _scramble(x: Array) -> Any:
    bits = x.astype(np.uint64)
    for shift, factor in SCRAMBLE_ROUNDS:
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return bits.astype(np.int64)


def truncated_in(dtype: dtypes.dtype) -> dtypes.dtype:
    """A float becomes an integer of this type, the lowest if it does not fit, and then wraps around into `dtype`.

    C leaves the matter undefined. Every target gives the answer of PyTorch on x86.
    """
    return dtypes.int64 if dtype in (dtypes.int64, dtypes.uint8) else dtypes.int32


def _cast(x: Array, *, dtype: dtypes.dtype) -> Any:
    x = x.astype(np.float32) if dtype._is_half else dtypes.widened(x)
    if x.dtype.kind == "f" and dtype._kind is Kind.INTEGER:
        whole = truncated_in(dtype)
        lowest = float(whole._limits.min)
        x = np.where(np.abs(x) < -lowest, x, lowest).astype(whole._numpy)
    return x.astype(dtype._numpy)


def _where_meta(op: Op, condition: TensorType, x: TensorType, y: TensorType) -> TensorType:
    if condition.dtype is not dtypes.bool or x.dtype is not y.dtype:
        raise RuntimeError(f"{op}: expected a bool condition and two of one dtype, got {condition}, {x} and {y}")
    return TensorType(x.dtype, broadcast_shapes(op.name, (condition.shape, x.shape, y.shape)))


add = define("add", NUMBERS, np.add, arity=2, x=lambda g: g, y=lambda g: g)
sub = define("sub", NUMBERS, np.subtract, arity=2, x=lambda g: g, y=lambda g: -g)
mul = define("mul", NUMBERS, np.multiply, arity=2, x=lambda g, y: g * y, y=lambda g, x: g * x)
div = define("div", FLOATS, np.divide, arity=2, cost=4, x=lambda g, y: g / y, y=lambda g, x, y: -g * (x / y / y))
quotient = define("quotient", (Kind.INTEGER,), lambda x, y: (x - np.fmod(x, y)) // y, arity=2, cost=40)
fmod = define("fmod", NUMBERS, np.fmod, arity=2, cost=40, x=lambda g: g, y=lambda g, x, y: -g * trunc(x / y))
pow: Pointwise = define(
    "pow",
    NUMBERS,
    _power,
    arity=2,
    cost=80,
    x=lambda g, x, y: where(eq(y, 0), 0, g * (y * pow(x, y - 1))),
    y=lambda g, x, y, out: g * where(bitwise_and(eq(x, 0), le(0, y)), 0, out * log(x)),
)
maximum = define(
    "maximum", ANY, np.maximum, arity=2, x=lambda g, x, y: _share(g, x, y), y=lambda g, x, y: _share(g, y, x)
)
minimum = define(
    "minimum", ANY, np.minimum, arity=2, x=lambda g, x, y: _share(g, y, x), y=lambda g, x, y: _share(g, x, y)
)

neg = define("neg", NUMBERS, np.negative, x=lambda g: -g)
abs = define("abs", NUMBERS, np.abs, x=lambda g, x: g * sign(x))
sign: Pointwise = define("sign", NUMBERS, lambda x: (x > 0).astype(x.dtype) - (x < 0), cost=3, x=flat)
relu = define("relu", NUMBERS, lambda x: np.where(x < 0, 0, x), x=lambda g, out: where(le(out, 0), 0, g))
floor = define("floor", FLOATS, np.floor, x=flat)
ceil = define("ceil", FLOATS, np.ceil, x=flat)
trunc: Pointwise = define("trunc", FLOATS, np.trunc, x=flat)
round = define("round", FLOATS, np.rint, x=flat)

sqrt = define("sqrt", FLOATS, np.sqrt, cost=5, x=lambda g, out: g / (2 * out), doc="The square root.")
rsqrt = define(
    "rsqrt", FLOATS, lambda x: 1 / np.sqrt(x), cost=9, x=lambda g, out: -0.5 * g * (out * out * out), doc="1 / sqrt(x)."
)
reciprocal = define("reciprocal", FLOATS, np.reciprocal, cost=4, x=lambda g, out: -g * (out * out))
exp = define("exp", FLOATS, np.exp, cost=16, x=lambda g, out: g * out, doc="e to the power x.")
expm1 = define("expm1", FLOATS, np.expm1, cost=20, x=lambda g, out: g * (out + 1), doc="exp(x) - 1, accurate near 0.")
log: Pointwise = define("log", FLOATS, np.log, cost=25, x=lambda g, x: g / x, doc="The natural logarithm.")
log1p = define("log1p", FLOATS, np.log1p, cost=30, x=lambda g, x: g / (x + 1), doc="log(1 + x), accurate near 0.")
tanh = define("tanh", FLOATS, np.tanh, cost=22, x=lambda g, out: g * (1 - out * out), doc="The hyperbolic tangent.")
sigmoid = define(
    "sigmoid",
    FLOATS,
    lambda x: 1 / (1 + np.exp(-x)),
    cost=22,
    x=lambda g, out: g * (1 - out) * out,
    doc="1 / (1 + exp(-x)).",
)
erf = define(
    "erf",
    FLOATS,
    from_scipy("erf"),
    cost=40,
    x=lambda g, x: 2 / math.sqrt(math.pi) * exp(-(x * x)) * g,
    doc="The error function.",
)
sin: Pointwise = define("sin", FLOATS, np.sin, cost=25, x=lambda g, x: g * cos(x), doc="The sine of radians.")
cos: Pointwise = define("cos", FLOATS, np.cos, cost=25, x=lambda g, x: g * -sin(x), doc="The cosine of radians.")

eq: Pointwise = define("eq", ANY, np.equal, arity=2, result=dtypes.bool)
ne = define("ne", ANY, np.not_equal, arity=2, result=dtypes.bool)
lt = define("lt", ANY, np.less, arity=2, result=dtypes.bool)
le: Pointwise = define("le", ANY, np.less_equal, arity=2, result=dtypes.bool)
bitwise_and: Pointwise = define("bitwise_and", BITS, np.bitwise_and, arity=2)
bitwise_or = define("bitwise_or", BITS, np.bitwise_or, arity=2)
bitwise_xor = define("bitwise_xor", BITS, np.bitwise_xor, arity=2)
bitwise_not = define("bitwise_not", BITS, np.invert)
# A count that is negative, or at least the width, shifts every bit out.
shift_left = define("shift_left", (Kind.INTEGER,), np.left_shift, arity=2, cost=3)
shift_right = define("shift_right", (Kind.INTEGER,), np.right_shift, arity=2, cost=3)
scramble = Pointwise("scramble", ("x",), _scramble_meta, _scramble, cost=20)

copy = Pointwise("copy", ("x",), lambda op, x: x, np.copy, {"x": lambda g: g}, cost=0, moves_data=True)
cast: Pointwise = Pointwise(
    "cast",
    ("x",),
    lambda op, x, *, dtype: TensorType(dtype, x.shape),
    _cast,
    {"x": lambda g, types: cast(g, dtype=types[0].dtype)},
    moves_data=True,
)
where: Pointwise = Pointwise(
    "where",
    ("condition", "x", "y"),
    _where_meta,
    np.where,
    {"x": lambda g, condition: where(condition, g, 0), "y": lambda g, condition: where(condition, 0, g)},
    moves_data=True,
)

"""Arithmetic, comparisons and conversions. Where StableHLO leaves a case open, it is spelled out as eager has it."""

from __future__ import annotations

import operator
from functools import partial

from aotgrad.ir import ops
from aotgrad.ir.op import OPS
from aotgrad.ir.ops.pointwise import SCRAMBLE_ROUNDS, truncated_in
from aotgrad.ir.stablehlo.builder import Type, Value, alike, apply
from aotgrad.ir.stablehlo.table import LOWERINGS, lowers
from aotgrad.runtime import dtypes
from aotgrad.runtime.dtypes import Kind

_USUAL_NAMES = "add atan2 cbrt ceil floor log maximum minimum rsqrt sqrt tan tanh".split()
NAMES = {OPS[name]: name for name in _USUAL_NAMES if name in OPS} | {
    ops.sub: "subtract", ops.mul: "multiply", ops.div: "divide", ops.neg: "negate", ops.round: "round_nearest_even",
    ops.exp: "exponential", ops.expm1: "exponential_minus_one", ops.log1p: "log_plus_one", ops.sigmoid: "logistic",
    ops.sin: "sine", ops.cos: "cosine", ops.bitwise_and: "and", ops.bitwise_or: "or", ops.bitwise_xor: "xor",
    ops.bitwise_not: "not",
}  # fmt: skip
"""Of the ops that StableHLO has as they are. A new primitive that goes by the same name there is found by itself."""

LOWERINGS.update({op: partial(apply, name) for op, name in NAMES.items()})
LOWERINGS.update({ops.eq: Value.eq, ops.ne: Value.ne, ops.lt: operator.lt, ops.le: operator.le})
LOWERINGS.update({ops.abs: abs, ops.where: Value.select, ops.copy: lambda x: x, ops.reciprocal: lambda x: 1 / x})


@lowers(ops.relu)
def _relu(x: Value) -> Value:
    zeros = x.like(0)
    return (x < zeros).select(zeros, x)


@lowers(ops.sign)
def _sign(x: Value) -> Value:
    return (x > 0).to(x.dtype) - (x < 0).to(x.dtype)


@lowers(ops.trunc)
def _trunc(x: Value) -> Value:
    return (x < 0).select(apply("ceil", x), apply("floor", x))


def _harmless(divisor: Value) -> Value:
    """A division by 0, or of the lowest integer by -1, may trap."""
    return (abs(divisor).eq(1) | divisor.eq(0)).select(1, divisor)


@lowers(ops.quotient)
def _quotient(x: Value, y: Value) -> Value:
    return abs(y).eq(1).select(x * y, x / _harmless(y))


@lowers(ops.fmod)
def _fmod(x: Value, y: Value) -> Value:
    return apply("remainder", x, y if y.dtype.is_floating_point else _harmless(y))


@lowers(ops.pow)
def _pow(x: Value, y: Value) -> Value:
    return apply("power", x, y) if x.dtype.is_floating_point else x.builder.call("pow", _whole_power, alike(x, y))


def _whole_power(x: Value, y: Value) -> Value:
    """By squaring, which wraps around for an exponent of any size."""

    def step(_: Value, result: Value, square: Value, bits: Value) -> list[Value]:
        return [
            (bits & 1).eq(1).select(result * square, result),
            square * square,
            apply("shift_right_logical", bits, 1),
        ]

    result, _, _ = x.builder.repeat(8 * x.dtype.itemsize, step, x.like(1), x, y)
    return ((y < 0) & abs(x).ne(1)).select(0, result)


def _shifted(name: str, x: Value, count: Value, beyond: Value | float) -> Value:
    return ((count >= 0) & (count < 8 * x.dtype.itemsize)).select(apply(name, x, count), beyond)


@lowers(ops.shift_left)
def _shift_left(x: Value, count: Value) -> Value:
    return _shifted("shift_left", x, count, 0)


@lowers(ops.shift_right)
def _shift_right(x: Value, count: Value) -> Value:
    if not x.dtype.is_signed:
        return _shifted("shift_right_logical", x, count, 0)
    return _shifted("shift_right_arithmetic", x, count, -(x < 0).to(x.dtype))


@lowers(ops.scramble, as_call=True)
def _scramble(x: Value) -> Value:
    for shift, factor in SCRAMBLE_ROUNDS:
        x = (x ^ apply("shift_right_logical", x, shift)) * ((factor + 2**63) % 2**64 - 2**63)
    return x


@lowers(ops.cast)
def _cast(x: Value, *, dtype: dtypes.dtype) -> Value:
    if x.dtype is dtype:
        return x
    if x.dtype._is_half or dtype._is_half:
        x = x.to(dtypes.float32)
    if dtype is dtypes.bool:
        return x.ne(0)
    if x.dtype.is_floating_point and dtype._kind is Kind.INTEGER:
        whole = truncated_in(dtype)
        lowest = float(whole._limits.min)
        x = (abs(x) < -lowest).select(x, lowest).to(whole)
    return x.to(dtype)


@lowers(ops.copysign)
def copysign(x: Value, y: Value) -> Value:
    whole = dtypes.int64 if y.dtype is dtypes.float64 else dtypes.int32
    bits, size = y.builder.typed(f"bitcast_convert {y}", [y], Type(whole, y.shape)), abs(x)
    return (bits < 0).select(-size, size)

"""One emitter for each pointwise op, serving scalars and vectors alike."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence

from aotgrad.codegen import inverse_maths, maths, special_maths
from aotgrad.codegen.function import Function
from aotgrad.codegen.values import F32, IN_REGISTER, Val, is_half
from aotgrad.ir import ops
from aotgrad.ir.op import Pointwise
from aotgrad.ir.ops.pointwise import SCRAMBLE_ROUNDS, truncated_in
from aotgrad.runtime import dtypes


def _maximum(x: Val, y: Val) -> Val:
    return y.ne(y).select(y, x.at_least(y)) if x.is_float else x.at_least(y)


def _minimum(x: Val, y: Val) -> Val:
    return y.ne(y).select(y, x.at_most(y)) if x.is_float else x.at_most(y)


def _quotient(x: Val, y: Val) -> Val:
    if x.is_unsigned:
        return x / y
    # The most negative integer divided by -1 traps. Negation wraps instead.
    return y.eq(-1).select(-x, x / y.eq(-1).select(1, y))


def _shift_left(x: Val, count: Val) -> Val:
    return ((count >= 0) & (count < x.bits)).select(x << (count & (x.bits - 1)), 0)


def _shift_right(x: Val, count: Val) -> Val:
    if x.is_unsigned:
        return (count < x.bits).select(x >> (count & (x.bits - 1)), 0)
    return x >> (count < 0).select(x.bits - 1, count.at_most(x.bits - 1))


def _scramble(x: Val) -> Val:
    for shift, factor in SCRAMBLE_ROUNDS:
        x = (x ^ ((x >> shift) & (2 ** (64 - shift) - 1))) * factor
    return x


def cast(x: Val, dtype: dtypes.dtype) -> Val:
    x = x.to(F32) if is_half(x.element) else x
    if x.is_float and dtype._kind is dtypes.Kind.INTEGER:
        whole = truncated_in(dtype)
        lowest = float(whole._limits.min)
        x = (abs(x) < -lowest).select(x, lowest).to(IN_REGISTER[whole])
    return x.to(IN_REGISTER[dtype])


_INLINE: dict[Pointwise, Callable[..., Val]] = {
    ops.add: operator.add,
    ops.sub: operator.sub,
    ops.mul: operator.mul,
    ops.div: operator.truediv,
    ops.quotient: _quotient,
    ops.maximum: _maximum,
    ops.minimum: _minimum,
    ops.neg: operator.neg,
    ops.abs: abs,
    ops.sign: lambda x: (x > 0).select(1, (x < 0).select(-1, x.like(0))),
    ops.relu: lambda x: x.at_least(0),
    ops.floor: lambda x: x.intrinsic("floor"),
    ops.ceil: lambda x: x.intrinsic("ceil"),
    ops.trunc: lambda x: x.intrinsic("trunc"),
    ops.round: lambda x: x.intrinsic("rint"),
    ops.sqrt: lambda x: x.intrinsic("sqrt"),
    ops.reciprocal: lambda x: 1 / x,
    ops.rsqrt: lambda x: 1 / x.intrinsic("sqrt"),
    ops.eq: Val.eq,
    ops.ne: Val.ne,
    ops.lt: operator.lt,
    ops.le: operator.le,
    ops.bitwise_and: operator.and_,
    ops.bitwise_or: operator.or_,
    ops.bitwise_xor: operator.xor,
    ops.bitwise_not: operator.invert,
    ops.shift_left: _shift_left,
    ops.shift_right: _shift_right,
    ops.copysign: lambda x, y: x.intrinsic("copysign", y),
    ops.scramble: _scramble,
    ops.copy: lambda x: x,
    ops.where: Val.select,
}

# These are long, so each is written once per module and type, and inlined only into hot loops.
_OUTLINED: dict[Pointwise, Callable[..., Val]] = {
    ops.expm1: lambda f, x: maths.expm1(x),
    ops.log: lambda f, x: maths.log(x),
    ops.log1p: lambda f, x: maths.log1p(x),
    ops.tanh: lambda f, x: maths.tanh(x),
    ops.sin: lambda f, x: maths.sine(f, x, 0),
    ops.cos: lambda f, x: maths.sine(f, x, 1),
    ops.exp2: lambda f, x: maths.exp2(x),
    ops.log2: lambda f, x: maths.log2(x),
    ops.log10: lambda f, x: maths.log10(x),
    ops.sinh: lambda f, x: maths.sinh(x),
    ops.cosh: lambda f, x: maths.cosh(x),
    ops.asin: lambda f, x: inverse_maths.asin(x),
    ops.acos: lambda f, x: inverse_maths.acos(x),
    ops.asinh: lambda f, x: inverse_maths.asinh(x),
    ops.acosh: lambda f, x: inverse_maths.acosh(x),
    ops.atanh: lambda f, x: inverse_maths.atanh(x),
    ops.atan2: lambda f, x, y: inverse_maths.atan2(x, y),
    ops.hypot: lambda f, x, y: inverse_maths.hypot(x, y),
    ops.erfc: lambda f, x: special_maths.erfc(x),
    ops.erfinv: lambda f, x: special_maths.erfinv(x),
    ops.lgamma: lambda f, x: special_maths.lgamma(x),
    ops.digamma: lambda f, x: special_maths.digamma(x),
    ops.zeta: special_maths.zeta,
}
# And these are quicker on a target that has `ldexp`.
_EXPONENTIAL: dict[Pointwise, Callable[[Val, bool], Val]] = {
    ops.exp: maths.exp,
    ops.sigmoid: maths.sigmoid,
    ops.erf: maths.erf,
}


def lowers(op: Pointwise) -> Callable[[Callable[..., Val]], Callable[..., Val]]:
    """Enters an emitter that takes the function being written, and operands of equal width."""
    return lambda emit: _OUTLINED.setdefault(op, emit)


@lowers(ops.pow)
def _power(f: Function, x: Val, y: Val) -> Val:
    if x.is_float:
        return maths.power(x, y)
    result, square = f.variable(x.like(1).splat(x.lanes), "power"), f.variable(x, "square")
    remaining = f.variable((y < 0).select(y & 1, y), "remaining")
    with f.while_(lambda: (remaining.get() > 0).any()):
        result.set((remaining.get() & 1).eq(1).select(result.get() * square.get(), result.get()))
        square.set(square.get() * square.get())
        remaining.set(remaining.get() >> 1)
    return ((y < 0) & abs(x).ne(1)).select(0, result.get())


@lowers(ops.fmod)
def _fmod(f: Function, x: Val, y: Val) -> Val:
    if x.is_float:
        return maths.fmod(f, x, y)
    return x % y if x.is_unsigned else x % y.eq(-1).select(1, y)


def emit_pointwise(
    f: Function, op: Pointwise, operands: Sequence[Val], *, inline: bool = False, has_ldexp: bool = False
) -> Val:
    if op in _INLINE:
        return _INLINE[op](*operands)
    exponent = getattr(operands[-1].ll, "constant", None)
    if op is ops.pow and isinstance(exponent, float) and maths.is_small_power(exponent):
        return maths.small_power(operands[0], exponent)
    lanes = max(each.lanes for each in operands)
    operands = [each.splat(lanes) for each in operands]
    kind = operands[0].ll.type
    name = f"{op}.{lanes}x{'u8' if operands[0].is_unsigned else operands[0].element}"
    if name not in f.module.globals:
        body = Function(f.module, name, kind, **dict.fromkeys(op.operands, kind))
        x, *others = body.parameters
        body.return_(_EXPONENTIAL[op](x, has_ldexp) if op in _EXPONENTIAL else _OUTLINED[op](body, x, *others))
    result = f.call(name, *operands, result=kind)
    if inline:
        result.ll.attributes.add("alwaysinline")
    return result

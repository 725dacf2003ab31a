"""Functions that work element by element."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from aotgrad.frontend import dispatch, symbolic
from aotgrad.frontend.functions.binding import (
    as_operator,
    elementwise,
    function,
    method,
    require_one_dtype,
    require_tensors,
)
from aotgrad.frontend.functions.promotion import (
    Operand,
    common_dtype,
    converted,
    fitted,
    is_comparable,
    kind_of,
    promoted,
    require_kind,
)
from aotgrad.frontend.tensor import Tensor, dense_strides_like
from aotgrad.ir import ops, sizes
from aotgrad.ir.op import Pointwise
from aotgrad.ir.types import broadcast_shapes, contiguous_strides, surely_contiguous
from aotgrad.runtime import dtypes
from aotgrad.runtime.dtypes import Kind

_DIVISION_BY_ZERO = ops.Fault(RuntimeError, "ZeroDivisionError: integer division by zero")
_FOR_TWO_NUMBERS = ("mul", "floor_divide")


def laid_out_like(result: Tensor, *operands: Tensor) -> Tensor:
    """A composite's result, with the strides that one primitive over `operands` would give it."""
    shape = result._type.shape
    strides = dense_strides_like(shape, operands)
    is_right = sizes.identical_shapes(strides, result._strides) or all(
        surely_contiguous(shape, each) for each in (strides, result._strides)
    )
    return result if is_right else dispatch.restrided(result, strides)


def _unary(op: Pointwise, doc: str, *, keeps: Kind | None = None) -> Callable[[Tensor], Tensor]:
    """Tensors of the kind that it `keeps` are copied."""

    def body(input: Tensor) -> Tensor:
        require_tensors(op.name, input)
        (x,) = promoted(op.name, input)
        return ops.copy(x) if x.dtype._kind is keeps else op(x)

    body.__name__ = body.__qualname__ = op.name
    body.__doc__ = doc
    return elementwise()(body)


def require_a_tensor(op: str, input: Operand, other: Operand) -> None:
    if not isinstance(input, Tensor):
        require_tensors(op, other)


def _binary(
    name: str,
    doc: str,
    compute: Callable[[Tensor, Tensor], Tensor],
    operator: str | None = None,
    *,
    in_place: bool = True,
    tensors: int = 0,
) -> Callable[[Operand, Operand], Tensor]:
    """The first `tensors` operands must be tensors; the others may be numbers."""

    def body(input: Operand, other: Operand) -> Tensor:
        require_tensors(name, *(input, other)[:tensors])
        if name not in _FOR_TWO_NUMBERS:
            require_a_tensor(name, input, other)
        x, y = promoted(name, input, other)
        return laid_out_like(compute(x, y), x, y)

    body.__name__ = body.__qualname__ = name
    body.__doc__ = doc
    return elementwise(operator, in_place=in_place)(body)


abs = _unary(ops.abs, "The absolute value.")
neg = _unary(ops.neg, "-input.")
sign = _unary(ops.sign, "-1, 0 or 1; 0 for NaN.", keeps=Kind.BOOL)
relu = _unary(ops.relu, "max(input, 0).")
bitwise_not = _unary(ops.bitwise_not, "~input.")
floor = _unary(ops.floor, "Rounds down.", keeps=Kind.INTEGER)
ceil = _unary(ops.ceil, "Rounds up.", keeps=Kind.INTEGER)
trunc = _unary(ops.trunc, "Rounds towards zero.", keeps=Kind.INTEGER)
for _operator, _body in {"abs": abs, "neg": neg, "invert": bitwise_not, "pos": lambda x: x}.items():
    setattr(Tensor, f"__{_operator}__", _body)

eq = _binary("eq", "input == other.", ops.eq, "eq", tensors=1)
ne = _binary("ne", "input != other.", ops.ne, "ne", tensors=1)
lt = _binary("lt", "input < other.", ops.lt, "lt", tensors=1)
le = _binary("le", "input <= other.", ops.le, "le", tensors=1)
gt = _binary("gt", "input > other.", lambda x, y: ops.lt(y, x), "gt", tensors=1)
ge = _binary("ge", "input >= other.", lambda x, y: ops.le(y, x), "ge", tensors=1)
maximum = _binary("maximum", "The larger of each pair; NaN wins.", ops.maximum, in_place=False, tensors=2)
minimum = _binary("minimum", "The smaller of each pair; NaN wins.", ops.minimum, in_place=False, tensors=2)
bitwise_and = _binary("bitwise_and", "input & other.", ops.bitwise_and, "and")
bitwise_or = _binary("bitwise_or", "input | other.", ops.bitwise_or, "or")
bitwise_xor = _binary("bitwise_xor", "input ^ other.", ops.bitwise_xor, "xor")
bitwise_left_shift = _binary("bitwise_left_shift", "input << other.", ops.shift_left, "lshift")
bitwise_right_shift = _binary("bitwise_right_shift", "input >> other.", ops.shift_right, "rshift")
logical_and = _binary("logical_and", "Whether both are nonzero.", lambda x, y: x.bool() & y.bool(), tensors=2)
logical_or = _binary("logical_or", "Whether either is nonzero.", lambda x, y: x.bool() | y.bool(), tensors=2)
logical_xor = _binary("logical_xor", "Whether just one is nonzero.", lambda x, y: x.bool() ^ y.bool(), tensors=2)
mul = _binary(
    "mul", "input * other.", lambda x, y: ops.bitwise_and(x, y) if x.dtype is dtypes.bool else ops.mul(x, y), "mul"
)


@elementwise()
def round(input: Tensor, *, decimals: int | None = None) -> Tensor:
    """Halves go to the even neighbour."""
    require_tensors("round", input)
    if decimals is None:
        return ops.copy(input) if input.dtype._kind is Kind.INTEGER else ops.round(input)
    x, scale = require_kind("round", input, Kind.FLOAT), 10.0 ** max(decimals, -decimals)
    return ops.round(x * scale) / scale if decimals >= 0 else ops.round(x / scale) * scale


def scaled(op: str, x: Tensor, factor: Operand) -> Tensor:
    """x * factor, in the dtype of x."""
    if isinstance(factor, int | float) and factor == 1:
        return x
    product = mul(x, fitted(op, factor, x.dtype))
    return product if isinstance(factor, Tensor) else dispatch.reusable(product)


def _times_alpha(op: str, x: Tensor, alpha: Operand) -> Tensor:
    kind = kind_of(op, alpha)
    if (kind is Kind.FLOAT and not x.is_floating_point()) or (kind is Kind.BOOL and x.dtype is not dtypes.bool):
        raise RuntimeError(f"{op}: alpha={alpha} does not suit {x.dtype._name} tensors")
    return scaled(op, x, alpha)


@elementwise("add")
def add(input: Operand, other: Operand, *, alpha: Operand = 1) -> Tensor:
    """input + alpha * other."""
    x, y = promoted("add", input, other)
    return (ops.bitwise_or if x.dtype is dtypes.bool else ops.add)(x, _times_alpha("add", y, alpha))


@elementwise("sub")
def sub(input: Operand, other: Operand, *, alpha: Operand = 1) -> Tensor:
    """input - alpha * other."""
    if Kind.BOOL in (kind_of("sub", input), kind_of("sub", other)):
        raise RuntimeError("sub: not defined for bools; use ^ or ~, or convert them first")
    x, y = promoted("sub", input, other)
    return ops.sub(x, _times_alpha("sub", y, alpha))


def checked(x: Tensor, is_valid: Tensor, fault: ops.Fault) -> Tensor:
    """`x`, but it raises `fault` unless all of `is_valid` holds."""
    # Only integers can be checked. Multiplying by these ones makes the result depend on the check.
    return x * ops.check(converted(is_valid, dtypes.int32), is_valid, fault=fault)


def _divisor(y: Tensor) -> Tensor:
    return ops.check(y, ops.ne(y, 0), fault=_DIVISION_BY_ZERO) if y.dtype._kind is Kind.INTEGER else y


def _signs_differ(remainder: Tensor, divisor: Tensor) -> Tensor:
    return ops.ne(remainder, 0) & ops.ne(remainder < 0, divisor < 0)


def _floor_quotient(x: Tensor, y: Tensor) -> Tensor:
    if not x.is_floating_point():
        quotient = ops.quotient(x, y)
        return quotient - converted(_signs_differ(x - quotient * y, y), x.dtype)
    # Going through the exact remainder avoids x / y rounding up to a whole number.
    remainder = ops.fmod(x, y)
    whole = ops.round((x - remainder) / y) - converted(_signs_differ(remainder, y), x.dtype)
    return ops.where(ops.eq(y, 0), x / y, ops.where(ops.eq(whole, 0), x / y * 0, whole))


@elementwise("truediv")
def div(input: Operand, other: Operand, *, rounding_mode: str | None = None) -> Tensor:
    """input / other. With a `rounding_mode` of "trunc" or "floor", the quotient is whole."""
    if rounding_mode not in (None, "trunc", "floor"):
        raise RuntimeError(f"div: rounding_mode must be None, 'trunc' or 'floor', got {rounding_mode!r}")
    if rounding_mode is None:
        return ops.div(*promoted("div", input, other, at_least=Kind.FLOAT))
    x, y = promoted("div", input, other)
    if not require_kind("div", x, Kind.INTEGER).is_floating_point():
        return laid_out_like((ops.quotient if rounding_mode == "trunc" else _floor_quotient)(x, _divisor(y)), x, y)
    a, b = x.detach(), y.detach()
    rounded = ops.trunc(a / b) if rounding_mode == "trunc" else _floor_quotient(a, b)
    # Selecting it over both operands gives them their gradient of zero.
    return laid_out_like(ops.where(converted(True, dtypes.bool), rounded, ops.add(x, y)), x, y)


def _floor_divide(x: Tensor, y: Tensor) -> Tensor:
    quotient = div(require_kind("floor_divide", x, Kind.INTEGER), y, rounding_mode="floor")
    return dispatch.as_own(ops.underivable(quotient, function="floor_divide"))


def _remainder(x: Tensor, y: Tensor) -> Tensor:
    remainder = ops.fmod(require_kind("remainder", x, Kind.INTEGER), _divisor(y))
    return ops.where(_signs_differ(remainder, y), remainder + y, remainder)


floor_divide = _binary("floor_divide", "input // other, rounded down.", _floor_divide, "floordiv")
fmod = _binary("fmod", "The remainder with the sign of `input`.", lambda x, y: ops.fmod(x, _divisor(y)), tensors=1)
remainder = _binary("remainder", "input % other, with the sign of `other`.", _remainder, "mod")

_SIMPLE_POWERS: dict[float, Callable[[Tensor], Tensor]] = {
    1: ops.copy,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    4: lambda x: (x * x) * (x * x),
    # These save their result, but that of `pow` may be overwritten.
    0.5: lambda x: ops.copy(ops.sqrt(x)),
    -0.5: lambda x: ops.copy(ops.rsqrt(x)),
    -1: lambda x: 1 / x,
    -2: lambda x: 1 / (x * x),
}


@elementwise("pow")
def pow(input: Operand, exponent: Operand) -> Tensor:
    """input ** exponent."""
    require_a_tensor("pow", input, exponent)
    x, y = promoted("pow", input, exponent)
    if isinstance(exponent, int | np.integer | symbolic.SymInt) and not x.is_floating_point():
        error = RuntimeError(f"pow: integers cannot be raised to the negative power {exponent}")
        symbolic.require_at_most(0, symbolic.unwrap(exponent), error)
    if isinstance(exponent, int | float | np.number):
        return _SIMPLE_POWERS[exponent](x) if exponent in _SIMPLE_POWERS else ops.pow(x, y)
    if is_comparable(exponent) and kind_of("pow", exponent) is Kind.FLOAT:
        for root in (0.5, -0.5):  # only these differ from `ops.pow` by more than rounding: at -0.0 and -inf
            if exponent == root:
                return _SIMPLE_POWERS[root](x)
    return ops.pow(x, y)


@elementwise()
def square(input: Tensor) -> Tensor:
    """input * input."""
    require_tensors("square", input)
    return pow(input, 2)


@elementwise()
def reciprocal(input: Tensor) -> Tensor:
    """1 / input."""
    require_tensors("reciprocal", input)
    return ops.reciprocal(*promoted("reciprocal", input, at_least=Kind.FLOAT))


# As in PyTorch, this saves the reciprocal rather than the tensor.
Tensor.__rtruediv__ = as_operator(lambda self, other: mul(reciprocal(self), other))


@elementwise()
def logical_not(input: Tensor) -> Tensor:
    """Whether each element is zero."""
    require_tensors("logical_not", input)
    return eq(input, False)


@elementwise(in_place=False)
def isnan(input: Tensor) -> Tensor:
    """Whether each element is NaN."""
    require_tensors("isnan", input)
    return ne(input, input)


@elementwise(in_place=False)
def isinf(input: Tensor) -> Tensor:
    """Whether each element is infinite."""
    require_tensors("isinf", input)
    return eq(abs(*promoted("isinf", input, at_least=Kind.FLOAT)), math.inf)


@elementwise(in_place=False)
def isfinite(input: Tensor) -> Tensor:
    """Whether each element is neither infinite nor NaN."""
    require_tensors("isfinite", input)
    return lt(abs(*promoted("isfinite", input, at_least=Kind.FLOAT)), math.inf)


@elementwise(in_place=False)
def isclose(input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Tensor:
    """Whether abs(input - other) <= atol + rtol * abs(other)."""
    require_one_dtype("isclose", input, other)
    if not (rtol >= 0 and atol >= 0):
        raise RuntimeError(f"isclose: tolerances cannot be negative, got rtol={rtol} and atol={atol}")
    close = eq(input, other) | (isnan(input) & isnan(other)) if equal_nan else eq(input, other)
    if rtol == 0 and atol == 0:  # distinct integers may be equal as floats
        return close
    x, y = promoted("isclose", input.detach(), other.detach(), at_least=Kind.FLOAT)
    distance = abs(x - y)
    return close | (isfinite(distance) & (distance <= atol + abs(rtol * y)))


@elementwise()
def nan_to_num(
    input: Tensor, nan: float | None = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """Replaces NaN and infinities: by default with 0 and the dtype's limits."""
    require_tensors("nan_to_num", input)
    if not input.is_floating_point():
        return ops.copy(input)
    result, largest = input, float(input.dtype._limits.max)
    for found, given, default in (
        (isnan(input), nan, 0.0),
        (eq(input, math.inf), posinf, largest),
        (eq(input, -math.inf), neginf, -largest),
    ):
        result = ops.where(found, converted(default if given is None else given, input.dtype), result)
    return result


@function
def where(condition: Tensor, input: Operand | None = None, other: Operand | None = None) -> Tensor:
    """With only a condition, this is `nonzero(condition, as_tuple=True)`."""
    require_tensors("where", condition)
    if input is None and other is None:
        return cast(Tensor, condition.nonzero(as_tuple=True))
    if input is None or other is None:
        raise TypeError("where: expected both input and other")
    if condition.dtype is dtypes.uint8:
        condition = converted(condition, dtypes.bool)
    dtype = common_dtype("where", input, other)
    return ops.where(condition, fitted("where", input, dtype), fitted("where", other, dtype))


def _where_method(self: Tensor, condition: Tensor, other: Operand) -> Any:
    """`where(condition, self, other)`."""
    return where(condition, self, other)


Tensor.where = _where_method  # type: ignore[attr-defined]


@elementwise()
def masked_fill(input: Tensor, mask: Tensor, value: Operand) -> Tensor:
    """A copy with `value` wherever `mask` is true."""
    require_tensors("masked_fill", input, mask)
    if mask.dtype is not dtypes.bool:
        raise RuntimeError(f"masked_fill: the mask must be a bool tensor, got {mask._type}")
    if isinstance(value, Tensor) and value.ndim:
        raise RuntimeError(f"masked_fill: expected a number or a tensor without dimensions, got {value._type}")
    strides = contiguous_strides(broadcast_shapes("masked_fill", (input._type.shape, mask._type.shape)))
    return dispatch.apply(ops.where, (mask, fitted("masked_fill", value, input.dtype), input), {}, strides)


@method
def masked_fill_(input: Tensor, mask: Tensor, value: Operand) -> Tensor:
    """`masked_fill`, in place."""
    source = ops.copy(value) if isinstance(value, Tensor) else value  # it may lie in the written tensor
    return dispatch.write("masked_fill_", input, lambda old: masked_fill(old, mask, source), [mask, source])


def _flat_at_nan(x: Tensor) -> Tensor:
    return ops.where(isnan(x), x.detach(), x) if x.requires_grad else x


@elementwise()
def clamp(input: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """Limits each element to the range from `min` to `max`. Either may be left out."""
    require_tensors("clamp", input)
    given = [limit for limit in (min, max) if limit is not None]
    if not given:
        raise RuntimeError("clamp: at least one of min and max must be given")
    x = promoted("clamp", input, *given)[0]
    if not all(isinstance(limit, Tensor) for limit in given):
        require_kind("clamp", x, Kind.INTEGER)
    # Unlike maximum, this gives the whole gradient to x where it equals the limit.
    result, *limits = map(_flat_at_nan, (x, *(fitted("clamp", limit, x.dtype) for limit in given)))
    if min is not None:
        result = ops.where(ops.lt(result, limits[0]) | isnan(limits[0]), limits[0], result)
    if max is not None:
        result = ops.where(ops.lt(limits[-1], result) | isnan(limits[-1]), limits[-1], result)
    return laid_out_like(result, x, *limits)


@elementwise()
def clamp_min(input: Tensor, min: Operand) -> Tensor:
    """Raises each element to at least `min`."""
    return clamp(input, min=min)


@elementwise()
def clamp_max(input: Tensor, max: Operand) -> Tensor:
    """Lowers each element to at most `max`."""
    return clamp(input, max=max)


@elementwise()
def lerp(input: Tensor, end: Tensor, weight: Operand) -> Tensor:
    """Measured from the nearer end, so that weights 0 and 1 are exact."""
    require_tensors("lerp", input, end)
    for other in (end, weight) if isinstance(weight, Tensor) and weight.ndim else (end,):
        if other.dtype is not input.dtype:
            raise RuntimeError(f"lerp: expected tensors of one dtype, got {input._type} and {other._type}")
    x, y, w = promoted("lerp", require_kind("lerp", input, Kind.FLOAT), end, weight)
    if isinstance(weight, int | float):
        return laid_out_like(x + w * (y - x) if -0.5 < weight < 0.5 else y - (y - x) * (1 - weight), x, y)
    return laid_out_like(ops.where(abs(w) < 0.5, x + w * (y - x), y - (y - x) * (1 - w)), x, y, w)


def _add_combined(op: str, combine: Pointwise, value: Operand, *operands: Tensor) -> Tensor:
    require_tensors(op, *operands)
    x, a, b = promoted(op, *operands)
    return laid_out_like(require_kind(op, x, Kind.INTEGER) + combine(scaled(op, a, value), b), x, a, b)


@elementwise()
def addcmul(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Operand = 1) -> Tensor:
    """input + value * tensor1 * tensor2."""
    return _add_combined("addcmul", ops.mul, value, input, tensor1, tensor2)


@elementwise()
def addcdiv(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Operand = 1) -> Tensor:
    """input + value * tensor1 / tensor2."""
    require_tensors("addcdiv", tensor1, tensor2)
    if not (tensor1.is_floating_point() or tensor2.is_floating_point()):
        raise RuntimeError(f"addcdiv: cannot divide integers, got {tensor1._type} and {tensor2._type}")
    return _add_combined("addcdiv", ops.div, value, input, tensor1, tensor2)

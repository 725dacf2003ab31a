"""PyTorch's rules for the dtype in which tensors and numbers are combined."""

from __future__ import annotations

import functools
import math
from typing import Any, TypeAlias

import numpy as np

from aotgrad.frontend import dispatch
from aotgrad.frontend.modes import current
from aotgrad.frontend.symbolic import SymbolicNumber, SymFloat, SymInt, require_at_most
from aotgrad.frontend.tensor import Tensor
from aotgrad.ir import ops, sizes
from aotgrad.ir.sizes import Shape
from aotgrad.ir.types import broadcast_shapes
from aotgrad.runtime import devices, dtypes
from aotgrad.runtime.dtypes import Kind

Operand: TypeAlias = Tensor | float | SymbolicNumber
_OPERAND_TYPES = (Tensor, int, float, np.bool_, np.integer, np.floating, SymbolicNumber)


def is_operand(value: object) -> bool:
    return isinstance(value, _OPERAND_TYPES)


def kind_of(op: str, number: Any) -> Kind:
    if not is_operand(number):
        raise TypeError(f"{op}: expected a Tensor or a number, got {type(number).__name__}")
    if isinstance(number, SymbolicNumber | Tensor):
        return number.dtype._kind
    if isinstance(number, bool | np.bool_):
        return Kind.BOOL
    return Kind.INTEGER if isinstance(number, int | np.integer) else Kind.FLOAT


def common_dtype(op: str, *operands: Operand) -> dtypes.dtype:
    """Tensors with dimensions decide. Those without, and then numbers, count only if of a higher kind."""
    first = operands[0]
    if (
        isinstance(first, Tensor)
        and first.dtype.is_floating_point
        and all(
            x._type.dtype is first._type.dtype if isinstance(x, Tensor) else type(x) in (int, float)
            for x in operands[1:]
        )
    ):
        return first.dtype  # the usual case, quickly
    tiers: list[list[dtypes.dtype]] = [[], [], []]
    for each in operands:
        if isinstance(each, Tensor):
            tiers[0 if each.ndim else 1].append(each.dtype)
        else:
            tiers[2].append(dtypes.DEFAULT[kind_of(op, each)])
    return max((functools.reduce(dtypes.promote_types, tier) for tier in tiers if tier), key=lambda each: each._kind)


def filled(
    value: Any, dtype: dtypes.dtype, shape: Shape = (), strides: Shape | None = None, gpu: devices.device | None = None
) -> Tensor:
    """Given a `gpu`, a plain number is spread out there instead of on the host."""
    if isinstance(value, SymbolicNumber | Tensor):
        result = dispatch.apply(ops.copy, [ops.expand(converted(value, dtype), shape=shape)], {}, strides)
        return result if current.placement is None else dispatch.moved(result, current.placement)
    if isinstance(value, int) and not dtype.is_floating_point and not -(2**63) <= value < 2**63:
        raise OverflowError(f"{value} does not fit into 64 bits")
    if dtype.is_floating_point and not dtype._is_half and type(value) in (int, float) and abs(value) < 1e38:
        rounded = float(dtype._numpy.type(float(value)))  # the usual case, quickly
    else:
        number = np.array(value, np.float64 if dtype.is_floating_point else None)
        rounded = ops.cast.run([number], {"dtype": dtype}, dtype).item()
    return dispatch.apply(ops.full, (), {"value": rounded, "dtype": dtype, "shape": shape}, strides, gpu)


def converted(value: Operand, dtype: dtypes.dtype) -> Tensor:
    if isinstance(value, SymbolicNumber):
        value = value.as_tensor()
    if not isinstance(value, Tensor):
        return filled(value, dtype)
    return value if value.dtype is dtype else ops.cast(value, dtype=dtype)


def require_fit(op: str, value: Operand, dtype: dtypes.dtype) -> None:
    """A number that is stored must lie in the range of `dtype`. In arithmetic it may wrap or overflow."""
    is_float = kind_of(op, value) is Kind.FLOAT
    if dtype in (dtypes.bool, dtypes.float64):
        return
    if isinstance(value, SymInt):
        if float(dtype._limits.max) <= 2**53:  # no size is any larger
            highest, error = int(dtype._limits.max), _overflow(op, value, dtype)
            require_at_most(int(dtype._limits.min) if dtype.is_signed else -highest, value.size, error)
            require_at_most(value.size, highest, error)
        return
    if not is_comparable(value):
        return
    number: Any = value.item() if isinstance(value, np.number) else value
    if dtype.is_floating_point:
        fits = not float(dtype._limits.max) < abs(number) < math.inf
    else:
        lowest, highest = int(dtype._limits.min), int(dtype._limits.max)
        if not dtype.is_signed and not is_float:  # a negative integer stands for its complement
            lowest = -highest
        fits = lowest <= number <= highest
    if not fits:
        raise _overflow(op, value, dtype)


def _overflow(op: str, value: Operand, dtype: dtypes.dtype) -> RuntimeError:
    return RuntimeError(f"{op}: {value} cannot be converted to {dtype._name} without overflow")


def is_comparable(value: object) -> bool:
    """Whether it is a number that Python can compare now. If it varies, the answer is guarded."""
    if isinstance(value, SymInt):
        return sizes.asking.oracle is not None
    return isinstance(value, int | float | np.number | SymbolicNumber) and not isinstance(value, SymFloat)


def fitted(op: str, value: Operand, dtype: dtypes.dtype) -> Tensor:
    require_fit(op, value, dtype)
    return converted(value, dtype)


def promoted(op: str, *operands: Operand, at_least: Kind = Kind.BOOL) -> list[Tensor]:
    """The operands as tensors of one dtype, checked to broadcast together."""
    dtype = common_dtype(op, *operands)
    if dtype._kind < at_least:
        dtype = dtypes.DEFAULT[at_least]
    tensors = [converted(each, dtype) for each in operands]
    broadcast_shapes(op, [each._type.shape for each in tensors])
    return tensors


def require_kind(op: str, x: Tensor, at_least: Kind) -> Tensor:
    if x.dtype._kind < at_least:
        raise NotImplementedError(f"{op}: not defined for {x.dtype._name} tensors, got {x._type}")
    return x


def require_dtype(op: str, dtype: object) -> dtypes.dtype:
    python_types = {bool: dtypes.bool, int: dtypes.int64, float: dtypes.float64}
    if isinstance(dtype, type) and dtype in python_types:
        return python_types[dtype]
    if not isinstance(dtype, dtypes.dtype):
        raise TypeError(f"{op}: dtype must be an aotgrad.dtype, got {dtype!r}")
    return dtype

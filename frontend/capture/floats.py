"""Float arguments that change from call to call, as inputs instead of constants."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from aotgrad.frontend.capture import purity
from aotgrad.frontend.capture.recorder import Recorder
from aotgrad.frontend.symbolic import Pinnable, SymInt, oracle
from aotgrad.frontend.tensor import Tensor
from aotgrad.runtime import dtypes

FLOAT_TYPES = (float, np.float64)
_USUAL_NUMPY_ERRORS = {"divide": "warn", "over": "warn", "under": "ignore", "invalid": "warn"}


class VaryingFloat(Pinnable):
    """Replay repeats its arithmetic in Python. Any other use guards the answer that it gave."""

    dtype = dtypes.float64

    def __init__(self, recorder: Recorder, expression: str, value: float, label: str) -> None:
        self._recorder, self._value, self._label = recorder, value, label
        self.variable = recorder.script.fetch(expression)
        self._tensor: Tensor | None = None
        recorder.script.guard(
            f"type({self.variable}) is {recorder.script.constant(type(value))}", f"the type of {label}"
        )

    def _disguise(self) -> type:
        return type(self._value)

    def _pinned(self) -> Any:
        return type(self._value)(float(self))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        if method == "__call__" and ufunc.nout == 1 and not kwargs and all(map(_is_scalar, args)):
            return self._computed(ufunc, *args)
        return super().__array_ufunc__(ufunc, method, *args, **kwargs)

    def as_tensor(self) -> Tensor:
        if self._tensor is None:
            self._tensor = self._recorder.number_input(self._label, self.variable)
            self._tensor._device = None
        return self._tensor

    def _computed(self, function: Callable[..., Any], *operands: Any) -> Any:
        return computed(self._recorder, self._label, function, operands)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or not hasattr(self._value, name):
            raise AttributeError(f"'float' object has no attribute {name!r}")
        return getattr(self._pinned(), name)


def _is_scalar(value: object) -> bool:
    return type(value) in (int, bool, SymInt, VaryingFloat, *FLOAT_TYPES)


def computed(recorder: Recorder, label: str, function: Callable[..., Any], operands: Sequence[Any]) -> Any:
    """A float result varies in turn. Any other is guarded."""
    script = recorder.script

    def value_and_code(operand: Any) -> tuple[Any, str]:
        if isinstance(operand, VaryingFloat):
            return operand._value, operand.variable
        if isinstance(operand, SymInt) and (assumptions := oracle()):
            return assumptions.value_of(operand.size), str(operand.size)
        return operand, script.constant(operand)

    values, codes = zip(*map(value_and_code, operands), strict=True)
    is_numpys = isinstance(function, np.ufunc) or (function is not float and np.float64 in map(type, values))
    if is_numpys and np.geterr() != _USUAL_NUMPY_ERRORS:  # a replay would be outside that `errstate`
        return function(*(each._pinned() if isinstance(each, Pinnable) else each for each in operands))
    value, expression = function(*values), script.call(function, *codes)
    if type(value) in FLOAT_TYPES and function is not float:
        return VaryingFloat(recorder, expression, value, label)
    script.guard(script.call(purity.same_constant, expression, script.constant(value)), f"{label} == {values[0]}")
    return value


def _binary(function: Callable[[Any, Any], Any], reflected: bool) -> Callable[[VaryingFloat, Any], Any]:
    def method(self: VaryingFloat, other: Any) -> Any:
        if isinstance(other, Tensor):
            return NotImplemented
        if _is_scalar(other):
            return self._computed(function, *((other, self) if reflected else (self, other)))
        return function(other, self._pinned()) if reflected else function(self._pinned(), other)

    return method


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "eq", "ne", "lt", "le", "gt", "ge"):
    setattr(VaryingFloat, f"__{_name}__", _binary(getattr(operator, _name), reflected=False))
    if hasattr(float, f"__r{_name}__"):
        setattr(VaryingFloat, f"__r{_name}__", _binary(getattr(operator, _name), reflected=True))

_UNARY: list[Callable[..., Any]] = [
    operator.neg, operator.pos, abs, bool, int, float, hash, repr, str, format, round,
    math.floor, math.ceil, math.trunc,
]  # fmt: skip
for _function in _UNARY:
    setattr(
        VaryingFloat, f"__{_function.__name__}__", lambda self, *rest, _f=_function: self._computed(_f, self, *rest)
    )

"""Symbolic sizes as users see them.

A question that depends on the size is never guessed. `compile` answers it for the present call and
guards the answer; an entry, which has no present call, is captured once for each answer.
"""

from __future__ import annotations

import math
import numbers
import operator
import sys
from collections.abc import Callable, Sequence
from types import FrameType
from typing import TYPE_CHECKING, Any, NoReturn, cast

import numpy as np

from aotgrad.frontend.errors import capture_error, users_line
from aotgrad.frontend.modes import current
from aotgrad.ir import ops, sizes
from aotgrad.ir.sizes import Polynomial, Size
from aotgrad.ir.substitution import Change, holds_sizes
from aotgrad.runtime import dtypes

if TYPE_CHECKING:
    from aotgrad.frontend.capture.assumptions import Assumptions
    from aotgrad.frontend.tensor import Tensor

MOST_CASES = 16
"""How often an entry may be captured for different answers."""
_FORMATTERS = ("__repr__", "__str__", "__format__")


def oracle() -> Assumptions | None:
    return cast("Assumptions | None", sizes.asking.oracle)


def _refuse(problem: str) -> NoReturn:
    advice = "Use it only in shapes and arithmetic (** 0.5 for sqrt, aotgrad.scan for a loop), or bound it with Dim."
    raise current.recorder.refuse(problem, advice) if current.recorder else capture_error(problem, users_line(), advice)


def at_most(a: Size, b: Size) -> bool:
    if sizes.surely_at_most(a, b):
        return True
    if sizes.surely_at_most(b + 1, a):
        return False
    if assumptions := oracle():
        return assumptions.at_most(a, b)
    if current.recorder is not None and (answer := current.recorder.decide(b - a)) is not None:
        return answer
    _refuse(f"depends on whether {a} <= {b}, which is not known until it is called")


def equal(a: Size, b: Size) -> bool:
    if sizes.identical(a, b):
        return True
    if sizes.surely_at_most(a + 1, b) or sizes.surely_at_most(b + 1, a):
        return False
    if assumptions := oracle():
        return assumptions.is_zero(a - b)
    return at_most(a, b) and at_most(b, a)


def is_negative(size: Size) -> bool:
    """In an entry, a size that may have either sign counts as not negative, unless it comes from an int argument."""
    is_signed = any(symbol.bounds[0] < 0 for symbol in sizes.symbols(size))
    return at_most(size, -1) if oracle() or is_signed else sizes.surely_at_most(size, -1)


def require_at_most(a: Size, b: Size, error: Exception) -> None:
    """Raise `error` now, or have the built library check the sizes that it is called with."""
    if at_most(a, b) if oracle() else sizes.surely_at_most(a, b):
        return
    if oracle() or sizes.surely_at_most(b + 1, a) or current.recorder is None:
        raise error
    current.recorder.size_requirements.setdefault(b - a, str(error))


def _is_ours(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("aotgrad.")


class SymbolicNumber:
    """Stands in for a Python number. It is no subclass of one, so nothing can read it unnoticed."""

    dtype: dtypes.dtype

    def as_tensor(self) -> Tensor:
        raise NotImplementedError

    def _disguise(self) -> type:
        return float if self.dtype.is_floating_point else int

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """To `isinstance` in anyone's code but ours, it is the number that it stands for."""
        return type(self) if _is_ours(sys._getframe(2)) else self._disguise()

    def __getattribute__(self, name: str) -> Any:
        """Nor does `hasattr` find more on it than on that number."""
        if name in ("as_tensor", "dtype", "size", "variable") and oracle() and not _is_ours(sys._getframe(1)):
            raise AttributeError(name)
        return super().__getattribute__(name)

    def _as_number(self, *ignored: object) -> NoReturn:
        _refuse(f"needs the value of {self}, which is not known until it is called")

    __int__ = __float__ = __round__ = __bool__ = __hash__ = _as_number
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _as_number


class Pinnable(SymbolicNumber):
    """NumPy gets the number itself. As an array, it would promote otherwise than Python's numbers do."""

    def _pinned(self) -> Any:
        raise NotImplementedError

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self._pinned(), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        return _call_pinned(getattr(ufunc, method), args, kwargs)

    def __array_function__(self, function: Any, types: object, args: Any, kwargs: Any) -> Any:
        return _call_pinned(function, args, kwargs)


def _call_pinned(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    def pinned(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return (list if isinstance(value, list) else tuple)(map(pinned, value))
        return value._pinned() if isinstance(value, Pinnable) else value

    return function(*map(pinned, args), **{name: pinned(value) for name, value in kwargs.items()})


class SymFloat(SymbolicNumber):
    dtype = dtypes.float64

    def __init__(self, value: Tensor, label: str = "a float that is computed at run time") -> None:
        self._value, self._label = value, label

    def as_tensor(self) -> Tensor:
        return self._value

    # NumPy would take it for an opaque object. Its scalars leave their arithmetic to ours.
    __array__ = __array_function__ = lambda self, *args, **kwargs: self._as_number()
    __array_ufunc__ = None

    def __repr__(self) -> str:
        return self._label

    def __neg__(self) -> SymFloat:
        return SymFloat(-self._value)

    def __abs__(self) -> SymFloat:
        return SymFloat(abs(self._value))


class SymInt(Pinnable):
    dtype = dtypes.int64

    def __init__(self, size: Polynomial) -> None:
        self.size = size

    def as_tensor(self) -> Tensor:
        from aotgrad.frontend.dispatch import apply

        return apply(ops.full, (), {"value": self.size, "dtype": dtypes.int64, "shape": ()})

    def _pinned(self) -> int:
        if assumptions := oracle():
            return assumptions.pinned(self.size)
        low, high = sizes.bounds(self.size)
        if high - low >= MOST_CASES:
            self._as_number()
        return next(value for value in range(int(low), int(high) + 1) if at_most(self.size, value))

    def _as_shown(self) -> Any:
        """Our own error messages are written before they are known to be needed, so they get the symbols."""
        frame: Any = sys._getframe(1)
        while frame.f_code.co_name in _FORMATTERS and _is_ours(frame):
            frame = frame.f_back
        return self._pinned() if oracle() and not _is_ours(frame) else str(self.size)

    def __repr__(self) -> str:
        return str(self._as_shown())

    def __format__(self, spec: str) -> str:
        return format(self._as_shown(), spec)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or not hasattr(int, name):
            raise AttributeError(f"'int' object has no attribute {name!r}")
        return getattr(self._pinned(), name)

    def __hash__(self) -> NoReturn:  # type: ignore[override]
        """As a key it could stay behind in some cache. The next attempt at capture has a real int instead."""
        raise TypeError(f"a symbolic size that is {self._pinned()} cannot be a key")

    def __deepcopy__(self, memo: dict[int, Any]) -> SymInt:
        return self

    def __neg__(self) -> Any:
        return wrap(-self.size)

    def __invert__(self) -> Any:
        return wrap(-self.size - 1)

    def __divmod__(self: Any, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self: Any, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __abs__(self) -> Any:
        return self if at_most(0, self.size) else -self

    def __bool__(self) -> bool:  # type: ignore[override]
        return not equal(self.size, 0)


@holds_sizes(SymInt)
def _in_sym_int(number: SymInt, change: Change) -> int | SymInt:
    return wrap(change(number.size))


def wrap(size: Size) -> int | SymInt:
    return SymInt(size) if isinstance(size, Polynomial) else size


def unwrap(size: Any) -> Size:
    if isinstance(size, SymInt):
        return size.size
    return size if isinstance(size, Polynomial) else operator.index(size)


def plain_int(op: str, value: Any) -> int:
    if not hasattr(value, "__index__"):
        raise TypeError(f"{op}: expected an int, got {type(value).__name__}")
    return operator.index(value)


def _polynomial(function: Callable[[Any, Any], Any], a: Size, b: Size) -> Size | None:
    """None if the result is not one."""
    if function is operator.pow:
        return sizes.product([a] * b) if isinstance(b, int) and 0 <= b < 64 else None
    if function in (operator.floordiv, operator.mod) and not isinstance(b, int):
        require_at_most(1, b, ZeroDivisionError(f"integer division by {b}, which must be positive"))
    return function(a, b) if function.__name__ in ("add", "sub", "mul", "floordiv", "mod") else None


def _arithmetic(function: Callable[[Any, Any], Any], reflected: bool) -> Callable[[Any, Any], Any]:
    def method(self: SymbolicNumber, other: Any) -> Any:
        if not isinstance(other, int | float | SymbolicNumber):
            return _with_foreign(function, self, other, reflected)
        pair, assumptions = (other, self) if reflected else (self, other), oracle()
        are_ints = all(isinstance(each, int | SymInt) for each in pair)
        if are_ints and (size := _polynomial(function, *map(unwrap, pair))) is not None:
            if assumptions:
                assumptions.require_small(size)
            return wrap(size)
        if assumptions:
            return assumptions.computed(function, *pair)
        base, exponent = pair
        is_whole_power = are_ints and function is operator.pow and isinstance(exponent, SymInt)
        if is_whole_power and not sizes.surely_at_most(unwrap(exponent), -1):
            return function(base, operator.index(cast(SymInt, exponent)))  # an int, which no polynomial gives
        if function.__name__ in _BITWISE:
            self._as_number()
        x, y = (each.as_tensor().double() if isinstance(each, SymbolicNumber) else each for each in pair)
        return SymFloat(function(x, y))

    return method


def _with_foreign(function: Callable[[Any, Any], Any], number: SymbolicNumber, other: Any, reflected: bool) -> Any:
    """Other kinds of number know what to do with a real int only."""
    if not (isinstance(other, numbers.Number) and isinstance(number, SymInt) and oracle()):
        return NotImplemented
    return function(other, number._pinned()) if reflected else function(number._pinned(), other)


def _comparison(name: str, decide: Callable[[Size, Size], bool]) -> Callable[[SymInt, Any], Any]:
    def method(self: SymInt, other: Any) -> Any:
        if isinstance(other, int | SymInt | Polynomial):
            return decide(self.size, unwrap(other))
        if not isinstance(other, float | SymbolicNumber):
            return _with_foreign(getattr(operator, name), self, other, reflected=False)
        if assumptions := oracle():
            return assumptions.computed(getattr(operator, name), self, other)
        if not isinstance(other, float):
            return compare(self, other)
        if not math.isfinite(other) or (name in ("eq", "ne") and not other.is_integer()):
            return getattr(operator, name)(0, float(other))  # as for any int
        return decide(self.size, math.ceil(other) if name in ("lt", "ge") else math.floor(other))

    compare = _comparison_when_called(name)
    return method


def _comparison_when_called(name: str) -> Callable[[SymbolicNumber, Any], Any]:
    """Its result is a tensor, which `where` and `cond` take, and `if` does not."""

    def method(self: SymbolicNumber, other: Any) -> Any:
        if not isinstance(other, int | float | SymbolicNumber):
            return NotImplemented
        x, y = (each.as_tensor().double() if isinstance(each, SymbolicNumber) else each for each in (self, other))
        return getattr(operator, name)(x, y)

    return method


_BITWISE = ("and_", "or_", "xor", "lshift", "rshift")
for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", *_BITWISE):
    for _prefix in ("", "r"):
        _method = _arithmetic(getattr(operator, _name), reflected=bool(_prefix))
        setattr(SymInt if _name in _BITWISE else SymbolicNumber, f"__{_prefix}{_name.rstrip('_')}__", _method)

_CONVERSIONS: list[Callable[..., Any]] = [operator.index, int, float, complex, round]
for _convert in _CONVERSIONS:
    setattr(SymInt, f"__{_convert.__name__}__", lambda self, *rest, _f=_convert: _f(self._pinned(), *rest))
for _name in ("pos", "floor", "ceil", "trunc"):
    setattr(SymInt, f"__{_name}__", lambda self: self)

_DECISIONS: dict[str, Callable[[Size, Size], bool]] = {
    "eq": equal,
    "ne": lambda a, b: not equal(a, b),
    "le": at_most,
    "lt": lambda a, b: at_most(a + 1, b),
    "ge": lambda a, b: at_most(b, a),
    "gt": lambda a, b: at_most(b + 1, a),
}
for _name, _decide in _DECISIONS.items():
    setattr(SymInt, f"__{_name}__", _comparison(_name, _decide))
    setattr(SymFloat, f"__{_name}__", _comparison_when_called(_name))

"""Makes the caller's tensors show symbolic sizes to the function that is being captured.

The function has to get the very tensors that it was given, and other threads may be using those. So
nothing on them changes. For as long as such a capture lasts, `Tensor._type`, `Tensor._strides` and
`len` are replaced by versions that answer the capturing thread in symbols, and all others as before.
"""

from __future__ import annotations

import builtins
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from aotgrad.frontend.capture.reach import Reach
from aotgrad.frontend.errors import is_users
from aotgrad.frontend.modes import current
from aotgrad.frontend.tensor import Tensor
from aotgrad.ir import sizes
from aotgrad.ir.sizes import Polynomial, Shape
from aotgrad.ir.types import TensorType
from aotgrad.runtime.locks import CAPTURING, exclusively

Layouts = dict[int, tuple[TensorType, Shape]]
"""By the id of a tensor."""

_TYPE, _STRIDES, _LEN = vars(Tensor)["_type"], vars(Tensor)["_strides"], len
_shown: dict[sizes.Oracle | None, Layouts] = {}


class _WholeShape(tuple[Any, ...]):
    """A plain tuple would find `(n, 32) != (32,)` only after asking whether `n` is 32, which costs a guard."""

    __slots__ = ()
    __hash__ = tuple.__hash__

    def __eq__(self, other: object) -> bool:
        oracle = sizes.asking.oracle
        if oracle is None or not isinstance(other, tuple):
            return tuple.__eq__(self, other)
        if _LEN(self) != _LEN(other):
            return False

        def doubt(pair: tuple[Any, Any]) -> int:
            """One difference settles it, so those that need the weakest guard come first."""
            if not all(isinstance(each, int | Polynomial) for each in pair):
                return 2
            difference = pair[0] - pair[1]
            if oracle.present(difference) == 0:
                return 2
            return not (sizes.surely_at_most(1, difference) or sizes.surely_at_most(difference, -1))

        pairs = [(a, b) for a, b in zip(self, other, strict=True) if a is not b]
        return all(a == b for a, b in (sorted(pairs, key=doubt) if pairs[1:] else pairs))

    def __ne__(self, other: object) -> bool:
        return not self == other


def _type_of(tensor: Tensor) -> Any:
    layouts = _shown.get(sizes.asking.oracle)
    if layouts is None or current.recorder is None:
        return _TYPE.__get__(tensor)
    dtype, shape = layouts[id(tensor)][0] if id(tensor) in layouts else _TYPE.__get__(tensor)
    return tuple.__new__(TensorType, (dtype, _WholeShape(shape)))


def _strides_of(tensor: Tensor) -> Any:
    layouts = _shown.get(sizes.asking.oracle)
    if layouts is None or current.recorder is None:
        return _STRIDES.__get__(tensor)
    return _WholeShape(layouts[id(tensor)][1] if id(tensor) in layouts else _STRIDES.__get__(tensor))


def _length_of(obj: Any, /) -> Any:
    """Python's own `len` insists on an int."""
    is_plain_tensor = issubclass(type(obj), Tensor) and type(obj).__len__ is vars(Tensor)["__len__"]
    if is_plain_tensor and current.recorder is not None and obj.ndim and is_users(sys._getframe(1)):
        return obj.shape[0]
    return _LEN(obj)


@contextmanager
def _replacing(*replacements: tuple[object, str, object]) -> Iterator[None]:
    with exclusively(CAPTURING):
        originals = [(owner, name, vars(owner)[name]) for owner, name, _ in replacements]
        try:
            for replacement in replacements:
                setattr(*replacement)
            yield
        finally:
            for original in originals:
                setattr(*original)


def symbolic_len() -> AbstractContextManager[None]:
    return _replacing((builtins, "len", _length_of))


@contextmanager
def showing(oracle: sizes.Oracle, layouts: Layouts) -> Iterator[None]:
    type, strides = property(_type_of, _TYPE.__set__), property(_strides_of, _STRIDES.__set__)
    with symbolic_len(), _replacing((Tensor, "_type", type), (Tensor, "_strides", strides)):
        _shown[oracle] = layouts
        try:
            yield
        finally:
            del _shown[oracle]


def is_seen_through(reach: Reach) -> bool:
    """Whether the function may have noticed a proxy: by its type, by catching an error, or by comparing `len`."""
    return "type" in reach.mentions.habits or reach.has_caught_error or reach.variable_of(_LEN) is not None

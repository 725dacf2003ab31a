"""Element types, and how two of them combine."""

from __future__ import annotations

import builtins
import importlib
from enum import IntEnum
from functools import cache, cached_property
from types import ModuleType
from typing import Any

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]


class Kind(IntEnum):
    """Promotion never moves down this order."""

    BOOL = 0
    INTEGER = 1
    FLOAT = 2


class dtype:
    """The type of a tensor's elements. There is one instance of each, so compare with `is`."""

    __module__ = "aotgrad"

    def __init__(self, name: str, short_name: str, c_name: str, kind: Kind, itemsize: builtins.int) -> None:
        self._name = name
        self._short_name = short_name
        self._c_name = c_name
        self._kind = kind
        self._is_half = kind is Kind.FLOAT and itemsize == 2
        """Such numbers are only stored. Arithmetic on them is done in float32."""
        self.itemsize = itemsize
        self.is_floating_point = kind is Kind.FLOAT
        self.is_complex = False
        self.is_signed = name not in ("bool", "uint8")

    @property
    def type(self) -> builtins.type[np.generic]:
        """NumPy's scalar type for it. SciPy's optimizers ask a result's dtype for this."""
        scalar_type: type[np.generic] = getattr(self._provider, self._name)
        return scalar_type

    @cached_property
    def _numpy(self) -> np.dtype[Any]:
        return np.dtype(self.type)

    @cached_property
    def _limits(self) -> Any:
        """NumPy's `finfo` or `iinfo`."""
        return (self._provider.finfo if self.is_floating_point else np.iinfo)(self._numpy)

    @property
    def _provider(self) -> ModuleType:
        return importlib.import_module("ml_dtypes") if self is bfloat16 else np

    def __repr__(self) -> str:
        return f"aotgrad.{self._name}"

    def __reduce__(self) -> str:
        return self._name


bool = dtype("bool", "bool", "bool", Kind.BOOL, 1)
uint8 = dtype("uint8", "u8", "uint8_t", Kind.INTEGER, 1)
int8 = dtype("int8", "i8", "int8_t", Kind.INTEGER, 1)
int16 = dtype("int16", "i16", "int16_t", Kind.INTEGER, 2)
int32 = dtype("int32", "i32", "int32_t", Kind.INTEGER, 4)
int64 = dtype("int64", "i64", "int64_t", Kind.INTEGER, 8)
# C has no portable 16-bit float, so libraries take their bits.
float16 = dtype("float16", "f16", "uint16_t", Kind.FLOAT, 2)
bfloat16 = dtype("bfloat16", "bf16", "uint16_t", Kind.FLOAT, 2)
float32 = dtype("float32", "f32", "float", Kind.FLOAT, 4)
float64 = dtype("float64", "f64", "double", Kind.FLOAT, 8)
short, int, long, half, float, double = int16, int32, int64, float16, float32, float64

ALL = (bool, uint8, int8, int16, int32, int64, float16, bfloat16, float32, float64)
BY_NAME = {each._name: each for each in ALL}
DEFAULT = {Kind.BOOL: bool, Kind.INTEGER: int64, Kind.FLOAT: float32}
"""What a Python number of each kind becomes. `set_default_dtype` changes the last."""


def get_default_dtype() -> dtype:
    """The dtype that Python's floats become."""
    return DEFAULT[Kind.FLOAT]


@cache
def holding(numpy_dtype: np.dtype[Any]) -> dtype | None:
    """The dtype with the very same elements, if there is one."""
    return BY_NAME.get(numpy_dtype.name) if numpy_dtype.isnative else None


def from_numpy(numpy_dtype: npt.DTypeLike) -> dtype:
    found = holding(np.dtype(numpy_dtype))
    if found is None:
        raise TypeError(
            f"cannot hold elements of type {np.dtype(numpy_dtype)}; "
            f"the supported types are {', '.join(BY_NAME)}, in native byte order"
        )
    return found


def widened(array: Array) -> Array:
    """`array` in the type that its elements are computed in."""
    return array.astype(np.float32) if array.itemsize == 2 and array.dtype.kind not in "iu" else array


def promote_types(type1: dtype, type2: dtype) -> dtype:
    """The dtype in which values of both types are combined."""
    first, second = (type1._kind, type1.itemsize), (type2._kind, type2.itemsize)
    if first == second and type1 is not type2:  # neither holds the other's values
        return float32 if type1.is_floating_point else int16
    return type1 if first >= second else type2


def can_cast(from_: dtype, to: dtype) -> builtins.bool:
    """Whether a result of type `from_` may be written into a tensor of type `to`."""
    return from_._kind <= to._kind

"""DLPack for arrays on the CPU. NumPy makes the capsules and minds their lifetimes, but does not know bfloat16."""

from __future__ import annotations

import ctypes
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from aotgrad.runtime import dtypes
from aotgrad.runtime.dtypes import Array

CPU = (1, 0)
_UNSIGNED, _BFLOAT = 1, 4
_VERSION = (1, 0)
# By a capsule's name, the bytes before its DLTensor: none, or a version, a context, a deleter and flags.
_HEADER_BYTES = {b"dltensor": 0, b"dltensor_versioned": 32}
_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_address_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _DLTensor(ctypes.Structure):
    """As far as its dtype."""

    _fields_ = (
        ("data", ctypes.c_void_p), ("device_type", ctypes.c_int32), ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32), ("code", ctypes.c_uint8), ("bits", ctypes.c_uint8),
    )  # fmt: skip


def _description_in(capsule: object) -> _DLTensor:
    if (name := _name_of(capsule)) not in _HEADER_BYTES:
        raise BufferError(f"from_dlpack: a capsule can be taken only once, and must hold a tensor; this is {name!r}")
    address = _address_in(capsule, name)
    if _HEADER_BYTES[name] and (major := ctypes.c_uint32.from_address(address).value) > _VERSION[0]:
        raise BufferError(f"from_dlpack: version {major} of DLPack is not supported")
    return _DLTensor.from_address(address + _HEADER_BYTES[name])


def exported(array: Array, max_version: Any = None, dl_device: Any = None, copy: bool | None = None) -> object:
    """A consumer from before DLPack 1 cannot be told that memory is read-only, so it gets a copy of such."""
    if dl_device is not None and tuple(dl_device) != CPU:
        raise BufferError(f"a tensor can be exported only to the CPU, not to the device {dl_device}")
    is_versioned = max_version is not None and max_version[0] >= 1
    if copy is None and not (is_versioned or array.flags.writeable):
        copy = True
    is_bfloat = dtypes.holding(array.dtype) is dtypes.bfloat16
    bits = array.view(np.uint16) if is_bfloat else array
    if is_versioned:
        capsule = bits.__dlpack__(max_version=max_version, copy=copy)
    else:
        capsule = (bits.copy(order="K") if copy else bits).__dlpack__()
    if is_bfloat:
        _description_in(capsule).code = _BFLOAT
    return capsule


class _Offer(NamedTuple):
    capsule: object

    def __dlpack__(self, **options: object) -> Any:
        return self.capsule


def _capsule_from(source: Any) -> object:
    if type(source).__name__ == "PyCapsule":
        return source
    if not hasattr(source, "__dlpack__"):
        raise TypeError(f"from_dlpack: expected an array with __dlpack__, or a capsule, got {type(source).__name__}")
    with suppress(TypeError):  # from an older producer
        return source.__dlpack__(max_version=_VERSION)
    return source.__dlpack__()


def imported(source: object) -> Array:
    """An array on the memory of `source`. It is read-only unless the producer says otherwise, as DLPack 1 can."""
    capsule = _capsule_from(source)
    description, is_versioned = _description_in(capsule), _name_of(capsule) != b"dltensor"
    is_bfloat = (description.code, description.bits) == (_BFLOAT, 16)
    if is_bfloat:
        description.code = _UNSIGNED
    try:
        array = np.from_dlpack(_Offer(capsule))
    except (BufferError, RuntimeError) as error:
        raise BufferError(f"from_dlpack: expected memory on the CPU, of a dtype that tensors have: {error}") from None
    finally:
        if is_bfloat:
            description.code = _BFLOAT
    if not is_versioned:
        array.flags.writeable = False
    return array.view(dtypes.bfloat16._numpy) if is_bfloat else array

"""PyTorch's older spellings, which many programs still use: `Tensor(2, 3)`, `LongTensor(data)`, `new` and `type`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from aotgrad.frontend.functions import conversion, creation
from aotgrad.frontend.functions.binding import method
from aotgrad.frontend.tensor import Size, Tensor
from aotgrad.runtime import devices, dtypes


def _constructed(name: str, dtype: dtypes.dtype, given: Sequence[Any], device: creation.Device) -> Tensor:
    """Integers and a `Size` are a shape. Any other sequence is data, and a tensor is shared."""
    first = given[0] if len(given) == 1 else None
    if isinstance(first, Tensor):
        if first.dtype is not dtype:
            raise TypeError(f"{name}: expected a {dtype._name} tensor, got {first._type}; convert it with to()")
        return first.view(first.shape)  # type: ignore[no-any-return]
    if isinstance(first, np.ndarray):
        return creation.as_tensor(first, dtype, device)  # type: ignore[no-any-return]
    if isinstance(first, Sequence) and not isinstance(first, Size):
        return creation.tensor(first, dtype=dtype, device=device)
    return creation.empty(creation.shape_from(name, given or [0]), dtype=dtype, device=device)  # type: ignore[no-any-return]


class TensorClass(type):
    """Calling one makes a tensor of its dtype, and all such tensors count as its instances."""

    dtype: dtypes.dtype

    def __call__(cls, *given: Any, device: creation.Device = None) -> Tensor:
        return _constructed(cls.__name__, cls.dtype, given, device or devices.CPU)

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Tensor) and instance.dtype is cls.dtype and instance.is_cpu


_PREFIXES = ("Bool", "Byte", "Char", "Short", "Int", "Long", "Half", "BFloat16", "Float", "Double")
_CLASSES = {
    dtype: TensorClass(
        f"{prefix}Tensor",
        (),
        {"dtype": dtype, "__module__": "aotgrad", "__doc__": f"Makes a tensor of `{dtype._name}` from sizes or data."},
    )
    for prefix, dtype in zip(_PREFIXES, dtypes.ALL, strict=True)
}
BoolTensor, ByteTensor, CharTensor, ShortTensor, IntTensor, LongTensor, *_floats = _CLASSES.values()
HalfTensor, BFloat16Tensor, FloatTensor, DoubleTensor = _floats


def _new_instance(cls: Any, *given: Any, device: creation.Device = None) -> Tensor:
    dtype = given[0].dtype if given and isinstance(given[0], Tensor) else dtypes.get_default_dtype()
    made = _constructed(cls.__name__, dtype, given, device or devices.CPU)
    made.__class__ = cls
    return made


Tensor.__new__ = staticmethod(_new_instance)  # type: ignore[method-assign,assignment]


@method
def new(input: Tensor, *given: Any, device: creation.Device = None) -> Tensor:
    """A tensor of this one's dtype and device, from sizes or data."""
    return _constructed("new", input.dtype, given, device or input.device)


@method
def type(input: Tensor, dtype: Any = None, non_blocking: bool = False) -> Any:
    """The name of the tensor's class, or the tensor converted to a dtype, a class or a class's name."""
    if dtype is None:
        return f"aotgrad.{_CLASSES[input.dtype].__name__}"
    if isinstance(dtype, str):
        named = (each for each in _CLASSES.values() if dtype in (f"aotgrad.{each.__name__}", f"torch.{each.__name__}"))
        if (found := next(named, None)) is None:
            raise ValueError(f"type: there is no tensor type named {dtype!r}")
        dtype = found
    if dtype is Tensor:
        dtype = dtypes.get_default_dtype()
    return conversion.to(input, dtype=dtype.dtype if isinstance(dtype, TensorClass) else dtype)

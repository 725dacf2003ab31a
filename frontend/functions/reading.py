"""The ways out of a tensor: Python numbers, NumPy arrays, DLPack and text."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from aotgrad.frontend import memory, printing, symbolic
from aotgrad.frontend.autograd import tangents
from aotgrad.frontend.functions.binding import method, require_tensors
from aotgrad.frontend.functions.creation import as_tensor
from aotgrad.frontend.functions.promotion import is_operand
from aotgrad.frontend.memory import array_of
from aotgrad.frontend.modes import current
from aotgrad.frontend.tensor import Tensor
from aotgrad.runtime import dlpack, dtypes
from aotgrad.runtime.dtypes import Array


def _only_element(op: str, tensor: Tensor, doing: str = "reads a tensor's value") -> Any:
    if tensor.is_meta:
        raise RuntimeError(f"{op}: a meta tensor has no value")
    array = array_of(tensor, doing)
    if array.size != 1:
        raise RuntimeError(f"{op}: expected a tensor with one element, got {tensor._type}")
    return array.item()


@method
def item(input: Tensor) -> Any:
    """The only element, as a Python number."""
    return _only_element("item", input)


@method
def tolist(input: Tensor) -> Any:
    """The elements, as nested lists of Python numbers."""
    return array_of(input).tolist()


@method
def numpy(input: Tensor, *, force: bool = False) -> Array:
    """An array on the tensor's own memory."""
    if input.is_meta:
        raise TypeError("numpy: a meta tensor has no data")
    if input.is_cuda and not force:
        raise TypeError(f"numpy: the tensor is on {input.device}; call cpu() first")
    array = array_of(input)
    if input.requires_grad and current.modes.grad and not force:
        raise RuntimeError("numpy: the tensor requires grad; call detach() first")
    return memory.expose(array.view())


@method
def equal(input: Tensor, other: Tensor) -> bool:
    """Whether shapes and values are equal, as a Python bool."""
    require_tensors("equal", other)
    if input.is_cuda or other.is_cuda:
        return input.shape == other.shape and bool(input.eq(other).all())
    return np.array_equal(dtypes.widened(array_of(input)), dtypes.widened(array_of(other)))


@method
def allclose(input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> bool:
    """Whether `isclose` holds everywhere, as a Python bool."""
    require_tensors("allclose", other)
    return bool(input.isclose(other, rtol, atol, equal_nan).all())


class _Protocols:
    """Python's special methods, for Tensor."""

    def __array__(self: Any, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(numpy(self), dtype, copy=copy)

    def __array_wrap__(self: Any, array: Array, *context: object) -> Any:
        return as_tensor(np.asarray(array))

    def __dlpack__(self: Any, *, stream: Any = None, **options: Any) -> Any:
        self.__dlpack_device__()
        if self.requires_grad:
            raise BufferError("a tensor that requires grad cannot be exported; call detach() first")
        if stream not in (None, -1):
            raise BufferError(f"a tensor on the CPU has no stream, got {stream}")
        return dlpack.exported(numpy(self), **options)

    def __dlpack_device__(self: Any) -> tuple[int, int]:
        if not self.is_cpu:
            raise BufferError(f"only a tensor on the CPU can be exported, got one on {self.device}")
        return dlpack.CPU

    def __bool__(self: Any) -> bool:
        return bool(_only_element("bool", self, "branches on a tensor's value"))

    def __int__(self: Any) -> int:
        return int(_only_element("int", self))

    def __float__(self: Any) -> float:
        return float(_only_element("float", self))

    def __complex__(self: Any) -> complex:
        return complex(_only_element("complex", self))

    def __index__(self: Any) -> int:
        if self.is_floating_point() or self._type.numel != 1:
            raise TypeError(f"only an integer tensor with one element can be an index, got {self._type}")
        return int(self)

    def __len__(self: Any) -> int:
        if not self.ndim:
            raise TypeError("len() of a tensor without dimensions")
        return int(symbolic.wrap(self._type.shape[0]))

    def __iter__(self: Any) -> Iterator[Tensor]:
        if not self.ndim:
            raise TypeError("iteration over a tensor without dimensions")
        rows: tuple[Tensor, ...] = self.unbind()
        return iter(rows)

    def __reversed__(self: Any) -> Any:
        return self.flip(0) if self.ndim else self

    def __contains__(self: Any, element: Any) -> bool:
        if not is_operand(element):
            raise RuntimeError(f"a tensor can contain only numbers and tensors, got {type(element).__name__}")
        return bool((self == element).any())

    def __format__(self: Any, spec: str) -> str:
        is_number = not self.ndim and not self.is_meta and type(self) is Tensor
        return format(item(self), spec) if is_number else object.__format__(self, spec)

    def __repr__(self: Any) -> str:
        # A Parameter puts its own line in front.
        opening = "tensor(" if type(self).__name__ in ("Tensor", "Parameter") else f"{type(self).__name__}("
        if self.is_meta:
            elements, remarks = "...", ["device='meta'", f"size={tuple(self.shape)}"]
        elif current.recorder is None and not memory.settle(self) and not memory.is_on_gpu(self):
            return f"{opening}<captured {self._type}>)"
        else:
            elements = printing.elements_text(array_of(self), len(opening))
            remarks = [f"device='{self.device}'"] * self.is_cuda
            remarks += [f"size={tuple(self.shape)}"] if elements == "[]" and self.ndim != 1 else []
        implied = [dtypes.get_default_dtype()] if elements in ("[]", "...") else list(dtypes.DEFAULT.values())
        if self.dtype not in implied:
            remarks.append(f"dtype={self.dtype}")
        if self.requires_grad:
            remarks.append("requires_grad=True" if self._node is None else f"grad_fn={self._node}")
        if (tangent := tangents.tangent_of(self)) is not None:
            remarks.append(f"tangent={tangent}")
        return printing.tensor_text(opening, elements, remarks)


for _name, _member in vars(_Protocols).items():
    if callable(_member):
        setattr(Tensor, _name, _member)

"""Copies, changes of dtype, and the ways out of a tensor: Python numbers, NumPy arrays and text."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from aotgrad.frontend import dispatch, memory, printing, symbolic
from aotgrad.frontend.autograd import engine, tangents
from aotgrad.frontend.functions.binding import method, require_tensors
from aotgrad.frontend.functions.creation import as_tensor
from aotgrad.frontend.functions.promotion import Operand, converted, fitted, is_operand, kind_of, require_dtype
from aotgrad.frontend.memory import array_of
from aotgrad.frontend.memory_formats import contiguous_format, memory_format as Format, preserve_format, strides_for
from aotgrad.frontend.modes import current
from aotgrad.frontend.tensor import Tensor
from aotgrad.ir import ops
from aotgrad.runtime import devices, dlpack, dtypes
from aotgrad.runtime.dtypes import Array


@method
def clone(input: Tensor, *, memory_format: Format | None = None) -> Tensor:
    """A copy with memory of its own. Gradients flow through it."""
    return dispatch.apply(ops.copy, (input,), {}, strides_for("clone", memory_format, input._type.shape))


@method
def contiguous(input: Tensor, memory_format: Format = contiguous_format) -> Tensor:
    """The tensor itself if its memory has that layout, or else a copy that does."""
    if input.is_contiguous(memory_format):
        return input
    if memory_format is preserve_format:
        raise RuntimeError("contiguous: preserve_format does not say which layout is wanted")
    return clone(input, memory_format=memory_format)


@method
def to(
    input: Tensor,
    *targets: Any,
    dtype: Any = None,
    device: Any = None,
    non_blocking: bool = False,
    copy: bool = False,
    memory_format: Format | None = None,
) -> Tensor:
    """Convert to a dtype, a device, or those of another tensor. Returns `input` if there is nothing to do."""
    flags = [each for each in targets if isinstance(each, bool)]  # non_blocking, then copy
    for target in targets:
        if isinstance(target, str | devices.device) or type(target) is int:
            device = target
        elif isinstance(target, Tensor):
            dtype, device = target.dtype, target.device
        elif target is not None and not isinstance(target, bool):
            dtype = target
    result = converted(input, input.dtype if dtype is None else require_dtype("to", dtype))
    if device is not None:
        result = dispatch.moved(result, devices.available("to", device))
    must_copy = (copy or any(flags[1:])) and result is input
    if must_copy or (memory_format not in (None, preserve_format) and not result.is_contiguous(memory_format)):
        return clone(result, memory_format=memory_format)
    return result


def _converting(name: str, target: dtypes.dtype | str) -> Callable[..., Tensor]:
    def convert(self: Tensor, **options: Any) -> Tensor:
        return to(self, target, **options)

    convert.__name__ = convert.__qualname__ = name
    convert.__doc__ = f"`to({target!r})`."
    return convert


_TARGETS: dict[str, dtypes.dtype | str] = {
    "half": dtypes.float16, "bfloat16": dtypes.bfloat16, "float": dtypes.float32, "double": dtypes.float64,
    "byte": dtypes.uint8, "char": dtypes.int8, "short": dtypes.int16, "int": dtypes.int32, "long": dtypes.int64,
    "bool": dtypes.bool, "cpu": "cpu",
}  # fmt: skip
for _name, _target in _TARGETS.items():
    setattr(Tensor, _name, _converting(_name, _target))


@method
def cuda(input: Tensor, device: Any = None, non_blocking: bool = False, memory_format: Format | None = None) -> Tensor:
    """The tensor on a GPU."""
    if (target := devices.device("cuda" if device is None else device)).type != "cuda":
        raise RuntimeError(f"cuda: expected a cuda device, got '{target}'")
    return to(input, target, memory_format=memory_format)


@method
def type_as(input: Tensor, other: Tensor) -> Tensor:
    """The tensor with the dtype of `other`."""
    require_tensors("type_as", other)
    return to(input, other)


def is_tensor(obj: object) -> bool:
    """Whether this is a `Tensor`."""
    return isinstance(obj, Tensor)


def is_floating_point(input: Tensor) -> bool:
    """Whether the dtype is a float."""
    require_tensors("is_floating_point", input)
    return input.is_floating_point()


def numel(input: Tensor) -> Any:
    """The number of elements."""
    require_tensors("numel", input)
    return input.numel()


def overwrite(name: str, target: Tensor, source: Operand) -> Tensor:
    def new_value(old: Tensor) -> Tensor:
        value = fitted(name, source, old.dtype)
        is_elsewhere = value._device is not old._device and value._device is not None and old._device is not None
        if (old.is_meta and name == "copy_") or (is_elsewhere and (old.is_cuda or value.is_cuda)):
            value = dispatch.moved(value, old.device)
        ops.expand.meta(name, value._type, shape=old._type.shape)
        if current.modes.records and old.requires_grad:  # what is overwritten gets a constant zero, as from floor
            return ops.where(converted(False, dtypes.bool), ops.floor(old), value)
        return ops.expand(value, shape=old._type.shape)

    kind_of(name, source)
    if name != "copy_" and isinstance(source, Tensor) and not source.ndim:
        source = ops.copy(source)  # one number may fill the tensor that it lies in
    return dispatch.write(name, target, new_value, [source])


@method
def copy_(input: Tensor, src: Tensor, non_blocking: bool = False) -> Tensor:
    """Overwrites the elements with those of `src`, broadcast and converted."""
    return overwrite("copy_", input, src)


@method
def fill_(input: Tensor, value: Operand) -> Tensor:
    """Sets every element to `value`."""
    if isinstance(value, Tensor) and value.ndim:
        raise RuntimeError(f"fill_: expected a number or a tensor without dimensions, got {value._type}")
    return overwrite("fill_", input, value)


@method
def zero_(input: Tensor) -> Tensor:
    """Sets every element to 0."""
    return overwrite("zero_", input, 0)


@method
def backward(
    input: Tensor,
    gradient: Tensor | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: engine.Tensors | None = None,
) -> None:
    """Adds this tensor's gradients to the `.grad` of the leaves that it came from."""
    engine.backward(input, gradient, retain_graph, create_graph, inputs=inputs)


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

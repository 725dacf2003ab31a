"""Copies, and changes of dtype, device and layout."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from aotgrad.frontend import dispatch
from aotgrad.frontend.autograd import engine
from aotgrad.frontend.functions.binding import method, require_tensors
from aotgrad.frontend.functions.promotion import Operand, converted, fitted, kind_of, require_dtype
from aotgrad.frontend.memory_formats import contiguous_format, memory_format as Format, preserve_format, strides_for
from aotgrad.frontend.modes import current
from aotgrad.frontend.tensor import Tensor
from aotgrad.ir import ops
from aotgrad.runtime import devices, dtypes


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

"""A tensor's hooks and labels, and `VariableInfo`, which remembers a tensor without keeping it."""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from typing import Any

from aotgrad.frontend import dispatch
from aotgrad.frontend.autograd.callbacks import about_to_read
from aotgrad.frontend.autograd.hooks import GradientHooks, Hook, RemovableHandle
from aotgrad.frontend.autograd.tape import hooks_of_leaf
from aotgrad.frontend.functions.binding import method, require_tensors
from aotgrad.frontend.functions.creation import shape_from
from aotgrad.frontend.modes import current
from aotgrad.frontend.outputs import NAMES_KEY, tensors_in
from aotgrad.frontend.tensor import Size, Tensor
from aotgrad.ir import ops
from aotgrad.runtime import devices, dtypes


def hooks_of(op: str, tensor: Tensor) -> GradientHooks:
    """The hooks of the value that `tensor` holds now."""
    here = tensor._rebased()
    if not here._requires_grad:
        raise RuntimeError(f"{op}: the {here._type} tensor does not require grad")
    return hooks_of_leaf(here) if here._node is None else here._node._hooks_of(here._output_nr)


@method
def register_hook(input: Tensor, hook: Hook) -> RemovableHandle:
    """`hook(grad)` runs once this value's gradient is complete, and may return another one."""
    return hooks_of("register_hook", input).transforms.add(hook)


@method
def register_post_accumulate_grad_hook(input: Tensor, hook: Hook) -> RemovableHandle:
    """`hook(leaf)` runs after the leaf's `.grad` was updated."""
    if not input.is_leaf:
        raise RuntimeError("register_post_accumulate_grad_hook: only a leaf tensor accumulates its gradient")
    return hooks_of("register_post_accumulate_grad_hook", input).after_accumulation.add(hook)


def remove_hook(tensor: Tensor, position: int) -> None:
    """Remove the hook that was registered as number `position`, counting from 0."""
    if current.recorder is not None and id(tensor._here()) in current.recorder.externals:
        raise current.recorder.refuse("removes a hook from a tensor of its caller", "Remove it outside the function.")
    hooks = (tensor._here()._hooks if tensor.is_leaf else None) or hooks_of("remove_hook", tensor)
    if not 0 <= position < hooks.transforms.issued:
        raise RuntimeError(f"remove_hook: no hook was registered at position {position}")
    hooks.transforms.by_position.pop(position, None)


@method
def retain_grad(input: Tensor) -> None:
    """Have backward fill in the `.grad` of this tensor, even though it is no leaf."""
    here = input._rebased()
    if here._node is not None or not here._requires_grad:
        hooks_of("retain_grad", here).retainer = weakref.ref(here)


def _retains_grad(tensor: Tensor) -> bool:
    """Whether `retain_grad` is in effect."""
    here = tensor._rebased()
    if here._node is not None and current.recorder is not None:
        current.recorder.inherit_hooks(here)
    return here._node is not None and here._node._retains(here)


def increment_version(tensor: Tensor | Iterable[Tensor]) -> None:
    """Tell autograd of a write that it could not see, such as one through `.numpy()`."""
    for each in tensors_in([tensor if isinstance(tensor, Tensor) else list(tensor)]):
        if (counter := each._here()._counter) is not None:
            counter.value += 1


def label(tensor: Tensor, key: str, default: Any = None) -> Any:
    about_to_read(key)
    return vars(tensor).get(key, default)


def set_label(tensor: Tensor, key: str, value: Any) -> None:
    about_to_read(key)
    vars(tensor)[key] = value


def set_name(tensor: Tensor, name: str) -> None:
    """Set the debugging label that `tensor.name` gives. Results do not inherit it."""
    require_tensors("set_name", tensor)
    if not isinstance(name, str):
        raise TypeError(f"set_name: expected a str, got {type(name).__name__}")
    set_label(tensor, "_label", name)


def _own_name(tensor: Tensor) -> Any:
    """What `autograd.set_name` gave it, or None."""
    return label(tensor, "_label")


def _names(tensor: Tensor) -> Any:
    """For each dimension, the name that a structured op gave it, or None."""
    return names if len(names := label(tensor, NAMES_KEY, ())) == tensor.ndim else (None,) * tensor.ndim


for _name, _getter in {"retains_grad": _retains_grad, "name": _own_name, "names": _names}.items():
    setattr(Tensor, _name, property(_getter))


def Variable(data: Tensor, requires_grad: bool = False) -> Tensor:
    """The old way to make a leaf of a tensor."""
    require_tensors("Variable", data)
    return data.detach().requires_grad_(requires_grad)


class VariableInfo:
    """What backward has to know of a tensor to make zeros like it. Without a tensor it stands for a non-tensor."""

    def __init__(self, tensor: Tensor | None = None) -> None:
        self.is_empty = tensor is None
        self.layout = devices.strided
        self.device = devices.CPU if tensor is None else tensor.device
        self.scalar_type = dtypes.float32 if tensor is None else tensor.dtype
        self.size = Size() if tensor is None else tensor.shape
        self.requires_grad = tensor is not None and tensor.requires_grad

    @property
    def dtype(self) -> dtypes.dtype:
        """Another name for `scalar_type`."""
        return self.scalar_type

    @dtype.setter
    def dtype(self, dtype: dtypes.dtype) -> None:
        self.scalar_type = dtype

    def zeros(self, guard: devices.OptionalDeviceGuard | None = None) -> Tensor | None:
        """New zeros from the current fields, or None if there was no tensor. `guard` is left as it is."""
        if self.is_empty:
            return None
        attrs = {"value": 0, "dtype": self.scalar_type, "shape": shape_from("zeros", [tuple(self.size)])}
        return dispatch.apply(ops.full, (), attrs, device=devices.available("zeros", self.device))

    def __repr__(self) -> str:
        return f"VariableInfo({', '.join(f'{name}={value}' for name, value in vars(self).items())})"

"""Tensors that a module registers when they are assigned to it."""

from __future__ import annotations

import copy
from typing import Any

from aotgrad.frontend.functions import creation
from aotgrad.frontend.functions.binding import require_tensors
from aotgrad.frontend.modes import require_python
from aotgrad.frontend.tensor import Tensor, make_tensor


def _leaf_on(data: Tensor | None, cls: type[Tensor]) -> Tensor:
    data = creation.empty(0) if data is None else data
    require_tensors(cls.__name__, data)
    here = data._here()
    return make_tensor(here._type, here._strides, here._data, here._counter, here.device, cls)


class Parameter(Tensor):
    """A tensor that a module lists among its parameters when it is assigned as an attribute."""

    __slots__ = ()
    __module__ = "aotgrad.nn"

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Any:
        return _leaf_on(data, cls).requires_grad_(requires_grad)

    def __init__(self, data: Tensor | None = None, requires_grad: bool = True) -> None:
        pass

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        """As in PyTorch, the copy has no gradient, unlike a plain tensor's, and only the memory that it uses."""
        duplicate = memo[id(self)] = _leaf_on(self.detach().clone(), type(self)).requires_grad_(self.requires_grad)
        vars(duplicate).update(copy.deepcopy(vars(self), memo))
        return duplicate

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"


class Buffer(Tensor):
    """A tensor that a module lists among its buffers when it is assigned as an attribute."""

    __slots__ = ()
    __module__ = "aotgrad.nn"

    def __new__(cls, data: Tensor | None = None, *, persistent: bool = True) -> Any:
        return _leaf_on(data, cls).requires_grad_(data is not None and data.requires_grad)

    def __init__(self, data: Tensor | None = None, *, persistent: bool = True) -> None:
        self.persistent = persistent

    def __repr__(self) -> str:
        return repr(self.detach().requires_grad_(self.requires_grad))


def clear_grad(tensor: Tensor, set_to_none: bool) -> None:
    if set_to_none:
        tensor.grad = None
    elif tensor.grad is not None:
        if tensor.grad.requires_grad:
            tensor.grad = tensor.grad.detach()
        tensor.grad.zero_()


def convert_in_place(parameter: Tensor, data: Tensor, grad: Tensor | None) -> None:
    """Whoever holds the parameter, such as an optimizer, sees its new dtype and device."""
    if data.device is not parameter.device:  # which assigning to `.data` does not allow
        require_python("moves a parameter to another device")
        parameter._device = data.device
    parameter.data = data
    parameter.grad = grad

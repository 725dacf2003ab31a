"""Forward mode: how tangents follow ops, views and writes.

A view's tangent is a view of its base's, and a write updates the tangent in place, so aliasing needs no more.
"""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

from aotgrad.frontend.modes import current, process, using
from aotgrad.frontend.tensor import Tensor
from aotgrad.ir import autodiff, ops
from aotgrad.ir.op import Attrs, Op, View, constant


class DualLevel:
    """Knows who holds a tangent, so that leaving the level can drop them all."""

    def __init__(self) -> None:
        self.opener = current.recorder
        self.holders: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def attach(holder: Any, tangent: Tensor | None) -> None:
    if tangent is not None and process.dual_level is not None:
        holder._tangent, process.dual_level.holders[id(holder)] = tangent, holder


def tangent_of(tensor: Tensor) -> Tensor | None:
    here = tensor._here()
    view = here._view
    if here._tangent is None and view is not None and view.shares_tangent and view.base._tangent is not None:
        with using(grad=True, inference=False, forward_grad=False):
            attach(here, ops.view_through(view.base._tangent, view.steps))
    return here._tangent


def own_tangent(primal: Tensor, tangent: Tensor) -> Tensor:
    """A copy that is laid out like `primal`, so that it has the same views."""
    return Tensor._dispatch(ops.copy, (tangent,), {}, primal._dense_strides())


def propagate(op: Op, operands: Sequence[Tensor], attrs: Attrs, result: Tensor) -> None:
    given = [tangent_of(each) if rule else None for each, rule in zip(operands, op.rules, strict=True)]
    if all(each is None for each in given):
        return
    with using(forward_grad=False):
        tangent = autodiff.push_forward(op, operands, given, result, attrs)
        attach(result, tangent if isinstance(op, View) and result._view else own_tangent(result, tangent))
    if result._node is not None and (saved := result._node._saved_result()):  # type: ignore[attr-defined]
        attach(saved, result._tangent)


def follow_write(target: Tensor, result: Tensor) -> None:
    old, new = tangent_of(target), tangent_of(result)
    if old is None and new is None:
        return
    with using(forward_grad=False):
        if old is None:
            owner = target._view.base if target._view and target._view.shares_tangent else target
            attach(owner, own_tangent(owner, constant(owner, 0, owner._type.shape)))
            old = tangent_of(target)
        assert old is not None
        old.copy_(0 if new is None else ops.copy(new))


def enter_dual_level() -> int:
    """Starts forward mode, and returns the level."""
    if process.dual_level is not None:
        raise RuntimeError("nested forward-mode levels are not supported; one is open already")
    process.dual_level = DualLevel()
    return 0


def exit_dual_level(*, level: int | None = None) -> None:
    """Ends forward mode, and drops its tangents."""
    opened = _open_level("exit_dual_level", level)
    if current.recorder is not None:
        current.recorder.require_own_dual_level(opened)
    process.dual_level = None
    for holder in list(opened.holders.values()):
        holder._tangent = None


def _open_level(op: str, level: int | None) -> DualLevel:
    if process.dual_level is None or level not in (None, 0):
        raise RuntimeError(f"{op}: no such forward-mode level is open; use `with dual_level():`")
    return process.dual_level


class dual_level:
    """The block within which tensors can have tangents. There is one level for the whole process."""

    def __enter__(self) -> int:
        return enter_dual_level()

    def __exit__(self, *exception: object) -> None:
        exit_dual_level()


def _primal_view(tensor: Tensor) -> Tensor:
    with using(forward_grad=False):
        return ops.reshape(tensor, shape=tensor._type.shape)


def make_dual(tensor: Tensor, tangent: Tensor, *, level: int | None = None) -> Tensor:
    """A view of `tensor` that carries `tangent`."""
    _open_level("make_dual", level)
    if not (tensor.is_floating_point() and tangent.is_floating_point()):
        raise ValueError(f"make_dual: expected floating point tensors, got {tensor._type} and {tangent._type}")
    if tensor._type.shape != tangent._type.shape or tensor.device is not tangent.device:
        raise RuntimeError(f"make_dual: a tangent for {tensor._summary()} cannot be {tangent._summary()}")
    if tangent_of(tensor) is not None or tangent_of(tangent) is not None:
        raise RuntimeError("make_dual: neither the tensor nor the tangent may have a tangent already")
    dual, tangent = _primal_view(tensor), tangent.to(tensor.dtype)._here()
    if dual._counter is not None and not current.modes.inference:
        attach(dual, tangent if tangent._strides == dual._strides else own_tangent(dual, tangent))
    return dual


class UnpackedDualTensor(NamedTuple):
    """A tensor's value, and its tangent or None."""

    primal: Tensor
    tangent: Tensor | None


def unpack_dual(tensor: Tensor, *, level: int | None = None) -> UnpackedDualTensor:
    """Splits a tensor into its value and its tangent."""
    if process.dual_level is None:
        return UnpackedDualTensor(tensor, None)
    _open_level("unpack_dual", level)
    return UnpackedDualTensor(_primal_view(tensor), tangent_of(tensor))

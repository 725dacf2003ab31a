"""The one path that every op on tensors takes: check types, compute or record, then extend the tape."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from aotgrad.frontend import gpu, memory, symbolic
from aotgrad.frontend.autograd import tangents
from aotgrad.frontend.autograd.tape import Moved, OpNode, edge_of, history_from_base
from aotgrad.frontend.memory import Window, array_of
from aotgrad.frontend.modes import current, process, using
from aotgrad.frontend.tensor import Tensor, ViewOf, dense_strides_like, make_tensor
from aotgrad.ir import ops, sizes
from aotgrad.ir.op import Attrs, Op, Pointwise, View
from aotgrad.ir.sizes import Shape
from aotgrad.ir.types import TensorType, contiguous_strides, is_contiguous, require_possible
from aotgrad.runtime import allocator, devices, dtypes
from aotgrad.runtime.devices import CPU, META
from aotgrad.runtime.dtypes import Array
from aotgrad.runtime.versions import VersionCounter


def apply(
    op: Op, operands: Sequence[Tensor], attrs: Attrs, strides: Shape | None = None, device: devices.device | None = None
) -> Tensor:
    """Apply a primitive. Unless `strides` are given, a pointwise result is laid out like its operands.

    `device` matters only for an op without operands.
    """
    recorder = current.recorder
    if recorder is not None:
        operands = [recorder.stand_in(each) for each in operands]
    type = op.meta(op, *[each._type for each in operands], **attrs)
    require_possible(op.name, type)
    if recorder is not None and any(isinstance(size, sizes.Polynomial) for size in type.shape):
        _require_no_negative_size(op, type, operands)
    if isinstance(op, View):
        result = _view(op, operands[0], attrs, type)
    else:
        if strides is None:
            strides = dense_strides_like(type.shape, operands if isinstance(op, Pointwise) else ())
        device = common_device(op.name, operands) if operands else device or current.placement
        data: Any
        if device is not CPU and device is not None:
            operands, data = _elsewhere(op, operands, attrs, strides, device)
        elif recorder is not None:
            data = recorder.record(op, operands, attrs, strides, device)
        elif current.stretch is not None:
            data = current.stretch.record(op, operands, attrs, type, strides)
        else:
            data = _evaluate(op, operands, attrs, type, strides)
        result = make_tensor(type, strides, data, new_counter(), device)
    if type.dtype.is_floating_point and result._counter is not None:
        if current.modes.records:
            edges = [edge_of(each) if rule else None for each, rule in zip(operands, op.rules, strict=True)]
            if any(edges):
                result._requires_grad, result._node = True, OpNode(op, operands, attrs, edges, result)
        if process.dual_level is not None and current.modes.forward_grad:
            tangents.propagate(op, operands, attrs, result)
    return result


Tensor._dispatch = apply


def _require_no_negative_size(op: Op, result: TensorType, operands: Sequence[Tensor]) -> None:
    """Native code would reach outside its buffers. The sizes of the operands have passed already."""
    for size in result.shape:
        is_known = any(sizes.identical(size, each) for operand in operands for each in operand._type.shape)
        if not is_known and not sizes.surely_at_most(0, size):
            symbolic.require_at_most(0, size, RuntimeError(f"{op.name}: sizes must not be negative, got {result}"))


def _elsewhere(
    op: Op, operands: Sequence[Tensor], attrs: Attrs, strides: Shape, device: devices.device
) -> tuple[Sequence[Tensor], Any]:
    """The operands as the op takes them, and the data of a result that is not on the CPU."""
    if device is not META:  # the gradient of a CPU scalar has to find its way back
        operands = [moved(x, device) if x._device is CPU and has_derivative(x) else x for x in operands]
    if current.recorder is not None:
        return operands, current.recorder.record(op, operands, attrs, strides, device)
    return operands, None if device is META else gpu.evaluate(op, operands, attrs, strides, device)


def has_derivative(tensor: Tensor) -> bool:
    return tensor.requires_grad or tangents.tangent_of(tensor) is not None


def new_counter() -> VersionCounter | None:
    return None if current.modes.inference else VersionCounter()


def common_device(op: str, operands: Sequence[Tensor]) -> devices.device | None:
    """A CPU tensor without dimensions goes with any device, like a number."""
    found = None
    for each in operands:
        if (device := each._device) is CPU:
            found = device
        elif device is not None:
            others = (x for x in operands if x._device is not None and x._device is not device)
            if any(other._device is not CPU or other._type.shape for other in others):
                listed = " and ".join(other._summary() for other in operands if other._device)
                raise RuntimeError(f"{op}: expected all tensors on one device, got {listed}")
            return device
    return found


def _evaluate(op: Op, operands: Sequence[Tensor], attrs: Attrs, type: TensorType, strides: Shape) -> Array:
    result = op.run([array_of(each) for each in operands], attrs, type.dtype)
    if result.flags.c_contiguous and is_contiguous(type.shape, strides):
        return result
    laid_out = allocator.empty_strided(type.dtype, result.shape, list(map(sizes.concrete, strides)))
    laid_out[...] = result
    return laid_out


def _view(op: View, source: Tensor, attrs: Attrs, type: TensorType) -> Tensor:
    strides = op.strides(source._type.shape, source._strides, **attrs)
    if strides is None:
        dense = contiguous_copy(source.detach())
        if current.recorder is not None and not isinstance(source._type.numel, int):
            current.recorder.maybe_aliased.update((source._data.cell, dense._data.cell))
        return as_own(_view(op, dense, attrs, type))
    step, data, modes = ops.ViewStep(op, attrs), source._data, current.modes
    if isinstance(data, np.ndarray):
        data = op.evaluate(data, **attrs)
    elif data is not None:
        data = data.viewed(step) if isinstance(data, Window) else memory.view_array(data, (step,))
    view = make_tensor(type, strides, data, source._counter, source._device)
    if source._counter is not None:
        origin = source._view or ViewOf(source, (), 0, None)
        restriction, shares_tangent = origin.restriction, origin.shares_tangent and modes.forward_grad
        if not modes.records:
            restriction = f"was created in {'inference' if modes.inference else 'no_grad'} mode"
            view._requires_grad = origin.base._requires_grad
        view._view = origin.followed_by(step, source._counter.value, restriction, shares_tangent)
        view._view.is_severed = not modes.records
    return view


def restrided(tensor: Tensor, strides: Shape) -> Tensor:
    return apply(ops.copy, (tensor,), {}, strides)


def contiguous_copy(tensor: Tensor) -> Tensor:
    return restrided(tensor, contiguous_strides(tensor._type.shape))


def moved(tensor: Tensor, device: devices.device) -> Tensor:
    """`tensor` on `device`: itself if it is there already."""
    if tensor.is_meta and device is not META:
        raise NotImplementedError(f"cannot copy a meta tensor to {device}, since it has no data")
    if tensor.device is device:
        tensor._device = device
        return tensor
    tensor, strides = tensor._here(), tensor._dense_strides()
    data: Any = None
    if current.recorder is not None:
        data = current.recorder.record(ops.copy, [tensor], {}, strides, device)
    elif device is not META:
        data = gpu.copied(tensor, strides, device)
    result = make_tensor(tensor._type, strides, data, new_counter(), device)
    if current.modes.records and tensor.requires_grad:
        result = Moved(tensor)._standing_for(result, 0)
    if current.modes.forward_grad and (tangent := tangents.tangent_of(tensor)) is not None:
        tangents.attach(result, moved(tangent, device))
    return result


def reusable(result: Tensor) -> Tensor:
    """Let backward pass the op that made `result` again, since all it saved is a number of our own."""
    if result._node is not None:
        result._node._frees_saved = False
    return result


def as_own(tensor: Tensor) -> Tensor:
    """Let a view of a temporary, which nobody else can reach, pass as a tensor of its own."""
    if tensor._view is not None:
        tensor._view, tensor._requires_grad = None, tensor._node is not None
    return tensor


def write(name: str, target: Tensor, compute: Callable[[Tensor], Tensor], operands: Sequence[object] = ()) -> Tensor:
    """Overwrite `target` with `compute(target)`. A refused write changes neither data nor version."""
    here, sources = target._rebased(), [each._here() for each in operands if isinstance(each, Tensor)]
    records = (
        current.modes.records and here.is_floating_point() and any(each.requires_grad for each in (here, *sources))
    )
    require_writable(name, here, records)
    if any(memory.overlap_partly(here, each) for each in sources):
        raise RuntimeError(f"{name}: the written tensor partly overlaps one that is read; clone() that one first")
    result = compute(_old_value(here) if records else here)._here()
    if result._type.shape != here._type.shape:
        raise RuntimeError(f"{name}: a result of shape {list(result._type.shape)} does not fit into {here._type}")
    if not dtypes.can_cast(result.dtype, here.dtype):
        raise RuntimeError(f"{name}: a {result.dtype._name} result cannot be stored in {here._type}")
    if result.is_meta and not here.is_meta:
        raise NotImplementedError(f"{name}: a result on meta cannot be stored in {here._summary()}")
    if result._device is not here._device and result.is_cuda and here._device is not None:
        raise RuntimeError(f"{name}: a result on {result.device} cannot be stored in {here._summary()}")
    if result.dtype is not here.dtype:
        result = ops.cast(result, dtype=here.dtype)

    history = history_after_write(here, result) if records else None
    if process.dual_level is not None and current.modes.forward_grad:
        tangents.follow_write(here, result)
    store(here, result)
    if history is not None:
        here._root()._adopt_history(history)
        if isinstance(result._node, OpNode) and not any(result is each for each in sources):
            result._node._result_moved_to(here)
    return target


def _old_value(target: Tensor) -> Tensor:
    """A copy, since the derivative may read it. A write to a view is one to its base, and skips the view's hooks."""
    if target._view is None:
        return ops.copy(target)
    source = history_from_base(target)
    tangents.attach(source, tangents.tangent_of(target))
    return ops.copy(source)


def history_after_write(target: Tensor, result: Tensor) -> Tensor:
    """A tensor with the history that `target`, or its base, has once it holds `result`."""
    if target._view is None:
        return result
    with using(forward_grad=False):
        history = ops.write_through(target._view.base, target._view.steps, result)
    if isinstance(history._node, OpNode):
        history._node._allow_one_pass()
    return history


def store(target: Tensor, value: Tensor) -> None:
    """Put `value` into the memory of `target`, which has its type, and count the write."""
    if target._device is not META:
        if current.recorder is not None:
            current.recorder.write(target, value)
        elif target._device is not CPU and (target.is_cuda or value.is_cuda):
            gpu.store(target, value)
        elif current.stretch is not None:
            current.stretch.write(target, value)
        else:
            array_of(target, to_write=True)[...] = array_of(value)
    if target._device is None:
        target._device = value._device
    if target._counter is not None:
        target._counter.value += 1


class InsteadOfView(VersionCounter):
    """Marks a copy that in PyTorch is a view. A write to it would not arrive where the program expects."""

    __slots__ = ()


def require_writable(name: str, target: Tensor, records: bool, *, stores: bool = True) -> None:
    """`stores` is false for a change of shape alone."""
    view = target._view
    if target._counter is None and not current.modes.inference:
        raise RuntimeError(f"{name}: an inference tensor cannot be updated outside inference mode; clone() it")
    is_trained = target._requires_grad and target._node is None
    if stores and type(target._counter) is InsteadOfView and not is_trained:
        raise NotImplementedError(
            f"{name}: indexing with a 0-dimensional tensor copies, so this write would be lost. "
            "Assign in one step, as in x[i, j] = value, or index with int(i), or write to a clone()."
        )
    dims = zip(target._type.shape, target._strides, strict=True)
    if stores and target._type.numel != 0 and any(step == 0 and size not in (0, 1) for size, step in dims):
        raise RuntimeError(f"{name}: several elements of the written tensor share one memory location; clone() it")
    if stores and isinstance(target._data, np.ndarray) and not target._data.flags.writeable:
        raise RuntimeError(f"{name}: the written tensor shares memory with a read-only NumPy array; clone() it")
    if not records:
        return
    if view is not None and view.restriction is not None:
        raise RuntimeError(f"{name}: this view {view.restriction}, so it cannot be modified in place in grad mode")
    if any(each._requires_grad and each._node is None for each in (target, target._root())):
        which = "a view of a leaf" if view else "a leaf"
        raise RuntimeError(f"{name}: {which} tensor that requires grad is being used in an in-place operation")

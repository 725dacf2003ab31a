"""Views, and joining tensors."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from aotgrad.frontend import dispatch, symbolic
from aotgrad.frontend.autograd.tape import Siblings
from aotgrad.frontend.functions.binding import function, method, require_tensors
from aotgrad.frontend.functions.creation import shape_from
from aotgrad.frontend.functions.promotion import converted, filled
from aotgrad.frontend.modes import current
from aotgrad.frontend.tensor import Tensor, ViewOf, normalize_dim
from aotgrad.ir import ops, sizes
from aotgrad.ir.sizes import Shape, Size
from aotgrad.ir.types import TensorType, reshaped_strides
from aotgrad.runtime import dtypes


def inferred_shape(op: str, type: TensorType, given: Sequence[Any]) -> Shape:
    shape = shape_from(op, given)
    known = sizes.product(size for size in shape if size != -1)
    invalid = RuntimeError(f"{op}: shape {list(shape)} is invalid for {type}, which has {type.numel} elements")
    if [size for size in shape if symbolic.is_negative(size)] not in ([], [-1]) or (-1 in shape and known == 0):
        raise invalid
    shape = tuple(type.numel // known if size == -1 else size for size in shape)
    if sizes.product(shape) != type.numel:
        raise invalid
    return shape


@method
def reshape(input: Tensor, *sizes: Any, shape: Any = None) -> Tensor:
    """A view if the strides allow one, otherwise a copy."""
    return ops.reshape(input, shape=inferred_shape("reshape", input._type, sizes if shape is None else [shape]))


@method
def view(input: Tensor, *sizes: Any, size: Any = None, dtype: Any = None) -> Tensor:
    """The same memory in another shape. It raises where `reshape` would copy."""
    if dtype is not None or any(isinstance(each, dtypes.dtype) for each in sizes):
        raise NotImplementedError("view: the argument dtype is not supported")
    shape = inferred_shape("view", input._type, sizes if size is None else [size])
    if reshaped_strides(input._type.shape, input._strides, shape) is None:
        raise RuntimeError(
            f"view: {input._type} with strides {input._strides} has no view of shape {list(shape)}; use reshape()"
        )
    return ops.reshape(input, shape=shape)


@method
def view_as(input: Tensor, other: Tensor) -> Tensor:
    """`view` in the shape of `other`."""
    require_tensors("view_as", other)
    return view(input, other.shape)


@method
def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """Merges the dimensions from `start_dim` to `end_dim`, as a view if it can."""
    shape = input._type.shape
    first, last = (normalize_dim("flatten", dim, input.ndim) for dim in (start_dim, end_dim))
    if first > last:
        raise RuntimeError(f"flatten: start_dim {start_dim} comes after end_dim {end_dim}")
    if first == last and shape:
        return input
    return ops.reshape(input, shape=(*shape[:first], sizes.product(shape[first : last + 1]), *shape[last + 1 :]))


@method
def unsqueeze(input: Tensor, dim: int) -> Tensor:
    """A view with a new dimension of size 1."""
    shape, dim = input._type.shape, normalize_dim("unsqueeze", dim, input.ndim + 1)
    return ops.reshape(input, shape=(*shape[:dim], 1, *shape[dim:]))


@method
def squeeze(input: Tensor, dim: int | Sequence[int] | None = None, *more: Any) -> Tensor:
    """A view without dimensions of size 1: all, or those among `dim`."""
    given: Sequence[Any] = dim if isinstance(dim, Sequence) and not more else [dim, *more]
    listed = range(input.ndim) if dim is None else given
    dims = {normalize_dim("squeeze", each, input.ndim) for each in listed}
    if len(dims) != len(listed):
        raise RuntimeError(f"squeeze: a dimension appears twice in {listed}")
    kept = tuple(size for d, size in enumerate(input._type.shape) if d not in dims or not symbolic.equal(size, 1))
    return ops.reshape(input, shape=kept)


@method
def permute(input: Tensor, *order: Any, dims: Any = None) -> Tensor:
    """A view with the dimensions in the given order."""
    listed = dims if dims is not None else order[0] if len(order) == 1 and isinstance(order[0], Sequence) else order
    return ops.permute(input, dims=tuple(normalize_dim("permute", dim, input.ndim) for dim in listed))


@method
def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    """A view with two dimensions swapped."""
    a, b = (normalize_dim("transpose", dim, input.ndim) for dim in (dim0, dim1))
    return ops.permute(input, dims=tuple({a: b, b: a}.get(dim, dim) for dim in range(input.ndim)))


@method
def swapaxes(input: Tensor, axis0: int, axis1: int) -> Tensor:
    """Another name for `transpose`."""
    return transpose(input, axis0, axis1)


@method
def t(input: Tensor) -> Tensor:
    """A transposed view of a matrix."""
    if input.ndim > 2:
        raise RuntimeError(f"t: expected at most 2 dimensions, got {input._type}")
    return transpose(input, 0, -1)


def _transposed_matrices(x: Tensor) -> Tensor:
    """A view with the last two dimensions swapped."""
    if x.ndim < 2:
        raise RuntimeError(f"mT: expected at least 2 dimensions, got {x._type}")
    return transpose(x, -2, -1)


def _reversed_dimensions(x: Tensor) -> Tensor:
    """A view with the dimensions in reverse order."""
    return permute(x, range(x.ndim)[::-1])


for _name, _getter in {"T": _reversed_dimensions, "mT": _transposed_matrices}.items():
    setattr(Tensor, _name, property(_getter))


@method
def expand(input: Tensor, *sizes: Any, size: Any = None) -> Tensor:
    """A view that repeats dimensions of size 1. A size of -1 keeps its dimension."""
    wanted, have = shape_from("expand", sizes if size is None else [size]), input._type.shape
    added = len(wanted) - len(have)
    shape = tuple(have[dim - added] if each == -1 and dim >= added >= 0 else each for dim, each in enumerate(wanted))
    if any(map(symbolic.is_negative, shape)):
        raise RuntimeError(f"expand: {input._type} cannot be broadcast to shape {list(wanted)}")
    return ops.expand(input, shape=shape)


@method
def expand_as(input: Tensor, other: Tensor) -> Tensor:
    """`expand` to the shape of `other`."""
    require_tensors("expand_as", other)
    return expand(input, other.shape)


@method
def repeat(input: Tensor, *counts: Any, repeats: Any = None) -> Tensor:
    """A new tensor that holds whole copies of `input`, so many along each dimension."""
    times = shape_from("repeat", counts if repeats is None else [repeats])
    if len(times) < input.ndim or any(map(symbolic.is_negative, times)):
        raise RuntimeError(f"repeat: expected a count, not negative, for each dimension of {input._type}, got {times}")
    pairs = list(zip(times, (1,) * (len(times) - input.ndim) + input._type.shape, strict=True))
    spaced = ops.reshape(input, shape=tuple(each for _, size in pairs for each in (1, size)))
    tiles = tuple(each for pair in pairs for each in pair)
    copies = dispatch.contiguous_copy(ops.expand(spaced, shape=tiles))
    return dispatch.as_own(ops.reshape(copies, shape=tuple(count * size for count, size in pairs)))


def _along(op: str, x: Tensor, dim: int, error: type[Exception] = RuntimeError) -> tuple[int, Size]:
    if not x.ndim:
        raise error(f"{op}: the tensor has no dimensions")
    dim = normalize_dim(op, dim, x.ndim)
    return dim, x._type.shape[dim]


@method
def narrow(input: Tensor, dim: int, start: Any, length: Any) -> Tensor:
    """A view of `length` positions of `dim`, from `start`."""
    if isinstance(start, Tensor) and (start.ndim or start.dtype._kind is not dtypes.Kind.INTEGER):
        raise RuntimeError(f"narrow: start must be an integer tensor without dimensions, got {start._type}")
    (dim, size), first, count = _along("narrow", input, dim), symbolic.unwrap(start), symbolic.unwrap(length)
    if symbolic.is_negative(first):
        first = first + size
    problem = f"narrow: {length} elements from {start} do not fit dimension {dim} of {input._type}"
    for low, high in ((0, first), (first, size)):
        symbolic.require_at_most(low, high, IndexError(problem))
    for low, high in ((0, count), (first + count, size)):
        symbolic.require_at_most(low, high, RuntimeError(problem))
    return ops.slice(input, dim=dim, start=first, length=count, step=1)


@method
def select(input: Tensor, dim: int, index: Any) -> Tensor:
    """A view of one position of `dim`, without that dimension."""
    (dim, size), position = _along("select", input, dim, IndexError), symbolic.unwrap(index)
    if symbolic.is_negative(position):
        position = position + size
    error = IndexError(f"index {index} is out of bounds for dimension {dim} with size {size}")
    for low, high in ((0, position), (position + 1, size)):
        symbolic.require_at_most(low, high, error)
    return squeeze(ops.slice(input, dim=dim, start=position, length=1, step=1), dim)


def _siblings(op: str, views: list[Tensor]) -> tuple[Tensor, ...]:
    for each in views:
        if each._view is not None and each._view.restriction is None:
            each._view.restriction = f"is one of several returned by {op}"
    if any(each._node for each in views):
        Siblings(op, views)
    return tuple(views)


@method
def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    """A view of each position of `dim`."""
    dim, size = _along("unbind", input, dim, IndexError)
    return _siblings("unbind", [select(input, dim, index) for index in range(symbolic.wrap(size))])


def _even_lengths(total: Size, length: Size) -> list[Size]:
    """Pieces of `length`, and what is left. Only their number depends on a symbolic size."""
    if symbolic.at_most(length, 0):
        return [length]
    if isinstance(total, int) and isinstance(length, int):
        whole = max(total - 1, 0) // length
    else:
        whole = next(count for count in itertools.count() if symbolic.at_most(total, (count + 1) * length))
    return [*[length] * whole, total - whole * length]


@method
def split(
    input: Tensor, split_size_or_sections: Any = None, dim: int = 0, *, split_size: Any = None
) -> tuple[Tensor, ...]:
    """PyTorch's function and method have different names for the size."""
    (dim, size), given = _along("split", input, dim), split_size_or_sections if split_size is None else split_size
    if isinstance(given, Sequence):
        lengths = list(shape_from("split", [tuple(given)]))
    else:
        (given,) = shape_from("split", [given])
        lengths = _even_lengths(size, given)
    if sum(lengths) != size:
        raise RuntimeError(f"split: cannot cut dimension {dim} of {input._type} into pieces of {given}")
    return _siblings("split", [narrow(input, dim, sum(lengths[:i]), length) for i, length in enumerate(lengths)])


@method
def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """At most `chunks` views along `dim`, of one size but for the last."""
    if chunks <= 0:
        raise RuntimeError(f"chunk: expected a positive number of chunks, got {chunks}")
    size, chunks = _along("chunk", input, dim)[1], symbolic.plain_int("chunk", chunks)
    return split(input, [0] * chunks if symbolic.equal(size, 0) else sizes.ceil_divide(size, chunks), dim)


def require_list(op: str, tensors: Sequence[Tensor]) -> None:
    if not isinstance(tensors, Sequence):
        raise TypeError(f"{op}: expected a list or tuple of tensors, got {type(tensors).__name__}")
    require_tensors(op, *tensors)


@function
def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Joins tensors along a dimension that they have."""
    require_list("cat", tensors)
    if not tensors:
        raise ValueError("cat: expected at least one tensor")
    dtype = functools.reduce(dtypes.promote_types, (each.dtype for each in tensors))
    if not all(each.ndim for each in tensors):
        raise RuntimeError("cat: tensors without dimensions cannot be joined; use stack")
    # As in PyTorch, an empty vector joins with anything.
    model = next((each for each in tensors if each._type.shape != (0,)), None)
    shape, dim = ((0,), 0) if model is None else (model._type.shape, normalize_dim("cat", dim, model.ndim))
    nothing = ops.replace_at(shape, dim, 0)
    parts = [ops.reshape(each, shape=nothing) if each._type.shape == (0,) else each for each in tensors]
    for each in parts:
        if each.ndim != len(shape) or ops.replace_at(each._type.shape, dim, shape[dim]) != shape:
            raise RuntimeError(
                f"cat: sizes must match except in dimension {dim}, got {parts[0]._type} and {each._type}"
            )
    joined = ops.replace_at(shape, dim, sum(each._type.shape[dim] for each in parts))
    result = filled(0, dtype, joined, gpu=parts[0].device if parts[0].is_cuda else None)
    start: Size = 0
    for each in parts:
        result = ops.slice_update(result, converted(each, dtype), dim=dim, start=start, step=1)
        start = start + each._type.shape[dim]
    return result


@function
def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Joins tensors of one shape along a new dimension."""
    require_list("stack", tensors)
    shapes = [each._type.shape for each in tensors]
    if not shapes or any(shape != shapes[0] for shape in shapes):
        raise RuntimeError(
            f"stack: expected tensors of one shape, got {[list(each) for each in dict.fromkeys(shapes)]}"
        )
    return cat([unsqueeze(each, dim) for each in tensors], dim)


def _rearranging(rearrange: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """The in-place form of a view that keeps every element."""

    def in_place(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        here = input._rebased()
        dispatch.require_writable(in_place.__name__, here, current.modes.records and here._requires_grad, stores=False)
        old, new = here._view, rearrange(here, *args, **kwargs)
        if old is None and new._view is not None:
            ((op, attrs),) = new._view.steps  # a transposition undoes itself
            here._rearrangements += (ops.ViewStep(op, attrs if op is ops.permute else {"shape": here._type.shape}),)
        input._show(new._type, new._strides, new._data)
        if old is not None and new._view is not None:
            here._view = ViewOf(old.base, new._view.steps, old.version, old.restriction, old.shares_tangent)
        if new._node is not None:
            here._adopt_history(new)
        here._tangent = new._tangent
        if here._counter is not None:
            here._counter.value += 1
        return input

    in_place.__name__ = in_place.__qualname__ = f"{rearrange.__name__}_"
    in_place.__doc__ = f"`{rearrange.__name__}`, in place."
    return method(in_place)


for _rearrange in (t, transpose, swapaxes, squeeze, unsqueeze):
    _rearranging(_rearrange)
Tensor.swapdims_ = Tensor.transpose_  # type: ignore[attr-defined]

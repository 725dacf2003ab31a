"""`x[...]`, and the functions that take positions from a tensor."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from aotgrad.frontend import dispatch, memory, symbolic
from aotgrad.frontend.functions import shapes
from aotgrad.frontend.functions.binding import elementwise, method, require_one_dtype, require_tensors
from aotgrad.frontend.functions.creation import tensor
from aotgrad.frontend.functions.elementwise import scaled, where
from aotgrad.frontend.functions.promotion import Operand, filled, fitted
from aotgrad.frontend.tensor import Tensor, normalize_dim
from aotgrad.ir import ops, sizes
from aotgrad.ir.sizes import Shape, Size
from aotgrad.ir.types import broadcast_shapes, contiguous_strides
from aotgrad.runtime import dtypes

_MOST_LISTED_ITEMS = 32
_NOT_NUMBERS = (Tensor, list, tuple, range, np.ndarray, slice, type(...), type(None))


def checked_positions(index: Tensor, size: Size, fault: ops.Fault, *, wraps: bool = False) -> Tensor:
    """`index` as int64 positions below `size`, or the fault."""
    index, limit = index.long(), symbolic.wrap(size)
    index = ops.check(index, (index >= (-limit if wraps else 0)) & (index < limit), fault=fault)
    return where(index < 0, index + limit, index) if wraps else index


def _out_of_bounds(exception: type[Exception], prefix: str, dim: int, size: Size) -> ops.Fault:
    return ops.Fault(exception, f"{prefix}index {{}} is out of bounds for dimension {dim} with size {size}")


def of_whole_slices(x: Tensor, dim: int, positions: Tensor) -> Tensor:
    """An index for gather or scatter that has these positions in every line along `dim`."""
    line = ops.reshape(positions, shape=ops.replace_at((1,) * x.ndim, dim, positions._type.numel))
    return ops.expand(line, shape=ops.replace_at(x._type.shape, dim, positions._type.numel))


def take(x: Tensor, dim: int, positions: Tensor) -> Tensor:
    """Whole slices of `x` at checked positions, whose dimensions take the place of `dim`."""
    shape, taken = x._type.shape, ops.gather(x, of_whole_slices(x, dim, positions), dim=dim)
    return reshaped(taken, (*shape[:dim], *positions._type.shape, *shape[dim + 1 :]))


def reshaped(temporary: Tensor, shape: Shape) -> Tensor:
    return temporary if temporary._type.shape == shape else dispatch.as_own(ops.reshape(temporary, shape=shape))


def laid_out(temporary: Tensor, strides: Shape | None = None) -> Tensor:
    """`temporary` as a tensor of its own, with these strides or else contiguous."""
    strides = contiguous_strides(temporary._type.shape) if strides is None else strides
    return dispatch.as_own(temporary) if temporary._strides == strides else dispatch.restrided(temporary, strides)


def with_a_dimension(x: Tensor) -> Tensor:
    return x if x.ndim else ops.reshape(x, shape=(1,))


def require_integers(op: str, index: Tensor) -> None:
    require_tensors(op, index)
    if index.dtype not in (dtypes.int32, dtypes.int64):
        raise RuntimeError(f"{op}: the index must be an int32 or int64 tensor, got {index._type}")


def positions_along(
    op: str, x: Tensor, dim: int, index: Tensor, exception: type[Exception], *, wraps: bool = False
) -> Tensor:
    size = x._type.shape[dim]
    fault = _out_of_bounds(exception, f"{op}: ", dim, size)
    return checked_positions(with_a_dimension(index), size, fault, wraps=wraps)


def require_vector(op: str, index: Tensor) -> None:
    require_integers(op, index)
    if index.ndim > 1:
        raise IndexError(f"{op}: the index must be a vector, got {index._type}")


@method
def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """The slices at the positions `index` of `dim`."""
    require_vector("index_select", index)
    x, dim = with_a_dimension(input), normalize_dim("index_select", dim, input.ndim)
    if not input.ndim and index._type.numel != 1:
        raise RuntimeError(f"index_select: a tensor without dimensions takes one index, got {index._type}")
    taken = take(x, dim, positions_along("index_select", x, dim, index, IndexError))
    return taken if input.ndim else reshaped(taken, ())


def corner_steps(op: str, x: Tensor, index: Tensor, free_dim: int | None) -> list[ops.ViewStep]:
    """The slices that cut `x` down to the sizes of `index`, except in `free_dim`."""
    misfit = RuntimeError(f"{op}: the index {index._type} does not fit into {x._type}")
    if index.ndim != x.ndim:
        raise misfit
    steps = []
    for dim, (have, wanted) in enumerate(zip(x._type.shape, index._type.shape, strict=True)):
        if dim != free_dim and have != wanted:
            symbolic.require_at_most(wanted, have, misfit)
            steps.append(ops.ViewStep(ops.slice, {"dim": dim, "start": 0, "length": wanted, "step": 1}))
    return steps


@method
def gather(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """For each element of `index`, the element of `input` at that position of `dim`."""
    require_tensors("gather", index)
    x, dim = with_a_dimension(input), normalize_dim("gather", dim, input.ndim)
    if index._type.numel == 0:  # fits anything
        return reshaped(ops.copy(x.flatten()[:0]), index._type.shape)
    require_integers("gather", index)
    corner = ops.view_through(x, corner_steps("gather", x, with_a_dimension(index), dim))
    gathered = ops.gather(corner, positions_along("gather", x, dim, index, RuntimeError), dim=dim)
    return reshaped(gathered, index._type.shape)


@method
def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    """Like `gather`, but the other dimensions broadcast."""
    require_tensors("take_along_dim", indices)
    if indices.dtype is not dtypes.int64:
        raise RuntimeError(f"take_along_dim: the indices must be an int64 tensor, got {indices._type}")
    if dim is None:
        return gather(shapes.flatten(input), 0, shapes.flatten(indices))
    if input.ndim != indices.ndim or not input.ndim:
        raise RuntimeError(f"take_along_dim: the indices {indices._type} do not fit {input._type}")
    dim = normalize_dim("take_along_dim", dim, input.ndim)
    positions = positions_along("take_along_dim", input, dim, indices, RuntimeError, wraps=True)
    lines = broadcast_shapes("take_along_dim", [ops.replace_at(each._type.shape, dim, 1) for each in (input, indices)])
    x, positions = (
        ops.expand(each, shape=ops.replace_at(lines, dim, each._type.shape[dim])) for each in (input, positions)
    )
    return ops.gather(x, positions, dim=dim)


def scattered(op: ops.Scatter, x: Tensor, dim: int, positions: Tensor, new: Tensor) -> Tensor:
    """`x` with `new`, which broadcasts to the checked `positions`."""
    if x.dtype is dtypes.bool:
        op = {ops.scatter_add: ops.scatter_max, ops.scatter_mul: ops.scatter_min}.get(op, op)
    shape = positions._type.shape
    return op(x, positions, new if new._type.shape == shape else ops.expand(new, shape=shape), dim=dim)


def scatter_with(
    op: str, put: Callable[[Tensor, int, Tensor, Tensor], Tensor], input: Tensor, dim: int, index: Tensor, src: Operand
) -> Tensor:
    """Check the arguments of `scatter` or its kin, and apply `put` to the corner of `input` that `index` covers."""
    require_tensors(op, input, index)
    x, index, dim = with_a_dimension(input), with_a_dimension(index), normalize_dim(op, dim, input.ndim)
    if isinstance(src, Tensor):
        require_one_dtype(op, input, src)
    if index._type.numel == 0:  # fits anything
        index = filled(0, dtypes.int64, ops.replace_at(x._type.shape, dim, 0))
        new = reshaped(src.flatten()[:0], index._type.shape) if isinstance(src, Tensor) else fitted(op, src, x.dtype)
    elif isinstance(src, Tensor):
        new = ops.view_through(with_a_dimension(src), corner_steps(op, with_a_dimension(src), index, None))
    else:
        new = fitted(op, src, x.dtype)
    require_integers(op, index)
    steps = corner_steps(op, x, index, dim)
    corner = put(ops.view_through(x, steps), dim, positions_along(op, x, dim, index, RuntimeError), new)
    return reshaped(laid_out(ops.write_through(x, steps, corner)), input._type.shape)


@elementwise()
def index_add(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Operand = 1) -> Tensor:
    """Add the slices of `source` along `dim` to the slices of `input` that `index` names, which may repeat."""
    require_one_dtype("index_add", input, source)
    require_vector("index_add", index)
    x, new, dim = with_a_dimension(input), with_a_dimension(source), normalize_dim("index_add", dim, input.ndim)
    if new._type.shape != ops.replace_at(x._type.shape, dim, index._type.numel):
        raise RuntimeError(f"index_add: cannot add {source._type} at {index._type} along {dim} of {input._type}")
    positions = positions_along("index_add", x, dim, index, IndexError if x.ndim == 1 else RuntimeError)
    total = scattered(ops.scatter_add, x, dim, of_whole_slices(x, dim, positions), scaled("index_add", new, alpha))
    return reshaped(total, input._type.shape)


@elementwise()
def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """Add each element of `src` to the place in `input` from which `gather` would read it."""
    require_tensors("scatter_add", src)
    return scatter_with("scatter_add", partial(scattered, ops.scatter_add), input, dim, index, src)


@method
def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    """The size of the result depends on values, so a compiled function that calls this is re-run."""
    hits = memory.array_of(input, "asks for nonzero elements, so a size depends on values")
    by_dim = tensor(np.argwhere(np.atleast_1d(hits) if as_tuple else hits).T, dtype=dtypes.int64, device=input.device)
    return shapes.unbind(by_dim) if as_tuple else dispatch.as_own(shapes.t(by_dim))


@method
def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    """The size of the result depends on values, so a compiled function that calls this is re-run."""
    require_tensors("masked_select", mask)
    if not is_mask(mask):
        raise RuntimeError(f"masked_select: the mask must be a bool tensor, got {mask._type}")
    shape = broadcast_shapes("masked_select", [input._type.shape, mask._type.shape, (1,)])
    return _getitem(ops.expand(input, shape=shape), ops.expand(mask, shape=shape))


def _sliced(x: Tensor, dim: int, key: slice) -> Tensor:
    size, step = x._type.shape[dim], 1 if key.step is None else symbolic.plain_int("slice", key.step)
    if step <= 0:
        raise ValueError(f"slice: the step must be greater than zero, got {step}")

    def from_start(bound: Any, default: Size) -> Size:
        position = default if bound is None else symbolic.unwrap(bound)
        return position if symbolic.at_most(0, position) else position + size

    # A start past the end needs no clamping, since nothing is then read.
    start, stop = sizes.maximum(from_start(key.start, 0), 0), sizes.minimum(from_start(key.stop, size), size)
    length = sizes.ceil_divide(sizes.maximum(stop - start, 0), step)
    return ops.slice(x, dim=dim, start=start if length != 0 else 0, length=length, step=step)


def _as_index(item: Any) -> Any:
    if isinstance(item, bool | np.bool_):
        return bool(item)
    if isinstance(item, list | tuple | range | np.ndarray):
        array = np.asarray(item)
        is_positions = array.dtype.kind in "iu" or (array.dtype.kind == "f" and not array.size)
        item = tensor(array, dtype=dtypes.int64 if is_positions and array.dtype != np.uint8 else None, device="cpu")
        item._device = None
    if isinstance(item, Tensor) and item.dtype is dtypes.uint8:  # the older spelling of a mask
        return ops.ne(item, 0)
    if isinstance(item, Tensor) and item.is_floating_point():
        raise IndexError(f"tensors used as indices must be integer or bool tensors, got {item._type}")
    if item is None or item is ... or isinstance(item, slice) or hasattr(item, "__index__"):
        return item
    raise IndexError(
        f"only integers, slices, ..., None and integer or bool tensors are valid indices, got {type(item).__name__}"
    )


def is_mask(item: Any) -> bool:
    return isinstance(item, Tensor) and item.dtype is dtypes.bool


def index_items(key: Any) -> list[Any]:
    """As in PyTorch, a short list that holds more than numbers stands for a tuple."""
    is_tuple = isinstance(key, tuple) or (
        isinstance(key, list) and len(key) < _MOST_LISTED_ITEMS and any(isinstance(each, _NOT_NUMBERS) for each in key)
    )
    return [_as_index(item) for item in (key if is_tuple else (key,))]


def _dims_taken(item: Any) -> int:
    return item.ndim if is_mask(item) else int(not (item is None or item is ... or isinstance(item, bool)))


def is_single_position(item: Any) -> bool:
    return isinstance(item, Tensor) and not item.ndim and not is_mask(item)


def _wrapped(x: Tensor, dim: int, index: Tensor) -> Tensor:
    size = x._type.shape[dim]
    return checked_positions(index, size, _out_of_bounds(IndexError, "", dim, size), wraps=True)


def apply_basic(x: Tensor, items: list[Any], *, only_views: bool = False) -> tuple[Tensor, dict[int, Tensor]]:
    """Apply all items but the index tensors and masks. Return the result, and those by its dimensions."""
    consumed = sum(map(_dims_taken, items))
    if consumed > x.ndim or sum(item is ... for item in items) > 1:
        raise IndexError(f"too many indices for {x._type}")
    view, dim, indices = x, 0, {}
    for item in items:
        if item is ...:
            dim += x.ndim - consumed
        elif item is None:
            view, dim = shapes.unsqueeze(view, dim), dim + 1
        elif isinstance(item, slice):
            view, dim = _sliced(view, dim, item), dim + 1
        elif not _dims_taken(item):  # a single bool adds a dimension, and selects all or nothing of it
            chosen = filled(0, dtypes.int64, (int(item),)) if isinstance(item, bool) else with_a_dimension(item)
            view, indices[dim], dim = shapes.unsqueeze(view, dim), chosen, dim + 1
        elif is_mask(item):
            if item._type.shape != view._type.shape[dim : dim + item.ndim]:
                raise IndexError(f"the mask {item._type} does not match {x._type} at dimension {dim}")
            indices[dim], dim = item, dim + item.ndim
        elif is_single_position(item) and not only_views:
            view = take(view, dim, _wrapped(view, dim, item))
        elif isinstance(item, Tensor):
            indices[dim], dim = item if x.is_cpu or item._device is None else item.to(x.device), dim + 1
        else:
            view = shapes.select(view, dim, item)
    return (ops.reshape(x, shape=x._type.shape) if view is x and not indices else view), indices


def without_masks(x: Tensor, indices: dict[int, Tensor]) -> dict[int, Tensor]:
    """Each mask gives way to the positions of its true elements, with an index for each of its dimensions."""
    found: dict[int, Tensor] = {}
    for dim, index in indices.items():
        if is_mask(index):
            hits = memory.array_of(index, "selects with a mask, so a size depends on values").nonzero()
            found |= {dim + i: tensor(each, device=x.device) for i, each in enumerate(hits)}
        else:
            found[dim] = index
    return found


def flat_positions(x: Tensor, indices: dict[int, Tensor]) -> Tensor:
    """Checked positions in the indexed dimensions of `x`, were those flattened into one."""
    try:
        broadcast_shapes("index", [each._type.shape for each in indices.values()])
    except RuntimeError as error:
        raise IndexError(str(error)) from None
    flat = None
    for dim, index in indices.items():
        positions = _wrapped(x, dim, index)
        flat = positions if flat is None else flat * x.shape[dim] + positions
    assert flat is not None
    return flat


def _getitem(x: Tensor, key: Any) -> Tensor:
    view, indices = apply_basic(x, items := index_items(key))
    if not indices:
        if view._counter is not None and any(map(is_single_position, items)):
            view._counter.__class__ = dispatch.InsteadOfView
        return view
    indices = without_masks(view, indices)
    flat = flat_positions(view, indices)
    dims = list(indices)
    if dims[-1] - dims[0] >= len(dims):  # indexed dimensions that are apart come out first
        view = shapes.permute(view, dims + [dim for dim in range(view.ndim) if dim not in indices])
        dims = list(range(len(dims)))
    return take(shapes.flatten(view, dims[0], dims[-1]), dims[0], flat)


Tensor.__getitem__ = _getitem

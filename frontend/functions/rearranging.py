"""Shape functions that are built from the basic views, joins and gathers."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from aotgrad.frontend import dispatch, memory, symbolic
from aotgrad.frontend.functions import shapes
from aotgrad.frontend.functions.binding import function, method, require_tensors
from aotgrad.frontend.functions.conversion import contiguous
from aotgrad.frontend.functions.creation import positions, shape_from
from aotgrad.frontend.functions.elementwise import checked
from aotgrad.frontend.functions.indexing import index_add, require_integers, take
from aotgrad.frontend.functions.promotion import converted, filled
from aotgrad.frontend.tensor import Size as TensorSize, Tensor, normalize_dim
from aotgrad.ir import ops, sizes, types
from aotgrad.ir.sizes import Size
from aotgrad.runtime import dtypes

Dims = int | Sequence[int]
_NEGATIVE_COUNT = ops.Fault(RuntimeError, "repeat_interleave: counts must not be negative")


def _listed(given: Any) -> Sequence[Any]:
    return given if isinstance(given, Sequence) else (given,)


def distinct_dims(op: str, dims: Dims, rank: int) -> list[int]:
    found = [normalize_dim(op, dim, rank) for dim in _listed(dims)]
    if len(set(found)) != len(found):
        raise RuntimeError(f"{op}: a dimension appears twice in {dims}")
    return found


def spread_tensors(op: str, given: Sequence[Any]) -> Sequence[Tensor]:
    """Tensors given one by one, or as a single sequence."""
    tensors = given[0] if len(given) == 1 and isinstance(given[0], list | tuple) else given
    require_tensors(op, *tensors)
    return tensors


@method
def broadcast_to(input: Tensor, size: Sequence[int]) -> Tensor:
    """A view that is expanded to the given shape."""
    return shapes.expand(input, size)


@function
def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Views of the tensors, expanded to one shape."""
    require_tensors("broadcast_tensors", *tensors)
    shape = types.broadcast_shapes("broadcast_tensors", [(), *(each._type.shape for each in tensors)])
    return tuple(each if each._type.shape == shape else ops.expand(each, shape=shape) for each in tensors)


def broadcast_shapes(*shapes: int | Sequence[int]) -> TensorSize:
    """The shape that all of these broadcast to."""
    given = [shape_from("broadcast_shapes", [tuple(_listed(each))]) for each in shapes]
    if any(symbolic.is_negative(size) for shape in given for size in shape):
        raise ValueError(f"broadcast_shapes: sizes cannot be negative, got {given}")
    return TensorSize(map(symbolic.wrap, types.broadcast_shapes("broadcast_shapes", [(), *given])))


@function
def meshgrid(*tensors: Any, indexing: str | None = None) -> tuple[Tensor, ...]:
    """For each vector, a view that repeats it over the grid that they span."""
    axes = spread_tensors("meshgrid", tensors)
    if indexing not in (None, "ij", "xy"):
        raise RuntimeError(f"meshgrid: indexing must be 'ij' or 'xy', got {indexing!r}")
    if len({each.dtype for each in axes}) != 1 or any(each.ndim > 1 for each in axes):
        raise RuntimeError(f"meshgrid: expected vectors of one dtype, got {[str(each._type) for each in axes]}")
    order = list(range(len(axes)))
    if indexing == "xy":
        order[:2] = order[:2][::-1]
    shape = tuple(axes[i]._type.numel for i in order)
    return tuple(
        ops.expand(ops.reshape(axis, shape=ops.replace_at((1,) * len(shape), dim, shape[dim])), shape=shape)
        for axis, dim in zip(axes, order, strict=True)
    )


@function
def cartesian_prod(*tensors: Tensor) -> Tensor:
    """Every combination of the vectors' elements, one row for each."""
    require_tensors("cartesian_prod", *tensors)
    if any(each.ndim != 1 for each in tensors):
        raise RuntimeError(f"cartesian_prod: expected vectors, got {[str(each._type) for each in tensors]}")
    return tensors[0] if len(tensors) == 1 else shapes.stack([each.flatten() for each in meshgrid(*tensors)], 1)


@method
def ravel(input: Tensor) -> Tensor:
    """All elements as one contiguous vector."""
    return ops.reshape(contiguous(input), shape=(input._type.numel,))


@method
def movedim(input: Tensor, source: Dims, destination: Dims) -> Tensor:
    """A view with the dimensions `source` at `destination`."""
    sources, places = (distinct_dims("movedim", dims, input.ndim) for dims in (source, destination))
    if len(sources) != len(places):
        raise RuntimeError(f"movedim: expected a destination for each of {source}, got {destination}")
    moved = dict(zip(places, sources, strict=True))
    others = (dim for dim in range(input.ndim) if dim not in sources)
    return ops.permute(input, dims=tuple(moved[dim] if dim in moved else next(others) for dim in range(input.ndim)))


@method
def moveaxis(input: Tensor, source: Dims, destination: Dims) -> Tensor:
    """Another name for `movedim`."""
    return movedim(input, source, destination)


@method
def swapdims(input: Tensor, dim0: int, dim1: int) -> Tensor:
    """Another name for `transpose`."""
    return shapes.transpose(input, dim0, dim1)


@method
def reshape_as(input: Tensor, other: Tensor) -> Tensor:
    """`reshape` to the shape of `other`."""
    require_tensors("reshape_as", other)
    return shapes.reshape(input, other.shape)


@method
def unflatten(input: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    """A view with `dim` split into `sizes`."""
    shape, dim = input._type.shape, normalize_dim("unflatten", dim, input.ndim)
    if not shape or not sizes:
        raise RuntimeError(f"unflatten: cannot split dimension {dim} of {input._type} into {sizes}")
    parts = shapes.inferred_shape("unflatten", input._type._replace(shape=(shape[dim],)), [sizes])
    return ops.reshape(input, shape=(*shape[:dim], *parts, *shape[dim + 1 :]))


@method
def tile(input: Tensor, *counts: Any, dims: Any = None) -> Tensor:
    """Repeats the tensor `dims` times along its last dimensions."""
    times = shape_from("tile", counts if dims is None else [dims])
    return shapes.repeat(input, (1,) * (input.ndim - len(times)) + times)


@method
def flip(input: Tensor, *listed: Any, dims: Any = None) -> Tensor:
    """A copy, reversed along `dims`."""
    if dims is None:
        dims = listed[0] if len(listed) == 1 else listed
    result = input
    for dim in distinct_dims("flip", dims, input.ndim)[: input.ndim]:
        result = take(result, dim, (input.shape[dim] - 1) - positions(input._type.shape[dim]))
    strides = input._dense_strides()
    return dispatch.restrided(result, strides) if result is input or result._strides != strides else result


@method
def flipud(input: Tensor) -> Tensor:
    """A copy, reversed along dimension 0."""
    if input.ndim < 1:
        raise RuntimeError("flipud: the tensor has no dimensions")
    return flip(input, 0)


@method
def fliplr(input: Tensor) -> Tensor:
    """A copy, reversed along dimension 1."""
    if input.ndim < 2:
        raise RuntimeError(f"fliplr: expected at least 2 dimensions, got {input._type}")
    return flip(input, 1)


@method
def rot90(input: Tensor, k: int = 1, dims: Sequence[int] = (0, 1)) -> Tensor:
    """Turns `k` times from the first of `dims` towards the second."""
    if len(dims) != 2 or not all(-input.ndim <= dim < input.ndim for dim in dims):
        raise RuntimeError(f"rot90: expected two dimensions of {input._type}, got {dims}")
    first, second = distinct_dims("rot90", dims, input.ndim)
    flipped = flip(input, ((), (second,), (first, second), (first,))[k % 4])
    return dispatch.as_own(shapes.transpose(flipped, first, second)) if k % 2 else flipped


def _rolled(x: Tensor, dim: int, shift: Size) -> Tensor:
    size = x._type.shape[dim]
    sources = positions(size) - symbolic.wrap(shift % sizes.maximum(size, 1))
    return take(x, dim, ops.where(sources < 0, sources + symbolic.wrap(size), sources))


@method
def roll(input: Tensor, shifts: Dims, dims: Dims | None = None) -> Tensor:
    """Without `dims`, the elements move in row-major order."""
    steps, along = shape_from("roll", [tuple(_listed(shifts))]), () if dims is None else _listed(dims)
    if len(steps) != (len(along) or 1):
        raise RuntimeError(f"roll: expected a shift for each dimension, got shifts {shifts} and dims {dims}")
    if not along:
        return dispatch.as_own(ops.reshape(_rolled(shapes.flatten(input), 0, steps[0]), shape=input._type.shape))
    if not input.ndim:
        raise IndexError("roll: the tensor has no dimensions")
    for shift, dim in zip(steps, along, strict=True):
        input = _rolled(input, normalize_dim("roll", dim, input.ndim), shift)
    return input


def _repeated_positions(counts: Tensor, output_size: int | None) -> Any:
    """Each position, as often as `counts` says."""
    total = checked(counts, counts >= 0, _NEGATIVE_COUNT).sum()
    if output_size is None:
        output_size = int(memory.array_of(total, "repeats elements by a tensor of counts, so a size depends on values"))
    length = symbolic.unwrap(output_size)
    symbolic.require_at_most(0, length, RuntimeError(f"repeat_interleave: output_size {length} is negative"))
    wrong_size = ops.Fault(RuntimeError, f"repeat_interleave: the counts do not add up to output_size {length}")
    zeros = checked(filled(0, dtypes.int64, (length + 1,)), total == output_size, wrong_size)
    runs_ending = index_add(zeros, 0, counts.cumsum(0), filled(1, dtypes.int64, counts._type.shape))
    return runs_ending[:-1].cumsum(0)


@method
def repeat_interleave(
    input: Tensor, repeats: Any = None, dim: int | None = None, *, output_size: int | None = None
) -> Tensor:
    """Given only a vector of counts, it repeats their positions."""
    if repeats is None:
        if input.ndim != 1:
            raise RuntimeError(f"repeat_interleave: expected a vector of counts, got {input._type}")
        input, repeats = converted(positions(input._type.numel), input.dtype), input
    if dim is not None and not input.ndim:
        raise IndexError("repeat_interleave: the tensor has no dimensions")
    x, dim = (shapes.flatten(input), 0) if dim is None else (input, normalize_dim("repeat_interleave", dim, input.ndim))
    shape = x._type.shape
    if isinstance(repeats, Tensor):
        require_integers("repeat_interleave", repeats)
        if repeats._type.shape not in ((), (1,), (shape[dim],)):
            raise RuntimeError(f"repeat_interleave: the counts {repeats._type} do not fit dimension {dim} of {x._type}")
        result = take(x, dim, _repeated_positions(ops.expand(repeats, shape=(shape[dim],)), output_size))
    else:
        count = symbolic.unwrap(repeats)
        symbolic.require_at_most(0, count, RuntimeError(f"repeat_interleave: the count {count} is negative"))
        copies = shapes.repeat(shapes.unsqueeze(x, dim + 1), ops.replace_at((1,) * (x.ndim + 1), dim + 1, count))
        result = dispatch.as_own(shapes.flatten(copies, dim, dim + 1))
    if output_size is not None and output_size != result.shape[dim]:
        raise RuntimeError(f"repeat_interleave: output_size is {output_size}, but the result is {result._type}")
    return result


@method
def diff(
    input: Tensor, n: int = 1, dim: int = -1, prepend: Tensor | None = None, append: Tensor | None = None
) -> Tensor:
    """The differences of neighbours along `dim`, taken `n` times."""
    if not input.ndim or n < 0:
        raise RuntimeError(f"diff: expected a dimension and an order that is not negative, got {input._type} and {n}")
    dim, parts = normalize_dim("diff", dim, input.ndim), [each for each in (prepend, input, append) if each is not None]
    if n == 0:
        return ops.copy(input)
    x, before = shapes.cat(parts, dim) if len(parts) > 1 else input, (slice(None),) * dim
    for _ in range(n):
        length = sizes.maximum(x._type.shape[dim] - 1, 0)
        later = x[(*before, slice(1, None))]
        earlier = ops.slice(x, dim=dim, start=0, length=length, step=1)
        x = later ^ earlier if x.dtype is dtypes.bool else later - earlier
    return x


@function
def concat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Another name for `cat`."""
    return shapes.cat(tensors, dim)


@function
def concatenate(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Another name for `cat`."""
    return shapes.cat(tensors, dim)


def with_rank(x: Tensor, rank: int) -> Tensor:
    """`x` with leading dimensions of size 1, if it has fewer than `rank`."""
    return x if x.ndim >= rank else ops.reshape(x, shape=(1,) * (rank - x.ndim) + x._type.shape)


def joinable(op: str, tensors: Sequence[Tensor], rank: int) -> list[Tensor]:
    """`tensors`, each with at least `rank` dimensions."""
    shapes.require_list(op, tensors)
    if not tensors:
        raise RuntimeError(f"{op}: expected at least one tensor")
    return [with_rank(each, rank) for each in tensors]


@function
def hstack(tensors: Sequence[Tensor]) -> Tensor:
    """Joins along dimension 1, or vectors end to end."""
    parts = joinable("hstack", tensors, 1)
    return shapes.cat(parts, 0 if parts[0].ndim == 1 else 1)


@function
def vstack(tensors: Sequence[Tensor]) -> Tensor:
    """Joins along dimension 0, after `atleast_2d`."""
    return shapes.cat(joinable("vstack", tensors, 2))


@function
def row_stack(tensors: Sequence[Tensor]) -> Tensor:
    """Another name for `vstack`."""
    return vstack(tensors)


@function
def block_diag(*tensors: Tensor) -> Tensor:
    """A matrix with these along its diagonal, and zeros elsewhere."""
    require_tensors("block_diag", *tensors)
    if not tensors:
        return filled(0, dtypes.get_default_dtype(), (1, 0))
    if any(each.ndim > 2 for each in tensors):
        raise RuntimeError(f"block_diag: expected at most 2 dimensions, got {[str(each._type) for each in tensors]}")
    dtype = functools.reduce(dtypes.promote_types, (each.dtype for each in tensors))
    blocks = [with_rank(converted(each, dtype), 2) for each in tensors]
    width = sum(each._type.shape[1] for each in blocks)
    bands = []
    start: Size = 0
    for block in blocks:
        rows, columns = block._type.shape
        bands.append(ops.slice_update(filled(0, dtype, (rows, width)), block, dim=1, start=start, step=1))
        start = start + columns
    return shapes.cat(bands)

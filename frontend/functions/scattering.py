"""Combining, filling and counting by position, and finding the positions that a mask selects."""

from __future__ import annotations

from typing import Any

from aotgrad.frontend import memory, symbolic
from aotgrad.frontend.functions import indexing, shapes
from aotgrad.frontend.functions.binding import elementwise, method, require_one_dtype, require_tensors
from aotgrad.frontend.functions.creation import positions
from aotgrad.frontend.functions.indexing import is_mask, laid_out, reshaped, scattered, with_a_dimension
from aotgrad.frontend.functions.promotion import Operand, converted, filled, fitted, require_kind
from aotgrad.frontend.functions.rearranging import broadcast_tensors
from aotgrad.frontend.tensor import Tensor, normalize_dim
from aotgrad.ir import ops, sizes
from aotgrad.runtime import dtypes
from aotgrad.runtime.dtypes import Kind

_REDUCTIONS = {
    "sum": ops.scatter_add, "mean": ops.scatter_add, "prod": ops.scatter_mul, "amax": ops.scatter_max,
    "amin": ops.scatter_min,
}  # fmt: skip


@elementwise()
def scatter_reduce(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """Combine each element of `src` with the place in `input` from which `gather` would read it."""
    require_tensors("scatter_reduce", src)
    scatter = _REDUCTIONS.get({"max": "amax", "min": "amin"}.get(reduce, reduce))
    if scatter is None:
        raise RuntimeError(f"scatter_reduce: reduce must be one of {', '.join(_REDUCTIONS)}, got {reduce!r}")

    def combined(x: Tensor, dim: int, places: Tensor, new: Tensor) -> Tensor:
        assert scatter.reduction is not None
        if not include_self:
            x = scattered(ops.scatter, x, dim, places, filled(scatter.reduction.identity(x.dtype), x.dtype))
        return scattered(scatter, x, dim, places, new)

    def averaged(x: Tensor, dim: int, places: Tensor, new: Tensor) -> Tensor:
        totals = combined(require_kind("scatter_reduce", x, Kind.INTEGER), dim, places, new)
        counts = combined(filled(1, dtypes.int64, x._type.shape), dim, places, filled(1, dtypes.int64))
        return converted(totals.div(counts, rounding_mode=None if x.is_floating_point() else "floor"), x.dtype)

    return indexing.scatter_with("scatter_reduce", averaged if reduce == "mean" else combined, input, dim, index, src)


@elementwise()
def index_fill(input: Tensor, dim: int, index: Tensor, value: Operand) -> Tensor:
    """A copy with `value` at the positions `index` of `dim`."""
    require_tensors("index_fill", input, index)
    if index.dtype is not dtypes.int64:
        raise IndexError(f"index_fill: the index must be an int64 tensor, got {index._type}")
    new = fitted("index_fill", value, input.dtype)
    if index.ndim > 1 or new.ndim:
        raise RuntimeError(
            f"index_fill: expected a vector of positions and one value, got {index._type} and {new._type}"
        )
    x, dim = with_a_dimension(input), normalize_dim("index_fill", dim, input.ndim)
    places = indexing.positions_along("index_fill", x, dim, index, IndexError, wraps=True)
    result = scattered(ops.scatter, x, dim, indexing.of_whole_slices(x, dim, places), new)
    return laid_out(reshaped(result, input._type.shape), input._dense_strides())


def _hits_so_far(x: Tensor) -> Tensor:
    """For each element in row-major order, how many are nonzero up to and including it."""
    return ops.cumsum(converted(ops.ne(shapes.flatten(x), 0), dtypes.int64), reverse=False)


@elementwise()
def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """The elements that `mask` selects take the first elements of `source`, both in row-major order."""
    require_one_dtype("masked_scatter", input, source)
    x, mask = broadcast_tensors(input, mask)
    if not is_mask(mask):
        raise RuntimeError(f"masked_scatter: the mask must be a bool tensor, got {mask._type}")
    supply = shapes.cat([filled(0, x.dtype, (1,)), shapes.flatten(source)])  # with something for a count of 0 to read
    fault = ops.Fault(RuntimeError, f"masked_scatter: the mask selects more elements than {source._type} has")
    taken = indexing.take(supply, 0, indexing.checked_positions(_hits_so_far(mask), supply._type.numel, fault))
    return laid_out(ops.where(mask, ops.reshape(taken, shape=x._type.shape), x))


@method
def take(input: Tensor, index: Tensor) -> Tensor:
    """The elements at these positions in row-major order."""
    require_tensors("take", index)
    if index.dtype is not dtypes.int64:
        raise RuntimeError(f"take: the index must be an int64 tensor, got {index._type}")
    x = shapes.flatten(input)
    places = indexing.positions_along("take", x, 0, index, IndexError, wraps=True)
    return reshaped(indexing.take(x, 0, places), index._type.shape)


@method
def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """The size of the result depends on values, so a compiled function that calls this is re-run."""
    if input._type.numel != 0 and input.dtype._kind is not Kind.INTEGER:
        raise NotImplementedError(f"bincount: not defined for {input.dtype._name} tensors, got {input._type}")
    labels = memory.array_of(input.long(), "counts elements by value, so a size depends on values")
    if labels.ndim != 1 or labels.min(initial=0) < 0 or symbolic.plain_int("bincount", minlength) < 0:
        raise RuntimeError(f"bincount: expected a vector and a minlength, none of them negative, got {input._type}")
    amounts = filled(1, dtypes.int64)
    if weights is not None and labels.size:
        require_tensors("bincount", weights)
        if weights._type.shape != labels.shape:
            raise RuntimeError(f"bincount: expected a weight for each element of {input._type}, got {weights._type}")
        amounts = weights if weights.dtype is dtypes.float32 else weights.double()
    bins = filled(0, amounts.dtype, (max(int(labels.max(initial=-1)) + 1, int(minlength)),))
    return scattered(
        ops.scatter_add, bins, 0, indexing.positions_along("bincount", bins, 0, input, RuntimeError), amounts
    )


@method
def argwhere(input: Tensor) -> Any:
    """The indices of the nonzero elements, one row for each."""
    return indexing.nonzero(input)


@method
def nonzero_static(input: Tensor, *, size: int, fill_value: int = -1) -> Tensor:
    """The first `size` rows of `nonzero`, and then rows of `fill_value`. It reads no value, so it compiles."""
    count = symbolic.unwrap(size)
    symbolic.require_at_most(0, count, RuntimeError(f"nonzero_static: size must not be negative, got {size}"))
    rest = ops.searchsorted(_hits_so_far(input), positions(count), right=True)
    is_found, columns = rest < input.numel(), [rest[:, None][:, :0]]
    for length in reversed(input._type.shape):
        divisor = converted(symbolic.wrap(sizes.maximum(length, 1)), dtypes.int64)
        column = ops.where(is_found, ops.fmod(rest, divisor), fitted("nonzero_static", fill_value, dtypes.int64))
        rest, columns = ops.quotient(rest, divisor), [column[:, None], *columns]
    return shapes.cat(columns, 1)

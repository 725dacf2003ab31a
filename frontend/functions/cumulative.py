"""Running totals, products and extremes."""

from __future__ import annotations

from collections.abc import Callable

from aotgrad.frontend.functions.binding import elementwise, method, require_tensors, rounded_once
from aotgrad.frontend.functions.creation import DType, chosen_dtype, positions
from aotgrad.frontend.functions.indexing import laid_out, reshaped, with_a_dimension
from aotgrad.frontend.functions.promotion import converted, require_kind
from aotgrad.frontend.functions.rearranging import movedim
from aotgrad.frontend.functions.reductions import Extreme
from aotgrad.frontend.tensor import Tensor, normalize_dim
from aotgrad.ir import ops
from aotgrad.runtime import dtypes
from aotgrad.runtime.dtypes import Kind


def along(op: str, x: Tensor, dim: int, walk: Callable[[Tensor], Tensor]) -> Tensor:
    """Apply `walk`, which works on the last dimension, to `dim`. A tensor without dimensions is one line."""
    lines, dim = (
        with_a_dimension(converted(x, dtypes.uint8) if x.dtype is dtypes.bool else x),
        normalize_dim(op, dim, x.ndim),
    )
    return walk(lines) if dim == lines.ndim - 1 else movedim(walk(movedim(lines, dim, -1)), -1, dim)


def _running(op: str, walk: Callable[[Tensor], Tensor], x: Tensor, dim: int, dtype: DType) -> Tensor:
    require_tensors(op, x)
    dtype = chosen_dtype(op, dtype, x.dtype if x.is_floating_point() else dtypes.int64)
    totals = along(op, require_kind(op, converted(x, dtype), Kind.INTEGER), dim, walk)
    return reshaped(laid_out(totals), x._type.shape)


@elementwise()
def cumsum(input: Tensor, dim: int, *, dtype: DType = None) -> Tensor:
    """The running total along `dim`."""
    return _running("cumsum", lambda lines: ops.cumsum(lines, reverse=False), input, dim, dtype)


def _running_product(lines: Tensor) -> Tensor:
    nothing = converted(-0.0, lines.dtype)  # unlike 0.0, adding it changes no number at all
    first = ops.where(ops.eq(positions(lines._type.shape[-1]), 0), lines, nothing)
    return ops.recurrence(first, ops.link_ends(lines)[1], reverse=False)


@elementwise()
def cumprod(input: Tensor, dim: int, *, dtype: DType = None) -> Tensor:
    """The running product along `dim`."""
    return _running("cumprod", _running_product, input, dim, dtype)


def _running_logsumexp(lines: Tensor) -> Tensor:
    """Each total is kept relative to the largest element so far."""
    largest = float(lines.dtype._limits.max)
    peaks: Tensor = ops.gather(lines.detach(), ops.cumargmax(lines), dim=lines.ndim - 1).clamp(-largest, largest)
    earlier, later = ops.link_ends(peaks)
    return ops.log(ops.recurrence(ops.exp(lines - peaks), ops.exp(earlier - later), reverse=False)) + peaks


@method
@rounded_once
def logcumsumexp(input: Tensor, dim: int) -> Tensor:
    """log(cumsum(exp(input), dim)), without overflow."""
    return _running("logcumsumexp", _running_logsumexp, require_kind("logcumsumexp", input, Kind.FLOAT), dim, None)


def picked(x: Tensor, dim: int, indices: Tensor) -> Extreme:
    """The elements at positions that `along` found."""
    pair = ops.gather(with_a_dimension(x), indices, dim=dim % indices.ndim), laid_out(indices)
    return Extreme(*(each if x.ndim else reshaped(each, ()) for each in pair))


@method
def cummax(input: Tensor, dim: int) -> Extreme:
    """The largest so far along `dim`, and its position."""
    return picked(input, dim, along("cummax", input, dim, ops.cumargmax))


@method
def cummin(input: Tensor, dim: int) -> Extreme:
    """The smallest so far along `dim`, and its position."""
    reversed_order = ops.neg if input.is_floating_point() else ops.bitwise_not
    return picked(input, dim, along("cummin", reversed_order(input.detach()), dim, ops.cumargmax))

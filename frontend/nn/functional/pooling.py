"""Maxima and means over windows. Both are separable, so they take one dimension at a time."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from aotgrad.frontend import dispatch, symbolic
from aotgrad.frontend.functions.binding import rounded_once
from aotgrad.frontend.functions.creation import positions
from aotgrad.frontend.functions.elementwise import where
from aotgrad.frontend.functions.indexing import take
from aotgrad.frontend.functions.promotion import converted, require_kind
from aotgrad.frontend.nn.functional.arguments import floats
from aotgrad.frontend.nn.functional.sliding import (
    Ints,
    checked_sizes,
    for_each_dim,
    require_elements,
    require_images,
    slidings_from,
    window_count,
)
from aotgrad.frontend.tensor import Tensor
from aotgrad.ir import ops, sizes
from aotgrad.ir.ops.windows import Sliding
from aotgrad.ir.sizes import Size
from aotgrad.ir.types import strides_in_order
from aotgrad.runtime import dtypes
from aotgrad.runtime.dtypes import Kind

OutputSize = int | Sequence[int | None] | None

_FEW_TAPS = 8


def _taps_outermost(windows: Tensor) -> Tensor:
    """NumPy is many times slower with a short dimension innermost. Compiled code drops the copy."""
    last = windows.ndim - 1
    return dispatch.restrided(windows, strides_in_order(windows._type.shape, (last, *range(last))))


class _Regular(NamedTuple):
    """Evenly spaced windows along a dimension of `length` elements."""

    length: Size
    windows: Size
    taps: Size
    sliding: Sliding

    def of(self, x: Tensor, dim: int, fill: float) -> Tensor:
        """The windows along `dim`, with their taps last."""
        padded = self.sliding.padded(x, dim, self.windows, self.taps, fill)
        windows = self.sliding.windows(padded, dim, self.windows, self.taps)
        return _taps_outermost(windows) if sizes.surely_at_most(self.taps, _FEW_TAPS) else windows

    def places(self) -> Tensor:
        """Where each tap of each window lies."""
        stride, dilation, padding = self.sliding
        return positions(self.windows)[:, None] * stride + positions(self.taps) * dilation - symbolic.wrap(padding)

    def real_taps(self) -> Tensor | None:
        """Which taps are not padding. None if that is all."""
        if self.sliding.padding == 0 and sizes.surely_at_most(self.sliding.reach(self.windows, self.taps), self.length):
            return None
        return (self.places() >= 0) & (self.places() < symbolic.wrap(self.length))


class _Uneven(NamedTuple):
    """A given number of windows that cover a dimension. Short ones are padded to the size of the longest."""

    length: Size
    windows: Size

    @property
    def taps(self) -> Size:
        return sizes.minimum(sizes.ceil_divide(self.length, self.windows) + 1, self.length)

    def of(self, x: Tensor, dim: int, fill: float) -> Tensor:
        taken = take(x, dim, self.places().clamp(max=symbolic.wrap(self.length - 1))).movedim(dim + 1, -1)
        return where(_along(self.real_taps(), dim, taken), taken, fill)

    def places(self) -> Tensor:
        starts = positions(self.windows) * symbolic.wrap(self.length) // symbolic.wrap(self.windows)
        return starts[:, None] + positions(self.taps)

    def real_taps(self) -> Tensor:
        scaled_ends = (positions(self.windows) + 1) * symbolic.wrap(self.length)
        return self.places() * symbolic.wrap(self.windows) < scaled_ends[:, None]


_Axis = _Regular | _Uneven


def _along(table: Tensor, dim: int, like: Tensor) -> Tensor:
    """`table` in a shape that broadcasts to `like`, with its rows along `dim` and any columns last."""
    rows, *columns = table._type.shape
    return ops.reshape(table, shape=(rows, *(1,) * (like.ndim - dim - table.ndim), *columns))


def _require_input(op: str, x: Tensor, rank: int) -> None:
    require_images(op, x, rank)
    require_elements(op, x, rank + 1)
    require_kind(op, x, Kind.INTEGER)


def _regular_axes(
    op: str,
    x: Tensor,
    rank: int,
    kernel_size: Ints,
    stride: Ints | None,
    padding: Ints,
    dilation: Ints,
    ceil_mode: bool,
) -> list[_Regular]:
    _require_input(op, x, rank)
    kernel = checked_sizes(op, "kernel_size", kernel_size, rank, 1)
    has_stride = stride is not None and for_each_dim(stride, rank) != ()
    slidings = slidings_from(op, rank, stride if stride is not None and has_stride else kernel_size, dilation, padding)
    axes = []
    for dim, taps, sliding in zip(range(x.ndim - rank, x.ndim), kernel, slidings, strict=True):
        error = RuntimeError(f"{op}: padding {padding} is more than half of the kernel size {kernel_size}")
        symbolic.require_at_most(2 * sliding.padding, taps, error)
        # The last window may hang over, but has to start before the padding at the end.
        overhang = sizes.minimum(sliding.stride - 1, sliding.span(taps) - 1 - sliding.padding) if ceil_mode else 0
        axes.append(_Regular(x._type.shape[dim], window_count(op, x, dim, sliding, taps, overhang), taps, sliding))
    return axes


def _adaptive_axes(op: str, x: Tensor, rank: int, output_size: OutputSize) -> list[_Axis]:
    require_elements(op, floats(op, x), rank)
    given, lengths = for_each_dim(output_size, rank), x._type.shape[-rank:]
    if rank == 2 and x.ndim <= rank and isinstance(output_size, Sequence):
        raise ValueError(f"{op}: expected channels before the two sizes of an image, got {x._type}")
    require_images(op, x, rank)
    if len(given) != rank:
        raise RuntimeError(f"{op}: output_size must have {rank} values, got {output_size}")
    wanted = [own if size is None else size for size, own in zip(given, x.shape[-rank:], strict=True)]
    return list(map(_covering, lengths, checked_sizes(op, "output_size", wanted, rank, 0)))


def _covering(length: Size, windows: Size) -> _Axis:
    if windows in (0, 1, length):
        return _Regular(length, windows, length if windows == 1 else 1, Sliding(1, 1, 0))
    if isinstance(length, int) and isinstance(windows, int) and length % windows == 0:
        return _Regular(length, windows, length // windows, Sliding(length // windows, 1, 0))
    return _Uneven(length, windows)


# Maxima


def _winning_taps(windows: Tensor, is_real: Tensor | None) -> Tensor:
    """PyTorch's choice in each window: the last NaN, or else the first of the largest elements."""
    count = windows._type.shape[-1]
    if is_real is None and isinstance(count, int) and count <= _FEW_TAPS:
        best: Tensor = windows[..., :1]
        winners: Tensor = windows.new_zeros((), dtype=dtypes.int8)
        for tap in range(1, count):
            each = windows[..., tap : tap + 1]
            wins = ops.lt(best, each) | ops.ne(each, each)
            best, winners = where(wins, each, best), where(wins, tap, winners)
        return winners
    taps, order = windows.shape[-1], converted(positions(windows._type.shape[-1]), dtypes.int32)
    is_largest = ops.eq(windows, windows.amax(-1, keepdim=True))
    ranks = where(is_largest if is_real is None else is_largest & is_real, order, taps - 1)
    best = where(ops.ne(windows, windows), -1 - order, ranks).amin(-1, keepdim=True)
    return where(best < 0, -1 - best, best)


def _maxima(x: Tensor, axes: Sequence[_Axis], return_indices: bool) -> Any:
    """Selecting one element of each window sends the whole gradient there."""
    lowest = -math.inf if x.is_floating_point() else int(x.dtype._limits.min)
    indices: Tensor | None = None
    step: Size = 1
    for dim, axis in zip(reversed(range(x.ndim)), reversed(axes), strict=False):
        windows, is_real = axis.of(x, dim, lowest), axis.real_taps()
        if not return_indices and not dispatch.has_derivative(x):
            x = windows.amax(-1) + 0  # as the sum below does, this turns -0.0 into 0.0
            continue
        winners = _winning_taps(windows.detach(), None if is_real is None else _along(is_real, dim, windows))
        wins = ops.eq(_taps_outermost(winners.expand_as(windows)), converted(positions(axis.taps), winners.dtype))
        x = ops.sum(where(wins, windows, 0), dims=(x.ndim,), keepdim=False)
        if return_indices:
            places = _along(axis.places(), dim, windows) * symbolic.wrap(step)
            indices = where(wins, places if indices is None else places + axis.of(indices, dim, 0), 0).sum(-1)
            step = step * axis.length
    return (x, indices) if return_indices else x


def max_pool(
    rank: int,
    x: Tensor,
    kernel_size: Ints,
    stride: Ints | None,
    padding: Ints,
    dilation: Ints,
    ceil_mode: bool,
    return_indices: bool = False,
) -> Any:
    axes = _regular_axes(f"max_pool{rank}d", x, rank, kernel_size, stride, padding, dilation, ceil_mode)
    return _maxima(x, axes, return_indices)


def adaptive_max_pool(rank: int, x: Tensor, output_size: OutputSize, return_indices: bool) -> Any:
    return _maxima(x, _adaptive_axes(f"adaptive_max_pool{rank}d", x, rank, output_size), return_indices)


def max_pool1d(
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The maximum of each window that slides over a sequence."""
    return max_pool(1, input, kernel_size, stride, padding, dilation, ceil_mode, return_indices)


def max_pool2d(
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The indices count through each image's rows, one after another."""
    return max_pool(2, input, kernel_size, stride, padding, dilation, ceil_mode, return_indices)


def adaptive_max_pool1d(input: Tensor, output_size: OutputSize, return_indices: bool = False) -> Any:
    """The maxima of `output_size` windows that cover a sequence."""
    return adaptive_max_pool(1, input, output_size, return_indices)


def adaptive_max_pool2d(input: Tensor, output_size: OutputSize, return_indices: bool = False) -> Any:
    """The maxima of a grid of `output_size` windows that cover an image."""
    return adaptive_max_pool(2, input, output_size, return_indices)


# Means


@rounded_once
def _means(x: Tensor, axes: Sequence[_Axis], counts_padding: bool = False, divisor: int | None = None) -> Tensor:
    counts: Any = 1
    for dim, axis in zip(reversed(range(x.ndim)), reversed(axes), strict=False):
        x = axis.of(x, dim, 0).sum(-1)
        if counts_padding and isinstance(axis, _Regular):
            axis = _Regular(
                axis.length + 2 * axis.sliding.padding, axis.windows, axis.taps, axis.sliding._replace(padding=0)
            )
        is_counted = axis.real_taps()
        counts = counts * (symbolic.wrap(axis.taps) if is_counted is None else _along(is_counted.sum(-1), dim, x))
    rounding = None if x.is_floating_point() else "trunc"
    means: Tensor = x.div(counts if divisor is None else divisor, rounding_mode=rounding)
    return means


def avg_pool(
    rank: int,
    x: Tensor,
    kernel_size: Ints,
    stride: Ints | None,
    padding: Ints,
    ceil_mode: bool,
    counts_padding: bool,
    divisor: int | None = None,
) -> Tensor:
    op = f"avg_pool{rank}d"
    if divisor is not None and symbolic.plain_int(op, divisor) == 0:
        raise RuntimeError(f"{op}: divisor_override must not be 0")
    return _means(x, _regular_axes(op, x, rank, kernel_size, stride, padding, 1, ceil_mode), counts_padding, divisor)


def adaptive_avg_pool(rank: int, x: Tensor, output_size: OutputSize) -> Tensor:
    return _means(x, _adaptive_axes(f"adaptive_avg_pool{rank}d", x, rank, output_size))


def avg_pool1d(
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """The average of each window that slides over a sequence."""
    return avg_pool(1, input, kernel_size, stride, padding, ceil_mode, count_include_pad)


def avg_pool2d(
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """The average of each window that slides over an image."""
    return avg_pool(2, input, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override)


def adaptive_avg_pool1d(input: Tensor, output_size: OutputSize) -> Tensor:
    """The averages of `output_size` windows that cover a sequence."""
    return adaptive_avg_pool(1, input, output_size)


def adaptive_avg_pool2d(input: Tensor, output_size: OutputSize) -> Tensor:
    """The averages of a grid of `output_size` windows that cover an image."""
    return adaptive_avg_pool(2, input, output_size)

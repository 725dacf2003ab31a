"""Resizing images, one dimension at a time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, cast

from aotgrad.frontend import dispatch, symbolic
from aotgrad.frontend.errors import reject_options
from aotgrad.frontend.functions.binding import require_tensors, rounded_once
from aotgrad.frontend.functions.creation import positions
from aotgrad.frontend.functions.indexing import reshaped, take
from aotgrad.frontend.functions.promotion import converted
from aotgrad.frontend.nn.functional.arguments import floats
from aotgrad.frontend.nn.functional.pooling import adaptive_avg_pool1d, adaptive_avg_pool2d
from aotgrad.frontend.nn.functional.sliding import Ints, checked_sizes, for_each_dim, require_elements
from aotgrad.frontend.tensor import Tensor
from aotgrad.ir import ops, sizes
from aotgrad.ir.sizes import Size
from aotgrad.runtime import dtypes

_LINEAR_MODES = {"linear": 1, "bilinear": 2, "trilinear": 3}
_AREA_MEANS = {1: adaptive_avg_pool1d, 2: adaptive_avg_pool2d}


class _Resizing(NamedTuple):
    dim: int
    old: Size
    new: Size
    factor: float | None
    """If given, it counts instead of the ratio of the sizes."""

    def sources(self, dtype: dtypes.dtype, shift: float) -> Tensor:
        """Where each new element comes from, in old elements. It is rounded as PyTorch's is."""
        old, new = (converted(symbolic.wrap(each), dtype) for each in (self.old, self.new))
        step = old / new if self.factor is None else converted(1 / self.factor, dtype)
        return (converted(positions(self.new), dtype) + shift) * step

    def at(self, x: Tensor, places: Tensor) -> Tensor:
        return take(x, self.dim, places.clamp(0, symbolic.wrap(self.old - 1)))


def _nearest(x: Tensor, resizing: _Resizing, shift: float) -> Tensor:
    dim, old, new, factor = resizing
    times, shape = new // old, x._type.shape
    # Only for a power of two is the step exact, so that repeating gives what the formula would.
    if isinstance(times, int) and times.bit_count() == 1 and factor in (None, times) and times * old == new:
        copies = ops.expand(x.unsqueeze(dim + 1), shape=(*shape[: dim + 1], times, *shape[dim + 1 :]))
        dense = dispatch.contiguous_copy(copies)
        return reshaped(dense, ops.replace_at(shape, dim, new))
    places = resizing.sources(dtypes.float32, shift).long()
    for times in (1, 2) if factor is not None and x.ndim == 4 and not shift else ():  # PyTorch ignores the factor then
        is_multiple = ops.eq(converted(symbolic.wrap(new - old * times), dtypes.int64), 0)
        places = ops.where(is_multiple, positions(new) // times, places)
    return resizing.at(x, places)


def _linear(x: Tensor, resizing: _Resizing, align_corners: bool) -> Tensor:
    dim, old, new, _ = resizing
    if sizes.identical(old, new) or (resizing.factor is not None and symbolic.equal(old, new)):
        return dispatch.contiguous_copy(x)
    dtype = x.dtype
    if align_corners:
        old_gaps, new_gaps = (converted(symbolic.wrap(each - 1), dtype) for each in (old, new))
        sources = converted(positions(new), dtype) * (old_gaps / new_gaps.clamp(min=1))
    else:
        sources = (resizing.sources(dtype, 0.5) - 0.5).clamp(min=0)
    below = sources.long()
    share: Tensor = ops.reshape(sources - below, shape=(new, *(1,) * (x.ndim - dim - 1)))
    return resizing.at(x, below) * (1 - share) + resizing.at(x, below + 1) * share


def _scaled(length: Size, factor: float) -> Size:
    numerator, denominator = factor.as_integer_ratio()
    if denominator <= 1024 and abs(numerator) <= 2**20:  # exact, so the length may stay symbolic
        return length * numerator // denominator
    return int(int(symbolic.wrap(length)) * factor)


def _resizings(x: Tensor, size: Any, scale_factor: Any, recomputes: bool) -> list[_Resizing]:
    if (size is None) == (scale_factor is None):
        raise ValueError("interpolate: give either size or scale_factor")
    if size is not None and recomputes:
        raise ValueError("interpolate: recompute_scale_factor goes with scale_factor, not with size")
    lengths = x._type.shape[2:]
    given = for_each_dim(scale_factor if size is None else size, len(lengths))
    if len(given) != len(lengths):
        raise ValueError(f"interpolate: expected a value for each of the last {len(lengths)} sizes of {x._type}")
    factors: Sequence[float | None] = [None] * len(lengths)
    if size is None:
        scales = list(map(float, given))
        given, factors = tuple(map(symbolic.wrap, map(_scaled, lengths, scales))), factors if recomputes else scales
    new = checked_sizes("interpolate", "the new size", given, len(lengths), 1)
    return list(map(_Resizing, range(2, x.ndim), lengths, new, factors))


@rounded_once
def interpolate(
    input: Tensor,
    size: Ints | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resize the dimensions after the batch and the channels."""
    require_tensors("interpolate", input)
    reject_options("interpolate", antialias=antialias)
    rank, is_nearest = input.ndim - 2, mode in ("nearest", "nearest-exact")
    if align_corners is not None and (is_nearest or mode == "area"):
        raise ValueError(f"interpolate: align_corners has no meaning for mode={mode!r}")
    resizings = _resizings(input, size, scale_factor, bool(recompute_scale_factor))
    if mode == "area" and rank in _AREA_MEANS:
        return _AREA_MEANS[rank](input, [cast(int, symbolic.wrap(each.new)) for each in resizings])
    if not (rank in (1, 2, 3) if is_nearest else _LINEAR_MODES.get(mode) == rank):
        raise NotImplementedError(f"interpolate: mode={mode!r} is not supported for {input._type}")
    require_elements("interpolate", input, rank + 1)
    x = input if is_nearest and input.dtype is dtypes.uint8 else floats("interpolate", input)
    for each in reversed(resizings):
        x = _nearest(x, each, 0.5 * (mode != "nearest")) if is_nearest else _linear(x, each, bool(align_corners))
    return x

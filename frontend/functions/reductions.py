"""Sums, extremes and what is built from them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from aotgrad.frontend import dispatch, symbolic
from aotgrad.frontend.functions import elementwise
from aotgrad.frontend.functions.binding import function, method, require_tensors, rounded_once
from aotgrad.frontend.functions.conversion import contiguous
from aotgrad.frontend.functions.creation import DType, positions
from aotgrad.frontend.functions.promotion import converted, promoted, require_dtype, require_kind
from aotgrad.frontend.tensor import Tensor, normalize_dim
from aotgrad.ir import ops, sizes
from aotgrad.ir.op import Reduction
from aotgrad.runtime import dtypes
from aotgrad.runtime.dtypes import Kind

Dims = int | Sequence[int] | None


class Extreme(NamedTuple):
    values: Tensor
    indices: Tensor


def _dims(op: str, x: Tensor, dim: Dims) -> tuple[int, ...]:
    listed = () if dim is None else dim if isinstance(dim, Sequence) else (dim,)
    dims = sorted(normalize_dim(op, each, x.ndim) for each in listed)
    if len(set(dims)) != len(dims):
        raise RuntimeError(f"{op}: a dimension appears twice in {dim}")
    return tuple(dims if dims and x.ndim else range(x.ndim))


def _count(x: Tensor, dims: Sequence[int]) -> sizes.Size:
    return sizes.product(x._type.shape[dim] for dim in dims)


def _as(op: str, x: Tensor, dtype: DType) -> Tensor:
    return x if dtype is None else converted(x, require_dtype(op, dtype))


def _floating(op: str, x: Tensor, dtype: DType = None) -> Tensor:
    x = _as(op, x, dtype)
    if not x.is_floating_point():
        raise RuntimeError(f"{op}: expected a floating point tensor, got {x._type}")
    return x


def _accumulate(op: Reduction, of_bools: Reduction, x: Tensor, dim: Dims, keepdim: bool, dtype: DType) -> Tensor:
    x = _as(op.name, x, dtype or (x.dtype if x.is_floating_point() else dtypes.int64))
    return (of_bools if x.dtype is dtypes.bool else op)(x, dims=_dims(op.name, x, dim), keepdim=bool(keepdim))


@method
def sum(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType = None) -> Tensor:
    """The total along `dim`. Bools and integers add up as int64."""
    return _accumulate(ops.sum, ops.amax, input, dim, keepdim, dtype)


@method
def prod(input: Tensor, dim: int | None = None, keepdim: bool = False, *, dtype: DType = None) -> Tensor:
    """The product along `dim`."""
    dim = None if dim is None else symbolic.plain_int("prod", dim)
    return _accumulate(ops.prod, ops.amin, input, dim, keepdim, dtype)


@method
@rounded_once
def mean(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType = None) -> Tensor:
    """The average along `dim`."""
    x, dims = _floating("mean", input, dtype), _dims("mean", input, dim)
    return dispatch.reusable(sum(x, dims, keepdim) / symbolic.wrap(_count(x, dims)))


def _variance(op: str, x: Tensor, dim: Dims, unbiased: bool | None, keepdim: bool, correction: float | None) -> Tensor:
    if isinstance(dim, bool):
        dim, unbiased = None, dim
    if unbiased is not None and correction is not None:
        raise TypeError(f"{op}: give either unbiased or correction, not both")
    correction = int(unbiased is not False) if correction is None else correction
    x, dims = _floating(op, x), _dims(op, x, dim)
    freedom = ops.relu(converted(symbolic.wrap(_count(x, dims)) - correction, x.dtype))  # type: ignore[operator]
    centered = x - mean(x, dims, True)
    return sum(centered * centered, dims, keepdim) / freedom


@method
@rounded_once
def var(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """The variance, by default with Bessel's correction."""
    return _variance("var", input, dim, unbiased, keepdim, correction)


def _power_flat_at_zero(x: Tensor, exponent: float) -> Tensor:
    """x ** exponent, with a slope of 0 at zeros, in both modes: that of a root is infinite there."""
    is_zero = ops.eq(x, 0)
    base = ops.where(is_zero, 1, x)
    # With a number, a negative power would become a quotient, whose slope at infinity is NaN.
    power = elementwise.pow(base, exponent if exponent > 0 else converted(exponent, x.dtype))
    return ops.where(is_zero, converted(0 if exponent > 0 else math.inf, x.dtype), power)


@method
@rounded_once
def std(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """The standard deviation, by default with Bessel's correction."""
    return _power_flat_at_zero(_variance("std", input, dim, unbiased, keepdim, correction), 0.5)


@function
@rounded_once
def var_mean(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Tensor, Tensor]:
    """`var` and `mean`."""
    require_tensors("var_mean", input)
    variance = _variance("var_mean", input, dim, unbiased, keepdim, correction)
    return variance, mean(input, None if isinstance(dim, bool) else dim, keepdim)


@function
@rounded_once
def std_mean(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Tensor, Tensor]:
    """`std` and `mean`."""
    require_tensors("std_mean", input)
    variance, average = var_mean(_floating("std_mean", input), dim, unbiased, keepdim, correction=correction)
    return _power_flat_at_zero(variance, 0.5), average


@method
def count_nonzero(input: Tensor, dim: Dims = None) -> Tensor:
    """How many elements along `dim` are not zero."""
    return sum(ops.ne(input, 0), _dims("count_nonzero", input, dim))


@method
@rounded_once
def norm(
    input: Tensor, p: float | str | None = "fro", dim: Dims = None, keepdim: bool = False, *, dtype: DType = None
) -> Tensor:
    """The `p`-norm along `dim`, by default the Euclidean one."""
    x, dims = _floating("norm", _floating("norm", input), dtype), _dims("norm", input, dim)
    if x.dtype.itemsize < input.dtype.itemsize:
        raise RuntimeError(f"norm: dtype={x.dtype._name} would narrow {input._type}")
    if p == "fro" and isinstance(dim, Sequence) and len(dim) > 2:
        raise RuntimeError(f"norm: p='fro' takes at most two dimensions, got {dim}")
    if _count(x, dims) == 1 and p != 0 and (p == "fro" or not isinstance(p, str)):  # a power could overflow
        return sum(ops.abs(x), dims, keepdim)
    if p is None or p in ("fro", 2):
        return _power_flat_at_zero(sum(x * x, dims, keepdim), 0.5)
    if p == "nuc":
        raise NotImplementedError("norm: p='nuc' is not supported")
    if isinstance(p, str):
        raise RuntimeError(f"norm: p must be a number, 'fro' or 'nuc', got {p!r}")
    if p == 0:  # through sign, the count has a gradient of zero
        return sum(ops.abs(ops.sign(x)) + converted(elementwise.isnan(x), x.dtype), dims, keepdim)
    if p < 0:
        _require_elements("norm", x, dims, RuntimeError)
    if math.isinf(p):
        return _extreme("norm", ops.amax if p > 0 else ops.amin, ops.abs(x), dim, keepdim)
    if p == 1:
        return sum(ops.abs(x), dims, keepdim)
    return _power_flat_at_zero(sum(_power_flat_at_zero(ops.abs(x), p), dims, keepdim), 1 / p)


def _require_elements(name: str, x: Tensor, dims: Sequence[int], error: type[Exception]) -> None:
    for dim in dims:
        symbolic.require_at_most(1, x._type.shape[dim], error(f"{name}: dimension {dim} of {x._type} has no elements"))


def _extreme(name: str, op: Reduction, x: Tensor, dim: Dims, keepdim: bool) -> Tensor:
    dims = _dims(name, x, dim)
    error = RuntimeError if name == "norm" or (dim is None and not name.startswith("arg")) else IndexError
    _require_elements(name, x, dims, error)
    return op(x, dims=dims, keepdim=bool(keepdim))


@method
def amax(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The largest along `dim`. Ties share the gradient."""
    return _extreme("amax", ops.amax, input, dim, keepdim)


@method
def amin(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The smallest along `dim`. Ties share the gradient."""
    return _extreme("amin", ops.amin, input, dim, keepdim)


def _first_extreme(name: str, op: Reduction, x: Tensor, dim: int | None, keepdim: bool) -> Tensor:
    if x.dtype is dtypes.bool and name.startswith("arg"):
        raise RuntimeError(f"{name}: not defined for bool tensors, got {x._type}; convert it with int()")
    if dim is None or not x.ndim:
        normalize_dim(name, dim or 0, x.ndim)
        found = _first_extreme(name, op, x.reshape(x.numel()), 0, False)
        return dispatch.as_own(found.reshape((1,) * x.ndim)) if keepdim else found
    x, dim = x.detach(), normalize_dim(name, dim, x.ndim)
    length = x._type.shape[dim]
    hit = ops.eq(x, _extreme(name, op, x, dim, True)) | elementwise.isnan(x)
    places = ops.reshape(positions(length), shape=ops.replace_at((1,) * x.ndim, dim, length))
    return ops.amin(elementwise.where(hit, places, symbolic.wrap(length)), dims=(dim,), keepdim=bool(keepdim))


@method
def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The first position of the largest element."""
    return _first_extreme("argmax", ops.amax, input, dim, keepdim)


@method
def argmin(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The first position of the smallest element."""
    return _first_extreme("argmin", ops.amin, input, dim, keepdim)


def _max_or_min(name: str, op: Reduction, x: Tensor, dim: int | Tensor | None, keepdim: bool) -> Any:
    if isinstance(dim, Tensor):
        return op.combine(*promoted(name, x, dim))
    if dim is None:
        return _extreme(name, op, x, None, False)
    if not x.ndim:
        return Extreme(ops.copy(x), _first_extreme(name, op, x, dim, False))
    indices = _first_extreme(name, op, x, dim, True)
    pair = ops.gather(x, indices, dim=normalize_dim(name, dim, x.ndim)), indices
    return Extreme(*(each if keepdim else dispatch.as_own(each.squeeze(dim)) for each in pair))


@method
def max(input: Tensor, dim: int | Tensor | None = None, keepdim: bool = False, *, other: Tensor | None = None) -> Any:
    """The largest element; with a `dim`, values and indices; with a second tensor, `maximum`."""
    return _max_or_min("max", ops.amax, input, dim if other is None else other, keepdim)


@method
def min(input: Tensor, dim: int | Tensor | None = None, keepdim: bool = False, *, other: Tensor | None = None) -> Any:
    """The smallest element; with a `dim`, values and indices; with a second tensor, `minimum`."""
    return _max_or_min("min", ops.amin, input, dim if other is None else other, keepdim)


def _truth(name: str, op: Reduction, x: Tensor, dim: Dims, keepdim: bool) -> Tensor:
    truths = ops.cast(x, dtype=dtypes.bool)
    # Unlike other reductions, these take an empty list to mean no dimensions.
    is_empty_list = isinstance(dim, Sequence) and not dim
    result = truths if is_empty_list else op(truths, dims=_dims(name, x, dim), keepdim=bool(keepdim))
    return converted(result, x.dtype) if x.dtype is dtypes.uint8 else result


@method
def any(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Whether some element along `dim` is nonzero."""
    return _truth("any", ops.amax, input, dim, keepdim)


@method
def all(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Whether every element along `dim` is nonzero."""
    return _truth("all", ops.amin, input, dim, keepdim)


def _peak(x: Tensor, dims: tuple[int, ...]) -> Tensor:
    """What to subtract before `exp`. The result does not depend on it, so it carries no gradient."""
    return ops.amax(x.detach(), dims=dims, keepdim=True)


@method
@rounded_once
def logsumexp(input: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    """log(sum(exp(input), dim)), without overflow."""
    (x,), dims = promoted("logsumexp", input, at_least=Kind.FLOAT), _dims("logsumexp", input, dim)
    peak = _peak(x, dims)
    peak = ops.where(elementwise.isinf(peak), 0, peak)
    total = sum(ops.exp(x - peak), dims, keepdim)
    return ops.log(total) + ops.reshape(peak, shape=total._type.shape)


def _scores(op: str, x: Tensor, dim: int, dtype: DType) -> tuple[Tensor, tuple[int, ...]]:
    return require_kind(op, _as(op, x, dtype), Kind.FLOAT), _dims(op, x, symbolic.plain_int(op, dim))


@method
@rounded_once
def softmax(input: Tensor, dim: int, dtype: DType = None) -> Tensor:
    """exp(input), scaled so that it sums to 1 along `dim`."""
    x, dims = _scores("softmax", input, dim, dtype)
    weights = ops.exp(x - _peak(x, dims))
    return contiguous(weights * (1 / sum(weights, dims, True)))


@method
@rounded_once
def log_softmax(input: Tensor, dim: int, dtype: DType = None) -> Tensor:
    """log(softmax(input, dim)), without overflow."""
    x, dims = _scores("log_softmax", input, dim, dtype)
    shifted = x - _peak(x, dims)
    return contiguous(shifted - ops.log(sum(ops.exp(shifted), dims, True)))

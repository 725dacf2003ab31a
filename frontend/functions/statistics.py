"""Summaries of samples: those that pass over NaN, covariances and integrals."""

from __future__ import annotations

from typing import NamedTuple

from aotgrad.frontend import dispatch
from aotgrad.frontend.functions import reductions
from aotgrad.frontend.functions.binding import elementwise, function, method, require_tensors, rounded_once
from aotgrad.frontend.functions.creation import DType
from aotgrad.frontend.functions.diagonals import diagonal
from aotgrad.frontend.functions.elementwise import checked, clamp, isnan, where
from aotgrad.frontend.functions.promotion import converted, filled, promoted, require_kind
from aotgrad.frontend.functions.rearranging import diff, with_rank
from aotgrad.frontend.functions.reductions import Dims
from aotgrad.frontend.tensor import Tensor, normalize_dim
from aotgrad.ir import ops
from aotgrad.runtime.dtypes import Kind


class Range(NamedTuple):
    min: Tensor
    max: Tensor


@method
def aminmax(input: Tensor, *, dim: int | None = None, keepdim: bool = False) -> Range:
    """`amin` and `amax`."""
    return Range(reductions.amin(input, dim, keepdim), reductions.amax(input, dim, keepdim))


@method
def nansum(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType = None) -> Tensor:
    """The total of the elements that are not NaN."""
    return reductions.sum(ops.where(isnan(input), 0, input), dim, keepdim, dtype=dtype)


@method
@rounded_once
def nanmean(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType = None) -> Tensor:
    """The average of the elements that are not NaN."""
    total = nansum(require_kind("nanmean", input, Kind.FLOAT), dim, keepdim, dtype=dtype)
    return require_kind("nanmean", total, Kind.FLOAT) / reductions.sum(~isnan(input), dim, keepdim)


@method
@rounded_once
def dist(input: Tensor, other: Tensor, p: float = 2) -> Tensor:
    """The `p`-norm of input - other."""
    require_tensors("dist", other)
    return reductions.norm(input - other, p)


@elementwise()
def renorm(input: Tensor, p: float, dim: int, maxnorm: float) -> Tensor:
    """Each slice along `dim`, scaled down if its norm exceeds `maxnorm`."""
    require_tensors("renorm", input)
    if input.ndim < 2 or p <= 0 or maxnorm < 0:
        raise RuntimeError(
            f"renorm: expected two dimensions, p > 0 and maxnorm >= 0; got {input._type}, {p}, {maxnorm}"
        )
    dim = normalize_dim("renorm", dim, input.ndim)
    norms = reductions.norm(input, p, [each for each in range(input.ndim) if each != dim], True)
    return input * where(norms > maxnorm, maxnorm / (norms + 1e-7), 1)


@method
@rounded_once
def cov(
    input: Tensor, *, correction: int = 1, fweights: Tensor | None = None, aweights: Tensor | None = None
) -> Tensor:
    """Rows are variables and columns are observations, which `fweights` repeat and `aweights` weigh."""
    if input.ndim > 2:
        raise RuntimeError(f"cov: expected at most 2 dimensions, got {input._type}")
    (x,) = promoted("cov", with_rank(require_kind("cov", input, Kind.INTEGER), 2), at_least=Kind.FLOAT)
    counts, shares = _weights("fweights", fweights, x, Kind.INTEGER), _weights("aweights", aweights, x, Kind.FLOAT)
    weights = counts * shares
    total = weights.sum()
    centered = x - (x * weights).sum(1, keepdim=True) / total
    freedom = total - correction * (1 if aweights is None else (weights * shares).sum() / total)
    return dispatch.as_own(((centered * weights) @ centered.mT / ops.relu(freedom)).squeeze())


def _weights(name: str, given: Tensor | None, x: Tensor, kind: Kind) -> Tensor:
    count = x._type.shape[1]
    if given is None:
        return filled(1, x.dtype, (count,))
    require_tensors("cov", given)
    if given.ndim > 1 or given._type.numel != count or given.dtype._kind is not kind:
        raise RuntimeError(f"cov: {name} needs one {kind.name.lower()} for each column of {x._type}, got {given._type}")
    return checked(converted(given, x.dtype), given >= 0, ops.Fault(RuntimeError, f"cov: {name} cannot be negative"))


@method
@rounded_once
def corrcoef(input: Tensor) -> Tensor:
    """Pearson's correlation between the rows."""
    covariance = cov(input)
    if not covariance.ndim:
        return covariance / covariance
    deviations = ops.sqrt(diagonal(covariance))
    return clamp(covariance / deviations.unsqueeze(1) / deviations, -1, 1)


@function
@rounded_once
def trapezoid(y: Tensor, x: Tensor | None = None, *, dx: float | None = None, dim: int = -1) -> Tensor:
    """The integral of samples that lie at `x`, or `dx` apart."""
    require_tensors("trapezoid", y)
    if not y.ndim:
        raise IndexError("trapezoid: the tensor has no dimensions")
    if x is not None and dx is not None:
        raise TypeError("trapezoid: give either x or dx, not both")
    dim = normalize_dim("trapezoid", dim, require_kind("trapezoid", y, Kind.INTEGER).ndim)
    before, widths = (slice(None),) * dim, 1.0 if dx is None else dx
    heights = y[(*before, slice(None, -1))] + y[(*before, slice(1, None))]
    return reductions.sum(heights * (widths if x is None else _gaps(x, y, dim)), dim) / 2


def _gaps(x: Tensor, y: Tensor, dim: int) -> Tensor:
    require_tensors("trapezoid", x)
    if x.ndim == 1:
        if x._type.numel != y._type.shape[dim]:
            raise RuntimeError(f"trapezoid: expected one x for each sample of {y._type}, got {x._type}")
        x = ops.reshape(x, shape=ops.replace_at((1,) * y.ndim, dim, x._type.numel))
    return diff(with_rank(x, y.ndim), dim=dim)

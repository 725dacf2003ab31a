"""Functions that bring values to a common scale."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, cast

from aotgrad.frontend import dispatch, symbolic
from aotgrad.frontend.functions import elementwise, reductions
from aotgrad.frontend.functions.binding import F, function, require_tensors, rounded_once
from aotgrad.frontend.functions.conversion import clone, contiguous
from aotgrad.frontend.functions.creation import shape_from
from aotgrad.frontend.functions.promotion import converted, promoted
from aotgrad.frontend.modes import no_grad
from aotgrad.frontend.nn.functional.arguments import floats
from aotgrad.frontend.outputs import tensors_in
from aotgrad.frontend.tensor import Tensor
from aotgrad.ir import ops, sizes
from aotgrad.ir.types import broadcast_shapes
from aotgrad.runtime import dtypes


def _in_mixed_precision(norm: F) -> F:
    """Lets an input of 16-bit floats go with float32 parameters and statistics. The result has the input's dtype."""

    @functools.wraps(norm)
    def widened(input: Tensor, *args: Any, **kwargs: Any) -> Any:
        others = tensors_in((*args, *kwargs.values())) if floats(norm.__name__, input).dtype._is_half else ()
        if any(each.dtype is dtypes.float32 for each in others):
            return converted(norm(converted(input, dtypes.float32), *args, **kwargs), input.dtype)
        return norm(input, *args, **kwargs)

    return cast(F, widened)


def _moments(x: Tensor, dims: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
    """The mean, the deviations from it, and the biased variance."""
    mean = reductions.mean(x, dims, True)
    centered = x - mean
    return mean, centered, reductions.mean(centered * centered, dims, True)


def _standardized(x: Tensor, dims: Sequence[int], eps: float) -> Tensor:
    _, centered, variance = _moments(x, dims)
    return centered * ops.rsqrt(variance + eps)


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    x = x if weight is None else x * weight
    return contiguous(x if bias is None else x + bias)


def _last_dims(op: str, x: Tensor, normalized_shape: Sequence[int], *optional: Tensor | None) -> range:
    shape, affine = shape_from(op, [normalized_shape]), [each for each in optional if each is not None]
    require_tensors(op, *affine)
    if not shape or x._type.shape[-len(shape) :] != shape or any(each._type != (x.dtype, shape) for each in affine):
        given = ", ".join(str(each._type) for each in (x, *affine))
        raise RuntimeError(f"{op}: normalized_shape {list(shape)} does not fit {given}")
    return range(-len(shape), 0)


@_in_mixed_precision
@rounded_once
def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Gives the last dimensions mean 0 and variance 1, then scales and shifts."""
    dims = _last_dims("layer_norm", floats("layer_norm", input), normalized_shape, weight, bias)
    return _affine(_standardized(input, dims, eps), weight, bias)


@_in_mixed_precision
@rounded_once
def rms_norm(
    input: Tensor, normalized_shape: Sequence[int], weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    """Divides the last dimensions by their root mean square, then scales."""
    dims = _last_dims("rms_norm", floats("rms_norm", input), normalized_shape, weight)
    eps = float(input.dtype._limits.eps) if eps is None else eps
    result = input * ops.rsqrt(reductions.mean(input * input, dims, True) + eps)
    return result if weight is None else result * weight


def _per_channel(op: str, x: Tensor, *vectors: Tensor | None) -> list[Any]:
    """Each of `vectors` that is given, shaped to broadcast along dimension 1 of `x`."""
    if x.ndim < 2:
        raise RuntimeError(f"{op}: expected a batch and a channel dimension, got {x._type}")
    channels = x._type.shape[1]
    for each in (each for each in vectors if each is not None):
        require_tensors(op, each)
        if each._type != (x.dtype, (channels,)):
            raise RuntimeError(f"{op}: expected one number for each channel of {x._type}, got {each._type}")
    shape = (channels, *(1,) * (x.ndim - 2))
    return [None if each is None else ops.reshape(each, shape=shape) for each in vectors]


@_in_mixed_precision
@rounded_once
def group_norm(
    input: Tensor, num_groups: int, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    """Gives each group of an example's channels mean 0 and variance 1, then scales and shifts."""
    affine = _per_channel("group_norm", floats("group_norm", input), weight, bias)
    batch, channels, *rest = input.shape
    if num_groups < 1 or channels % num_groups:
        raise RuntimeError(f"group_norm: the channels of {input._type} cannot form {num_groups} groups")
    if input._type.numel == num_groups:
        raise ValueError(f"group_norm: expected more than one value for each group, got {input._type}")
    groups = input.reshape(batch, num_groups, channels // num_groups, *rest)
    return dispatch.as_own(_affine(_standardized(groups, range(2, groups.ndim), eps).reshape(input.shape), *affine))


@rounded_once
def _by_running_statistics(x: Tensor, mean: Tensor, variance: Tensor, eps: float, *affine: Tensor | None) -> Tensor:
    return _affine((x - mean.detach()) * ops.rsqrt(variance.detach() + eps), *affine)


@rounded_once
def _by_own_statistics(x: Tensor, dims: Sequence[int], eps: float, *affine: Tensor | None) -> tuple[Tensor, ...]:
    """The result, then the mean and the biased variance."""
    mean, centered, variance = _moments(x, dims)
    return _affine(centered * ops.rsqrt(variance + eps), *affine), mean.detach(), variance.detach()


def _track(running: Tensor | None, seen: Tensor, momentum: float | Tensor) -> None:
    if running is not None:
        with no_grad():
            running.copy_(running * (1 - momentum) + seen.flatten() * momentum)


def _unbiased(variance: Tensor, count: sizes.Size) -> Tensor:
    return variance * (symbolic.wrap(count) / symbolic.wrap(count - 1))  # type: ignore[operator]


@_in_mixed_precision
def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float | Tensor = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """In training this uses the batch's statistics, and moves the running ones towards them in place."""
    x = floats("batch_norm", input)
    if x._type.shape == (0,):
        return clone(x)
    mean, variance, *affine = _per_channel("batch_norm", x, running_mean, running_var, weight, bias)
    if eps < 0 or (training and eps == 0):
        raise ValueError(f"batch_norm: eps must be positive, or 0 outside training; got {eps}")
    if not training:
        if mean is None or variance is None:
            raise RuntimeError("batch_norm: running_mean and running_var are needed outside training")
        return _by_running_statistics(x, mean, variance, eps, *affine)
    if (mean is None) != (variance is None):
        raise ValueError("batch_norm: give both running_mean and running_var, or neither")
    dims = (0, *range(2, x.ndim))
    count = sizes.product(x._type.shape[dim] for dim in dims)
    if count == 0:
        return _affine(clone(x), *affine)
    symbolic.require_at_most(
        2, count, ValueError(f"batch_norm: training needs more than one value for each channel, got {x._type}")
    )
    result, mean, variance = _by_own_statistics(x, dims, eps, *affine)
    _track(running_mean, mean, momentum)
    _track(running_var, _unbiased(variance, count), momentum)
    return result


@_in_mixed_precision
def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Like `batch_norm`, with statistics for each example. The running ones follow their mean."""
    if not use_input_stats:
        return batch_norm(input, running_mean, running_var, weight, bias, False, momentum, eps)
    x = floats("instance_norm", input)
    _, _, *affine = _per_channel("instance_norm", x, running_mean, running_var, weight, bias)
    count = sizes.product(x._type.shape[2:])
    symbolic.require_at_most(2, count, ValueError(f"instance_norm: expected more than one position, got {x._type}"))
    result, means, variances = _by_own_statistics(x, range(2, x.ndim), eps, *affine)
    _track(running_mean, reductions.mean(means, 0), momentum)
    _track(running_var, _unbiased(reductions.mean(variances, 0), count), momentum)
    return result


@function
@rounded_once
def normalize(input: Tensor, p: float = 2.0, dim: int | Sequence[int] = 1, eps: float = 1e-12) -> Tensor:
    """Divides by the `p`-norm along `dim`, or by `eps` if that is larger."""
    require_tensors("normalize", input)
    return input / elementwise.clamp(reductions.norm(input, p, dim, True), min=eps)


@rounded_once
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between the vectors along `dim`."""
    require_tensors("cosine_similarity", x1, x2)
    if eps < 0:
        raise RuntimeError(f"cosine_similarity: eps must not be negative, got {eps}")
    shape = broadcast_shapes("cosine_similarity", (x1._type.shape, x2._type.shape))

    def direction(x: Tensor) -> Tensor:
        x = ops.expand(x, shape=shape)
        length = reductions.norm(x, 2, dim, True)
        # As in PyTorch, a length that is raised to eps keeps its gradient.
        return x / (length + ops.relu(eps - length.detach()))

    a, b = map(direction, promoted("cosine_similarity", x1, x2))
    return reductions.sum(a * b, dim)


@rounded_once
def pairwise_distance(x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False) -> Tensor:
    """The `p`-norm of x1 - x2 + eps along the last dimension."""
    require_tensors("pairwise_distance", x1, x2)
    return reductions.norm(x1 - x2 + eps, p, -1, keepdim)

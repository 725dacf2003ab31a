"""Losses."""

from __future__ import annotations

import math
import warnings
from typing import Any

import numpy as np

from aotgrad.frontend import symbolic
from aotgrad.frontend.functions import elementwise, reductions
from aotgrad.frontend.functions.binding import require_one_dtype, require_tensors, rounded_once
from aotgrad.frontend.functions.elementwise import checked, where
from aotgrad.frontend.functions.indexing import checked_positions
from aotgrad.frontend.functions.promotion import converted, promoted
from aotgrad.frontend.nn.functional.activations import log_probabilities
from aotgrad.frontend.nn.functional.arguments import floats, reject_old_reduction
from aotgrad.frontend.tensor import Tensor
from aotgrad.ir import ops
from aotgrad.runtime import dtypes
from aotgrad.runtime.dtypes import Kind

_LEAST_LOGARITHM = -100
_LEAST_VARIANCE = float(np.float32(1e-12))
_NOT_A_PROBABILITY = ops.Fault(RuntimeError, "binary_cross_entropy: inputs and targets must be between 0 and 1")
_NEGATIVE_VARIANCE = ops.Fault(ValueError, "gaussian_nll_loss: var has negative elements")


def reduced(op: str, losses: Tensor, reduction: str, total_weight: Tensor | None = None) -> Tensor:
    if reduction not in ("none", "sum", "mean"):
        raise ValueError(f"{op}: reduction must be 'none', 'sum' or 'mean', got {reduction!r}")
    if reduction == "mean":
        return reductions.mean(losses) if total_weight is None else reductions.sum(losses) / total_weight
    return losses if reduction == "none" else reductions.sum(losses)


def _averaged(op: str, losses: Tensor, reduction: str, weight: Tensor | None) -> Tensor:
    if weight is None:
        return reduced(op, losses, reduction)
    require_tensors(op, weight)
    if weight._type.shape != losses._type.shape:
        raise ValueError(f"{op}: the weight {weight._type} must have the shape of the losses {losses._type}")
    return reduced(op, losses * weight, reduction, reductions.sum(weight))


def _errors(op: str, input: Tensor, target: Tensor) -> Tensor:
    require_tensors(op, input, target)
    if input._type.shape != target._type.shape:
        warnings.warn(f"{op}: the input {input._type} and the target {target._type} are broadcast", stacklevel=4)
    x, y = promoted(op, input, target)
    return floats(op, x) - y


@rounded_once
def mse_loss(
    input: Tensor,
    target: Tensor,
    size_average: None = None,
    reduce: None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """The squared error."""
    reject_old_reduction("mse_loss", size_average, reduce)
    return _averaged("mse_loss", elementwise.square(_errors("mse_loss", input, target)), reduction, weight)


@rounded_once
def l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: None = None,
    reduce: None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """The absolute error."""
    reject_old_reduction("l1_loss", size_average, reduce)
    return _averaged("l1_loss", ops.abs(_errors("l1_loss", input, target)), reduction, weight)


def _huber(errors: Tensor, delta: float) -> Tensor:
    is_near = ops.abs(errors) < delta
    near = where(is_near, errors, 0)  # keeps an infinite error out of the gradient
    return where(is_near, near * near * 0.5, (ops.abs(errors) - delta / 2) * delta)


@rounded_once
def smooth_l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: None = None,
    reduce: None = None,
    reduction: str = "mean",
    beta: float = 1.0,
) -> Tensor:
    """The absolute error less beta / 2, rounded off to a parabola within `beta`."""
    reject_old_reduction("smooth_l1_loss", size_average, reduce)
    if beta < 0:
        raise RuntimeError(f"smooth_l1_loss: beta must not be negative, got {beta}")
    errors = _errors("smooth_l1_loss", input, target)
    return reduced("smooth_l1_loss", _huber(errors, beta) / beta if beta else ops.abs(errors), reduction)


@rounded_once
def huber_loss(
    input: Tensor, target: Tensor, reduction: str = "mean", delta: float = 1.0, weight: Tensor | None = None
) -> Tensor:
    """Half the squared error up to `delta`, and linear beyond."""
    if delta <= 0:
        raise RuntimeError(f"huber_loss: delta must be positive, got {delta}")
    losses = _huber(_errors("huber_loss", input, target), delta)
    # Unlike in mse_loss and l1_loss, PyTorch's mean divides by the count.
    return reduced("huber_loss", _averaged("huber_loss", losses, "none", weight), reduction)


@rounded_once
def kl_div(
    input: Tensor,
    target: Tensor,
    size_average: None = None,
    reduce: None = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:
    """`input` holds logarithms of probabilities."""
    reject_old_reduction("kl_div", size_average, reduce)
    x, y = promoted("kl_div", floats("kl_div", input), floats("kl_div", target))
    if reduction == "mean":
        warnings.warn("kl_div: 'mean' divides by all elements; 'batchmean' gives the divergence", stacklevel=3)
    losses = ops.exp(y) * (y - x) if log_target else y * ops.log(where(ops.eq(y, 0), 1, y)) - y * x
    if reduction == "batchmean":
        return reductions.sum(losses) / (x.shape[0] if x.ndim else 1)
    return reduced("kl_div", losses, reduction)


def _require_one_shape(op: str, input: Tensor, target: Tensor) -> None:
    if floats(op, input)._type.shape != floats(op, target)._type.shape:
        raise ValueError(f"{op}: the target {target._type} must have the shape of the input {input._type}")


def _weighted(op: str, values: Tensor, weight: Tensor | None) -> Tensor:
    if weight is None:
        return values
    require_tensors(op, weight)
    ops.expand.meta(op, weight._type, shape=values._type.shape)
    return converted(values * weight, values.dtype)


@rounded_once
def binary_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: None = None,
    reduce: None = None,
    reduction: str = "mean",
) -> Tensor:
    """Finite at 0 and 1, as in PyTorch: logarithms stop at -100, and the slope's denominator at 1e-12."""
    op = "binary_cross_entropy"
    reject_old_reduction(op, size_average, reduce)
    _require_one_shape(op, input, target)
    require_one_dtype(op, input, target)
    p = checked(input, (input >= 0) & (input <= 1) & (target >= 0) & (target <= 1), _NOT_A_PROBABILITY)
    fixed = p.detach()
    is_saturated = fixed * (1 - fixed) < _LEAST_VARIANCE
    inner = where(is_saturated, fixed, p)
    yes, no = (elementwise.clamp(each, min=_LEAST_LOGARITHM) for each in (ops.log(inner), ops.log1p(-inner)))
    # This is zero, and gives the saturated elements their slope.
    ramp = where(is_saturated, p - fixed, 0) * ((fixed - target.detach()) / _LEAST_VARIANCE)
    return reduced(op, _weighted(op, ramp - target * yes - (1 - target) * no, weight), reduction)


@rounded_once
def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: None = None,
    reduce: None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """`binary_cross_entropy` of sigmoid(input), without overflow."""
    op = "binary_cross_entropy_with_logits"
    reject_old_reduction(op, size_average, reduce)
    _require_one_shape(op, input, target)
    yes, no = log_probabilities(input)
    losses = converted((target - 1) * no - _weighted(op, target, pos_weight) * yes, target.dtype)
    return reduced(op, _weighted(op, losses, weight), reduction)


@rounded_once
def gaussian_nll_loss(
    input: Tensor,
    target: Tensor,
    var: Tensor | float,
    full: bool = False,
    eps: float = 1e-6,
    reduction: str = "mean",
) -> Tensor:
    """`var` may leave out the last dimension, or broadcast along one. Raised to `eps`, it keeps its gradient."""
    op, shape = "gaussian_nll_loss", floats("gaussian_nll_loss", input)._type.shape
    if not isinstance(var, Tensor):
        var = ops.expand(converted(var, input.dtype), shape=shape)
    if shape and var._type.shape == shape[:-1]:
        var = var.unsqueeze(-1)
    if var._type.shape not in (shape, *(ops.replace_at(shape, dim, 1) for dim in range(len(shape)))):
        raise ValueError(f"{op}: var {var._type} does not fit the input {input._type}")
    var = checked(var, ~(var < 0), _NEGATIVE_VARIANCE)
    var = where(var < eps, var - var.detach() + eps, var)
    losses = (ops.log(var) + elementwise.square(input - target) / var) * 0.5
    return reduced(op, losses + math.log(2 * math.pi) / 2 if full else losses, reduction)


@rounded_once
def poisson_nll_loss(
    input: Tensor,
    target: Tensor,
    log_input: bool = True,
    full: bool = False,
    size_average: None = None,
    eps: float = 1e-8,
    reduce: None = None,
    reduction: str = "mean",
) -> Tensor:
    """With `full`, it adds Stirling's approximation to log(target!)."""
    op = "poisson_nll_loss"
    reject_old_reduction(op, size_average, reduce)
    require_tensors(op, input, target)
    x, y = promoted(op, input, target, at_least=Kind.FLOAT)
    losses = ops.exp(x) - y * x if log_input else x - y * ops.log(x + eps)
    if full:
        n = where(y <= 1, 1, y)
        losses = losses + where(y <= 1, 0, n * ops.log(n) - n + ops.log(n * (2 * math.pi)) * 0.5)
    return reduced(op, losses, reduction)


def _class_weights(op: str, scores: Tensor, weight: Tensor | None) -> tuple[int, Tensor | None]:
    """The dimension of the classes, and `weight` shaped to broadcast along it."""
    if not scores.ndim:
        raise ValueError(f"{op}: expected scores with at least one dimension, got {scores._type}")
    dim = min(scores.ndim - 1, 1)
    if weight is None:
        return dim, None
    require_tensors(op, weight)
    if weight._type != (scores.dtype, (scores._type.shape[dim],)):
        raise RuntimeError(f"{op}: expected one weight for each class of {scores._type}, got {weight._type}")
    return dim, ops.reshape(weight, shape=ops.replace_at((1,) * scores.ndim, dim, scores._type.shape[dim]))


def _labelled_loss(
    op: str, scores: Tensor, target: Tensor, weight: Tensor | None, ignore_index: int, reduction: str, smoothing: float
) -> Tensor:
    dim, weights = _class_weights(op, scores, weight)
    shape, classes = scores._type.shape, scores._type.shape[dim]
    if not dim and target._type.shape == (1,):
        target = target.squeeze(0)
    if target._type.shape != shape[:dim] + shape[dim + 1 :]:
        error = ValueError if dim and target.ndim and target._type.shape[0] != shape[0] else RuntimeError
        raise error(f"{op}: the target {target._type} does not fit the scores {scores._type}")
    if target.dtype not in (dtypes.int64, dtypes.uint8):
        raise RuntimeError(f"{op}: class labels must be int64 or uint8, got {target._type}")
    target = converted(target, dtypes.int64)
    counts = ops.ne(target, ignore_index)
    fault = ops.Fault(IndexError, f"{op}: target {{}} is out of bounds for {classes} classes")
    labels = checked_positions(where(counts, target, 0), classes, fault).unsqueeze(dim)

    def picked(values: Tensor) -> Any:
        return ops.gather(ops.expand(values, shape=shape), labels, dim=dim).squeeze(dim)

    shares = counts.to(scores.dtype) if weights is None else where(counts, picked(weights), 0)
    losses = -picked(scores) * shares
    if smoothing:
        everything = reductions.sum(scores if weights is None else scores * weights, dim)
        losses = losses * (1 - smoothing) - everything * (smoothing / symbolic.wrap(classes))  # type: ignore[operator]
    return reduced(op, where(counts, losses, 0), reduction, reductions.sum(shares))


@rounded_once
def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: None = None,
    ignore_index: int = -100,
    reduce: None = None,
    reduction: str = "mean",
) -> Tensor:
    """Minus the log-probability that `input` gives each target class."""
    reject_old_reduction("nll_loss", size_average, reduce)
    require_tensors("nll_loss", target)
    return _labelled_loss("nll_loss", floats("nll_loss", input), target, weight, ignore_index, reduction, 0.0)


@rounded_once
def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: None = None,
    ignore_index: int = -100,
    reduce: None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """`target` holds a class for each example, or, with the shape of `input`, a probability for each class."""
    reject_old_reduction("cross_entropy", size_average, reduce)
    require_tensors("cross_entropy", target)
    if not 0 <= label_smoothing <= 1:
        raise RuntimeError(f"cross_entropy: label_smoothing must be between 0 and 1, got {label_smoothing}")
    dim, weights = _class_weights("cross_entropy", floats("cross_entropy", input), weight)
    scores = reductions.log_softmax(input, dim)
    if target._type.shape != input._type.shape:
        return _labelled_loss("cross_entropy", scores, target, weight, ignore_index, reduction, label_smoothing)
    if not target.is_floating_point() or ignore_index >= 0:
        raise RuntimeError(
            f"cross_entropy: class probabilities must be floats, without ignore_index; got {target._type}"
        )
    if label_smoothing:
        target = target * (1 - label_smoothing) + label_smoothing / input.shape[dim]
    return reduced(
        "cross_entropy", -reductions.sum(scores * (target if weights is None else target * weights), dim), reduction
    )

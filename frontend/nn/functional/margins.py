"""Losses that push examples apart by a margin."""

from __future__ import annotations

from aotgrad.frontend.functions import reductions
from aotgrad.frontend.functions.binding import require_tensors, rounded_once
from aotgrad.frontend.functions.elementwise import clamp, eq, minimum, ne, where
from aotgrad.frontend.functions.primitives import sqrt
from aotgrad.frontend.nn.functional.activations import log_probabilities
from aotgrad.frontend.nn.functional.arguments import floats, reject_old_reduction
from aotgrad.frontend.nn.functional.losses import reduced
from aotgrad.frontend.nn.functional.normalization import pairwise_distance
from aotgrad.frontend.tensor import Tensor
from aotgrad.ir import ops

_LEAST_SQUARED_LENGTH = 1e-12


def _require_one_rank(op: str, *tensors: Tensor) -> None:
    require_tensors(op, *tensors)
    if len({each.ndim for each in tensors}) > 1:
        raise RuntimeError(f"{op}: expected equally many dimensions, got {[str(each._type) for each in tensors]}")


@rounded_once
def margin_ranking_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: None = None,
    reduce: None = None,
    reduction: str = "mean",
) -> Tensor:
    """`target` is 1 where the first input should be the larger, and -1 elsewhere."""
    op = "margin_ranking_loss"
    reject_old_reduction(op, size_average, reduce)
    _require_one_rank(op, input1, input2, target)
    return reduced(op, clamp(-target * (input1 - input2) + float(margin), min=0), reduction)


@rounded_once
def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    size_average: None = None,
    reduce: None = None,
    reduction: str = "mean",
) -> Tensor:
    """max(distance to the positive - distance to the negative + margin, 0)."""
    op = "triplet_margin_loss"
    reject_old_reduction(op, size_average, reduce)
    if margin <= 0:
        raise ValueError(f"{op}: margin must be positive, got {margin}")
    _require_one_rank(op, anchor, positive, negative)
    far = pairwise_distance(anchor, negative, p, eps)
    if swap:
        far = minimum(far, pairwise_distance(positive, negative, p, eps))
    return reduced(op, clamp(margin + pairwise_distance(anchor, positive, p, eps) - far, min=0), reduction)


@rounded_once
def hinge_embedding_loss(
    input: Tensor,
    target: Tensor,
    margin: float = 1.0,
    size_average: None = None,
    reduce: None = None,
    reduction: str = "mean",
) -> Tensor:
    """`input` holds distances, and `target` is 1 for similar pairs and -1 for the others."""
    op = "hinge_embedding_loss"
    reject_old_reduction(op, size_average, reduce)
    require_tensors(op, input, target)
    losses = where(ne(target, 1), clamp(margin - input, min=0), 0) + where(ne(target, -1), input, 0)
    return reduced(op, losses, reduction)


@rounded_once
def cosine_embedding_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: None = None,
    reduce: None = None,
    reduction: str = "mean",
) -> Tensor:
    """1 - cosine where the target is 1, and max(cosine - margin, 0) where it is -1."""
    op = "cosine_embedding_loss"
    reject_old_reduction(op, size_average, reduce)
    _require_one_rank(op, input1, input2)
    require_tensors(op, target)
    if target.ndim > 1 or input1.ndim != target.ndim + 1:
        raise RuntimeError(f"{op}: expected a target for each vector of {input1._type}, got {target._type}")
    first, second = (reductions.sum(x * x, -1) + _LEAST_SQUARED_LENGTH for x in (input1, input2))
    cosine = reductions.sum(input1 * input2, -1) / sqrt(first * second)
    losses = where(eq(target, 1), 1 - cosine, where(eq(target, -1), clamp(cosine - margin, min=0), 0))
    return reduced(op, losses, reduction)


@rounded_once
def soft_margin_loss(
    input: Tensor, target: Tensor, size_average: None = None, reduce: None = None, reduction: str = "mean"
) -> Tensor:
    """log(1 + exp(-target * input))."""
    op = "soft_margin_loss"
    reject_old_reduction(op, size_average, reduce)
    require_tensors(op, target)
    ops.expand.meta(op, target._type, shape=floats(op, input)._type.shape)
    return reduced(op, -log_probabilities(input * target.to(input.dtype))[0], reduction)

"""Attention."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from aotgrad.frontend.control import scan
from aotgrad.frontend.functions import reductions, shapes
from aotgrad.frontend.functions.binding import require_tensors, rounded_once
from aotgrad.frontend.functions.creation import positions
from aotgrad.frontend.functions.elementwise import where
from aotgrad.frontend.functions.products import multiply
from aotgrad.frontend.modes import current
from aotgrad.frontend.nn.functional.arguments import floats
from aotgrad.frontend.nn.functional.dropout import dropout
from aotgrad.frontend.tensor import Tensor
from aotgrad.ir import ops
from aotgrad.runtime import dtypes

_OP = "scaled_dot_product_attention"
# Compiled attention with more scores than this for each head takes so many queries at a time.
_MOST_SCORES, _BLOCK_ROWS = 512 * 512, 192


def _shared_among(heads: int, x: Tensor) -> Tensor:
    """Each of the heads of `x`, repeated for its group of query heads."""
    *batch, own, length, width = x.shape
    if heads % own:
        raise RuntimeError(f"{_OP}: the heads of {x._type} do not divide the query's {heads}")
    return shapes.reshape(
        x.unsqueeze(-3).expand(*batch, own, heads // own, length, width), *batch, heads, length, width
    )


def softmax_or_zeros(scores: Tensor, dim: int) -> Tensor:
    """A row in which everything is masked gets zeros. That costs nothing for each element."""
    if scores._type.shape[dim] == 0:
        return reductions.softmax(scores, dim)
    peak = reductions.amax(scores.detach(), dim, True)
    is_empty = ops.eq(peak, -math.inf)
    weights = ops.exp(scores - where(is_empty, 0, peak))
    return weights * (1 / where(is_empty, 1, reductions.sum(weights, dim, True)))


def _masked_softmax(scores: Tensor, mask: Tensor) -> Tensor:
    require_tensors(_OP, mask)
    if mask.dtype not in (dtypes.bool, dtypes.float32, scores.dtype):
        raise RuntimeError(f"{_OP}: the mask must be bool, or fit the scores {scores._type}; got {mask._type}")
    ops.expand.meta(_OP, mask._type, shape=scores._type.shape)
    scores = where(mask, scores, -math.inf) if mask.dtype is dtypes.bool else scores + mask
    return softmax_or_zeros(scores, -1)


@rounded_once
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """A bool mask is true where a query may attend. A float mask is added to the scores."""
    for each in (query, key, value):
        if floats(_OP, each).ndim < 2 + enable_gqa:
            raise RuntimeError(f"{_OP}: expected at least {2 + enable_gqa} dimensions, got {each._type}")
    if is_causal and attn_mask is not None:
        raise RuntimeError(f"{_OP}: give either attn_mask or is_causal, not both")
    if not 0 <= dropout_p <= 1:
        raise RuntimeError(f"{_OP}: dropout_p must be between 0 and 1, got {dropout_p}")
    if enable_gqa:
        key, value = (_shared_among(query.shape[-3], each) for each in (key, value))
    scale = (query.shape[-1] or 1) ** -0.5 if scale is None else scale
    length, keys = query._type.shape[-2], key._type.shape[-2]

    def attend(queries: Tensor, rows: Tensor, mask: Tensor | None) -> Tensor:
        scores = multiply(_OP, queries, key.mT) * scale
        if is_causal:
            scores = where(positions(keys) <= rows, scores, -math.inf)
        weights = reductions.softmax(scores, -1) if mask is None else _masked_softmax(scores, mask)
        return multiply(_OP, dropout(weights, dropout_p), value)

    is_long = (
        isinstance(length, int) and isinstance(keys, int) and length > _BLOCK_ROWS and length * keys > _MOST_SCORES
    )
    # Blocks would draw other random numbers, and hand other tensors to saved-tensor hooks.
    if is_long and current.recorder and not dropout_p and not current.saving.stack:
        return _by_blocks(attend, query, positions(length).unsqueeze(1), attn_mask)
    return attend(query, positions(length).unsqueeze(1), attn_mask)


def _by_blocks(attend: Callable[..., Tensor], query: Tensor, rows: Tensor, mask: Tensor | None) -> Tensor:
    """A few queries at a time. Backward computes their scores again, so memory is linear in the length."""
    length = query.shape[-2]
    whole = length - length % _BLOCK_ROWS
    cut = [query, rows, mask] if isinstance(mask, Tensor) and mask.shape[-2:-1] == (length,) else [query, rows]

    def of(parts: Sequence[Tensor]) -> Tensor:
        return attend(*[*parts, mask][:3])

    blocks = [each[..., :whole, :].unflatten(-2, (-1, _BLOCK_ROWS)).movedim(-3, 0) for each in cut]
    result: Tensor = scan(lambda _, parts: (None, of(parts)), None, blocks)[1].movedim(0, -3).flatten(-3, -2)
    rest = [of([each[..., whole:, :] for each in cut])] if whole < length else []
    return shapes.cat([result, *rest], -2)

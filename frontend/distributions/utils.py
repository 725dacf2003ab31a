"""What the distributions share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar

from aotgrad.frontend import symbolic
from aotgrad.frontend.functions.creation import tensor
from aotgrad.frontend.functions.promotion import is_operand
from aotgrad.frontend.functions.rearranging import broadcast_tensors
from aotgrad.frontend.modes import current
from aotgrad.frontend.tensor import Size, Tensor
from aotgrad.ir import ops
from aotgrad.ir.types import broadcast_shapes
from aotgrad.runtime import dtypes

__all__ = ["broadcast_all", "logits_to_probs", "probs_to_logits"]

T = TypeVar("T")


def broadcast_all(*values: Any) -> tuple[Any, ...]:
    """Tensors of one shape. Numbers take the dtype and the device of the first tensor."""
    if not all(map(is_operand, values)):
        raise ValueError(f"expected tensors or numbers, got {', '.join(type(each).__name__ for each in values)}")
    like = next((each for each in values if isinstance(each, Tensor)), None)
    dtype, device = (dtypes.get_default_dtype(), None) if like is None else (like.dtype, like.device)
    return broadcast_tensors(*(x if isinstance(x, Tensor) else tensor(x, dtype=dtype, device=device) for x in values))


def probs_to_logits(probs: Any, is_binary: bool = False) -> Any:
    """Finite, also for probabilities of 0 and 1."""
    margin = float(probs.dtype._limits.eps)
    inside = probs.clamp(margin, 1 - margin)
    return inside.log() - (-inside).log1p() if is_binary else inside.log()


def logits_to_probs(logits: Any, is_binary: bool = False) -> Any:
    """`softmax` along the last dimension, or `sigmoid` if `is_binary`."""
    return logits.sigmoid() if is_binary else logits.softmax(-1)


def common_shape(op: str, *shapes: Sequence[Any]) -> Size:
    return Size(map(symbolic.wrap, broadcast_shapes(op, [tuple(map(symbolic.unwrap, each)) for each in shapes])))


def sum_last(x: Any, count: int) -> Any:
    return x.sum(tuple(range(-count, 0))) if count else x


def require_all(verdicts: Any, message: str) -> None:
    """Raise ValueError unless all are true, without reading a value."""
    ok = verdicts.all()
    ops.check(ok.long(), ok, fault=ops.Fault(ValueError, message))


def only_one(op: str, **given: Any) -> str:
    """The name of the one argument that is not None."""
    names = [name for name, value in given.items() if value is not None]
    if len(names) != 1:
        raise ValueError(f"{op}: give exactly one of {', '.join(given)}")
    return names[0]


def guarded(state: T, label: str) -> T:
    """Capture does not look into our modules, so it has to be told of what a user can change there."""
    if current.recorder is not None:
        current.recorder.reach.visit(current.recorder.script.constant(state), state, label)
    return state

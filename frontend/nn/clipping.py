"""Gradient clipping. It branches on no value, so it can be part of a compiled step.

`foreach` chooses between two implementations in PyTorch, with one result. Here there is only one.
"""

from __future__ import annotations

from collections.abc import Iterable

from aotgrad.frontend.functions import creation, elementwise, reductions, shapes
from aotgrad.frontend.modes import no_grad
from aotgrad.frontend.tensor import Tensor

Tensors = Tensor | Iterable[Tensor]


def _listed(tensors: Tensors) -> list[Tensor]:
    return [tensors] if isinstance(tensors, Tensor) else list(tensors)


def _gradients(parameters: Tensors) -> list[Tensor]:
    return [each.grad for each in _listed(parameters) if each.grad is not None]


def get_total_norm(
    tensors: Tensors, norm_type: float | str = 2.0, error_if_nonfinite: bool = False, foreach: bool | None = None
) -> Tensor:
    """The norm of all their elements together. `error_if_nonfinite` has to read it."""
    listed, order = _listed(tensors), float(norm_type)
    if not listed:
        return creation.tensor(0.0)
    with no_grad():
        total = reductions.norm(shapes.stack([reductions.norm(each, order) for each in listed]), order)
    if error_if_nonfinite and not elementwise.isfinite(total):
        raise RuntimeError(f"the joint norm of order {order} is not finite")
    return total


def clip_grads_with_norm_(
    parameters: Tensors, max_norm: float, total_norm: Tensor, foreach: bool | None = None
) -> None:
    """Scales each `.grad` down by max_norm / total_norm, if that is below 1."""
    with no_grad():
        factor = elementwise.clamp(max_norm / (total_norm + 1e-6), max=1.0)
        for each in _gradients(parameters):
            each.mul_(factor)


def clip_grad_norm_(
    parameters: Tensors,
    max_norm: float,
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scale the gradients so that their joint norm is at most `max_norm`, and return the norm that they had."""
    listed = _listed(parameters)
    total = get_total_norm(_gradients(listed), norm_type, error_if_nonfinite)
    clip_grads_with_norm_(listed, max_norm, total)
    return total


def clip_grad_value_(parameters: Tensors, clip_value: float, foreach: bool | None = None) -> None:
    """Clamps each `.grad` to within `clip_value` of zero."""
    with no_grad():
        for each in _gradients(parameters):
            each.clamp_(-clip_value, clip_value)

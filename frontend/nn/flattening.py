"""Parameters as one vector, and back."""

from __future__ import annotations

from collections.abc import Iterable

from aotgrad.frontend.functions import shapes
from aotgrad.frontend.functions.binding import require_tensors
from aotgrad.frontend.tensor import Tensor


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """All their elements in one vector."""
    return shapes.cat([each.reshape(-1) for each in parameters])


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """Afterwards the parameters lie in the memory of `vec`."""
    require_tensors("vector_to_parameters", vec)
    start = 0
    for each in parameters:
        each.data = vec[start : start + each.numel()].view_as(each).data
        start += each.numel()

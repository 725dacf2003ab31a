"""Dropout, of elements or of whole channels."""

from __future__ import annotations

from aotgrad.frontend.functions import random
from aotgrad.frontend.functions.binding import require_tensors
from aotgrad.frontend.functions.promotion import converted
from aotgrad.frontend.nn.functional.activations import activate
from aotgrad.frontend.nn.functional.arguments import floats
from aotgrad.frontend.tensor import Tensor
from aotgrad.runtime import dtypes


def _dropped(op: str, x: Tensor, p: float, training: bool, inplace: bool, own_dims: int | None = None) -> Tensor:
    """One draw is shared along all but the first `own_dims` dimensions."""
    if not 0 <= p <= 1:
        raise ValueError(f"{op}: p must be between 0 and 1, got {p}")
    if not training or p == 0:
        return x
    if own_dims is None:
        draws = random.rand_like(floats(op, x), dtype=dtypes.float32)
    else:
        draws = random.rand(*x.shape[:own_dims], *(1,) * (x.ndim - own_dims), dtype=dtypes.float32, device=x.device)
    return activate(op, x, inplace, lambda x: x * (converted(draws >= p, x.dtype) * (0 if p == 1 else 1 / (1 - p))))


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """In training, zeroes each element with the probability `p`, and scales the rest by 1 / (1 - p)."""
    require_tensors("dropout", input)
    return _dropped("dropout", input, p, training, inplace)


def dropout1d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Drops whole channels, as do the next two."""
    require_tensors("dropout1d", input)
    if input.ndim not in (2, 3):
        raise RuntimeError(f"dropout1d: expected 2 or 3 dimensions, got {input._type}")
    return _dropped("dropout1d", input, p, training, inplace, input.ndim - 1)


def dropout2d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """As in PyTorch, the first dimension is always a batch."""
    require_tensors("dropout2d", input)
    if input.ndim < 2:
        raise RuntimeError(f"dropout2d: expected a batch and a channel dimension, got {input._type}")
    return _dropped("dropout2d", input, p, training, inplace, 2)


def dropout3d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`dropout` of whole channels of volumes."""
    require_tensors("dropout3d", input)
    if not input.ndim:
        raise RuntimeError(f"dropout3d: expected a channel dimension, got {input._type}")
    return _dropped("dropout3d", input, p, training, inplace, 2 if input.ndim == 5 else 1)

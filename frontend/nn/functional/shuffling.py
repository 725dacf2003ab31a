"""Trading channels for resolution."""

from __future__ import annotations

from aotgrad.frontend import dispatch
from aotgrad.frontend.functions.binding import require_tensors
from aotgrad.frontend.functions.rearranging import movedim, unflatten
from aotgrad.frontend.tensor import Tensor


def _require_images(op: str, x: Tensor, factor: int) -> None:
    require_tensors(op, x)
    if x.ndim < 3 or factor < 1:
        raise RuntimeError(f"{op}: expected channels, height, width and a positive factor, got {x._type} and {factor}")


def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """(..., c r r, h, w) becomes (..., c, h r, w r)."""
    _require_images("pixel_shuffle", input, r := upscale_factor)
    if input.shape[-3] % (r * r):
        raise RuntimeError(f"pixel_shuffle: the channels of {input._type} are not a multiple of {r * r}")
    blocks = movedim(unflatten(input, -3, (input.shape[-3] // (r * r), r, r)), (-4, -3), (-3, -1))
    return dispatch.as_own(dispatch.contiguous_copy(blocks).flatten(-4, -3).flatten(-2))


def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """(..., c, h r, w r) becomes (..., c r r, h, w)."""
    _require_images("pixel_unshuffle", input, r := downscale_factor)
    *outer, height, width = input.shape
    if height % r or width % r:
        raise RuntimeError(f"pixel_unshuffle: the height and width of {input._type} are not multiples of {r}")
    blocks = movedim(input.reshape(*outer, height // r, r, width // r, r), (-3, -1), (-4, -3))
    return dispatch.as_own(dispatch.contiguous_copy(blocks).flatten(-5, -3))

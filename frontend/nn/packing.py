"""Several tensors as one, and back: parameters as a vector, and sequences as a padded batch."""

from __future__ import annotations

from collections.abc import Iterable

from aotgrad.frontend.functions import shapes
from aotgrad.frontend.functions.binding import require_tensors
from aotgrad.frontend.nn.functional.padding import pad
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


def pad_sequence(
    sequences: Iterable[Tensor], batch_first: bool = False, padding_value: float = 0.0, padding_side: str = "right"
) -> Tensor:
    """Stack tensors that differ in their first size."""
    listed = list(sequences)
    require_tensors("pad_sequence", *listed)
    if not listed:
        raise RuntimeError("pad_sequence: expected at least one sequence")
    if padding_side not in ("left", "right"):
        raise RuntimeError(f"pad_sequence: padding_side must be 'left' or 'right', got {padding_side!r}")
    longest = max(each.shape[0] for each in listed)

    def padded(sequence: Tensor) -> Tensor:
        missing = longest - sequence.shape[0]
        ends = (missing, 0) if padding_side == "left" else (0, missing)
        return pad(sequence.to(listed[0].dtype), (0, 0) * (sequence.ndim - 1) + ends, value=padding_value)

    return shapes.stack([padded(each) for each in listed], 0 if batch_first else 1)


def unpad_sequence(padded_sequences: Tensor, lengths: Iterable[int], batch_first: bool = False) -> list[Tensor]:
    """The inverse of `pad_sequence`."""
    rows = padded_sequences.unbind(0 if batch_first else 1)
    return [row[: int(length)].clone() for row, length in zip(rows, lengths, strict=True)]

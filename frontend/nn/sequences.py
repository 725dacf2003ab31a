"""Sequences of different lengths, padded or packed. Packing reads the lengths, so compiled callers are re-run."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from aotgrad.frontend.functions import creation, shapes
from aotgrad.frontend.functions.binding import require_tensors
from aotgrad.frontend.nn.functional.padding import pad
from aotgrad.frontend.tensor import Tensor
from aotgrad.runtime import dtypes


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


class PackedSequence(NamedTuple):
    """The first step of every sequence, longest first, then the second step of those that have one, and so on."""

    data: Tensor
    batch_sizes: Tensor
    sorted_indices: Tensor | None = None
    unsorted_indices: Tensor | None = None

    def to(self, *args: Any, **kwargs: Any) -> PackedSequence:
        """`Tensor.to`, for its data."""
        return self._replace(data=self.data.to(*args, **kwargs))


def _places(packed: PackedSequence) -> tuple[Tensor, Tensor]:
    """For each row of the data, its step, and its sequence in the caller's order."""
    counts = packed.batch_sizes
    steps, ranks = (creation.arange(counts[0]) < counts.unsqueeze(1)).nonzero(as_tuple=True)
    return steps, ranks if packed.sorted_indices is None else packed.sorted_indices[ranks]


def padded_with_mask(packed: PackedSequence, value: float = 0.0, length: int | None = None) -> tuple[Tensor, Tensor]:
    """With the steps first. The mask says which exist, and has a last dimension of 1."""
    places, data = _places(packed), packed.data
    shape = (len(packed.batch_sizes) if length is None else length, int(packed.batch_sizes[0]))
    mask = creation.zeros(*shape, 1, dtype=dtypes.bool).index_put(places, creation.tensor(True))
    return data.new_full((*shape, *data.shape[1:]), value).index_put(places, data), mask.to(data.device)


def repacked(padded: Tensor, like: PackedSequence) -> PackedSequence:
    return like._replace(data=padded[_places(like)])


def pack_padded_sequence(
    input: Tensor, lengths: Tensor | Sequence[int], batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    """A `PackedSequence` from a padded batch and its lengths."""
    padded, counts = input.transpose(0, 1) if batch_first else input, creation.as_tensor(lengths, dtypes.int64)
    if counts.shape != padded.shape[1:2] or not len(counts) or counts.min() < 1 or counts.max() > len(padded):
        raise RuntimeError(f"pack_padded_sequence: the lengths {counts.tolist()} do not fit {input._type}")
    if enforce_sorted and (counts[1:] > counts[:-1]).any():
        raise RuntimeError("pack_padded_sequence: the lengths must be in decreasing order; pass enforce_sorted=False")
    order = None if enforce_sorted else counts.argsort(descending=True, stable=True)
    batch_sizes = (creation.arange(counts.max()).unsqueeze(1) < counts).sum(1)
    return repacked(padded, PackedSequence(padded, batch_sizes, order, None if order is None else order.argsort()))


def pad_packed_sequence(
    sequence: PackedSequence, batch_first: bool = False, padding_value: float = 0.0, total_length: int | None = None
) -> tuple[Tensor, Tensor]:
    """The padded batch, and the lengths."""
    if total_length is not None and total_length < len(sequence.batch_sizes):
        raise ValueError(f"pad_packed_sequence: total_length={total_length} is less than the longest sequence")
    padded, mask = padded_with_mask(sequence, padding_value, total_length)
    return padded.transpose(0, 1) if batch_first else padded, mask.sum((0, 2)).to(sequence.batch_sizes.device)


def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    """A `PackedSequence` from a list of sequences."""
    return pack_padded_sequence(pad_sequence(sequences), list(map(len, sequences)), enforce_sorted=enforce_sorted)

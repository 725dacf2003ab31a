"""Gradients that only some steps of a loop get.

Eager mode never visits what no gradient reaches. A body's backward is the same for every step, and zeros cannot stand
for no gradient: times an infinite derivative, they are NaN. So a flag goes along, and selects where paths meet.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from functools import reduce
from typing import NamedTuple

from aotgrad.frontend.autograd import tape
from aotgrad.frontend.autograd.saved import SavedTensor
from aotgrad.frontend.autograd.tape import Answers, Edges, edge_of
from aotgrad.frontend.tensor import Tensor
from aotgrad.ir import ops
from aotgrad.ir.autodiff import Unreached
from aotgrad.runtime import dtypes


class Flagged(NamedTuple):
    value: Tensor
    exists: Tensor | None = None
    """Whether there is a gradient this time. None means always."""
    is_zero_otherwise: bool = False
    rows: Tensor | None = None
    """Which rows exist, if a loop has stacked them. The others are zero."""

    def or_zeros(self) -> Tensor:
        if self.exists is None or self.is_zero_otherwise:
            return self.value
        selected = ops.where(self.exists, self.value, 0)
        return Selected(self.value, self.exists)._standing_for(selected, 0) if selected.requires_grad else selected

    def flag(self) -> Tensor:
        return flag_beside(self.value, True) if self.exists is None else self.exists

    def plus(self, other: Flagged) -> Flagged:
        if self.exists is not other.exists:
            return zero_unless(any_exists((self, other)), ops.add(self.or_zeros(), other.or_zeros()))
        rows = None if self.rows is None or other.rows is None else ops.bitwise_or(self.rows, other.rows)
        is_zero = self.is_zero_otherwise and other.is_zero_otherwise
        return Flagged(ops.add(self.value, other.value), self.exists, is_zero, rows)


FlaggedAnswers = Sequence[Flagged | Unreached | None]


def zero_unless(exists: Tensor | None, value: Tensor, rows: Tensor | None = None) -> Flagged:
    """For a `value` that needs no more selecting."""
    return Flagged(value, exists, is_zero_otherwise=True, rows=rows)


def flag_beside(tensor: Tensor, value: bool) -> Tensor:
    flag: Tensor = tensor._apply(ops.full, (), {"value": value, "dtype": dtypes.bool, "shape": ()})
    return flag


def any_exists(grads: Collection[Flagged]) -> Tensor | None:
    if not grads or any(each.exists is None for each in grads):
        return None
    return reduce(ops.bitwise_or, {id(each.exists): each.flag() for each in grads}.values())


class FlaggedNode(tape.Node):
    """A node that can tell which of its edges each gradient reaches, and in which runs."""

    __slots__ = ()

    def _flagged_backward(self, grads: Mapping[int, Flagged], wanted: Edges) -> FlaggedAnswers:
        """There is at least one gradient."""
        raise NotImplementedError

    def _run_flagged(self, grads: Mapping[int, Flagged], wanted: Edges, release: bool) -> FlaggedAnswers:
        """`_run`, for when it has no hooks."""
        self._name_origin()
        answers = self._flagged_backward(grads, wanted)
        if release:
            self._free_saved()
        return answers

    def _backward(self, grads: Mapping[int, Tensor], wanted: Edges, release: bool) -> Answers:
        if not grads:
            return [None] * len(wanted)
        found = self._flagged_backward({nr: Flagged(grad) for nr, grad in grads.items()}, wanted)
        return [each.or_zeros() if isinstance(each, Flagged) else each for each in found]


class Selected(FlaggedNode):
    """The history of `or_zeros`. Where a gradient does not exist, neither does its own."""

    __slots__ = ()

    def __init__(self, value: Tensor, exists: Tensor) -> None:
        super().__init__([edge_of(value)], (value._type,))
        self._saved = [SavedTensor(exists._here())]

    def _flagged_backward(self, grads: Mapping[int, Flagged], wanted: Edges) -> FlaggedAnswers:
        (existed,), (value, exists, *_) = self._unpacked(), grads[0]
        assert existed is not None
        return [Flagged(value, existed if exists is None else ops.bitwise_and(existed, exists))]

"""Gradients that only some runs of a body get.

Eager mode never visits what no gradient reaches. A body's backward is the same for every run, and zeros would not do in
place of a gradient: times an infinite derivative, they are NaN. So a flag goes along, and selects where paths meet.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

from aotgrad.frontend.autograd import tape
from aotgrad.frontend.autograd.saved import SavedTensor
from aotgrad.frontend.autograd.tape import Answers, Edges, edge_of
from aotgrad.frontend.modes import current
from aotgrad.frontend.tensor import Tensor
from aotgrad.ir import ops
from aotgrad.ir.autodiff import UNREACHED, ReverseWalk, Step
from aotgrad.runtime import dtypes


class Flagged(NamedTuple):
    value: Tensor
    exists: Tensor | None = None
    """Whether this run has the gradient. None means that all have."""
    is_zero_otherwise: bool = False

    def or_zeros(self) -> Tensor:
        if self.exists is None or self.is_zero_otherwise:
            return self.value
        selected = ops.where(self.exists, self.value, 0)
        return Selected(self.value, self.exists)._standing_for(selected, 0) if selected.requires_grad else selected

    def flag(self) -> Tensor:
        return flag_beside(self.value, True) if self.exists is None else self.exists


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

    def _flagged_backward(self, grads: Mapping[int, Flagged], wanted: Edges) -> Sequence[Flagged | None]:
        """There is at least one gradient. None is for an edge that no run reaches."""
        raise NotImplementedError

    def _backward(self, grads: Mapping[int, Tensor], wanted: Edges, release: bool) -> Answers:
        if not grads:
            return [None] * len(wanted)
        found = self._flagged_backward({nr: Flagged(grad) for nr, grad in grads.items()}, wanted)
        return [UNREACHED if each is None else each.or_zeros() for each in found]


class Selected(FlaggedNode):
    """The history of `or_zeros`. Where a gradient does not exist, neither does its own."""

    __slots__ = ()

    def __init__(self, value: Tensor, exists: Tensor) -> None:
        super().__init__([edge_of(value)], (value._type,))
        self._saved = [SavedTensor(exists)]

    def _flagged_backward(self, grads: Mapping[int, Flagged], wanted: Edges) -> Sequence[Flagged | None]:
        (existed,), (value, exists, _) = self._unpacked(), grads[0]
        assert existed is not None
        return [Flagged(value, existed if exists is None else ops.bitwise_and(existed, exists))]


class FlaggedWalk(ReverseWalk[Any]):
    """Its gradients are `Flagged`."""

    def _sum(self, a: Flagged, b: Flagged) -> Flagged:
        if a.exists is b.exists:
            return Flagged(ops.add(a.value, b.value), a.exists, a.is_zero_otherwise and b.is_zero_otherwise)
        return Flagged(ops.add(a.or_zeros(), b.or_zeros()), any_exists((a, b)), True)

    def _hand_over(self, step: Step[Tensor], grads: dict[int, Flagged]) -> None:
        values = {nr: grad.value for nr, grad in grads.items()}
        step._receive(values)
        grads.update({nr: Flagged(x, grads[nr].exists) for nr, x in values.items() if x is not grads[nr].value})

    def _answers(self, step: Step[Tensor], grads: dict[int, Flagged], wanted: Edges, release: bool) -> Sequence[Any]:
        if grads and isinstance(step, FlaggedNode) and step._hooks is None:
            assert current.recorder is not None
            current.recorder.differentiating = step._origin
            return [each or UNREACHED for each in step._flagged_backward(grads, wanted)]
        exists = any_exists(grads.values())
        values = {nr: grad.value if grad.exists is exists else grad.or_zeros() for nr, grad in grads.items()}
        return [
            Flagged(each, exists) if isinstance(each, Tensor) else each for each in step._run(values, wanted, release)
        ]

"""The reverse walk over a tape, on which some gradients may be `Flagged`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from aotgrad.frontend.autograd import tape
from aotgrad.frontend.autograd.absence import Flagged, FlaggedNode, any_exists
from aotgrad.frontend.modes import process
from aotgrad.frontend.tensor import Tensor
from aotgrad.ir import ops
from aotgrad.ir.autodiff import ReverseWalk, Step

Gradient = Tensor | Flagged


def flagged(grad: Gradient) -> Flagged:
    return grad if isinstance(grad, Flagged) else Flagged(grad)


def _plain_if_sure(grad: Flagged) -> Gradient:
    return grad.value if grad.exists is None and grad.rows is None else grad


def _with_flag(grad: Tensor, exists: Tensor | None) -> Gradient:
    """The flag follows a gradient to another device."""
    if exists is None:
        return grad
    is_elsewhere = exists.is_cuda and grad._device not in (None, exists.device)
    return Flagged(grad, exists.to(grad.device) if is_elsewhere else exists)


def _is_unobserved(step: Step[Tensor]) -> bool:
    """Whether nothing sees its gradients but our own arithmetic, so that one that does not exist may hold anything."""
    return isinstance(step, tape.OpNode | FlaggedNode) and step._hooks is None and not process.detects_anomalies


class TapeWalk(ReverseWalk[Any]):
    """Until a flag turns up, it does nothing that `ReverseWalk` does not."""

    def __init__(self, seeds: Sequence[tuple[tape.Edge, Gradient | None]], *rest: Any, **named: Any) -> None:
        super().__init__(seeds, *rest, **named)
        self._has_flags = any(isinstance(grad, Flagged) for _, grad in seeds)

    def gradients(self, release: bool) -> dict[tape.Edge, Tensor | None]:
        found = self.run(release)
        return {edge: x.or_zeros() if isinstance(x, Flagged) else x for edge, x in found.items()}

    def _sum(self, a: Any, b: Any) -> Gradient:
        return _plain_if_sure(flagged(a).plus(flagged(b))) if self._has_flags else ops.add(a, b)

    def _hand_over(self, step: Step[Tensor], grads: dict[int, Any]) -> None:
        if not self._has_flags:
            step._receive(grads)
        elif not _is_unobserved(step):
            given = {nr: flagged(grad) for nr, grad in grads.items()}
            values = {nr: grad.or_zeros() for nr, grad in given.items()}
            seen = dict(values)
            step._receive(seen)
            for nr, grad in given.items():
                grads[nr] = _plain_if_sure(Flagged(seen[nr], grad.exists, seen[nr] is values[nr]))

    def _answers(self, step: Step[Tensor], grads: dict[int, Any], wanted: tape.Edges, release: bool) -> Sequence[Any]:
        if isinstance(step, FlaggedNode) and grads and _is_unobserved(step):
            self._has_flags = True
            answers = step._run_flagged({nr: flagged(grad) for nr, grad in grads.items()}, wanted, release)
            return [_plain_if_sure(each) if isinstance(each, Flagged) else each for each in answers]
        if not self._has_flags:
            return step._run(grads, wanted, release)
        given = {nr: flagged(grad) for nr, grad in grads.items()}
        exists = any_exists(given.values())
        values = {nr: grad.value if grad.exists is exists else grad.or_zeros() for nr, grad in given.items()}
        results = step._run(values, wanted, release)
        return [_with_flag(each, exists) if isinstance(each, Tensor) else each for each in results]

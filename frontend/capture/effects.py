"""What a replay calls at run time, for the effects that take more than an assignment."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from aotgrad.frontend.autograd.tape import hooks_of_leaf
from aotgrad.frontend.capture.script import Replay
from aotgrad.frontend.memory import open_stretches
from aotgrad.frontend.rerun import stretch
from aotgrad.frontend.tensor import Tensor, ViewOf
from aotgrad.ir import ops
from aotgrad.runtime.locks import UPDATING


def taking_turns(replay: Replay) -> Replay:
    """Programs run without the GIL. Two at once would lose a gradient, or draw the same numbers."""

    def in_turn(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        with UPDATING:
            if open_stretches:
                stretch.flush_all()
            return replay(args, kwargs)

    return in_turn


class ViewModel(NamedTuple):
    steps: tuple[ops.ViewStep, ...]
    missed_writes: int
    restriction: str | None
    shares_tangent: bool
    is_severed: bool


def make_view(tensor: Tensor, source: Tensor, model: ViewModel) -> None:
    assert tensor._counter is not None
    origin, version = source._view or ViewOf(source, (), 0, None), tensor._counter.value - model.missed_writes
    restriction, shares_tangent = (
        model.restriction or origin.restriction,
        model.shares_tangent and origin.shares_tangent,
    )
    tensor._view = ViewOf(origin.base, origin.steps + model.steps, version, restriction, shares_tangent)
    tensor._view.is_severed = model.is_severed


def set_history(tensor: Tensor, edge: Any, requires_grad: bool) -> None:
    model = tensor.detach()
    model._requires_grad, (model._node, model._output_nr) = requires_grad, edge or (None, 0)
    tensor._adopt_history(model)


def add_hooks(owner: Any, added: Sequence[tuple[dict[int, Any], int]]) -> None:
    hooks = hooks_of_leaf(owner) if isinstance(owner, Tensor) else owner[0]._hooks_of(owner[1])
    hooks.transforms.extend(*added[0])
    hooks.after_accumulation.extend(*added[1])

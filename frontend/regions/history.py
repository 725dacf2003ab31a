"""A body's tape, as one node on the tape around it.

Its backward walks the body's tape once, in the body's scope, and that walk is again a body. So derivatives of any order
honour `detach`, hooks and custom functions, and no graph needs derivative rules.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from aotgrad.frontend.autograd import tangents, tape
from aotgrad.frontend.autograd.absence import Flagged, FlaggedNode
from aotgrad.frontend.autograd.saved import SavedTensor
from aotgrad.frontend.autograd.tape import Edge, edge_of
from aotgrad.frontend.autograd.walk import TapeWalk, flagged
from aotgrad.frontend.capture.pieces import python_state_of
from aotgrad.frontend.memory import Window
from aotgrad.frontend.modes import current, process, using
from aotgrad.frontend.regions.body import Body
from aotgrad.frontend.regions.region import Port, Scope, Surroundings
from aotgrad.frontend.tensor import Tensor
from aotgrad.ir import ops
from aotgrad.ir.graph import Node, needed_for
from aotgrad.ir.op import constant


class History:
    """The part of a scope's tape that leads back from `results`."""

    def __init__(self, scope: Scope, results: Iterable[Port]) -> None:
        self.edges = dict.fromkeys(each.edge for each in results if each.edge)
        self.exits: list[Edge] = []
        """The edges that leave the scope."""
        steps: dict[tape.Node, None] = {}
        waiting = list(self.edges)
        while waiting:
            edge = waiting.pop()
            step = edge[0]
            assert isinstance(step, tape.Node)
            if step._scope is not scope:
                self.exits.append(edge)
            elif step not in steps:
                steps[step] = None
                fresh = dict.fromkeys(each for each in step._edges if each and each not in self.edges)
                self.edges.update(fresh)
                waiting += fresh
        saved = [each for step in steps for each in step._saved or () if each is not None]
        self.calls_python = any(map(_calls_python, steps)) or any(each.hooks is not None for each in saved)
        """Whether backward depends on more than this tape, and so could read any value."""
        self.counters = {each.counter for each in saved}
        held = (tensor for each in saved for tensor in (each.tensor, each._tangent) if tensor is not None)
        self._needed = needed_for(x._data.cell.value for x in held if type(x._data) is Window)  # a leftover has data

    def needs(self, node: Node) -> bool:
        return self.calls_python or node in self._needed


def _calls_python(step: tape.Node) -> bool:
    return python_state_of(step, ()) is not None or (isinstance(step, BodyBackward) and step._calls_python)


def snapshot(tensor: Tensor) -> Tensor:
    """Its value, safe from later writes. Compiled code does not pay for the copy."""
    with using(grad=False, forward_grad=False):
        return ops.copy(tensor)


@contextmanager
def saving_hooks(*, apply: bool) -> Iterator[None]:
    """They apply either to what a body saves, or to what its node does, and never to both."""
    outer = current.saving
    current.saving = outer if apply else outer._replace(stack=())
    try:
        yield
    finally:
        current.saving = outer


class BodyBackward(FlaggedNode):
    """Its edges are those of the arguments that went into the body's slots, and then the body's exits."""

    __slots__ = ("_body", "_calls_python", "_dual_level")

    def __init__(
        self,
        surroundings: Surroundings,
        history: History,
        entering: Sequence[tuple[Port, Tensor]],
        results: Sequence[Port],
        outputs: Sequence[Tensor],
    ) -> None:
        leaving = [surroundings.edges.get(edge, edge) for edge in history.exits]
        super().__init__([slot.edge and edge_of(x) for slot, x in entering] + leaving, [x._type for x in outputs])
        values = {node: x for node, x in surroundings.values.items() if history.needs(node)}
        self._body = Body(surroundings.scope, [slot for slot, _ in entering], list(values), results, history.exits)
        self._calls_python, self._dual_level = history.calls_python, process.dual_level
        self._is_native |= surroundings.is_native
        # Only a write to what the body saved itself is an error. Other values are kept to compute those again.
        watched = {node for node, counter in surroundings.counters.items() if counter in history.counters}
        self._save([(x.detach() if node in watched else snapshot(x), None, None) for node, x in values.items()])

    def name(self) -> str:
        return f"{self._body.scope.name.title().replace('_', '')}Backward"

    def _hides_state(self) -> bool:
        return self._calls_python or (self._dual_level is not None and self._dual_level is process.dual_level)

    def _save(self, items: Sequence[tuple[Tensor, Edge | None, int | None]]) -> None:
        self._saved = [*(self._saved or ()), *(SavedTensor(*each) for each in items)]

    def _restored(self) -> tuple[Surroundings, list[Tensor]]:
        """And whatever else was saved."""
        body, saved = self._body, [each for each in self._unpacked() if each is not None]
        edges = dict(zip(body.exits, self._edges[len(body.slots) :], strict=True))
        values = dict(zip(body.constants, saved, strict=False))
        return Surroundings(body.scope, values, edges), saved[len(values) :]

    def _walk(
        self, seeds: Iterable[tuple[Edge | None, Flagged]], ends: Sequence[Edge | None]
    ) -> dict[int, Flagged | None]:
        """The `ends` that are reached, by position, with any gradient. A region of the scope has to be recording."""
        started = [(edge, grad) for edge, grad in seeds if edge is not None]
        found = TapeWalk(started, set(filter(None, ends)), barriers=set(self._body.exits)).run(release=False)
        reached = {at: found[edge] for at, edge in enumerate(ends) if edge in found}
        return {at: None if grad is None else flagged(grad) for at, grad in reached.items()}

    def _adopt(self, outputs: Sequence[Tensor], are_differentiable: Sequence[object]) -> None:
        for output_nr, (output, is_differentiable) in enumerate(zip(outputs, are_differentiable, strict=True)):
            if is_differentiable and any(self._edges):
                self._standing_for(output, output_nr)


# A tangent crosses into a body, and out of it, as a tensor like any other.


def dual_positions(tensors: Sequence[Tensor]) -> list[int]:
    if process.dual_level is None or not current.modes.forward_grad:
        return []
    return [position for position, each in enumerate(tensors) if tangents.tangent_of(each) is not None]


def with_tangents(tensors: Sequence[Tensor], positions: Sequence[int]) -> list[Tensor]:
    found = [(tensors[position], tangents.tangent_of(tensors[position])) for position in positions]
    return [*tensors, *(zeros_like(primal) if tangent is None else tangent for primal, tangent in found)]


def as_duals(flat: Sequence[Tensor], positions: Sequence[int]) -> list[Tensor]:
    """Undoes `with_tangents`."""
    primals = list(flat[: len(flat) - len(positions)])
    for position, tangent in zip(positions, flat[len(primals) :], strict=True):
        tangents.attach(primals[position], tangent)
    return primals


def zeros_like(tensor: Tensor) -> Tensor:
    return constant(tensor, 0, tensor._type.shape)

"""Derivatives. Over tensors with data this is the eager engine; over captured ones, the autodiff pass."""

from __future__ import annotations

import enum
import heapq
import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, Final, Generic, TypeAlias

from aotgrad.ir import ops
from aotgrad.ir.op import Attrs, Op, Pointwise, Reduction, Rule, V, constant
from aotgrad.ir.types import TensorType

_clock = itertools.count(1)


def _apply_rule(rule: Rule, g: V, types: Sequence[TensorType], attrs: Attrs, values: Mapping[str, V]) -> V:
    known: dict[str, Any] = {"g": g, "types": types, **attrs, **values}
    result: V = rule.function(*(known[name] for name in rule.reads))
    return result


def pull_back(op: Op, position: int, g: V, types: Sequence[TensorType], attrs: Attrs, saved: Mapping[str, V]) -> V:
    """The gradient for one operand of `op`. `saved` has the operands, and `out`, that its rule reads."""
    rule = op.rules[position]
    assert rule is not None
    return ops.sum_to(_apply_rule(rule, g, types, attrs, saved), types[position].shape)


def push_forward(op: Op, operands: Sequence[V], tangents: Sequence[V | None], out: V, attrs: Attrs) -> V:
    """The tangent of `out`. It follows from the reverse rules, and from what they read."""
    values = {**dict(zip(op.operands, operands, strict=True)), "out": out}
    types = [each._type for each in operands]
    moving = [
        (i, rule, t) for i, (rule, t) in enumerate(zip(op.rules, tangents, strict=True)) if rule and t is not None
    ]
    reads_moving_values = any(name in (*op.derivative, "out") for rule in op.rules if rule for name in rule.reads)
    if op is ops.underivable:
        raise NotImplementedError(f"the forward derivative of {attrs['function']} is not implemented")
    if op.tangent is not None:
        given: V = op.tangent(*tangents, *operands, out, **attrs)
        return given
    if not reads_moving_values and (op is ops.cast or not isinstance(op, Pointwise)):  # a linear map
        zeros = (constant(x, 0, x._type.shape) if rule else x for x, rule in zip(operands, op.rules, strict=True))
        return op(*(z if t is None else t for z, t in zip(zeros, tangents, strict=True)), **attrs)
    if isinstance(op, Pointwise):  # a diagonal Jacobian is its own transpose
        terms = [_apply_rule(rule, t, types, attrs, values) for _, rule, t in moving]
    elif isinstance(op, Reduction):  # each element feeds one result
        ones = constant(out, 1, out._type.shape)
        terms = [ops.sum(ops.mul(_apply_rule(rule, ones, types, attrs, values), t), **attrs) for _, rule, t in moving]
    else:  # linear in each operand
        terms = [op(*ops.replace_at(tuple(operands), i, t), **attrs) for i, _, t in moving]
    total = terms[0]
    for term in terms[1:]:
        total = ops.add(total, term)
    return ops.expand(total, shape=out._type.shape)


class Unreached(enum.Enum):
    UNREACHED = enum.auto()


UNREACHED: Final = Unreached.UNREACHED
"""The answer of a step that stands for many, if those that own the edge did not run. After None, the next step runs."""


class Step(Generic[V]):
    """One entry of a tape: it turns gradients of its outputs into gradients along its edges."""

    __slots__ = ("__weakref__", "_created", "_edges")

    def __init__(self, edges: Sequence[Edge[V] | None]) -> None:
        self._edges = edges
        self._created: float = next(_clock)
        """A step is newer than all that it has edges to."""

    def _receive(self, grads: dict[int, V]) -> None:
        """The gradients of the outputs that were reached are complete. They may be replaced."""

    def _run(
        self, grads: dict[int, V], wanted: Sequence[Edge[V] | None], release: bool
    ) -> Sequence[V | Unreached | None]:
        """`wanted` are the edges, with None for those that need no answer. `release` frees what was saved."""
        raise NotImplementedError


Edge: TypeAlias = tuple[Step[V], int]
"""A step, and which of its outputs."""


def reachable(roots: Iterable[Step[V]], barriers: Collection[Edge[V]] = (), since: float = 0) -> list[Step[V]]:
    """The steps that gradients can flow to without following an edge in `barriers`, oldest first.

    Those created before `since` are left out, unless they are roots.
    """
    seen = set(roots)
    stack = list(seen)
    while stack:
        for edge in stack.pop()._edges:
            if edge is not None and edge[0] not in seen and edge not in barriers and edge[0]._created >= since:
                seen.add(edge[0])
                stack.append(edge[0])
    return sorted(seen, key=lambda step: step._created)


class ReverseWalk(Generic[V]):
    """One backward pass. It runs the `sinks` (all steps if None), and what leads to them or to `targets`.

    Gradients stop at `barriers`, where the steps behind never see them.
    """

    def __init__(
        self,
        seeds: Sequence[tuple[Edge[V], V | None]],
        targets: Collection[Edge[V]] = (),
        sinks: Collection[Step[V]] | None = (),
        barriers: Collection[Edge[V]] = (),
    ) -> None:
        self._seeds, self._targets, self._barriers = seeds, targets, barriers
        self.running: dict[Step[V], list[Edge[V] | None]] = {}
        """The steps that will run, each with the edges that it has to answer. Those that stay unreached drop out."""
        self._senders: dict[Step[V], int] = {}
        ends = (*(step for step, _ in targets), *(sinks or ()))
        oldest = 0 if sinks is None else min((step._created for step in ends), default=0)  # nothing older leads to one
        for step in reachable((edge[0] for edge, _ in seeds), barriers, oldest):
            wanted = [edge if edge and (edge in targets or edge[0] in self.running) else None for edge in step._edges]
            if sinks is None or step in sinks or any(wanted):
                self.running[step] = wanted
                for edge in wanted:
                    if edge and edge not in barriers:
                        self._senders[edge[0]] = self._senders.get(edge[0], 0) + 1

    def run(self, release: bool) -> dict[Edge[V], V | None]:
        """Return the gradient at each target that is reached. Of the ready steps, leaves run first, then the newest."""
        found: dict[Edge[V], V | None] = {}
        pending: dict[Step[V], dict[int, V]] = {}
        got_none: set[Step[V]] = set()
        ready: list[tuple[bool, float, int, Step[V]]] = []

        def add(totals: dict[Any, Any], key: object, grad: V | None) -> None:
            if grad is not None:
                totals[key] = grad if (earlier := totals.get(key)) is None else self._sum(earlier, grad)

        def send(edge: Edge[V], grad: V | None) -> None:
            if edge in self._barriers:
                add(found, edge, grad)
            else:
                add(pending.setdefault(edge[0], {}), edge[1], grad)
            if grad is None:
                got_none.add(edge[0])
                if edge in self._targets:
                    found.setdefault(edge)

        def schedule(step: Step[V]) -> None:
            heapq.heappush(ready, (bool(step._edges), -step._created, id(step), step))

        def visit(step: Step[V], grads: dict[int, V], wanted: Sequence[Edge[V] | None] | None) -> None:
            reached = [output for output in grads if (step, output) in self._targets]
            if wanted is not None or reached:
                self._hand_over(step, grads)
                found.update({(step, output): grads[output] for output in reached})
            if wanted is not None:
                for edge, answer in zip(wanted, self._answers(step, grads, wanted, release), strict=True):
                    if edge is not None and answer is not UNREACHED:
                        send(edge, answer)
                    elif edge is not None and step in got_none:  # which it was not told of, and which may lead here
                        send(edge, None)

        for seed, grad in self._seeds:
            send(seed, grad)
        for step in pending.keys() - self._senders.keys():
            schedule(step)
        while ready:
            step = heapq.heappop(ready)[-1]
            wanted = self.running.get(step)
            if step in pending:
                visit(step, pending.pop(step), wanted)
            else:
                self.running.pop(step, None)
            for edge in wanted or ():
                if edge is not None and edge not in self._barriers:
                    self._senders[edge[0]] -= 1
                    if not self._senders[edge[0]]:
                        schedule(edge[0])
        return found

    def _sum(self, a: V, b: V) -> V:
        return ops.add(a, b)

    def _hand_over(self, step: Step[V], grads: dict[int, V]) -> None:
        step._receive(grads)

    def _answers(
        self, step: Step[V], grads: dict[int, V], wanted: Sequence[Edge[V] | None], release: bool
    ) -> Sequence[V | Unreached | None]:
        return step._run(grads, wanted, release)

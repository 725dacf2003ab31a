"""Running one of two bodies."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from aotgrad.frontend.autograd.absence import Flagged, FlaggedAnswers, any_exists, zero_unless
from aotgrad.frontend.autograd.tape import Edges
from aotgrad.frontend.modes import recording_to
from aotgrad.frontend.regions.history import (
    BodyBackward,
    History,
    as_duals,
    dual_positions,
    saving_hooks,
    snapshot,
    with_tangents,
    zeros_like,
)
from aotgrad.frontend.regions.region import Port, Region, Surroundings
from aotgrad.frontend.tensor import Tensor
from aotgrad.frontend.trees import in_groups
from aotgrad.ir import ops
from aotgrad.ir.autodiff import UNREACHED
from aotgrad.ir.graph import Graph, returning


def branch(
    surroundings: Surroundings, predicate: Tensor, bodies: Sequence[Callable[[], Sequence[Tensor | None]]]
) -> list[Tensor | None]:
    """Both bodies give the same types. None counts as zeros, unless both give it."""
    regions, returned = [Region(surroundings) for _ in bodies], []
    for region, body in zip(regions, bodies, strict=True):
        with recording_to(region):
            returned.append(body())
    models = {at: b if a is None else a for at, (a, b) in enumerate(zip(*returned, strict=True))}
    present = {at: model for at, model in models.items() if model is not None}
    written = list({id(each.outer): each for region in regions for each in region.written()}.values())

    complete, duals, results = [], set(), []
    for region, tensors in zip(regions, returned, strict=True):
        with recording_to(region):
            complete.append([zeros_like(model) if (x := tensors[at]) is None else x for at, model in present.items()])
            duals.update(dual_positions(complete[-1]))
    for region, tensors in zip(regions, complete, strict=True):
        with recording_to(region):
            states = [Port(region.node_of(region.stand_in(each.outer))) for each in written]
            results.append([*map(region.port, with_tangents(tensors, sorted(duals))), *states])

    first, second = (region.surroundings for region in regions)
    first.values.update(second.values)
    first.is_native |= second.is_native
    changed = {each.outer._counter for each in written}
    counters = (first.counters | second.counters).items()
    first.counters = {node: counter for node, counter in counters if first.values[node]._counter not in changed}
    outputs = _apply(regions, predicate, results)
    history = History(surroundings.scope, results[0] + results[1])
    if history.exits:
        with saving_hooks(apply=False):
            BranchBackward(first, history, (), results[0] + results[1], outputs).adopt(outputs, predicate)
    for lifted, value in zip(written, outputs[len(outputs) - len(written) :], strict=True):
        lifted.write_back(value)
    found = dict(zip(present, as_duals(outputs[: len(outputs) - len(written)], sorted(duals)), strict=True))
    return [found.get(at) for at in models]


def _apply(regions: Sequence[Region], predicate: Tensor, results: Sequence[Sequence[Port]]) -> list[Tensor]:
    first, nodes = regions[0], [[port.node for port in ports] for ports in results]
    constants = first.constants([*nodes[0], *nodes[1], *regions[0].checks, *regions[1].checks])
    bodies = tuple(region.subgraph(constants, own, region.checks) for region, own in zip(regions, nodes, strict=True))
    operands, graph = [predicate, *(first.surroundings.values[node] for node in constants)], Graph(first.name)
    inputs = [graph.add_input("operand", each._type) for each in operands]
    first.note_device(regions[1].gpu)
    outputs = first.run(returning(graph, graph.add_siblings(ops.cond, inputs, {"bodies": bodies})), operands)
    return first.placed(outputs, [a.device if a.device is b.device else None for a, b in zip(*results, strict=True)])


class BranchBackward(BodyBackward):
    """Its body has the results of one branch, and then those of the other."""

    __slots__ = ()

    def _branches(self) -> list[list[Port]]:
        return in_groups(self._body.results, len(self._output_types))

    def adopt(self, outputs: Sequence[Tensor], predicate: Tensor) -> None:
        self._adopt(outputs, [a.edge or b.edge for a, b in zip(*self._branches(), strict=True)])
        self._save([(snapshot(predicate), None, None)])

    def _flagged_backward(self, grads: Mapping[int, Flagged], wanted: Edges) -> FlaggedAnswers:
        surroundings, (predicate,) = self._restored()
        ends = [end if edge else None for end, edge in zip(self._body.ends, wanted, strict=True)]
        gives_zeros, reached, sometimes_missing = self._body.scope.gives_zeros, set[int](), set[int]()

        def walk(results: Sequence[Port]) -> list[Tensor | None]:
            """A value for each end, and then a flag for each."""
            found = self._walk([(results[nr].edge, grad) for nr, grad in grads.items()], ends)
            reached.update(found)
            answers = [found.get(at) for at in range(len(ends))]
            sometimes_missing.update(at for at, grad in enumerate(answers) if grad is None or grad.exists is not None)
            values = [None if grad is None else grad.or_zeros() for grad in answers]
            return [*values, *(None if grad is None or gives_zeros else grad.flag() for grad in answers)]

        returned = branch(surroundings, predicate, [partial(walk, each) for each in self._branches()])
        values, flags = in_groups(returned, len(ends))
        if gives_zeros:
            flags = [any_exists(grads.values())] * len(ends)
        answers = {
            at: None if values[at] is None else zero_unless(flags[at] if at in sometimes_missing else None, values[at])
            for at in reached
        }
        return [answers.get(at, UNREACHED) for at in range(len(ends))]

"""Running a body once for each row of some tensors. `scan`, `while_loop` and `vmap` differ only in their `Order`."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple, Protocol

from aotgrad.frontend.autograd.absence import Flagged, FlaggedAnswers
from aotgrad.frontend.autograd.tape import Edges, edge_of
from aotgrad.frontend.modes import current, recording_to
from aotgrad.frontend.regions.history import (
    BodyBackward,
    History,
    as_duals,
    dual_positions,
    saving_hooks,
    snapshot,
    with_tangents,
)
from aotgrad.frontend.regions.region import Lifted, Port, Region, Surroundings
from aotgrad.frontend.regions.steps import BackwardStep, Layout, MoreFlagsNeeded, Results, Step
from aotgrad.frontend.tensor import Tensor
from aotgrad.frontend.trees import in_groups
from aotgrad.ir import ops, sizes
from aotgrad.ir.autodiff import UNREACHED
from aotgrad.ir.sizes import Size
from aotgrad.ir.types import TensorType


class Order(Protocol):
    """How the runs of a body follow one another."""

    @property
    def length(self) -> Size | None: ...

    @property
    def is_one_op(self) -> bool:
        """Whether eager mode traces the body too. Saved-tensor hooks then see its arguments, and not into it."""

    def reversed(self) -> Order:
        """The order of backward."""

    def rows_for(self, region: Region, written: Lifted) -> Tensor | None:
        """What each run should get in place of a tensor that the body writes to. With None, it is carried along."""

    def apply(self, region: Region, body: ops.Subgraph, layout: Layout, operands: Sequence[Tensor]) -> list[Tensor]:
        """All results, without history."""


class _Trace(NamedTuple):
    region: Region
    carries: list[tuple[Port, Tensor]]
    rows: list[tuple[Port, Tensor]]
    results: list[list[Port]]
    duals: list[list[int]]
    """For each kind of result, which have tangents. Those come after the others of their kind."""


def _trace(surroundings: Surroundings, step: Step, carries: Sequence[Tensor], rows: Sequence[Tensor]) -> _Trace:
    """A carry that gains history or a tangent in one run has it in the next, so then the body is traced again."""
    records, row_duals, duals = current.modes.records, dual_positions(rows), dual_positions(carries)
    flat_rows = with_tangents(rows, row_duals)
    gains_history: set[int] = set()
    while True:
        region, flat = Region(surroundings), with_tangents(carries, duals)
        with recording_to(region):
            carried = [
                region.slot("carry", x._type, records and (x.requires_grad or position in gains_history), x.device)
                for position, x in enumerate(flat)
            ]
            sliced = [
                region.slot("row", TensorType(x.dtype, x._type.shape[1:]), records and x.requires_grad, x.device)
                for x in flat_rows
            ]
            results = step(as_duals([x for x, _ in carried], duals), as_duals([x for x, _ in sliced], row_duals))
            found = list(map(dual_positions, results))
            if not set(found[0]) <= set(duals):
                duals, gains_history = sorted({*duals, *found[0]}), set()
                continue
            found[0] = duals
            ports = [list(map(region.port, with_tangents(*pair))) for pair in zip(results, found, strict=True)]
        gained = {position for position, port in enumerate(ports[0]) if port.edge and not carried[position][1].edge}
        if not gained:
            carry_pairs = [(port, x) for (_, port), x in zip(carried, flat, strict=True)]
            row_pairs = [(port, x) for (_, port), x in zip(sliced, flat_rows, strict=True)]
            return _Trace(region, carry_pairs, row_pairs, ports, found)
        gains_history |= gained


def _leads_out(history: History, entering: Sequence[tuple[Port, Tensor]]) -> bool:
    return bool(history.exits) or any(slot.edge and x.requires_grad for slot, x in entering)


def would_have_history(surroundings: Surroundings, step: Step, carries: Sequence[Tensor]) -> bool:
    """Whether sweeping `step`, which has only a carry, would give results that require grad."""
    trace = _trace(surroundings, step, carries, ())
    return _leads_out(History(surroundings.scope, trace.results[0]), trace.carries)


def sweep(
    surroundings: Surroundings,
    order: Order,
    step: Step,
    carries: Sequence[Tensor],
    rows: Sequence[Tensor],
    earlier_rows: Sequence[tuple[Port, Tensor]] = (),
) -> Results:
    """`earlier_rows` go into slots that the scope has already."""
    with saving_hooks(apply=not order.is_one_op):
        region, carry_pairs, row_pairs, (carried, stacked, summed), duals = _trace(surroundings, step, carries, rows)
    counts, values, written = (len(carried), len(stacked)), region.surroundings.values, []
    row_pairs += earlier_rows
    for lifted in region.written():
        del values[lifted.initial]
        if (own := order.rows_for(region, lifted)) is not None:
            row_pairs.append((Port(lifted.initial), own))
        else:
            written.append(lifted)
            carry_pairs.append((Port(lifted.initial), lifted.outer))
            carried.append(Port(lifted.stand_in._data.cell.value))
    slots, arguments = [port for port, _ in carry_pairs + row_pairs], [x for _, x in carry_pairs + row_pairs]

    history = History(surroundings.scope, carried + stacked + summed)
    has_history = _leads_out(history, carry_pairs + row_pairs)
    kept = [
        at for at, slot in enumerate(slots) if has_history and order.length is not None and history.needs(slot.node)
    ]
    stacked += (slots[at] for at in kept if at < len(carried))  # backward needs the carry that each run got

    results, layout = carried + stacked + summed, Layout(len(carried), len(row_pairs), len(stacked))
    nodes = [port.node for port in results]
    constants = region.constants([*nodes, *region.checks])
    body = region.subgraph([*(slot.node for slot in slots), *constants], nodes, region.checks)
    outputs = order.apply(region, body, layout, [*arguments, *(values[node] for node in constants)])
    outputs = region.placed(outputs, [port.device for port in results])
    if has_history:
        with saving_hooks(apply=order.is_one_op):
            node = SweepBackward(region.surroundings, history, carry_pairs + row_pairs, results, outputs)
            node.adopt(outputs, order, layout, {at: arguments[at] for at in kept})
    carries, states, stacks, _, sums = in_groups(outputs, counts[0], len(written), counts[1], len(stacked) - counts[1])
    for lifted, value in zip(written, states, strict=True):
        lifted.write_back(value)
    return Results(*map(as_duals, (carries, stacks, sums), duals))


class SweepBackward(BodyBackward):
    __slots__ = ("_kept", "_layout", "_order")

    def adopt(self, outputs: Sequence[Tensor], order: Order, layout: Layout, kept: Mapping[int, Tensor]) -> None:
        """Become the history of `outputs`. `kept` are the arguments, by slot, that backward needs for every run."""
        self._order, self._layout, self._kept = order, layout, list(kept)
        slots, results = self._body.slots, self._body.results
        passed_on = [self._may_not_run() and at < layout.carried and slots[at].edge for at in range(len(results))]
        self._adopt(outputs, [port.edge or edge for port, edge in zip(results, passed_on, strict=True)])
        end = layout.carried + layout.stacked
        stacks = range(end - sum(at < layout.carried for at in kept), end)
        self._save([(outputs[nr], None, nr if results[nr].edge else None) for nr in stacks])
        rows = [(x, slots[at].edge) for at, x in kept.items() if at >= layout.carried]
        self._save([(snapshot(x), edge and edge_of(x), None) for x, edge in rows])

    def _flagged_backward(self, grads: Mapping[int, Flagged], wanted: Edges) -> FlaggedAnswers:
        """A carry has a flag if its gradient exists in some runs only. Tracing shows which, and so may be repeated."""
        surroundings, kept = self._restored()
        ends = [end if at < self._layout.carried or wanted[at] else None for at, end in enumerate(self._body.ends)]
        earlier = [(self._body.slots[at], x) for at, x in zip(self._kept, kept, strict=True)]

        def walk(seeds: Mapping[int, Flagged]) -> Mapping[int, Flagged | None]:
            return self._walk(((self._body.results[nr].edge, grad) for nr, grad in seeds.items()), ends)

        step, in_reach = BackwardStep(self._layout, grads, walk, self._zeros), self._ends_in_reach(grads)
        while True:  # each try but the last flags another carry
            with suppress(MoreFlagsNeeded):
                results = sweep(surroundings, self._order.reversed(), step, step.carries(), step.rows(), earlier)
                answers = step.answers(results, self._may_not_run(), self._body.scope.gives_zeros)
                return [answers.get(at, UNREACHED) if at in in_reach else UNREACHED for at in range(len(wanted))]

    def _ends_in_reach(self, given: Collection[int]) -> Collection[int]:
        """Those that gradients for these results may get to, in the number of runs that there are."""
        body, carried, length = self._body, self._layout.carried, self._order.length
        if not isinstance(length, int) or not length or not carried:
            return range(len(body.ends))
        reached: set[int] = set()
        lives, in_each_run = [{nr for nr in given if nr < carried}], [nr for nr in given if nr >= carried]
        while len(lives) <= length and lives[-1] not in lives[:-1]:
            edges = History(body.scope, (body.results[nr] for nr in (*lives[-1], *in_each_run))).edges
            found = {at for at, end in enumerate(body.ends) if end in edges}
            lives.append({at for at in found if at < carried})
            reached |= found - lives[-1]
        if len(lives) > length:
            return reached | lives[length]
        start = lives.index(lives[-1])  # from there on they repeat
        return reached | lives[start + (length - start) % (len(lives) - 1 - start)]

    def _may_not_run(self) -> bool:
        return self._order.length is None or not sizes.surely_at_most(1, self._order.length)

    def _zeros(self, output_nr: int) -> Tensor:
        node, _, device = self._body.results[output_nr]
        return Tensor._dispatch(ops.full, (), {"value": 0, **node.type._asdict()}, None, device)

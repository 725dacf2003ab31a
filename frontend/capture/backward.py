"""A piece of a compiled call, as a node on the eager tape.

It replays the piece's backward programs. Where there is none, it makes the piece's nodes for real, and
walks them with native ops.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from aotgrad.codegen.jit import FailedCheck, OverlappingInputs
from aotgrad.frontend.autograd import tape
from aotgrad.frontend.autograd.tape import AccumulateGrad, Answers, Edges
from aotgrad.frontend.capture.derivatives import Derivatives, Flow, Request, stubs, unpacked, walk_span
from aotgrad.frontend.capture.pieces import OUTER
from aotgrad.frontend.capture.script import Miss, MustRerun
from aotgrad.frontend.gpu import contiguous_data
from aotgrad.frontend.modes import current, process, recording_to
from aotgrad.frontend.rerun import stretch
from aotgrad.frontend.tensor import Tensor, make_tensor
from aotgrad.ir.autodiff import UNREACHED, Unreached
from aotgrad.ir.substitution import substituted
from aotgrad.ir.types import TensorType
from aotgrad.runtime.devices import CPU
from aotgrad.runtime.versions import UnsharedCounter, VersionCounter


class CompiledBackward(tape.Node):
    __slots__ = ("_derivatives", "_ends", "_freed", "_nodes", "_python_state", "_sizes", "_values", "_versions")

    def __init__(
        self,
        derivatives: Derivatives,
        output_types: Sequence[TensorType],
        sizes: tuple[int, ...],
        edges: Edges,
        values: Sequence[Any],
        counters: Sequence[VersionCounter],
        python_state: Mapping[int, Any],
    ) -> None:
        super().__init__(edges, output_types)
        self._sizes = sizes
        """The values of the symbols of `derivatives`."""
        self._derivatives, self._ends, self._values, self._python_state = derivatives, edges, values, python_state
        self._versions = [(counter, counter.value) for counter in counters]
        self._freed: frozenset[int] = frozenset()
        self._nodes: Mapping[int, tape.Node] | None = None
        """Once a gradient has history that leads into the piece, its nodes are real, and this one only passes on."""

    def _backward(self, grads: Mapping[int, Tensor], wanted: Edges, release: bool) -> Answers:
        if self._nodes and all(edge is None or edge in self._edges for edge in wanted):
            return [grads.get(output_nr, UNREACHED if grads else None) for output_nr in range(len(wanted))]
        piece, wants = self._derivatives.piece, tuple([edge is not None for edge in wanted])
        flow: Flow = [(piece.outputs[output_nr], grads[output_nr]) for output_nr in sorted(grads)]
        for output_nr, grad in grads.items():
            if grad._type != (expected := self._output_types[output_nr]) or grad.is_meta:
                raise RuntimeError(f"a compiled call returned {expected}, but its gradient is {grad._summary()}")
        if current.recorder is not None:  # a transform, whose gradients have no arrays
            current.recorder.entering_compiled_code()
            flow = self._walked(Request(piece.whole, (), wants), flow, release)
        elif current.modes.grad or self._nodes or process.dual_level or process.detects_anomalies:
            flow = stretch.natively(partial(self._walked, Request(piece.whole, (), wants), flow, release))
        elif current.stretch is None:
            flow = self._through(piece.whole, flow, wants, release)
        else:
            with stretch.suspended():
                flow = self._through(piece.whole, flow, wants, release)
        results: list[Tensor | Unreached | None] = [UNREACHED if grads else None] * len(wanted)
        for (_, position), result in flow:
            results[position] = result
        return results

    def _through(self, span: range, flow: Flow, wanted: tuple[bool, ...], release: bool) -> Flow:
        """The span that runs last also sums up what the earlier ones sent to the inputs."""
        splits = self._derivatives.splits
        seeds = tuple([(link, None if grad is None else grad._type) for link, grad in flow])
        request = Request(span, self._derivatives.in_symbols(seeds, self._sizes) if self._sizes else seeds, wanted)
        if self._derivatives.piece.device is not CPU:
            request = request._replace(places=tuple([None if grad is None else grad.device for _, grad in flow]))
        if span not in splits and (leaving := self._replayed(request, flow, release)) is not None:
            return leaving
        if not splits.get(span):
            return stretch.natively(partial(self._walked, request, flow, release))
        for part in reversed(splits[span]):
            due: Flow = []
            waiting: Flow = []
            for link, grad in flow:
                (due if link[0] in part or part.start == 0 else waiting).append((link, grad))
            if due:
                flow = waiting + self._through(part, due, wanted, release)
        return flow

    def _replayed(self, request: Request, flow: Flow, release: bool) -> Flow | None:
        derivatives = self._derivatives
        args = (
            self._values,
            [x if x is None else contiguous_data(x) for _, x in flow],
            self._python_state,
            self._sizes,
        )
        tried, miss = derivatives.programs.get(request, []), None
        for known in (*tried, None):
            program = known or derivatives.next_program(request, tried, miss, self._python_state, self._sizes)
            if program is None or not self._freed.isdisjoint(program.savers):
                return None
            for position in program.watches:
                if self._versions[position][0].value != self._versions[position][1]:
                    return None
            try:
                leaving: Flow = program.replay(args, {})
            except (FailedCheck, OverlappingInputs, MustRerun):
                return None
            if not isinstance(leaving, Miss):
                if release:
                    self._free(program.savers)
                if self._hooks is None and request.span.start == 0:
                    self._mark_unshared(leaving)
                return leaving
            miss = miss or leaving
        return None

    def _mark_unshared(self, leaving: Flow) -> None:
        for (_, position), grad in leaving:
            edge = self._ends[position]
            if grad is not None and edge and type(edge[0]) is AccumulateGrad and edge[0].variable._hooks is None:
                grad._counter = UnsharedCounter()

    def _free(self, steps: frozenset[int]) -> None:
        self._freed |= steps
        if self._freed == self._derivatives.piece.savers:
            self._values = ()

    def _walked(self, request: Request, flow: Flow, release: bool) -> Flow:
        piece, sizes = self._derivatives.piece, dict(zip(self._derivatives.symbols, self._sizes, strict=True))
        layouts = substituted(self._derivatives.layouts, sizes)
        values, versions = self._values, self._versions  # kept nodes fetch later, when `_values` may be freed

        def fetch(position: int) -> Any:
            (type, strides, is_packed, device), alias_of = layouts[position], piece.values[position].alias_of
            if is_packed:
                return unpacked(values[position], type, device)
            counter = versions[piece.watched.index(alias_of)][0] if alias_of else VersionCounter()
            return make_tensor(type, strides, values[position], counter, device)

        beyond = stubs(piece)
        if current.modes.grad or self._nodes:
            beyond.update({(OUTER, position): edge for position, edge in enumerate(self._ends)})
        with recording_to(None):
            nodes = self._nodes or piece.instantiate(
                request.span, beyond.__getitem__, fetch, self._python_state, sizes, versions, self._freed
            )
        if current.modes.grad and not self._nodes:
            self._keep(nodes)
        try:
            return walk_span(piece, request, nodes, beyond, flow, release)[0]
        finally:
            self._free(frozenset(at for at, node in nodes.items() if at in piece.savers and node._saved is None))

    def _keep(self, nodes: Mapping[int, tape.Node]) -> None:
        outputs = self._derivatives.piece.outputs
        self._nodes, self._edges = nodes, [(nodes[position], output_nr) for position, output_nr in outputs]
        for position, node in nodes.items():
            node._created = self._created - 1 + (position + 1) / (len(nodes) + 1)
            for saved in node._saved or ():
                # The caller's hooks on a result are here, so its gradient has to come through here.
                if saved is not None and saved.output_nr is not None and (position, saved.output_nr) in outputs:
                    saved.edge, saved.output_nr = (self, outputs.index((position, saved.output_nr))), None

"""The backward programs of a piece.

Backward is captured like any function: the piece makes its nodes under a recorder, and the reverse walk
runs over them, hooks included, guarding what the hooks read. If a hook has to be called, the piece's
steps are split into spans around it, and each of the others gets a program of its own.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from aotgrad.codegen.stopwatch import Stopwatch
from aotgrad.frontend import dispatch, gpu
from aotgrad.frontend.autograd import saved as saving, tape
from aotgrad.frontend.autograd.tape import Edge
from aotgrad.frontend.autograd.walk import TapeWalk
from aotgrad.frontend.capture import noted_sizes
from aotgrad.frontend.capture.assumptions import assuming
from aotgrad.frontend.capture.generality import Generality, SizeHistory
from aotgrad.frontend.capture.history import History
from aotgrad.frontend.capture.pieces import Link, Piece
from aotgrad.frontend.capture.recorder import Recorder
from aotgrad.frontend.capture.run import Outcome, run_captured
from aotgrad.frontend.capture.script import Miss, Replay
from aotgrad.frontend.capture.stand_ins import Outside
from aotgrad.frontend.errors import CaptureError
from aotgrad.frontend.modes import SavingHooks
from aotgrad.frontend.tensor import Tensor, make_tensor
from aotgrad.ir import ops
from aotgrad.ir.sizes import Shape, Size, Symbol, identical
from aotgrad.ir.substitution import SIZES_REMEMBERED, evaluated, substituted
from aotgrad.ir.types import TensorType, contiguous_strides
from aotgrad.runtime import devices
from aotgrad.runtime.dtypes import Array
from aotgrad.runtime.locks import CAPTURING, exclusively
from aotgrad.runtime.versions import VersionCounter

# A hook that reads a number which keeps changing is better called than compiled again and again.
_VARIANTS_PER_REQUEST = 8
_PYTHON_STATE = "a hook or custom function"


class Layout(NamedTuple):
    """Of a value that is kept for backward."""

    type: TensorType
    strides: Shape
    is_packed: bool
    device: devices.device


def packed(hooks: SavingHooks, layout: Layout, array: Array, counter: VersionCounter | None) -> tuple[SavingHooks, Any]:
    tensor = make_tensor(layout.type, layout.strides, array, counter or VersionCounter(), layout.device)
    return hooks, saving.pack(hooks, tensor)


def unpacked(stored: tuple[SavingHooks, Any], expected: TensorType, device: devices.device) -> Any:
    value = saving.unpack(*stored).detach()
    if value._type.shape != expected.shape:
        raise RuntimeError(f"an unpack hook returned {value._type} for a {expected} tensor")
    if value.device is not device:
        raise RuntimeError(f"an unpack hook returned {value._summary()} for a tensor on {device}")
    return value.to(expected.dtype)


def _unpacked_array(stored: tuple[SavingHooks, Any], expected: TensorType, device: devices.device) -> Any:
    return gpu.contiguous_data(unpacked(stored, expected, device))


Flow = list[tuple[Link, Tensor | None]]
"""Gradients on their way. None is for a link that was reached, but got no gradient."""

Seeds = tuple[tuple[Link, TensorType | None], ...]


class Request(NamedTuple):
    span: range
    seeds: Seeds
    wanted: tuple[bool, ...]
    """For each of the piece's inputs."""
    places: tuple[devices.device | None, ...] = ()
    """For each seed, if the piece is on a GPU."""


class Program(NamedTuple):
    replay: Replay
    """Takes `(values, gradients, python_state, sizes)`, and returns a `Flow`."""
    savers: frozenset[int]
    """The steps that it runs which saved something."""
    watches: list[int]


class _LeafEnd(Outside):
    """Eager hands a leaf its gradient as soon as that is complete, before a later hook can overwrite it."""

    __slots__ = ()

    def _receive(self, grads: dict[int, Tensor]) -> None:
        grads[0] = ops.copy(grads[0])


def stubs(piece: Piece) -> dict[Link, Edge | None]:
    """Edges that lead nowhere, for the links that leave a span."""
    return defaultdict(lambda: (Outside(()), 0), {link: (_LeafEnd(()), 0) for link in piece.leaves})


def walk_span(
    piece: Piece,
    request: Request,
    nodes: Mapping[int, tape.Node],
    beyond: Mapping[Link, Edge | None],
    flow: Flow,
    release: bool,
) -> tuple[Flow, list[int]]:
    """The gradients that leave the span, and the steps that used what they saved."""
    leaving = {
        link: beyond[link] for link in piece.links_leaving(request.span, [link for link, _ in flow], request.wanted)
    }
    edges = ((nodes[link[0]], link[1]) if link[0] in nodes else beyond[link] for link, _ in flow)
    seeds = [(edge, grad) for edge, (_, grad) in zip(edges, flow, strict=True) if edge is not None]
    barriers = {edge for edge in beyond.values() if edge and not isinstance(edge[0], _LeafEnd)}
    walk = TapeWalk(seeds, set(filter(None, leaving.values())), barriers=barriers)
    found = walk.gradients(release)
    savers = [position for position, node in nodes.items() if position in piece.savers and node in walk.running]
    return [(link, found.pop(edge)) for link, edge in leaving.items() if edge in found], savers


class Derivatives:
    """`finish` makes a variant of a capture. It is passed in because variants make `Derivatives` in turn."""

    def __init__(
        self,
        piece: Piece,
        layouts: Sequence[Layout],
        symbols: Sequence[Symbol],
        captured_state: dict[int, Any],
        finish: Callable[[Recorder, Outcome, None], Any],
    ) -> None:
        self.piece, self.layouts, self.symbols, self._finish = piece, layouts, tuple(symbols), finish
        self.programs: dict[Request, list[Program]] = {}
        self.splits: dict[range, list[range]] = {}
        """For a span that is not one program: its parts, or nothing if it has to be walked."""
        self.history = History()
        self._noted = noted_sizes.places_in(captured_state) if symbols else {}
        self._sizes = SizeHistory()
        self._seeds_in_symbols: dict[tuple[Seeds, tuple[int, ...]], Seeds] = {}

    def in_symbols(self, seeds: Seeds, sizes: tuple[int, ...]) -> Seeds:
        """The seeds as the piece knows them, so that one request serves all sizes."""
        if (found := self._seeds_in_symbols.get((seeds, sizes))) is None:
            values = dict(zip(self.symbols, sizes, strict=True))
            types = ((link, type, self.piece.type_at(link)) for link, type in seeds)
            found = tuple((link, known if evaluated(known, values) == type else type) for link, type, known in types)
            if len(self._seeds_in_symbols) >= SIZES_REMEMBERED:
                self._seeds_in_symbols.clear()
            self._seeds_in_symbols[seeds, sizes] = found
        return found

    def capture(
        self,
        request: Request,
        python_state: Mapping[int, Any],
        sizes: tuple[int, ...],
        then: Callable[[Any], Any] = lambda variant: variant,
    ) -> tuple[Any, frozenset[int]]:
        """What `then` makes of the variant, and the steps that used what they saved."""
        generality = Generality(bool(self.symbols), self._sizes)
        values = dict(zip(self.symbols, sizes, strict=True))

        def attempt() -> tuple[Any, frozenset[int]]:
            recorder = Recorder(f"{self.piece.name}_backward")
            with assuming(recorder, generality) as assumptions:
                assumptions.arguments.append(_PYTHON_STATE)
                meanings = {
                    symbol: assumptions.inherited(symbol, f"args[3][{position}]", value)
                    for position, (symbol, value) in enumerate(values.items())
                }
                changed = {symbol: size for symbol, size in meanings.items() if not identical(size, symbol.size)}
                state = noted_sizes.with_symbols(python_state, self._noted, values, changed)
                variant, savers = self._record(recorder, request, state, changed)
            return then(variant), savers

        return generality.first_success(attempt)

    def _record(
        self, recorder: Recorder, request: Request, python_state: Mapping[int, Any], sizes: Mapping[Symbol, Size]
    ) -> tuple[Any, frozenset[int]]:
        piece, script, savers = self.piece, recorder.script, set()

        def fetch(position: int) -> Tensor:
            (type, strides, is_packed, device), feed = (
                substituted(self.layouts[position], sizes),
                f"args[0][{position}]",
            )
            if is_packed:
                feed = script.call(_unpacked_array, feed, script.sized(type), script.constant(device))
                strides = contiguous_strides(type.shape)
                script.preparations.append(f"{(variable := script.variable())} = {feed}")
                feed = variable
            tensor, original = (
                recorder.new_input(f"saved{position}", type, strides, feed, device),
                piece.values[position],
            )
            recorder.graph.inputs[-1].name, recorder.graph.inputs[-1].origin = original.node.name, original.node.origin
            return tensor

        def walk() -> Flow:
            beyond = stubs(piece)
            nodes = piece.instantiate(request.span, beyond.__getitem__, fetch, python_state, sizes)
            seeds = enumerate(substituted(request.seeds, sizes))
            places = request.places or [None] * len(request.seeds)
            flow = [
                (link, type and recorder.new_input(f"grad{i}", type, None, f"args[1][{i}]", places[i] or devices.CPU))
                for i, (link, type) in seeds
            ]
            flow, ran = walk_span(piece, request, nodes, beyond, flow, release=False)
            savers.update(ran)
            return [(link, x if x is None else dispatch.contiguous_copy(x)) for link, x in flow]

        for position in python_state.keys() & request.span:
            recorder.reach.visit(f"args[2][{position}]", python_state[position], _PYTHON_STATE)
        outcome = run_captured(recorder, walk, ((), {}))
        if recorder.set_ups:
            raise recorder.needs_rerun("sets up an optimizer")
        return self._finish(recorder, outcome, None), frozenset(savers)

    def next_program(
        self,
        request: Request,
        tried: list[Program],
        miss: Miss | None,
        python_state: Mapping[int, Any],
        sizes: tuple[int, ...],
    ) -> Program | None:
        """A new one, unless another thread has just added one."""
        with exclusively(CAPTURING):
            known = self.programs.get(request, [])
            return known[0] if len(known) > len(tried) else self._add_program(request, miss, python_state, sizes)

    def _add_program(
        self, request: Request, miss: Miss | None, python_state: Mapping[int, Any], sizes: tuple[int, ...]
    ) -> Program | None:
        known, span, captured, stopwatch = self.programs.get(request, []), request.span, None, Stopwatch()

        def compiled(variant: Any) -> Any:
            replay = variant.compile(stopwatch)
            self.history.note_compilation(variant.compilation(stopwatch), miss)
            return replay

        try:
            if len(known) < _VARIANTS_PER_REQUEST:
                captured = self.capture(request, python_state, sizes, compiled)
            elif miss is not None:
                self.history.note_rerun(f"What a hook reads keeps changing: {self.history.guard_behind(miss)}")
        except CaptureError as refusal:
            self.history.note_rerun(str(refusal))
        except Exception:  # the user's, which the walk will raise at the right moment
            return None
        if captured is None:
            # Halving finds the step at fault in a few attempts, and leaves most hooks fused.
            suspects = sorted(python_state.keys() & span) if len(span) > 1 else []
            ends = [span.start, *(suspects[len(suspects) // 2] + i for i in (0, 1)), span.stop] if suspects else []
            self.splits[span] = [range(start, stop) for start, stop in itertools.pairwise(ends) if start < stop]
            return None
        replay, savers = captured
        program = Program(replay, savers, self.piece.watches_of(savers))
        self.programs[request] = [program, *known]
        return program

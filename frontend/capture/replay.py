"""Turn a finished capture into its forward graph, and the code that runs that and applies the effects."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from aotgrad.codegen.image import image_of
from aotgrad.codegen.jit import Executable, FailedCheck, OverlappingInputs
from aotgrad.codegen.stopwatch import Stopwatch
from aotgrad.frontend import gpu
from aotgrad.frontend.autograd import tangents
from aotgrad.frontend.autograd.hooks import GradientHooks
from aotgrad.frontend.autograd.tape import AccumulateGrad, DeadEnd, Edge, edge_of
from aotgrad.frontend.capture import communication, effects, native_tensors, pieces
from aotgrad.frontend.capture.backward import CompiledBackward
from aotgrad.frontend.capture.derivatives import Derivatives, Layout, Request, packed
from aotgrad.frontend.capture.escapes import Escapes
from aotgrad.frontend.capture.history import Compilation
from aotgrad.frontend.capture.names import Names
from aotgrad.frontend.capture.recorder import Recorder
from aotgrad.frontend.capture.remarks import remarks_on
from aotgrad.frontend.capture.run import Arguments, Outcome
from aotgrad.frontend.capture.script import Miss, MustRerun, Replay, as_tuple
from aotgrad.frontend.capture.stand_ins import External, Outside
from aotgrad.frontend.functions.random import is_random_state
from aotgrad.frontend.inspection import folder
from aotgrad.frontend.memory import Cell, view_array
from aotgrad.frontend.modes import current, recording_to, using
from aotgrad.frontend.tensor import Tensor, make_tensor
from aotgrad.ir import autodiff
from aotgrad.ir.graph import Graph, Node, Output, extract, needed_for
from aotgrad.ir.origin import Origin
from aotgrad.ir.sizes import Symbol
from aotgrad.ir.substitution import evaluated
from aotgrad.ir.types import contiguous_strides
from aotgrad.runtime import allocator
from aotgrad.runtime.devices import CPU
from aotgrad.runtime.dtypes import Array
from aotgrad.runtime.versions import VersionCounter

_BEFORE_ANY_WRITE = FailedCheck, OverlappingInputs, MemoryError


class Variant:
    """One capture of a function. It is good for the calls that pass its guards."""

    def __init__(self, recorder: Recorder, outcome: Outcome, definition: Origin | None) -> None:
        self.recorder, self._script, self._definition = recorder, recorder.script, definition
        self.outcome, self.symbols, self.names = outcome, recorder.script.symbols, Names(recorder.reach)
        self._escapes = Escapes(recorder, definition)
        self._tensors = self._escapes.tensors
        self._outputs: dict[str, Output] = {}
        self._cells: dict[Cell, str] = {}
        self._on_host: set[str] = set()
        """The arrays of the tensors that are not on a GPU."""
        self._counters: dict[VersionCounter, str] = {}
        self._copies: dict[Node, str] = {}
        self._edges: dict[Edge, str] = {}
        self.gradient_owners: list[list[str | None]] = []
        """For each piece: the caller's tensors that its gradients go to."""
        self.backwards: list[tuple[Derivatives, dict[int, Any]]] = []
        """For each piece: its programs, and its hooks as they were captured."""

        with recording_to(recorder):
            self._write_actions(outcome)
        self.gpu = recorder.gpu
        self._written = [each for each in self._externals if each.is_written]
        recorder.reach.tensors.require_apart_from_arrays([each.variable for each in self._written])
        writes, checks = {each.initial: each.window.cell.value for each in self._written}, recorder.graph.checks
        outputs = list(self._outputs.values())
        needed = needed_for([*(output.value for output in outputs), *writes, *writes.values(), *checks])
        self.inputs = [node for node in recorder.feeds if node in needed]
        self.forward: Graph = extract(recorder.graph, recorder.name, self.inputs, outputs, writes, checks)
        self.forward_outputs = outputs
        """As nodes of the recorder's graph."""

    def annotated(self) -> Graph:
        """`forward`, with what a reader wants to know of its outputs and effects."""
        self.forward.remarks = remarks_on(self)
        return self.forward

    def present_inputs(self, arguments: Arguments) -> dict[Node, Array]:
        """The array that a replay would take for each input of the recorder's graph."""
        feeds = self.recorder.feeds
        arrays = self._script.ending_in([f"return {as_tuple(feeds.values())}"])(*arguments)
        if isinstance(arrays, Miss):
            raise RuntimeError(f"this guard of {self.forward.name}() failed just after its capture: {arrays.guard}")
        return dict(zip(feeds, arrays, strict=True))

    def compilation(self, stopwatch: Stopwatch) -> Compilation:
        histories = [derivatives.history for derivatives, _ in self.backwards]
        conditions = self._script.conditions()
        return Compilation(self.forward.name, conditions, self.names, stopwatch, bool(self.symbols), histories)

    def compile(self, stopwatch: Stopwatch) -> Replay:
        stopwatch.lap("capture")
        if folder.is_chosen():
            folder.write_stages(self.annotated(), self.symbols)
            stopwatch.lap("AOTGRAD_DUMP")
        script, prologue = self._script, []
        if written := [each for each in self._written if not each.real.is_cuda]:
            writeable = " and ".join(f"{each.variable}._data.flags.writeable" for each in written)
            prologue.append(f"if not ({writeable}): raise {script.constant(MustRerun)}")
        call = self._call_of_program(stopwatch) if self.forward.roots() else []
        replay = script.ending_in(prologue + self._with_writes_counted(call))
        stopwatch.lap("load")
        draws = any(is_random_state(each.real) for each in self._written)
        return effects.taking_turns(replay) if draws or self.recorder.adds_to_callers_grads else replay

    def _with_writes_counted(self, call: list[str]) -> list[str]:
        """The call, and the actions. A Ctrl-C during the call is raised just after it, and must hide no write."""
        script, (position, counting) = self._script, self._counting
        before, after = call + script.actions[:position], script.actions[position:]
        if before and counting:
            body, handler = ([f"    {line}" for line in lines] for lines in (before, [*counting, "raise"]))
            before = ["try:", *body, f"except {script.constant(_BEFORE_ANY_WRITE)}: raise", "except:", *handler]
        return before + counting + after

    def _call_of_program(self, stopwatch: Stopwatch) -> list[str]:
        script, feeds = self._script, [self.recorder.feeds[node] for node in self.inputs]
        values = [f"values={as_tuple(script.symbols)}"] * bool(script.symbols)

        def call_of(program: Callable[..., Any]) -> str:
            return f"[{', '.join(self._outputs)}] = {script.call(program, *feeds, *values)}"

        if self.gpu is not None:
            to_host = {position for position, name in enumerate(self._outputs) if name in self._on_host}
            on_gpu = gpu.executable(self.forward, self.gpu, script.symbols, to_host)
            stopwatch.lap("compile for the GPU")
            return [call_of(on_gpu.__call__)]
        executable = Executable(self.forward, None, script.symbols, partial(image_of, stopwatch=stopwatch))
        if communication.occurs_in(self.forward):
            return [call_of(communication.never_repeated(executable))]
        general = call_of(executable.__call__)
        if (shortcut := executable.shortcut()) is None:
            return [general]
        lines = [f"{name} = {script.call(each)}" for name, each in zip(self._outputs, shortcut.allocators, strict=True)]
        context = script.call(shortcut.context) if callable(shortcut.context) else script.constant(shortcut.context)
        arrays = *feeds, *self._outputs, *map(script.constant, shortcut.literals)
        call = script.call(shortcut.call, script.constant(shortcut.descriptor), context, *arrays)
        return [*lines, f"if {call}: {general}"]

    def backward_variants(self, values: Mapping[Symbol, int]) -> Iterator[Variant | Exception]:
        """For each piece, its whole backward, or why it raises or is not one program. This uses the variant up."""
        for tensor in self._tensors:  # hooks may hold these, and capture wants arrays; none is ever read
            tensor._type, tensor._strides = evaluated((tensor._type, tensor._strides), values)
            tensor._data = allocator.empty_strided(tensor.dtype, tensor.shape, tensor.stride())
        for derivatives, python_state in self.backwards:
            piece = derivatives.piece
            seeds = tuple(zip(piece.outputs, piece.output_types, strict=True))
            request = Request(piece.whole, seeds, (True,) * piece.input_count, piece.output_devices)
            given = tuple(values[each] for each in derivatives.symbols)
            try:
                with using(grad=False):
                    variant = derivatives.capture(request, evaluated(python_state, values), given)[0]
            except Exception as error:  # such as for a result that the function has differentiated itself
                yield error
            else:
                yield variant

    def _write_actions(self, outcome: Outcome) -> None:
        script, escapes = self._script, self._escapes
        result = escapes.expression(outcome.result)
        assigned = [each for each in self.recorder.all_externals() if each.grad_assigned]
        last = [f"{each.variable}._grad = {escapes.expression(each.stand_in._grad)}" for each in assigned]
        last += self._follow_history()
        self._externals = self.recorder.all_externals()
        self._require_replayable_aliases()
        for each in self._externals:
            each.initial.name = self.names.of(each.variable, each.label)
            each.initial.attrs = {**each.initial.attrs, "name": each.initial.name}

        self._read_inputs()
        self._make_tensors()
        self._change_inputs()
        script.actions += escapes.lines
        self._attach_history()
        self._attach_views()
        script.actions += last
        if outcome.modes != current.modes:
            script.actions.append(f"{script.constant(current)}.modes = {script.constant(outcome.modes)}")
        script.actions.append(f"return {result}")

    # Finding all that outlives the call

    def _owners(self) -> dict[Tensor, Edge]:
        """The tensors that the caller will see with history from inside."""
        rewritten = (each.stand_in for each in self.recorder.all_externals() if each.stand_in._node is not each.history)
        return {tensor: (tensor._node, tensor._output_nr) for tensor in (*self._tensors, *rewritten) if tensor._node}

    def _follow_history(self) -> list[str]:
        """Hooks hold tensors, whose history has more hooks. Return the code that sets the tangents met on the way."""
        escapes = self._escapes
        lines: list[str] = []
        # The hooks of a tensor that the caller gets run before those that the caller adds, so they stay Python.
        self._moved = set(self._owners().values())
        self._python_state: dict[autodiff.Step[Tensor], tuple[Any, str]] = {}
        self._own_hooks: dict[Tensor | Edge, str] = {}
        seen: set[object] = set()
        while True:
            owners, externals = self._owners(), self.recorder.all_externals()
            self._moved.update(edge for tensor, edge in owners.items() if tensor.retains_grad)
            steps = autodiff.reachable(edge[0] for edge in owners.values())
            fresh: list[Any] = [x for x in (*self._tensors, *externals, *self._moved, *steps) if x not in seen]
            if not fresh:
                return lines
            seen.update(fresh)
            for each in fresh:
                if isinstance(each, Tensor):
                    self._note_hooks(each, each._hooks)
                    if each._tangent is not None:
                        lines.append(
                            self._script.call(tangents.attach, self._tensors[each], escapes.expression(each._tangent))
                        )
                elif isinstance(each, External):
                    self._note_hooks(each.stand_in, each.stand_in._hooks)
                    self._note_edge_hooks((each.history, each.real._output_nr) if each.history else None)
                elif isinstance(each, tuple):
                    self._note_edge_hooks(each)
                elif isinstance(each, AccumulateGrad | Outside):
                    if each._hooks is not None and (each._hooks.before.issued or each._hooks.after.issued):
                        raise self.recorder.needs_rerun("puts a hook on a node that it did not make", self._definition)
                    if isinstance(each, AccumulateGrad) and each.variable._hooks is not None:
                        escapes.expression(each.variable)
                elif (state := pieces.python_state_of(each, self._moved)) is not None:
                    self._python_state[each] = state, escapes.expression(state)

    def _note_edge_hooks(self, edge: Any) -> None:
        if edge is not None and edge[0]._hooks is not None:
            self._note_hooks(edge, edge[0]._hooks.outputs.get(edge[1]))

    def _note_hooks(self, owner: Tensor | Edge, hooks: GradientHooks | None) -> None:
        lists = (hooks.transforms, hooks.after_accumulation) if hooks else ()
        if any(each.issued for each in lists):
            added = [({at: hook for at, hook in each.by_position.items() if at >= 0}, each.issued) for each in lists]
            self._own_hooks[owner] = self._escapes.expression(added)

    def _require_replayable_aliases(self) -> None:
        """A stand-in does not know whose view it is, so a write cannot reach the history of the others."""
        sharers = Counter(each.stand_in._counter for each in self._externals)
        for each in self._externals:
            stand_in, counter = each.stand_in, each.stand_in._counter
            if stand_in._tangent is not each.tangent:
                raise self.recorder.needs_rerun(f"gives {each.label} a tangent", self._definition)
            is_changed = stand_in._node is not each.history or (counter is not None and counter.value)
            if is_changed and (each.real._requires_grad or stand_in._requires_grad):
                if each.real._view is not None or (counter is not None and sharers[counter] > 1):
                    problem = f"writes to {each.label}, which is a view or has one, and takes part in autograd"
                    raise self.recorder.needs_rerun(problem, each.window.cell.written_at)
                self._script.guard(f"{each.variable}._view is None", f"{each.label} is not a view")

    # Tensors

    def _output(self, output: Output) -> str:
        self._outputs[variable := self._script.variable()] = output
        return variable

    def _data(self, tensor: Tensor) -> str:
        cell, steps = tensor._data
        if cell in self.recorder.borrowed:
            raise self.recorder.needs_rerun("keeps memory that it shares with a NumPy array", cell.written_at)
        if cell not in self._cells:
            self._cells[cell] = self._output(Output(cell.value, cell.strides))
            self._on_host.update([] if tensor.is_cuda else [self._cells[cell]])
        return (
            self._script.call(view_array, self._cells[cell], self._script.sized(steps)) if steps else self._cells[cell]
        )

    def _read_inputs(self) -> None:
        """Take what the call's effects would change."""
        script, owners = self._script, self._owners()
        reached = set(autodiff.reachable(edge[0] for edge in owners.values()))
        for each in self._externals:
            variable, stand_in = each.variable, each.stand_in
            array = f"{variable}._data"
            self._cells[each.window.cell] = array if stand_in._data is each.window else script.compute(array)
            self._on_host.update([] if stand_in.is_cuda else [self._cells[each.window.cell]])
            if stand_in._counter is not None:
                self._counters.setdefault(stand_in._counter, f"{variable}._counter")
            if each.history is None and stand_in._node is None and stand_in._requires_grad != each.real._requires_grad:
                script.actions.append(f"{variable}._requires_grad = {stand_in._requires_grad}")
            accumulator = stand_in._accumulator() if stand_in._accumulator else None
            if each.history is not None and (each.history in reached or each.history._hooks):
                self._edges[each.history, each.real._output_nr] = script.compute(script.call(edge_of, variable))
            if accumulator in reached and each.history is not None:
                raise self.recorder.needs_rerun(
                    f"turns {each.label} into a leaf, and differentiates it", self._definition
                )
            if accumulator is not None and accumulator in reached:
                self._edges[accumulator, 0] = script.compute(script.call(edge_of, variable))

    def _make_tensors(self) -> None:
        script = self._script
        for tensor, variable in self._tensors.items():
            counter = tensor._counter
            if counter is not None and counter not in self._counters:
                self._counters[counter] = script.compute(script.call(native_tensors.counter_maker()))
                script.actions += [f"{self._counters[counter]}.value = {counter.value}"] * bool(counter.value)
            layout = script.sized(tensor._type), script.sized(tensor._strides)
            is_plain = type(tensor) is Tensor and not tensor.is_cuda
            kind = () if is_plain else (script.constant(tensor.device), script.constant(type(tensor)))
            make = make_tensor if kind else native_tensors.tensor_maker()
            made = script.call(make, *layout, self._data(tensor), self._counters[counter] if counter else "None", *kind)
            script.actions.append(f"{variable} = {made}")
            script.actions += [f"{variable}._requires_grad = True"] * tensor._requires_grad

    def _change_inputs(self) -> None:
        script = self._script
        counters = filter(None, dict.fromkeys(each.stand_in._counter for each in self._externals))
        counting = [f"{self._counters[each]}.value += {each.value}" for each in counters if each.value]
        self._counting = len(script.actions), counting
        """The lines that count writes, and their place among the actions."""
        moved = [
            (each.variable, script.compute(self._data(each.stand_in)))
            for each in self._externals
            if each.stand_in._data is not each.window
        ]
        script.actions += (f"{variable}._data, {variable}._view = {data}, None" for variable, data in moved)

    def _attach_views(self) -> None:
        script = self._script
        for tensor, variable in self._tensors.items():
            if (view := tensor._view) and tensor._counter:
                missed_writes = tensor._counter.value - view.version
                model = script.sized(
                    effects.ViewModel(view.steps, missed_writes, view.restriction, view.shares_tangent, view.is_severed)
                )
                script.actions.append(
                    script.call(effects.make_view, variable, self._escapes.expression(view.base), model)
                )

    # History

    def _attach_history(self) -> None:
        script, owners = self._script, self._owners()
        aliases = {node: (counter, array, strides) for node, counter, array, strides in self._aliasable()}
        aliasable = {node: counter for node, (counter, _, _) in aliases.items()}
        owner_names: dict[object, str | None] = {
            step: each.initial.name
            for each in self._externals
            for step in (each.history, each.stand_in._accumulator and each.stand_in._accumulator())
        }
        for cut in pieces.cut_history(list(dict.fromkeys(owners.values()))):
            piece = pieces.Piece(self.recorder, cut, self._counters, aliasable)
            if piece.device is not CPU:
                devices = {edge: tensor.device for tensor, edge in owners.items()}
                piece.output_devices = tuple(devices.get(edge, piece.device) for edge in cut.outputs)
            layouts, values = [], []
            for node, hooks, alias_of in piece.values:
                _, array, strides = (
                    aliases[node] if alias_of else (None, self._copy(node), contiguous_strides(node.type.shape))
                )
                device = CPU if array in self._on_host else piece.device
                layouts.append(Layout(node.type, strides, hooks is not None, device))
                if hooks is not None:
                    counter = self._counters[alias_of] if alias_of else "None"
                    array = script.call(packed, self._late(hooks), script.sized(layouts[-1]), array, counter)
                values.append(array)
            states = {at: self._python_state[step] for at, step in enumerate(cut.steps) if step in self._python_state}
            captured_state = {at: state for at, (state, _) in states.items()}
            derivatives = Derivatives(piece, layouts, script.symbols, captured_state, Variant)
            self.gradient_owners.append([owner_names.get(step) for step, _ in cut.inputs])
            self.backwards.append((derivatives, captured_state))
            parts = map(self._edge, cut.inputs), values, (self._counters[counter] for counter in piece.watched)
            python_state = f"{{{', '.join(f'{at}: {code}' for at, (_, code) in states.items())}}}"
            sized = script.sized(piece.output_types), as_tuple(derivatives.symbols)
            node_code = script.call(
                CompiledBackward, script.constant(derivatives), *sized, *map(as_tuple, parts), python_state
            )
            made = script.compute(node_code)
            self._edges.update({edge: f"({made}, {position})" for position, edge in enumerate(cut.outputs)})
        for tensor, edge in owners.items():
            if tensor in self._tensors:
                script.actions.append(
                    f"{self._tensors[tensor]}._node, {self._tensors[tensor]}._output_nr = {self._edges[edge]}"
                )
        for each in self._externals:
            if each.history is not None and each.history._retains(each.stand_in):
                script.actions.append(f"{each.variable}.retain_grad()")
            if each.stand_in._node is not each.history:
                history = self._edges[owners[each.stand_in]] if each.stand_in in owners else "None"
                script.actions.append(
                    script.call(effects.set_history, each.variable, history, str(each.stand_in._requires_grad))
                )
        script.actions += (
            f"{self._escapes.expression(x)}.retain_grad()" for x in owners if x._node and x._node._retains(x)
        )
        for owner, added in self._own_hooks.items():
            target = self._escapes.expression(owner) if isinstance(owner, Tensor) else self._edges[owner]
            script.actions.append(script.call(effects.add_hooks, target, added))

    def _late(self, hooks: Any) -> str:
        """Saved-tensor hooks are found only once the pieces are. By then the tensors are made."""
        escapes, tensors, lines = self._escapes, len(self._tensors), len(self._escapes.lines)
        expression = escapes.expression(hooks)
        if len(self._tensors) > tensors or len(self.recorder.all_externals()) > len(self._externals):
            raise self.recorder.needs_rerun("has saved-tensor hooks that hold on to its tensors", self._definition)
        self._script.actions += escapes.lines[lines:]
        return expression

    def _copy(self, node: Node) -> str:
        if node not in self._copies:
            self._copies[node] = self._output(Output.contiguous(node))
        return self._copies[node]

    def _aliasable(self) -> Iterator[tuple[Node, VersionCounter, str, Any]]:
        """Values that backward could read straight from a tensor of the caller's."""
        windows = [
            (each.window, each.stand_in._counter) for each in self._externals if each.stand_in._data is each.window
        ]
        # Memory with two counters, as after `.data`, could change without ours noticing; then the first one owns it.
        seen: set[Cell] = set()
        for (cell, _), counter in (*windows, *((tensor._data, tensor._counter) for tensor in self._tensors)):
            if counter is not None and cell not in seen:
                seen.add(cell)
                yield cell.value, counter, self._cells[cell], cell.strides

    def _edge(self, edge: Edge) -> str:
        step = edge[0]
        if edge in self._edges:
            return self._edges[edge]
        if isinstance(step, AccumulateGrad) and step.variable in self._tensors:
            return self._script.call(edge_of, self._tensors[step.variable])
        assert isinstance(step, AccumulateGrad | DeadEnd)
        return self._script.constant((DeadEnd(()), 0))

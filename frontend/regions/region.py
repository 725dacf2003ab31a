"""The recorder for a body. It runs once, on stand-ins, and leaves a graph and a tape of its own."""

from __future__ import annotations

import weakref
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from aotgrad.frontend import dispatch, gpu, memory
from aotgrad.frontend.autograd import tangents, tape
from aotgrad.frontend.autograd.saved import SavedTensor
from aotgrad.frontend.autograd.tape import Edge, edge_of
from aotgrad.frontend.capture.recorder import Recorder
from aotgrad.frontend.errors import CaptureError
from aotgrad.frontend.memory import Cell, Window
from aotgrad.frontend.modes import current, recording_to, using
from aotgrad.frontend.rerun.stretch import natively
from aotgrad.frontend.tensor import Tensor, make_tensor
from aotgrad.ir import autodiff, ops
from aotgrad.ir.graph import Graph, Node, in_order, is_check, returning
from aotgrad.ir.op import Attrs, Op
from aotgrad.ir.origin import Origin
from aotgrad.ir.sizes import Shape, Size
from aotgrad.ir.types import TensorType, contiguous_strides
from aotgrad.runtime import devices
from aotgrad.runtime.dtypes import Array
from aotgrad.runtime.versions import VersionCounter


class UntraceableCallback(CaptureError):
    """Outside any capture, a body called a hook, custom function or kernel that needs real values."""


class Scope(Graph):
    """The graph of a body and of all its derivatives. It lists no nodes, so those that nobody refers to are freed."""

    def __init__(self, name: str, *, gives_zeros: bool = False) -> None:
        super().__init__(name)
        self.gives_zeros = gives_zeros
        """Whether eager mode gives zero gradients to what only a body that did not run would use."""

    def add(self, op: Op, inputs: Sequence[Node], attrs: Attrs) -> Node:
        return Node(self, op, tuple(inputs), attrs)

    def add_input(self, name: str, type: TensorType, strides: Shape | None = None) -> Node:
        return self.add(ops.input, (), {"name": name, "type": type, "strides": strides})


@dataclass
class Surroundings:
    """What a scope's nodes and edges stand for in the world around it."""

    scope: Scope
    values: dict[Node, Tensor] = field(default_factory=dict)
    edges: Mapping[Edge, Edge | None] = field(default_factory=dict)
    """An edge that is missing here stands for itself. They differ when a compiled call has made its nodes again."""

    counters: dict[Node, VersionCounter] = field(default_factory=dict)
    """The body's own version counters for those of `values` that it leaves as they are."""
    is_native: bool = False
    """Whether the body holds code that was compiled, which NumPy must not evaluate."""

    def copy(self) -> Surroundings:
        return replace(self, values=dict(self.values), counters={})


class Port(NamedTuple):
    """A value that enters or leaves a body, and where its gradient goes."""

    node: Node
    edge: Edge | None = None
    device: devices.device | None = None


class Entrance(tape.Node):
    """The history of a value that the body gets anew on each run."""

    __slots__ = ()


class Lifted(NamedTuple):
    """A tensor from around the body."""

    given: Tensor
    outer: Tensor
    """What holds its state out there."""
    stand_in: Tensor
    initial: Node
    state: tuple[Any, ...]

    @property
    def is_written(self) -> bool:
        return self.stand_in._data.cell.value is not self.initial

    def write_back(self, value: Tensor) -> None:
        dispatch.store(self.outer, value._here())


def _step_of(edge: Edge) -> tape.Node:
    assert isinstance(edge[0], tape.Node)
    return edge[0]


def _state_of(tensor: Tensor) -> tuple[Any, ...]:
    """All about a tensor, but for its value, that a body could change."""
    node_hooks = tensor._node._hooks if tensor._node else None
    hooks = (tensor._hooks, *(node_hooks.outputs.values() if node_hooks else ()))
    counts = [(each.transforms.issued, each.after_accumulation.issued, each.retainer) for each in hooks if each]
    return id(tensor._data), id(tensor._tangent), tensor._node, tensor._requires_grad, counts


class Region(Recorder):
    """A stand-in has its tensor's own history, so the body's tape joins the one around it."""

    def __init__(self, surroundings: Surroundings) -> None:
        super().__init__(surroundings.scope.name)
        self.surroundings = surroundings.copy()
        self.graph = self.scope = surroundings.scope
        self.outer = outer = current.recorder
        self.checks: list[Node] = []
        self._lifted: dict[int, Lifted] = {}
        """By the id of the outer tensor, and by that of its stand-in."""
        self._made: list[tuple[weakref.ref[Cell], devices.device]] = []
        if outer is not None:
            self.script, self.reach, self.size_requirements = outer.script, outer.reach, outer.size_requirements
            self.set_ups, self.is_for_library = outer.set_ups, outer.is_for_library

    # Entering and leaving

    def slot(self, name: str, type: TensorType, requires_grad: bool, device: devices.device) -> tuple[Tensor, Port]:
        self.note_device(device)
        node, edge = self.graph.add_input(name, type), (Entrance((), (type,)), 0) if requires_grad else None
        strides = contiguous_strides(type.shape)
        tensor = make_tensor(type, strides, Window(Cell(node, strides)), dispatch.new_counter(), device)
        return edge[0]._standing_for(tensor, 0) if edge else tensor, Port(node, edge)

    def stand_in(self, tensor: Tensor) -> Tensor:
        data = tensor._data
        if type(data) is Window and isinstance(data.cell.value, Node):
            if (graph := data.cell.value.graph) is self.graph:
                return tensor
            is_over = self.outer is None or (isinstance(graph, Scope) and graph not in self._scopes_around())
            # In a re-run it may get data, as a leftover.
            if is_over and not memory.settle(tensor) and not memory.is_on_gpu(tensor):
                raise self.needs_rerun("uses a tensor that escaped from an earlier trace")
        with recording_to(self.outer):
            outer = tensor._here()
        return (self._lifted.get(id(outer)) or self._lift_outer(tensor, outer)).stand_in

    def _lift_outer(self, given: Tensor, outer: Tensor) -> Lifted:
        if outer.is_meta:
            raise NotImplementedError(f"{self.name}: meta tensors are not supported")
        with recording_to(self.outer):
            edge, tangent = edge_of(outer), tangents.tangent_of(outer)
        self.note_device(outer._device)
        node = self.graph.add_input("outer", outer._type)
        window = Window(Cell(node, outer._strides))
        counter = outer._counter and self._counters.setdefault(outer._counter, VersionCounter())
        stand_in = make_tensor(outer._type, outer._strides, window, counter, outer._device)
        if counter is not None:
            self.surroundings.counters[node] = counter
        if edge is not None:
            _step_of(edge)._standing_for(stand_in, edge[1])
        tangents.attach(stand_in, None if tangent is None else self.stand_in(tangent))
        self.surroundings.values[node] = outer
        lifted = Lifted(given, outer, stand_in, node, _state_of(stand_in))
        self._lifted[id(outer)] = self._lifted[id(stand_in)] = lifted
        return lifted

    def port(self, tensor: Tensor) -> Port:
        here = self.stand_in(tensor)
        edge = edge_of(here) if current.modes.records else None
        if edge is not None and _step_of(edge)._scope is not self.scope:  # a gradient must start within
            return self.port(ops.copy(here))
        return Port(self.node_of(here), edge, here._device)

    def written(self) -> list[Lifted]:
        """The tensors from around the body that it wrote to. Any other change to them is refused."""
        lifted = [each for key, each in self._lifted.items() if key == id(each.outer)]
        advice = "Pass it in and return its new value, or work on a clone()."
        for each in lifted:
            what = f"a {each.outer._type} tensor from outside"
            if _state_of(each.stand_in) != each.state:
                raise self.refuse(f"changes the history, hooks or layout of {what}", advice)
            others = (other.outer for other in lifted if other is not each)
            if each.is_written and any(memory.may_alias(each.outer, other) for other in others):
                raise self.refuse(f"writes to {what}, and also uses another view of it", advice)
        return [each for each in lifted if each.is_written]

    def subgraph(self, inputs: Sequence[Node], results: Sequence[Node], checks: Sequence[Node]) -> ops.Subgraph:
        graph = Graph(self.name)
        copies = {node: graph.add_input(node.attrs["name"], node.type) for node in inputs}
        for node in in_order([*checks, *results][::-1], copies.__contains__):
            if node not in copies:
                graph.origin = node.origin
                copies[node] = graph.add(node.op, [copies[each] for each in node.inputs], node.attrs)
        for node, copy in copies.items():
            copy.name = node.name
        return returning(graph, [copies[node] for node in results])

    def constants(self, results: Sequence[Node]) -> list[Node]:
        """The inputs from around the body that these need."""
        return [node for node in in_order(results, lambda _: False) if node in self.surroundings.values]

    def run(self, body: ops.Subgraph, operands: Sequence[Tensor]) -> list[Tensor]:
        """Apply a graph in the world around, to get tensors of their own without history.

        If a GPU is involved, all of it runs there.
        """
        for each in operands:
            self.note_device(each._device)
        if self.gpu is None:
            return self._run_on(devices.CPU, body, operands)
        with recording_to(self.outer), using(grad=False, forward_grad=False):
            if self.outer is not None:
                return self._run_on(self.gpu, body, [dispatch.moved(each, self.gpu) for each in operands])
            pairs = zip(gpu.evaluate_body(body, operands, self.gpu), body.results, strict=True)
            return [_owning(array, node.type, self.gpu) for array, node in pairs]

    def placed(self, results: list[Tensor], places: Sequence[devices.device | None]) -> list[Tensor]:
        """What `run` gave, each on the device that the body had it on."""
        if self.gpu is None:
            return results
        with recording_to(self.outer):
            return [dispatch.moved(each, place or self.gpu) for each, place in zip(results, places, strict=True)]

    def _run_on(self, device: devices.device, body: ops.Subgraph, operands: Sequence[Tensor]) -> list[Tensor]:
        def applied() -> list[Tensor]:
            values = dict(zip(body.graph.inputs, operands, strict=True))
            for node in (node for node in body.graph if node not in values):
                given = [values[each] for each in node.inputs]
                values[node] = dispatch.apply(node.op, given, node.attrs, device=device)
            return [dispatch.contiguous_copy(values[x]) for x in body.results]

        is_eager = self.outer is None and current.stretch is None and not self.surroundings.is_native
        with recording_to(self.outer), using(grad=False, forward_grad=False):
            if is_eager:
                arrays = body.evaluate([memory.array_of(each) for each in operands])
                return [
                    _owning(np.array(x, order="C"), node.type) for x, node in zip(arrays, body.results, strict=True)
                ]
            return natively(applied) if self.outer is None else applied()

    def fill_leftovers(self) -> None:
        """Give data to what the body made and someone kept, such as a module's cache, if all runs share it."""
        shared = {node: x for node, x in self.surroundings.values.items() if not x.requires_grad}
        kept = {cell: device for each, device in self._made if (cell := each()) is not None}
        unknown: set[Node] = set()
        for node in in_order([cell.value for cell in kept], shared.__contains__):
            if node not in shared and (node.op is ops.input or not unknown.isdisjoint(node.inputs)):
                unknown.add(node)
        if cells := [cell for cell in kept if cell.value not in unknown]:
            inputs = self.constants(nodes := [cell.value for cell in cells])
            results = self.run(self.subgraph(inputs, nodes, ()), [shared[node] for node in inputs])
            for cell, result in zip(cells, self.placed(results, [kept[cell] for cell in cells]), strict=True):
                if memory.settle(laid_out := dispatch.restrided(result, cell.strides)) or memory.is_on_gpu(laid_out):
                    cell.array = laid_out._data

    # What a recorder is asked

    def record(
        self, op: Op, operands: Sequence[Tensor], attrs: Attrs, strides: Shape, device: devices.device | None
    ) -> Window:
        window = super().record(op, operands, attrs, strides, device)
        if is_check(window.cell.value):
            self.checks.append(window.cell.value)
        self._made.append((weakref.ref(window.cell), device or devices.CPU))
        return window

    def read(self, tensor: Tensor, doing: str, advice: str) -> Array:
        """Outside any capture, a value that is the same on every run of the body can be had."""
        node, values = self.node_of(self.stand_in(tensor)), self.surroundings.values
        inputs = [each for each in in_order([node], lambda _: False) if each.op is ops.input]
        if not all(each in values for each in inputs):
            raise self.refuse(f"{doing}, which is not the same for every run of its function", advice)
        (result,) = self.run(self.subgraph(inputs, [node], ()), [values[each] for each in inputs])
        with recording_to(self.outer):
            array = memory.array_of(result, doing)
        array.flags.writeable = False
        return array

    def decide(self, size: Size) -> bool | None:
        return self.outer.decide(size) if self.outer else None

    def entering_compiled_code(self) -> None:
        self.surroundings.is_native = True
        if self.outer is not None:
            self.outer.entering_compiled_code()

    def refuse(self, problem: str, advice: str, origin: Origin | None = None) -> CaptureError:
        if self.outer is None:
            return super().refuse(problem, advice, origin)
        return self.outer.refuse(f"calls {self.name}(), which {problem}", advice, origin)

    def needs_rerun(self, problem: str, origin: Origin | None = None) -> CaptureError:
        if self.outer is None:
            return self.refuse(problem, "Do that outside of it.", origin)
        return self.outer.needs_rerun(f"calls {self.name}(), which {problem}", origin)

    @contextmanager
    def calling_back(self, callback: str) -> Iterator[None]:
        try:
            with self.outer.calling_back(callback) if self.outer else nullcontext():
                yield
        except CaptureError as error:
            if self.outer is None:
                raise UntraceableCallback(*error.args) from error
            raise

    @contextmanager
    def deriving(
        self, roots: Sequence[Edge], targets: Collection[Edge], sinks: Collection[Any] | None
    ) -> Iterator[None]:
        """A backward in the body cannot see past an entrance, where other runs would lead it on."""
        reached = autodiff.reachable(edge[0] for edge in roots)
        entrances = {step for step in reached if isinstance(step, Entrance) and step._scope is self.scope}
        ends: set[Any] = {*(step for step, _ in targets), *(sinks or ())}
        around = self._scopes_around()
        older = {step for step in ends if step._scope in around or step in entrances}
        if entrances and (sinks is None or (older and len(older | entrances) > 1)):
            advice = "Differentiate with aotgrad.func.grad, or detach() them first."
            raise self.refuse("differentiates through the history of its arguments", advice)
        if any(getattr(step, "_is_native", False) for step in reached):
            self.entering_compiled_code()
        outer = self.differentiating
        with self.outer.deriving(roots, targets, sinks) if self.outer else nullcontext():
            try:
                yield
            finally:
                self.differentiating = outer

    def _scopes_around(self) -> list[object]:
        if isinstance(self.outer, Region):
            return [self.outer.scope, *self.outer._scopes_around()]
        return [None, self.outer and self.outer.scope]

    def grad_of(self, tensor: Tensor) -> Tensor | None:
        here = self.stand_in(tensor)
        if id(here) not in self._lifted:
            return here._grad
        with recording_to(self.outer):
            return self._lifted[id(here)].outer._grad_here()

    def set_grad(self, tensor: Tensor, grad: Tensor | None) -> None:
        here = self.stand_in(tensor)
        if id(here) in self._lifted:
            raise self.refuse("sets the .grad of a tensor from outside", "Get gradients from aotgrad.func.grad.")
        here._grad = grad

    def number_input(self, name: str, expression: str) -> Tensor:
        assert self.outer is not None
        return self.outer.number_input(name, expression)

    def saving(self, saved: SavedTensor, tensor: Tensor) -> None:
        """Backward computes a body's values again, so there is nothing to choose, and no need for checkpoints."""

    @contextmanager
    def checkpointing(self, arguments: Sequence[Tensor]) -> Iterator[None]:
        yield


def _owning(array: Any, type: TensorType, device: devices.device = devices.CPU) -> Tensor:
    return make_tensor(type, contiguous_strides(type.shape), array, dispatch.new_counter(), device)

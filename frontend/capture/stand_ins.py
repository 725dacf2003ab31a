"""The caller's tensors during capture. Each gets a stand-in, which takes its changes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from aotgrad.frontend.autograd import tangents
from aotgrad.frontend.autograd.hooks import HookList
from aotgrad.frontend.autograd.tape import Node as TapeNode, hooks_of_leaf
from aotgrad.frontend.capture.reach import Reach
from aotgrad.frontend.capture.refusals import Refusals
from aotgrad.frontend.capture.script import Script
from aotgrad.frontend.memory import Cell, Window
from aotgrad.frontend.modes import require_python
from aotgrad.frontend.tensor import Tensor, make_tensor
from aotgrad.ir.graph import Graph, Node
from aotgrad.ir.sizes import Shape
from aotgrad.ir.types import TensorType
from aotgrad.runtime import devices
from aotgrad.runtime.versions import VersionCounter


class Outside(TapeNode):
    """The history that a tensor brought along, which is different on every call."""

    __slots__ = ()

    def name(self) -> str:
        require_python("asks about the history of a tensor of its caller")
        return super().name()


@dataclass(eq=False)
class External:
    """One of the caller's tensors, its stand-in, and what the stand-in started with."""

    real: Tensor
    stand_in: Tensor
    variable: str
    label: str
    window: Window
    initial: Node
    history: Outside | None
    tangent: Tensor | None = None
    grad_assigned: bool = False
    hooks_inherited: bool = False

    @property
    def is_written(self) -> bool:
        return self.window.cell.value is not self.initial


class StandIns(Refusals):
    """The caller's tensors become inputs of the graph."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.graph = Graph(name)
        self.script = Script()
        self.reach = Reach(self.script, self)
        self.externals: dict[int, External] = {}
        """By the id of the real tensor, and by that of its stand-in."""
        self.feeds: dict[Node, str] = {}
        """For each input, the replay's expression for its array."""
        self.gpu: devices.device | None = None
        """If any tensor is on one, the whole program runs there."""
        self.adds_to_callers_grads = False
        self._counters: dict[VersionCounter, VersionCounter] = {}
        self._initial: dict[Cell, Node] = {}

    def note_device(self, device: devices.device | None) -> None:
        if device is not None and device.type == "cuda":
            if self.gpu not in (None, device):
                raise self.needs_rerun(f"uses both {self.gpu} and {device}")
            self.gpu = device

    def new_input(
        self,
        name: str,
        type: TensorType,
        strides: Shape | None = None,
        feed: str | None = None,
        device: devices.device = devices.CPU,
    ) -> Tensor:
        self.note_device(device)
        node = self.graph.add_input(name, type, strides)
        if feed is not None:
            self.feeds[node] = feed
        strides = node.attrs["strides"]
        return make_tensor(type, strides, Window(Cell(node, strides)), VersionCounter(), device)

    def stand_in(self, tensor: Tensor) -> Tensor:
        data = tensor._data
        if type(data) is Window and isinstance(data.cell.value, Node):
            if data.cell.value.graph is not self.graph:
                advice = "Return it from that function instead."
                raise self.refuse("uses a tensor that escaped from an earlier capture", advice)
            return tensor
        if id(tensor) not in self.externals:
            self._lift(tensor)
        return self.externals[id(tensor)].stand_in

    def _lift(self, real: Tensor) -> None:
        variable, label = self.reach.variable_of(real), self.reach.label_of(real)
        if variable is None:
            advice = "Pass it as an argument, or keep it in a variable, attribute, list or dict."
            raise self.refuse(f"uses a {real._type} tensor that it gets by a way that cannot be guarded", advice)
        window, history = self._window_for(real, variable, label), None if real._node is None else Outside(())
        counter = None if real._counter is None else self._counters.setdefault(real._counter, VersionCounter())
        self.note_device(real._device)
        stand_in = make_tensor(real._type, real._strides, window, counter, real.device)
        stand_in._requires_grad, stand_in._node, stand_in._output_nr = real._requires_grad, history, real._output_nr
        external = External(real, stand_in, variable, label, window, self._initial[window.cell], history)
        self.externals[id(real)] = self.externals[id(stand_in)] = external
        if real._tangent is not None:
            external.tangent = self.stand_in(real._tangent)
            tangents.attach(stand_in, external.tangent)

    def _window_for(self, real: Tensor, variable: str, label: str) -> Window:
        node = self.graph.add_input(label, real._type, real._strides)
        self.feeds[node] = f"{variable}._data"
        return self._starting_at(node, real._strides)

    def _starting_at(self, node: Node, strides: Shape) -> Window:
        self._initial[cell := Cell(node, strides)] = node
        return Window(cell)

    def all_externals(self) -> list[External]:
        return list(dict.fromkeys(self.externals.values()))

    def as_the_user_has(self, tensor: Tensor) -> Tensor:
        return self.externals[id(tensor)].real if id(tensor) in self.externals else tensor

    # What is guarded only once the function asks for it

    def grad_of(self, tensor: Tensor) -> Tensor | None:
        here = self.stand_in(tensor)
        external = self.externals.get(id(here))
        if external is None or external.grad_assigned:
            return here._grad
        self.reach.visit(f"{external.variable}._grad", external.real._grad, f"{external.label}.grad")
        return external.real._grad

    def set_grad(self, tensor: Tensor, grad: Tensor | None) -> None:
        here = self.stand_in(tensor)
        here._grad = grad
        if id(here) in self.externals:
            self.externals[id(here)].grad_assigned = True

    def accumulating_into(self, leaf: Tensor) -> None:
        external = self.externals.get(id(leaf))
        self.adds_to_callers_grads |= external is not None and not external.grad_assigned

    def base_of(self, tensor: Tensor) -> Tensor | None:
        here = self.stand_in(tensor)
        root = here._root()
        if external := self.externals.get(id(root)):
            if external.real._view is not None:
                raise self.needs_rerun(f"asks for the base of {external.label}, which is a view")
            self.script.guard(f"{external.variable}._view is None", f"{external.label} is not a view")
        return self.as_the_user_has(root) if here._view else None

    def require_own_counter(self, counter: VersionCounter) -> None:
        if counter in self._counters.values():
            raise self.needs_rerun("reads the version of a tensor of its caller")

    def moving(self, here: Tensor, type: TensorType, strides: Shape) -> None:
        """The function would go on to read the old layout off the caller's tensor."""
        if id(here) in self.externals and (type, strides) != (here._type, here._strides):
            raise self.needs_rerun(f"changes the shape, strides or dtype of {self.externals[id(here)].label}")

    def inherit_hooks(self, here: Tensor) -> None:
        """Guard the hooks that the caller put on a tensor, and give them to its stand-in."""
        external = self.externals.get(id(here))
        if external is None or external.hooks_inherited:
            return
        external.hooks_inherited, real, variable = True, external.real, external.variable
        description = f"the hooks of {external.label}"
        if real._node is not None:
            if real._node._hooks is not None:
                raise self.needs_rerun(f"depends on {description}, which is not a leaf")
            self.script.guard(f"{variable}._node._hooks is None", description)
            return
        installed = real._hooks and _installed_hooks(real)
        with self.calling_back(description):
            self.reach.visit(
                f"({variable}._hooks and {self.script.call(_installed_hooks, variable)})", installed, description
            )
        if installed:
            transforms, after_accumulation, has_node_hooks = installed
            if has_node_hooks:
                raise self.needs_rerun(f"depends on hooks on the AccumulateGrad node of {external.label}")
            _put_first(hooks_of_leaf(here).transforms, transforms)
            _put_first(hooks_of_leaf(here).after_accumulation, after_accumulation)


def _installed_hooks(leaf: Tensor) -> Any:
    hooks, node = hooks_of_leaf(leaf), leaf._accumulator() if leaf._accumulator else None
    return hooks.transforms.snapshot(), hooks.after_accumulation.snapshot(), bool(node and node._hooks)


def _put_first(hooks: HookList, inherited: tuple[Any, ...]) -> None:
    """At negative positions, which tells them from those that replay has to register."""
    own = dict(hooks.by_position)
    hooks.by_position.clear()
    hooks.by_position.update({**dict(enumerate(inherited, -len(inherited))), **own})

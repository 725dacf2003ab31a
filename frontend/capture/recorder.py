"""Records what ops do to tensors during capture, without touching any tensor of the caller's."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from aotgrad.frontend.autograd.saved import SavedTensor
from aotgrad.frontend.autograd.tangents import DualLevel
from aotgrad.frontend.autograd.tape import AccumulateGrad, Edge
from aotgrad.frontend.capture import purity
from aotgrad.frontend.capture.stand_ins import Outside, StandIns
from aotgrad.frontend.errors import users_line, users_stack
from aotgrad.frontend.memory import Cell, Window
from aotgrad.frontend.modes import SavingHooks, current
from aotgrad.frontend.tensor import Tensor
from aotgrad.ir import autodiff, ops, sizes
from aotgrad.ir.graph import Node, in_order
from aotgrad.ir.op import Attrs, Op
from aotgrad.ir.origin import Origin
from aotgrad.ir.sizes import Shape, Size
from aotgrad.ir.types import TensorType, contiguous_strides
from aotgrad.runtime import devices, dtypes
from aotgrad.runtime.versions import VersionCounter

MAX_NODES = 100_000

SetUp = Callable[[], Callable[[], object]]
"""Makes a change to Python state, and returns the function that undoes it."""


@dataclass
class Checkpoints:
    """What the partitioner has to know of the calls of `checkpoint`."""

    depth: int = 0
    made: set[Node] = field(default_factory=set)
    """Within one."""
    arguments: set[Node] = field(default_factory=set)
    saved_outside: set[Node] = field(default_factory=set)
    saved_inside: list[SavedTensor] = field(default_factory=list)
    read: dict[VersionCounter | None, Node] = field(default_factory=dict)
    """Eager would read these tensors again, so they can be kept instead of copied."""

    def leave(self, made: set[Node]) -> None:
        """Eager makes these values anew for backward, so a later write to one of them does no harm."""
        self.made |= made
        self.read = {counter: node for counter, node in self.read.items() if node not in made}
        for saved in self.saved_inside:
            if saved.tensor is not None and saved.counter.value == saved.version:
                cell, steps = saved.tensor._here()._data
                if cell.value in made:
                    saved.counter, saved.version = VersionCounter(), 0
                    saved.tensor = saved.tensor._here()._alias(saved.counter)
                    saved.tensor._data = Window(Cell(cell.value, cell.strides), steps)
        if not self.depth:
            self.saved_inside.clear()

    @cached_property
    def boundaries(self) -> set[Node]:
        """Where recomputing stops: a checkpoint is run again only for what it saved itself."""
        behind_saved = in_order(self.saved_outside, self.made.__contains__) if self.made else ()
        return self.arguments | self.made.intersection(behind_saved)


class Recorder(StandIns):
    function: Callable[..., Any]
    """The one that is captured, once it is guarded."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.borrowed: dict[Cell, tuple[dtypes.Array, Node]] = {}
        self.size_requirements: dict[Size, str] = {}
        """Expressions that must not be negative, and the error if one is."""
        self.maybe_aliased: set[Cell] = set()
        """The two sides of a reshape that copies, but that would be a view if a symbolic size were 1."""
        self.scope = object()
        self.set_ups: list[SetUp] = []
        self.checkpoints = Checkpoints()
        self.outer_saving = current.saving
        self.differentiating: Origin | None = None
        """The forward line of the node that backward is running."""
        self._recomputing: Origin | None = None
        """The line of the node that backward is making again."""
        self._lines_modes = current.modes
        """Those of the user's line. Our own code may leave grad mode for a moment, which is not worth showing."""
        self.is_inspected = current.is_inspecting or bool(os.environ.get("AOTGRAD_DUMP"))

    # The user's lines and names

    def origin_here(self) -> Origin | None:
        if self._recomputing is not None:
            return self._recomputing._replace(recomputed=True)
        if self.differentiating is not None and self.callback is None:
            return self.differentiating._replace(backward=True)
        if not self.is_inspected or (origin := users_stack()) is None:
            return users_line()
        return origin._replace(setting=tuple(self._setting()))

    def _setting(self) -> Iterator[str]:
        modes, hooks = current.modes, current.saving.stack
        if modes.inference:
            yield "inference_mode"
        elif not modes.grad and self.callback is None and (current.outer_flags or not self._lines_modes.grad):
            yield "no_grad"
        if self.checkpoints.depth:
            yield "checkpoint"
        if hooks:
            yield f"saving through {getattr(hooks[-1][0], '__qualname__', 'hooks')}"
        if self.callback is not None:
            yield f"in {self.callback}"

    def recomputed(self, original: Node, make: Callable[[], Tensor]) -> Tensor:
        self._recomputing = original.origin
        try:
            tensor = make()
        finally:
            self._recomputing = None
        self._name_values({original.name: tensor} if original.name else {})
        return tensor

    def observe_line(self, variables: Mapping[str, Any]) -> None:
        self._lines_modes = current.modes
        self._name_values(variables)

    def _name_values(self, variables: Mapping[str, Any]) -> None:
        """Each keeps the first name that it gets."""
        for name, tensor in variables.items():
            data = tensor._data if issubclass(type(tensor), Tensor) else None
            node = data.cell.value if type(data) is Window and not data.steps else None
            if isinstance(node, Node) and node.op is not ops.input:
                node.name = node.name or name

    # Ops

    def note_device(self, device: devices.device | None) -> None:
        super().note_device(device)
        if self.gpu is not None and self.is_for_library:
            raise self.refuse(f"uses a tensor on {self.gpu}", "Keep it on the CPU, and build with --device cuda.")

    def node_of(self, tensor: Tensor) -> Node:
        cell, steps = tensor._data
        if cell in self.borrowed:
            self.require_unwritten(cell)
        node: Node = ops.view_through(cell.value, steps)
        return node

    def _locate(self, operands: Sequence[Tensor]) -> list[Node]:
        self.graph.origin = self.origin_here()
        if self.checkpoints.depth:
            self.checkpoints.read.update({each._counter: each._data.cell.value for each in operands})
        return [self.node_of(each) for each in operands]

    def record(
        self, op: Op, operands: Sequence[Tensor], attrs: Attrs, strides: Shape, device: devices.device | None
    ) -> Window:
        if device is devices.META:
            raise self.needs_rerun("makes a meta tensor")
        if len(self.graph.dag) >= MAX_NODES:
            raise self.refuse(f"has more than {MAX_NODES:,} ops", "Write its long loops with aotgrad.scan.")
        self.note_device(device)
        return Window(Cell(self.graph.add(op, self._locate(operands), attrs), strides))

    def write(self, target: Tensor, value: Tensor) -> None:
        (new,), (cell, steps) = self._locate([value]), target._data
        if cell in self.maybe_aliased and sizes.asking.oracle is None:
            problem = "writes to a tensor that an earlier reshape may or may not share, depending on a symbolic size"
            raise self.refuse(problem, "Write to a clone() instead.")
        if self.checkpoints.depth and target.is_floating_point() and cell.value.op is ops.input:
            raise self.needs_rerun("writes to a tensor of its caller within a checkpoint, which runs twice")
        try:
            cell.value, cell.written_at = ops.write_through(cell.value, steps, new), self.graph.origin
        except NotImplementedError:
            raise self.needs_rerun("writes through a view whose elements overlap") from None

    def read(self, tensor: Tensor, doing: str, advice: str) -> dtypes.Array:
        raise self.refuse(f"{doing}, which is not known while capturing", advice)

    def decide(self, size: Size) -> bool | None:
        """Whether a size that no present call gives a value is at least 0. None if that cannot be asked."""
        return None

    def entering_compiled_code(self) -> None:
        """A compiled function, or its backward, is about to be traced along with the rest."""

    def borrow(self, array: dtypes.Array) -> Window:
        """The contents of a NumPy array, as a constant. They are guarded if it comes from outside."""
        node = self.graph.add(ops.literal, (), {"data": ops.Literal(array)})
        cell = Cell(node, contiguous_strides(array.shape), written_at=users_line())
        self.borrowed[cell] = array, node
        return Window(cell)

    def require_unwritten(self, borrowed: Cell) -> None:
        array, node = self.borrowed[borrowed]
        if borrowed.value is not node or not purity.same_array(array, node.attrs["data"].array):
            raise self.needs_rerun("writes to memory that it shares with a NumPy array", borrowed.written_at)

    # Autograd

    @contextmanager
    def deriving(
        self, roots: Sequence[Edge], targets: Collection[Edge], sinks: Collection[Any] | None
    ) -> Iterator[None]:
        """A backward inside the function. It cannot continue into history from before the call."""
        reached = set(autodiff.reachable(edge[0] for edge in roots))
        ends = {*(step for step, _ in targets), *(sinks or ())}
        older = {
            step for step in ends if isinstance(step, Outside) or id(getattr(step, "variable", None)) in self.externals
        }
        leaves = {id(step.variable) for step in reached if isinstance(step, AccumulateGrad)}
        for external in self.all_externals():
            if external.history in reached and (
                sinks is None or external.history in sinks or older - {external.history}
            ):
                raise self.needs_rerun(f"differentiates through {external.label}, whose history lies outside it")
            if external.history in reached or id(external.stand_in) in leaves:
                self.inherit_hooks(external.stand_in)
        outer = self.differentiating
        try:
            yield
        finally:
            self.differentiating = outer

    def saving(self, saved: SavedTensor, tensor: Tensor) -> None:
        if self.checkpoints.depth:
            self.checkpoints.saved_inside.append(saved)
        else:
            self.checkpoints.saved_outside.add(self.stand_in(tensor)._data.cell.value)

    def guard_saving_hooks(self, hooks: SavingHooks) -> None:
        """They are about to be traced. Those that the function pushed itself are guarded already."""
        if any(hooks is each for each in self.outer_saving.stack[-1:]):
            with self.calling_back("the saved-tensor hooks"):
                for position, hook in enumerate(hooks):
                    self.reach.visit(f"{self.reach.variable_of(hooks)}[{position}]", hook, "a saved-tensor hook")

    def require_own_dual_level(self, level: DualLevel) -> None:
        if level.opener is not self:
            raise self.refuse("closes its caller's forward-mode level", "Close it where it was opened.")

    @contextmanager
    def checkpointing(self, arguments: Sequence[Tensor]) -> Iterator[None]:
        given = [self.stand_in(each) for each in arguments]
        self.checkpoints.read.update({each._counter: each._data.cell.value for each in given})
        self.checkpoints.arguments.update(each._data.cell.value for each in given if not self.checkpoints.depth)
        earlier = len(self.graph.dag)
        self.checkpoints.depth += 1
        try:
            yield
        finally:
            self.checkpoints.depth -= 1
            self.checkpoints.leave({node for node in list(self.graph)[earlier:] if node.op is not ops.input})

    # For optimizers

    def number_input(self, name: str, expression: str) -> Tensor:
        return self.new_input(
            name, TensorType(dtypes.float64, ()), feed=self.script.call(np.array, f"float({expression})")
        )

    def set_up_first(self, owner: object, set_up: SetUp) -> bool:
        """If `owner` outlives the call, have `set_up` run for real and the capture start again."""
        outlives = self.reach.variable_of(owner) is not None
        if outlives:
            self.set_ups.append(set_up)
        return outlives

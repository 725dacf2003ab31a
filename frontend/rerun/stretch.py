"""Re-running a function: its Python runs as usual, and its ops wait until a value is needed.

The tensors are real, with real history, so this is exact by construction. Only their memory comes
late: each stretch of ops between two reads becomes one native program, cached by its structure.
"""

from __future__ import annotations

import functools
import itertools
import os
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple, TypeVar

import numpy as np

from aotgrad.codegen.jit import Executable, FailedCheck
from aotgrad.frontend import memory
from aotgrad.frontend.errors import capture_error, users_line
from aotgrad.frontend.inspection import folder
from aotgrad.frontend.memory import Cell, Window
from aotgrad.frontend.modes import current
from aotgrad.frontend.rerun import recurring
from aotgrad.frontend.tensor import Tensor
from aotgrad.ir import ops
from aotgrad.ir.graph import Graph, Node, Output
from aotgrad.ir.op import Attrs, Op
from aotgrad.ir.origin import Origin
from aotgrad.ir.sizes import Shape, Symbol
from aotgrad.ir.types import TensorType, contiguous_strides
from aotgrad.runtime import signals
from aotgrad.runtime.dtypes import Array

# Keeps compile time bounded, and lets the rounds of a long loop share programs.
_MAX_INSTRUCTIONS = 4096
_PROGRAMS_KEPT = 512

T = TypeVar("T")
Instruction = tuple[Op, tuple[int, ...], tuple[tuple[str, Any], ...]]
Outputs = tuple[tuple[int, Shape], ...]
Writes = tuple[tuple[int, int], ...]


class _Entry(NamedTuple):
    """The result of one instruction. It is far cheaper to make than a graph node."""

    stretch: Stretch
    number: int
    type: TensorType

    @property
    def _type(self) -> TensorType:
        return self.type

    def _apply(self, op: Op, operands: Sequence[_Entry], attrs: Attrs) -> _Entry:
        return self.stretch._add(op, operands, attrs, op.meta(op, *(each.type for each in operands), **attrs))


class _Abandoned:
    """In place of a stretch that will never run."""

    def flush(self) -> None:
        raise RuntimeError("this tensor has no data: the compiled call that made it was cut short")


class Stretch:
    def __init__(self, strict_name: str | None = None, generalises: bool = True) -> None:
        """With `strict_name`, the function of that name may read values only in its callbacks."""
        self._strict_name, self._generalises = strict_name, generalises
        self._lock = threading.RLock()
        """Another thread may flush the stretch, to get at its results."""
        self._start()

    def _start(self) -> None:
        self._lifted_per_owner: Counter[int] = Counter()
        self._instructions: list[Instruction] = []
        self._arrays: dict[int, Array] = {}
        """By the number of the instruction that each is meant for."""
        self._results: list[weakref.ref[Cell]] = []
        self._lifted: dict[int, tuple[_Entry, Cell]] = {}
        """By the id of an input array: its first value, and its present one."""
        self._written: dict[int, Array] = {}
        """By the id of the memory's owner: the array through which a write is waiting."""

    @property
    def _inputs(self) -> list[Array]:
        """An interruption may have come between an array and its instruction."""
        made = self._instructions
        return [array for number, array in self._arrays.items() if number < len(made) and made[number][0] is ops.input]

    def _add(self, op: Op, operands: Sequence[_Entry], attrs: Attrs, type: TensorType) -> _Entry:
        self._instructions.append((op, tuple(each.number for each in operands), tuple(attrs.items())))
        return _Entry(self, len(self._instructions) - 1, type)

    def _input(self, array: Array, type: TensorType, strides: Shape) -> _Entry:
        self._arrays[len(self._instructions)] = array
        return self._add(ops.input, (), {"type": type, "strides": strides}, type)

    def _result(self, value: _Entry, strides: Shape) -> Cell:
        cell = Cell(value, strides, self)
        self._results.append(weakref.ref(cell))
        return cell

    def _prepare(self, tensors: Sequence[Tensor]) -> None:
        """Leave each tensor with a cell of ours, or with an array that no waiting write could change unseen."""
        for tensor in tensors:
            if type(tensor._data) is Window and tensor._data.cell.stretch is self:
                continue
            array = tensor._data if memory.settle(tensor) else memory.array_of(tensor)
            if self._written.get(id(memory.owner_of(array)), array) is not array:
                self.flush()
                return self._prepare(tensors)
        return None

    def _cell_of_array(self, tensor: Tensor) -> Cell:
        if id(tensor._data) not in self._lifted:
            self._lifted_per_owner[id(memory.owner_of(tensor._data))] += 1
            initial = self._input(tensor._data, tensor._type, tensor._strides)
            self._lifted[id(tensor._data)] = initial, Cell(initial, tensor._strides)
        return self._lifted[id(tensor._data)][1]

    def _value(self, tensor: Tensor) -> Any:
        data = tensor._data
        if type(data) is Window:
            return ops.view_through(data.cell.value, data.steps)
        if memory.is_exposed(memory.owner_of(data)):  # the function may change it before we run
            return self._input(np.array(data, order="C"), tensor._type, contiguous_strides(tensor._type.shape))
        return self._cell_of_array(tensor).value

    def _let_others_finish(self, tensors: Sequence[Tensor], is_written: bool = False) -> None:
        """Have other threads' stretches do what they have waiting on these. Our lock is free, so none can deadlock."""
        for tensor in tensors:
            data = tensor._data
            if not (type(data) is Window and data.cell.stretch is self) and memory.settle(tensor):
                for other in memory.open_stretches - {self}:
                    other.catch_up_on(memory.owner_of(tensor._data), is_written)

    def record(
        self, op: Op, operands: Sequence[Tensor], attrs: Attrs, type: TensorType, strides: Shape
    ) -> Window | Array:
        if len(memory.open_stretches) > 1:
            self._let_others_finish(operands)
        with self._lock:
            return self._record(op, operands, attrs, type, strides)

    def _record(
        self, op: Op, operands: Sequence[Tensor], attrs: Attrs, type: TensorType, strides: Shape
    ) -> Window | Array:
        if op is ops.literal:
            return np.array(attrs["data"].array)
        if isinstance(op, ops.Control) and attrs["result"] is None:
            return self._checked_now(op, operands, attrs, type)
        if op is ops.check or len(self._instructions) >= _MAX_INSTRUCTIONS:
            self.flush()
        self._prepare(operands)
        if op is ops.check:  # its error has to come from this very line
            ops.require_ok(operands[0]._data, operands[1]._data, attrs["fault"])
            op, operands, attrs = ops.copy, operands[:1], {}
        if op is ops.full and repr(float(attrs["value"])) not in ("0.0", "1.0"):  # it may differ on the next call
            number = self._input(np.full((), attrs["value"], type.dtype._numpy), TensorType(type.dtype, ()), ())
            value = self._add(ops.expand, [number], {"shape": type.shape}, type)
        else:
            value = self._add(op, [self._value(each) for each in operands], attrs, type)
        return Window(self._result(value, strides))

    def _checked_now(self, op: Op, operands: Sequence[Tensor], attrs: Attrs, type: TensorType) -> Array:
        """Run a loop or branch for its checks alone, so that an error comes from this very line."""
        self.flush()
        self._prepare(operands)
        result = self._result(self._add(op, [self._value(each) for each in operands], attrs, type), (1,))
        try:
            self.flush()
        except FailedCheck as failure:
            self._start()
            raise failure.error from None
        assert result.array is not None
        return result.array

    def write(self, target: Tensor, source: Tensor) -> None:
        if len(memory.open_stretches) > 1:
            self._let_others_finish([source])
            self._let_others_finish([target], is_written=True)
        with self._lock:
            self._write(target, source)

    def _write(self, target: Tensor, source: Tensor) -> None:
        self._prepare((target, source))
        data, value = target._data, self._value(source)
        if type(data) is Window:
            try:
                data.cell.value = ops.write_through(data.cell.value, data.steps, value)
            except NotImplementedError:  # real memory can be written through any view
                self.flush()
                self._write(target, source)
            return
        owner = memory.owner_of(data)
        if memory.is_exposed(owner) or self._lifted_per_owner[id(owner)] > (id(data) in self._lifted):
            # Someone else can see this memory, so the write cannot wait.
            result = self._result(value, contiguous_strides(target._type.shape))
            self.flush()
            data[...] = result.array
        else:
            self._cell_of_array(target).value, self._written[id(owner)] = value, data

    def catch_up_on(self, owner: Array, is_written: bool) -> None:
        """Another thread is about to use this memory."""
        if id(owner) in (self._lifted_per_owner if is_written else self._written):
            self.flush()

    def before_read(self, doing: str, advice: str) -> None:
        if self._strict_name is not None:
            raise capture_error(f"{self._strict_name}() {doing}, which fullgraph=True forbids.", users_line(), advice)
        self.flush()

    @contextmanager
    def calling_back(self, label: str) -> Iterator[None]:
        name, self._strict_name = self._strict_name, None
        try:
            yield
        finally:
            self._strict_name = name

    def flush(self) -> None:
        """Do the waiting writes, and compute each result that a tensor still refers to. It can be tried again."""
        with self._lock:
            if not self._instructions:
                return
            cells = [cell for each in self._results if (cell := each()) is not None and cell.stretch is self]
            lifted = (self._lifted[id(array)] for array in self._written.values())
            writes = tuple((initial.number, cell.value.number) for initial, cell in lifted)
            outputs = tuple((cell.value.number, cell.strides) for cell in cells)
            program = self._program(outputs, writes) if cells or writes else None
            with signals.deferred() if writes else nullcontext():  # which must not be done twice
                for cell, array in zip(cells, program(*self._inputs) if program else (), strict=True):
                    cell.array, cell.value, cell.stretch = array, None, None
                self._start()

    def _program(self, outputs: Outputs, writes: Writes) -> Callable[..., list[Array]]:
        return _program(tuple(self._instructions), outputs, writes, self._generalises)

    def abandon(self) -> None:
        """What is still waiting is never done, since its inputs may change from now on."""
        for reference in self._results:
            if (cell := reference()) is not None and cell.stretch is self:
                cell.stretch, cell.value = _Abandoned(), None
        self._start()

    def run(self, function: Callable[[], T]) -> T:
        """Call it with this thread's ops waiting here. All are done when it ends.

        This is no context manager, since Ctrl-C can keep the `__exit__` of one from running.
        """
        try:
            current.stretch = self
            memory.open_stretches.add(self)
            result = function()
            self.flush()
            return result
        except BaseException:
            current.stretch = None
            self._finish_or_abandon()
            raise
        finally:
            current.stretch = None
            memory.open_stretches.discard(self)

    def _finish_or_abandon(self) -> None:
        try:
            self.flush()
        except BaseException:
            self.abandon()
            raise


@functools.lru_cache(_PROGRAMS_KEPT)
def _program(
    instructions: tuple[Instruction, ...], outputs: Outputs, writes: Writes, generalises: bool
) -> Callable[..., list[Array]]:
    stretch = instructions, outputs, writes
    return recurring.program_for(stretch, _compiled) if generalises else _compiled(*stretch, ())


def _compiled(
    instructions: Sequence[Instruction], outputs: Outputs, writes: Writes, symbols: Sequence[Symbol]
) -> Executable:
    graph = graph_of(instructions, outputs, writes)
    if folder.is_chosen():
        folder.write_stages(graph, symbols)
    return Executable(graph, symbols=symbols)


def graph_of(
    instructions: Sequence[Instruction], outputs: Outputs, writes: Writes, origins: Sequence[Origin | None] = ()
) -> Graph:
    graph = Graph("stretch")
    nodes: list[Node] = []
    for (op, operands, attrs), graph.origin in itertools.zip_longest(instructions, origins):
        if op is ops.input:
            nodes.append(graph.add_input(f"in{len(graph.inputs)}", **dict(attrs)))
        else:
            nodes.append(graph.add(op, [nodes[number] for number in operands], dict(attrs)))
    graph.outputs = [Output(nodes[number], strides) for number, strides in outputs]
    graph.writes = {nodes[target]: nodes[value] for target, value in writes}
    return graph


def natively(function: Callable[[], T]) -> T:
    """Call it with its ops computed by native code."""
    return Stretch().run(function) if current.stretch is None else function()


class suspended:
    """Catch up, and step out of the stretch for the block."""

    def __enter__(self) -> None:
        self._stretch = current.stretch
        if self._stretch is not None:
            self._stretch.flush()
        current.stretch = None

    def __exit__(self, *exception: object) -> None:
        current.stretch = self._stretch


def flush_all() -> None:
    """Those of other threads too."""
    for each in list(memory.open_stretches):
        each.flush()


def _abandon_those_of_other_threads() -> None:
    """Those threads do not exist in a forked child, and may have been anywhere."""
    for each in memory.open_stretches:
        each._lock = threading.RLock()
        if each is not current.stretch:
            each.abandon()


os.register_at_fork(after_in_child=_abandon_those_of_other_threads)

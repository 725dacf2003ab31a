"""Compile a graph into this process, and call it on NumPy arrays."""

from __future__ import annotations

import ctypes
import operator
import os
import threading
import weakref
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple

import llvmlite.ir as ll
import numpy as np

from aotgrad.codegen import gemm, pool, python_entry, python_objects
from aotgrad.codegen.cache import fetch
from aotgrad.codegen.image import ENTRY_POINT, Image, image_of
from aotgrad.codegen.loader import Library, load_object
from aotgrad.codegen.program import Context
from aotgrad.codegen.target import Optimized, Target, host
from aotgrad.ir import sizes
from aotgrad.ir.graph import Graph
from aotgrad.ir.sizes import Shape, Size, Symbol
from aotgrad.ir.substitution import SIZES_REMEMBERED, symbols_in
from aotgrad.ir.types import TensorType
from aotgrad.runtime import allocator, dtypes, threads
from aotgrad.runtime.dtypes import Array
from aotgrad.runtime.locks import COMPILING, exclusively

# A program that touches less memory than this is over before another thread could use the GIL.
_SMALL_PROGRAM_BYTES = 1 << 16
_resident: list[Library] = []
"""Programs call into these, and pool threads may still be inside while the interpreter shuts down."""


@exclusively(COMPILING)
def _load_runtime(
    define: Callable[[ll.Module], None], target: Target, exports: Sequence[str], imports: Mapping[str, int]
) -> dict[str, int]:
    def compiled() -> bytes:
        module = ll.Module(exports[0])
        define(module)
        return Optimized(module, target).object_code()

    _resident.append(load_object(fetch(f"{target} {exports}", compiled), exports, imports))
    return dict(_resident[-1].addresses)


@cache
def _pool_symbols() -> dict[str, int]:
    return _load_runtime(lambda module: pool.define_pool(module, host(), "exported"), host(), pool.SYMBOLS, {})


@cache
def _gemm_symbols(target: Target, dtype: dtypes.dtype) -> dict[str, int]:
    return _load_runtime(
        lambda module: gemm.define_gemm(module, target, dtype, "exported"), target, [gemm.symbol(dtype)], {}
    )


@cache
def _python_symbols() -> dict[str, int]:
    def define(module: ll.Module) -> None:
        python_entry.define_entry(module)
        python_objects.define_builtins(module)

    imports = {
        name: ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value or 0
        for name in (*python_entry.PYTHON_SYMBOLS, *python_objects.PYTHON_SYMBOLS)
    }
    imports[python_objects.NEW_ARRAY] = python_objects.new_array_address()
    return _load_runtime(define, host(), [python_entry.SYMBOL, *python_objects.SYMBOLS], imports)


@cache
def _python_entry() -> Callable[..., int]:
    return python_entry.binder(_python_symbols()[python_entry.SYMBOL])(None)


@cache
def builtins() -> python_objects.Builtins:
    return python_objects.Builtins(_python_symbols())


class _Pool:
    """Native threads, which end once no context refers to them."""

    def __init__(self, count: int) -> None:
        self.count = count
        self.address = 0
        if count > 1:
            symbols = _pool_symbols()
            self.address = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_int64)(symbols[pool.CREATE])(count) or 0
            destroy = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(symbols[pool.DESTROY])
            weakref.finalize(self, destroy, self.address).atexit = False


@cache
def _shared_pool() -> _Pool:
    return _Pool(threads.get_num_threads())


class _Context(np.ndarray[Any, Any]):
    """A call's context, which keeps alive what it points to, even if its thread lets go of that meanwhile."""

    points_to: object


def _new_context(workspace_bytes: int, shared: _Pool | None) -> Array:
    workspace, context = allocator.aligned_bytes(workspace_bytes), np.zeros(Context.SIZES, np.int64).view(_Context)
    context[Context.POOL], context[Context.WORKSPACE] = shared.address if shared else 0, workspace.ctypes.data
    context.points_to = workspace, shared
    return context


class _CallerState(threading.local):
    """What one Python thread lends to every program that it calls."""

    lent: tuple[Array | None, int, _Pool | None] = None, 0, None
    """A context, the bytes of its workspace, and its pool. They are one attribute because each is slow to read."""

    def prepare(self, workspace_bytes: int, shared: _Pool | None) -> Array:
        room = max(workspace_bytes, self.lent[1])
        context = _new_context(room, shared)
        self.lent = context, room, shared
        return context


_caller = _CallerState()


def reset_threads() -> None:
    """Make the next parallel program start a new pool."""
    _shared_pool.cache_clear()


os.register_at_fork(after_in_child=reset_threads)


class FailedCheck(Exception):
    """A check in the program failed, and no input was written."""

    def __init__(self, number: int, error: Exception) -> None:
        self.number = number
        self.error = error


class OverlappingInputs(Exception):
    """Nothing ran, because the program writes to input `written`, which shares memory with input `other`."""

    def __init__(self, written: int, other: int) -> None:
        self.written = written
        self.other = other


@dataclass(slots=True)
class _Launch:
    """The part of a call that depends on the sizes."""

    allocators: list[Callable[[], Array]]
    workspace_bytes: int
    descriptor: Array
    trusting_descriptor: Array
    holds_gil: bool


class Shortcut(NamedTuple):
    """`call(descriptor, context, *inputs, *outputs, *literals)`.

    If that is not 0, nothing has happened: call the executable.
    """

    call: Callable[..., int]
    descriptor: Array
    context: Array | Callable[[], Array]
    """Or what gives the calling thread's."""
    allocators: Sequence[Callable[[], Array]]
    literals: Sequence[Array]


@cache
def _shared_under_the_gil(scratch_bytes: int) -> Array:
    """A context. Programs that hold the GIL never run at once, so they need none for each thread."""
    return _new_context(_SMALL_PROGRAM_BYTES + scratch_bytes, None)


class Executable:
    """Native code for a graph. The caller vouches for the layouts of the arrays, and for the values of `symbols`."""

    @exclusively(COMPILING)
    def __init__(
        self,
        graph: Graph,
        target: Target | None = None,
        symbols: Sequence[Symbol] = (),
        make_image: Callable[[Graph, Target, Sequence[Symbol]], Image] = image_of,
    ) -> None:
        target = target or host()
        image = make_image(graph, target, symbols)
        imports = dict(_pool_symbols()) if image.is_parallel else {}
        for dtype in image.product_dtypes:
            imports.update(_gemm_symbols(target, dtype))
        self._library = load_object(image.code, [ENTRY_POINT], imports)

        self._call = _python_entry()
        self._faults = image.faults
        self._literals = image.literals
        self._is_parallel = image.is_parallel
        self._scratch_bytes = image.scratch_bytes_per_thread
        self._written = [position for position, node in enumerate(graph.inputs) if node in graph.writes]
        # Not from the plan, which may fill an output in the shape that it had before a last reshape.
        self._outputs = [(*value.type, strides, allocator.Recycler()) for value, strides in graph.outputs]
        self._extents = [_extent(node.type, node.attrs["strides"]) for node in graph.inputs if self._written]
        self._workspace_bytes = image.workspace_bytes
        self._argument_bytes = sum(node.type.nbytes for node in (*graph.inputs, *(value for value, _ in graph.outputs)))

        self._symbols = symbols
        used = symbols_in((self._outputs, self._extents, self._workspace_bytes, self._argument_bytes))
        positions = [position for position, symbol in enumerate(symbols) if symbol in used]
        self._key_of: Callable[[Sequence[int]], Hashable] = operator.itemgetter(*positions) if positions else len
        self._launches: dict[Hashable, _Launch] = {}
        self._fixed = None if positions else self._launch_for({})

    def _launch_for(self, values: Mapping[Symbol, int]) -> _Launch:
        def concrete(shape: Iterable[Size]) -> tuple[int, ...]:
            return tuple([each if type(each) is int else sizes.evaluate(each, values) for each in shape])

        allocators = [
            allocator.allocator_for(dtype, concrete(shape), concrete(strides), recycler, builtins().allocator)
            for dtype, shape, strides, recycler in self._outputs
        ]
        workspace, arguments = concrete((self._workspace_bytes, self._argument_bytes))
        releases_gil = self._is_parallel or workspace + arguments > _SMALL_PROGRAM_BYTES
        describe = partial(python_entry.describe, self._library[ENTRY_POINT], releases_gil, concrete(self._extents))
        return _Launch(allocators, workspace, describe(set(self._written)), describe([]), not releases_gil)

    def _new_launch(self, values: Sequence[int]) -> _Launch:
        if len(self._launches) >= SIZES_REMEMBERED:
            self._launches.clear()
        launch = self._launches[self._key_of(values)] = self._launch_for(dict(zip(self._symbols, values, strict=True)))
        return launch

    def shortcut(self) -> Shortcut | None:
        """For a program of fixed sizes, which `__call__` may take longer to start than it takes to run."""
        if self._symbols or (launch := self._fixed) is None:
            return None
        shared = _shared_under_the_gil(self._scratch_bytes) if launch.holds_gil else None
        context = partial(self._context, launch) if shared is None else shared
        return Shortcut(self._call, launch.descriptor, context, launch.allocators, self._literals)

    def _context(self, launch: _Launch) -> Array:
        context, room, lent = _caller.lent
        shared = _shared_pool() if self._is_parallel else lent
        needed = launch.workspace_bytes + self._scratch_bytes * (shared.count if shared else 1)
        return context if context is not None and needed <= room and shared is lent else _caller.prepare(needed, shared)

    def __call__(self, *inputs: Array, values: Sequence[int] = ()) -> list[Array]:
        launch = self._fixed or self._launches.get(self._key_of(values)) or self._new_launch(values)
        outputs = [allocate() for allocate in launch.allocators]
        lent = self._context(launch)
        context = np.array([*lent.tolist(), *values], np.int64) if values else lent
        status = self._call(launch.descriptor, context, *inputs, *outputs, *self._literals)
        if status == python_entry.OVERLAP:
            self._require_disjoint(inputs)
            status = self._call(launch.trusting_descriptor, context, *inputs, *outputs, *self._literals)
        if status:
            raise FailedCheck(status - 1, self._faults[status - 1].error(int(context[Context.FAULT_VALUE])))
        return outputs

    def _require_disjoint(self, inputs: Sequence[Array]) -> None:
        """The native test compares address ranges, so it also suspects interleaved views."""
        for written in self._written:
            for other, array in enumerate(inputs):
                if other != written and np.shares_memory(inputs[written], array):
                    raise OverlappingInputs(written, other)


def _extent(type: TensorType, strides: Shape) -> Size:
    """In bytes, from a tensor's first to just past its last."""
    last = sizes.dot((size - 1 for size in type.shape), strides)
    return 0 if 0 in type.shape else (last + 1) * type.dtype.itemsize

"""Compile a graph for a GPU of this process, and call it on device arrays."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import nullcontext, suppress
from ctypes import c_int, c_int64, c_uint64, c_void_p
from functools import lru_cache, partial
from typing import Any

import numpy as np

from aotgrad.codegen.cuda.image import CHECKS, REST, VERDICT, image_of
from aotgrad.codegen.cuda.kernels import kernel_name
from aotgrad.codegen.cuda.launcher import BLAS_ERRORS, DRIVER_FUNCTIONS, Context
from aotgrad.codegen.jit import FailedCheck, OverlappingInputs
from aotgrad.codegen.loader import load_object
from aotgrad.ir import sizes
from aotgrad.ir.graph import Graph
from aotgrad.ir.grids.form import WIDEST_ACCESS
from aotgrad.ir.sizes import Size, Symbol
from aotgrad.ir.substitution import SIZES_REMEMBERED
from aotgrad.ir.types import contiguous_strides
from aotgrad.runtime.cuda import blas
from aotgrad.runtime.cuda.arrays import DeviceArray, Layout, uploaded
from aotgrad.runtime.cuda.gpu import Gpu
from aotgrad.runtime.cuda.modules import Module, Recording
from aotgrad.runtime.cuda.streams import Stream
from aotgrad.runtime.dtypes import Array

_RECORDINGS_KEPT = 16
_NUMBERS_KEPT = 1024


def architecture_of(gpu: Gpu) -> str:
    """The newest of those whose PTX every supported driver takes. No kernel needs anything newer."""
    major, minor = gpu.capability
    for name in ("sm_80", "sm_70"):
        if int(name[3:]) <= 10 * major + minor:
            return name
    raise RuntimeError(f"cuda:{gpu.index} has compute capability {major}.{minor}, but 7.0 or later is needed")


@lru_cache(_NUMBERS_KEPT)
def _number_on(stream: Stream, content: bytes, dtype: Any) -> DeviceArray:
    return uploaded(stream.gpu, np.frombuffer(content, dtype).reshape(()), ())


class _Phase:
    """It is launched kernel by kernel, or from the second time that it sees the same addresses, as a graph."""

    def __init__(self, gpu: Gpu, address: int, is_recorded: bool) -> None:
        self._gpu, self._is_recorded = gpu, is_recorded
        self.function = ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p)(address)
        self._recordings: dict[tuple[int, ...], Recording | None] = {}
        """By the addresses of a call. None for those that have come only once."""

    def launch(self, stream: Stream, key: tuple[int, ...], enqueue: Callable[[int], None]) -> None:
        recordings = self._recordings
        if key in recordings and recordings[key] is None:
            # Memory may be short, or another library may wait for the whole GPU meanwhile. Nothing has run then.
            with suppress(RuntimeError):
                recordings[key] = Recording(self._gpu, enqueue)
        if (recording := recordings.get(key)) is not None:
            return recording.launch(stream)
        enqueue(stream.handle)
        if self._is_recorded:
            self._recordings = dict([*list(recordings.items())[1 - _RECORDINGS_KEPT :], (key, None)])


class _Loaded:
    """A program's code for one pattern of alignments."""

    def __init__(self, graph: Graph, gpu: Gpu, symbols: Sequence[Symbol], unaligned: Sequence[int]) -> None:
        self._gpu, self.image = gpu, image_of(graph, architecture_of(gpu), symbols, unaligned)
        image, addresses = self.image, map(gpu.driver.address_of, DRIVER_FUNCTIONS)
        self._module = Module(gpu, image.ptx, [kernel_name(number) for number in range(image.kernel_count)])
        names = [CHECKS, REST] if image.faults else [REST]
        self._library = load_object(image.code, [*names, VERDICT] if image.faults else names, {})
        self._phases = [_Phase(gpu, self._library[name], name in image.recorded) for name in names]
        self._verdict = ctypes.CFUNCTYPE(c_int, c_void_p)(self._library[VERDICT]) if image.faults else None
        self._fixed_words = *addresses, ctypes.addressof(self._module.functions)
        self._literals = [uploaded(gpu, each, concrete(contiguous_strides(each.shape))) for each in image.literals]
        if self._literals:
            gpu.current.stream.synchronize()  # any stream may read them
        self._uses_blas = image.wants_blas and blas.library_for(gpu) is not None

    def run(self, stream: Stream, addresses: Sequence[int], workspace: int, values: Sequence[int]) -> None:
        for each in self._literals:
            each.block.use_on(stream)
        addresses = [*addresses, *(each.address for each in self._literals)]
        context = (c_int64 * (Context.SIZES + len(values)))(*self._fixed_words)
        context[Context.WORKSPACE], context[Context.SIZES :] = workspace, list(values)
        # Each call has its own, since the launches of several threads can interleave.
        for_blas = self._gpu.allocate(blas.WORKSPACE_BYTES if self._uses_blas else 0)
        # The handle comes first, since making one may wait for the GPU, which a capture forbids.
        with self._gpu, blas.borrowed(self._gpu) if self._uses_blas else nullcontext() as handle:
            key = workspace, for_blas.address, *addresses
            for phase in self._phases:
                phase.launch(stream, key, partial(self._enqueue, phase, addresses, context, handle, for_blas.address))
                if self._verdict is not None and phase is self._phases[0]:
                    context[Context.STREAM] = stream.handle
                    self._check(self._verdict(context), context)

    def _enqueue(
        self,
        phase: _Phase,
        addresses: Sequence[int],
        context: Any,
        handle: blas.Handle | None,
        blas_workspace: int,
        stream: int,
    ) -> None:
        if handle is not None:
            handle.prepare(stream, blas_workspace)
            context[Context.BLAS : Context.SIZES] = handle.address, *handle.products
        context[Context.STREAM] = stream
        self._check(phase.function((c_uint64 * len(addresses))(*addresses), context), context)

    def _check(self, status: int, context: Any) -> None:
        if status < -BLAS_ERRORS:
            raise blas.error(-status - BLAS_ERRORS)
        if status < 0:
            raise self._gpu.driver.error("a launch", -status)
        if status:
            raise FailedCheck(status - 1, self.image.faults[status - 1].error(context[Context.FAULT_VALUE]))


def concrete(shape: Iterable[Size]) -> tuple[int, ...]:
    return tuple(map(sizes.concrete, shape))


class Executable:
    """Like the CPU's, but all its work is done on the current stream of `gpu`.

    An input may be a NumPy array, which is copied there, and back if it is written. So are the outputs `to_host`.
    """

    def __init__(self, graph: Graph, gpu: Gpu, symbols: Sequence[Symbol] = (), to_host: Collection[int] = ()) -> None:
        self._graph, self._gpu, self._symbols, self._to_host = graph, gpu, symbols, to_host
        self._written = [position for position, node in enumerate(graph.inputs) if node in graph.writes]
        self._loaded: dict[tuple[int, ...], _Loaded] = {}
        self._latest_numbers: dict[tuple[Stream, int], tuple[bytes, DeviceArray]] = {}
        self._sized = lru_cache(SIZES_REMEMBERED)(self._evaluated)

    def _evaluated(self, loaded: _Loaded, values: tuple[int, ...]) -> tuple[list[Layout], int]:
        """The layouts of the outputs, and the bytes of the workspace."""
        meanings = dict(zip(self._symbols, values, strict=True))
        layouts = [
            Layout(
                node.type.dtype, *([sizes.evaluate(x, meanings) for x in each] for each in (node.type.shape, strides))
            )
            for node, strides in self._graph.outputs
        ]
        return layouts, sizes.evaluate(loaded.image.workspace_bytes, meanings)

    def _number(self, position: int, array: Array) -> DeviceArray:
        """Each stream has its own copies, since it would not wait for another's upload."""
        content, stream = array.tobytes(), self._gpu.current.stream
        if not any(each.image.recorded for each in list(self._loaded.values())):
            return _number_on(stream, content, array.dtype)
        known = self._latest_numbers.pop((stream, position), None)
        if known is None or known[0] != content:
            del known  # a learning rate that changes gets its old block back, and so the graph still fits
            known = content, uploaded(self._gpu, array, ())
        self._latest_numbers[stream, position] = known
        return known[1]

    def _on_gpu(self, position: int, array: Array, values: Sequence[int]) -> DeviceArray:
        if not array.ndim and position not in self._written:
            return self._number(position, array)
        meanings = dict(zip(self._symbols, values, strict=True))
        strides = [sizes.evaluate(each, meanings) for each in self._graph.inputs[position].attrs["strides"]]
        return uploaded(self._gpu, array, strides)

    def _require_disjoint(self, inputs: Sequence[Any]) -> None:
        sharers: dict[object, list[int]] = {}
        for position, each in enumerate(inputs):
            sharers.setdefault(each.block if type(each) is DeviceArray else None, []).append(position)
        for written in self._written:
            target = inputs[written]
            is_there = type(target) is DeviceArray
            for other in (each for each in sharers[target.block if is_there else None] if each != written):
                if target.overlaps(inputs[other]) if is_there else np.shares_memory(target, inputs[other]):
                    raise OverlappingInputs(written, other)

    def __call__(self, *inputs: Any, values: Sequence[int] = ()) -> list[Any]:
        if self._written:
            self._require_disjoint(inputs)
        arrays = [x if type(x) is DeviceArray else self._on_gpu(at, x, values) for at, x in enumerate(inputs)]
        stream = self._gpu.current.stream
        for block in (each.block for each in arrays if each.block.stream is not stream):
            assert block.gpu is self._gpu, "an input is on another GPU"
            block.use_on(stream)
        unaligned = tuple([position for position, each in enumerate(arrays) if each.address % WIDEST_ACCESS])
        if (loaded := self._loaded.get(unaligned)) is None:
            loaded = self._loaded[unaligned] = _Loaded(self._graph, self._gpu, self._symbols, unaligned)
        layouts, workspace_bytes = self._sized(loaded, tuple(values))
        outputs = [DeviceArray.empty(self._gpu, layout) for layout in layouts]
        workspace = self._gpu.allocate(workspace_bytes)
        loaded.run(stream, [each.address for each in (*arrays, *outputs)], workspace.address, values)
        for position in self._written:
            if inputs[position] is not arrays[position]:
                inputs[position][...] = arrays[position].to_host()
        return [each.to_host() if position in self._to_host else each for position, each in enumerate(outputs)]

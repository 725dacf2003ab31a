"""Run the programs of a call with clocks in them, on the values that they would really get."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from aotgrad.codegen.jit import Executable, FailedCheck
from aotgrad.codegen.timing import TimedProgram
from aotgrad.frontend.capture import communication
from aotgrad.frontend.capture.derivatives import Derivatives
from aotgrad.frontend.capture.replay import Variant
from aotgrad.frontend.errors import CaptureError, users_line
from aotgrad.frontend.inspection.call import InspectedCall
from aotgrad.frontend.inspection.profile import KernelProfile, Profile, kernel_profiles
from aotgrad.frontend.rerun import stretch
from aotgrad.ir import ops, sizes
from aotgrad.ir.graph import Graph, Node, Output, extract
from aotgrad.ir.op import Attrs, Op
from aotgrad.ir.origin import Origin
from aotgrad.ir.sizes import Symbol
from aotgrad.ir.types import TensorType
from aotgrad.runtime import allocator
from aotgrad.runtime.dtypes import Array


def _require_alone(graph: Graph) -> None:
    if communication.occurs_in(graph):
        raise NotImplementedError("profile: the call communicates with other processes, so it cannot be repeated")


def _measured(variant: Variant, arrays: Mapping[Node, Array], values: Mapping[Symbol, int]) -> list[KernelProfile]:
    _require_alone(variant.forward)
    program = TimedProgram(variant.forward, variant.symbols)
    try:
        timings = program.measure([arrays[node] for node in variant.inputs], [values[x] for x in variant.symbols])
    except FailedCheck as failure:
        raise failure.error from None
    return list(kernel_profiles(program, timings, values))


def profile_of_call(call: InspectedCall) -> Profile:
    variant, values, notes = call.variant, call.values, []
    if variant.gpu is not None:
        raise NotImplementedError(f"profile: the call runs on {variant.gpu}; use NVIDIA's Nsight Systems for that")
    arrays = variant.present_inputs(call.arguments)
    kernels = _measured(variant, arrays, values)
    for (derivatives, _), backward in zip(variant.backwards, call.backwards, strict=True):
        if isinstance(backward, CaptureError):
            notes.append(f"Its backward is left out, since Python runs within it: {backward}")
        elif isinstance(backward, Exception):
            notes.append(f"Its backward is left out, since it raises: {backward}")
        else:
            saved = _saved_values(variant, derivatives, arrays, values)
            kernels += _measured(backward, dict(_backward_inputs(backward, saved, values)), values)
    return Profile(call.forward.name, kernels, notes)


def _saved_values(
    variant: Variant, derivatives: Derivatives, arrays: Mapping[Node, Array], values: Mapping[Symbol, int]
) -> dict[str, Array]:
    """By their names in the backward program. They have to be real, since it trusts the indices among them."""
    nodes = [each.node for each in derivatives.piece.values]
    outputs = list(map(Output.contiguous, nodes))
    graph = extract(variant.recorder.graph, "saved", list(arrays), outputs, checks=variant.recorder.graph.checks)
    found = Executable(graph, None, variant.symbols)(*arrays.values(), values=[values[x] for x in variant.symbols])
    return {f"saved{position}": array for position, array in enumerate(found)}


def _backward_inputs(
    backward: Variant, saved: Mapping[str, Array], values: Mapping[Symbol, int]
) -> Iterator[tuple[Node, Array]]:
    """Gradients, and what hooks read, are ones. Integers are zeros, which suits an index."""
    for node in backward.inputs:
        dtype, layout = node.type.dtype, (node.type.shape, node.attrs["strides"])
        array = allocator.empty_strided(dtype, *([sizes.evaluate(x, values) for x in each] for each in layout))
        array[...] = saved.get(node.attrs["name"], np.array(dtype.is_floating_point))
        yield node, array


def profile_of_rerun(name: str, run: Callable[[], object], refusal: CaptureError, fullgraph: bool) -> Profile:
    kernels: list[KernelProfile] = []
    own_seconds = 0.0

    class ProfiledStretch(stretch.Stretch):
        def _start(self) -> None:
            super()._start()
            self._origins: list[Origin | None] = []

        def _add(self, op: Op, operands: Sequence[Any], attrs: Attrs, type: TensorType) -> Any:
            self._origins.append(None if op is ops.input else users_line())
            return super()._add(op, operands, attrs, type)

        def _program(self, outputs: stretch.Outputs, writes: stretch.Writes) -> Callable[..., list[Array]]:
            return lambda *inputs: self._measured(outputs, writes, inputs)

        def _measured(self, outputs: stretch.Outputs, writes: stretch.Writes, inputs: Sequence[Array]) -> list[Array]:
            nonlocal own_seconds
            start, graph = time.perf_counter(), stretch.graph_of(self._instructions, outputs, writes, self._origins)
            _require_alone(graph)
            graph.name = f"stretch{len({each.program for each in kernels})}"
            program = TimedProgram(graph)
            kernels.extend(kernel_profiles(program, program.measure(inputs), {}))
            arrays = program.executable(*inputs)
            own_seconds += time.perf_counter() - start
            return arrays

    began = time.perf_counter()
    with stretch.suspended():
        ProfiledStretch(name if fullgraph else None).run(run)
    python = f"{(time.perf_counter() - began - own_seconds) * 1e6:.0f} us in Python"
    return Profile(name, kernels, [f"This was a real call, with {python}, since it is re-run: {refusal}"])

"""A graph's PTX and its launcher's object code, from the cache where they can be."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import llvmlite.ir as ll

from aotgrad.codegen.cuda.blas import as_gemm
from aotgrad.codegen.cuda.kernels import DEFAULT_ARCHITECTURE, Kernels
from aotgrad.codegen.cuda.launcher import REPORT_BYTES, Launcher, define_verdict, phases_of
from aotgrad.codegen.entries import cached_fields
from aotgrad.codegen.target import Optimized, host
from aotgrad.ir import ops
from aotgrad.ir.graph import Graph
from aotgrad.ir.grids import plan_grids
from aotgrad.ir.grids.epilogues import FusedProduct
from aotgrad.ir.loops.form import Branch, Caller, Plan, Repeat
from aotgrad.ir.passes import optimize
from aotgrad.ir.sizes import Size, Symbol
from aotgrad.runtime import dtypes
from aotgrad.runtime.locks import COMPILING, exclusively

CHECKS, VERDICT, REST = "checks", "verdict", "rest"
"""The host code's functions, in the order in which to call them. A plan without checks has only the last."""
# Fewer launches than this are quicker one by one than as a graph.
_WORTH_RECORDING = 4


class Image(NamedTuple):
    code: bytes
    """For the host."""
    ptx: str
    kernel_count: int
    recorded: list[str]
    """The phases to replay as CUDA graphs."""
    wants_blas: bool
    workspace_bytes: Size
    faults: list[ops.Fault]
    literals: list[dtypes.Array]


def _define(
    module: ll.Module, kernels: Kernels, plan: Plan, symbols: Sequence[Symbol], unaligned: Collection[int] = ()
) -> None:
    checks, rest = phases_of(plan)
    if plan.faults:
        verdict = define_verdict(module, VERDICT, "exported")
        Launcher(module, kernels, symbols, verdict).define(CHECKS, "exported", checks, unaligned)
    Launcher(module, kernels, symbols, None).define(REST, "exported", rest, unaligned)


def _is_worth_recording(phase: Plan) -> bool:
    steps = list(phase.all_kernels())
    if any(isinstance(each, Branch) or (isinstance(each, Repeat) and each.length is None) for each in steps):
        return False  # what is launched depends on values
    launches = sum(not isinstance(x, Caller) for x in steps) + sum(
        isinstance(x, FusedProduct) for x in filter(as_gemm, steps)
    )
    return launches >= _WORTH_RECORDING


def ptx_of(graphs: Sequence[Graph], symbols: Sequence[Symbol], architecture: str = DEFAULT_ARCHITECTURE) -> str:
    """One module with all the kernels that these optimized graphs launch."""
    kernels = Kernels(architecture)
    for graph in graphs:
        _define(ll.Module(graph.name), kernels, plan_grids(graph), symbols)
    return kernels.ptx()


@exclusively(COMPILING)
def image_of(graph: Graph, architecture: str, symbols: Sequence[Symbol], unaligned: Sequence[int]) -> Image:
    def compiled() -> dict[str, Any]:
        plan, module, kernels = plan_grids(optimize(graph)), ll.Module(graph.name), Kernels(architecture)
        _define(module, kernels, plan, symbols, unaligned)
        phases = zip((CHECKS, REST), phases_of(plan), strict=True)
        return Image(
            code=Optimized(module, host()).object_code(),
            ptx=kernels.ptx(),
            kernel_count=len(kernels),
            recorded=[name for name, phase in phases if not symbols and _is_worth_recording(phase)],
            wants_blas=any(map(as_gemm, plan.all_kernels())),
            workspace_bytes=REPORT_BYTES + plan.workspace_bytes,
            faults=plan.faults,
            literals=plan.literals,
        )._asdict()

    return Image(**cached_fields(graph, f"{host()} {architecture} {unaligned}", symbols, compiled))

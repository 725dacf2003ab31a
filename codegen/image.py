"""A graph's object code, with all that loading and calling it takes. It comes from the cache where it can."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import llvmlite.ir as ll

from aotgrad.codegen.entries import cached_fields
from aotgrad.codegen.program import Program
from aotgrad.codegen.stopwatch import Stopwatch
from aotgrad.codegen.target import Optimized, Target
from aotgrad.ir import ops
from aotgrad.ir.graph import Graph
from aotgrad.ir.loops import plan_kernels
from aotgrad.ir.passes import optimize
from aotgrad.ir.sizes import Size, Symbol
from aotgrad.runtime import dtypes, signals

ENTRY_POINT = "program"


class Image(NamedTuple):
    code: bytes
    is_parallel: bool
    product_dtypes: list[dtypes.dtype]
    scratch_bytes_per_thread: int
    workspace_bytes: Size
    faults: list[ops.Fault]
    literals: list[dtypes.Array]


def image_of(graph: Graph, target: Target, symbols: Sequence[Symbol], stopwatch: Stopwatch | None = None) -> Image:
    stopwatch = stopwatch or Stopwatch()
    stopwatch.was_cached = True
    fields = cached_fields(graph, str(target), symbols, partial(_compiled, graph, target, symbols, stopwatch))
    stopwatch.lap("disk cache")
    fields["product_dtypes"] = list(map(dtypes.from_numpy, fields["product_dtypes"]))
    return Image(**fields)


def assembled(program: Program, stopwatch: Stopwatch) -> Image:
    """Without the cache."""
    plan, module = program.plan, ll.Module(program.plan.name)
    signals.interruptibly(program.define, module, ENTRY_POINT, "exported")
    stopwatch.lap("write LLVM IR")
    code = Optimized(module, program.target).object_code()
    stopwatch.lap("LLVM")
    needs = program.is_parallel, program.product_dtypes, program.scratch_bytes_per_thread
    return Image(code, *needs, plan.workspace_bytes, plan.faults, plan.literals)


def _compiled(graph: Graph, target: Target, symbols: Sequence[Symbol], stopwatch: Stopwatch) -> dict[str, Any]:
    stopwatch.was_cached = False
    stopwatch.lap("disk cache")
    optimized = signals.interruptibly(optimize, graph)
    stopwatch.lap("optimize")
    plan = signals.interruptibly(plan_kernels, optimized)
    stopwatch.lap("plan kernels")
    image = assembled(Program(plan, target, symbols), stopwatch)
    return image._asdict() | {"product_dtypes": [each._name for each in image.product_dtypes]}

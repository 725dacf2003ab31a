"""A graph's object code, with all that loading and calling it takes. It comes from the cache where it can."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import NamedTuple

import llvmlite.ir as ll

from aotgrad.codegen import cache
from aotgrad.codegen.program import Program
from aotgrad.codegen.stopwatch import Stopwatch
from aotgrad.codegen.target import Optimized, Target
from aotgrad.ir import ops
from aotgrad.ir.formulas import formula_of, size_of
from aotgrad.ir.graph import Graph
from aotgrad.ir.identity import Identity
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
    identity, stopwatch = Identity(graph), stopwatch or Stopwatch()
    key = f"{target} {[(each.key, each.bounds) for each in symbols]}\n{identity.text}"
    stopwatch.was_cached = True
    entry = cache.fetch(key, lambda: _compiled(graph, identity, target, symbols, stopwatch))
    stopwatch.lap("disk cache")
    header, _, code = entry.partition(b"\n")
    fields, faults, literals = json.loads(header), list(identity.faults), list(identity.literals)
    return Image(
        code,
        fields["is_parallel"],
        list(map(dtypes.from_numpy, fields["product_dtypes"])),
        fields["scratch_bytes_per_thread"],
        size_of(fields["workspace_bytes"], {each.key: each for each in symbols}),
        [faults[number] for number in fields["faults"]],
        [literals[number].array for number in fields["literals"]],
    )


def assembled(program: Program, stopwatch: Stopwatch) -> Image:
    """Without the cache."""
    plan, module = program.plan, ll.Module(program.plan.name)
    signals.interruptibly(program.define, module, ENTRY_POINT, "exported")
    stopwatch.lap("write LLVM IR")
    code = Optimized(module, program.target).object_code()
    stopwatch.lap("LLVM")
    needs = program.is_parallel, program.product_dtypes, program.scratch_bytes_per_thread
    return Image(code, *needs, plan.workspace_bytes, plan.faults, plan.literals)


def _compiled(
    graph: Graph, identity: Identity, target: Target, symbols: Sequence[Symbol], stopwatch: Stopwatch
) -> bytes:
    """A line of JSON, and then the code."""
    stopwatch.was_cached = False
    stopwatch.lap("disk cache")
    optimized = signals.interruptibly(optimize, graph)
    stopwatch.lap("optimize")
    plan = signals.interruptibly(plan_kernels, optimized)
    stopwatch.lap("plan kernels")
    image = assembled(Program(plan, target, symbols), stopwatch)
    literals = {id(literal.array): number for literal, number in identity.literals.items()}
    fields = {
        "is_parallel": image.is_parallel,
        "product_dtypes": [each._name for each in image.product_dtypes],
        "scratch_bytes_per_thread": image.scratch_bytes_per_thread,
        "workspace_bytes": formula_of(image.workspace_bytes),
        "faults": [identity.faults[each] for each in image.faults],
        "literals": [literals[id(each)] for each in image.literals],
    }
    return json.dumps(fields).encode() + b"\n" + image.code

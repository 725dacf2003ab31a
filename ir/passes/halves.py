"""Compute with 16-bit floats in float32, so that native code only has to move and convert them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

from aotgrad.ir import ops
from aotgrad.ir.graph import Graph, Node, rebuild
from aotgrad.ir.op import Attrs, Op
from aotgrad.runtime import dtypes


def widen_halves(graph: Graph) -> Graph:
    """f(x) == half(f(float32(x))). Each result is rounded, as it is by `Op.run`, even where it is never stored.

    Bodies are widened too, before any pass simplifies them or moves work out of them.
    """
    widened = cache(lambda body: ops.Subgraph(widen_halves(body.graph)))

    def build(into: Graph, op: Op, inputs: Sequence[Node], attrs: Attrs) -> Node:
        if isinstance(op, ops.Control):
            return into.add(op, inputs, {**attrs, "bodies": tuple(map(widened, attrs["bodies"]))})
        if not _computes_with_halves(op, inputs):
            return into.add(op, inputs, attrs)
        wide = [ops.cast(x, dtype=dtypes.float32) if x.type.dtype._is_half else x for x in inputs]
        result, dtype = into.add(op, wide, attrs), op.meta(op, *(x.type for x in inputs), **attrs).dtype
        return result if result.type.dtype is dtype else ops.cast(result, dtype=dtype)

    return rebuild(graph, build) if _needs_widening(graph) else graph


def _needs_widening(graph: Graph) -> bool:
    bodies = {body for node in graph if isinstance(node.op, ops.Control) for body in node.attrs["bodies"]}
    return any(_computes_with_halves(x.op, x.inputs) for x in graph) or any(_needs_widening(x.graph) for x in bodies)


def _computes_with_halves(op: Op, inputs: Sequence[Node]) -> bool:
    return not op.moves_data and any(x.type.dtype._is_half for x in inputs)

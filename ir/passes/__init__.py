"""Graph passes. Each takes a valid graph and returns a valid graph."""

from collections import deque
from collections.abc import Iterator

from aotgrad.ir.graph import Graph
from aotgrad.ir.passes.control import optimize_bodies, trim_control
from aotgrad.ir.passes.convolution import decompose_convolutions
from aotgrad.ir.passes.halves import widen_halves
from aotgrad.ir.passes.plain_products import decompose
from aotgrad.ir.passes.products import move_products_out_of_loops, stack_products, transpose_shared_operands
from aotgrad.ir.passes.simplify import prune, simplify
from aotgrad.ir.passes.slices import accumulate_slices, bypass_updates
from aotgrad.ir.verifier import verify


def optimize(graph: Graph) -> Graph:
    ((_, optimized),) = deque(after_each_pass(graph), maxlen=1)
    return optimized


def after_each_pass(graph: Graph) -> Iterator[tuple[str, Graph]]:
    def optimize_within(graph: Graph) -> Graph:
        return optimize_bodies(graph, optimize)

    for run_pass in (
        widen_halves,
        decompose_convolutions,
        simplify,
        move_products_out_of_loops,
        stack_products,
        transpose_shared_operands,
        decompose,
        bypass_updates,
        accumulate_slices,
        simplify,
        optimize_within,
        prune,
        trim_control,
    ):
        before, graph = graph, run_pass(graph)
        if graph is not before:
            graph.remarks = before.remarks
            verify(graph, after=run_pass.__name__)
        yield run_pass.__name__, graph

"""Which matrix products are better done by plain loops than by the routine."""

from __future__ import annotations

from collections.abc import Sequence

from aotgrad.ir import ops, sizes
from aotgrad.ir.graph import Graph, Node, rebuild
from aotgrad.ir.op import Attrs, Op

# Up to this many multiply-adds, a product with a narrow side does not fill enough tiles to pay for the routine.
_SMALL_PRODUCT = 8192
_NARROW_SIDE = 15
# A matrix of a batch needs this many to pay for the call.
_TINY_MATRIX = 1024
# Sums this short are unrolled, and the product is then as quick as writing its result.
_SHALLOW_PRODUCT = 4
_LARGE_MATRIX = 1 << 15
_LONG_ROW = 64


def is_plain_product(a: Node, b: Node) -> bool:
    """Whether it is of integers, or too small or thin for the product routine."""
    (m, k), n = a.type.shape[-2:], b.type.shape[-1]
    is_narrow = any(sizes.surely_at_most(size, _NARROW_SIDE) for size in (m, k, n))
    limits = (a.type.numel * n, _SMALL_PRODUCT * is_narrow), (m * k * n, _TINY_MATRIX), (k, _SHALLOW_PRODUCT)
    is_small = any(sizes.surely_at_most(size, limit) for size, limit in limits)
    # Dot products make good loops. A sum of many long rows does not.
    sums_rows = (
        sizes.surely_at_most(_LARGE_MATRIX, k * n) and sizes.surely_at_most(_LONG_ROW, n) and not is_transposed(b)
    )
    return is_small or n == 1 or (m == 1 and not sums_rows) or not a.type.dtype.is_floating_point


def is_transposed(matrix: Node) -> bool:
    """Whether its columns, rather than its rows, are likely to be adjacent in memory."""
    if matrix.op is ops.permute:
        return matrix.attrs["dims"][-1] != len(matrix.type.shape) - 1 and not is_transposed(matrix.inputs[0])
    return matrix.op is ops.input and matrix.attrs["strides"][-1] != 1


def decompose(graph: Graph) -> Graph:
    """Spell plain products as a multiply and a sum, which fuse with their neighbours."""

    def build(into: Graph, op: Op, inputs: Sequence[Node], attrs: Attrs) -> Node:
        if op is not ops.matmul or not is_plain_product(*inputs):
            return into.add(op, inputs, attrs)
        a, b = inputs
        *batch, m, k = a.type.shape
        terms = ops.mul(ops.reshape(a, shape=(*batch, m, k, 1)), ops.reshape(b, shape=(*batch, 1, k, b.type.shape[-1])))
        return ops.sum(terms, dims=(len(batch) + 1,), keepdim=False)

    return rebuild(graph, build) if any(node.op is ops.matmul for node in graph) else graph

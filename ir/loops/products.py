"""Lower matrix products."""

from __future__ import annotations

import math
from functools import reduce
from typing import TYPE_CHECKING, NamedTuple

from aotgrad.ir import ops, sizes
from aotgrad.ir.graph import Node
from aotgrad.ir.loops.form import Apply, Buffer, Element, Expr, Product, Provenance, Strided
from aotgrad.ir.sizes import Shape, Size
from aotgrad.ir.types import TensorType, reshape_groups

if TYPE_CHECKING:
    from aotgrad.ir.loops.lower import Lowering

# A piece is at least so deep that adding up the pieces costs next to nothing.
_PIECE_DEPTH = 512
_MAX_PIECES = 16
# A GPU can have more pieces, which are then added up in a loop.
_MOST_UNROLLED_TERMS = 16
_FEW_ROWS = 8


class _Dimension(NamedTuple):
    extent: Size
    stride: Size


def place_sums_of_products(lowering: Lowering, nodes: list[Node]) -> set[Node]:
    """Give the terms of a @ b + c @ d + ... one buffer, in which they add up.

    Return the nodes that find it begun: the products but for the first, and the additions, which have nothing to do.
    """
    graph, homes = lowering.graph, lowering.homes
    roots = set(graph.roots())
    additions: dict[Node, None] = {}

    def is_term(node: Node) -> bool:
        is_private = len(graph.users(node)) == 1 and node not in roots
        return is_private and (node in additions or (node.op is ops.matmul and lowering.pieces_of(node) == 1))

    for node in nodes:
        is_sum = node.op is ops.add and all(is_term(each) and each.type == node.type for each in node.inputs)
        if is_sum and len(set(node.inputs)) == 2 and (node not in homes or homes[node].strides[-1] == 1):
            additions[node] = None
    for number, node in enumerate(reversed(additions)):
        home = homes.setdefault(node, Buffer.temporary(f"sum{number}", node.type))
        homes.update(dict.fromkeys(node.inputs, home))
    members = {each for node in additions for each in (node, *node.inputs)}
    firsts = {homes[node]: node for node in reversed(nodes) if node in members}
    return members.difference(firsts.values())


def lower_product(lowering: Lowering, node: Node, home: Buffer, *, accumulates: bool = False) -> None:
    dtype, (*batch, _, n) = node.type
    a, rows, depth = _left_operand(lowering, node.inputs[0])
    b = lowering.strided(node.inputs[1])
    pieces = lowering.pieces_of(node)
    is_direct = pieces == 1 and home.strides[-1] == 1
    out = home if is_direct else lowering.temporary(TensorType(dtype, (pieces, *node.type.shape)))
    place = Strided(out, 0, (0, *out.strides) if is_direct else out.strides)
    lowering.tasks.append(Product(Provenance(node), tuple(batch), rows, depth, n, a, b, place, pieces, accumulates))

    def total(index: Shape) -> Expr:
        terms: list[Expr] = [lowering.element(out, (piece, *index)) for piece in range(pieces)]
        return reduce(lambda x, y: lowering.intern(Apply, dtype, ops.add, (x, y)), terms)

    def term(index: Shape) -> tuple[Element, Expr]:
        return lowering.element(home, index[1:]), lowering.element(out, index)

    if pieces > _MOST_UNROLLED_TERMS:
        lowering.sweep(out.type.shape, term, reduced=[0]).reduction = ops.sum
    elif not is_direct:
        lowering.fill(home, total)


def pieces_for_threads(node: Node) -> int:
    """Threads share a small, deep product by its depth. That changes the rounding, so only the sizes decide."""
    *batch, m, n = map(sizes.estimate, node.type.shape)
    k, pieces = sizes.estimate(node.inputs[0].type.shape[-1]), 1
    # A few rows stream b from memory, which goes best if its rows stay whole.
    least = _PIECE_DEPTH if m <= _FEW_ROWS else max(_PIECE_DEPTH, 2 * m, 2 * n)
    while 2 * pieces * max(math.prod(batch), 1) <= _MAX_PIECES and 2 * pieces * least <= k:
        pieces *= 2
    return pieces


def _left_operand(lowering: Lowering, node: Node) -> tuple[Strided, Shape, Shape]:
    """Where `node` lies, and the dimensions of memory that its rows and its depth run over."""
    if unmerged := _before_reshape(lowering, node):
        (buffer, offset, _), (*batch, rows, depth) = unmerged
        if all(len(each) == 1 for each in batch):
            strides = tuple(dimension.stride for each in (*batch, rows, depth) for dimension in each)
            return Strided(buffer, offset, strides), tuple(d.extent for d in rows), tuple(d.extent for d in depth)
    return lowering.strided(node), node.type.shape[-2:-1], node.type.shape[-1:]


def _before_reshape(lowering: Lowering, node: Node) -> tuple[Strided, list[list[_Dimension]]] | None:
    """If `node` only merges dimensions of a window and perhaps permutes them: the window, and those within each."""
    is_permuted = node.op is ops.permute and node not in lowering.homes
    merged = node.inputs[0] if is_permuted else node
    if merged.op is not ops.reshape or merged in lowering.homes or 0 in merged.type.shape:
        return None
    shape, window = merged.inputs[0].type.shape, lowering.window(merged.inputs[0])
    groups = reshape_groups(shape, merged.type.shape)
    if window is None or any(len(after) > 1 for _, after in groups):
        return None
    within = [[_Dimension(1, 0)] for _ in merged.type.shape]
    for before, (dim,) in groups:
        within[dim] = _coalesced([_Dimension(shape[each], window.strides[each]) for each in before])
    return window, [within[dim] for dim in node.attrs["dims"]] if is_permuted else within


def _coalesced(dimensions: list[_Dimension]) -> list[_Dimension]:
    result = dimensions[:1]
    for extent, stride in dimensions[1:]:
        outer = result.pop() if result[-1].stride == extent * stride else _Dimension(1, 0)
        result.append(_Dimension(outer.extent * extent, stride))
    return result

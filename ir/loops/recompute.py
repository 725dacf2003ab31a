"""Drop a large pointwise value that would wait long for its last reader, if its operands wait anyway."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping

from aotgrad.ir import sizes
from aotgrad.ir.graph import Node
from aotgrad.ir.loops.form import Buffer
from aotgrad.ir.loops.placement import Inlined, is_opaque
from aotgrad.ir.op import Pointwise

_LARGE_BYTES = 1 << 20
# A wait is long if this many matrix products, or other opaque kernels, lie within it.
_LONG_WAIT = 2
# Beside such kernels, this much work for each element is little.
_CHEAP_COST = 64


def dropped_before(
    placed: Mapping[Node, Inlined], homes: Mapping[Node, Buffer], roots: Collection[Node]
) -> dict[Node, list[Node]]:
    """For the nodes with a buffer, given in order, those whose buffers are given up before each is computed."""
    times: dict[Node, int] = {}
    readers: dict[Node, list[Node]] = defaultdict(list)
    time = 0
    for node, inlined in placed.items():
        times[node], time = time, time + is_opaque(node)
        for source in inlined.sources:
            readers[source].append(node)

    # Nodes that share a buffer, as the terms of a sum of products do, overwrite one another.
    lasting = set({homes[node]: node for node in placed}.values())
    drops: dict[Node, list[Node]] = defaultdict(list)
    dropped: set[Node] = set()
    for node, inlined in placed.items():
        is_worth_it = inlined.cost <= _CHEAP_COST and sizes.estimate(node.type.nbytes) >= _LARGE_BYTES
        if not isinstance(node.op, Pointwise) or not is_worth_it or node in roots or len(readers[node]) < 2:
            continue
        *_, early, late = readers[node]
        waited = times[early] + _LONG_WAIT

        def stays(source: Node, node: Node = node, waited: int = waited) -> bool:
            is_small = 4 * sizes.estimate(source.type.nbytes) <= sizes.estimate(node.type.nbytes)
            return source in lasting and (is_small or not source.inputs or times[readers[source][-1]] >= waited)

        if times[late] >= waited and dropped.isdisjoint(inlined.sources) and all(map(stays, inlined.sources)):
            dropped.add(node)
            drops[late].append(node)
    return drops

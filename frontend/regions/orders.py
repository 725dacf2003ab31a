"""The two ways to sweep a body over rows: one run after another, or all at once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from aotgrad.frontend.functions import random
from aotgrad.frontend.modes import current
from aotgrad.frontend.regions.region import Lifted, Region
from aotgrad.frontend.regions.steps import Layout
from aotgrad.frontend.tensor import Tensor
from aotgrad.frontend.trees import in_groups
from aotgrad.ir import ops
from aotgrad.ir.graph import Graph, inline, returning, subgraph
from aotgrad.ir.passes.batching import Batching, Examples
from aotgrad.ir.sizes import Size


def _taking(name: str, operands: Sequence[Tensor]) -> Graph:
    graph = Graph(name)
    for each in operands:
        graph.add_input("operand", each._type)
    return graph


class InTurn(NamedTuple):
    """A native loop. Without a length it runs while its first carry is true."""

    length: Size | None
    reverse: bool = False

    @property
    def is_one_op(self) -> bool:
        return self.length == 0

    def reversed(self) -> InTurn:
        if self.length is not None:
            return InTurn(self.length, not self.reverse)
        advice = "Give it max_steps=, which bounds what has to be saved."
        if current.recorder is not None:
            raise current.recorder.refuse("differentiates a while_loop that has no bound", advice)
        raise RuntimeError(f"while_loop: cannot differentiate a compiled loop that has no bound. {advice}")

    def rows_for(self, region: Region, written: Lifted) -> None:
        return None

    def apply(self, region: Region, body: ops.Subgraph, layout: Layout, operands: Sequence[Tensor]) -> list[Tensor]:
        step, graph = Graph(region.name), _taking(region.name, operands)
        inputs = [step.add_input(node.attrs["name"], node.type) for node in body.graph.inputs]
        carried, stacked, summed = in_groups(inline(body, step, inputs), layout.carried, layout.stacked)
        # Each sum is one more carry.
        totals = [step.add_input("total", node.type) for node in summed]
        zeros = [graph.add(ops.full, (), {"value": 0, **node.type._asdict()}) for node in summed]
        taken = [*inputs[: layout.carried], *totals, *inputs[layout.carried :]]
        given = [*carried, *map(ops.add, totals, summed), *stacked]
        attrs = {
            "bodies": (subgraph(step, step.name, taken, given, step.checks),),
            "carried": layout.carried + len(totals),
            "sliced": layout.rows,
            "length": self.length,
            "reverse": self.reverse,
        }
        all_operands = [*graph.inputs[: layout.carried], *zeros, *graph.inputs[layout.carried :]]
        carries, sums, stacks = in_groups(
            graph.add_siblings(ops.loop, all_operands, attrs), layout.carried, len(totals)
        )
        return region.run(returning(graph, [*carries, *stacks, *sums]), operands)


class AtOnce(NamedTuple):
    """A batch. Each run starts from the same carry, and must end with the same one."""

    length: Size
    randomness: str = "error"

    @property
    def is_one_op(self) -> bool:
        return True

    def reversed(self) -> AtOnce:
        return self

    def rows_for(self, region: Region, written: Lifted) -> Tensor | None:
        if not random.is_random_state(written.given) or self.randomness == "same":
            return None
        if self.randomness == "error":
            raise RuntimeError("vmap: the function draws random numbers; pass randomness='different' or 'same'")
        return random.split_state(written.given, self.length)

    def apply(self, region: Region, body: ops.Subgraph, layout: Layout, operands: Sequence[Tensor]) -> list[Tensor]:
        graph, rows = _taking(region.name, operands), range(layout.carried, layout.carried + layout.rows)
        examples = [Examples(node, position in rows) for position, node in enumerate(graph.inputs)]
        batching = Batching(body, graph, examples, self.length)
        carried, stacked, _ = in_groups(batching.results, layout.carried, layout.stacked)
        if any(each.differ for each in carried):
            raise RuntimeError(
                "vmap: the function writes a value that differs between examples into a tensor that they share; "
                "map over that tensor too, or compute out of place"
            )
        sums = map(batching.total, body.results[layout.carried + layout.stacked :])
        results = [*(each.node for each in carried), *map(batching.stacked, stacked), *sums]
        return region.run(subgraph(graph, graph.name, graph.inputs, results, graph.checks), operands)

"""The graph: pure operations on tensors, in a networkx digraph whose node order is a schedule."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import networkx as nx

from aotgrad.ir import ops
from aotgrad.ir.op import Attrs, Op
from aotgrad.ir.origin import Origin
from aotgrad.ir.sizes import Shape, Symbol
from aotgrad.ir.substitution import Change, holds_sizes, map_sizes, symbols_in
from aotgrad.ir.types import TensorType, contiguous_strides


class Node:
    """The result of one op."""

    __slots__ = ("attrs", "graph", "inputs", "name", "op", "origin", "type")

    def __init__(self, graph: Graph, op: Op, inputs: tuple[Node, ...], attrs: Attrs) -> None:
        self.graph = graph
        self.op = op
        self.inputs = inputs
        self.attrs = attrs
        self.type: TensorType = op.meta(op, *(each.type for each in inputs), **attrs)
        self.origin = graph.origin
        self.name: str | None = None
        """What the user calls this value."""

    @property
    def _type(self) -> TensorType:
        return self.type

    def _apply(self, op: Op, operands: Sequence[Node], attrs: Attrs) -> Node:
        return self.graph.add(op, operands, attrs)

    def __repr__(self) -> str:
        return f"<{self.op} {self.type}>"


class Output(NamedTuple):
    """A value that the caller receives in new memory, laid out with `strides`."""

    value: Node
    strides: Shape

    @classmethod
    def contiguous(cls, value: Node) -> Output:
        return cls(value, contiguous_strides(value.type.shape))


class Remarks(NamedTuple):
    """What the caller does with a graph's results, in words. They are for readers, and no pass looks at them."""

    outputs: Sequence[str] = ()
    effects: Sequence[str] = ()


class Graph:
    """Nodes, with what the caller sees of them listed beside: outputs, writes to inputs, and checks.

    Checks run in order, and all of them before any write. Adding a node twice gives the same node.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self.dag: nx.DiGraph[Node] = nx.DiGraph()
        self.inputs: list[Node] = []
        self.outputs: list[Output] = []
        self.writes: dict[Node, Node] = {}
        self.checks: list[Node] = []
        self.remarks = Remarks()
        self.origin: Origin | None = None
        """Given to the nodes that are added next."""
        self._known: dict[Hashable, Node] = {}

    def __iter__(self) -> Iterator[Node]:
        return iter(self.dag)

    def users(self, node: Node) -> Collection[Node]:
        return self.dag.succ[node]

    def add(self, op: Op, inputs: Sequence[Node], attrs: Attrs) -> Node:
        key = (op, tuple(inputs), ops.exact_attrs(attrs))
        node = self._known.get(key)
        if node is None:
            node = self._known[key] = self.add_distinct(op, inputs, attrs)
            if is_check(node):
                self.checks.append(node)
        return node

    def add_siblings(self, op: ops.Control, inputs: Sequence[Node], attrs: Attrs) -> list[Node]:
        """All results of a loop or branch."""
        if any(body.graph.checks for body in attrs["bodies"]):
            self.add(op, inputs, {**attrs, "result": None})
        return [self.add(op, inputs, {**attrs, "result": each}) for each in range(len(attrs["bodies"][0].results))]

    def add_input(self, name: str, type: TensorType, strides: Shape | None = None) -> Node:
        strides = contiguous_strides(type.shape) if strides is None else strides
        self.inputs.append(self.add_distinct(ops.input, (), {"name": name, "type": type, "strides": strides}))
        self.inputs[-1].origin = None
        return self.inputs[-1]

    def add_distinct(self, op: Op, inputs: Sequence[Node], attrs: Attrs) -> Node:
        """A node that no equal one is merged with."""
        node = Node(self, op, tuple(inputs), attrs)
        self.dag.add_node(node)
        for operand in inputs:
            self.dag.add_edge(operand, node)
        return node

    def roots(self) -> list[Node]:
        return [*(output.value for output in self.outputs), *self.writes.values(), *self.checks]


def is_check(node: Node) -> bool:
    return node.op is ops.check or (isinstance(node.op, ops.Control) and node.attrs["result"] is None)


def bodies_of(graph: Graph) -> list[Graph]:
    """Those of its own loops and branches, once each."""
    owners = (node for node in graph if isinstance(node.op, ops.Control))
    return [body.graph for body in dict.fromkeys(body for node in owners for body in node.attrs["bodies"])]


def all_nodes(graph: Graph) -> Iterator[Node]:
    """Those in the bodies of its loops and branches too."""
    yield from graph
    for body in bodies_of(graph):
        yield from all_nodes(body)


def symbols_of(graph: Graph) -> list[Symbol]:
    holders = [each for node in all_nodes(graph) for name, each in node.attrs.items() if name != "bodies"]
    return sorted(symbols_in((holders, [strides for _, strides in graph.outputs])))


def needed_for(roots: Iterable[Node], given: Collection[Node] = ()) -> set[Node]:
    """`roots` and what they are computed from, looking no further back than `given`."""
    needed = set(roots)
    stack = list(needed)
    while stack:
        node = stack.pop()
        if node not in given:
            stack += (each for each in node.inputs if each not in needed)
            needed.update(node.inputs)
    return needed


def in_order(roots: Iterable[Node], is_given: Callable[[Node], bool]) -> list[Node]:
    """Like `needed_for`, but with each node after its operands."""
    ordered: dict[Node, None] = {}
    stack = [(root, False) for root in roots]
    while stack:
        node, has_operands = stack.pop()
        if node in ordered:
            continue
        if has_operands or is_given(node):
            ordered[node] = None
        else:
            stack += ((node, True), *((each, False) for each in reversed(node.inputs)))
    return list(ordered)


Builder = Callable[[Graph, Op, Sequence[Node], Attrs], Node]


def extract(
    source: Graph,
    name: str,
    inputs: Sequence[Node],
    outputs: Sequence[Output],
    writes: Mapping[Node, Node] | None = None,
    checks: Sequence[Node] = (),
    build: Builder = Graph.add,
    contiguous: Collection[Node] = (),
) -> Graph:
    """Copy what leads from `inputs`, which may be any nodes of `source`, to the given results.

    The inputs of `source` keep their strides, unless they are listed as `contiguous`.
    """
    writes = writes or {}
    graph = Graph(name)
    copies: dict[Node, Node] = {}
    for position, node in enumerate(inputs):
        given = node.attrs if node.op is ops.input else {}
        strides = None if node in contiguous else given.get("strides")
        copies[node] = graph.add_input(given.get("name", f"saved{position}"), node.type, strides)
        copies[node].origin = node.origin
    needed = needed_for([*(output.value for output in outputs), *writes.values(), *checks], copies)
    for node in source:
        if node in needed and node not in copies:
            assert node.op is not ops.input, f"{name} needs {node.attrs['name']}, which it is not given"
            graph.origin = node.origin
            copies[node] = build(graph, node.op, [copies[each] for each in node.inputs], node.attrs)
    for node, copy in copies.items():
        copy.name = copy.name or node.name
    graph.outputs = [Output(copies[value], strides) for value, strides in outputs]
    graph.writes = {copies[target]: copies[value] for target, value in writes.items()}
    return graph


def rebuild(graph: Graph, build: Builder = Graph.add) -> Graph:
    """Copy a graph's live nodes through `build`, which may put others in their place."""
    return extract(graph, graph.name, graph.inputs, graph.outputs, graph.writes, graph.checks, build)


def returning(graph: Graph, results: Sequence[Node]) -> ops.Subgraph:
    """Finish a graph that has no dead nodes."""
    graph.outputs = list(map(Output.contiguous, results))
    return ops.Subgraph(graph)


def subgraph(
    source: Graph, name: str, inputs: Sequence[Node], results: Sequence[Node], checks: Sequence[Node] = ()
) -> ops.Subgraph:
    outputs = list(map(Output.contiguous, results))
    return ops.Subgraph(extract(source, name, inputs, outputs, checks=checks, contiguous=set(inputs)))


def inline(body: ops.Subgraph, into: Graph, operands: Sequence[Node]) -> list[Node]:
    """Add a copy of `body`, checks included. Return its results."""
    copies = dict(zip(body.graph.inputs, operands, strict=True))
    for node in body.graph:
        if node not in copies:
            into.origin = node.origin
            copies[node] = into.add(node.op, [copies[each] for each in node.inputs], node.attrs)
            copies[node].name = copies[node].name or node.name
    return [copies[node] for node in body.results]


@holds_sizes(ops.Subgraph)
def _resized(body: ops.Subgraph, change: Change) -> ops.Subgraph:
    graph, copies = Graph(body.graph.name), {}
    for node in body.graph.inputs:
        copies[node] = graph.add_input(node.attrs["name"], map_sizes(node.type, change))
    for node in (node for node in body.graph if node.op is not ops.input):
        graph.origin = node.origin
        copies[node] = graph.add(node.op, [copies[each] for each in node.inputs], map_sizes(node.attrs, change))
    return returning(graph, [copies[node] for node in body.results])

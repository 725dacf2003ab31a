"""Make few large matrix products of many small ones, and transpose once an operand that many share."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Sequence

from aotgrad.ir import ops, sizes
from aotgrad.ir.graph import Graph, Node, needed_for, rebuild, subgraph
from aotgrad.ir.op import Attrs, Op
from aotgrad.ir.passes.plain_products import is_plain_product, is_transposed
from aotgrad.ir.passes.simplify import prune, simplify
from aotgrad.ir.passes.slices import is_zero
from aotgrad.runtime.allocator import CACHE_LINE

# What is newly kept for all steps at once may be so many times as large as what is kept anyway.
_GROWTH = 8
# With no more rows than this, a product mostly waits for its right operand.
_FEW_ROWS = 8
# Fewer products than this do as well to transpose their operand themselves, a block at a time.
_SHARERS = 3
# Rows a multiple of this apart compete for a few sets of the cache, so a copy puts a line between them.
_CLASHING_BYTES = 1024


def stack_products(graph: Graph) -> Graph:
    """x[t] @ w == (x @ w)[t], which pays if the slices that meet w make up all of x."""
    groups: dict[tuple[Node, Node], list[Node]] = defaultdict(list)
    for node in _products(graph):
        if (part := _sliced_rows(node.inputs[0])) and _is_affordable(node, node.inputs[0]):
            groups[part.inputs[0], node.inputs[1]].append(node)

    def covers(x: Node, products: list[Node]) -> bool:
        return sizes.surely_at_most(x.type.numel, sum(each.inputs[0].type.numel for each in products))

    def from_stack(a: Node, b: Node) -> Node:
        part = _sliced_rows(a)
        assert part is not None
        rows = ops.slice(_times(part.inputs[0], b), **part.attrs)
        return ops.reshape(rows, shape=(a.type.shape[0], b.type.shape[1]))

    return _replaced(graph, {node for (x, _), each in groups.items() if covers(x, each) for node in each}, from_stack)


def transpose_shared_operands(graph: Graph) -> Graph:
    sharers: dict[Node, list[Node]] = defaultdict(list)
    for node in filter(_transposes_operand, _products(graph)):
        sharers[node.inputs[1]].append(node)
    return _replaced(
        graph, {node for each in sharers.values() if len(each) >= _SHARERS for node in each}, _pretransposed
    )


def move_products_out_of_loops(graph: Graph) -> Graph:
    results: dict[Hashable, dict[int | None, Node]] = {}
    known: dict[Hashable, Node] = {}

    def build(into: Graph, op: Op, inputs: Sequence[Node], attrs: Attrs) -> Node:
        if not _is_loop_with_products(op, attrs):
            return into.add(op, inputs, attrs)
        family = ops.family_of(op, inputs, attrs)
        if family not in results:
            results[family] = _Loop(inputs, attrs, known).rebuilt(into)
        return results[family][attrs["result"]]

    return rebuild(graph, build) if any(_is_loop_with_products(node.op, node.attrs) for node in graph) else graph


def _is_loop_with_products(op: Op, attrs: Attrs) -> bool:
    return op is ops.loop and any(node.op is ops.matmul for node in attrs["bodies"][0].graph)


class _Loop:
    """A loop taken apart. `carries`, `stacks` and `constants` map nodes of its body to the operands behind them.

    `known` has the stacked products that earlier loops can return. What no later loop takes from it is trimmed again.
    """

    def __init__(self, operands: Sequence[Node], attrs: Attrs, known: dict[Hashable, Node]) -> None:
        self.attrs, self.known, self.body = attrs, known, prune(simplify(attrs["bodies"][0].graph))
        pairs = list(zip(self.body.inputs, operands, strict=True))
        carried, varying = attrs["carried"], attrs["carried"] + attrs["sliced"]
        self.carries, self.stacks, self.constants = map(
            dict, (pairs[:carried], pairs[carried:varying], pairs[varying:])
        )
        self.results = [output.value for output in self.body.outputs]

    def rebuilt(self, into: Graph) -> dict[int | None, Node]:
        weighted = [node for node in _products(self.body) if _base(node.inputs[1]) in self.constants]
        for node in weighted:
            self._take_from_outside(node)
        # A backward loop would otherwise compute again each product of a saved carry.
        offered = [node for node in weighted if node.inputs[0] in self._ys() and _is_affordable(node, node.inputs[0])]
        totals = self._drop_totals()
        self.results += offered

        outer = self._add_to(into)
        self.stacks |= {node: outer[position] for position, node in enumerate(self._ys(), len(self.carries))}
        self.known |= {self._stacked_operands(node): self.stacks[node] for node in offered}
        for position, product in totals.items():
            a, b = (_like(each, self.stacks[_base(each)]) for each in product.inputs)
            outer[position] = ops.add(list(self.carries.values())[position], _summed_products(a, b))
        return outer

    def _ys(self) -> list[Node]:
        return self.results[len(self.carries) :]

    def _stacked_operands(self, product: Node) -> tuple[Node, Node]:
        a, b = product.inputs
        return self.stacks[a], _like(b, self.constants[_base(b)])

    def _take_from_outside(self, product: Node) -> None:
        """A row of a stack times a constant is a row of one tall product."""
        a = product.inputs[0]
        if a not in self.stacks:
            return
        operands = self._stacked_operands(product)
        if operands in self.known:
            self.stacks[product] = self.known[operands]
        elif sizes.estimate(a.type.shape[0]) <= _FEW_ROWS and _is_affordable(product, a):
            self.stacks[product] = _times(*operands)

    def _drop_totals(self) -> dict[int, Node]:
        """Stack the factors of each carry that only adds up a product. Return those products, by the carry's place."""
        totals = {}
        has_steps = self.attrs["length"] is not None and sizes.surely_at_most(1, self.attrs["length"])
        for position, (carry, initial) in enumerate(self.carries.items()):
            if not has_steps and not is_zero(initial):
                continue  # adding an empty sum would turn a -0 into +0
            product = _added_product(carry, self.results[position], self.results)
            factors = list(dict.fromkeys(map(_base, product.inputs))) if product else []
            kept = [each for each in factors if each in self.stacks or each in self._ys()]
            if product and kept and all(_is_affordable(each, kept[0]) for each in factors):
                totals[position], self.results[position] = product, carry
                self.results += [each for each in factors if each not in kept]
        return totals

    def _add_to(self, into: Graph) -> dict[int | None, Node]:
        operands = self.carries | self.stacks | self.constants
        body = subgraph(self.body, self.body.name, list(operands), self.results, self.body.checks).graph
        # These transposes are the same in every step, and so end up before the loop.
        fixed = body.inputs[len(operands) - len(self.constants) :]
        repeated = {node for node in _products(body) if _transposes_operand(node) and _base(node.inputs[1]) in fixed}
        bodies = (ops.Subgraph(_replaced(body, repeated, _pretransposed)),)
        attrs = {**self.attrs, "sliced": len(self.stacks), "bodies": bodies}
        positions = [*([None] if body.checks else []), *range(len(self.results))]
        return {each: into.add(ops.loop, list(operands.values()), {**attrs, "result": each}) for each in positions}


def _summed_products(a: Node, b: Node) -> Node:
    """The sum of a[t] @ b[t], as one deep product."""
    (steps, m, k), n = a.type.shape, b.type.shape[-1]
    wide = ops.reshape(ops.permute(a, dims=(1, 0, 2)), shape=(m, steps * k))
    return ops.matmul(wide, ops.reshape(b, shape=(steps * k, n)))


def _added_product(carry: Node, result: Node, results: Sequence[Node]) -> Node | None:
    """The product in `result = carry + product`, if nothing else sees the running total."""
    users = carry.graph.users
    is_private = list(users(carry)) == [result] and not users(result) and carry not in results
    if not is_private or results.count(result) > 1 or result.op is not ops.add:
        return None
    return next((each for each in result.inputs if _is_product(each) and each.type == carry.type), None)


def _is_product(node: Node) -> bool:
    return node.op is ops.matmul and len(node.type.shape) == 2


def _products(graph: Graph) -> list[Node]:
    """The live ones that have no batch, in order."""
    products = list(filter(_is_product, graph))
    live = needed_for(graph.roots()) if products else set()
    return [node for node in products if node in live]


def _replaced(graph: Graph, chosen: Collection[Node], multiply: Callable[[Node, Node], Node]) -> Graph:
    """With the `chosen` of its products spelled by `multiply`."""
    if not chosen:
        return graph
    originals = iter(_products(graph))

    def build(into: Graph, op: Op, inputs: Sequence[Node], attrs: Attrs) -> Node:
        node = into.add(op, inputs, attrs)
        return multiply(*inputs) if _is_product(node) and next(originals) in chosen else node

    return rebuild(graph, build)


def _base(matrix: Node) -> Node:
    return matrix.inputs[0] if matrix.op is ops.permute else matrix


def _like(matrix: Node, base: Node) -> Node:
    """`base`, transposed if `matrix` is."""
    return ops.swap_last(base) if matrix.op is ops.permute else base


def _times(x: Node, w: Node) -> Node:
    *leading, k = x.type.shape
    product = ops.matmul(ops.reshape(x, shape=(sizes.product(leading), k)), w)
    return ops.reshape(product, shape=(*leading, w.type.shape[1]))


def _sliced_rows(matrix: Node) -> Node | None:
    """The slice that `matrix` is, if that takes whole rows."""
    part = matrix.inputs[0] if matrix.op is ops.reshape else matrix
    takes_rows = part.op is ops.slice and part.attrs["dim"] < len(part.type.shape) - 1
    return part if takes_rows and part.type.shape[-1] == matrix.type.shape[-1] else None


def _is_affordable(new: Node, kept: Node) -> bool:
    return sizes.estimate(new.type.numel) <= _GROWTH * sizes.estimate(kept.type.numel)


def _transposes_operand(product: Node) -> bool:
    a, b = product.inputs
    return b.op is ops.permute and is_transposed(b) and not is_plain_product(a, b)


def _pretransposed(a: Node, b: Node) -> Node:
    n, itemsize = b.type.shape[1], b.type.dtype.itemsize
    padding = CACHE_LINE // itemsize if isinstance(n, int) and n * itemsize % _CLASHING_BYTES == 0 else 0
    return ops.matmul(a, ops.slice(ops.transposed(_base(b), padding=padding), dim=1, start=0, length=n, step=1))

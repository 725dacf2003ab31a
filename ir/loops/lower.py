"""Turn a graph into a sequence of statements and matrix products. Views become index arithmetic."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import partial

from aotgrad.ir import ops, sizes
from aotgrad.ir.graph import Graph, Node, in_order, is_check
from aotgrad.ir.loops import placement, updates
from aotgrad.ir.loops.control import lower_control
from aotgrad.ir.loops.expressions import Expressions, as_size
from aotgrad.ir.loops.form import (
    Apply,
    Buffer,
    Element,
    Expr,
    IndexValue,
    Indirect,
    Number,
    Place,
    Plan,
    Problems,
    Provenance,
    Requirement,
    Statement,
    Strided,
    Task,
    accumulator_dtype,
    loop_axes,
)
from aotgrad.ir.loops.order import MOST_UNROLLED, Maker, ordered_statement
from aotgrad.ir.loops.placement import is_opaque
from aotgrad.ir.loops.products import lower_product, pieces_for_threads, place_sums_of_products
from aotgrad.ir.loops.recompute import dropped_before
from aotgrad.ir.loops.schedule import problems_per_part
from aotgrad.ir.op import Pointwise, Reduction, Routine, View
from aotgrad.ir.passes.slices import added_to_slice
from aotgrad.ir.sizes import Shape, Size
from aotgrad.ir.types import TensorType, contiguous_strides, is_contiguous, order_in_memory, strides_in_order
from aotgrad.runtime import dtypes


class Lowering:
    """`plan` makes a plan of the body of a loop or branch."""

    pieces_of = staticmethod(pieces_for_threads)

    def __init__(self, graph: Graph, plan: Callable[[Graph], Plan]) -> None:
        self.graph, self.plan = graph, plan
        self.tasks: list[Task] = []
        self.arguments: list[Buffer] = []
        self.literals: list[dtypes.Array] = []
        self.faults: list[ops.Fault] = []
        self.origin: Provenance | None = None
        self.homes: dict[Node, Buffer] = {}
        self.expressions = Expressions()
        self.intern = self.expressions.intern
        self._temporaries = itertools.count()
        self._versions: Counter[Buffer] = Counter()
        self._copies: dict[Node, Buffer] = {}
        self._positions: dict[Expr, Size] = {}
        self._read: dict[tuple[Node, Shape], Expr] = {}
        self._addressed: set[Buffer] = set()

    def run(self) -> list[Task]:
        """Return the tasks, in a valid order."""
        graph = self.graph
        outputs, homes = placement.place_outputs(graph)
        self.homes, filled = homes, set(homes.values())
        for position, node in enumerate(graph.inputs):
            homes[node] = Buffer(f"in{position}", node.type, node.attrs["strides"], Place.INPUT)
        self.arguments = [*(homes[node] for node in graph.inputs), *outputs]
        homes.update({node: self.literal(node.attrs["data"].array) for node in graph if node.op is ops.literal})
        on_inputs = updates.updates_of_inputs(graph, homes)
        homes.update({node: homes[target] for node, target in on_inputs.items()})
        nodes = updates.in_working_order(graph, on_inputs)
        continued = place_sums_of_products(self, nodes)
        drops = dropped_before(placement.place_temporaries(graph, nodes, homes), homes, set(graph.roots()))
        self._addressed = placement.taken_by_address(graph, homes)
        families: dict[Hashable, dict[int, Buffer]] = defaultdict(dict)
        for node in graph:
            if isinstance(node.op, ops.Control):
                siblings = families[ops.family_of(node.op, node.inputs, node.attrs)]
                siblings.update({} if is_check(node) else {node.attrs["result"]: homes[node]})
        for node, home in homes.items():
            home.users_name = home.users_name or node.name
        for node in nodes:
            for dropped in drops.get(node, ()):
                del homes[dropped]
                self._read.clear()
            self.origin = self._provenance(node) if node in homes else Provenance(node)
            if isinstance(node.op, ops.Control):
                if (family := ops.family_of(node.op, node.inputs, node.attrs)) in families:
                    lower_control(self, node, families.pop(family))
            elif node in continued:
                if node.op is ops.matmul:
                    lower_product(self, node, homes[node], accumulates=True)
            elif node in homes and node.op not in (ops.input, ops.literal) and not placement.is_background(node, homes):
                self.define(node, homes[node])
        for buffer, (value, _) in zip(outputs, graph.outputs, strict=True):
            if buffer not in filled:
                self.origin = Provenance(value)
                self.copy(buffer, value)
        self.write_inputs()
        return self.tasks

    def _provenance(self, node: Node) -> Provenance:
        if is_opaque(node):  # its operands are copied first
            return Provenance(node)
        return Provenance(node, self._computed_for(node.inputs))

    def _computed_for(self, nodes: Sequence[Node]) -> tuple[Node, ...]:
        return tuple([each for each in in_order(nodes[::-1], self.homes.__contains__) if each not in self.homes])

    def literal(self, array: dtypes.Array) -> Buffer:
        type = TensorType(dtypes.from_numpy(array.dtype), array.shape)
        self.arguments.append(Buffer(f"literal{len(self.literals)}", type, contiguous_strides(type.shape), Place.INPUT))
        self.literals.append(array)
        return self.arguments[-1]

    # Expressions

    def element(self, buffer: Buffer, index: Shape) -> Element:
        return self.intern(Element, buffer, index, self._versions[buffer])

    def cast(self, expr: Expr, dtype: dtypes.dtype) -> Expr:
        return expr if expr.dtype is dtype else self.intern(Apply, dtype, ops.cast, (expr,))

    def position(self, node: Node, index: Shape) -> Size:
        expr = self.read(node, index)
        return self._positions.setdefault(expr, Indirect(len(self._positions), expr).size)

    def position_to_read(self, node: Node, index: Shape) -> Size:
        """Positions that only count, as a flip's do, need no gather."""
        counted = as_size(self.read(node, index))
        return self.position(node, index) if counted is None else counted

    def read(self, node: Node, index: Shape) -> Expr:
        """The element of `node` at `index`, which may have more dimensions than the node broadcasts to."""
        shape = node.type.shape
        index = tuple(0 if size == 1 else i for i, size in zip(index[len(index) - len(shape) :], shape, strict=True))
        if (node, index) not in self._read:
            self._read[node, index] = self.at_home(node, index) if node in self.homes else self.compute(node, index)
        return self._read[node, index]

    def at_home(self, node: Node, index: Shape) -> Element:
        """An input that is updated through a reshape is home to values of other shapes."""
        home, shape = self.homes[node], node.type.shape
        if shape != home.type.shape:
            index = ops.reshape.source_index(index, home.type.shape, shape=shape)
        return self.element(home, index)

    def compute(self, node: Node, index: Shape) -> Expr:
        op, dtype = node.op, node.type.dtype
        if isinstance(op, Pointwise):
            return self.intern(Apply, dtype, op, tuple(self.read(each, index) for each in node.inputs))
        if isinstance(op, View):
            return self.read(node.inputs[0], op.source_index(index, node.inputs[0].type.shape, **node.attrs))
        if isinstance(op, Reduction):
            return self.unroll(op, node, index)
        if op is ops.gather:
            x, positions = node.inputs
            return self.read(x, ops.replace_at(index, node.attrs["dim"], self.position_to_read(positions, index)))
        if op is ops.iota:
            return self.intern(IndexValue, index[0])
        assert op is ops.full, f"{node} has no lowering"
        value = node.attrs["value"]
        if isinstance(value, sizes.Polynomial):
            return self.cast(self.intern(IndexValue, value), dtype)
        return self.intern(Number, dtype, value)

    def unroll(self, op: Reduction, node: Node, index: Shape) -> Expr:
        (x,), dims, dtype = node.inputs, node.attrs["dims"], node.type.dtype
        total: Expr = self.intern(Number, dtype, op.identity(dtype))
        if placement.reduced_count(node) == 0:
            return total
        kept = iter(i for dim, i in enumerate(index) if not node.attrs["keepdim"] or dim not in dims)
        choices = [range(sizes.concrete(n)) if dim in dims else [next(kept)] for dim, n in enumerate(x.type.shape)]
        for point in itertools.product(*choices):
            total = self.intern(Apply, dtype, op.combine, (total, self.read(x, point)))
        return total

    # Statements

    def sweep(self, shape: Shape, make: Maker, reduced: Sequence[int] = (), *, lays_out: bool = False) -> Statement:
        statement = ordered_statement(shape, make, self.origin, reduced, lays_out=lays_out)
        self.tasks.append(statement)
        return statement

    def fill(self, buffer: Buffer, value_at: Callable[[Shape], Expr], *, lays_out: bool = False) -> Statement:
        shape = buffer.type.shape
        return self.sweep(shape, lambda index: (self.element(buffer, index), value_at(index)), lays_out=lays_out)

    def copy(self, buffer: Buffer, node: Node) -> Statement:
        statement = self.fill(buffer, lambda index: self.read(node, index))
        if computed := self._computed_for([node]):
            statement.origin = Provenance(node, computed[:-1])
        elif self.origin is not None:
            statement.origin = self.origin.for_chore("copy")
        return statement

    def temporary(self, type: TensorType) -> Buffer:
        return Buffer.temporary(f"s{next(self._temporaries)}", type)

    def define(self, node: Node, home: Buffer) -> None:
        if node.op is ops.matmul:
            lower_product(self, node, home)
        elif isinstance(node.op, Routine):
            self.solve(node.op, node, home)
        elif node.op is ops.row_major:
            self.copy(home, node.inputs[0])
        elif node.op is ops.check:
            self.check(node, home)
        elif node.op in updates.UPDATES:
            self.update(node, home)
        elif node.op is ops.reshape and placement.shares_home(node, self.homes):
            return
        elif isinstance(node.op, Reduction) and not placement.is_unrolled(node):
            self.reduce(node.op, node, home)
        else:
            self.fill(home, lambda index: self.compute(node, index), lays_out=home.place is Place.WORKSPACE)

    def check(self, node: Node, home: Buffer) -> None:
        x, ok = node.inputs
        # Row-major order, so that the first offender is the one that eager reports.
        axes = loop_axes(x.type.shape)
        index = tuple(axis.variable.size for axis in axes)
        requirement = Requirement(self.read(ok, index), len(self.faults))
        self.faults.append(node.attrs["fault"])
        target = self.element(home, tuple(0 if axis.extent == 1 else i for i, axis in zip(index, axes, strict=True)))
        self.tasks.append(Statement(axes, target, self.read(x, index), self.origin, requirement=requirement))

    def update(self, node: Node, home: Buffer) -> None:
        base, new, dim = node.inputs[0], node.inputs[-1], node.attrs["dim"]
        scatter = node.op if isinstance(node.op, ops.Scatter) else None
        addend = None if scatter or new in self.homes else added_to_slice(node)
        is_shared = placement.shares_home(node, self.homes)
        if base.op is ops.full and not scatter and (not is_shared or placement.is_background(base, self.homes)):
            self.start_around(new, home, base)
        elif not is_shared:
            self.copy(home, base)

        def make(index: Shape) -> tuple[Element, Expr]:
            if scatter:
                position = self.position(node.inputs[1], index)
            else:
                position = node.attrs["start"] + index[dim] * node.attrs["step"]
            return self.at_home(node, ops.replace_at(index, dim, position)), self.read(addend or new, index)

        statement = self.sweep(new.type.shape, make)
        statement.reduction = scatter.reduction if scatter else ops.sum if addend else None
        statement.accumulates = statement.reduction is not None
        self._versions[home] += 1

    def start_around(self, part: Node, home: Buffer, background: Node) -> None:
        """Padding and joining keep the layout of their first part, such as a convolution's with channels last."""
        shape, is_free = part.type.shape, home.place is Place.WORKSPACE and home.type == background.type
        follows = is_free and home not in self._addressed and len(shape) > 2 and 1 not in shape[1:]
        if follows:
            trial = self.temporary(part.type)
            self.fill(trial, partial(self.read, part), lays_out=True)
            self.tasks.pop()
            home.strides = strides_in_order(home.type.shape, order_in_memory(trial.type.shape, trial.strides))
        self.fill(home, partial(self.compute, background), lays_out=is_free and not follows)

    def reduce(self, op: Reduction, node: Node, home: Buffer) -> None:
        (x,), dims, keepdim = node.inputs, node.attrs["dims"], node.attrs["keepdim"]
        terms = placement.reduced_count(node)
        # A layout that is given matters little where each element is stored once for many terms.
        is_given = home.place is not Place.WORKSPACE
        free = self.temporary(home.type) if is_given and sizes.estimate(terms) > MOST_UNROLLED else home

        def make(index: Shape) -> tuple[Element, Expr]:
            kept = tuple(0 if dim in dims else i for dim, i in enumerate(index) if keepdim or dim not in dims)
            return self.element(free, kept), self.read(x, index)

        statement = self.sweep(x.type.shape, make, dims, lays_out=free.place is Place.WORKSPACE)
        statement.reduction, index = op, statement.target.index
        pattern = [statement.reduces(axis.variable) for axis in statement.axes]
        if pattern == sorted(pattern):
            statement.target = self.element(home, index)
            return
        # A reduced loop lies outside a kept one, so the totals are built up in memory.
        self.tasks.pop()
        dtype, totals = accumulator_dtype(op, home.type.dtype, terms), home
        if dtype is not home.type.dtype or free.strides != home.strides:
            totals = self.temporary(TensorType(dtype, home.type.shape))
            totals.strides = free.strides if free.place is Place.WORKSPACE else totals.strides
        self.fill(totals, lambda _: self.intern(Number, dtype, op.identity(dtype)))
        statement.target, statement.accumulates = self.element(totals, index), True
        self.tasks.append(statement)
        if totals is not home:
            self.fill(home, lambda index: self.cast(self.element(totals, index), home.type.dtype))

    def solve(self, op: Routine, node: Node, home: Buffer) -> None:
        operands = [self.strided(each, contiguous=True) for each in node.inputs]
        out = home if is_contiguous(node.type.shape, home.strides) else self.temporary(node.type)
        leading = len(node.inputs[0].type.shape) - op.rank
        types = [TensorType(each.type.dtype, each.type.shape[leading:]) for each in (node, *node.inputs)]
        count, shapes = sizes.product(node.type.shape[:leading]), [each.shape for each in types]
        chunk = problems_per_part(count, sum(each.numel for each in types))
        problems = Problems(self.origin, op, node.attrs, count, chunk, Strided.whole(out), operands, shapes, None)
        if op.scratch is not None:
            dtype, shape = op.scratch(*types[1:], **node.attrs)
            problems.scratch = Buffer.temporary(f"{out.name}_scratch", TensorType(dtype, (problems.parts, *shape)))
        self.tasks.append(problems)
        if out is not home:
            self.fill(home, lambda index: self.element(out, index))

    def window(self, node: Node) -> Strided | None:
        """`node` as a window on a buffer, if it is one."""
        variables = [axis.variable for axis in loop_axes(node.type.shape)]
        element = self.read(node, tuple(variable.size for variable in variables))
        if not isinstance(element, Element):
            return None
        slopes = [sizes.coefficient(element.address, variable) for variable in variables]
        strides = tuple(slope for slope in slopes if slope is not None and sizes.estimate(slope) >= 0)
        if len(strides) < len(slopes):
            return None
        return Strided(element.buffer, sizes.substitute(element.address, dict.fromkeys(variables, 0)), strides)

    def strided(self, node: Node, *, contiguous: bool = False) -> Strided:
        """Like `window`, but copied to a new buffer if need be."""
        window = self.window(node)
        if window and (not contiguous or is_contiguous(node.type.shape, window.strides)):
            return window
        if node not in self._copies:
            self._copies[node] = self.temporary(node.type)
            self.copy(self._copies[node], node)
        return Strided.whole(self._copies[node])

    def write_inputs(self) -> None:
        """These come last and only copy, so every read sees old values. Fusion removes most of the copies."""
        sources = {}
        for target, value in self.graph.writes.items():
            self.origin, sources[target] = Provenance(value), self.homes[value]
            if value.op is ops.input:
                sources[target] = self.temporary(value.type)
                self.copy(sources[target], value)
        for target, source in sources.items():
            self.origin = Provenance(self.graph.writes[target])
            if source is not self.homes[target]:
                self.fill(self.homes[target], partial(self.element, source))

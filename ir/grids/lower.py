"""Lowering for a GPU. Loops follow memory, so that neighbouring threads touch neighbouring elements."""

from __future__ import annotations

import math
from collections.abc import Sequence

from aotgrad.ir import ops, sizes
from aotgrad.ir.graph import Node
from aotgrad.ir.grids import products
from aotgrad.ir.loops.form import Buffer, Element, Number, Problems, Statement, Task, loop_axes
from aotgrad.ir.loops.lower import Lowering
from aotgrad.ir.loops.order import Maker
from aotgrad.ir.op import Routine
from aotgrad.ir.sizes import Shape, Symbol
from aotgrad.ir.types import TensorType, strides_in_order


class GridLowering(Lowering):
    pieces_of = staticmethod(products.pieces_of)

    def run(self) -> list[Task]:
        tasks = [each for each in super().run() if not isinstance(each, Statement) or each.points != 0]
        for task in tasks:
            if isinstance(task, Problems):
                _give_each_problem_a_part(task)
        return tasks

    def sweep(self, shape: Shape, make: Maker, reduced: Sequence[int] = (), *, lays_out: bool = False) -> Statement:
        """The reduced axes always come last, so no total is built up in memory."""

        def in_order(order: Sequence[int]) -> Statement:
            axes = loop_axes(shape[dim] for dim in order)
            positions = {dim: axis.variable.size for dim, axis in zip(order, axes, strict=True)}
            return Statement(axes, *make(tuple(positions.get(dim, 0) for dim in range(len(shape)))), self.origin)

        dims = [dim for dim, size in enumerate(shape) if size != 1]
        statement = in_order(dims)
        steps = _steps_in_memory(statement, statement.reads if lays_out or reduced else [statement.target])
        order = sorted(dims, key=lambda dim: (dim in reduced, -steps[dims.index(dim)]))
        if order != dims:
            statement = in_order(order)
            if lays_out and not reduced:
                single = [dim for dim in range(len(shape)) if dim not in dims]
                statement.target.buffer.strides = strides_in_order(shape, single + order)
        self.tasks.append(statement)
        return statement

    def solve(self, op: Routine, node: Node, home: Buffer) -> None:
        if op is not ops.transposed:
            return super().solve(op, node, home)
        # As a routine, one thread would copy all of it.
        (x,), (depth, width) = node.inputs, node.inputs[0].type.shape
        self.sweep((width, depth), lambda at: (self.element(home, at), self.read(x, at[::-1])))
        zero = self.intern(Number, node.type.dtype, 0.0)
        self.sweep((width, node.attrs["padding"]), lambda at: (self.element(home, (at[0], depth + at[1])), zero))


def _steps_in_memory(statement: Statement, elements: Sequence[Element]) -> list[float]:
    """For each axis, how far it moves the first of `elements` that moves evenly along the most."""

    def steps_of(element: Element) -> list[float]:
        return [abs(sizes.estimate(sizes.coefficient(element.address, x.variable) or 0)) for x in statement.axes]

    def covered(steps: list[float]) -> int:
        return math.prod(sizes.estimate(axis.extent) for axis, step in zip(statement.axes, steps, strict=True) if step)

    steps = max(map(steps_of, elements), key=covered, default=[])
    moving = [step for step in steps if step]
    if moving == sorted(moving, reverse=True):
        return [0] * len(statement.axes)
    # Just outside the innermost loop, an axis that repeats the element finds it in the cache, and breaks no vector.
    return [step or min(moving) + 0.5 for step in steps]


def _give_each_problem_a_part(problems: Problems) -> None:
    problems.chunk = 1
    if (scratch := problems.scratch) is not None:
        # A block sorts a whole line of (key, position) pairs, however few of them are wanted.
        shape = (2, *problems.shapes[1], 2) if problems.op is ops.argsort else scratch.type.shape[1:]
        problems.scratch = Buffer.temporary(scratch.name, TensorType(scratch.type.dtype, (problems.count, *shape)))


def collides_along(scatter: Statement, variable: Symbol) -> bool:
    """Whether two steps of this loop may hit one element."""
    return not any(position == variable.size for position in scatter.target.index)

"""Make kernels of fused loops: merge loops that walk memory as one, and split the outermost among threads.

How a loop is split depends only on its size, so results do not change with the number of threads.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from aotgrad.ir import sizes
from aotgrad.ir.loops.form import (
    PART,
    SHORT_SUM,
    Axis,
    Body,
    Buffer,
    Element,
    Kernel,
    Loop,
    Nest,
    Number,
    Opaque,
    Product,
    Statement,
    Task,
    accumulator_dtype,
    loop_axes,
    statements,
    statements_with_loops,
    walk_as_one,
)
from aotgrad.ir.loops.fuse import KERNEL_COST
from aotgrad.ir.op import Reduction
from aotgrad.ir.sizes import Shape, Size
from aotgrad.ir.types import TensorType

# A part has at least this much work, in units of `Statement.cost`: a few microseconds.
_PART_COST = 250_000
_MAX_PARTS = 64
# What a routine spends on one element, at least.
_ROUTINE_COST = 30
# Parts of a vector loop start on whole vectors, for every target.
_VECTOR_MULTIPLE = 128
# A part that keeps its own column totals must add up enough rows to pay for them.
_ROWS_PER_TOTAL = 32
# Multiply-adds.
_LARGE_PRODUCT = 1_000_000


def schedule(fused: Sequence[Loop | Task]) -> list[Kernel]:
    kernels: list[Kernel] = []
    scalars: Body | None = None
    cost = 0
    is_busy = any(isinstance(each, Product) and _is_large(each) for each in fused)
    for each in fused:
        if isinstance(each, Statement):
            if scalars is None or each.requirement or cost > KERNEL_COST:
                scalars, cost = [], 0
                kernels.append(Nest(scalars))
            scalars.append(each)
            cost += each.cost
            continue
        scalars = None
        kernels += [each] if isinstance(each, Opaque) else _split(_merged(each), is_busy)
    return kernels


def problems_per_part(count: Size, elements: Size) -> Size:
    """For a routine whose problems have so many elements each."""
    least = -(-_PART_COST // (_ROUTINE_COST * max(sizes.estimate(elements), 1)))
    return count if sizes.surely_at_most(count, 2 * least - 1) else least + count // _MAX_PARTS


def _is_large(product: Product) -> bool:
    return sizes.estimate(sizes.product((*product.batch, product.m, product.n, product.k))) >= _LARGE_PRODUCT


def _merged(loop: Loop) -> Loop:
    loop.body = [_merged(each) if isinstance(each, Loop) else each for each in loop.body]
    inner = loop.body[0]
    if len(loop.body) > 1 or not isinstance(inner, Loop):
        return loop
    if not walk_as_one(loop.variable, inner.variable, inner.extent, statements(inner.body)):
        return loop
    return Loop(inner.variable, loop.extent * inner.extent, inner.body, (loop.variable, *inner.absorbed))


def _split(loop: Loop, is_busy: bool) -> list[Kernel]:
    members = list(statements_with_loops(loop.body))
    iteration_cost = sum(
        s.cost * sizes.estimate(sizes.product(each.extent for each in around)) for s, around in members
    )
    # The statements that reduce over this loop, and the terms that one iteration adds to each total.
    shared = {
        s: sizes.product(each.extent for each in around if s.reduces(each.variable))
        for s, around in members
        if s.reduces(loop.variable)
    }

    def fewest_iterations(cost: int, rows: int) -> int:
        for_totals = (rows // max(sizes.estimate(terms), 1) for each, terms in shared.items() if each.accumulates)
        return max([-(-cost // max(iteration_cost, 1)), *for_totals])

    least = fewest_iterations(_PART_COST, _ROWS_PER_TOTAL)
    # Beside large products the threads are awake and have the data, so halving pays sooner.
    if is_busy and isinstance(loop.extent, int):
        least = max(min(least, loop.extent // 2), fewest_iterations(_PART_COST // 4, _ROWS_PER_TOTAL // 2))
    if any(s.is_serial for s, _ in members) or sizes.surely_at_most(loop.extent, 2 * least - 1):
        return [Nest([loop])]

    chunk = loop.chunk = _chunk(loop, least, shared)
    kernel = Nest([loop], sizes.ceil_divide(loop.extent, chunk))
    totals: Body = [_total_by_part(kernel, statement, chunk * terms) for statement, terms in shared.items()]
    return [kernel, Nest(totals)] if totals else [kernel]


def _chunk(loop: Loop, least: int, shared: Mapping[Statement, Size]) -> Size:
    if isinstance(loop.extent, int):
        # An even number of equal parts, which two threads can share exactly.
        chunk: Size = -(-loop.extent // (min(loop.extent // least, _MAX_PARTS) // 2 * 2))
    else:
        chunk = least + loop.extent // _MAX_PARTS
    members = statements(loop.body)
    written = {each.target.buffer for each in members}
    streamed = [read for each in members for read in each.reads if read.buffer not in written]
    for statement, terms in shared.items():
        # Short parts keep their totals in float32. That takes little room if a larger buffer is being read anyway.
        room = loop.extent * statement.target.buffer.type.numel
        has_room = any(sizes.surely_at_most(room, read.buffer.type.numel) for read in streamed)
        if statement.accumulates and has_room and isinstance(terms, int) and 0 < least * terms <= SHORT_SUM:
            chunk = chunk if sizes.surely_at_most(chunk * terms, SHORT_SUM) else max(least, SHORT_SUM // 2 // terms)
    return sizes.ceil_divide(chunk, _VECTOR_MULTIPLE) * _VECTOR_MULTIPLE if loop.is_innermost else chunk


def _total_by_part(kernel: Nest, statement: Statement, terms: Size) -> Loop | Statement:
    """Give each part of `kernel` a total of its own. Return the loops that combine the totals, in order."""
    reduction, final = statement.reduction, statement.target.buffer
    assert isinstance(reduction, Reduction)
    shape = final.type.shape
    dtype = accumulator_dtype(reduction, statement.value.dtype, terms)
    partial = Buffer.temporary(f"{final.name}_parts", TensorType(dtype, (kernel.parts, *shape)))
    # Each part's totals are laid out like the final ones, which keeps merged loops valid.
    partial.strides = (final.type.numel, *final.strides)
    statement.target = Element(partial, (PART.size, *statement.target.index))

    axes, origin = loop_axes((kernel.parts, *shape)), statement.origin and statement.origin.for_chore("combine")
    index: Shape = tuple(axis.variable.size if axis.extent != 1 else 0 for axis in axes[1:])
    in_memory = sorted(range(len(shape)), key=lambda dim: -sizes.estimate(final.strides[dim]))
    kept = tuple(axes[1 + dim] for dim in in_memory if shape[dim] != 1)
    if statement.accumulates:
        identity = Number(dtype, reduction.identity(dtype))
        kernel.body.insert(0, _nested(kept, Statement(kept, Element(partial, (PART.size, *index)), identity, origin)))
    source = Element(partial, (axes[0].variable.size, *index))
    order = (axes[0], *kept) if statement.accumulates else (*kept, axes[0])
    combine = Statement(order, Element(final, index), source, origin, reduction, statement.accumulates)
    return _nested(combine.axes, combine)


def _nested(axes: Sequence[Axis], statement: Statement) -> Loop | Statement:
    result: Loop | Statement = statement
    for axis in reversed(axes):
        result = Loop(*axis, [result])
    return _merged(result) if isinstance(result, Loop) else result

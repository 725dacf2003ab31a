"""The matrix product. A block computes one tile of the result, from slabs of the operands in shared memory.

Each thread keeps a patch of the tile in registers, and fetches its share of the next slabs while it works on these.
"""

from __future__ import annotations

from collections.abc import Sequence

from aotgrad.codegen.cuda import threads
from aotgrad.codegen.cuda.frame import Frame
from aotgrad.codegen.cuda.grids import GridEmitter
from aotgrad.codegen.cuda.slabs import Operand, Slabs, Walk
from aotgrad.codegen.target import Target
from aotgrad.codegen.values import Val
from aotgrad.ir import sizes
from aotgrad.ir.grids.epilogues import FusedProduct
from aotgrad.ir.grids.form import WARP, Sweep
from aotgrad.ir.grids.products import Tiling
from aotgrad.ir.loops.form import Product

_WARP_ROWS, _WARP_COLUMNS = 4, 8


def _operands(product: Product) -> tuple[Operand, Operand]:
    a, b, first = product.a, product.b, len(product.batch)
    split = first + len(product.rows)
    left = Operand(a, Walk(product.rows, a.strides[first:split]), Walk(product.depth, a.strides[split:]))
    return left, Operand(b, Walk((product.n,), b.strides[-1:]), Walk((product.k,), b.strides[-2:-1]))


def _place_in_tile(thread: Val, tiling: Tiling) -> tuple[Val, Val]:
    """Shared memory serves wide loads at twice the rate if each lane has its address in common with a near one."""
    warp, lane = threads.divided(thread, WARP)
    down, across = threads.divided(warp, tiling.columns.threads // _WARP_COLUMNS)
    return down * _WARP_ROWS + ((lane >> 4) * 2 + (lane & 1)), across * _WARP_COLUMNS + ((lane >> 1) & 7)


def emit_product(frame: Frame, target: Target, product: Product) -> None:
    f, tiling, out, (a, b) = frame.f, Tiling.of(product), product.out, _operands(product)
    piece, *batch, down, across = frame.digits(frame.block, tiling.extents(product))
    top, left = down * tiling.rows.length, across * tiling.columns.length
    of_a, of_b = Slabs(frame, a, batch, top, tiling.rows, tiling), Slabs(frame, b, batch, left, tiling.columns, tiling)
    row, column = _place_in_tile(threads.thread_number(f).to(frame.index), tiling)
    rows, columns, zeros = of_a.starts(row), of_b.starts(column), of_b.zero.lane(0).splat(of_b.run)
    totals = [[f.variable(zeros, "total") for _ in columns] for _ in range(tiling.rows.patch)]

    share = frame.size(sizes.ceil_divide(product.k, product.pieces * tiling.depth) * tiling.depth)
    first, stop = piece * share, (piece * share + share).at_most(frame.size(product.k))

    def fetch(start: Val) -> None:
        with f.if_(start < stop):
            of_a.fetch(start, stop)
            of_b.fetch(start, stop)

    def publish(which: Val, start: Val) -> None:
        of_a.publish(which, start, stop)
        of_b.publish(which, start, stop)
        fetch(start + tiling.depth)  # after the barrier, the assembler would put the loads off until they are needed
        threads.wait_for_block(f)

    def multiply(which: Val) -> None:
        sums = [[total.get() for total in line] for line in totals]
        for step in range(tiling.depth):
            factors = (run.lane(lane) for run in of_a.runs(which, row, step) for lane in range(of_a.run))
            runs = of_b.runs(which, column, step)
            sums = [
                [run.times_plus(factor, total) for run, total in zip(runs, line, strict=True)]
                for factor, line in zip(factors, sums, strict=True)
            ]
        for line, values in zip(totals, sums, strict=True):
            for total, value in zip(line, values, strict=True):
                total.set(value)

    if product.k != 0:
        current = f.variable(frame.size(0), "current")
        fetch(first)
        publish(current.get(), first)
        with f.loop(first, stop, tiling.depth, "slab") as start:
            multiply(current.get())
            current.set(current.get() ^ 1)
            publish(current.get(), start + tiling.depth)

    matrix = frame.dot([piece, *batch], out.strides)
    lines = [top + start + lane for start in rows for lane in range(of_a.run)]
    patch = [[total.get() for total in line] for line in totals]

    def finish(i: Val, runs: Sequence[Val]) -> None:
        with f.if_(i < frame.size(product.m)):
            for start, run in zip(columns, runs, strict=True):
                _finish_run(frame, target, product, matrix + i * frame.size(out.strides[-2]), left + start, run)

    if isinstance(product, FusedProduct):  # a loop keeps its code small
        with f.loop(frame.size(0), frame.size(tiling.rows.patch), name="line") as number:
            finish(threads.picked(number, lines), [threads.picked(number, each) for each in zip(*patch, strict=True)])
    else:
        for i, runs in zip(lines, patch, strict=True):
            finish(i, runs)


def _finish_run(frame: Frame, target: Target, product: Product, row: Val, column: Val, run: Val) -> None:
    """`row` counts elements from the start of the result."""
    buffer, offset, strides = product.out
    lanes = min(run.lanes, product.epilogue.teams.lanes) if isinstance(product, FusedProduct) else run.lanes
    if not frame.is_aligned(buffer, (offset - frame.starts[buffer], *strides[:-1], product.n), lanes):
        lanes = 1
    for first in range(0, run.lanes, lanes):
        value = run.lane(first) if lanes == 1 else run.shuffle(range(first, first + lanes))
        with frame.f.if_(column + first < frame.size(product.n)):
            place = frame.origin(product.out) + (position := row + column + first)
            if product.accumulates:
                value = value + threads.load_aligned(place, lanes)
            if not isinstance(product, FusedProduct) or product.keeps_result:
                threads.store_aligned(place, value)
            if isinstance(product, FusedProduct):
                _emit_epilogue(GridEmitter(frame, target, product.epilogue, None), product, position, value)


def _emit_epilogue(emitter: GridEmitter, product: FusedProduct, position: Val, value: Val) -> None:
    (sweep,) = product.epilogue.stages
    assert isinstance(sweep, Sweep)
    emitter.enter(product.levels, position)
    emitter.finish_point(sweep, {x: value for x in sweep.elements() if x.buffer is product.out.buffer}, value.lanes)

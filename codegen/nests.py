"""Loop nests as LLVM code, with each innermost loop explicitly vectorized."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from typing import NamedTuple

from aotgrad.codegen.elements import ElementEmitter
from aotgrad.codegen.function import Function, Pointer, Variable
from aotgrad.codegen.target import Target
from aotgrad.codegen.transpose import Matrix, fetch_tile
from aotgrad.codegen.values import IN_REGISTER, Val, first_lanes
from aotgrad.ir import ops, sizes
from aotgrad.ir.loops.form import (
    PART,
    Apply,
    Body,
    Buffer,
    Loop,
    Statement,
    accumulator_dtype,
    statements,
    statements_with_loops,
)
from aotgrad.ir.loops.tiles import Crossing, tiling_of
from aotgrad.ir.sizes import Atom, Symbol
from aotgrad.runtime import dtypes
from aotgrad.runtime.allocator import CACHE_LINE

# A float sum moves its vector of partial sums into the total this often, which bounds rounding error.
_VECTORS_PER_BLOCK = 64
# Loop bodies up to these costs take 4 and 2 vectors at a time, to hide the latency of each instruction.
_LIGHT_BODY, _MODERATE_BODY = 12, 160
# A short loop is written out, to keep its column totals in registers, if all its vectors cost at most this.
_WRITTEN_OUT_COST = 200
# A light inner loop of so few iterations is written out too: counting them would take as long as doing them.
_BRIEF_LOOP = 4


class Piece(NamedTuple):
    start: int
    lanes: int


class NestEmitter(ElementEmitter):
    def __init__(
        self,
        f: Function,
        target: Target,
        pointers: Mapping[Buffer, Pointer],
        symbols: dict[Atom, Val],
        fault_value: Pointer,
    ) -> None:
        super().__init__(f, target, pointers, symbols)
        self.fault_value = fault_value
        self.totals: dict[Statement, Variable] = {}
        """The running result of each reduction whose loops are being emitted."""
        self.partials: dict[Statement, Variable] = {}
        """Within a vector loop, each reduction's lanes, not yet in its total."""
        self.columns: dict[Loop, dict[Piece, dict[Statement, Variable]]] = {}
        """For a short loop that is written out, the column totals that each piece of it keeps in registers."""
        self.spans: dict[Loop, tuple[Val, Val]] = {}
        """Where a loop that runs a tile at a time starts and stops."""
        self.depth = 0

    # Loops

    def body(self, body: Body) -> None:
        for each in body:
            if isinstance(each, Loop):
                with self.totals_over(each), self.columns_over(each):
                    self.loop(each)
            else:
                self.statement(each)

    def loop(self, loop: Loop) -> None:
        if loop.extent == 0:
            return
        start, stop = self.f.i64(0), self.size(loop.extent)
        if loop.chunk is not None:
            start = self.size(PART.size * loop.chunk)
            stop = stop.at_most(start + self.size(loop.chunk))
        start, stop = self.spans.get(loop, (start, stop))
        self.symbols.update(dict.fromkeys(loop.absorbed, self.f.i64(0)))
        if loop in self.columns:
            self.written_out(loop)
        elif loop.is_innermost and not any(_needs_scalar_order(each, loop.variable) for each in statements(loop.body)):
            # What is hoisted out of a loop may read memory that exists only if the loop runs.
            with nullcontext() if sizes.surely_at_most(1, loop.extent) else self.f.if_(start < stop), self.scope():
                self.vector_loop(loop, start, stop)
        else:
            with self.tiled(loop, start, stop) as span, self.f.loop(*span, name="row") as position:
                self.iteration(loop, position, 1)

    @contextmanager
    def tiled(self, loop: Loop, start: Val, stop: Val) -> Iterator[tuple[Val, Val]]:
        """If the sweeps within `loop` read across memory, take them a tile at a time. Give the rows to run."""
        tiling = tiling_of(loop)
        if tiling is None or any(each.sweep in self.columns for each in tiling.crossings):
            yield start, stop
            return
        with ExitStack() as loops:
            top = self.symbols[loop.variable] = loops.enter_context(self.f.loop(start, stop, tiling.rows, "top"))
            bottom = stop.at_most(top + tiling.rows)
            if tiling.columns:
                sweep = tiling.crossings[0].sweep
                width = self.size(sweep.extent)
                left = loops.enter_context(self.f.loop(0, width, tiling.columns, "left"))
                self.spans[sweep] = left, width.at_most(left + tiling.columns)
            for each in tiling.crossings:
                self.fetch(loop, each, bottom - top, (tiling.rows, tiling.columns or sizes.concrete(each.sweep.extent)))
            yield top, bottom

    def fetch(self, row: Loop, crossing: Crossing, rows: Val, room: tuple[int, int]) -> None:
        f, (sweep, read, step) = self.f, crossing
        left, right = self.spans.get(sweep, (f.i64(0), f.i64(room[1])))
        self.symbols.update({sweep.variable: left, **dict.fromkeys(sweep.absorbed, f.i64(0))})
        source = self.pointers[read.buffer] + self.size(read.address)
        tile = f.stack(source.element, math.prod(room), "tile", CACHE_LINE)
        fetch_tile(f, self.target, Matrix(tile, f.i64(room[1])), Matrix(source, self.size(step)), rows, right - left)
        address = row.variable.size * room[1] + sweep.variable.size
        self.tiles[sweep, read] = tile + -self.size(address), address

    def vector_loop(self, loop: Loop, start: Val, stop: Val) -> None:
        """Whole vectors, then the rest: as a narrower vector if its width is known, else masked or one by one."""
        f, members, (single, lanes) = self.f, statements(loop.body), self.widths_for(loop)
        for statement in members:
            for expr in statement.expressions:
                if loop.variable not in expr.symbols:
                    self.value(expr)
        reductions = [each for each in members if each.reduces(loop.variable)]
        split = stop - ((stop - start) & (lanes - 1))
        block = lanes * _VECTORS_PER_BLOCK
        is_whole = isinstance(loop.extent, int) and loop.chunk is None and loop not in self.spans
        is_light = sum(each.cost for each in members) <= _LIGHT_BODY and not loop.prefetches
        is_short = sizes.surely_at_most(loop.extent, min(_BRIEF_LOOP * lanes, block))
        is_brief = is_whole and is_light and is_short and self.depth > 0

        def whole_vectors(first: Val, last: Val) -> None:
            if is_brief:
                for offset in range(0, sizes.concrete(loop.extent) - lanes + 1, lanes):
                    self.iteration(loop, f.i64(offset), lanes)
            elif not sizes.surely_at_most(loop.extent, lanes - 1):
                self.inlines = sizes.estimate(loop.extent) >= 2 * lanes or self.depth > 0
                with f.loop(first, last, lanes, name="vector") as position:
                    self.iteration(loop, position, lanes)
                    for element in loop.prefetches:
                        self.prefetch(element, lanes)
                self.inlines = False

        def rest() -> None:
            if isinstance(loop.extent, int):
                if loop.extent % lanes:
                    with f.if_(split < stop):
                        self.iteration(loop, split, loop.extent % lanes)
            elif self.target.has_masks and not any(map(_divides_integers, members)):
                with f.loop(split, stop, single, name="tail") as position:
                    self.mask = first_lanes(stop - position, single)
                    self.iteration(loop, position, single)
                    self.mask = None
            else:
                with f.loop(split, stop, name="tail") as position:
                    self.iteration(loop, position, 1)

        if any(each.reduction is ops.sum for each in reductions) and not sizes.surely_at_most(loop.extent, block):
            with f.loop(start, split, block, name="block") as first, self.lanes_of(reductions, lanes):
                whole_vectors(first, split.at_most(first + block))
            rest()
        else:
            with self.lanes_of(reductions, lanes):
                whole_vectors(start, split)
                rest()

    def widths_for(self, loop: Loop) -> tuple[int, int]:
        """The lanes of one vector, and of one iteration."""
        expressions = {
            expr for each in statements(loop.body) for expr in each.expressions if loop.variable in expr.symbols
        }
        floats = [expr.dtype for expr in expressions if expr.dtype.is_floating_point]
        types = floats or [each.target.dtype for each in statements(loop.body)]
        single = lanes = min(map(self.target.lanes, types))
        cost = sum(expr.op.cost if isinstance(expr, Apply) else 1 for expr in expressions)
        extent = sizes.estimate(loop.extent)
        if isinstance(loop.extent, int) or self.target.has_masks:
            for limit in (_MODERATE_BODY, _LIGHT_BODY):
                if cost <= limit and extent >= 4 * lanes:
                    lanes *= 2
        while lanes >= 2 * extent and lanes > 2:
            lanes //= 2
        return min(single, lanes), lanes

    def iteration(self, loop: Loop, position: Val, lanes: int) -> None:
        self.depth += 1
        with self.at(loop, position, lanes):
            self.body(loop.body)
        self.depth -= 1

    # Reductions

    @contextmanager
    def totals_over(self, loop: Loop) -> Iterator[None]:
        """Keep in a register each reduction whose target stays the same throughout `loop`."""
        opened = []
        for statement, loops in statements_with_loops([loop]):
            if (
                statement.reduction
                and statement not in self.totals
                and all(statement.reduces(each.variable) for each in loops)
            ):
                terms = sizes.product(each.extent for each in loops)
                if loops[-1].is_innermost and isinstance(terms, int) and loops[-1].extent != 0:
                    terms = terms // loops[-1].extent * (loops[-1].extent // _VECTORS_PER_BLOCK + 1)
                dtype = accumulator_dtype(statement.reduction, statement.value.dtype, terms)
                self.totals[statement] = self.f.variable(self.identity(statement, dtype), "total")
                opened.append((statement, sizes.product(each.extent for each in loops)))
        yield
        for statement, terms in opened:
            # Without terms there is nothing to add, and the target of a scatter may not exist.
            may_be_empty = statement.accumulates and not sizes.surely_at_most(1, terms)
            with self.f.if_(self.size(terms) > 0) if may_be_empty else nullcontext(), self.scope():
                self.assign(statement, self.totals.pop(statement).get())

    @contextmanager
    def columns_over(self, loop: Loop) -> Iterator[None]:
        """Keep in registers each short row of totals that stays the same throughout `loop`."""
        opened: dict[Loop, list[Statement]] = defaultdict(list)
        for statement, (*outer, sweep) in statements_with_loops([loop]):
            is_fixed = bool(outer) and all(statement.reduces(each.variable) for each in outer)
            if is_fixed and not statement.reduces(sweep.variable) and sweep not in self.columns and self.pieces(sweep):
                opened[sweep].append(statement)
        for sweep, members in opened.items():
            self.columns[sweep] = {
                piece: {
                    each: self.f.variable(self.identity(each, each.target.dtype).splat(piece.lanes), "column")
                    for each in members
                }
                for piece in self.pieces(sweep)
            }
        yield
        for sweep in opened:
            self.symbols.update(dict.fromkeys(sweep.absorbed, self.f.i64(0)))
            for (start, lanes), totals in self.columns.pop(sweep).items():
                with self.at(sweep, self.f.i64(start), lanes):
                    for statement, total in totals.items():
                        self.assign(statement, total.get())

    def pieces(self, sweep: Loop) -> list[Piece]:
        """Its vectors, if they are few enough to be written out."""
        members, extent = statements(sweep.body), sweep.extent
        if not sweep.is_innermost or not isinstance(extent, int) or any(each.is_serial for each in members):
            return []
        lanes, _ = self.widths_for(sweep)
        registers = self.target.vector_registers // (4 if members[1:] else 2)
        most = min(registers, _WRITTEN_OUT_COST // sum(each.cost for each in members))
        if extent > most * lanes or any(each.reduces(sweep.variable) for each in members):
            return []
        return [Piece(start, min(lanes, extent - start)) for start in range(0, extent, lanes)]

    def written_out(self, sweep: Loop) -> None:
        for (start, lanes), totals in self.columns[sweep].items():
            self.partials.update(totals)
            self.inlines = True
            self.iteration(sweep, self.f.i64(start), lanes)
            self.inlines = False

    @contextmanager
    def lanes_of(self, reductions: list[Statement], lanes: int) -> Iterator[None]:
        for statement in reductions:
            initial = self.identity(statement, statement.value.dtype).splat(lanes)
            self.partials[statement] = self.f.variable(initial, "partial")
        yield
        for statement in reductions:
            self.add_to_total(statement, self.partials.pop(statement).get())

    def identity(self, statement: Statement, dtype: dtypes.dtype) -> Val:
        assert statement.reduction
        return self.f.constant(IN_REGISTER[dtype], statement.reduction.identity(dtype))

    def combine_value(self, statement: Statement, total: Val) -> Val:
        """`total` with the statement's value folded in. Only sums of products use a fused multiply-add."""
        value = statement.value
        is_product = statement.reduction is ops.sum and isinstance(value, Apply) and value.op is ops.mul
        has_many_terms = any(statement.reduces(axis.variable) for axis in statement.axes)
        if is_product and has_many_terms and total.element == IN_REGISTER[value.dtype]:
            left, right = map(self.value, value.children)
            return left.times_plus(right, total)
        return self.combine(statement, total, self.value(value))

    def padded(self, statement: Statement, value: Val, lanes: int) -> Val:
        identity = self.identity(statement, statement.value.dtype).splat(value.lanes)
        return value.shuffle([min(lane, value.lanes) for lane in range(lanes)], identity)

    def add_to_total(self, statement: Statement, value: Val) -> None:
        if value.lanes & (value.lanes - 1):
            value = self.padded(statement, value, 1 << value.lanes.bit_length())
        value = self.over_lanes(statement, value)
        self.totals[statement].set(self.combine(statement, self.totals[statement].get(), value))

    # Statements

    def statement(self, statement: Statement) -> None:
        if statement.requirement:
            offender = self.value(statement.value)
            with self.f.if_(~self.value(statement.requirement.holds), likely=False):
                self.fault_value.store(offender.to(self.fault_value.element))
                self.f.return_(1)
        partial = self.partials.get(statement)
        if self.mask is not None and statement in self.totals:
            nothing = self.identity(statement, statement.value.dtype)
            terms = self.mask.select(self.value(statement.value), nothing)
            if partial:
                partial.set(self.combine(statement, partial.get(), self.padded(statement, terms, partial.get().lanes)))
            else:
                self.add_to_total(statement, terms)
        elif partial and partial.get().lanes == self.lanes:
            partial.set(self.combine_value(statement, partial.get()))
        elif partial and self.lanes > 1:
            tail = self.padded(statement, self.value(statement.value).splat(self.lanes), partial.get().lanes)
            partial.set(self.combine(statement, partial.get(), tail))
        elif statement in self.totals:
            self.add_to_total(statement, self.value(statement.value).splat(self.lanes))
        elif statement.accumulates:
            self.store(statement.target, self.combine_value(statement, self.load(statement.target)))
        else:
            self.store(statement.target, self.value(statement.value))

    def assign(self, statement: Statement, total: Val) -> None:
        if statement.accumulates:
            total = self.combine(statement, self.load(statement.target), total)
        self.store(statement.target, total.to(IN_REGISTER[statement.target.dtype]))


def _divides_integers(statement: Statement) -> bool:
    """That would trap on the zeros in lanes that are masked off."""
    return any(
        isinstance(each, Apply) and each.op in (ops.quotient, ops.fmod) and not each.dtype.is_floating_point
        for each in statement.expressions
    )


def _needs_scalar_order(statement: Statement, variable: Symbol) -> bool:
    """Checks stop at their first failure, and two lanes of a scatter could hit one element."""
    target = statement.target
    is_overwritten = bool(target.children) and not statement.reduction and variable not in target.symbols
    return statement.requirement is not None or is_overwritten or any(variable in x.symbols for x in target.children)

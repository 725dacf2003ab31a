"""What one thread of a grid does."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from functools import cached_property

import llvmlite.ir as ll

from aotgrad.codegen.cuda import faults, threads
from aotgrad.codegen.cuda.frame import Frame
from aotgrad.codegen.elements import ElementEmitter
from aotgrad.codegen.function import Pointer, Variable
from aotgrad.codegen.indices import emit_size
from aotgrad.codegen.target import Target
from aotgrad.codegen.values import I32, I64, IN_MEMORY, IN_REGISTER, Val, lane_numbers
from aotgrad.ir import sizes
from aotgrad.ir.grids.form import WARP, Grid, Level, Sweep, points
from aotgrad.ir.loops.form import PART, Buffer, Element, Indirect, Loop, Place, Statement, accumulator_dtype
from aotgrad.ir.sizes import Atom, Size


class GridEmitter(ElementEmitter):
    """`failure` is the report and this launch's ticket, if the grid is a check."""

    def __init__(self, frame: Frame, target: Target, grid: Grid, failure: tuple[Pointer, Val] | None) -> None:
        super().__init__(frame.f, target, frame.pointers, frame.symbols)
        self.frame, self.grid, self.teams, self.failure = frame, grid, grid.teams, failure
        self.step: int | None = None
        """Of the sweep that is being written out."""
        self.held: dict[tuple[Buffer, int | None], Variable] = {}
        """Temporaries in registers: for one step of a sweep, or for the whole row."""
        self.unsettled: dict[Buffer, set[tuple[Hashable, bool]]] = defaultdict(set)
        """Since the last barrier: who has touched each buffer, and whether to write."""
        self.has_shared = False

    def emit(self) -> None:
        row = self.enter_row()
        for stage in self.grid.stages:
            if isinstance(stage, Statement):
                self.settle(stage.reads, ())
                self.require(stage, row)
                self.assign_for_row(stage, self.new_value(stage))
            elif stage.statements[0].target.children:
                self.scatter(stage)
            else:
                self.sweep(stage)

    def enter_row(self) -> Val:
        """Returns its number. A thread that has no row returns from the kernel."""
        f, frame, teams, rows = self.f, self.frame, self.teams, points(self.grid.rows)
        thread, block = threads.thread_number(f).to(frame.index), frame.block
        if teams.are_interleaved:
            self.member, self.team = threads.divided(thread, teams.per_block)
        else:
            self.team, self.member = threads.divided(thread, teams.members)
        split = frame.size(0)
        if teams.splits != 1:
            split, block = threads.divided(block, frame.size(sizes.ceil_divide(rows, teams.per_block)))
        self.symbols[PART], self.rank = split, split * teams.members + self.member
        row = block * teams.per_block + self.team
        if rows % teams.per_block != 0:
            with f.if_(row >= frame.size(rows)):
                f.return_()
        self.enter(self.grid.rows, row)
        return row

    def enter(self, levels: Sequence[Level], flat: Val) -> None:
        for level, position in zip(levels, self.frame.digits(flat, [each.extent for each in levels]), strict=True):
            self.symbols.update({level.variable: position, **dict.fromkeys(level.absorbed, self.frame.size(0))})

    # Stages

    def sweep(self, sweep: Sweep) -> None:
        f, teams = self.f, self.teams
        vectors, stride, steps = points(sweep.levels) // teams.lanes, teams.members * teams.splits, teams.steps(sweep)
        totals = {each: f.variable(self.identity(each, steps).splat(teams.lanes), "total") for each in sweep.totals}
        reads = [read for each in sweep.statements for read in each.reads]
        self.settle(reads, [each.target for each in sweep.statements if each not in totals], sweep)

        def take(vector: Val) -> None:
            first, inner = vector * teams.lanes, sweep.levels[-1]
            self.enter(sweep.levels, first)
            with self.at(Loop(inner.variable, inner.extent, []), self.symbols[inner.variable], teams.lanes):
                for statement in sweep.statements:
                    if total := totals.get(statement):
                        total.set(self.combine(statement, total.get(), self.value(statement.value)))
                    else:
                        self.require(statement, first)
                        self.store(statement.target, self.new_value(statement))

        if teams.writes_out(sweep):
            for self.step in range(sizes.concrete(steps)):
                vector = self.rank + self.frame.size(self.step * stride)
                is_whole = sizes.surely_at_most((self.step + 1) * stride, vectors)
                with nullcontext() if is_whole else f.if_(vector < self.frame.size(vectors)):
                    take(vector)
        else:
            self.step = 0
            with f.loop(self.rank, self.frame.size(vectors), self.frame.size(stride), "step") as vector:
                take(vector)
        self.step = None
        for statement, total in totals.items():
            self.assign_for_row(statement, self.over_team(statement, self.over_lanes(statement, total.get())))

    def finish_point(self, sweep: Sweep, given: Mapping[Element, Val], lanes: int = 1) -> None:
        """Do a pointwise sweep at the point that has been entered. The elements `given` have been loaded already."""
        inner, self.step = sweep.levels[-1], 0
        with self.at(Loop(inner.variable, inner.extent, []), self.symbols[inner.variable], lanes):
            self.known.update({element: value.to(IN_REGISTER[element.dtype]) for element, value in given.items()})
            for statement in sweep.statements:
                self.store(statement.target, self.new_value(statement))

    def scatter(self, line: Sweep) -> None:
        (statement,), owners = line.statements, sizes.concrete(self.teams.members * self.teams.splits)
        with self.f.loop(self.frame.size(0), self.frame.size(points(line.levels)), name="turn") as turn, self.scope():
            self.enter(line.levels, turn)
            place = self.value(statement.target.children[0]).to(self.frame.index)
            with self.f.if_((place & (owners - 1)).eq(self.rank)):
                self.store(statement.target, self.new_value(statement))

    def new_value(self, statement: Statement) -> Val:
        value = self.value(statement.value)
        if not statement.accumulates:
            return value
        self.settle([statement.target] if self.step is None else [], ())
        return self.combine(statement, self.load(statement.target), value)

    def assign_for_row(self, statement: Statement, value: Val) -> None:
        """Every member has `value`."""
        target, value = statement.target, value.to(IN_REGISTER[statement.target.dtype])
        self.settle((), [target])
        is_shared = self.teams.members > 1 and target.buffer.place is not Place.REGISTER
        with self.f.if_(self.member.eq(0)) if is_shared else nullcontext(), self.scope():
            self.store(target, value)
        self.known[target] = value

    def require(self, statement: Statement, position: Val) -> None:
        if statement.requirement:
            assert self.failure is not None
            offender = self.value(statement.value)
            with self.f.if_(~self.value(statement.requirement.holds), likely=False):
                faults.record(*self.failure, position, offender)

    # Working as a team

    def settle(self, reads: Iterable[Element], writes: Iterable[Element], sweep: Sweep | None = None) -> None:
        """Before these accesses, wait for the team if another member may have written or be reading the same place."""
        if self.teams.members == 1 or len(self.grid.stages) == 1:
            return
        accesses = [*((each, False) for each in reads if each not in self.known), *((each, True) for each in writes)]
        in_memory = [
            (element.buffer, (sweep.levels, element.address) if sweep else object(), is_write)
            for element, is_write in accesses
            if element.buffer.place is not Place.REGISTER
        ]
        clashes = (
            (is_write or was_write) and who != other
            for buffer, who, is_write in in_memory
            for other, was_write in self.unsettled[buffer]
        )
        if any(clashes):
            self.wait_for_team()
        for buffer, who, is_write in in_memory:
            self.unsettled[buffer].add((who, is_write))

    def wait_for_team(self) -> None:
        if self.teams.members > WARP or self.teams.are_interleaved:
            threads.wait_for_block(self.f)
        else:
            threads.wait_for_lanes(self.f, threads.lanes_of_team(self.f, self.teams.members))
        self.unsettled.clear()

    def identity(self, statement: Statement, terms: Size) -> Val:
        assert statement.reduction
        dtype = accumulator_dtype(statement.reduction, statement.value.dtype, terms)
        return self.f.constant(IN_REGISTER[dtype], statement.reduction.identity(dtype))

    def over_warp(self, statement: Statement, total: Val, count: int) -> Val:
        """Combine the totals of each `count` neighbouring threads."""
        for bit in range(count.bit_length() - 1):
            mask = threads.lanes_of_team(self.f, self.teams.members)
            total = self.combine(statement, total, threads.exchanged(self.f, total, 1 << bit, mask))
        return total

    @cached_property
    def slots(self) -> Pointer:
        return threads.shared_array(self.f, I64, self.teams.threads)

    def over_team(self, statement: Statement, total: Val) -> Val:
        f, members, width = self.f, self.teams.members, self.teams.per_block
        if not self.teams.are_interleaved:
            total = self.over_warp(statement, total, min(members, WARP))
        if members <= (1 if self.teams.are_interleaved else WARP):
            return total
        slots = self.slots.of(total.element if total.bits > 1 else I32)
        if self.has_shared:
            self.wait_for_team()
        self.has_shared = True
        if self.teams.are_interleaved:
            (slots + (self.member * width + self.team)).store(total.to(slots.element))
            self.wait_for_team()
            result = f.variable(total, "total")
            others = self.member.eq(0).select(self.frame.size(members), 0)  # only the first will store it
            with f.loop(self.frame.size(1), others, name="member") as other:
                result.set(self.combine(statement, result.get(), (slots + (other * width + self.team)).load()))
            return result.get()
        warp, lane = threads.divided(self.member, WARP)
        with f.if_(lane.eq(0)):
            (slots + warp).store(total.to(slots.element))
        self.wait_for_team()
        warps = members // WARP
        return self.over_warp(statement, (slots + (lane & (warps - 1))).load().to(total.element), warps)

    # Memory

    def size(self, size: Size, *, by_lane: bool = False) -> Val:
        return self.counted(size, I64, by_lane)

    def counted(self, size: Size, element: ll.Type, by_lane: bool) -> Val:
        def value_of(atom: Atom) -> Val:
            if isinstance(atom, Indirect):
                return self.value(atom.expr).to(element)
            value = self.symbols[atom].to(element)
            is_vector = by_lane and atom == self.vectorized
            return value + lane_numbers(self.f.builder, self.lanes).to(element) if is_vector else value

        return emit_size(self.f, size, value_of, element=element)

    def places(self, element: Element) -> tuple[list[Pointer], int]:
        """One address for a whole vector, or one for each lane. With the lanes at each."""
        buffer = element.buffer
        base, offset = self.pointers[buffer], element.address - self.frame.starts[buffer]
        if self.vectorized and sizes.coefficient(offset, self.vectorized) == 1:
            absorbed = {each: 0 for level in self.levels for each in level.absorbed}
            rest = sizes.substitute(offset - self.vectorized.size, absorbed)
            if self.frame.is_aligned(buffer, [rest], self.lanes):
                return [base + self.counted(offset, self.frame.index, False)], self.lanes
        offsets = self.counted(offset, self.frame.index, True)
        return [base + offsets.lane(lane) for lane in range(offsets.lanes)], 1

    @cached_property
    def levels(self) -> list[Level]:
        """Those whose absorbed variables are 0 throughout the kernel."""
        sweeps = [each for each in self.grid.stages if isinstance(each, Sweep)]
        return [*self.grid.rows, *(sweeps[0].levels if len(sweeps) == 1 else ())]

    def load(self, element: Element) -> Val:
        if element.buffer.place is Place.REGISTER:
            return (self.held.get((element.buffer, None)) or self.held[element.buffer, self.step]).get()
        places, lanes = self.places(element)
        first, *others = (threads.load_aligned(each, lanes) for each in places)
        value = first.splat(len(places)) if others else first
        for lane, other in enumerate(others, start=1):
            value = value.with_lane(self.f.constant(I32, lane), other)
        return value.to(IN_REGISTER[element.dtype])

    def store(self, element: Element, value: Val) -> None:
        if element.buffer.place is Place.REGISTER:
            self.held[element.buffer, self.step] = self.f.variable(value, element.buffer.name)
            return
        places, lanes = self.places(element)
        stored = value.to(IN_MEMORY[element.dtype])
        for lane, place in enumerate(places):
            threads.store_aligned(place, stored.splat(lanes) if lanes > 1 else stored.lane(lane))

"""A loop nest as a grid of threads.

The outer loops are the *rows*, which are independent. A *team* of threads takes each row through its *stages*: a
statement, of which every member works out the value, or a *sweep*, whose points the members share. If the one stage is
a sweep, several teams may *split* a row. So a pointwise kernel is a single row, split as many ways as it takes.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from aotgrad.ir import sizes
from aotgrad.ir.loops.form import Body, Element, Kernel, Loop, Nest, Statement
from aotgrad.ir.sizes import Size, Symbol

WARP = 32
WIDEST_ACCESS = 16
"""In bytes. An access has to be aligned to its size."""
# A kernel's parameters may take 4 KiB.
MOST_BUFFERS = 200
# A sweep of so few steps is written out, which lets it hand a row to the next one in registers.
MOST_WRITTEN_OUT = 8


class Level(NamedTuple):
    """A loop without its body."""

    variable: Symbol
    extent: Size
    absorbed: tuple[Symbol, ...] = ()


def points(levels: Sequence[Level]) -> Size:
    return sizes.product(level.extent for level in levels)


def nested(levels: Sequence[Level], body: Body) -> Body:
    for level in reversed(levels):
        body = [Loop(level.variable, level.extent, body, level.absorbed)]
    return body


def is_multiple(size: Size, unit: int) -> bool:
    return all(factor % unit == 0 for _, factor in sizes.terms(size))


@dataclass(eq=False)
class Sweep:
    levels: tuple[Level, ...]
    statements: list[Statement]

    def reduces(self, statement: Statement) -> bool:
        return not statement.is_serial and any(statement.reduces(level.variable) for level in self.levels)

    @property
    def totals(self) -> list[Statement]:
        return [each for each in self.statements if self.reduces(each)]

    def elements(self) -> Iterator[Element]:
        return (element for each in self.statements for element in (*each.reads, each.target))


Stage = Statement | Sweep


class Teams(NamedTuple):
    members: int = 1
    per_block: int = 1
    splits: Size = 1
    lanes: int = 1
    """How many adjacent points of a sweep a member takes in one step."""
    are_interleaved: bool = False
    """Whether neighbouring threads have neighbouring rows, rather than the same one."""

    @property
    def threads(self) -> int:
        return self.members * self.per_block

    def steps(self, sweep: Sweep) -> Size:
        """How many each member takes, at most."""
        vectors = points(sweep.levels) // self.lanes
        if self.splits == sizes.ceil_divide(vectors, self.members):
            return 1
        return sizes.ceil_divide(vectors, self.members * self.splits)

    def writes_out(self, sweep: Sweep) -> bool:
        steps = self.steps(sweep)
        return isinstance(steps, int) and steps <= MOST_WRITTEN_OUT


class Grid(Nest):
    """Its `parts` are blocks of threads. In its statements, `PART` is which split of a row is running."""

    def __init__(self, rows: Sequence[Level], stages: Sequence[Stage], teams: Teams) -> None:
        self.rows, self.stages, self.teams = rows, stages, teams
        body: Body = []
        for stage in stages:
            body += nested(stage.levels, list(stage.statements)) if isinstance(stage, Sweep) else [stage]
        super().__init__(nested(rows, body), sizes.ceil_divide(points(rows), teams.per_block) * teams.splits)

    @property
    def schedule(self) -> Hashable:
        """What its code depends on, besides its loops."""
        return type(self).__name__, self.teams, len(self.rows)


def pointwise_sweep(kernel: Kernel) -> Sweep | None:
    """All that `kernel` does, if its points can be taken in any order by any threads."""
    if type(kernel) is not Grid or kernel.rows or len(kernel.stages) > 1:
        return None
    (sweep,) = kernel.stages
    if not isinstance(sweep, Sweep) or sweep.totals or any(each.is_serial for each in sweep.statements):
        return None
    return sweep

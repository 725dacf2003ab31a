"""Cut fused loops into grids, and size their teams. Only the sizes decide, so results are the same on every GPU."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from aotgrad.ir import sizes
from aotgrad.ir.grids.form import (
    MOST_BUFFERS,
    WARP,
    WIDEST_ACCESS,
    Grid,
    Level,
    Stage,
    Sweep,
    Teams,
    is_multiple,
    points,
)
from aotgrad.ir.grids.lower import collides_along
from aotgrad.ir.loops.form import (
    PART,
    Body,
    Buffer,
    Element,
    Kernel,
    Loop,
    Nest,
    Opaque,
    Statement,
    Task,
    statements,
    walk_as_one,
)
from aotgrad.ir.sizes import Size, Symbol
from aotgrad.ir.types import TensorType

_BLOCK, _LARGEST_TEAM = 256, 512
# So many threads keep a large GPU busy.
_ENOUGH_THREADS = 1 << 18
# A member takes about this many steps, so that it has several loads in flight.
_STEPS = 4
# With fewer rows than this, each longer than that, a kernel for each stage is quicker than a team for each row.
_FEW_ROWS, _LONG_ROW = 64, 1 << 14
# With so many points, reading memory in order saves more time than further launches take.
_WORTH_A_LAUNCH = 1 << 18
# Beyond this cost, a kernel tends to need more registers than a thread can have.
_COSTLIEST_KERNEL = 800
# Vectors multiply the registers that a thread needs.
_MOST_LANES, _COSTLIEST_VECTOR = 8, 400
_FEWEST_POINTS_FOR_VECTORS = 32
_MOST_OWNERS = 256


def schedule(fused: Sequence[Loop | Task]) -> list[Kernel]:
    kernels: list[Kernel] = []
    for are_scalars, run in groupby(fused, lambda each: isinstance(each, Statement) and not each.can_fail):
        items = list(run)
        if are_scalars:
            kernels += _grids_of([each for each in items if isinstance(each, Statement)])
        else:
            kernels += (kernel for x in items for kernel in ([x] if isinstance(x, Opaque) else _grids_of([x])))
    return kernels


def _grids_of(body: Body) -> Iterator[Grid]:
    """Any loop can be cut between two of its statements, since every temporary still has its full size."""
    members = statements(body)
    is_large = len(Nest(body).buffers) > MOST_BUFFERS or sum(each.cost for each in members) > _COSTLIEST_KERNEL
    if is_large and len(members) > 1:
        for half in members[: len(members) // 2], members[len(members) // 2 :]:
            yield from _grids_of(_only(body, set(half)))
    else:
        yield from _distributed((), body)


def _only(body: Body, kept: Collection[Statement]) -> Body:
    pruned = (replace(each, body=_only(each.body, kept)) if isinstance(each, Loop) else each for each in body)
    return [each for each in pruned if (each.body if isinstance(each, Loop) else each in kept)]


def _peeled(body: Body) -> tuple[tuple[Level, ...], Body]:
    """The loops around all of `body`, and what is within them."""
    levels: list[Level] = []
    while len(body) == 1 and isinstance(loop := body[0], Loop):
        levels.append(Level(loop.variable, loop.extent))
        body = loop.body
    return tuple(levels), body


def _as_stage(item: Loop | Statement) -> Stage | None:
    """None if it has rows of its own."""
    if isinstance(item, Statement):
        return item
    levels, inner = _peeled([item])
    members = statements(inner)
    keeps_rows = any(not each.reduces(levels[0].variable) for each in Sweep(levels, members).totals)
    return Sweep(_merged(levels, members), members) if members == inner and not keeps_rows else None


def _distributed(outer: tuple[Level, ...], body: Body) -> Iterator[Grid]:
    levels, body = _peeled(body)
    rows, members = (*outer, *levels), statements(body)
    if members == body:
        yield from _of_one_sweep(rows, members)
        return
    stages = [stage for stage in map(_as_stage, body) if stage is not None]
    if len(stages) < len(body):
        yield from _cut(rows, body, lambda each: _as_stage(each) is not None)
        return
    sweeps = [stage for stage in stages if isinstance(stage, Sweep)]
    if _are_better_apart(rows, sweeps):
        yield from _cut(rows, body, lambda each: isinstance(each, Statement))
        return
    lanes = _lanes(*sweeps)
    yield from _with_totals(_merged(rows, members), stages, _teams_along(_longest(sweeps) // lanes, lanes))


def _cut(rows: tuple[Level, ...], body: Body, may_share: Callable[[Loop | Statement], bool]) -> Iterator[Grid]:
    """Neighbours that `may_share` a grid stay together, and each of the others goes alone."""
    for are_together, run in groupby(body, may_share):
        for part in [list(run)] if are_together else [[each] for each in run]:
            yield from _distributed(rows, part)


def _longest(sweeps: Sequence[Sweep]) -> Size:
    return max((points(each.levels) for each in sweeps), key=sizes.estimate)


def _are_better_apart(rows: Sequence[Level], sweeps: Sequence[Sweep]) -> bool:
    """They are if a team for each row would leave the GPU idle, or use one element of each line that it fetches."""
    count, length = sizes.estimate(points(rows)), sizes.estimate(_longest(sweeps))
    enough = _FEW_ROWS if any(each.totals for each in sweeps) else _ENOUGH_THREADS // _LARGEST_TEAM
    if count < enough and length > _LONG_ROW:
        return True
    return count * length >= _WORTH_A_LAUNCH and any(_runs_across(rows, each) for each in sweeps)


def _runs_across(rows: Sequence[Level], sweep: Sweep) -> bool:
    return bool(rows) and _adjacent(sweep, rows[-1]) > _adjacent(sweep, sweep.levels[-1])


def _of_one_sweep(levels: tuple[Level, ...], members: list[Statement], may_split: bool = True) -> Iterator[Grid]:
    if not levels:
        yield Grid((), members, Teams())
        return
    if members[0].target.children:
        yield _of_scatter(levels, members[0])
        return
    levels = _merged(levels, members)
    totals = Sweep(levels, members).totals
    kept = max((sum(not each.reduces(level.variable) for level in levels) for each in totals), default=0)
    rows, sweep = levels[:kept], Sweep(levels[kept:], members)
    if not totals:
        lanes = _lanes(sweep)
        vectors = points(levels) // lanes
        team = _power_of_two(vectors, WARP, _BLOCK)
        yield Grid((), [sweep], Teams(team, 1, sizes.ceil_divide(vectors, team), lanes))
        return
    if _runs_across(rows, sweep):
        teams = _teams_across(points(rows), points(sweep.levels))
    else:
        lanes = _lanes(sweep)
        teams = _teams_along(points(sweep.levels) // lanes, lanes)
    if may_split:
        teams = teams._replace(splits=_splits(points(rows), points(sweep.levels) // teams.lanes, teams.members))
    yield from _with_totals(rows, [sweep], teams)


def _of_scatter(levels: tuple[Level, ...], scatter: Statement) -> Grid:
    """Each member goes through all of a line in order, and does the writes to the places that it owns."""
    line = tuple(level for level in levels if collides_along(scatter, level.variable))
    rows = _merged([level for level in levels if level not in line], [scatter])
    if not line:
        return Grid(rows, [scatter], Teams(1, _power_of_two(points(rows), WARP, _BLOCK)))
    per_block = _power_of_two(points(rows), 1, _BLOCK)
    wanted = min(sizes.estimate(points(line)) // _STEPS, _ENOUGH_THREADS // max(sizes.estimate(points(rows)), 1))
    owners = _power_of_two(wanted, 1, _MOST_OWNERS)
    team = min(owners, _BLOCK // per_block)
    return Grid(rows, [Sweep(line, [scatter])], Teams(team, per_block, owners // team, are_interleaved=True))


def _with_totals(rows: tuple[Level, ...], stages: Sequence[Stage], teams: Teams) -> Iterator[Grid]:
    """A total that several teams add to is left in parts, and a further grid combines those in order."""
    split = Level(Symbol("$split"), teams.splits)
    further: list[Grid] = []
    for statement in (each for stage in stages for each in (stage.totals if isinstance(stage, Sweep) else [stage])):
        spans_rows = any(statement.reduces(level.variable) for level in rows)
        if spans_rows or teams.splits != 1:
            final, index = statement.target, tuple(level.variable.size for level in rows)
            type = TensorType(final.dtype, (*(level.extent for level in rows), teams.splits))
            parts = Buffer.temporary(f"{final.buffer.name}_parts", type)
            statement.target = Element(parts, (*index, PART.size))
            source = Element(parts, (*index, split.variable.size))
            combine = Statement(statement.axes, final, source, statement.origin, statement.reduction)
            further += _of_one_sweep((*rows, split), [combine], may_split=spans_rows)
    yield Grid(rows, stages, teams)
    yield from further


def _merged(levels: Sequence[Level], members: Sequence[Statement]) -> tuple[Level, ...]:
    """Loops that walk all memory as one become one, which saves a division in each thread."""
    result: list[Level] = []
    for level in levels:
        if result and walk_as_one(result[-1].variable, level.variable, level.extent, members):
            outer = result.pop()
            absorbed = (*outer.absorbed, outer.variable, *level.absorbed)
            level = Level(level.variable, outer.extent * level.extent, absorbed)
        result.append(level)
    return tuple(result)


def _power_of_two(size: Size, least: int, most: int) -> int:
    """The first that reaches `size`, within limits."""
    return min(max(1 << max(sizes.estimate(size) - 1, 0).bit_length(), least), most)


def _adjacent(sweep: Sweep, level: Level) -> int:
    """How much of the memory that the sweep reads lies side by side along `level`."""
    reads = {read for each in sweep.statements for read in each.reads}
    found = (read for read in reads if sizes.coefficient(read.address, level.variable) == 1)
    return sum(sizes.estimate(read.buffer.type.nbytes) for read in found)


def _lanes(*sweeps: Sweep) -> int:
    widths = [
        element.dtype.itemsize
        for sweep in sweeps
        for element in sweep.elements()
        if sizes.coefficient(element.address, sweep.levels[-1].variable) == 1
    ]
    if not widths or not all(map(_suits_vectors, sweeps)):
        return 1
    lanes = min(WIDEST_ACCESS // max(widths), _MOST_LANES)
    while not all(is_multiple(each.levels[-1].extent, lanes) for each in sweeps):
        lanes //= 2
    return lanes


def _suits_vectors(sweep: Sweep) -> bool:
    is_small = sizes.estimate(points(sweep.levels)) < _FEWEST_POINTS_FOR_VECTORS
    is_costly = sum(each.cost for each in sweep.statements) > _COSTLIEST_VECTOR
    return not (is_small or is_costly or sweep.statements[0].can_fail)


def _teams_along(vectors: Size, lanes: int) -> Teams:
    if isinstance(vectors, int):
        members = _power_of_two(-(-vectors // _STEPS), _power_of_two(vectors // 2, 1, 8), _LARGEST_TEAM)
    else:
        members = _power_of_two(vectors, WARP, _BLOCK // 2)
    return Teams(members, 1 if members > WARP else _BLOCK // 2 // members, lanes=lanes)


def _teams_across(rows: Size, terms: Size) -> Teams:
    wanted = min(sizes.estimate(terms) // (2 * _STEPS), _ENOUGH_THREADS // max(sizes.estimate(rows), 1))
    members = _power_of_two(wanted, 1, _BLOCK // _power_of_two(rows, 1, WARP))
    return Teams(members, _power_of_two(rows, 1, _BLOCK // members), are_interleaved=True)


def _splits(rows: Size, vectors: Size, members: int) -> Size:
    """Enough to fill the GPU, if each member is left with enough steps."""
    most, share = _ENOUGH_THREADS // (max(sizes.estimate(rows), 1) * members), 2 * _STEPS * members
    if most < 2 or sizes.surely_at_most(vectors, 2 * share):
        return 1
    return sizes.minimum(sizes.maximum(vectors // share, 1), most)

"""Small kernels that differ only in their buffers, as an optimizer's do, share one launch."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence

from aotgrad.ir.grids.epilogues import targets_of
from aotgrad.ir.grids.form import MOST_BUFFERS, Grid
from aotgrad.ir.loops.form import Buffer, Kernel, Nest, Place
from aotgrad.ir.loops.printer import fingerprint

# A kernel with more blocks takes longer than its launch, and its many threads would each have to pick their buffers.
_FEW_BLOCKS = 64


class Bundle(Nest):
    """None of the `twins` depends on another. The blocks of each follow those of the one before."""

    def __init__(self, twins: Sequence[Grid]) -> None:
        self.twins = twins
        super().__init__([each for twin in twins for each in twin.body], len(twins) * twins[0].parts)


def bundle_twins(kernels: Sequence[Kernel]) -> list[Kernel]:
    """A grid moves up to its latest twin, if it depends on nothing from there on."""
    result: list[Kernel] = []
    twins: dict[int, list[Grid]] = {}
    latest: dict[Hashable, int] = {}
    written: dict[Buffer, int] = defaultdict(lambda: -1)
    touched: dict[Buffer, int] = defaultdict(lambda: -1)
    last_check = -1

    def place_for(grid: Grid, targets: set[Buffer]) -> int:
        barriers = [*(written[each] for each in grid.buffers), *(touched[each] for each in targets)]
        barriers += [last_check] if any(each.place is Place.INPUT for each in targets) else []
        kind = fingerprint(grid), grid.schedule
        place = latest.get(kind, -1)
        if place <= max(barriers) or (len(twins[place]) + 1) * len(grid.starts) > MOST_BUFFERS:
            place = latest[kind] = len(result)
        twins.setdefault(place, []).append(grid)
        return place

    for kernel in kernels:
        place, targets = len(result), targets_of(kernel)
        if kernel.can_fail:
            last_check = place
        elif type(kernel) is Grid and kernel.parts in range(1, _FEW_BLOCKS + 1):
            place = place_for(kernel, targets)
        if place == len(result):
            result.append(kernel)
        written.update(dict.fromkeys(targets, place))
        touched.update({each: max(touched[each], place) for each in kernel.buffers})
    return [Bundle(twins[at]) if len(twins.get(at, ())) > 1 else kernel for at, kernel in enumerate(result)]

"""Small kernels that differ only in their buffers, as an optimizer's do, share one launch."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from aotgrad.ir.grids.form import MOST_BUFFERS, Grid
from aotgrad.ir.loops.dependencies import NOWHERE, Dependencies
from aotgrad.ir.loops.form import Kernel, Nest, Place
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
    earlier = Dependencies()

    def place_for(grid: Grid) -> int:
        writes_input = any(each.place is Place.INPUT for each in grid.targets)
        barrier = max(earlier.last_conflict(grid), earlier.last_check if writes_input else NOWHERE)
        kind = fingerprint(grid), grid.schedule
        place = latest.get(kind, NOWHERE)
        if place <= barrier or (len(twins[place]) + 1) * len(grid.starts) > MOST_BUFFERS:
            place = latest[kind] = len(result)
        twins.setdefault(place, []).append(grid)
        return place

    for kernel in kernels:
        place = len(result)
        if type(kernel) is Grid and not kernel.can_fail and kernel.parts in range(1, _FEW_BLOCKS + 1):
            place = place_for(kernel)
        if place == len(result):
            result.append(kernel)
        earlier.add(kernel, place)
    return [Bundle(twins[at]) if len(twins.get(at, ())) > 1 else kernel for at, kernel in enumerate(result)]

"""The threads of a grid that transposes tiles in shared memory."""

from __future__ import annotations

from aotgrad.codegen.cuda import threads
from aotgrad.codegen.cuda.grids import GridEmitter
from aotgrad.codegen.values import IN_MEMORY, Val
from aotgrad.ir.grids.tiles import SIDE, THREADS, Tiles

# One more than the side, so that a column lies in all the banks.
_PITCH = SIDE + 1


class TileEmitter(GridEmitter):
    grid: Tiles

    def emit(self) -> None:
        f, frame, grid = self.f, self.frame, self.grid
        across, inner = grid.across, grid.sweep.levels[-1]
        *outer, down, right = frame.digits(frame.block, grid.extents)
        for level, position in zip(grid.outer, outer, strict=True):
            self.enter([level], position)
        warp, lane = threads.divided(threads.thread_number(f).to(frame.index), SIDE)

        def enter(row: Val, column: Val) -> Val:
            """Returns whether that point of the tile exists. If not, the nearest that does is entered."""
            i, j = down * SIDE + row, right * SIDE + column
            self.enter([across], i.at_most(frame.size(across.extent - 1)))
            self.enter([inner], j.at_most(frame.size(inner.extent - 1)))
            return (i < frame.size(across.extent)) & (j < frame.size(inner.extent))

        tiles = {each: threads.shared_array(f, IN_MEMORY[each.dtype], SIDE * _PITCH) for each in grid.staged}
        for column in (warp + first for first in range(0, SIDE, THREADS // SIDE)):
            enter(lane, column)
            for element, tile in tiles.items():
                (tile + (lane * _PITCH + column)).store(self.load(element).to(tile.element))
        threads.wait_for_block(f)
        with f.loop(warp, frame.size(SIDE), THREADS // SIDE, "row") as row, f.if_(enter(row, lane)):
            self.finish_point(grid.sweep, {each: (tile + (row * _PITCH + lane)).load() for each, tile in tiles.items()})

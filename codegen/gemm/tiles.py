"""The microkernels, which hold a tile of the result in registers while they go through the depth."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import llvmlite.ir as ll

from aotgrad.codegen.function import Function, Pointer
from aotgrad.codegen.target import Target
from aotgrad.codegen.values import I1, I64, IN_MEMORY, PTR, VOID, Val, first_lanes
from aotgrad.runtime import dtypes
from aotgrad.runtime.allocator import CACHE_LINE

TILE_ROWS = 6
BLOCK_ROWS = 16 * TILE_ROWS
ROWS_AHEAD = 8
"""Hardware prefetchers do not follow a walk from row to row, so we ask for rows this far ahead."""

_TILES_AHEAD = 2
_PARAMETERS = {
    "m": I64, "n": I64, "k": I64,
    "a": PTR, "rows": PTR, "steps": PTR,
    "b": PTR, "b_row": I64, "b_skip": I64,
    "c": PTR, "c_row": I64, "add": I1,
}  # fmt: skip


class Tiling(NamedTuple):
    element: ll.Type
    itemsize: int
    lanes: int
    vectors: int
    """Across one row of the tile. With its six rows, the sums take three quarters of the registers."""

    @classmethod
    def of(cls, target: Target, dtype: dtypes.dtype) -> Tiling:
        return cls(IN_MEMORY[dtype], dtype.itemsize, target.lanes(dtype), target.vector_registers // 8)

    @property
    def columns(self) -> int:
        return self.lanes * self.vectors

    @property
    def line(self) -> int:
        """The elements in a cache line."""
        return CACHE_LINE // self.itemsize


def define_block(module: ll.Module, tiling: Tiling) -> Function:
    """c (+)= a @ b for up to `BLOCK_ROWS` rows, and either a whole number of tiles across or less than one.

    a[i, p] lies at `a + rows[i] + steps[p]`. The tile that starts at column j has b's row p at
    `b + p * b_row + j * b_skip`, in whole vectors. `steps` has `ROWS_AHEAD` entries to spare.
    """
    lanes, columns = tiling.lanes, tiling.columns
    by_vectors = {count: _define_tiles(module, tiling, TILE_ROWS, count) for count in range(1, tiling.vectors + 1)}
    by_rows = {count: _define_tiles(module, tiling, count, tiling.vectors) for count in (1, 2, 4)}
    by_rows[TILE_ROWS] = by_vectors[tiling.vectors]

    f = Function(module, f"block.{tiling.element}", VOID, **_PARAMETERS)
    m, n, k, a, rows, steps, *b, c_address, c_row, add = f.parameters
    c = Pointer(c_address, tiling.element)

    def run(kernels: Mapping[int, Function], needed: Val, start: Val, stop: Val, *out: Val | int) -> None:
        """Rows from `start` to `stop`, by the smallest kernel that is as large as needed."""
        *smaller, (_, largest) = kernels.items()
        chosen = f.address_of(largest.ll)
        for size, kernel in reversed(smaller):
            chosen = (needed <= size).select(f.address_of(kernel.ll), chosen)
        own_rows = (Pointer(rows, I64) + start).address
        f.call_address(chosen, stop - start, n, k, a, own_rows, steps, *b, *out, result=VOID)

    with f.if_(n >= columns):
        # A strip of one or two rows waits for its own sums, so it takes a whole strip along, as two of four rows.
        rest = m % TILE_ROWS
        evens_out = (m > TILE_ROWS) & (rest > 0) & (rest <= 2)
        whole = m - rest - evens_out.select(m.like(TILE_ROWS), 0)
        for start, stop, height in ((f.i64(0), whole, whole), (whole, m, evens_out.select(4, rest))):
            run(by_rows, height, start, stop, (c + start * c_row).address, c_row, add)
        f.return_()
    with f.if_((n % lanes).eq(0)):
        run(by_vectors, n / lanes, f.i64(0), m, c_address, c_row, add)
        f.return_()

    # The last vector is not full, so the tiles go through the stack.
    tiles = f.stack(tiling.element, BLOCK_ROWS * columns, "tiles", align=CACHE_LINE)
    vectors = (n + lanes - 1) / lanes
    run(by_vectors, vectors, f.i64(0), m, tiles.address, vectors * lanes, add.like(0))
    with f.loop(0, n, lanes, "vector") as j:
        inside = first_lanes(n - j, lanes)
        with f.loop(0, m, name="row") as i:
            out, value = c + (i * c_row + j), (tiles + (i * vectors * lanes + j)).load(lanes)
            out.store_where(inside, add.select(value + out.load_where(inside & add), value))
    f.return_()
    return f


def _define_tiles(module: ll.Module, tiling: Tiling, height: int, vectors: int) -> Function:
    f = Function(module, f"tile{height}x{vectors}.{tiling.element}", VOID, **_PARAMETERS)
    m, n, k, a_address, rows, steps, b_address, b_row, b_skip, c_address, c_row, add = f.parameters
    a, b, c = (Pointer(each, tiling.element) for each in (a_address, b_address, c_address))
    lanes, columns = tiling.lanes, tiling.lanes * vectors
    zero = f.constant(tiling.element, 0).splat(lanes)
    a_ahead = (Pointer(steps, I64) + ROWS_AHEAD).load() - Pointer(steps, I64).load()
    # A shallow tile is soon over, and the next ones go on along the same rows of b.
    b_ahead = (k > ROWS_AHEAD).select(b_row * ROWS_AHEAD, b_skip * (_TILES_AHEAD * columns))

    with f.loop(0, m, height, "strip") as i:
        # Missing rows repeat the last one, and so write the same values to the same place.
        present = [(i + row).at_most(m - 1) for row in range(height)]
        a_rows = [a + (Pointer(rows, I64) + row).load() for row in present]
        c_starts = [c + row * c_row for row in present]
        with f.loop(0, n, columns, "tile") as j:
            c_rows = [row + j for row in c_starts]
            for row in c_rows:
                for offset in (*range(0, columns, tiling.line), columns - 1):
                    (row + offset).prefetch(level=1)
            # Each tile asks for a row of the next strip. If a is transposed, that is also what this strip needs next.
            upcoming = a + a_ahead + (Pointer(rows, I64) + (i + height + j / columns).at_most(m - 1)).load()
            sums = [[f.variable(zero, "sum") for _ in range(vectors)] for _ in range(height)]

            with f.loop(0, k, name="k") as p:
                step, panel_row = (Pointer(steps, I64) + p).load(), b + j * b_skip + p * b_row
                if columns > tiling.line and height > 2:  # a smaller tile has no loads to spare
                    (upcoming + step).prefetch(level=1)
                    for offset in range(0, columns, tiling.line):
                        (panel_row + b_ahead + offset).prefetch(level=1)
                loaded = [(panel_row + v * lanes).load(lanes) for v in range(vectors)]
                for row, row_sums in zip(a_rows, sums, strict=True):
                    factor = (row + step).load().splat(lanes)
                    for column, total in zip(loaded, row_sums, strict=True):
                        total.set(factor.times_plus(column, total.get()))

            cells = [(row + v * lanes, own[v]) for row, own in zip(c_rows, sums, strict=True) for v in range(vectors)]
            with f.if_(add):
                for out, total in cells:
                    total.set(total.get() + out.load(lanes))
            for out, total in cells:
                out.store(total.get())
    f.return_()
    return f

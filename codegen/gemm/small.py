"""Products with a small right operand, which get a microkernel of their own. The routine would take longer to start.

Each element is summed as the routine would sum it.
"""

from __future__ import annotations

from typing import NamedTuple

from aotgrad.codegen.function import Function, Pointer
from aotgrad.codegen.gemm.tiles import TILE_ROWS, Tiling
from aotgrad.codegen.values import Val
from aotgrad.ir import sizes
from aotgrad.ir.loops.form import Product

_SMALL_BYTES = 1 << 15
# Beyond this, computing some columns twice costs more than starting the routine.
_TINY_BYTES = 1 << 12
_SHALLOW = 64
# A narrow tile has registers for more rows, which then share each load of b.
_MOST_ROWS = 8


class Operand(NamedTuple):
    start: Pointer
    row: Val
    column: Val


def is_small(product: Product, tiling: Tiling) -> bool:
    k, n = product.k, product.n
    if not (
        isinstance(k, int) and isinstance(n, int) and k <= _SHALLOW and 0 < k * n * tiling.itemsize <= _SMALL_BYTES
    ):
        return False
    is_plain = len(product.rows) == len(product.depth) == product.pieces == product.b.strides[-1] == 1
    tiles_overlap = n > tiling.columns and n % tiling.columns != 0
    return is_plain and not (tiles_overlap and (product.accumulates or k * n * tiling.itemsize > _TINY_BYTES))


def _strips(rows: int, tallest: int) -> list[tuple[int, int, int]]:
    """The start, end and height of runs of strips, whose heights differ by at most one."""
    height, taller = divmod(rows, max(-(-rows // tallest), 1))
    middle = taller * (height + 1)
    return [run for run in ((0, middle, height + 1), (middle, rows, height)) if run[0] < run[1]]


def emit_small(f: Function, tiling: Tiling, product: Product, m: Val, a: Operand, b: Operand, c: Operand) -> None:
    """A ragged last tile or vector overlaps the one before it. Missing rows of a symbolic size repeat the last one."""
    k, n = sizes.concrete(product.k), sizes.concrete(product.n)
    lanes, width = min(tiling.lanes, n), min(tiling.columns, n)
    offsets = [min(each, width - lanes) for each in range(0, width, lanes)]
    zero = f.constant(tiling.element, 0).splat(lanes)

    def strip(present: list[Val]) -> None:
        a_rows, c_rows = ([each.start + row * each.row for row in present] for each in (a, c))
        with f.loop(0, n, width, "tile") as unclamped:
            j = unclamped.at_most(n - width)
            sums = [[f.variable(zero, "sum") for _ in offsets] for _ in present]
            with f.loop(0, k, name="k") as p:
                loaded = [(b.start + j + p * b.row + offset).load(lanes) for offset in offsets]
                for row, own in zip(a_rows, sums, strict=True):
                    factor = (row + p * a.column).load().splat(lanes)
                    for column, total in zip(loaded, own, strict=True):
                        total.set(factor.times_plus(column, total.get()))
            places = [row + j + offset for row in c_rows for offset in offsets]
            totals = [total.get() for own in sums for total in own]
            if product.accumulates:
                totals = [total + place.load(lanes) for total, place in zip(totals, places, strict=True)]
            for place, value in zip(places, totals, strict=True):
                place.store(value)

    if isinstance(product.m, int):
        for start, end, height in _strips(product.m, min(_MOST_ROWS, TILE_ROWS * tiling.vectors // len(offsets))):
            with f.loop(start, end, height, "strip") as i:
                strip([i + row for row in range(height)])
    else:
        with f.loop(0, m, TILE_ROWS, "strip") as i:
            strip([(i + row).at_most(m - 1) for row in range(TILE_ROWS)])

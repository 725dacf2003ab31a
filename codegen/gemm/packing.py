"""Copy a product's operands into the order that they are read in."""

from __future__ import annotations

import llvmlite.ir as ll

from aotgrad.codegen.function import Function, Pointer
from aotgrad.codegen.gemm.tiles import ROWS_AHEAD, TILE_ROWS, Tiling
from aotgrad.codegen.transpose import transposed
from aotgrad.codegen.values import I64, PTR, VOID, Val, first_lanes


def define_pack_left(module: ll.Module, tiling: Tiling) -> Function:
    """Copy a block of at least one strip to strips, if its rows are adjacent. Change the tables to suit the copy."""
    tables = {"rows": PTR, "steps": PTR, "new_steps": PTR}
    f = Function(module, f"pack_left.{tiling.element}", VOID, out=PTR, m=I64, k=I64, a=PTR, **tables)
    out_address, m, k, a_address = f.parameters[:4]
    rows, steps, new_steps = (Pointer(each, I64) for each in f.parameters[4:])
    out, a = Pointer(out_address, tiling.element), Pointer(a_address, tiling.element) + rows.load()
    pitch = k * TILE_ROWS + tiling.line  # so that the strips do not compete for the same sets of the cache
    strips = (m + TILE_ROWS - 1) / TILE_ROWS

    def first_row(strip: Val) -> Val:
        return (strip * TILE_ROWS).at_most(m - TILE_ROWS)  # a ragged last strip overlaps the one before

    with f.loop(0, k, name="k") as p:
        source, ahead = (a + (steps + p + distance).load() for distance in (0, ROWS_AHEAD))
        with f.loop(0, m + tiling.line, tiling.line, "line") as i:
            (ahead + i).prefetch(level=1)
        with f.loop(0, strips, name="strip") as strip:
            (out + (strip * pitch + p * TILE_ROWS)).store((source + first_row(strip)).load(TILE_ROWS))
    with f.loop(0, k + ROWS_AHEAD, name="step") as p:
        (new_steps + p).store(p * TILE_ROWS)
    with f.loop(0, m, name="row") as i:
        (rows + i).store(i / TILE_ROWS * pitch + i - first_row(i / TILE_ROWS))
    f.return_()
    return f


def define_pack_right(module: ll.Module, tiling: Tiling) -> Function:
    """Copy a block to panels, each as wide as a tile.

    The rest of a ragged panel's last vector gets harmless numbers, whose products are thrown away.
    """
    f = Function(module, f"pack_right.{tiling.element}", VOID, out=PTR, n=I64, k=I64, b=PTR, b_row=I64, b_col=I64)
    out_address, n, k, b_address, b_row, b_col = f.parameters
    out, b = Pointer(out_address, tiling.element), Pointer(b_address, tiling.element)
    lanes, panel = tiling.lanes, tiling.columns

    def packed(j: Val, p: Val) -> Pointer:
        return out + ((j - j % panel) * k + j % panel + p * panel)

    with f.if_(b_col.eq(1)):
        whole = n - n % panel
        with f.loop(0, k, name="k") as p, f.loop(0, whole, panel, "panel") as j:
            row = b + (p * b_row + j)
            for offset in range(0, panel, tiling.line):
                (row + b_row * ROWS_AHEAD + offset).prefetch(level=1)
            (out + (j * k + p * panel)).store(row.load(panel))
        with f.loop(whole, n, lanes, "ragged") as j:
            inside = first_lanes(n - j, lanes)
            with f.loop(0, k, name="k") as p:
                packed(j, p).store((b + (p * b_row + j)).load_where(inside))
        f.return_()

    side = 16 // tiling.itemsize
    shuffled = b_row.eq(1).select(k - k % side, 0)
    with f.loop(0, n, lanes, "vector") as j:
        columns = [b + (j + lane).at_most(n - 1) * b_col for lane in range(lanes)]
        with f.loop(0, shuffled, side, "k") as p:
            for step, row_values in enumerate(transposed([(column + p).load(side) for column in columns])):
                (packed(j, p) + step * panel).store(row_values)
        with f.loop(shuffled, k, name="k") as p, f.loop(0, lanes, name="lane") as lane:
            (packed(j, p) + lane).store((b + ((j + lane).at_most(n - 1) * b_col + p * b_row)).load())
    f.return_()
    return f

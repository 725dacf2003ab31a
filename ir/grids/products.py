"""How blocks share a matrix product: each takes a tile of the result, and of a deep one, a piece of the depth."""

from __future__ import annotations

import math
from typing import NamedTuple

from aotgrad.ir import sizes
from aotgrad.ir.graph import Node
from aotgrad.ir.loops.form import Product
from aotgrad.ir.sizes import Shape, Size
from aotgrad.runtime import dtypes

# With fewer blocks than the first, part of a large GPU is idle. With fewer than the second, it is in the last round.
_ENOUGH_BLOCKS, _MANY_BLOCKS = 128, 1024
# How deep a piece has to be, to get as many as that. Each is stored and read again.
_SHALLOWEST_PIECE, _DEEP_PIECE = 128, 1024


class Side(NamedTuple):
    """Of a tile."""

    threads: int
    patch: int
    """How many elements each has."""

    @property
    def length(self) -> int:
        return self.threads * self.patch


class Tiling(NamedTuple):
    rows: Side
    columns: Side
    depth: int
    """Of the slabs of the operands that a block holds at a time."""

    @classmethod
    def of(cls, product: Product) -> Tiling:
        m, n, count = map(sizes.estimate, (product.m, product.n, sizes.product((product.pieces, *product.batch))))
        large = _large_tiling(product.out.buffer.type.dtype, m, n)
        return large if large and count * large.tiles(m, n) >= _ENOUGH_BLOCKS else _small_tiling(m, n)

    @property
    def threads(self) -> int:
        return self.rows.threads * self.columns.threads

    def tiles(self, m: int, n: int) -> int:
        return -(-m // self.rows.length) * -(-n // self.columns.length)

    def extents(self, product: Product) -> Shape:
        """Of the grid of blocks."""
        down, across = sizes.ceil_divide(product.m, self.rows.length), sizes.ceil_divide(product.n, self.columns.length)
        return product.pieces, *product.batch, down, across

    def blocks(self, product: Product) -> Size:
        return sizes.product(self.extents(product))


_LARGE = [Tiling(Side(down, 8), Side(across, 8), 8) for down, across in ((16, 8), (8, 16))]


def _large_tiling(dtype: dtypes.dtype, m: int, n: int) -> Tiling | None:
    """The one that overhangs least. Wider elements would not fit into a thread's registers."""
    fitting = (x for x in _LARGE if dtype.itemsize == 4 and x.rows.length <= m and x.columns.length <= n)
    return min(fitting, key=lambda each: each.tiles(m, n), default=None)


def _small_tiling(m: int, n: int) -> Tiling:
    rows, columns = (Side(16, next((patch for patch in (1, 2) if size <= 16 * patch), 4)) for size in (m, n))
    return Tiling(rows, columns, 16)


def pieces_of(node: Node) -> int:
    dtype, shape = node.type
    *batch, m, n = map(sizes.estimate, shape)
    depth, pieces = sizes.estimate(node.inputs[0].type.shape[-1]), 1
    tiles = max(math.prod(batch) * (_large_tiling(dtype, m, n) or _small_tiling(m, n)).tiles(m, n), 1)
    for wanted, shallowest in (_ENOUGH_BLOCKS, _SHALLOWEST_PIECE), (_MANY_BLOCKS, _DEEP_PIECE):
        while pieces * tiles < wanted and 2 * pieces * shallowest <= depth:
            pieces *= 2
    return pieces

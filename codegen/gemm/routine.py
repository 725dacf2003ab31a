"""The matrix product routine that all programs share: c (+)= a @ b, on one thread.

The microkernels find the elements of a through tables of offsets, so even the windows of a convolution need no copy.
b is taken a block at a time, which fits the L2 cache. Either is packed only if that pays. How an element is summed
depends on nothing but k and the depth of a block.
"""

from __future__ import annotations

import llvmlite.ir as ll

from aotgrad.codegen.function import Function, Pointer
from aotgrad.codegen.gemm.offsets import define_offsets, table
from aotgrad.codegen.gemm.packing import define_pack_left, define_pack_right
from aotgrad.codegen.gemm.tiles import BLOCK_ROWS, ROWS_AHEAD, TILE_ROWS, Tiling, define_block
from aotgrad.codegen.target import Target
from aotgrad.codegen.values import I64, PTR, VOID, Val
from aotgrad.runtime import dtypes
from aotgrad.runtime.allocator import CACHE_LINE

# A strip of a this deep takes less than half of the L1 cache.
_BLOCK_DEPTH = 288
_DEEP_BLOCK = 1024
_PACKED_B_BYTES = _BLOCK_DEPTH * 2048
SCRATCH_BYTES = _PACKED_B_BYTES + (_BLOCK_DEPTH * 8 + CACHE_LINE) * BLOCK_ROWS
"""What each thread needs for packed blocks."""

# Up to so many rows of c, or cache lines across it, b or a transposed a is read too few times to pay for a copy.
FEW_ROWS = 48
_FEW_LINES = 4
# Hardware prefetchers follow so many rows at once. That many rows of c use b about as fast as memory gives it.
_STREAMS = 8
_STREAMED_BYTES, _STREAMED_ROW_BYTES = 1 << 19, 1024

_PARAMETERS = {
    "m": I64, "n": I64, "k": I64, "k_block": I64,
    "a": PTR, "a_rows": PTR, "a_depth": PTR,
    "b": PTR, "b_row": I64, "b_col": I64,
    "c": PTR, "c_row": I64, "add": I64,
    "scratch": PTR,
}  # fmt: skip


def symbol(dtype: dtypes.dtype) -> str:
    return f"aotgrad_gemm_{dtype._short_name}"


def deepest_block(tiling: Tiling, is_transposed: bool) -> int:
    """Deep blocks make fewer passes over c, but are narrow. That suits neither wide tiles nor an a that is packed."""
    return _BLOCK_DEPTH if is_transposed or tiling.columns > tiling.line else _DEEP_BLOCK


def _block_bytes(target: Target) -> int:
    return min(_PACKED_B_BYTES, target.cache_bytes * 9 // 16)  # a and c need the rest of the cache


def block_row_bytes(target: Target, deepest: int, k: int) -> int:
    """About how wide the blocks of b are. Where they are very shallow, reading a again costs too little to count."""
    return _block_bytes(target) // max(min(k, deepest), _BLOCK_DEPTH // 3)


def block_depth(dtype: dtypes.dtype, deepest: int, m: Val, n: Val, k: Val, b_col: Val) -> Val:
    """For a whole product. A few rows of a do best to stream a large b from memory, several whole rows at a time."""
    is_large = (n * k * dtype.itemsize > _STREAMED_BYTES) & (n * dtype.itemsize > _STREAMED_ROW_BYTES)
    usual = (m > 2 * FEW_ROWS).select(m.like(deepest), _BLOCK_DEPTH)
    return (is_large & b_col.eq(1) & (m <= _STREAMS)).select(_STREAMS, usual)


def define_gemm(module: ll.Module, target: Target, dtype: dtypes.dtype, linkage: str = "internal") -> None:
    """`a_rows` and `a_depth` are walks, and `k_block` comes from `block_depth`."""
    tiling = Tiling.of(target, dtype)
    offsets, block = define_offsets(module), define_block(module, tiling)
    pack_left, pack_right = define_pack_left(module, tiling), define_pack_right(module, tiling)

    f = Function(module, symbol(dtype), VOID, linkage, **_PARAMETERS)
    m, n, k, k_block, a, a_rows, a_depth, b_address, b_row, b_col, c_address, c_row, add, scratch = f.parameters
    b, c, packed_b = (Pointer(each, tiling.element) for each in (b_address, c_address, scratch))
    packed_a = (packed_b + _PACKED_B_BYTES // tiling.itemsize).address
    rows = table(f, BLOCK_ROWS, "rows")
    steps, packed_steps = (table(f, _DEEP_BLOCK + ROWS_AHEAD, name) for name in ("steps", "packed_steps"))
    # Even blocks, and at least one: an empty sum must still write its zeros.
    k_step = _even_step(k, k_block).at_least(1)
    room = _block_bytes(target) // tiling.itemsize
    most_panels = (f.i64(room // tiling.columns) / k_step.at_least(_STREAMS)).at_least(1)
    n_step = _even_step(_divide_up(n, tiling.columns), most_panels) * tiling.columns
    # The closer together its rows lie, the less a copy of b gains.
    is_little_used = (m <= FEW_ROWS) | ((m <= 2 * FEW_ROWS) & (b_row <= 2 * tiling.columns))
    leaves_b = b_col.eq(1) & (is_little_used | (b_row <= tiling.columns))

    with f.loop(0, n, n_step, "columns") as j, f.loop(0, k.at_least(1), k_step, "depth") as p:
        width, depth, corner = (n - j).at_most(n_step), (k - p).at_most(k_step), b + (p * b_row + j * b_col)
        f.call(offsets, steps, a_depth, p, depth.at_least(1) + ROWS_AHEAD)
        # Whole panels, and then a narrower one, which is packed anyway if its last vector is not full.
        whole = width - width % tiling.columns
        unpacked = leaves_b.select((width % tiling.lanes).eq(0).select(width, whole), 0)
        with f.if_(unpacked < width):
            source, copy = (corner + unpacked).address, (packed_b + unpacked * depth).address
            f.call(pack_right, copy, width - unpacked, depth, source, b_row, b_col)

        with f.loop(0, m, BLOCK_ROWS, "rows") as i:
            height = (m - i).at_most(BLOCK_ROWS)
            is_transposed = f.call(offsets, rows, a_rows, i, height)
            packs_a = (
                is_transposed & (height >= TILE_ROWS) & (depth <= _BLOCK_DEPTH) & (width > _FEW_LINES * tiling.line)
            )
            with f.if_(packs_a):
                f.call(pack_left, packed_a, height, depth, a, rows, steps, packed_steps)
            left = packs_a.select(packed_a, a), rows, packs_a.select(packed_steps, steps)
            for start, stop in ((f.i64(0), whole), (whole, width)):
                is_packed = start >= unpacked
                panels = is_packed.select((packed_b + start * depth).address, (corner + start).address)
                right = panels, is_packed.select(tiling.columns, b_row), is_packed.select(depth, 1)
                out = (c + (i * c_row + j + start)).address, c_row, add.ne(0) | (p > 0)
                with f.if_(start < stop):
                    f.call(block, height, stop - start, depth, *left, *right, *out)
    f.return_()


def _divide_up(a: Val, b: Val | int) -> Val:
    return (a + b - 1) / b


def _even_step(total: Val, limit: Val) -> Val:
    return _divide_up(total, _divide_up(total, limit).at_least(1))

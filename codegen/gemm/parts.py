"""The kernel of a product, which splits it among threads."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from aotgrad.codegen.function import Function, Pointer
from aotgrad.codegen.gemm.offsets import walk
from aotgrad.codegen.gemm.routine import FEW_ROWS, SCRATCH_BYTES, block_depth, block_row_bytes, deepest_block, symbol
from aotgrad.codegen.gemm.small import Operand, emit_small, is_small
from aotgrad.codegen.gemm.tiles import Tiling
from aotgrad.codegen.target import Target
from aotgrad.codegen.values import I8, Val
from aotgrad.ir import sizes
from aotgrad.ir.loops.form import PART, Buffer, Product, Strided
from aotgrad.ir.sizes import Size

# Multiply-adds below which a part is not worth handing to another thread.
_PART_WORK = 150_000
# Large products get more parts than there are cores, so that a thread that is held up does not hold up the rest.
_SPARE_PART_WORK = 1_500_000
# So many rows make packing b a small share of the work. A thread's first spare part is worth a larger share.
_TALL_PART, _FIRST_SPARE_PART = 512, 128
# These are enough where b is not packed.
_SHORT_PART = 12
# What code for an unknown machine is prepared for.
_THREAD_COUNTS = (1, 2, 3, 4, 6, 8, 16, 32)


class Grid(NamedTuple):
    """How each matrix of a product's batch is cut into parts. Every element is summed the same way regardless."""

    rows: int
    columns: int

    @classmethod
    def of(cls, product: Product, target: Target, cores: int) -> Grid:
        extents = sizes.product(product.batch) * product.pieces, product.m, product.n, product.k // product.pieces
        batch, m, n, k = (max(sizes.estimate(each), 1) for each in extents)
        tiling = Tiling.of(target, product.out.buffer.type.dtype)
        block_bytes = block_row_bytes(target, _deepest(product, target), k)
        # Where every core can keep b unpacked in its cache, a cut across the rows is free. The loops around a product
        # are cut that way too, so their rows stay with one core.
        leaves_b = m <= FEW_ROWS and product.b.strides[-1] == 1 and 2 * k * n * tiling.itemsize <= target.cache_bytes
        rows = columns = 1
        spare = (2, 2) if isinstance(product.m, int) else ()  # a few rows would be slowed by narrow parts
        for factor in (*_prime_factors(cores), *spare):
            parts, height, width = batch * rows * columns, m // rows, n // columns
            is_spare = parts >= cores
            least = _SPARE_PART_WORK if is_spare else _PART_WORK
            if parts >= 4 * cores or height * width * k < factor * least:
                break
            # A cut across the rows packs b once more. One that narrows its blocks reads a once more, which costs less.
            tall = _SHORT_PART if leaves_b else _FIRST_SPARE_PART if cores <= parts < 2 * cores else _TALL_PART
            is_tall, is_wide = height >= factor * tall, 4 * width * tiling.itemsize >= 3 * factor * block_bytes
            if is_wide and not (leaves_b and is_tall):
                columns *= factor
            elif is_tall or width <= tiling.columns:
                rows *= factor
            elif is_spare:
                break
            elif 2 * width >= height:
                columns *= factor
            else:
                rows *= factor
        return cls(rows, columns)


def _deepest(product: Product, target: Target) -> int:
    is_transposed = product.a.strides[len(product.batch) + len(product.rows) - 1] == 1
    return deepest_block(Tiling.of(target, product.out.buffer.type.dtype), is_transposed)


def _grids(product: Product, target: Target) -> dict[int, Grid]:
    """Each with the least number of threads that it is for."""
    counts = _THREAD_COUNTS if target.cores is None else [target.cores]
    fewest = {Grid.of(product, target, count): count for count in reversed(counts)}
    return {count: grid for grid, count in sorted(fewest.items(), key=lambda pair: pair[1])}


def _chosen_grid(f: Function, product: Product, target: Target, threads: Val) -> tuple[Val, Val]:
    (_, first), *others = _grids(product, target).items()
    rows, columns = map(f.i64, first)
    for count, grid in others:
        rows, columns = (threads >= count).select(grid.rows, rows), (threads >= count).select(grid.columns, columns)
    return rows, columns


def is_split(product: Product, target: Target) -> bool:
    return product.pieces * sizes.product(product.batch) != 1 or set(_grids(product, target).values()) != {(1, 1)}


def needs_routine(product: Product, target: Target) -> bool:
    is_whole = set(_grids(product, target).values()) == {(1, 1)}
    return not (is_whole and is_small(product, Tiling.of(target, product.out.buffer.type.dtype)))


def emit_part_count(f: Function, target: Target, product: Product, size: Callable[[Size], Val], threads: Val) -> Val:
    rows, columns = _chosen_grid(f, product, target, threads)
    return size(product.pieces * sizes.product(product.batch)) * rows * columns


def _prime_factors(number: int) -> Iterator[int]:
    for factor in range(2, number + 1):
        while number % factor == 0:
            number //= factor
            yield factor


def emit_product(
    f: Function,
    target: Target,
    product: Product,
    pointers: Mapping[Buffer, Pointer],
    size: Callable[[Size], Val],
    scratch: Val,
    worker: Val,
    threads: Val,
) -> None:
    a, b, out = product.a, product.b, product.out
    dtype, (down, across) = out.buffer.type.dtype, _chosen_grid(f, product, target, threads)
    remaining = size(PART.size)
    index: list[Val] = []
    for extent in reversed((*map(size, (product.pieces, *product.batch)), down, across)):
        remaining, index = remaining / extent, [remaining % extent, *index]
    piece, *batch, row, column = index

    def share(extent: Size, ways: Val, multiple: int, which: Val) -> tuple[Val, Val]:
        step = (size(extent) + ways * multiple - 1) / (ways * multiple) * multiple
        return which * step, (size(extent) - which * step).at_most(step).at_least(0)

    def address(window: Strided, *leading: Val) -> Val:
        terms = (at * size(stride) for at, stride in zip(leading, window.strides, strict=False))
        return (pointers[window.buffer] + sum(terms, size(window.offset))).address

    if not needs_routine(product, target):
        starts = address(a, *batch), address(b, *batch), address(out, piece, *batch)
        operands = (
            Operand(pointers[each.buffer]._replace(address=start), *map(size, each.strides[-2:]))
            for each, start in zip((a, b, out), starts, strict=True)
        )
        emit_small(f, Tiling.of(target, dtype), product, size(product.m), *operands)
        return

    i, m = share(product.m, down, 2, row)  # any even number of rows fills its tiles
    j, n = share(product.n, across, Tiling.of(target, dtype).line, column)
    p, k = share(product.k, f.i64(product.pieces), 1, piece)
    a_strides = [size(each) for each in a.strides[len(batch) :]]
    rows = walk(f, i, [size(each) for each in product.rows], a_strides[: len(product.rows)])
    depth = walk(f, p, [size(each) for each in product.depth], a_strides[len(product.rows) :])
    right = address(b, *batch, p, j), *map(size, b.strides[-2:])
    result = address(out, piece, *batch, i, j), size(out.strides[-2]), int(product.accumulates)
    k_block = block_depth(
        dtype, _deepest(product, target), *map(size, (product.m, product.n, product.k, b.strides[-1]))
    )
    own_scratch = (Pointer(scratch, I8) + worker * SCRATCH_BYTES).address
    with f.if_((m > 0) & (n > 0)):
        f.call(symbol(dtype), m, n, k, k_block, address(a, *batch), rows, depth, *right, *result, own_scratch)

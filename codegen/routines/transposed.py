"""A transposed copy of a matrix, for products that share it."""

from __future__ import annotations

from aotgrad.codegen.function import Function
from aotgrad.codegen.routines.registry import Block, emits
from aotgrad.codegen.target import Target
from aotgrad.codegen.transpose import transposed
from aotgrad.ir import ops

_BAND = 64


@emits(ops.transposed)
def _transpose(f: Function, target: Target, out: Block, x: Block, padding: int) -> None:
    (n, k), lanes, side = x.shape, target.lanes(x.dtype), 16 // x.dtype.itemsize
    whole_n, whole_k, pitch = n - n % lanes, k - k % side, n + padding
    # A band of x at a time, so that the rows of the result that it touches stay in the cache.
    with (
        f.loop(0, whole_k, _BAND, "band") as first,
        f.loop(0, whole_n, lanes, "vector") as j,
        f.loop(first, whole_k.at_most(first + _BAND), side, "k") as p,
    ):
        rows = [(x.pointer + ((j + lane) * k + p)).load(side) for lane in range(lanes)]
        for step, column in enumerate(transposed(rows)):
            (out.pointer + ((p + step) * pitch + j)).store(column)
    with f.loop(0, k, name="k") as p:
        with f.loop((p < whole_k).select(whole_n, 0), n, name="rest") as j:
            (out.pointer + (p * pitch + j)).store((x.pointer + (j * k + p)).load())
        if padding:
            (out.pointer + (p * pitch + n)).store(f.constant(out.pointer.element, 0).splat(padding))

"""Routines on a GPU. Running sums, sorts and searches share a line among threads.

For the others, a thread runs the CPU's code on a problem of its own.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from aotgrad.codegen.cuda import threads
from aotgrad.codegen.cuda.frame import Frame
from aotgrad.codegen.function import Function
from aotgrad.codegen.routines.order import in_full_precision, search, sorting_key
from aotgrad.codegen.routines.registry import Block, emit_problems
from aotgrad.codegen.target import Target
from aotgrad.codegen.values import F64, I64, Val
from aotgrad.ir import ops, sizes
from aotgrad.ir.grids.form import WARP
from aotgrad.ir.loops.form import PART, Problems, Strided
from aotgrad.ir.op import Routine
from aotgrad.ir.sizes import Shape, Size

_WIDEST_BLOCK = 512
# A thread is done with a shorter line before a block has met at its barriers.
_SHORTEST_SHARED_LINE = 16


def _running_sum(f: Function, width: int, out: Block, x: Block, *, reverse: bool) -> None:
    """A stretch of the line at a time. Within a warp, sums over ever larger halves are exchanged."""
    thread, (length,) = threads.thread_number(f).to(I64), x.shape
    nothing = f.constant(F64 if x.dtype.is_floating_point else x.pointer.element, -0.0)
    slots, carry = threads.shared_array(f, nothing.element, width // WARP), f.variable(nothing, "carry")
    with f.loop(0, length, width, "stretch") as start:
        at = (start + thread).at_most(length - 1)
        at, exists = length - 1 - at if reverse else at, start + thread < length
        prefix = total = exists.select(in_full_precision((x.pointer + at).load()), nothing)
        for distance in (1 << bit for bit in range(WARP.bit_length() - 1)):
            other = threads.exchanged(f, total, distance, threads.lanes_of_team(f, WARP))
            prefix, total = (thread & distance).ne(0).select(other + prefix, prefix), total + other
        with f.if_((thread & (WARP - 1)).eq(0)):
            (slots + thread / WARP).store(total)
        threads.wait_for_block(f)
        before = so_far = carry.get()
        for warp in range(width // WARP):
            so_far = so_far + (slots + warp).load()
            before = (thread >= (warp + 1) * WARP).select(so_far, before)
        carry.set(so_far)
        with f.if_(exists):
            (out.pointer + at).store((before + prefix).to(out.pointer.element))
        threads.wait_for_block(f)


def _argsort(f: Function, width: int, out: Block, x: Block, *, scratch: Block, descending: bool, **_: Any) -> None:
    """A bitonic network over (key, position) pairs. Every exchange puts the smaller first, so it needs no padding."""
    thread, (total,), pairs = threads.thread_number(f).to(I64), x.shape, scratch.pointer
    with f.loop(thread, total, width, "element") as at:
        (pairs + 2 * at).store(sorting_key((x.pointer + at).load(), descending))
        (pairs + (2 * at + 1)).store(at)
    threads.wait_for_block(f)
    run = f.variable(f.i64(1), "run")
    with f.while_(lambda: run.get() < total, "merge"):
        distance = f.variable(run.get(), "distance")
        with f.while_(lambda: distance.get() > 0, "pass"):
            bit = distance.get()
            flipped = bit.eq(run.get()).select(2 * bit - 1, bit)
            with f.loop(thread, (total + bit) >> 1, width, "exchange") as number:
                low = number + (number & -bit)
                with f.if_((low ^ flipped) < total):
                    places = pairs + 2 * low, pairs + 2 * (low ^ flipped)
                    a, b = (each.load(2) for each in places)
                    with f.if_((b.lane(0) < a.lane(0)) | (b.lane(0).eq(a.lane(0)) & (b.lane(1) < a.lane(1)))):
                        places[0].store(b)
                        places[1].store(a)
            threads.wait_for_block(f)
            distance.set(bit >> 1)
        run.set(2 * run.get())
    with f.loop(thread, out.shape[0], width, "rank") as rank:
        (out.pointer + rank).store((pairs + (2 * rank + 1)).load())


def _searchsorted(f: Function, width: int, out: Block, x: Block, values: Block, *, right: bool) -> None:
    with f.loop(threads.thread_number(f).to(I64), values.shape[0], width, "value") as at:
        (out.pointer + at).store(search(f, x, (values.pointer + at).load(), right))


_BY_A_BLOCK: Mapping[Routine, Callable[..., None]] = {
    ops.cumsum: _running_sum,
    ops.argsort: _argsort,
    ops.searchsorted: _searchsorted,
}


def _threads_per_problem(problems: Problems) -> int:
    length = sizes.estimate(sizes.product(problems.shapes[-1]))
    if problems.op not in _BY_A_BLOCK or length < _SHORTEST_SHARED_LINE:
        return 1
    return min(max(1 << (length - 1).bit_length() - 1, WARP), _WIDEST_BLOCK)


def blocks_and_threads(problems: Problems) -> tuple[Size, int]:
    width = _threads_per_problem(problems)
    return (problems.count, width) if width > 1 else (sizes.ceil_divide(problems.count, WARP), WARP)


def emit_routine(frame: Frame, target: Target, problems: Problems) -> None:
    f, width, number = frame.f, _threads_per_problem(problems), frame.block
    origins = {buffer: frame.pointers[buffer] + -start for buffer, start in frame.starts.items()}
    if width == 1:
        frame.symbols[PART] = number * WARP + threads.thread_number(f).to(I64)
        emit_problems(f, target, problems, origins, frame.size)
        return

    def block(window: Strided, shape: Shape) -> Block:
        start: Val = frame.size(window.offset) + number * frame.size(sizes.product(shape))
        return Block(origins[window.buffer] + start, tuple(map(frame.size, shape)), window.buffer.type.dtype)

    attrs = dict(problems.attrs)
    if problems.scratch is not None:
        attrs["scratch"] = block(Strided.whole(problems.scratch), problems.scratch.type.shape[1:])
    _BY_A_BLOCK[problems.op](f, width, *map(block, (problems.out, *problems.operands), problems.shapes), **attrs)

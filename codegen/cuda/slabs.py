"""How a product's operands get from memory to the threads that multiply them, a few steps of the depth at a time.

Operands are addressed run by run, so transposes and a convolution's windows are read where they lie.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from aotgrad.codegen.cuda import threads
from aotgrad.codegen.cuda.frame import Frame
from aotgrad.codegen.function import Pointer, Variable
from aotgrad.codegen.values import Val
from aotgrad.ir import sizes
from aotgrad.ir.grids.form import WIDEST_ACCESS, is_multiple
from aotgrad.ir.grids.products import Side, Tiling
from aotgrad.ir.loops.form import Strided
from aotgrad.ir.sizes import Shape

# A thread's patch comes in runs of at most this many, so that a warp reads shared memory without conflicts.
_RUN = 4


class Walk(NamedTuple):
    """Dimensions of memory that count as one."""

    extents: Shape
    strides: Shape

    def offset(self, frame: Frame, position: Val) -> Val:
        return frame.dot(frame.digits(position, self.extents), self.strides)


class Operand(NamedTuple):
    window: Strided
    side: Walk
    """Along the rows of the left operand, or the columns of the right one."""
    deep: Walk

    @property
    def lies_along_depth(self) -> bool:
        return self.deep.strides[-1] == 1

    def lanes(self, frame: Frame, most: int) -> int:
        """How many adjacent elements one load can take."""
        buffer, offset, strides = self.window
        along, across = (self.deep, self.side) if self.lies_along_depth else (self.side, self.deep)
        leading = strides[: len(strides) - len(along.strides) - len(across.strides)]
        steps = offset - frame.starts[buffer], along.extents[-1], *leading, *along.strides[:-1], *across.strides
        lanes = min(most, WIDEST_ACCESS // buffer.type.dtype.itemsize, _RUN)
        return lanes if along.strides[-1] == 1 and frame.is_aligned(buffer, steps, lanes) else 1


class _Share(NamedTuple):
    """One load of each slab."""

    line: Pointer
    step: Val
    slot: Val
    fetched: Variable


class Slabs:
    """Two in shared memory, for a tile's rows or columns from `first` on. One is filled as the other is used."""

    def __init__(
        self, frame: Frame, operand: Operand, batch: Sequence[Val], first: Val, side: Side, tiling: Tiling
    ) -> None:
        f, origin, depth = frame.f, frame.origin(operand.window, batch), tiling.depth
        self.frame, self.operand, self.side, self.run = frame, operand, side, min(side.patch, _RUN)
        self.pitch = side.length + _RUN  # spreads the stores of a transposing fetch over the banks
        self.size = depth * self.pitch
        self.shared = threads.shared_array(f, origin.element, 2 * self.size)
        self.is_ragged = not is_multiple(sizes.product(operand.deep.extents), depth)
        self.is_straight = is_multiple(operand.deep.extents[-1], depth)
        """Whether a slab stays within one line of the depth."""
        self.lanes = lanes = operand.lanes(frame, side.length * depth // tiling.threads)
        self.zero = f.constant(origin.element, 0).splat(lanes)
        last = frame.size(sizes.product(operand.side.extents) - (1 if operand.lies_along_depth else lanes))
        self.shares = []
        for start in range(0, side.length * depth, tiling.threads * lanes):
            number = threads.thread_number(f).to(frame.index) * lanes + start
            if operand.lies_along_depth:
                across, step = threads.divided(number, depth)
            else:
                step, across = threads.divided(number, side.length)
            # Past the edge, any row will do: its results are not stored.
            line = origin + operand.side.offset(frame, (first + across).at_most(last))
            self.shares.append(_Share(line, step, step * self.pitch + across, f.variable(self.zero, "next")))

    def fetch(self, start: Val, stop: Val) -> None:
        """Nothing here uses what is loaded, so the thread need not wait for it."""
        frame, deep = self.frame, self.operand.deep
        for line, step, _, fetched in self.shares:
            if self.is_straight:
                place = line + step * frame.size(deep.strides[-1]) + deep.offset(frame, start)
            else:
                last = stop - (self.lanes if self.operand.lies_along_depth else 1)
                place = line + deep.offset(frame, (start + step).at_most(last) if self.is_ragged else start + step)
            fetched.set(threads.load_aligned(place, self.lanes))

    def publish(self, which: Val, start: Val, stop: Val) -> None:
        for _, step, slot, fetched in self.shares:
            value = (start + step < stop).select(fetched.get(), self.zero) if self.is_ragged else fetched.get()
            place = self.shared + slot + which * self.size
            if self.operand.lies_along_depth:
                for lane in range(self.lanes):
                    (place + lane * self.pitch).store(value.lane(lane))
            else:
                threads.store_aligned(place, value)

    def starts(self, thread: Val) -> list[Val]:
        """Where in the tile each run of this thread's patch starts."""
        return [thread * self.run + start * self.side.threads for start in range(0, self.side.patch, self.run)]

    def runs(self, which: Val, thread: Val, step: int) -> list[Val]:
        first = self.shared + (which * self.size + thread * self.run)
        later = range(step * self.pitch, step * self.pitch + self.side.length, self.run * self.side.threads)
        return [threads.load_aligned(first + each, self.run) for each in later]

"""Lay out the workspace: keep lives short, write results over dying operands, and reuse the gaps."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from aotgrad.ir import sizes
from aotgrad.ir.loops.dependencies import Dependencies
from aotgrad.ir.loops.form import Buffer, Element, Kernel, Nest, Place, Statement, statements
from aotgrad.ir.loops.memory import users_of_temporaries
from aotgrad.ir.sizes import Size
from aotgrad.runtime.allocator import ALIGNMENT

# To free less than this, no kernel is moved and no operand is overwritten.
_LARGE_BYTES = 1 << 16


def _bytes(buffer: Buffer) -> int:
    return sizes.estimate(buffer.nbytes)


def _lives(kernels: Sequence[Kernel]) -> tuple[dict[int, list[Buffer]], dict[int, list[Buffer]]]:
    """For each kernel's position, the buffers that it is the first to touch, and the last."""
    born, dead = defaultdict(list), defaultdict(list)
    for buffer, positions in users_of_temporaries(kernels).items():
        born[positions[0]].append(buffer)
        dead[positions[-1]].append(buffer)
    return born, dead


def shorten_lives(kernels: Sequence[Kernel]) -> list[Kernel]:
    """Run a kernel that frees as much as it takes, such as the product for a weight's gradient, as soon as it can."""
    born, dead = _lives(kernels)
    ranks: list[int] = []
    earlier = Dependencies()
    for position, kernel in enumerate(kernels):
        rank = position
        freed = max((each for each in dead[position] if each not in born[position]), key=_bytes, default=None)
        may_move = not kernel.can_fail and all(each.place is not Place.INPUT for each in kernel.targets)
        if freed and may_move and _bytes(freed) >= max(sum(map(_bytes, born[position])), _LARGE_BYTES):
            rank = max(earlier.last_conflict(kernel), earlier.last_touch([freed]))
        ranks.append(rank)
        earlier.add(kernel, rank)
    return [kernels[position] for position in sorted(range(len(kernels)), key=ranks.__getitem__)]


def plan_workspace(kernels: Sequence[Kernel], *, overwrites: bool = True) -> Size:
    """Give each workspace buffer an offset. Return the bytes needed. `overwrites` lets results lie over operands."""

    def slot(buffer: Buffer) -> Size:
        return sizes.ceil_divide(buffer.nbytes, ALIGNMENT) * ALIGNMENT

    born, dead = _lives(kernels)
    heap = _Heap()
    for position, kernel in enumerate(kernels):
        dying = dead[position]
        for buffer in born[position]:
            operands = [each for each in dying if overwrites and each not in born[position]]
            donor = next(_donors(kernel, buffer, operands), None)
            if donor:
                dying.remove(donor)
            buffer.offset = donor.offset if donor else heap.take(slot(buffer))
        for buffer in dying:
            heap.release(buffer.offset, slot(buffer))
    return heap.top


def _donors(kernel: Kernel, result: Buffer, dying: list[Buffer]) -> Iterator[Buffer]:
    """The operands that `result` may lie over, since each element is last read just before its place is written."""
    if not isinstance(kernel, Nest) or _bytes(result) < _LARGE_BYTES:
        return
    members = statements(kernel.body)
    writer, *other_writers = (each for each in members if each.target.buffer is result)
    if other_writers or writer.reduction or writer.is_serial:
        return
    # A result that has shrunk to a row is written again on each turn of an outer loop, which reads the operand again.
    if not {axis.variable for axis in writer.axes if axis.extent != 1} <= sizes.symbols(writer.target.address):
        return
    earlier = members[: members.index(writer) + 1]

    def is_in_step(statement: Statement, element: Element) -> bool:
        return statement in earlier and statement.axes == writer.axes and element.address == writer.target.address

    for buffer in dying:
        is_alike = buffer.nbytes == result.nbytes and buffer.type.dtype is result.type.dtype
        accesses = ((each, e) for each in members for e in (*each.reads, each.target) if e.buffer is buffer)
        if is_alike and all(is_in_step(*each) for each in accesses):
            yield buffer


class _Heap:
    """Best fit, with neighbouring gaps joined."""

    def __init__(self) -> None:
        self.top: Size = 0
        self._starts_by_size: dict[Size, dict[Size, None]] = defaultdict(dict)
        self._ends: dict[Size, Size] = {}
        self._starts: dict[Size, Size] = {}

    def take(self, needed: Size) -> Size:
        gaps = self._starts_by_size
        fitting = [needed] if needed in gaps else [size for size in gaps if sizes.surely_at_most(needed, size)]
        if fitting:
            # The latest to be freed is likeliest to be in cache.
            start = next(reversed(gaps[min(fitting, key=sizes.estimate)]))
            self.release(start + needed, self._close(start) - start - needed)
            return start
        start = self._starts.get(self.top, self.top)
        if start == self.top or not sizes.surely_at_most(self.top, start + needed):
            start = self.top
        else:
            self._close(start)
        self.top = start + needed
        return start

    def release(self, start: Size, size: Size) -> None:
        if size == 0:
            return
        end = start + size
        if start in self._starts:
            start = self._starts[start]
            self._close(start)
        if end in self._ends:
            end = self._close(end)
        self._ends[start], self._starts[end] = end, start
        self._starts_by_size[end - start][start] = None

    def _close(self, start: Size) -> Size:
        """Forget the gap at `start`. Return its end."""
        end = self._ends.pop(start)
        del self._starts[end], self._starts_by_size[end - start][start]
        if not self._starts_by_size[end - start]:
            del self._starts_by_size[end - start]
        return end

"""How far up a kernel may move, in a list that is built from the front."""

from __future__ import annotations

from collections.abc import Iterable

from aotgrad.ir.loops.form import Buffer, Kernel

NOWHERE = -1


class Dependencies:
    """Where the kernels so far have been put. Several may share a place."""

    def __init__(self) -> None:
        self._written: dict[Buffer, int] = {}
        self._touched: dict[Buffer, int] = {}
        self.last_check = NOWHERE

    def add(self, kernel: Kernel, place: int) -> None:
        self._written.update(dict.fromkeys(kernel.targets, place))
        self._touched.update({each: max(self.last_touch([each]), place) for each in kernel.buffers})
        if kernel.can_fail:
            self.last_check = place

    def last_write(self, buffers: Iterable[Buffer]) -> int:
        return max((self._written.get(each, NOWHERE) for each in buffers), default=NOWHERE)

    def last_touch(self, buffers: Iterable[Buffer]) -> int:
        return max((self._touched.get(each, NOWHERE) for each in buffers), default=NOWHERE)

    def last_conflict(self, kernel: Kernel) -> int:
        """The latest place that writes what `kernel` uses, or uses what it writes."""
        return max(self.last_write(kernel.buffers), self.last_touch(kernel.targets))

"""A kernel's view of its parameters: its buffers, its sizes, and the integers that it counts in."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import llvmlite.ir as ll

from aotgrad.codegen.cuda.threads import divided
from aotgrad.codegen.function import Function, Pointer
from aotgrad.codegen.indices import emit_size
from aotgrad.codegen.values import I32, I64, Val
from aotgrad.ir import sizes
from aotgrad.ir.grids.epilogues import FusedProduct
from aotgrad.ir.grids.form import is_multiple
from aotgrad.ir.loops.form import Buffer, Kernel, Nest, Problems, Product, Strided, statements
from aotgrad.ir.sizes import Atom, Shape, Size

# Leaves room for the threads that overshoot the last element.
_LARGEST_SHORT_INDEX = 1 << 30


@dataclass
class Frame:
    f: Function
    index: ll.Type
    pointers: Mapping[Buffer, Pointer]
    starts: Mapping[Buffer, int]
    """The element that each pointer is at."""
    aligned: Collection[Buffer]
    """Those whose pointers suit the widest access."""
    symbols: dict[Atom, Val]
    block: Val
    """Its number among those that have these buffers."""

    def size(self, size: Size) -> Val:
        return emit_size(self.f, size, lambda atom: self.symbols[atom].to(self.index), element=self.index)

    def dot(self, positions: Sequence[Val], strides: Shape) -> Val:
        return sum((at * self.size(stride) for at, stride in zip(positions, strides, strict=False)), self.size(0))

    def origin(self, window: Strided, leading: Sequence[Val] = ()) -> Pointer:
        """Where `window` starts, at these positions in its first dimensions."""
        start = self.size(window.offset - self.starts[window.buffer])
        return self.pointers[window.buffer] + (start + self.dot(leading, window.strides))

    def is_aligned(self, buffer: Buffer, offsets: Iterable[Size], lanes: int) -> bool:
        """Whether every sum of multiples of `offsets`, counted from the pointer, starts a vector."""
        return buffer in self.aligned and all(is_multiple(each, lanes) for each in offsets)

    def digits(self, flat: Val, extents: Sequence[Size]) -> list[Val]:
        """The row-major position `flat` as one position for each extent."""
        result: list[Val] = []
        for extent in reversed(extents[1:]):
            flat, digit = divided(flat, self.size(extent))
            result.insert(0, digit)
        return [flat, *result] if extents else []


def index_type(kernel: Kernel) -> ll.Type:
    """A GPU's integers have 32 bits, so longer ones are used only where they may be needed."""
    if isinstance(kernel, Problems):
        return I64
    limits = (limit for size in _magnitudes(kernel) for limit in sizes.bounds(size))
    return I32 if all(abs(limit) < _LARGEST_SHORT_INDEX for limit in limits) else I64


def _magnitudes(kernel: Kernel) -> Iterator[Size]:
    yield from (buffer.span for buffer in kernel.starts)
    yield from kernel.starts.values()
    if isinstance(kernel, Product):
        yield from (kernel.m, kernel.n, kernel.k)
    nest = kernel.epilogue if isinstance(kernel, FusedProduct) else kernel
    for statement in statements(nest.body) if isinstance(nest, Nest) else ():
        yield statement.points
        for element in (statement.target, *statement.reads):
            yield from (operand for atom in sizes.atoms(element.address) for operand in atom.operands)

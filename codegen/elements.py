"""The expressions, loads and stores at one point of a loop nest, or at a vector of points."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from aotgrad.codegen.function import Function, Pointer
from aotgrad.codegen.indices import emit_size
from aotgrad.codegen.pointwise import cast, emit_pointwise
from aotgrad.codegen.target import Target
from aotgrad.codegen.values import I32, IN_MEMORY, IN_REGISTER, Val, lane_numbers
from aotgrad.ir import ops, sizes
from aotgrad.ir.loops.form import (
    SHUFFLED_STRIDE,
    Apply,
    Buffer,
    Element,
    Expr,
    IndexValue,
    Indirect,
    Loop,
    Number,
    Place,
    Statement,
)
from aotgrad.ir.sizes import Atom, Shape, Size, Symbol
from aotgrad.runtime import dtypes
from aotgrad.runtime.allocator import CACHE_LINE


class ElementEmitter:
    def __init__(
        self, f: Function, target: Target, pointers: Mapping[Buffer, Pointer], symbols: dict[Atom, Val]
    ) -> None:
        self.f = f
        self.target = target
        self.pointers = pointers
        self.symbols = symbols
        self.known: ChainMap[Expr, Val] = ChainMap()
        self.registers: dict[tuple[Buffer, Shape], Val] = {}
        self.tiles: dict[tuple[Loop | None, Element], tuple[Pointer, Size]] = {}
        """The base and address of each element that a loop reads from a transposed copy."""
        self.current: Loop | None = None
        self.vectorized: Symbol | None = None
        self.lanes = 1
        self.mask: Val | None = None
        """The lanes that exist, if not all do."""
        self.inlines = False
        """Whether the code being emitted runs often enough to deserve its own copy of functions such as exp."""

    @contextmanager
    def at(self, loop: Loop, position: Val, lanes: int) -> Iterator[None]:
        """Within, expressions have their values at `lanes` iterations of `loop`, from `position` on."""
        self.symbols[loop.variable], self.current = position, loop
        self.vectorized, self.lanes = loop.variable if lanes > 1 else None, lanes
        with self.scope():
            yield
        self.current, self.vectorized, self.lanes = None, None, 1

    @contextmanager
    def scope(self) -> Iterator[None]:
        """What is computed within is forgotten afterwards."""
        self.known = self.known.new_child()
        yield
        self.known = self.known.parents

    # Memory

    def place_of(self, element: Element) -> tuple[Pointer, Size]:
        return self.tiles.get((self.current, element)) or (self.pointers[element.buffer], element.address)

    def locate(self, element: Element) -> tuple[Pointer, int]:
        """Where the element is for each lane, and how many distinct lanes that makes."""
        base, address = self.place_of(element)
        slope = sizes.coefficient(address, self.vectorized) if self.vectorized else 0
        if slope is None:
            offsets = self.size(address, by_lane=True)  # one, if it comes from data that is broadcast
            return base + offsets, offsets.lanes
        first = base + self.size(address)
        if slope in (0, 1):
            return first, self.lanes if slope else 1
        return first + lane_numbers(self.f.builder, self.lanes) * self.size(slope), self.lanes

    def load(self, element: Element) -> Val:
        if element.buffer.place is Place.REGISTER:
            return self.registers[element.buffer, element.index]
        base, address = self.place_of(element)
        slope = sizes.coefficient(address, self.vectorized) if self.vectorized else 0
        if isinstance(slope, int) and 1 < slope <= SHUFFLED_STRIDE and self.mask is None:
            span = (base + self.size(address)).load((self.lanes - 1) * slope + 1)
            return span.shuffle(range(0, span.lanes, slope)).to(IN_REGISTER[element.dtype])
        if slope == -1 and self.mask is None:
            span = (base + self.size(address - (self.lanes - 1))).load(self.lanes)
            return span.shuffle(range(self.lanes)[::-1]).to(IN_REGISTER[element.dtype])
        pointer, lanes = self.locate(element)
        loaded = pointer.load(lanes) if self.mask is None or lanes == 1 else pointer.load_where(self.mask)
        return loaded.to(IN_REGISTER[element.dtype])

    def store(self, element: Element, value: Val) -> None:
        if element.buffer.place is Place.REGISTER:
            self.registers[element.buffer, element.index] = value
            return
        pointer, lanes = self.locate(element)
        stored = value.to(IN_MEMORY[element.dtype]).splat(lanes)
        if self.mask is None or lanes == 1:
            pointer.store(stored)
        else:
            pointer.store_where(self.mask, stored)

    def prefetch(self, element: Element, lanes: int) -> None:
        first = self.pointers[element.buffer] + self.size(element.address)
        for lane in range(0, lanes, CACHE_LINE // element.dtype.itemsize):
            (first + lane).prefetch()

    # Expressions

    def size(self, size: Size, *, by_lane: bool = False) -> Val:
        """The value at the first lane, or at each."""

        def value_of(atom: Atom) -> Val:
            if isinstance(atom, Indirect):
                return self.value(atom.expr)
            if by_lane and atom == self.vectorized:
                return self.symbols[atom] + lane_numbers(self.f.builder, self.lanes)
            return self.symbols[atom]

        return emit_size(self.f, size, value_of)

    def value(self, expr: Expr) -> Val:
        if expr not in self.known:
            self.known[expr] = self.compute(expr)
        return self.known[expr]

    def compute(self, expr: Expr) -> Val:
        if isinstance(expr, Number):
            return self.f.constant(IN_REGISTER[expr.dtype], expr.value)
        if isinstance(expr, IndexValue):
            return self.size(expr.size, by_lane=True)
        if isinstance(expr, Element):
            return self.load(expr)
        assert isinstance(expr, Apply)
        operands = [self.value(each) for each in expr.operands]
        if expr.op is ops.cast:
            return cast(operands[0], expr.dtype)
        if expr.dtype is dtypes.bool and all(map(_is_short_position, expr.operands)):
            operands = [each.to(I32) for each in operands]  # twice as many fit a vector
        return emit_pointwise(self.f, expr.op, operands, inline=self.inlines, has_ldexp=self.target.has_ldexp)

    # Totals

    def combine(self, statement: Statement, total: Val, value: Val) -> Val:
        assert statement.reduction
        return emit_pointwise(self.f, statement.reduction.combine, (total, value.to(total.element)))

    def over_lanes(self, statement: Statement, total: Val) -> Val:
        while total.lanes > 1:
            half = total.lanes // 2
            total = self.combine(statement, total.shuffle(range(half)), total.shuffle(range(half, 2 * half)))
        return total


def _is_short_position(expr: Expr) -> bool:
    return isinstance(expr, IndexValue) and max(map(abs, sizes.bounds(expr.size))) < 2**31

"""Writing an LLVM function as structured code. Only this file touches basic blocks."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import llvmlite.ir as ll

from aotgrad.codegen.values import (
    I1,
    I8,
    I32,
    I64,
    PTR,
    VOID,
    Operand,
    Val,
    bits_of,
    declare,
    number,
    vector_of,
)


class Pointer(NamedTuple):
    """An address, and the type of the elements there. Adding to it counts elements."""

    address: Val
    element: ll.Type

    def __add__(self, offset: Val | int) -> Pointer:  # type: ignore[override]
        if isinstance(offset, int) and offset == 0:
            return self
        index = I64(offset) if isinstance(offset, int) else offset.ll
        moved = self.address.builder.gep(self.address.ll, [index], source_etype=self.element)
        if isinstance(offset, Val):
            moved.type = vector_of(PTR, offset.lanes)  # llvmlite does not know of vectors of pointers
        return Pointer(self.address.new(moved), self.element)

    @property
    def _alignment(self) -> int:
        return bits_of(self.element) // 8

    def load(self, lanes: int = 1) -> Val:
        """Adjacent elements, or one from each of a vector of addresses."""
        kind = vector_of(self.element, lanes)
        if self.address.lanes > 1:
            return self._masked("gather", kind, [self.address.ll], [ll.Constant(kind, ll.Undefined)])
        return self.address.new(self.address.builder.load(self.address.ll, typ=kind, align=self._alignment))

    def store(self, value: Operand) -> None:
        stored = value if isinstance(value, Val) else number(self.address.builder, self.element, value)
        if self.address.lanes > 1:
            self._masked("scatter", VOID, [stored.ll, self.address.ll], [])
        elif stored.lanes == 3 and stored.bits == 8:  # LLVM 22 can abort on storing three bytes at once for AArch64
            self.store(stored.shuffle([0, 1]))
            (self + 2).store(stored.lane(2))
        else:
            self.address.builder.store(stored.ll, self.address.ll, align=self._alignment)

    def load_where(self, mask: Val) -> Val:
        """Like `load`, but lanes outside `mask` touch no memory, and are zero."""
        kind, name = vector_of(self.element, mask.lanes), "gather" if self.address.lanes > 1 else "load"
        return self._masked(name, kind, [self.address.ll], [ll.Constant(kind, None)], mask)

    def store_where(self, mask: Val, value: Val) -> None:
        self._masked("scatter" if self.address.lanes > 1 else "store", VOID, [value.ll, self.address.ll], [], mask)

    def _masked(
        self, name: str, result: ll.Type, before: list[ll.Value], after: list[ll.Value], mask: Val | None = None
    ) -> Val:
        builder, lanes = self.address.builder, self.address.lanes
        mask = number(builder, I1, 1).splat(lanes) if mask is None else mask
        operands = [*before, I32(self._alignment), mask.ll, *after]
        addresses = f"v{lanes}p0" if lanes > 1 else "p0"
        full_name = f"llvm.masked.{name}.v{mask.lanes}{self.element.intrinsic_name}.{addresses}"
        call = builder.call(declare(builder.module, full_name, result, [each.type for each in operands]), operands)
        call.type = result  # the declaration may have been made for another tag
        return self.address.new(call)

    def prefetch(self, level: int = 2) -> None:
        """Ask for the line here, into that level of the cache. Any address will do."""
        builder = self.address.builder
        reading, locality, data = I32(0), I32(4 - level), I32(1)
        callee = declare(builder.module, "llvm.prefetch.p0", VOID, [PTR, I32, I32, I32])
        builder.call(callee, [self.address.ll, reading, locality, data])

    def atomic(self, operation: str, value: Val | int) -> Val:
        """A sequentially consistent `add`, `sub` or `xchg`. Returns the old value."""
        operand = value.ll if isinstance(value, Val) else self.element(value)
        return self.address.new(self.address.builder.atomic_rmw(operation, self.address.ll, operand, "seq_cst"))

    def atomic_load(self) -> Val:
        return self.address.new(self.address.builder.load_atomic(self.address.ll, "seq_cst", 8, typ=self.element))

    def of(self, element: ll.Type) -> Pointer:
        return Pointer(self.address, element)


class Variable:
    """A mutable local. LLVM turns it into registers and phis."""

    def __init__(self, function: Function, initial: Val, name: str) -> None:
        self._builder, self._type = function.builder, initial.ll.type
        self._slot = function.stack(self._type, 1, name).address.ll
        self.set(initial)

    def get(self) -> Val:
        return Val(self._builder, self._builder.load(self._slot, typ=self._type))

    def set(self, value: Val) -> None:
        self._builder.store(value.ll, self._slot)


class Function:
    """A function under construction. `linkage` is "internal" or "exported"."""

    def __init__(
        self, module: ll.Module, name: str, result: ll.Type, linkage: str = "internal", /, **parameters: ll.Type
    ) -> None:
        self.module = module
        self.ll = ll.Function(module, ll.FunctionType(result, list(parameters.values())), name)
        self.ll.linkage = {"internal": "internal", "exported": ""}[linkage]
        self.ll.attributes.add("nounwind")
        self._allocas = ll.IRBuilder(self.ll.append_basic_block("entry"))
        self.builder = ll.IRBuilder(self.ll.append_basic_block("start"))
        self._allocas.position_before(self._allocas.branch(self.builder.block))
        for argument, parameter in zip(self.ll.args, parameters, strict=True):
            argument.name = parameter
        self.parameters = [Val(self.builder, argument) for argument in self.ll.args]

    @property
    def address(self) -> Val:
        return self.address_of(self.ll)

    def address_of(self, symbol: ll.GlobalValue) -> Val:
        return Val(self.builder, ll.FormattedConstant(PTR, symbol.get_reference()))

    def i64(self, value: Val | int) -> Val:
        return value if isinstance(value, Val) else number(self.builder, I64, value)

    def constant(self, element: ll.Type, value: float) -> Val:
        return number(self.builder, element, value)

    @property
    def null(self) -> Val:
        return Val(self.builder, ll.Constant(PTR, None))

    def data(self, content: bytes) -> Val:
        """The address of read-only bytes."""
        return self.address_of(_read_only(self.module, content))

    def stack(self, element: ll.Type, count: Val | int, name: str, align: int | None = None) -> Pointer:
        if isinstance(count, Val):
            slot = self.builder.alloca(element, count.ll, name)
        else:
            slot = self._allocas.alloca(element if count == 1 else ll.ArrayType(element, count), name=name)
        slot.type, slot.align = PTR, align
        return Pointer(Val(self.builder, slot), element)

    def variable(self, initial: Val, name: str) -> Variable:
        return Variable(self, initial, name)

    # Calls

    def call(self, callee: Function | str, *arguments: Val | int, result: ll.Type = VOID) -> Val:
        """Call one of ours, or an external symbol with this `result` type. A Python int is an i64."""
        operands = [self.i64(each).ll for each in arguments]
        if isinstance(callee, Function):
            return Val(self.builder, self.builder.call(callee.ll, operands))
        declared = declare(self.module, callee, result, [each.type for each in operands])
        return Val(self.builder, self.builder.call(declared, operands))

    def call_address(self, address: Val, *arguments: Val | int, result: ll.Type) -> Val:
        operands = [self.i64(each).ll for each in arguments]
        # llvmlite reads the signature off the callee, and opaque pointers have none.
        callee = ll.FormattedConstant(PTR, address.ll.get_reference())
        callee.function_type = ll.FunctionType(result, [each.type for each in operands])
        return Val(self.builder, self.builder.call(callee, operands))

    def return_(self, value: Operand | None = None) -> None:
        if value is None:
            self.builder.ret_void()
        else:
            self.builder.ret(value.ll if isinstance(value, Val) else self.ll.function_type.return_type(value))

    # Control flow

    @contextmanager
    def while_(self, condition: Callable[[], Val], name: str = "while") -> Iterator[None]:
        test, body, end = (self.ll.append_basic_block(f"{name}{part}") for part in (".test", "", ".end"))
        self.builder.branch(test)
        self.builder.position_at_end(test)
        self.builder.cbranch(condition().ll, body, end)
        self.builder.position_at_end(body)
        yield
        self.builder.branch(test)
        self.builder.position_at_end(end)

    @contextmanager
    def loop(self, start: Val | int, stop: Val | int, step: Val | int = 1, name: str = "loop") -> Iterator[Val]:
        counter = self.variable(self.i64(start), name)
        with self.while_(lambda: counter.get() < stop, name):
            position = counter.get()
            yield position
            counter.set(position + step)

    @contextmanager
    def if_(self, condition: Val, *, likely: bool | None = None) -> Iterator[None]:
        with self.builder.if_then(condition.ll, likely):
            yield


def _read_only(module: ll.Module, content: bytes) -> ll.GlobalVariable:
    kind = ll.ArrayType(I8, len(content))
    variable = ll.GlobalVariable(module, kind, module.get_unique_name("data"))
    variable.initializer = ll.Constant(kind, bytearray(content))
    variable.global_constant, variable.align = True, 64
    variable.linkage = "private"
    return variable

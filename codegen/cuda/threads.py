"""What a GPU thread has that a CPU's lacks: its numbers, barriers, shuffles, shared memory and wide accesses."""

from __future__ import annotations

from collections.abc import Sequence

import llvmlite.ir as ll

from aotgrad.codegen.function import Function, Pointer
from aotgrad.codegen.values import I32, I64, PTR, Val, bits_of, vector_of
from aotgrad.ir.grids.form import WARP, WIDEST_ACCESS

_SHARED_SPACE = 3


def thread_number(f: Function) -> Val:
    return f.call("llvm.nvvm.read.ptx.sreg.tid.x", result=I32)


def block_number(f: Function) -> Val:
    return f.call("llvm.nvvm.read.ptx.sreg.ctaid.x", result=I32)


def divided(dividend: Val, divisor: Val | int) -> tuple[Val, Val]:
    """The quotient and the remainder of numbers that are not negative."""
    quotient = dividend.new(dividend.builder.udiv(dividend.ll, dividend.like(divisor).ll))
    return quotient, dividend - quotient * divisor


def picked(number: Val, values: Sequence[Val]) -> Val:
    """Registers cannot be indexed."""
    result = values[0]
    for position, value in enumerate(values[1:], start=1):
        result = number.eq(position).select(value, result)
    return result


def wait_for_block(f: Function) -> None:
    """For those of its threads that have not returned. Afterwards each sees what the others wrote."""
    f.call("llvm.nvvm.barrier.cta.sync.all", f.constant(I32, 0))


def lanes_of_team(f: Function, members: int) -> Val:
    """The mask of those in this warp who are in this thread's team."""
    if members >= WARP:
        return f.constant(I32, -1)
    return f.constant(I32, (1 << members) - 1) << (thread_number(f) & (WARP - members))


def wait_for_lanes(f: Function, mask: Val) -> None:
    f.call("llvm.nvvm.bar.warp.sync", mask)


def exchanged(f: Function, value: Val, distance: int, mask: Val) -> Val:
    """The `value` of the lane whose number differs from this one's in the bit `distance`."""

    def word(bits: Val) -> Val:
        operands = mask, bits.to(I32), f.constant(I32, distance), f.constant(I32, WARP - 1)
        return f.call("llvm.nvvm.shfl.sync.bfly.i32", *operands, result=I32)

    if value.is_float:
        return exchanged(f, value.reinterpret(), distance, mask).reinterpret()
    if value.bits <= 32:
        return word(value).to(value.element)
    return (word(value >> 32).to(I64) << 32) | (word(value).to(I64) & 0xFFFFFFFF)


def shared_array(f: Function, element: ll.Type, count: int) -> Pointer:
    """Uninitialised, and one for each block."""
    kind = ll.ArrayType(element, count)
    variable = ll.GlobalVariable(f.module, kind, f"shared{len(f.module.globals)}", _SHARED_SPACE)
    variable.linkage, variable.align, variable.initializer = "internal", WIDEST_ACCESS, ll.Constant(kind, ll.Undefined)
    text = f"addrspacecast (ptr addrspace({_SHARED_SPACE}) {variable.get_reference()} to ptr)"
    return Pointer(Val(f.builder, ll.FormattedConstant(PTR, text)), element)


def _alignment(pointer: Pointer, lanes: int) -> int:
    return min(lanes * bits_of(pointer.element) // 8, WIDEST_ACCESS)


def load_aligned(pointer: Pointer, lanes: int) -> Val:
    address, kind = pointer.address, vector_of(pointer.element, lanes)
    return address.new(address.builder.load(address.ll, typ=kind, align=_alignment(pointer, lanes)))


def store_aligned(pointer: Pointer, value: Val) -> None:
    value.builder.store(value.ll, pointer.address.ll, align=_alignment(pointer, value.lanes))

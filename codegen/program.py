"""A plan as one native function: `int32 program(void **arguments, int64 *context)`.

It returns 0, or one more than the number of the check that failed. The JIT and `aotgrad build`
both use exactly this code.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from enum import IntEnum
from functools import partial

import llvmlite.ir as ll

from aotgrad.codegen import gemm, pool
from aotgrad.codegen.control import emit_control, pass_on
from aotgrad.codegen.function import Function, Pointer
from aotgrad.codegen.indices import emit_size
from aotgrad.codegen.nests import NestEmitter
from aotgrad.codegen.routines.registry import emit_problems
from aotgrad.codegen.target import Optimized, Target, host
from aotgrad.codegen.values import I8, I32, I64, IN_MEMORY, PTR, Val
from aotgrad.ir import sizes
from aotgrad.ir.loops.form import (
    PART,
    Buffer,
    Call,
    Caller,
    Kernel,
    Nest,
    Place,
    Plan,
    Problems,
    Product,
    Strided,
)
from aotgrad.ir.loops.printer import fingerprint
from aotgrad.ir.sizes import Atom, Size, Symbol
from aotgrad.runtime import dtypes
from aotgrad.runtime.allocator import ALIGNMENT

# LLVM's time grows faster than a function's size, so a long program launches its kernels in stretches.
_STEPS_PER_FUNCTION = 64

Kernels = dict[Hashable, Function]


class Context(IntEnum):
    """The 8-byte words of a program's context."""

    POOL = 0
    WORKSPACE = 1
    """The plan's temporaries, and then each thread's scratch space."""
    FAULT_VALUE = 2
    THREADS = 3
    """Read only by code for any number of cores."""
    SIZES = 4
    """The value of each symbol, from here on."""


@dataclass
class Program:
    plan: Plan
    target: Target
    symbols: Sequence[Symbol] = ()
    around_kernel: Callable[[Function, Kernel], AbstractContextManager[object]] = lambda f, kernel: nullcontext()
    """Emits code before and after each kernel's launch."""

    @property
    def product_dtypes(self) -> list[dtypes.dtype]:
        products = (each for each in self.plan.all_kernels() if isinstance(each, Product))
        used = {each.out.buffer.type.dtype for each in products if gemm.needs_routine(each, self.target)}
        return [dtype for dtype in dtypes.ALL if dtype in used]

    @property
    def scratch_bytes_per_thread(self) -> int:
        return gemm.SCRATCH_BYTES if self.product_dtypes else 0

    @property
    def is_parallel(self) -> bool:
        return any(_is_split(kernel, self.target) for kernel in self.plan.all_kernels())

    def define(self, module: ll.Module, name: str, linkage: str, kernels: Kernels | None = None) -> Function:
        """Programs of one module that are given the same `kernels` share the equal ones."""
        emitter = _Emitter(self, module, name, {} if kernels is None else kernels)
        f = Function(module, name, I32, linkage, arguments=PTR, context=PTR)
        arguments, context = f.parameters
        workspace = (Pointer(context, I64) + Context.WORKSPACE).of(PTR).load()
        scratch = Pointer(workspace, I8) + emitter.sizes(f, context)(self.plan.workspace_bytes)
        f.return_(f.call(emitter.plan(self.plan), arguments, context, workspace, scratch.address))
        return f


def _is_split(kernel: Kernel, target: Target) -> bool:
    if isinstance(kernel, Product):
        return gemm.is_split(kernel, target)
    return isinstance(kernel, Nest | Problems) and kernel.parts != 1


class _Emitter:
    """Writes a program's plans and kernels. Equal kernels share their code."""

    def __init__(self, program: Program, module: ll.Module, name: str, kernels: Kernels) -> None:
        self.module, self.name, self.target, self.symbols = module, name, program.target, program.symbols
        self._kernels, self._around_kernel = kernels, program.around_kernel

    def _symbol_values(self, context: Val) -> dict[Atom, Val]:
        first = Pointer(context, I64) + Context.SIZES
        return {symbol: (first + position).load() for position, symbol in enumerate(self.symbols)}

    def sizes(self, f: Function, context: Val) -> Callable[[Size], Val]:
        return partial(emit_size, f, value_of=self._symbol_values(context).__getitem__)

    def _launcher(self) -> Function:
        name = self.module.get_unique_name(f"{self.name}.launch")
        return Function(self.module, name, I32, arguments=PTR, context=PTR, workspace=PTR, scratch=PTR)

    def plan(self, plan: Plan) -> Function:
        positions = {buffer: position for position, buffer in enumerate(plan.arguments)}
        starts = range(0, len(plan.kernels), _STEPS_PER_FUNCTION)
        stretches = [self._launch(plan.kernels[first : first + _STEPS_PER_FUNCTION], positions) for first in starts]
        if len(stretches) == 1:
            return stretches[0]
        f = self._launcher()
        for stretch in stretches:
            pass_on(f, f.call(stretch, *f.parameters))
        f.return_(0)
        return f

    def _launch(self, kernels: Sequence[Kernel], positions: Mapping[Buffer, int]) -> Function:
        f = self._launcher()
        arguments, context, workspace, scratch = f.parameters
        symbols = self._symbol_values(context)
        size = partial(emit_size, f, value_of=symbols.__getitem__, emitted={})

        def address(buffer: Buffer, start: Size = 0, *_: object) -> Val:
            skipped = start * buffer.type.dtype.itemsize
            if buffer.place is Place.WORKSPACE:
                return (Pointer(workspace, I8) + size(buffer.offset + skipped)).address
            return (Pointer((Pointer(arguments, PTR) + positions[buffer]).load(), I8) + size(skipped)).address

        def is_true(flag: Strided) -> Val:
            return Pointer(address(*flag), I8).load().ne(0)

        def make(call: Call) -> None:
            given = f.stack(PTR, len(call.arguments) + 1, "arguments")
            for position, argument in enumerate(call.arguments):
                (given + position).store(address(*argument))
            status = f.call(self.plan(call.plan), given.address, context, address(call.workspace), scratch)
            pass_on(f, status, call.first_fault)

        # Each kernel reads its context, its scratch space and its buffers from this table.
        table = f.stack(PTR, 2 + max(len(kernel.starts) for kernel in kernels), "table")
        table.store(context)
        (table + 1).store(scratch)

        def run(kernel: Kernel) -> None:
            code, words = self._kernel(kernel), Pointer(context, I64)
            for position, (buffer, start) in enumerate(kernel.starts.items(), start=2):
                (table + position).store(address(buffer, start))
            if _is_split(kernel, self.target):
                if isinstance(kernel, Product):
                    parts = gemm.emit_part_count(f, self.target, kernel, size, (words + Context.THREADS).load())
                else:
                    assert isinstance(kernel, Nest | Problems)
                    parts = size(kernel.parts)
                f.call(pool.RUN, (words + Context.POOL).of(PTR).load(), code.address, table.address, parts)
                return
            status = f.call(code, table.address, 0, 0)
            if isinstance(kernel, Nest) and kernel.requirement:
                pass_on(f, status, kernel.requirement.number)

        for kernel in kernels:
            with self._around_kernel(f, kernel):
                if isinstance(kernel, Caller):
                    emit_control(f, kernel, symbols, size, is_true, make)
                else:
                    run(kernel)
        f.return_(0)
        return f

    def _kernel(self, kernel: Kernel) -> Function:
        key = fingerprint(kernel), tuple(self.symbols)
        if key not in self._kernels:
            self._kernels[key] = self._define_kernel(f"{self.name}.kernel{len(self._kernels)}", kernel)
        return self._kernels[key]

    def _define_kernel(self, name: str, kernel: Kernel) -> Function:
        f = Function(self.module, name, I32, table=PTR, part=I64, worker=I64)
        f.ll.attributes.add("noinline")
        table, (part, worker) = Pointer(f.parameters[0], PTR), f.parameters[1:]
        context = Pointer(table.load(), I64)
        symbols = {PART: part, **self._symbol_values(context.address)}
        pointers = {
            buffer: Pointer((table + position).load(), IN_MEMORY[buffer.type.dtype]) + -start
            for position, (buffer, start) in enumerate(kernel.starts.items(), start=2)
        }
        for buffer in kernel.buffers:
            if buffer.place is Place.STACK:
                pointers[buffer] = f.stack(
                    IN_MEMORY[buffer.type.dtype], sizes.concrete(buffer.span), buffer.name, ALIGNMENT
                )
        size = partial(emit_size, f, value_of=symbols.__getitem__)
        if isinstance(kernel, Problems):
            emit_problems(f, self.target, kernel, pointers, size)
        elif isinstance(kernel, Product):
            threads = (context + Context.THREADS).load()
            gemm.emit_product(f, self.target, kernel, pointers, size, (table + 1).load(), worker, threads)
        else:
            assert isinstance(kernel, Nest)
            NestEmitter(f, self.target, pointers, symbols, context + Context.FAULT_VALUE).body(kernel.body)
        f.return_(0)
        return f


def define_products(module: ll.Module, programs: Sequence[Program], linkage: str) -> None:
    """The matrix product routines that `programs` call."""
    for dtype in dict.fromkeys(dtype for program in programs for dtype in program.product_dtypes):
        gemm.define_gemm(module, programs[0].target, dtype, linkage)


def listing(plans: Sequence[Plan], symbols: Sequence[Symbol]) -> Optimized:
    """All the code that `plans` run on this machine but for the thread pool, for reading."""
    programs = [Program(plan, host(), symbols) for plan in plans]
    module = ll.Module(plans[0].name)
    define_products(module, programs, "exported")
    for number, program in enumerate(programs):
        program.define(module, f"{program.plan.name}.{number}", "exported")
    return Optimized(module, host())

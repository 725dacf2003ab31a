"""The host's side of a plan: native code that puts its kernels on a stream, through the driver.

A plan has two *phases*: up to its last check, and the rest. The host waits for the verdict between them, and so is free
again while the rest runs.

`int32 phase(CUdeviceptr *arguments, int64 *context)` returns once its kernels are queued, and
`int32 verdict(int64 *context)` waits for the checks. Each returns 0, one more than the number of a failed check, or an
error negated: the driver's, or `BLAS_ERRORS` plus that of cuBLAS.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from enum import IntEnum
from functools import cached_property, partial

import llvmlite.ir as ll

from aotgrad.codegen.control import emit_control, pass_on
from aotgrad.codegen.cuda import blas, faults
from aotgrad.codegen.cuda.frame import index_type
from aotgrad.codegen.cuda.kernels import Kernels, Launch, Signature
from aotgrad.codegen.function import Function, Pointer
from aotgrad.codegen.indices import emit_size
from aotgrad.codegen.values import I8, I32, I64, IN_MEMORY, PTR, Val
from aotgrad.ir.grids.bundles import Bundle
from aotgrad.ir.grids.epilogues import FusedProduct
from aotgrad.ir.grids.form import WIDEST_ACCESS, Grid, is_multiple
from aotgrad.ir.loops.form import Buffer, Call, Caller, Kernel, Place, Plan, Product, Strided
from aotgrad.ir.sizes import Atom, Size, Symbol

REPORT_BYTES = 256
"""At the start of the workspace, before the plan's temporaries."""
BLAS_ERRORS = 1 << 20
DRIVER_FUNCTIONS = "cuLaunchKernel", "cuMemsetD8Async", "cuMemcpyDtoHAsync_v2", "cuStreamSynchronize"
# LLVM's time grows faster than a function's size.
_STEPS_PER_FUNCTION = 32
_MOST_BLOCKS = 2**31 - 1


class Context(IntEnum):
    """The 8-byte words of a launcher's context. The first are the addresses of `DRIVER_FUNCTIONS`."""

    LAUNCH, FILL, READ, WAIT = range(4)
    KERNELS = 4
    """The address of an array of `CUfunction`."""
    STREAM = 5
    WORKSPACE = 6
    TICKETS = 7
    FAULT_VALUE = 8
    BLAS = 9
    """A cuBLAS handle, or 0 to use our own kernels."""
    BLAS_PRODUCTS = 10
    """The address of its product for each of `blas.DTYPES`."""
    SIZES = 12
    """The value of each symbol, from here on."""


def _word(context: Val, which: int, kind: ll.Type = I64) -> Val:
    return (Pointer(context, I64) + which).of(kind).load()


def _call_driver(f: Function, context: Val, which: Context, *arguments: Val | int) -> None:
    pass_on(f, -f.call_address(_word(context, which, PTR), *arguments, result=I32))


def _read(f: Function, context: Val, target: Pointer, source: Val, count: int) -> None:
    stream = _word(context, Context.STREAM, PTR)
    _call_driver(f, context, Context.READ, target.address, source, count, stream)
    _call_driver(f, context, Context.WAIT, stream)


def _call_blas(f: Function, context: Val, product: Product, gemm: blas.Gemm, a: Val, b: Val, out: Val) -> None:
    dtype = product.out.buffer.type.dtype
    factors = f.stack(IN_MEMORY[dtype], 2, "factors")
    factors.store(1)
    (factors + 1).store(product.accumulates)

    def ints(*values: int) -> list[Val]:
        return [f.constant(I32, each) for each in values]

    def placed(address: Val, matrices: blas.Matrices) -> list[Val | int]:
        return [address, *ints(matrices.leading), matrices.stride]

    shape = ints(gemm.b.is_transposed, gemm.a.is_transposed, gemm.n, gemm.m, gemm.k)
    operands = factors.address, *placed(b, gemm.b), *placed(a, gemm.a)
    result = (factors + 1).address, *placed(out, gemm.out), *ints(gemm.batch)
    function = _word(context, Context.BLAS_PRODUCTS + blas.DTYPES.index(dtype), PTR)
    status = f.call_address(function, _word(context, Context.BLAS, PTR), *shape, *operands, *result, result=I32)
    pass_on(f, status.eq(0).select(0, -(status + BLAS_ERRORS)))


def _twins(kernel: Kernel) -> Sequence[Kernel]:
    return kernel.twins if isinstance(kernel, Bundle) else [kernel]


def _pointers(kernel: Kernel) -> list[tuple[Buffer, int]]:
    return [each for twin in _twins(kernel) for each in twin.starts.items()]


def define_verdict(module: ll.Module, name: str, linkage: str) -> Function:
    f = Function(module, name, I32, linkage, context=PTR)
    (context,), report = f.parameters, f.stack(I64, faults.REPORT_WORDS, "report")
    _read(f, context, report, _word(context, Context.WORKSPACE), 8 * faults.REPORT_WORDS)
    (Pointer(context, I64) + Context.FAULT_VALUE).store(faults.offender_in(report))
    number = (report.load() & (faults.NUMBERS_PER_TICKET - 1)).to(I32)
    f.return_(report.load().eq(faults.NO_TICKET).select(0, number + 1))
    return f


def phases_of(plan: Plan) -> tuple[Plan, Plan]:
    cut = max((at + 1 for at, kernel in enumerate(plan.kernels) if kernel.can_fail), default=0)
    return replace(plan, kernels=plan.kernels[:cut]), replace(plan, kernels=plan.kernels[cut:], faults=[])


class Launcher:
    """Writes host code into `module`, and adds what that launches to `kernels`. A plan with checks needs `verdict`."""

    def __init__(
        self, module: ll.Module, kernels: Kernels, symbols: Sequence[Symbol], verdict: Function | None
    ) -> None:
        self._module, self._kernels, self._symbols, self._verdict = module, kernels, symbols, verdict

    def define(self, name: str, linkage: str, plan: Plan, unaligned: Collection[int] = ()) -> Function:
        """The arguments have to be aligned for the widest access, but for those at the positions `unaligned`."""
        f = Function(self._module, name, I32, linkage, arguments=PTR, context=PTR)
        arguments, context = f.parameters
        report, stream = _word(context, Context.WORKSPACE), _word(context, Context.STREAM, PTR)
        if self._verdict:
            _call_driver(f, context, Context.FILL, report, f.constant(I32, 0xFF), 8 * faults.REPORT_WORDS, stream)
        self._run(f, plan, unaligned, 0, arguments, context, report + REPORT_BYTES)
        f.return_(0)
        return f

    def _run(self, f: Function, plan: Plan, unaligned: Collection[int], first_fault: int, *given: Val) -> None:
        positions = {buffer: position for position, buffer in enumerate(plan.arguments)}
        for first in range(0, len(plan.kernels), _STEPS_PER_FUNCTION):
            kernels = plan.kernels[first : first + _STEPS_PER_FUNCTION]
            pass_on(f, f.call(self._stretch(kernels, positions, unaligned, first_fault), *given))

    def _stretch(
        self, kernels: Sequence[Kernel], positions: Mapping[Buffer, int], unaligned: Collection[int], first_fault: int
    ) -> Function:
        f = Function(
            self._module, self._module.get_unique_name("steps"), I32, arguments=PTR, context=PTR, workspace=I64
        )
        f.ll.attributes.add("noinline")
        arguments, context, workspace = f.parameters
        symbols: dict[Atom, Val] = {each: _word(context, Context.SIZES + at) for at, each in enumerate(self._symbols)}
        size = partial(emit_size, f, value_of=symbols.__getitem__)

        def address(buffer: Buffer, start: Size = 0, *_: object) -> Val:
            skipped = start * buffer.type.dtype.itemsize
            if buffer.place is Place.WORKSPACE:
                return workspace + size(buffer.offset + skipped)
            return _word(arguments, positions[buffer]) + size(skipped)

        def is_aligned(buffer: Buffer, start: Size, *_: object) -> bool:
            is_whole = is_multiple(start * buffer.type.dtype.itemsize, WIDEST_ACCESS)
            return is_whole and positions.get(buffer) not in unaligned

        def is_true(flag: Strided) -> Val:
            if self._verdict:  # after a failure the flag means nothing
                pass_on(f, f.call(self._verdict, context))
            _read(f, context, byte := f.stack(I8, 1, "flag"), address(*flag), 1)
            return byte.load().ne(0)

        def make(call: Call) -> None:
            given = f.stack(I64, len(call.arguments) + 1, "arguments")
            for position, argument in enumerate(call.arguments):
                (given + position).store(address(*argument))
            odd = {position for position, argument in enumerate(call.arguments) if not is_aligned(*argument)}
            self._run(
                f, call.plan, odd, first_fault + call.first_fault, given.address, context, address(call.workspace)
            )

        def ticket_for(kernel: Kernel) -> Val:
            if not isinstance(kernel, Grid) or not kernel.requirement:
                return f.i64(0)
            issued = Pointer(context, I64) + Context.TICKETS
            issued.store(issued.load() + faults.NUMBERS_PER_TICKET)
            return issued.load() + (first_fault + kernel.requirement.number)

        words = f.stack(I64, max(len(_pointers(each)) for each in kernels) + len(symbols) + 2, "parameters")

        def launch(kernel: Kernel) -> None:
            if (shape := Launch.of(kernel)).blocks == 0:
                return
            twins = _twins(kernel)
            model = max(twins, key=lambda each: index_type(each) == I64)
            places = zip(model.starts, *(each.starts.items() for each in twins), strict=True)
            aligned = {buffer for buffer, *given in places if all(is_aligned(*each) for each in given)}
            signature = Signature(aligned, tuple(self._symbols), self._verdict is not None, len(twins))
            number = self._kernels.number_of(model, signature)
            values = [*(address(*each) for each in _pointers(kernel)), *(symbols[each] for each in self._symbols)]
            values += [_word(context, Context.WORKSPACE), ticket_for(kernel)] if self._verdict else []
            for position, value in enumerate(values):
                (words + position).store(value)
            listed = words.address, len(values)
            pass_on(f, f.call(self._enqueue, context, number, size(shape.blocks), shape.threads, *listed))

        for kernel in kernels:
            if isinstance(kernel, Caller):
                emit_control(f, kernel, symbols, size, is_true, make)
            elif isinstance(kernel, Product) and (gemm := blas.as_gemm(kernel)):
                has_blas = _word(context, Context.BLAS).ne(0)
                with f.if_(has_blas):
                    _call_blas(f, context, kernel, gemm, *(address(*x) for x in (kernel.a, kernel.b, kernel.out)))
                    if isinstance(kernel, FusedProduct):
                        launch(kernel.epilogue)
                with f.if_(~has_blas):
                    launch(kernel)
            else:
                launch(kernel)
        f.return_(0)
        return f

    @cached_property
    def _enqueue(self) -> Function:
        parameters = {"context": PTR, "number": I64, "blocks": I64, "threads": I64, "words": PTR, "count": I64}
        f = Function(self._module, self._module.get_unique_name("enqueue"), I32, **parameters)
        context, number, blocks, threads, words, count = f.parameters
        pointers, one = f.stack(PTR, count + 1, "pointers"), f.constant(I32, 1)
        with f.loop(0, count, name="parameter") as at:
            (pointers + at).store((Pointer(words, I64) + at).address)
        with f.if_(blocks > 0):
            function = (Pointer(_word(context, Context.KERNELS, PTR), PTR) + number).load()
            grid = blocks.at_most(_MOST_BLOCKS + 1).to(I32), one, one  # the driver refuses too many
            shape = *grid, threads.to(I32), one, one, f.constant(I32, 0)
            stream = _word(context, Context.STREAM, PTR)
            _call_driver(f, context, Context.LAUNCH, function, *shape, stream, pointers.address, f.null)
        f.return_(0)
        return f

"""One PTX module, with a kernel for each distinct step of some plans."""

from __future__ import annotations

from collections.abc import Collection, Hashable
from typing import NamedTuple

import llvmlite.ir as ll

from aotgrad.codegen.cuda import faults, libc, product, routines, threads
from aotgrad.codegen.cuda.frame import Frame, index_type
from aotgrad.codegen.cuda.grids import GridEmitter
from aotgrad.codegen.cuda.scatters import MergeEmitter, SortedScatterEmitter
from aotgrad.codegen.cuda.tiles import TileEmitter
from aotgrad.codegen.function import Function, Pointer
from aotgrad.codegen.target import Optimized, Target
from aotgrad.codegen.values import I64, IN_MEMORY, PTR, VOID, Val
from aotgrad.ir import sizes
from aotgrad.ir.grids.bundles import Bundle
from aotgrad.ir.grids.epilogues import FusedProduct
from aotgrad.ir.grids.form import Grid
from aotgrad.ir.grids.products import Tiling
from aotgrad.ir.grids.scatters import Merge, SortedScatter
from aotgrad.ir.grids.tiles import Tiles
from aotgrad.ir.loops.form import Buffer, Kernel, Problems, Product
from aotgrad.ir.loops.printer import fingerprint
from aotgrad.ir.sizes import Atom, Size, Symbol

# The driver compiles PTX for the GPU at hand, if that is at least as new. Each has the first PTX version that knows it.
ARCHITECTURES = {"sm_70": 63, "sm_75": 63, "sm_80": 70, "sm_90": 78}
DEFAULT_ARCHITECTURE = "sm_80"
# So many of a product's threads share a multiprocessor, so that some compute while others wait at a barrier.
# With more, each would have too few registers for its patch.
_RESIDENT_THREADS = 384
_EMITTERS = {Grid: GridEmitter, Tiles: TileEmitter, Merge: MergeEmitter, SortedScatter: SortedScatterEmitter}


def target_for(architecture: str) -> Target:
    return Target("nvptx64-nvidia-cuda", architecture, f"+ptx{ARCHITECTURES[architecture]}", None)


def kernel_name(number: int) -> str:
    return f"kernel{number}"


class Launch(NamedTuple):
    blocks: Size
    threads: int

    @classmethod
    def of(cls, kernel: Kernel) -> Launch:
        if isinstance(kernel, Bundle):
            return cls(kernel.parts, kernel.twins[0].teams.threads)
        if isinstance(kernel, Grid):
            return cls(kernel.parts, kernel.teams.threads)
        if isinstance(kernel, Product):
            tiling = Tiling.of(kernel)
            return cls(tiling.blocks(kernel), tiling.threads)
        assert isinstance(kernel, Problems)
        return cls(*routines.blocks_and_threads(kernel))


def _identity(kernel: Kernel) -> Hashable:
    """Equal for kernels that can share their code."""
    if isinstance(kernel, FusedProduct):
        grid, buffers = kernel.epilogue, kernel.buffers
        wiring = tuple(
            (buffers.index(each), grid.starts.get(each, 0) - kernel.starts.get(each, 0)) for each in grid.buffers
        )
        return fingerprint(kernel), _identity(grid), wiring, kernel.keeps_result
    return fingerprint(kernel), kernel.schedule if isinstance(kernel, Grid) else None


class Signature(NamedTuple):
    """A kernel takes the buffers of each twin, then the symbols, and if it `reports`, the report and a ticket."""

    aligned: Collection[Buffer]
    symbols: tuple[Symbol, ...]
    reports: bool
    twins: int


class Kernels:
    def __init__(self, architecture: str) -> None:
        self._module, self._target = ll.Module("kernels"), target_for(architecture)
        self._numbers: dict[Hashable, int] = {}

    def __len__(self) -> int:
        return len(self._numbers)

    def number_of(self, kernel: Kernel, signature: Signature) -> int:
        alignments = tuple(buffer in signature.aligned for buffer in kernel.starts)
        key = _identity(kernel), str(index_type(kernel)), alignments, signature[1:]
        if key not in self._numbers:
            self._define(kernel_name(len(self)), kernel, signature)
            self._numbers[key] = len(self)
        return self._numbers[key]

    def _define(self, name: str, kernel: Kernel, signature: Signature) -> None:
        (aligned, symbols, reports, twins), shape = signature, Launch.of(kernel)
        kinds = [PTR] * len(kernel.starts) * twins + [I64] * len(symbols) + [PTR, I64] * reports
        f = Function(self._module, name, VOID, "exported", **{f"p{at}": kind for at, kind in enumerate(kinds)})
        f.ll.calling_convention = "ptx_kernel"
        # Without a limit, a thread could be given more registers than a block of them can have.
        set.add(f.ll.attributes, f'"nvvm.maxntid"="{shape.threads}"')
        if isinstance(kernel, Product):
            set.add(f.ll.attributes, f'"nvvm.minctasm"="{_RESIDENT_THREADS // shape.threads}"')
        given, block = iter(f.parameters), threads.block_number(f)
        choices = [[next(given) for _ in kernel.starts] for _ in range(twins)]
        twin, block = threads.divided(block, sizes.concrete(shape.blocks)) if twins > 1 else (block.like(0), block)
        pointers = {
            buffer: Pointer(threads.picked(twin, addresses), IN_MEMORY[buffer.type.dtype])
            for buffer, *addresses in zip(kernel.starts, *choices, strict=True)
        }
        values: dict[Atom, Val] = {symbol: next(given) for symbol in symbols}
        index, failure = index_type(kernel), None
        frame = Frame(f, index, pointers, kernel.starts, aligned, values, block.to(index))
        if reports:
            report, ticket = Pointer(next(given), I64), next(given)
            failure = (report, ticket) if isinstance(kernel, Grid) and kernel.requirement else None
            faults.return_if_failed(f, report, ticket if failure else None)
        if isinstance(kernel, Grid):
            _EMITTERS[type(kernel)](frame, self._target, kernel, failure).emit()
        elif isinstance(kernel, Product):
            product.emit_product(frame, self._target, kernel)
        else:
            assert isinstance(kernel, Problems)
            routines.emit_routine(frame, self._target, kernel)
        f.return_()

    def ptx(self) -> str:
        """No kernel can be added afterwards."""
        libc.define_called(self._module)
        for function in self._module.functions:
            if function.linkage == "internal":
                function.attributes.add("alwaysinline")
        return Optimized(self._module, self._target).assembly()

"""A library's graphs for a GPU: one PTX module, and an object file that launches its kernels."""

from __future__ import annotations

import llvmlite.ir as ll

from aotgrad.codegen.control import pass_on
from aotgrad.codegen.cuda.kernels import Kernels
from aotgrad.codegen.cuda.launcher import Launcher, define_verdict, phases_of
from aotgrad.codegen.function import Function
from aotgrad.codegen.library.interface import Interface
from aotgrad.codegen.library.processors import Variant
from aotgrad.codegen.library.programs import Programs, define_table
from aotgrad.codegen.target import Optimized
from aotgrad.codegen.values import I32, PTR
from aotgrad.ir.grids import plan_grids


class GpuPrograms(Programs):
    """The one variant is named after the architecture, and has the host's target."""

    is_parallel, scratch_bytes = False, 0

    def __init__(self, interface: Interface, variants: list[Variant]) -> None:
        super().__init__(interface, variants, plan_grids)
        self._module, kernels = ll.Module("programs"), Kernels(variants[0].name)
        verdict = define_verdict(self._module, "verdict", "internal")
        self._functions = []
        for number, (graph, plan) in enumerate(self.plans.items()):
            (checks, rest), symbols = phases_of(plan), self._symbols[graph]
            f = Launcher(self._module, kernels, symbols, None).define(f"rest{number}", "internal", rest)
            if plan.faults:
                first = Launcher(self._module, kernels, symbols, verdict).define(f"checks{number}", "internal", checks)
                f = self._checked(f"program{number}", first, verdict, f)
            self._functions.append(f)
        self.kernel_count, self.ptx = len(kernels), kernels.ptx()

    def _checked(self, name: str, checks: Function, verdict: Function, rest: Function) -> Function:
        f = Function(self._module, name, I32, arguments=PTR, context=PTR)
        pass_on(f, f.call(checks, *f.parameters))
        pass_on(f, f.call(verdict, f.parameters[1]))
        f.return_(f.call(rest, *f.parameters))
        return f

    def object_code(self, variant: Variant, table: str) -> bytes:
        define_table(self._module, table, [None, None, *(each.ll for each in self._functions)])
        return Optimized(self._module, variant.target).object_code()

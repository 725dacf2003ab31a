"""The machine that code is generated for, and LLVM's path from a module to its instructions."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import llvmlite.binding as llvm
import llvmlite.ir as ll

from aotgrad.ir.text.spelling import one_line
from aotgrad.runtime import dtypes, threads
from aotgrad.runtime.locks import COMPILING, exclusively


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str
    cores: int | None
    """How many ways a product is worth splitting, or None to go by a call's threads. It does not affect results."""
    cache_bytes: int = 512 << 10
    """Of one core's L2 cache. It does not affect results either."""
    tuning: str = ""
    """The processor to schedule instructions for, if that is not `cpu`."""

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def vector_bytes(self) -> int:
        features = self.features.split(",")
        return 64 if "+avx512f" in features else 32 if "+avx2" in features else 16

    @property
    def vector_registers(self) -> int:
        return 16 if self.is_x86 and self.vector_bytes < 64 else 32

    @property
    def has_masks(self) -> bool:
        """Whether loads and stores can leave lanes out."""
        return self.vector_bytes > 16

    @property
    def has_ldexp(self) -> bool:
        """Whether one instruction scales by any power of two."""
        return self.vector_bytes == 64

    def lanes(self, dtype: dtypes.dtype) -> int:
        return self.vector_bytes // max(dtype.itemsize, 4)

    def machine(self) -> llvm.TargetMachine:
        _initialize()
        return llvm.Target.from_triple(self.triple).create_target_machine(
            cpu=self.cpu, features=self.features, opt=2, reloc="pic", codemodel="small"
        )


@cache
def _initialize() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


def llvm_version() -> str:
    return ".".join(map(str, llvm.llvm_version_info))


@cache
def host() -> Target:
    _initialize()
    features = llvm.get_host_cpu_features().flatten()
    cores = threads.usable_cores()
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features, cores, _host_cache_bytes())


def _host_cache_bytes() -> int:
    try:
        kilobytes = int(Path("/sys/devices/system/cpu/cpu0/cache/index2/size").read_text().strip("K\n"))
    except (OSError, ValueError):
        return Target.cache_bytes
    return max(kilobytes, 256) << 10


class Optimized:
    """A module after LLVM's passes. Vectorizing and hoisting are already done, so few are needed."""

    @exclusively(COMPILING)
    def __init__(self, source: ll.Module, target: Target) -> None:
        self._machine = target.machine()
        for function in source.functions if target.tuning else ():
            set.add(function.attributes, f'"tune-cpu"="{target.tuning}"')  # llvmlite's own `add` does not know it
        source.name = one_line(source.name)  # it is written into a comment
        # A context of its own, so that its types and constants are freed with it.
        self._module = llvm.parse_assembly(str(source), llvm.create_context())
        self._module.name = source.name
        self._module.triple = target.triple
        self._module.data_layout = str(self._machine.target_data)
        self._module.verify()
        passes = llvm.create_new_module_pass_manager()
        passes.add_always_inliner_pass()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
        passes.add_loop_rotate_pass()
        passes.run(self._module, llvm.create_pass_builder(self._machine, llvm.create_pipeline_tuning_options(2)))
        llvm.NewPassManager._dispose(passes)  # its `close` finds an empty method of this name first, and so leaks
        passes.detach()

    @exclusively(COMPILING)
    def llvm_text(self) -> str:
        return str(self._module)

    @exclusively(COMPILING)
    def assembly(self) -> str:
        return str(self._machine.emit_assembly(self._module))

    @exclusively(COMPILING)
    def object_code(self) -> bytes:
        return bytes(self._machine.emit_object(self._module))

"""The ways in which the compiler is varied, none of which may change a result by more than rounding."""

import dataclasses
import os
import random
from contextlib import ExitStack, contextmanager
from unittest import mock

from compiler_helpers import TARGETS

from aotgrad.codegen.library.processors import Variant
from aotgrad.codegen.target import Target

# Limits that only large programs reach, and values with which small programs reach them too.
LOWERED_LIMITS = {
    "ir.loops.schedule._PART_COST": 40,
    "ir.loops.schedule._ROWS_PER_TOTAL": 2,
    "ir.loops.fuse._LONG_ROW": 2,
    "ir.loops.memory._STACK_BYTES": 200,
    "ir.loops.placement._INLINED_DEPTH": 2,
    "ir.passes.plain_products._SMALL_PRODUCT": 0,
    "ir.passes.plain_products._TINY_MATRIX": 0,
    "ir.loops.products._PIECE_DEPTH": 2,
    "codegen.gemm.parts._PART_WORK": 50,
    "codegen.nests._VECTORS_PER_BLOCK": 2,
    "ir.loops.tiles._SMALLEST_TILE": 2,
    "ir.loops.order._MANY_POINTS": 1,
    "ir.loops.order._MANY_READS": 1,
    "ir.loops.prefetch._LARGE_BYTES": 1,
    "ir.loops.prefetch._SHORTEST_ROW": 1,
    "ir.loops.recompute._LARGE_BYTES": 1,
    "ir.loops.recompute._LONG_WAIT": 0,
    "ir.loops.workspace._LARGE_BYTES": 1,
}


@dataclasses.dataclass(frozen=True)
class _Forced(Target):
    """Vectors wider than the processor's own, which LLVM splits."""

    lanes_of_floats: int = 16

    @property
    def vector_bytes(self):
        return 4 * self.lanes_of_floats


def target_with(lanes):
    native = [each for each in TARGETS.values() if each.vector_bytes == 4 * lanes]
    return native[0] if native else _Forced(**vars(TARGETS["host"]), lanes_of_floats=lanes)


@dataclasses.dataclass
class Settings:
    lanes: int = 8
    """Of float32."""
    threads: int = 1
    lowered: tuple = ()

    @classmethod
    def drawn(cls, seed):
        chooser = random.Random(f"compiler {seed}")
        lanes, lowered = chooser.choice([16, 8, 4]), tuple(name for name in LOWERED_LIMITS if chooser.random() < 0.4)
        return cls(lanes, chooser.choice([2, 3, 5]), lowered)

    @contextmanager
    def applied(self):
        target = target_with(self.lanes)
        patches = {
            "codegen.jit.host": lambda: dataclasses.replace(target, cores=4),
            "codegen.library.writer.variants_for": lambda *_: [
                Variant("varied", 1, dataclasses.replace(target, cores=None))
            ],
            **{name: LOWERED_LIMITS[name] for name in self.lowered},
        }
        with ExitStack() as stack:
            stack.enter_context(mock.patch.dict(os.environ, AOTGRAD_CACHE_DIR=""))  # it would not notice the limits
            for name, value in patches.items():
                stack.enter_context(mock.patch(f"aotgrad.{name}", value))
            yield

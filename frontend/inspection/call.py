"""One call of a compiled function, captured only to be looked at."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from aotgrad.codegen.stopwatch import Stopwatch
from aotgrad.frontend.capture.history import Compilation
from aotgrad.frontend.capture.remarks import backward_name, remarks_on_backward
from aotgrad.frontend.capture.replay import Variant
from aotgrad.frontend.capture.run import Arguments
from aotgrad.frontend.errors import CaptureError
from aotgrad.frontend.inspection import stages
from aotgrad.ir.graph import Graph
from aotgrad.ir.sizes import Symbol


@dataclass
class InspectedCall:
    variant: Variant
    arguments: Arguments
    values: Mapping[Symbol, int]
    serving: Compilation | None
    """The variant that a real call would use, if it exists already."""
    stopwatch: Stopwatch

    @cached_property
    def forward(self) -> Graph:
        return self.variant.annotated()

    @cached_property
    def backwards(self) -> list[Variant | Exception]:
        """One for each piece. Making them uses the variant up, so whatever else it knows is asked first."""
        forward, derived = self.forward, list(self.variant.backward_variants(self.values))
        for number, each in enumerate(derived):
            name = backward_name(self.variant, number)
            if isinstance(each, Variant):
                each.forward.name, each.forward.remarks = name, remarks_on_backward(each, self.variant, number)
            else:
                problem = "is not one program" if isinstance(each, CaptureError) else "raises"
                note = f"{name} {problem}: {str(each).partition(chr(10))[0]}"
                forward.remarks = forward.remarks._replace(effects=[*forward.remarks.effects, note])
        return derived

    @property
    def graphs(self) -> list[Graph]:
        return [self.forward, *(each.forward for each in self.backwards if isinstance(each, Variant))]

    def dump(self, stage: str) -> str:
        if stage == "mlir":
            from aotgrad.frontend.inspection.mlir import mlir_of  # most programs never need its many modules

            return mlir_of(self.variant, self.arguments, self.values)
        if stage == "captured":
            return stages.render(stage, [self.forward])
        variants = self.variant, *(each for each in self.backwards if isinstance(each, Variant))
        return stages.render(stage, self.graphs, list(dict.fromkeys(x for each in variants for x in each.symbols)))

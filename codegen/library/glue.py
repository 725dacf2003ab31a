"""The C source that is a library's own: tables for the runtime, and the exported functions that call it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from aotgrad.codegen.library import measures
from aotgrad.codegen.library.gpu_programs import GpuPrograms
from aotgrad.codegen.library.header import Formal, formals_of, reserving_formals, status_name
from aotgrad.codegen.library.image import Layout, aligned
from aotgrad.codegen.library.interface import Export, Family, Interface, Parameter, Path, Slot, Source, Step
from aotgrad.codegen.library.names import c_string
from aotgrad.codegen.library.processors import Variant
from aotgrad.codegen.library.programs import Programs
from aotgrad.codegen.library.trials import Trial
from aotgrad.ir.grids.form import WIDEST_ACCESS
from aotgrad.runtime.abi import Description, Passing, Role, Status
from aotgrad.runtime.allocator import ALIGNMENT

IMAGE_FILE = "image.bin"


def hidden(prefix: str, name: str) -> str:
    """A name that a library's objects share. Static archives can be linked together, so it has the prefix too."""
    return f"hidden_{prefix}_{name}"


def image_source(prefix: str) -> str:
    symbol = hidden(prefix, "image")
    lines = ".section .rodata", f".balign {ALIGNMENT}", f".globl {symbol}", f".hidden {symbol}", f"{symbol}:"
    return f"__asm__({c_string(chr(10).join((*lines, f'.incbin {c_string(IMAGE_FILE)}', '.text')))});\n"


def _braced(*fields: object) -> str:
    return f"{{{', '.join(str(int(each) if isinstance(each, bool) else each) for each in fields)}}}"


def _array(parameter: Parameter) -> str:
    name, passing, _ = parameter
    is_written = passing in (Passing.OUT, Passing.INOUT)
    return _braced(c_string(name), is_written, passing is not Passing.OUT, passing is Passing.VALUE)


class Glue:
    """Its own names have no underscore, so no entry can clash with them."""

    def __init__(self, prefix: str, interface: Interface, layout: Layout, programs: Programs) -> None:
        self._prefix, self._interface, self._layout, self._programs = prefix, interface, layout, programs
        self._slots = {slot: number for number, slot in enumerate(interface.slots)}
        self._functions: dict[Export, str] = {}
        self._lists: dict[tuple[str, str], str] = {}
        self._lines = ['#include "tables.h"']

    def text(self, description: Description, variants: Sequence[Variant], trials: Sequence[Trial]) -> str:
        first_literal = self._layout.image.size
        for family in self._interface.families:
            for export in family.exports:
                self._define_export(family, export)
            self._define_reserve(family)
        self._define_library(description, variants, trials, self._gpu_fields(first_literal))
        return "\n".join(self._lines) + "\n"

    def _name(self, stem: str) -> str:
        return f"{stem}{len(self._lines)}"

    def _list(self, c_type: str, items: Iterable[object], end: str = "{0}") -> str:
        """Equal lists are defined once."""
        key = c_type, ", ".join((*map(str, items), end))
        if key not in self._lists:
            self._lists[key] = self._name("list")
            self._lines.append(f"static const {c_type} {self._lists[key]}[] = {{{key[1]}}};")
        return self._lists[key]

    def _place(self, source: Source) -> str:
        if isinstance(source, Slot):
            return _braced(*self._layout.placements[source][:2])
        return _braced(source[0].name, source[1])

    def _slot_list(self, sources: Iterable[Source]) -> str:
        return self._list("int", (self._slots[each] for each in sources if isinstance(each, Slot)), "-1")

    # Functions

    def _program(self, step: Step) -> str:
        plan = self._programs.plans[step.graph]
        literals = (_braced("IMAGE", self._layout.image.constant(array)) for array in plan.literals)
        arguments = [*map(self._place, step.sources), *literals]
        statuses = (Status.BAD_INDEX if issubclass(x.exception, IndexError) else Status.BAD_DATA for x in plan.faults)
        faults = (
            _braced(status_name(self._prefix, status), c_string(fault.message))
            for status, fault in zip(statuses, plan.faults, strict=True)
        )
        lists = self._list("Place", arguments), self._list("Fault", faults), self._slot_list(step.written)
        return _braced(self._programs.positions[step.graph], len(arguments), *lists)

    def _define_path(self, path: Path) -> str:
        lists = self._list("Program", map(self._program, path.steps)), self._slot_list(path.watched)
        name = self._name("path")
        self._lines.append(f"static const Path {name} = {_braced(len(path.steps), len(path.saved), *lists)};")
        return name

    def _define_export(self, family: Family, export: Export) -> None:
        paths = list(map(self._define_path, export.paths))
        self._lines.append(measures.measure(measure := self._name("measure"), family, export, paths, self._programs))
        arrays = self._list("Array", map(_array, export.arrays))
        counts = len(family.symbols), len(export.arrays), max(len(path.saved) for path in export.paths)
        forward = "NULL"
        if export.role is Role.BACKWARD:
            forward = next(f"&{self._functions[each]}" for each in family.exports if each.role is Role.FORWARD)
        self._functions[export] = name = self._name("function")
        fields = _braced(c_string(export.name), measure, *counts, arrays, export.role is Role.FORWARD, forward)
        self._lines.append(f"static const Function {name} = {fields};")

        formals = formals_of(self._prefix, family, export)
        first = 1 if export.role is Role.BACKWARD else len(family.sizes)
        given = [(f"p{position}", each) for position, each in enumerate(export.parameters, first)]
        sizes = [*(f"p{position}" for position in range(first)), *(name for name, each in given if each.is_symbol)]
        addresses = (f"(void *){'&' * (x.passing is Passing.VALUE)}{name}" for name, x in given if not x.is_symbol)
        handle = {Role.PLAIN: "NULL", Role.FORWARD: f"p{len(formals) - 1}", Role.BACKWARD: "(void *)p0"}[export.role]
        listed = "NULL" if export.role is Role.BACKWARD else f"(int64_t[]){_braced(*sizes, 0)}"
        self._define_wrapper(
            export.name, formals, "call", f"&{name}", listed, f"(void *[]){_braced(*addresses, 0)}", handle
        )

    def _define_reserve(self, family: Family) -> None:
        name, count = f"{family.name}_reserve", len(family.reserved)
        self._lines.append(measures.reservation(measure := self._name("measure"), family, self._programs))
        sizes = f"(int64_t[]){_braced(*(f'p{position}' for position in range(count)), 0)}"
        arguments = c_string(name), measure, str(len(family.symbols)), sizes, f"p{count}" if family.saves else "NULL"
        self._define_wrapper(name, reserving_formals(self._prefix, family), "reserve", *arguments)

    def _define_wrapper(self, name: str, formals: Sequence[Formal], callee: str, *arguments: str) -> None:
        listed = "".join(f", {each.c_type}p{position}" for position, each in enumerate(formals))
        body = f"return {hidden(self._prefix, callee)}(self, {', '.join(arguments)});"
        self._lines.append(f"int {self._prefix}_{name}({self._prefix}_t *self{listed}) {{ {body} }}")

    # The rest

    def _trial(self, trial: Trial) -> str:
        image, arrays = self._layout.image, trial.export.arrays
        patterns = (_braced(image.constant(each), each.nbytes) for each in trial.patterns)
        probes = (
            _braced(
                c_string(str(source.names[0]) if isinstance(source, Slot) else arrays[source[1]].name),
                self._place(source),
                f"DTYPE_{type.dtype._name.upper()}",
                type.numel,
                image.constant(expected),
                f"{min(tolerance, 1e300):.2e}",
            )
            for source, type, expected, tolerance in trial.probes
        )
        lists = self._list("int64_t", trial.sizes, "0"), self._list("Pattern", patterns), self._list("Probe", probes)
        return _braced(f"&{self._functions[trial.export]}", *lists)

    def _state_tables(self) -> tuple[int, int, str, str]:
        slots, names = [], []
        for slot, number in self._slots.items():
            (dtype, shape), count = slot.type, slot.values.nbytes
            slots.append(_braced(self._place(slot), count, self._layout.placements[slot].initial, slot.stream))
            for name in slot.names:
                sizes = self._list("int64_t", shape, "0")
                tensor = _braced(c_string(str(name)), c_string(dtype._name), len(shape), sizes, count)
                part_length = len(name.part.encode())
                names.append(_braced(tensor, c_string(dtype._short_name.upper()), dtype.itemsize, part_length, number))
        return len(slots), len(names), self._list("Slot", slots), self._list("Name", names)

    def _gpu_fields(self, first_literal: int) -> tuple[int, ...]:
        """The image has only literals from `first_literal` on, so a GPU gets them in one copy."""
        if not isinstance(programs := self._programs, GpuPrograms):
            return ()
        image, start = self._layout.image, aligned(first_literal, WIDEST_ACCESS)
        literal_bytes = max(image.size - start, 0)
        ptx = image.add(np.frombuffer(programs.ptx.encode() + b"\0", np.uint8))
        scalars = max(sum(x.passing is Passing.VALUE for x in each.arrays) for _, each in self._interface.exports())
        return ptx, start, literal_bytes, scalars * ALIGNMENT, programs.kernel_count

    def _define_library(
        self, description: Description, variants: Sequence[Variant], trials: Sequence[Trial], for_gpu: Sequence[int]
    ) -> None:
        prefix, layout, programs = self._prefix, self._layout, self._programs
        self._lines += (f"extern const Code {hidden(prefix, each.name)}[];" for each in variants)
        self._lines.append(f"extern const char {hidden(prefix, 'image')}[];")
        fields = _braced(
            self._list("Variant", (_braced(c_string(x.name), x.level, hidden(prefix, x.name)) for x in variants)),
            c_string(f"this processor lacks {variants[-1].name}, which the library was built for"),
            programs.is_parallel,
            programs.scratch_bytes,
            *self._state_tables(),
            layout.own_bytes,
            layout.shared_bytes,
            layout.is_embedded,
            hidden(prefix, "image"),
            self._list("Trial", map(self._trial, trials)),
            c_string(description.encode()),
            *for_gpu,
        )
        self._lines.append(f"const Library {hidden(prefix, 'library')} = {fields};")

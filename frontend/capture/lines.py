"""What each line of a code object can get at, read from its bytecode."""

from __future__ import annotations

import dis
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from types import CodeType

_CODES_REMEMBERED = 4096
_BY_NAME = ("getattr", "hasattr", "setattr", "delattr")
# Methods of containers, and ours that change Python state, and functions that change their argument.
_MUTATORS = frozenset(
    "add add_module add_param_group append appendleft clear copyto delattr delitem difference_update discard eval "
    "extend extendleft fill heapify heappop heappush heappushpop heapreplace iadd insert insort insort_left "
    "insort_right intersection_update move_to_end out partition pop popitem popleft put register_buffer "
    "register_module register_parameter remove reverse rotate set_name set_submodule setattr setdefault setitem sort "
    "symmetric_difference_update to to_empty train update __delitem__ __setattr__ __setitem__".split()
)


@dataclass
class Line:
    attributes: list[str] = field(default_factory=list)
    """And closure variables."""
    methods: list[str] = field(default_factory=list)
    """Attributes that are only called."""
    globals: list[str] = field(default_factory=list)
    habits: list[str] = field(default_factory=list)
    """Builtins and syntax that get at more than they name; see `Mentions`."""
    imports: list[tuple[str, int, tuple[str, ...]]] = field(default_factory=list)
    may_mutate: bool = False


def lines_of(code: CodeType) -> dict[int | None, Line]:
    lines: dict[int | None, Line] = defaultdict(Line)
    instructions = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    for position, instruction in enumerate(instructions):
        line = lines[instruction.positions and instruction.positions.lineno]
        opname, value = instruction.opname, instruction.argval
        if opname == "IMPORT_NAME":
            level, members = (each.argval for each in instructions[position - 2 : position])
            line.imports.append((value, level, members or ()))
        elif opname.endswith(("_GLOBAL", "_NAME")):
            line.globals.append(value)
            is_spelled_out = value in _BY_NAME and _has_constant_name(instructions[position + 1 :])
            line.habits.append("except" if is_spelled_out else value)
        elif opname == "LOAD_METHOD" or (opname == "LOAD_ATTR" and "NULL|self" in instruction.argrepr):
            line.methods.append(value)
        elif instruction.opcode in dis.hasname or opname.endswith("_DEREF"):
            line.attributes.append(value)
        elif instruction.opcode in dis.hasconst:  # it may be on its way to getattr, or to a class pattern
            line.attributes += (x for x in (value if isinstance(value, tuple) else [value]) if isinstance(x, str))
        elif opname == "MATCH_CLASS" and value:
            line.habits.append("vars")
        elif opname.startswith("FORMAT_") or (opname == "COMPARE_OP" and value in ("==", "!=")):
            line.habits.append("str" if opname.startswith("FORMAT_") else "==")
        is_store = opname.startswith(("STORE_", "DELETE_")) and "FAST" not in opname
        line.may_mutate |= is_store or (opname == "BINARY_OP" and instruction.argrepr.endswith("="))
    catches = any(each.opname == "POP_EXCEPT" for each in instructions)
    for line in lines.values():
        line.habits += ["except"] * catches
        line.may_mutate |= not _MUTATORS.isdisjoint((*line.attributes, *line.methods, *line.globals))
    return lines


@lru_cache(_CODES_REMEMBERED)
def may_mutate_anywhere(code: CodeType) -> bool:
    return any(line.may_mutate for line in lines_of(code).values())


def _has_constant_name(following: Sequence[dis.Instruction]) -> bool:
    """Whether the call that starts here has a plain string as its second argument."""
    depth, is_constant = 0, False
    for each in following:
        if "JUMP" in each.opname:
            return False
        if each.opname in ("PRECALL", "CALL") and depth == each.arg:
            return is_constant
        depth += dis.stack_effect(each.opcode, each.arg)
        if depth <= 2:
            is_constant = depth == 2 and each.opname == "LOAD_CONST"
        if depth < 1:
            return False
    return False


class Mentions:
    """All that the lines which ran have named."""

    # Code that uses one of these can reach attributes that it does not name.
    _DYNAMIC = frozenset(
        "__delattr__ __dict__ __getattribute__ __setattr__ attrgetter delattr dir getattr hasattr methodcaller "
        "setattr vars".split()
    )
    _WHOLESALE = frozenset("asdict astuple copy deepcopy format replace".split())

    def __init__(self) -> None:
        self.attributes: set[str] = set()
        self.methods: set[str] = set()
        self.habits: set[str] = set()
        self.may_mutate = False

    def any_of(self, names: frozenset[str] | Sequence[str]) -> bool:
        return not all(each.isdisjoint(names) for each in (self.attributes, self.methods, self.habits))

    @property
    def computes_names(self) -> bool:
        return self.any_of(self._DYNAMIC)

    @property
    def reads_all_attributes(self) -> bool:
        return self.computes_names or self.any_of(self._WHOLESALE)

    @property
    def probes(self) -> bool:
        """Whether a missing attribute may be no error, so that its absence matters."""
        return self.computes_names or self.any_of(("except", "AttributeError", "_label", "_dimension_names"))

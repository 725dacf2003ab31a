"""Make a failing trial as small as it can be while it still fails in the same way."""

import re
from dataclasses import replace

from random_programs import TYPICAL_SYMBOLS

_NAME = re.compile(r"\b[xv]\d+\b")


def shrunk(trial, still_fails):
    """Takes any step that keeps the failure, until none does."""
    while smaller := next((each for each in _steps(trial) if each != trial and still_fails(each)), None):
        trial = smaller
    return trial


def reproducer(trial):
    """As source, for `test_fuzz.py`."""
    program = trial.program
    arguments = "".join(f"\n        {each}," for each in program.arguments)
    lines = "".join(f"\n        {line!r}," for line in program.lines)
    rest = f"{program.results}, {program.gradients!r}, {program.exact}"
    made = f"Program({program.seed}, [{arguments}\n    ], [{lines}\n    ], {rest})"
    return f"Trial(\n    {made},\n    {trial.route!r},\n    {trial.settings},\n).run()"


def _steps(trial):
    settings = trial.settings
    yield replace(trial, settings=replace(settings, lowered=()))
    yield from (replace(trial, program=_pruned(each)) for each in _smaller_programs(trial.program))
    yield replace(trial, route="fixed")
    yield replace(trial, settings=replace(settings, threads=1))
    for name in settings.lowered:
        yield replace(trial, settings=replace(settings, lowered=tuple(x for x in settings.lowered if x != name)))
    yield from (replace(trial, program=each) for each in _simpler_arguments(trial.program))


def _smaller_programs(program):
    if program.gradients != "none" and "derivative" not in str(program):
        plain = [replace(each, requires_grad=False) for each in program.arguments]
        yield replace(program, gradients="none", arguments=plain)
    if program.gradients == "twice":
        yield replace(program, gradients="outside")
    names = [line.partition(" = ")[0] for line in program.lines if _is_definition(line)]
    for name in names if len(program.results) > 1 else names[: len(names) - 1]:
        yield replace(program, results=[name])
    for name in program.results if len(program.results) > 1 else ():
        yield replace(program, results=[each for each in program.results if each != name])
    for position, line in enumerate(program.lines):
        others = program.lines[:position] + program.lines[position + 1 :]
        name, *operands = dict.fromkeys(_NAME.findall(line))
        if not _is_definition(line):
            yield replace(program, lines=others)
        for operand in operands if _is_definition(line) else ():
            if operand in program.exact or name not in program.exact:  # or a kink would get a rounded value
                lines, results = ([re.sub(rf"\b{name}\b", operand, x) for x in xs] for xs in (others, program.results))
                yield replace(program, lines=lines, results=results)


def _is_definition(line):
    return bool(re.match(r"v\d+ = ", line))


def _pruned(program):
    """Without the definitions and arguments that nothing uses."""
    used, lines = set(program.results), []
    for line in reversed(program.lines):
        if not _is_definition(line) or line.partition(" = ")[0] in used:
            used.update(_NAME.findall(line))
            lines.insert(0, line)
    arguments = [each for each in program.arguments if each.name in used] or program.arguments[:1]
    if program.gradients != "none" and not any(each.requires_grad for each in arguments):
        arguments = program.arguments
    return replace(program, arguments=arguments, lines=lines, exact=[name for name in program.exact if name in used])


def _simpler_arguments(program):
    def changed(change):
        return replace(program, arguments=[replace(each, **change(each)) for each in program.arguments])

    yield changed(lambda each: {"specials": ()})
    yield changed(lambda each: {"order": tuple(sorted(each.order)), "step": 1})
    for size in sorted({x for each in program.arguments for x in each.shape if x not in TYPICAL_SYMBOLS}, reverse=True):
        for smaller in sorted({x for x in (1, 2, 3, size // 2) if 0 < x < size}):
            yield changed(lambda each, a=size, b=smaller: {"shape": tuple(b if x == a else x for x in each.shape)})

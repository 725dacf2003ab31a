"""One program for the stretches of a re-run that differ only in their sizes.

A stretch has concrete sizes, and no record of where they came from. Once the same ops have come with other
sizes, a polynomial is fitted to each number that changed. That is a guess, but a safe one: the program serves
only those stretches that it equals, number for number, once the symbols have their values.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from aotgrad.codegen.jit import Executable
from aotgrad.ir import sizes
from aotgrad.ir.sizes import Size, Symbol
from aotgrad.runtime.dtypes import Array

_SIZED_ATTRIBUTES = frozenset(("type", "strides", "shape", "start", "length", "extent", "count"))
_GUESSES = 4
_MAX_CHANGING_NUMBERS = 48
_FAMILIES_KEPT = 512

Stretch = tuple[Sequence[Any], Sequence[Any], Sequence[Any]]
"""Instructions, outputs and writes."""
Numbers = tuple[int, ...]


class _Guess(NamedTuple):
    executable: Executable
    sizes: list[Size]
    """For each number of the stretch."""
    sources: dict[Symbol, int]
    """Which number each symbol is."""

    def values_for(self, numbers: Numbers) -> Numbers | None:
        values = {symbol: numbers[position] for symbol, position in self.sources.items()}
        pairs = set(zip(self.sizes, numbers, strict=True))
        return tuple(values.values()) if all(sizes.evaluate(size, values) == x for size, x in pairs) else None


class _Family:
    """The stretches that are alike but for their numbers."""

    def __init__(self) -> None:
        self.examples: list[Numbers] = []
        self.guesses: list[_Guess] = []


@functools.lru_cache(_FAMILIES_KEPT)
def _family_of(outline: Stretch) -> _Family:
    return _Family()


def program_for(stretch: Stretch, compile: Callable[..., Executable]) -> Callable[..., list[Array]]:
    """`compile` takes the parts of a stretch, and the symbols in them."""
    found: list[int] = []
    family, numbers = _family_of(_with_numbers(stretch, found.append)), tuple(found)
    for guess in itertools.chain(family.guesses, _new_guess(family, numbers, stretch, compile)):
        if (values := guess.values_for(numbers)) is not None:
            return functools.partial(guess.executable, values=values)
    return compile(*stretch, ())


def _new_guess(
    family: _Family, numbers: Numbers, stretch: Stretch, compile: Callable[..., Executable]
) -> Iterator[_Guess]:
    if numbers in family.examples or len(family.examples) > _GUESSES:
        return
    examples = family.examples = [*family.examples, numbers]
    columns = list(zip(*examples, strict=True))
    changing = sorted({column for column in columns if len(set(column)) > 1})
    if not 0 < len(changing) <= _MAX_CHANGING_NUMBERS:
        return
    fitted: dict[Numbers, Size] = {}
    sources: dict[Symbol, int] = {}
    for column in changing:  # smallest first, since the others are mostly its multiples
        if (size := next(_explanations(column, fitted), None)) is None:
            sources[symbol := Symbol(f"n{len(sources)}", 2)] = columns.index(column)
            size = symbol.size
        fitted[column] = size
    in_order = [fitted.get(column, column[0]) for column in columns]
    remaining, guess = iter(in_order), None
    with suppress(Exception):  # the types of a poor guess do not fit together
        executable = compile(*_with_numbers(stretch, lambda _: next(remaining)), list(sources))
        guess = _Guess(executable, in_order, sources)
    if guess is not None:
        family.guesses = [guess, *family.guesses]
        yield guess


def _explanations(column: Numbers, fitted: dict[Numbers, Size]) -> Iterator[Size]:
    """Polynomials that take these values, the likeliest first."""

    def combined(function: Callable[[Any, Any], Any]) -> Iterator[tuple[Numbers, Size]]:
        for a, b in itertools.combinations_with_replacement(fitted, 2):
            yield tuple(map(function, a, b)), function(fitted[a], fitted[b])

    for other, size in itertools.chain(fitted.items(), combined(operator.mul)):
        factor = column[0] // other[0]
        if column == tuple(factor * each for each in other):
            yield size * factor
    for other, size in itertools.chain(fitted.items(), combined(operator.add)):
        offset = column[0] - other[0]
        if column == tuple(offset + each for each in other):
            yield size + offset


def _with_numbers(stretch: Stretch, change: Callable[[int], Any]) -> Stretch:
    """Replace each size, stride and position, but for 0 and 1, which decide how ops broadcast."""

    def changed(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple.__new__(type(value), [changed(each) for each in value])
        return change(value) if type(value) is int and value > 1 else value

    instructions, outputs, writes = stretch
    return (
        tuple(
            (op, operands, tuple((name, changed(x) if name in _SIZED_ATTRIBUTES else x) for name, x in attrs))
            for op, operands, attrs in instructions
        ),
        tuple((number, changed(strides)) for number, strides in outputs),
        writes,
    )

"""Sizes and indices: an int, or a polynomial over symbols, floor divisions and clamps.

Polynomials are kept in one normal form, so `==` means "equal for every value of the symbols".
`!=` means only "not known to be equal". `%`, `minimum` and `maximum` are spelled with the two
non-linear atoms, which makes identities such as `a // b * b + a % b == a` hold by cancellation.

While a function is captured for sizes that vary, the symbols have values, and an `Oracle` answers each
`==` that the normal form leaves open. It sees to it that the answer holds whenever the capture is used.
"""

from __future__ import annotations

import math
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any, Protocol, TypeAlias

Bounds = tuple[float, float]


class Oracle(Protocol):
    def present(self, size: Size) -> int | None:
        """Its value in the call that is being captured, if it has one."""

    def is_zero(self, size: Size) -> bool: ...

    def settles_clamp(self, operand: Polynomial) -> bool | None:
        """Whether `max(operand, 0)` is `operand` rather than 0, or None to leave that open."""


class _ThreadState(threading.local):
    oracle: Oracle | None = None


asking = _ThreadState()


@contextmanager
def answered_by(oracle: Oracle | None) -> Iterator[None]:
    outer, asking.oracle = asking.oracle, oracle
    try:
        yield
    finally:
        asking.oracle = outer


class Atom:
    """A factor that polynomial arithmetic cannot look into. Atoms are ordered by `key`."""

    def __init__(self, key: str, bounds: Bounds, symbols: frozenset[Symbol]) -> None:
        self.key = key
        self.bounds = bounds
        self.symbols = symbols

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Atom) or self.key != other.key or self.bounds != other.bounds:
            return False
        # Symbols of one name but different ranges may give quotients with the same range.
        return isinstance(self, Symbol) or self.symbols == other.symbols

    def __hash__(self) -> int:
        return hash(self.key)

    def __lt__(self, other: Atom) -> bool:
        return self.key < other.key

    def __repr__(self) -> str:
        return self.key

    @cached_property
    def size(self) -> Polynomial:
        return Polynomial((((self,), 1),))

    @property
    def operands(self) -> tuple[Size, ...]:
        return ()


class Symbol(Atom):
    def __init__(self, name: str, low: int = 0, high: float = math.inf) -> None:
        super().__init__(name, (low, high), frozenset())
        self.symbols = frozenset([self])


class Quotient(Atom):
    """`dividend // divisor`. The divisor is never negative; where it is zero the value is unused."""

    def __init__(self, dividend: Size, divisor: Size) -> None:
        (low, high), (least, most) = bounds(dividend), bounds(divisor)
        least = max(least, 1)
        limits = (
            low // least if -math.inf < low < 0 else low // most if low > 0 and most == least else min(low, 0),
            high // least if 0 < high < math.inf else max(high, 0),
        )
        super().__init__(f"({_factor(dividend)} // {_factor(divisor)})", limits, symbols(dividend) | symbols(divisor))
        self.dividend, self.divisor = dividend, divisor

    @property
    def operands(self) -> tuple[Size, ...]:
        return self.dividend, self.divisor


class PositivePart(Atom):
    """`max(operand, 0)`."""

    def __init__(self, operand: Polynomial) -> None:
        super().__init__(f"max({operand}, 0)", (0, bounds(operand)[1]), operand.symbols)
        self.operand = operand

    @property
    def operands(self) -> tuple[Size, ...]:
        return (self.operand,)


Monomial = tuple[Atom, ...]
Term = tuple[Monomial, int]


class Polynomial:
    """A size that is not a constant. Build one from `Symbol(...).size` and arithmetic."""

    def __init__(self, terms: tuple[Term, ...]) -> None:
        self.terms = terms
        self._hash = hash(terms)

    @cached_property
    def symbols(self) -> frozenset[Symbol]:
        return frozenset().union(*(atom.symbols for monomial, _ in self.terms for atom in monomial))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, int | Polynomial):
            return NotImplemented
        return self.terms == terms(other) or (asking.oracle is not None and asking.oracle.is_zero(self - other))

    def __bool__(self) -> bool:
        return self != 0

    def __hash__(self) -> int:
        return self._hash

    def __add__(self, other: Size) -> Size:
        return _collect(self.terms + terms(other)) if terms(other) else self

    def __mul__(self, other: Size) -> Size:
        if isinstance(other, int):
            return self if other == 1 else other and Polynomial(tuple((a, x * other) for a, x in self.terms))
        return _collect((tuple(sorted(a + b)), x * y) for a, x in self.terms for b, y in terms(other))

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        return _floor_divide(self, other)

    def __rfloordiv__(self, other: Size) -> Size:
        return _floor_divide(other, self)

    def __mod__(self, other: Size) -> Size:
        return self - self // other * other

    def __rmod__(self, other: Size) -> Size:
        return other - other // self * self

    def __repr__(self) -> str:
        text = ""
        for monomial, factor in sorted(self.terms, key=lambda term: not term[0]):
            parts = [str(abs(factor))] * (abs(factor) != 1 or not monomial) + [atom.key for atom in monomial]
            text += (" - " if factor < 0 else " + ") + "*".join(parts)
        return text[3:] if text[1] == "+" else "-" + text[3:]


Size: TypeAlias = int | Polynomial
Shape: TypeAlias = tuple[Size, ...]


def terms(size: Size) -> tuple[Term, ...]:
    if isinstance(size, Polynomial):
        return size.terms
    return (((), size),) if size else ()


def identical(a: Size, b: Size) -> bool:
    """Equal for every value of the symbols. It asks no oracle, so it suits a shortcut that changes no result."""
    return a == b if isinstance(a, int) and isinstance(b, int) else terms(a) == terms(b)


def identical_shapes(a: Shape, b: Shape) -> bool:
    return a == b if asking.oracle is None else len(a) == len(b) and all(map(identical, a, b))


def constant_term(size: Size) -> int:
    return sum(factor for monomial, factor in terms(size) if not monomial)


def symbols(size: Size) -> frozenset[Symbol]:
    return size.symbols if isinstance(size, Polynomial) else frozenset()


def atoms(size: Size) -> Iterator[Atom]:
    """Every atom in `size`, nested ones included."""
    for monomial, _ in terms(size):
        for atom in monomial:
            yield atom
            for operand in atom.operands:
                yield from atoms(operand)


def product(sizes: Iterable[Size]) -> Size:
    result: Size = 1
    for size in sizes:
        result = result * size
    return result


def dot(indices: Iterable[Size], strides: Iterable[Size]) -> Size:
    return _collect(term for i, stride in zip(indices, strides, strict=True) for term in terms(i * stride))


def bounds(size: Size) -> Bounds:
    """An interval that holds every value `size` can take."""
    low: float = 0
    high: float = 0
    for monomial, factor in terms(size):
        ends: Bounds = (factor, factor)
        for atom in monomial:
            corners = [a * b if a and b else 0 for a in ends for b in atom.bounds]
            ends = (min(corners), max(corners))
        low, high = low + ends[0], high + ends[1]
    return low, high


def surely_at_most(a: Size, b: Size) -> bool:
    difference = b - a
    return (difference if isinstance(difference, int) else bounds(difference)[0]) >= 0


def maximum(a: Size, b: Size) -> Size:
    if surely_at_most(a, b):
        return b
    if surely_at_most(b, a):
        return a
    difference = a - b
    assert isinstance(difference, Polynomial)
    # Of max(d, 0) and max(-d, 0), the normal form uses the one with a positive leading term.
    if difference.terms[-1][1] < 0:
        return maximum(b, a)
    if asking.oracle is not None and (is_greater := asking.oracle.settles_clamp(difference)) is not None:
        return a if is_greater else b
    return b + PositivePart(difference).size


def minimum(a: Size, b: Size) -> Size:
    return a + b - maximum(a, b)


def ceil_divide(a: Size, b: Size) -> Size:
    return (a + b - 1) // b


def coefficient(size: Size, symbol: Symbol) -> Size | None:
    """How much `size` grows with each step of `symbol`, or None if that is not the same for every step."""
    slope = []
    for monomial, factor in terms(size):
        involved = [atom for atom in monomial if symbol in atom.symbols]
        if involved == [symbol]:
            slope.append((tuple(atom for atom in monomial if atom != symbol), factor))
        elif involved:
            return None
    return _collect(slope)


def fold(size: Size, value_of: Callable[[Atom], Any]) -> Any:
    """Compute `size` in any arithmetic, given the value of each atom."""
    total: Any = None
    for monomial, factor in reversed(terms(size)):
        term: Any = None if factor == 1 and monomial else factor
        for atom in monomial:
            term = value_of(atom) if term is None else value_of(atom) * term
        total = term if total is None else total + term
    return 0 if total is None else total


def substitute(size: Size, values: Mapping[Symbol, Size]) -> Size:
    def value_of(atom: Atom) -> Size:
        if atom.symbols.isdisjoint(values):
            return atom.size
        if isinstance(atom, Quotient):
            divisor = substitute(atom.divisor, values)
            return substitute(atom.dividend, values) // divisor if terms(divisor) else 0
        if isinstance(atom, PositivePart):
            return maximum(substitute(atom.operand, values), 0)
        return values[atom] if isinstance(atom, Symbol) else atom.size

    result: Size = fold(size, value_of)
    return result


def evaluate(size: Size, values: Mapping[Symbol, int]) -> int:
    """Like `substitute` with a value for every symbol, but far quicker."""
    if isinstance(size, int):
        return size
    total = 0
    for monomial, term in size.terms:
        for atom in monomial:
            if isinstance(atom, Symbol):
                term *= values[atom]
            elif isinstance(atom, Quotient):
                divisor = evaluate(atom.divisor, values)
                term *= divisor and evaluate(atom.dividend, values) // divisor
            else:
                term *= max(evaluate(atom.operands[0], values), 0)
        total += term
    return total


def estimate(size: Size) -> int:
    """A typical value, for decisions that affect only speed."""
    if isinstance(size, int):
        return size
    if asking.oracle is not None and (value := asking.oracle.present(size)) is not None:
        return value
    typical = {symbol: int(min(max(symbol.bounds[0], 256), symbol.bounds[1])) for symbol in size.symbols}
    return concrete(substitute(size, typical))


def concrete(size: Size) -> int:
    assert isinstance(size, int), f"{size} is symbolic"
    return size


def _collect(loose_terms: Iterable[Term]) -> Size:
    factors: dict[Monomial, int] = {}
    for monomial, factor in loose_terms:
        factors[monomial] = factors.get(monomial, 0) + factor
    kept = tuple(sorted(term for term in factors.items() if term[1]))
    if not kept:
        return 0
    return Polynomial(kept) if kept[-1][0] else kept[0][1]


def _floor_divide(dividend: Size, divisor: Size) -> Size:
    if identical(divisor, 1):
        return dividend
    if identical(dividend, divisor):
        return 1
    if isinstance(divisor, int) and divisor <= 0:
        if divisor == 0:
            raise ZeroDivisionError("integer division or modulo by zero")
        return -dividend // -divisor
    whole: list[Term] = []
    rest = dividend
    if len(terms(divisor)) == 1:
        ((unit, scale),) = terms(divisor)
        for monomial, factor in terms(dividend):
            if factor % scale == 0 and Counter(unit) <= Counter(monomial):
                whole.append((tuple((Counter(monomial) - Counter(unit)).elements()), factor // scale))
        rest = dividend - _collect(whole) * divisor
    if isinstance(rest, int) and isinstance(divisor, int):
        return _collect(whole) + rest // divisor
    if not terms(rest) or (surely_at_most(0, rest) and surely_at_most(rest + 1, divisor)):
        return _collect(whole)
    return _collect(whole) + Quotient(rest, divisor).size


def _factor(size: Size) -> str:
    text = str(size)
    return text if text.replace("_", "").isalnum() else f"({text})"

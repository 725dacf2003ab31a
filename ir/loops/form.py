"""The loop form: buffers, scalar expressions, statements, loops and kernels."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from typing import NamedTuple

from aotgrad.ir import ops, sizes
from aotgrad.ir.graph import Node
from aotgrad.ir.op import Attrs, Pointwise, Reduction, Routine
from aotgrad.ir.sizes import Atom, Shape, Size, Symbol
from aotgrad.ir.types import TensorType, contiguous_strides
from aotgrad.runtime import dtypes

PART = Symbol("$part")
"""Which of a kernel's parts is running. The `$` keeps it apart from users' symbols."""
STEP = Symbol("$step")
"""Which of a `Repeat`'s steps is running."""

SHUFFLED_STRIDE = 4
"""Up to this stride, a vector is loaded with its gaps and shuffled, which is far quicker than a gather."""
SHORT_SUM = 128
"""So many float32 terms can be added one at a time before the rounding errors matter."""


class Place(Enum):
    INPUT = "input"
    OUTPUT = "output"
    WORKSPACE = "workspace"
    STACK = "stack"
    REGISTER = "register"


@dataclass(eq=False)
class Buffer:
    name: str
    type: TensorType
    strides: Shape
    place: Place
    offset: Size = 0
    """Bytes from the start of the workspace."""
    copies: Size = 1
    """If there are several, one after another, each part of a kernel has its own."""
    users_name: str | None = None

    @classmethod
    def temporary(cls, name: str, type: TensorType) -> Buffer:
        return cls(name, type, contiguous_strides(type.shape), Place.WORKSPACE)

    @property
    def nbytes(self) -> Size:
        return self.copies * self.type.nbytes

    @property
    def span(self) -> Size:
        """Elements from the first to just past the last, if there are any."""
        return 1 + sizes.dot((size - 1 for size in self.type.shape), self.strides)


class Expr:
    """A scalar computed at each point of a loop nest. Equal expressions are the same object."""

    dtype: dtypes.dtype

    @property
    def children(self) -> tuple[Expr, ...]:
        return ()

    @cached_property
    def symbols(self) -> frozenset[Symbol]:
        return frozenset().union(*(child.symbols for child in self.children))


@dataclass(eq=False)
class Number(Expr):
    dtype: dtypes.dtype
    value: float


@dataclass(eq=False)
class IndexValue(Expr):
    """A size or a position, as an int64."""

    size: Size
    dtype: dtypes.dtype = dtypes.int64

    @property
    def children(self) -> tuple[Expr, ...]:
        return _indirections([self.size])

    @cached_property
    def symbols(self) -> frozenset[Symbol]:
        return sizes.symbols(self.size)


@dataclass(eq=False)
class Element(Expr):
    """One element of a buffer: a load, or the target of a statement."""

    buffer: Buffer
    index: Shape
    version: int = 0
    """How often the buffer has been updated. It keeps an old value from being taken for a new one."""

    def __post_init__(self) -> None:
        self.dtype = self.buffer.type.dtype
        self._addresses: dict[Shape, Size] = {}

    @property
    def address(self) -> Size:
        strides = self.buffer.strides  # they change as layouts are settled
        if strides not in self._addresses:
            self._addresses[strides] = sizes.dot(self.index, strides)
        return self._addresses[strides] + (0 if self.buffer.copies == 1 else PART.size * self.buffer.type.numel)

    @cached_property
    def children(self) -> tuple[Expr, ...]:
        return _indirections(self.index)

    @cached_property
    def symbols(self) -> frozenset[Symbol]:
        return frozenset().union(*map(sizes.symbols, self.index))


@dataclass(eq=False)
class Apply(Expr):
    dtype: dtypes.dtype
    op: Pointwise
    operands: tuple[Expr, ...]

    @property
    def children(self) -> tuple[Expr, ...]:
        return self.operands


class Indirect(Atom):
    """A position that comes from data, such as the index of a gather."""

    def __init__(self, number: int, expr: Expr) -> None:
        super().__init__(f"<{number}>", (0, float("inf")), expr.symbols)
        self.expr = expr


def _indirections(index: Iterable[Size]) -> tuple[Expr, ...]:
    return tuple(atom.expr for size in index for atom in sizes.atoms(size) if isinstance(atom, Indirect))


def subexpressions(roots: Iterable[Expr]) -> list[Expr]:
    """Each expression under `roots` once, operands first."""
    ordered: dict[Expr, None] = {}

    def visit(expr: Expr) -> None:
        if expr not in ordered:
            for child in expr.children:
                visit(child)
            ordered[expr] = None

    for root in roots:
        visit(root)
    return list(ordered)


class Axis(NamedTuple):
    variable: Symbol
    extent: Size


class Provenance(NamedTuple):
    """The node that a statement or kernel gives its value, and those without a buffer that it computes on the way."""

    node: Node
    fused: tuple[Node, ...] = ()
    chore: str | None = None
    """Set if it does not compute the node, but only helps with that."""

    def for_chore(self, chore: str) -> Provenance:
        return Provenance(self.node, (), chore)


class Requirement(NamedTuple):
    holds: Expr
    number: int
    """Which of the plan's faults is reported where it does not hold."""


@dataclass(eq=False)
class Statement:
    """`target = value` at every point of `axes`, outermost first.

    With a `reduction`, the values for one target are combined. If the statement `accumulates`, they
    are combined with what the target holds; otherwise the reduced axes are the innermost ones.
    """

    axes: tuple[Axis, ...]
    target: Element
    value: Expr
    origin: Provenance | None
    reduction: Reduction | None = None
    accumulates: bool = False
    requirement: Requirement | None = None
    unrolled: tuple[Axis, ...] = ()
    """Short axes within all the others, which take no loop and so do not stand in the way of fusion."""

    @property
    def points(self) -> Size:
        return sizes.product(axis.extent for axis in (*self.axes, *self.unrolled))

    @property
    def roots(self) -> list[Expr]:
        return [self.value, *self.target.children, *([self.requirement.holds] if self.requirement else [])]

    @cached_property
    def expressions(self) -> list[Expr]:
        return subexpressions(self.roots)

    @cached_property
    def reads(self) -> list[Element]:
        return [expr for expr in self.expressions if isinstance(expr, Element)]

    @cached_property
    def cost(self) -> int:
        """At one point of `axes`."""
        copies = sizes.concrete(sizes.product(axis.extent for axis in self.unrolled))
        return copies * (1 + sum(expr.op.cost if isinstance(expr, Apply) else 1 for expr in self.expressions))

    @cached_property
    def is_indirect(self) -> bool:
        """Whether some position comes from data."""
        return any(expr.children for expr in (self.target, *self.expressions) if not isinstance(expr, Apply))

    @property
    def can_fail(self) -> bool:
        return self.requirement is not None

    @property
    def is_serial(self) -> bool:
        """A check reports its first failure, and a scatter may hit one element from anywhere."""
        return self.can_fail or bool(self.target.children)

    def reduces(self, variable: Symbol) -> bool:
        return self.reduction is not None and variable not in self.target.symbols


class Strided(NamedTuple):
    """A tensor within a buffer."""

    buffer: Buffer
    offset: Size
    strides: Shape

    @classmethod
    def whole(cls, buffer: Buffer) -> Strided:
        return cls(buffer, 0, buffer.strides)


@dataclass(eq=False)
class Opaque:
    """A kernel that shares no loop with another. It may read what it writes."""

    origin: Provenance | None

    @property
    def reads(self) -> list[Strided]:
        raise NotImplementedError

    @property
    def writes(self) -> list[Strided]:
        raise NotImplementedError

    @property
    def can_fail(self) -> bool:
        return False

    @property
    def buffers(self) -> list[Buffer]:
        return list(dict.fromkeys(each.buffer for each in self.reads + self.writes))

    @property
    def targets(self) -> set[Buffer]:
        return {each.buffer for each in self.writes}

    @cached_property
    def starts(self) -> dict[Buffer, int]:
        return _starts((each.buffer, each.offset) for each in self.reads + self.writes)


@dataclass(eq=False)
class Product(Opaque):
    """`out = a @ b`, for a batch of matrices. The columns of `out` are adjacent in memory."""

    batch: Shape
    rows: Shape
    depth: Shape
    """The dimensions of `a` after the batch are `rows` and then `depth`. Each counts as one for `b` and `out`."""
    n: Size
    a: Strided
    b: Strided
    out: Strided
    pieces: int = 1
    """The depth is cut into so many, each with a result of its own. They are the first dimension of `out`."""
    accumulates: bool = False

    @property
    def m(self) -> Size:
        return sizes.product(self.rows)

    @property
    def k(self) -> Size:
        return sizes.product(self.depth)

    @property
    def reads(self) -> list[Strided]:
        return [self.a, self.b]

    @property
    def writes(self) -> list[Strided]:
        return [self.out]


@dataclass(eq=False)
class Problems(Opaque):
    """A routine, run for each of `count` problems that lie one after another in memory."""

    op: Routine
    attrs: Attrs
    count: Size
    chunk: Size
    """How many problems one part solves."""
    out: Strided
    operands: list[Strided]
    shapes: list[Shape]
    """Of one problem's result, and then its operands."""
    scratch: Buffer | None
    """With a row for each part."""

    @property
    def parts(self) -> Size:
        return 1 if self.chunk == self.count else sizes.ceil_divide(self.count, self.chunk)

    @property
    def reads(self) -> list[Strided]:
        return self.operands

    @property
    def writes(self) -> list[Strided]:
        return [self.out, *([Strided.whole(self.scratch)] if self.scratch else [])]


class Call(NamedTuple):
    """One plan, run from another."""

    plan: Plan
    arguments: list[Strided]
    workspace: Buffer
    first_fault: int
    """Where the plan's faults start among its caller's."""


@dataclass(eq=False)
class Caller(Opaque):
    """A kernel that runs other plans."""

    calls: list[Call]
    results: list[Strided]

    @property
    def reads(self) -> list[Strided]:
        return [argument for call in self.calls for argument in call.arguments]

    @property
    def writes(self) -> list[Strided]:
        return self.results + [Strided.whole(call.workspace) for call in self.calls]

    @property
    def can_fail(self) -> bool:
        return any(call.plan.faults for call in self.calls)


@dataclass(eq=False)
class Repeat(Caller):
    """Makes its one call for each `STEP` below `length`, or without one, while the first argument is true."""

    length: Size | None


@dataclass(eq=False)
class Branch(Caller):
    """Makes its first call if the predicate is true, and otherwise its second."""

    predicate: Strided

    @property
    def reads(self) -> list[Strided]:
        return [self.predicate, *super().reads]


@dataclass(eq=False)
class Loop:
    variable: Symbol
    extent: Size
    body: list[Loop | Statement]
    absorbed: tuple[Symbol, ...] = ()
    """Variables of outer loops that were merged into this one. They stay at 0."""
    chunk: Size | None = None
    """If set, each part of the kernel runs this many of the iterations."""
    prefetches: Sequence[Element] = ()
    """What each iteration asks the cache for. It may lie outside its buffer."""

    @property
    def is_innermost(self) -> bool:
        return all(isinstance(each, Statement) for each in self.body)


Body = list[Loop | Statement]


def statements_with_loops(body: Body, around: tuple[Loop, ...] = ()) -> Iterator[tuple[Statement, tuple[Loop, ...]]]:
    for each in body:
        if isinstance(each, Loop):
            yield from statements_with_loops(each.body, (*around, each))
        else:
            yield each, around


def statements(body: Body) -> list[Statement]:
    return [statement for statement, _ in statements_with_loops(body)]


@dataclass(eq=False)
class Nest:
    """A kernel made of loops. Its parts are independent, and may run on any threads."""

    body: Body
    parts: Size = 1

    @property
    def buffers(self) -> list[Buffer]:
        return list(dict.fromkeys(e.buffer for s in statements(self.body) for e in (*s.reads, s.target)))

    @property
    def targets(self) -> set[Buffer]:
        return {each.target.buffer for each in statements(self.body)}

    @property
    def requirement(self) -> Requirement | None:
        """A kernel has at most one."""
        return next((each.requirement for each in statements(self.body) if each.requirement), None)

    @property
    def can_fail(self) -> bool:
        return self.requirement is not None

    @cached_property
    def starts(self) -> dict[Buffer, int]:
        return _starts((e.buffer, e.address) for s in statements(self.body) for e in (*s.reads, s.target))


def walk_as_one(outer: Symbol, inner: Symbol, inner_extent: Size, members: Iterable[Statement]) -> bool:
    """Whether each step of `outer` goes on where `inner` ended, wherever these statements use the two."""
    for statement in members:
        positions = [each.size for each in statement.expressions if isinstance(each, IndexValue)]
        for position in (*positions, *(element.address for element in (statement.target, *statement.reads))):
            step = sizes.coefficient(position, inner)
            if step is None or sizes.coefficient(position, outer) != step * inner_extent:
                return False
    return True


def _starts(addresses: Iterable[tuple[Buffer, Size]]) -> dict[Buffer, int]:
    """The buffers that a kernel is handed, and the element that each pointer is moved to first.

    The steps of an unrolled loop differ only in these, so they can share their code.
    """
    starts: dict[Buffer, int] = {}
    for buffer, address in addresses:
        if buffer.place not in (Place.STACK, Place.REGISTER):
            start = sizes.constant_term(address)
            starts[buffer] = min(start, starts.get(buffer, start))
    return starts


Task = Statement | Opaque
Kernel = Nest | Opaque


@dataclass(eq=False)
class Plan:
    """A whole program. Its arguments are the graph's inputs, then its outputs, then `literals`."""

    name: str
    arguments: list[Buffer]
    literals: list[dtypes.Array]
    kernels: list[Kernel]
    workspace_bytes: Size
    faults: list[ops.Fault] = field(default_factory=list)

    def all_kernels(self) -> Iterator[Kernel]:
        """With those of the plans that it calls."""
        for kernel in self.kernels:
            yield kernel
            for call in kernel.calls if isinstance(kernel, Caller) else ():
                yield from call.plan.all_kernels()


def loop_axes(extents: Iterable[Size], prefix: str = "$i") -> tuple[Axis, ...]:
    """Variables are named by depth, so statements that loop alike have equal indices."""
    return tuple(
        Axis(Symbol(f"{prefix}{depth}", 0, max(sizes.bounds(extent)[1] - 1, 0)), extent)
        for depth, extent in enumerate(extents)
    )


def accumulator_dtype(reduction: Reduction, dtype: dtypes.dtype, terms: Size) -> dtypes.dtype:
    """A long float32 sum that takes its terms one at a time is kept in float64, or it would drift."""
    drifts = reduction is ops.sum and dtype is dtypes.float32 and not sizes.surely_at_most(terms, SHORT_SUM)
    return dtypes.float64 if drifts else dtype

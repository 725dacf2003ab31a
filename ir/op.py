"""What a primitive op is, and what it can be applied to."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol, Self, TypeVar

import numpy as np

from aotgrad.ir.sizes import Shape
from aotgrad.ir.types import TensorType
from aotgrad.runtime import dtypes
from aotgrad.runtime.dtypes import Array

Attrs = Mapping[str, Any]
OPS: dict[str, Op] = {}


class Value(Protocol):
    """A graph node or a tensor. Derivative rules are written once, for both.

    The names have underscores only to stay out of `Tensor`'s public namespace.
    """

    @property
    def _type(self) -> TensorType: ...

    def _apply(self, op: Op, operands: Sequence[Self], attrs: Attrs) -> Self:
        """Apply `op` in the world that this value belongs to."""


V = TypeVar("V", bound=Value)


class Rule:
    """Carries the gradient `g` of an op's result to one operand.

    Its parameters say what it reads, and so what has to be saved: `g`, `out`, operands and
    attributes by name, and `types`, the operands' types.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.reads = tuple(inspect.signature(function).parameters)


@dataclass(eq=False, repr=False)
class Op:
    """One primitive. Creating it enters it into `OPS`."""

    name: str
    operands: tuple[str, ...]
    meta: Callable[..., TensorType]
    """(op, *operand types, **attrs) -> result type. Raises for arguments that do not fit."""
    evaluate: Callable[..., Any]
    """(*arrays, **attrs) -> array. The NumPy reference, which eager mode runs."""
    derivative: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    """A `Rule` for each differentiable operand. A rule's result is summed down to the operand's shape."""

    tangent: Callable[..., Any] | None = field(default=None, kw_only=True)
    """(*tangents, *operands, out, **attrs) -> the tangent of `out`, where that does not follow from the rules."""
    moves_data: bool = field(default=False, kw_only=True)
    """Whether it does no arithmetic of its own. Other ops get 16-bit floats as float32, and round their result."""

    def __post_init__(self) -> None:
        assert self.name not in OPS, f"two ops are named {self.name}"
        OPS[self.name] = self

    def __repr__(self) -> str:
        return self.name

    @cached_property
    def rules(self) -> tuple[Rule | None, ...]:
        return tuple(Rule(self.derivative[name]) if name in self.derivative else None for name in self.operands)

    def __call__(self, *operands: V | float, **attrs: Any) -> V:
        """Apply the op. A Python number takes the dtype of the last operand that is a value."""
        like = next(each for each in reversed(operands) if not isinstance(each, int | float))
        values = [constant(like, each) if isinstance(each, int | float) else each for each in operands]
        return like._apply(self, values, attrs)

    def run(self, arrays: Sequence[Array], attrs: Attrs, dtype: dtypes.dtype) -> Array:
        """Evaluate on arrays, quietly. `dtype` is the result's."""
        with np.errstate(all="ignore"):
            if not self.moves_data:
                arrays = [dtypes.widened(each) for each in arrays]
            return np.asarray(self.evaluate(*arrays, **attrs), dtype._numpy)


@dataclass(eq=False, repr=False, kw_only=True)
class Pointwise(Op):
    """Maps broadcast operands element by element. Its Jacobian is diagonal: the rules are their own transposes."""

    cost: int = 1
    """Roughly the instructions per vector; fusion and partitioning weigh recomputation by it."""
    doc: str | None = None
    """With one, the op is a public function and method as it stands, which computes integers and bools as floats."""


@dataclass(eq=False, repr=False, kw_only=True)
class Reduction(Op):
    """Folds `dims` of its operand with `combine`."""

    combine: Pointwise
    identity: Callable[[dtypes.dtype], float]


@dataclass(eq=False, repr=False, kw_only=True)
class View(Op):
    """Shows its operand's elements in another arrangement, without copying them."""

    strides: Callable[..., Shape | None]
    """(shape, strides, **attrs) -> the view's strides, or None if this memory cannot be shown that way."""
    source_index: Callable[..., Shape]
    """(index, source_shape, **attrs) -> where the operand holds the view's element `index`."""
    put_back: Callable[..., Any]
    """(source, new, **attrs) -> the operand, as it is after `new` was written through the view."""
    moves_data: bool = True


@dataclass(eq=False, repr=False, kw_only=True)
class Routine(Op):
    """Solves many small problems, each in steps that depend on one another, so it has native code of its own.

    A problem takes the last `rank` dimensions of the first operand. All operands and the result start with the others.
    """

    rank: int
    scratch: Callable[..., TensorType] | None = None
    """(*operand types, **attrs) -> the memory that the code may use. The types are those of one problem."""


def constant(like: V, value: Any, shape: Shape = ()) -> V:
    """`value`, in the world and dtype of `like`."""
    return like._apply(OPS["full"], (), {"value": value, "dtype": like._type.dtype, "shape": shape})

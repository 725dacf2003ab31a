"""Ops whose addresses come from data, and the check that makes them safe."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from aotgrad.ir.op import Op, Reduction, constant
from aotgrad.ir.ops import contractions, order, sources, views
from aotgrad.ir.ops.pointwise import cast, eq, where
from aotgrad.ir.ops.views import replace_at
from aotgrad.ir.types import TensorType
from aotgrad.runtime import dtypes
from aotgrad.runtime.dtypes import Array

__all__ = [
    "SCATTERS",
    "Fault",
    "Scatter",
    "check",
    "gather",
    "require_ok",
    "scatter",
    "scatter_add",
    "scatter_max",
    "scatter_min",
    "scatter_mul",
]  # fmt: skip


class Fault(NamedTuple):
    """The exception that a failed check raises. `{}` in the message stands for the offending value."""

    exception: type[Exception]
    message: str

    def error(self, value: int) -> Exception:
        return self.exception(self.message.replace("{}", str(value)))

    def __repr__(self) -> str:
        return f"{self.exception.__name__}({self.message!r})"


@dataclass(eq=False, repr=False, kw_only=True)
class Scatter(Op):
    """Takes each element of `new` to the place in `x` from which `gather` would read it."""

    reduction: Reduction | None
    """How it is combined with what is there. If None, the last to arrive stays."""


def _check_meta(op: Op, x: TensorType, ok: TensorType, *, fault: Fault) -> TensorType:
    if x.dtype._kind is not dtypes.Kind.INTEGER or ok != TensorType(dtypes.bool, x.shape):
        raise RuntimeError(f"{op}: expected integers and a verdict on each, got {x} and {ok}")
    return x


def require_ok(x: Array, ok: Array, fault: Fault) -> None:
    if not ok.all():
        raise fault.error(int(x[~ok][0]))


def _check(x: Array, ok: Array, *, fault: Fault) -> Array:
    require_ok(x, ok, fault)
    return x.copy()


def _gather_meta(op: Op, x: TensorType, index: TensorType, *, dim: int) -> TensorType:
    if index != TensorType(dtypes.int64, replace_at(x.shape, dim, index.shape[dim])):
        raise RuntimeError(f"{op}: index {index} does not fit {x} along dimension {dim}")
    return TensorType(x.dtype, index.shape)


def _shared_line(index: Array, dim: int) -> Any:
    """The positions if they are the same in every line, or None. Whole rows can then move, which is far quicker."""
    if index.size and all(index.strides[d] == 0 or index.shape[d] == 1 for d in range(index.ndim) if d != dim):
        line: tuple[Any, ...] = tuple(slice(None) if d == dim else 0 for d in range(index.ndim))
        return index[line]
    return None


def _gather(x: Array, index: Array, *, dim: int) -> Any:
    line = _shared_line(index, dim)
    return np.take_along_axis(x, index, dim) if line is None else x.take(line, dim)


def _addresses(index: Array, dim: int) -> tuple[Any, ...]:
    if (line := _shared_line(index, dim)) is not None:
        return (*[slice(None)] * dim, line)
    return replace_at(tuple(np.indices(index.shape, sparse=True)), dim, index)


def _scatter_meta(op: Op, x: TensorType, index: TensorType, new: TensorType, *, dim: int) -> TensorType:
    if new != _gather_meta(op, x, index, dim=dim):
        raise RuntimeError(f"{op}: cannot put {new} into {x} at index {index}")
    return x


def _define_scatter(
    name: str,
    reduction: Reduction | None,
    put: Callable[..., None],
    tangent: Callable[..., Any] | None = None,
    **derivative: Callable[..., Any],
) -> Scatter:
    def evaluate(x: Array, index: Array, new: Array, *, dim: int) -> Array:
        result = x.copy()
        put(result, _addresses(index, dim), new)
        return result

    traits: dict[str, Any] = {"reduction": reduction, "tangent": tangent, "moves_data": reduction is None}
    return Scatter(name, ("x", "index", "new"), _scatter_meta, evaluate, derivative, **traits)


def _gradient_of_kept(g: Any, index: Any, dim: int) -> Any:
    return scatter(g, index, constant(g, 0, index._type.shape), dim=dim)


def _gradient_of_written(g: Any, index: Any, types: Sequence[TensorType], dim: int) -> Any:
    """What a later element overwrites gets none."""
    shape = index._type.shape
    along_dim = replace_at((1,) * len(shape), dim, shape[dim])
    turns = views.expand(
        views.reshape(g._apply(sources.iota, (), {"length": shape[dim]}), shape=along_dim), shape=shape
    )
    last_turns = scatter(constant(index, 0, types[0].shape), index, turns, dim=dim)
    return where(eq(gather(last_turns, index, dim=dim), turns), gather(g, index, dim=dim), 0)


def _define_nonlinear_scatter(
    name: str, reduction: Reduction, fold: np.ufunc, of_x: Callable[..., Any], of_new: Callable[..., Any]
) -> Scatter:
    """`of_x` and `of_new` map (x, index, new, out, dim) to the slope of each element's one result."""

    def tangent(dx: Any, _: None, dnew: Any, x: Any, index: Any, new: Any, out: Any, *, dim: int) -> Any:
        total = constant(x, 0, x._type.shape) if dx is None else dx * of_x(x, index, new, out, dim)
        return total if dnew is None else scatter_add(total, index, dnew * of_new(x, index, new, out, dim), dim=dim)

    return _define_scatter(
        name,
        reduction,
        fold.at,
        tangent,
        x=lambda g, x, index, new, out, dim: g * of_x(x, index, new, out, dim),
        new=lambda g, x, index, new, out, dim: gather(g, index, dim=dim) * of_new(x, index, new, out, dim),
    )


def _ties(x: Any, index: Any, new: Any, out: Any, dim: int) -> tuple[Any, Any, Any]:
    """Which elements of `x` and of `new` equal their result, and how many do for each result."""
    in_x, in_new = (cast(eq(*pair), dtype=x._type.dtype) for pair in ((x, out), (new, gather(out, index, dim=dim))))
    return in_x, in_new, scatter_add(in_x, index, in_new, dim=dim)


def _share_of_x(x: Any, index: Any, new: Any, out: Any, dim: int) -> Any:
    in_x, _, count = _ties(x, index, new, out, dim)
    return in_x / count


def _share_of_new(x: Any, index: Any, new: Any, out: Any, dim: int) -> Any:
    _, in_new, count = _ties(x, index, new, out, dim)
    return in_new / gather(count, index, dim=dim)


def _product_of_arrivals(x: Any, index: Any, new: Any, out: Any, dim: int) -> Any:
    return scatter_mul(constant(x, 1, x._type.shape), index, new, dim=dim)


def _product_of_the_rest(x: Any, index: Any, new: Any, out: Any, dim: int) -> Any:
    """An element that is not zero is divided out. For the zeros, sorting brings those of one place together."""
    is_zero = eq(new, 0)
    nonzeros, last = where(is_zero, 1, new), len(x._type.shape) - 1
    swap = tuple({dim: last, last: dim}.get(each, each) for each in range(last + 1))
    places, zeros = (views.permute(each, dims=swap) for each in (index, where(is_zero, new, 1)))
    by_place = order.argsort(places, length=index._type.shape[dim], descending=False)
    joined = eq(*order.link_ends(gather(places, by_place, dim=last)))
    of_zeros = order.product_of_others(gather(zeros, by_place, dim=last), joined)
    of_zeros = scatter_add(constant(x, 0, places._type.shape), by_place, of_zeros, dim=last)
    return (
        gather(scatter_mul(x, index, nonzeros, dim=dim), index, dim=dim) / nonzeros * views.permute(of_zeros, dims=swap)
    )


# Returns its operand, so that whatever relies on the check also depends on it.
check = Op("check", ("x", "ok"), _check_meta, _check)

# The rest trust their indices, which must come from a check.
gather: Op = Op(
    "gather",
    ("x", "index"),
    _gather_meta,
    _gather,
    {"x": lambda g, index, types, dim: scatter_add(constant(g, 0, types[0].shape), index, g, dim=dim)},
    moves_data=True,
)
scatter: Scatter = _define_scatter("scatter", None, operator.setitem, x=_gradient_of_kept, new=_gradient_of_written)
scatter_add: Scatter = _define_scatter(
    "scatter_add", contractions.sum, np.add.at, x=lambda g: g, new=lambda g, index, dim: gather(g, index, dim=dim)
)
scatter_mul: Scatter = _define_nonlinear_scatter(
    "scatter_mul", contractions.prod, np.multiply, _product_of_arrivals, _product_of_the_rest
)
scatter_max = _define_nonlinear_scatter("scatter_max", contractions.amax, np.maximum, _share_of_x, _share_of_new)
scatter_min = _define_nonlinear_scatter("scatter_min", contractions.amin, np.minimum, _share_of_x, _share_of_new)
SCATTERS = (scatter, scatter_add, scatter_mul, scatter_max, scatter_min)

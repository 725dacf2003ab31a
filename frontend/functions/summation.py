"""Einstein summation. Operands are contracted in pairs, each by one matrix product."""

from __future__ import annotations

import itertools
import re
import string
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from aotgrad.frontend import dispatch, symbolic
from aotgrad.frontend.functions.binding import function, require_tensors
from aotgrad.frontend.functions.conversion import contiguous
from aotgrad.frontend.functions.diagonals import diagonal_copy
from aotgrad.frontend.functions.products import multiply
from aotgrad.frontend.functions.rearranging import distinct_dims, movedim, spread_tensors
from aotgrad.frontend.tensor import Tensor
from aotgrad.ir import ops, sizes
from aotgrad.ir.sizes import Shape, Size

Label = str | int
"""A letter, or a number for a dimension that has none: those under an ellipsis count back from -1."""

_LETTERS = string.ascii_uppercase + string.ascii_lowercase
_SUBSCRIPTS = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


class _Factor(NamedTuple):
    tensor: Tensor
    labels: list[Label]

    @property
    def extents(self) -> dict[Label, Size]:
        return dict(zip(self.labels, self.tensor._type.shape, strict=True))

    def arranged(self, order: Sequence[Label], shape: Shape) -> Tensor:
        """With its dimensions in `order`, which may name others too, and then in `shape`."""
        x, dims = self.tensor, tuple(self.labels.index(label) for label in order if label in self.labels)
        x = x if dims == tuple(range(x.ndim)) else ops.permute(x, dims=dims)
        return x if x._type.shape == shape else ops.reshape(x, shape=shape)


def _without_repeats(op: str, factor: _Factor) -> _Factor:
    """A label that appears twice selects a diagonal."""
    x, labels = factor
    while repeated := [label for label in labels if labels.count(label) > 1]:
        dims = [dim for dim, label in enumerate(labels) if label == repeated[0]][:2]
        if x._type.shape[dims[0]] != x._type.shape[dims[1]]:
            raise RuntimeError(f"{op}: {repeated[0]} names dimensions of different sizes in {factor.tensor._type}")
        x = diagonal_copy(movedim(x, dims, (-2, -1)))
        labels = [*(label for dim, label in enumerate(labels) if dim not in dims), repeated[0]]
    return _Factor(x, labels)


def _common_extents(op: str, factors: Sequence[_Factor]) -> dict[Label, Size]:
    extents: dict[Label, Size] = {}
    for label, size in (pair for factor in factors for pair in factor.extents.items()):
        if extents.get(label, 1) == 1:
            extents[label] = size
        elif size not in (1, extents[label]):
            listed = " and ".join(str(factor.tensor._type) for factor in factors)
            raise RuntimeError(f"{op}: sizes {extents[label]} and {size} do not match, in {listed}")
    return extents


def _without_broadcasts(factor: _Factor, extents: dict[Label, Size]) -> _Factor:
    kept = [label for label, size in factor.extents.items() if size == extents[label]]
    return _Factor(factor.arranged(factor.labels, tuple(extents[label] for label in kept)), kept)


def _summed(factor: _Factor, needed: Collection[Label], *, promotes: bool = False) -> _Factor:
    x, dims = factor.tensor, [dim for dim, label in enumerate(factor.labels) if label not in needed]
    if not dims:
        return factor
    return _Factor(x.sum(dims, dtype=None if promotes else x.dtype), [each for each in factor.labels if each in needed])


def _product(op: str, a: _Factor, b: _Factor, needed: Sequence[Label]) -> _Factor:
    """Summed over the labels that are not needed any more."""
    inner = [label for label in a.labels if label in b.labels and label not in needed]
    a, b = (_summed(each, [*needed, *inner], promotes=not inner) for each in (a, b))
    extents = a.extents | b.extents
    labels = [label for label in needed if label in extents]
    if not inner:
        x, y = (each.arranged(labels, tuple(each.extents.get(label, 1) for label in labels)) for each in (a, b))
        return _Factor(x * y, labels)
    rows, columns = ([label for label in labels if label not in other.labels] for other in (b, a))
    batch = [label for label in labels if label not in rows + columns]
    if rows and columns and labels.index(columns[-1]) < labels.index(rows[0]):  # spares the result a transposition
        a, b, rows, columns = b, a, columns, rows

    def matrices(factor: _Factor, *groups: list[Label]) -> Tensor:
        merged = (sizes.product(extents[label] for label in group) for group in groups)
        return factor.arranged([*batch, *itertools.chain(*groups)], (*(extents[label] for label in batch), *merged))

    product, labels = multiply(op, matrices(a, rows, inner), matrices(b, inner, columns)), batch + rows + columns
    return _Factor(ops.reshape(product, shape=tuple(extents[label] for label in labels)), labels)


def _cheapest_pair(factors: Sequence[_Factor]) -> tuple[int, int]:
    def multiplications(pair: tuple[int, int]) -> int:
        return sizes.estimate(sizes.product((factors[pair[0]].extents | factors[pair[1]].extents).values()))

    return min(itertools.combinations(range(len(factors)), 2), key=multiplications)


def _contract(op: str, operands: Sequence[_Factor], output: Sequence[Label]) -> Tensor:
    factors = [_without_repeats(op, each) for each in operands]
    extents = _common_extents(op, factors)
    factors = [_without_broadcasts(each, extents) for each in factors]
    while len(factors) > 1:
        first, second = _cheapest_pair(factors)
        b, a = factors.pop(second), factors.pop(first)
        needed = dict.fromkeys([*output, *(label for each in factors for label in each.labels)])
        factors.insert(first, _product(op, a, b, list(needed)))
    x, labels = _summed(factors[0], output, promotes=True)
    result = ops.permute(x, dims=tuple(labels.index(label) for label in output))
    return result if x is operands[0].tensor else dispatch.as_own(result)


def _parsed(subscripts: str) -> tuple[str, bool, str]:
    """The letters before and after the ellipsis, and whether there is one."""
    match = _SUBSCRIPTS.fullmatch(subscripts)
    if match is None:
        raise RuntimeError(f"einsum: subscripts must be letters and at most one '...', got {subscripts!r}")
    return match[1], bool(match[2]), match[3]


def _labelled(x: Tensor, subscripts: str) -> _Factor:
    before, has_ellipsis, after = _parsed(subscripts)
    unnamed = x.ndim - len(before + after)
    if unnamed < 0 or (unnamed and not has_ellipsis):
        raise RuntimeError(f"einsum: the subscripts {subscripts!r} do not fit {x._type}")
    return _Factor(x, [*before, *range(-unnamed, 0), *after])


def _output_labels(subscripts: str | None, factors: Sequence[_Factor]) -> list[Label]:
    uses = Counter(label for factor in factors for label in factor.labels)
    unnamed = sorted(label for label in uses if isinstance(label, int))
    if subscripts is None:
        return [*unnamed, *sorted(label for label in uses if isinstance(label, str) and uses[label] == 1)]
    before, has_ellipsis, after = _parsed(subscripts)
    labels: list[Label] = [*before, *(unnamed if has_ellipsis else ()), *after]
    if len(set(labels)) != len(labels) or not uses.keys() >= set(labels):
        raise RuntimeError(f"einsum: each output subscript must appear once, and in an operand; got {subscripts!r}")
    return labels


def _as_equation(args: Sequence[Any]) -> list[Any]:
    """The other spelling: each operand is followed by a list of numbers, and the output's list may come last."""

    def spelled(numbers: Sequence[Any]) -> str:
        if any(each is not ... and each not in range(len(_LETTERS)) for each in numbers):
            raise ValueError(f"einsum: subscripts must lie in [0, {len(_LETTERS)}), got {numbers}")
        return "".join("..." if each is ... else _LETTERS[each] for each in numbers)

    equation = ",".join(map(spelled, args[1::2]))
    return [f"{equation}->{spelled(args[-1])}", *args[:-1:2]] if len(args) % 2 else [equation, *args[::2]]


@function
def einsum(*args: Any) -> Tensor:
    """Sums products in Einstein's notation, such as "ij,jk->ik"."""
    if len(args) < 2:
        raise ValueError("einsum: expected an equation and at least one operand")
    equation, *rest = _as_equation(args) if isinstance(args[0], Tensor) else args
    if not isinstance(equation, str):
        raise TypeError(f"einsum: the equation must be a str, got {type(equation).__name__}")
    operands = spread_tensors("einsum", rest)
    if re.search(r"\. +\.|- +>", equation):
        raise RuntimeError(f"einsum: '...' and '->' must be written without spaces, got {equation!r}")
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    if inputs.count(",") + 1 != len(operands):
        raise RuntimeError(f"einsum: the equation {equation!r} does not have {len(operands)} operands")
    factors = list(map(_labelled, operands, inputs.split(",")))
    return _contract("einsum", factors, _output_labels(output if arrow else None, factors))


@function
def tensordot(a: Tensor, b: Tensor, dims: Any = 2) -> Tensor:
    """Sums products over `dims`: a count of adjoining dimensions, or a list for each tensor."""
    require_tensors("tensordot", a, b)
    if isinstance(dims, Tensor):
        dims = dims.item() if dims.numel() == 1 else dims.tolist()
    if not isinstance(dims, Sequence):
        count = symbolic.plain_int("tensordot", dims)
        if not 0 <= count <= min(a.ndim, b.ndim):
            raise RuntimeError(f"tensordot: cannot contract {count} dimensions of {a._type} and {b._type}")
        dims = range(-count, 0), range(count)
    of_a, of_b = (distinct_dims("tensordot", listed, x.ndim) for listed, x in zip(dims, (a, b), strict=True))
    if a.dtype is not b.dtype or len(of_a) != len(of_b) or len(of_a) > min(a.ndim, b.ndim):
        raise RuntimeError(f"tensordot: cannot contract {of_a} of {a._type} with {of_b} of {b._type}")
    left: list[Label] = list(range(a.ndim))
    right: list[Label] = [of_a[of_b.index(dim)] if dim in of_b else a.ndim + dim for dim in range(b.ndim)]
    output = [label for label in left + right if label not in of_a]
    return contiguous(_contract("tensordot", [_Factor(a, left), _Factor(b, right)], output))

"""NumPy's ways to add dimensions, to stack and to split."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from aotgrad.frontend import symbolic
from aotgrad.frontend.functions import shapes
from aotgrad.frontend.functions.binding import function, method
from aotgrad.frontend.functions.rearranging import joinable, spread_tensors, with_rank
from aotgrad.frontend.tensor import Tensor, normalize_dim


def _with_depth(x: Tensor) -> Tensor:
    return x if x.ndim >= 3 else with_rank(x, 2).unsqueeze(-1)


def _for_each(op: str, widen: Callable[[Tensor], Tensor], given: Sequence[Any]) -> Any:
    results = tuple(map(widen, spread_tensors(op, given)))
    return results[0] if len(given) == 1 and isinstance(given[0], Tensor) else results


def atleast_1d(*tensors: Any) -> Any:
    """Each tensor, viewed with at least one dimension."""
    return _for_each("atleast_1d", lambda x: with_rank(x, 1), tensors)


def atleast_2d(*tensors: Any) -> Any:
    """Each tensor, viewed with at least two dimensions."""
    return _for_each("atleast_2d", lambda x: with_rank(x, 2), tensors)


def atleast_3d(*tensors: Any) -> Any:
    """Each tensor, viewed with at least three dimensions."""
    return _for_each("atleast_3d", _with_depth, tensors)


@function
def dstack(tensors: Sequence[Tensor]) -> Tensor:
    """Joins along the third dimension, after `atleast_3d`."""
    return shapes.cat([_with_depth(each) for each in joinable("dstack", tensors, 0)], 2)


@function
def column_stack(tensors: Sequence[Tensor]) -> Tensor:
    """Joins vectors and matrices as the columns of one matrix."""
    parts = joinable("column_stack", tensors, 1)
    return shapes.cat([each.unsqueeze(1) if each.ndim == 1 else each for each in parts], 1)


@method
def tensor_split(input: Tensor, indices_or_sections: Any, dim: int = 0) -> tuple[Tensor, ...]:
    """Cuts at the given positions, or into so many pieces, of which the first may be one longer."""
    if not input.ndim:
        raise RuntimeError("tensor_split: the tensor has no dimensions")
    dim = normalize_dim("tensor_split", dim, input.ndim)
    cuts = indices_or_sections.tolist() if isinstance(indices_or_sections, Tensor) else indices_or_sections
    if not isinstance(cuts, Sequence):
        size, count = input.shape[dim], symbolic.plain_int("tensor_split", cuts)
        if count < 1:
            raise RuntimeError(f"tensor_split: expected a positive number of sections, got {count}")
        cuts = list(itertools.accumulate((size + count - 1 - piece) // count for piece in range(count - 1)))
    return tuple(input[(*(slice(None),) * dim, slice(*ends))] for ends in itertools.pairwise([0, *cuts, None]))


def _split_evenly(op: str, x: Tensor, cuts: Any, dim: int, least_rank: int) -> tuple[Tensor, ...]:
    if x.ndim < least_rank or (isinstance(cuts, int | symbolic.SymInt) and (cuts < 1 or x.shape[dim] % cuts)):
        raise RuntimeError(f"{op}: cannot cut {x._type} into {cuts} equal pieces")
    return tensor_split(x, cuts, dim)


@method
def hsplit(input: Tensor, indices_or_sections: Any) -> tuple[Tensor, ...]:
    """`tensor_split` into columns, or along the only dimension."""
    return _split_evenly("hsplit", input, indices_or_sections, min(input.ndim - 1, 1), 1)


@method
def vsplit(input: Tensor, indices_or_sections: Any) -> tuple[Tensor, ...]:
    """`tensor_split` into rows."""
    return _split_evenly("vsplit", input, indices_or_sections, 0, 2)

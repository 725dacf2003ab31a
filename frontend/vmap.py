"""`vmap`: trace a function for one example, and run it for all at once."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from aotgrad.frontend import symbolic, trees
from aotgrad.frontend.functions.rearranging import movedim
from aotgrad.frontend.functions.shapes import cat, split, stack
from aotgrad.frontend.modes import current
from aotgrad.frontend.regions.orders import AtOnce
from aotgrad.frontend.regions.region import Region, Scope, Surroundings, UntraceableCallback
from aotgrad.frontend.regions.steps import Results
from aotgrad.frontend.regions.sweep import sweep
from aotgrad.frontend.tensor import Tensor
from aotgrad.ir.graph import Node, needed_for


def vmap(
    func: Callable[..., Any],
    in_dims: Any = 0,
    out_dims: Any = 0,
    randomness: str = "error",
    *,
    chunk_size: int | None = None,
) -> Callable[..., Any]:
    """Map `func` over dimension `in_dims` of its arguments, and stack its results along `out_dims`.

    Either is one int, or is nested like the arguments or results. None is for what all examples share.
    """
    if randomness not in ("error", "different", "same"):
        raise RuntimeError(f"vmap: randomness must be 'error', 'different' or 'same', got {randomness!r}")
    if chunk_size is not None and chunk_size <= 0:
        raise ValueError(f"vmap: chunk_size must be None or greater than 0, got {chunk_size}")
    if chunk_size is not None and randomness == "same":
        raise NotImplementedError("vmap: chunk_size is not supported with randomness='same'")

    @functools.wraps(func, updated=())
    def mapped(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = trees.flatten(args)
        dims = _dims_for("in_dims", structure, in_dims)
        rows = {at: _batch_first(leaves[at], dim) for at, dim in enumerate(dims) if dim is not None}
        counts = [each._type.shape[0] for each in rows.values()]
        if not counts or not all(symbolic.equal(each, counts[0]) for each in counts):
            raise ValueError(f"vmap: expected tensors to map over, all with one size in that dimension, got {counts}")

        def on_example(*row: Tensor) -> Any:
            given = dict(zip(rows, row, strict=True))
            return func(*structure.filled(given.get(at, leaf) for at, leaf in enumerate(leaves)), **kwargs)

        batches = [list(rows.values())]
        if chunk_size is not None:
            batches = [list(each) for each in zip(*(split(x, chunk_size) for x in rows.values()), strict=True)]
        parts = [_stacked(on_example, each, out_dims, randomness) for each in batches]
        results, columns = parts[0][0], zip(*(stacks for _, stacks in parts), strict=True)
        return results.filled(map(_placed, columns, _dims_for("out_dims", results, out_dims)))

    return mapped


def _dims_for(name: str, structure: trees.Structure, dims: Any) -> list[int | None]:
    if structure.kind is None and isinstance(dims, tuple) and len(dims) == 1:
        (dims,) = dims
    try:
        listed = structure.leaves_of(dims, spreads=True)
    except ValueError as error:
        raise ValueError(f"vmap: {name} does not fit: {error}") from None
    if not all(each is None or isinstance(each, int) for each in listed):
        raise ValueError(f"vmap: {name} must hold ints and None, got {dims!r}")
    return listed


def _batch_first(value: Any, dim: int) -> Tensor:
    if not isinstance(value, Tensor) or not -value.ndim <= dim < value.ndim:
        found = value._type if isinstance(value, Tensor) else type(value).__name__
        raise ValueError(f"vmap: cannot map over dimension {dim} of {found}; give None in in_dims to share an argument")
    return value if dim == 0 else movedim(value, dim, 0)


def _placed(chunks: Sequence[Any], dim: int | None) -> Any:
    if dim is None:
        return chunks[0]
    whole = chunks[0] if len(chunks) == 1 else cat(chunks)
    return whole if dim == 0 else movedim(whole, 0, dim)


_Stacked = tuple[trees.Structure, list[Any]]
"""The structure of the results, and their leaves with the examples first."""


def _stacked(function: Callable[..., Any], rows: Sequence[Tensor], out_dims: Any, randomness: str) -> _Stacked:
    if rows[0].is_meta and len(rows[0]):
        return _looped(function, rows, out_dims)
    try:
        return _batched(function, rows, out_dims, randomness)
    except UntraceableCallback:
        if randomness == "same" or not len(rows[0]):
            raise
    return _looped(function, rows, out_dims)


def _flattened(result: Any, out_dims: Any) -> tuple[list[Any], trees.Structure, list[int | None]]:
    leaves, structure = trees.flatten(result)
    dims = _dims_for("out_dims", structure, out_dims)
    for leaf, dim in zip(leaves, dims, strict=True):
        if dim is not None and not isinstance(leaf, Tensor):
            raise ValueError(f"vmap: the function must return tensors, got {type(leaf).__name__}")
    return leaves, structure, dims


def _looped(function: Callable[..., Any], rows: Sequence[Tensor], out_dims: Any) -> _Stacked:
    results = [function(*(each[at] for each in rows)) for at in range(len(rows[0]))]
    _, structure, dims = _flattened(results[0], out_dims)
    columns = zip(*map(structure.leaves_of, results), strict=True)
    return structure, [column[0] if dim is None else stack(column) for column, dim in zip(columns, dims, strict=True)]


def _batched(function: Callable[..., Any], rows: Sequence[Tensor], out_dims: Any, randomness: str) -> _Stacked:
    leaves: list[Any] = []
    dims: list[int | None] = []
    structure = trees.Structure(None)
    written: list[int] = []
    region: object = None

    def step(_: object, row: list[Tensor]) -> Results:
        nonlocal leaves, structure, dims, written, region
        region, before = current.recorder, [each._data.cell.value for each in row]
        leaves, structure, dims = _flattened(function(*row), out_dims)
        for leaf, dim in zip(leaves, dims, strict=True):
            if dim is None and isinstance(leaf, Tensor) and _depends_on(leaf, before):
                raise ValueError("vmap: out_dims is None for a result that differs between examples")
        written = [at for at, each in enumerate(row) if each._data.cell.value is not before[at]]
        return Results(stacked=[*(each for each in leaves if isinstance(each, Tensor)), *(row[at] for at in written)])

    order = AtOnce(rows[0]._type.shape[0], randomness)
    stacks = iter(sweep(Surroundings(Scope("vmap")), order, step, (), rows).stacked)
    if isinstance(region, Region) and region.outer is None:
        region.fill_leftovers()
    results = [next(stacks) if isinstance(leaf, Tensor) else leaf for leaf in leaves]
    for at, value in zip(written, stacks, strict=True):
        rows[at].copy_(value)
    pairs = zip(results, dims, strict=True)
    return structure, [x[0] if dim is None and isinstance(x, Tensor) else x for x, dim in pairs]


def _depends_on(tensor: Tensor, nodes: Sequence[Node]) -> bool:
    return not needed_for([tensor._here()._data.cell.value]).isdisjoint(nodes)

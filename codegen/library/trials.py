"""Record what `selftest` expects, by running each function's graph as eager does: one NumPy op at a time."""

from __future__ import annotations

import copy
import itertools
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from aotgrad.codegen.library.interface import Export, Family, Parameter, Path, Region, Slot, Source
from aotgrad.ir import ops, sizes
from aotgrad.ir.graph import Graph, Node, rebuild, subgraph
from aotgrad.ir.op import Attrs, Op
from aotgrad.ir.substitution import evaluated
from aotgrad.ir.types import TensorType
from aotgrad.runtime import dtypes
from aotgrad.runtime.abi import Passing, Role
from aotgrad.runtime.dtypes import Array

PROBE_SAMPLES = 12
_SIZES_TO_TRY = (19, 64, 4, 1024)
_PATTERN_LENGTH = 61
_MOST_STEPS = 2000
_USUAL_STEPS = 100
_LARGEST_JITTERED = 1 << 20
_MOST_JITTERS = 8
_ELEMENTS_FOR_JITTERS = 1 << 27
_ELEMENTS_PER_OP = 1 << 12
_USUAL_ELEMENTS = 1 << 22
_RELATIVE_TOLERANCES = {2: 3e-2, 4: 1e-3, 8: 1e-7}


class Probe(NamedTuple):
    source: Source
    type: TensorType
    expected: Array
    tolerance: float


class Trial(NamedTuple):
    export: Export
    sizes: list[int]
    patterns: list[Array]
    """Each is repeated to fill an array."""
    probes: list[Probe]


class _Recipe(NamedTuple):
    """Inputs that a function might accept."""

    floats: tuple[float, float]
    integers: tuple[int, int]
    has_definite_matrices: bool = False

    def pattern(self, parameter: Parameter, shape: Sequence[int]) -> Array:
        dtype, random = parameter.type.dtype, np.random.default_rng(zlib.crc32(parameter.name.encode()))
        count = 0 if parameter.passing is Passing.OUT else min(int(np.prod(shape)), _PATTERN_LENGTH)
        if parameter.passing is Passing.VALUE:
            return np.array([0.125])
        if not dtype.is_floating_point:
            return random.integers(*self.integers, count, endpoint=True).astype(dtype._numpy)
        if self.has_definite_matrices and count and len(shape) > 1 and shape[-1] == shape[-2]:
            noise = random.uniform(0, 0.5 / shape[-1], shape[-2:])
            return (np.eye(shape[-1]) + (noise + noise.T) / 2).astype(dtype._numpy).ravel()
        return random.uniform(*self.floats, count).astype(dtype._numpy)


_RECIPES = (
    _Recipe((-1, 1), (0, 1)),
    _Recipe((0.25, 0.75), (1, 1)),
    _Recipe((0.25, 0.75), (0, 0), has_definite_matrices=True),
)


def trials_of(family: Family) -> list[Trial]:
    """For each path of each function for which inputs can be found. A backward directly follows its forward."""
    chains = [[each] for each in family.exports if each.role is Role.PLAIN]
    chains += [[each for each in family.exports if each.role is not Role.PLAIN]] * family.saves
    return [trial for chain in chains for path in range(len(chain[0].paths)) for trial in _best_trials(chain, path)]


def _best_trials(chain: Sequence[Export], number: int) -> list[Trial]:
    """The first without a NaN, or else the first that runs at all."""
    fallback: list[Trial] = []
    for values, recipe in itertools.product(_chosen_sizes(chain[0], number), _RECIPES):
        with suppress(ArithmeticError, IndexError, RuntimeError, ValueError):
            trials = _record(chain, number, values, recipe)
            if not any(np.isnan(probe.expected).any() for trial in trials for probe in trial.probes):
                return trials
            fallback = fallback or trials
    return fallback


def _chosen_sizes(export: Export, number: int) -> list[dict[str, int]]:
    """One set of them, if there is any: the first whose arrays are of a usual size, or else the smallest."""

    def excess(values: Mapping[str, int]) -> int:
        return max(sum(_value_of(each.type.numel, values) for each in export.arrays), _USUAL_ELEMENTS)

    return sorted(_possible_sizes(export, number), key=excess)[:1]


def _possible_sizes(export: Export, number: int) -> Iterator[dict[str, int]]:
    path = export.paths[number]
    demands = [*path.conditions, *path.requirements, *(size for each in export.arrays for size in each.type.shape)]
    for first, step in ((first, step) for first in _SIZES_TO_TRY for step in (2, 0, -1)):
        wanted = ((symbol, first + step * position) for position, symbol in enumerate(path.symbols))
        values = {symbol.key: int(min(max(value, symbol.bounds[0]), symbol.bounds[1])) for symbol, value in wanted}
        if all(_value_of(each, values) >= 0 for each in demands):
            yield values


def _value_of(size: sizes.Size, values: Mapping[str, int]) -> int:
    return sizes.evaluate(size, {symbol: values[symbol.key] for symbol in sizes.symbols(size)})


def _record(chain: Sequence[Export], number: int, values: Mapping[str, int], recipe: _Recipe) -> list[Trial]:
    """How far results move when the inputs move by a rounding error tells how closely they can be expected.

    One try is too few: Adam takes a whole step on a gradient that is only rounding noise, whichever sign that has.
    """
    calls = [_call(export, export.paths[number], values, recipe) for export in chain]
    exact = _results(calls, np.asarray)
    gaps = [dict.fromkeys(each, 0.0) for each in exact]
    work = sum(_work(call.body.graph) for call in calls)
    for seed in range(min(1 + _ELEMENTS_FOR_JITTERS // (work + 1), _MOST_JITTERS)):
        jittered = _results(calls, partial(_jittered, np.random.default_rng(seed)))
        for widest, results, others in zip(gaps, exact, jittered, strict=True):
            widest.update({source: max(widest[source], _gap(x, others[source])) for source, x in results.items()})
    return [
        Trial(export, list(values.values()), call.patterns, [_probe(each, results[each], gap[each]) for each in gap])
        for export, call, results, gap in zip(chain, calls, exact, gaps, strict=True)
    ]


def _work(graph: Graph) -> int:
    """Roughly what it costs to evaluate, in elements."""
    work = sum(_ELEMENTS_PER_OP + sizes.estimate(node.type.numel) for node in graph)
    families = {ops.family_of(x.op, x.inputs, x.attrs): x for x in graph if isinstance(x.op, ops.Control)}
    for node in families.values():
        steps = sizes.estimate(node.attrs["length"] or _USUAL_STEPS) if node.op is ops.loop else 1
        work += steps * sum(_work(each.graph) for each in node.attrs["bodies"])
    return work


def _jittered(random: np.random.Generator, array: Array) -> Array:
    dtype = dtypes.from_numpy(array.dtype)
    if not dtype.is_floating_point or array.size > _LARGEST_JITTERED:
        return array
    signs = random.integers(-1, 2, array.shape)
    with np.errstate(over="ignore"):
        return np.asarray(array.astype(np.float64) * (1 + 2 * float(dtype._limits.eps) * signs)).astype(array.dtype)


class _Call(NamedTuple):
    """One function, at fixed sizes."""

    body: ops.Subgraph
    inputs: Sequence[Source]
    outputs: Sequence[Source]
    patterns: list[Array]
    shapes: list[list[int]]


def _call(export: Export, path: Path, values: Mapping[str, int], recipe: _Recipe) -> _Call:
    graph, sources = step = path.steps[0]
    results = [*(value for value, _ in graph.outputs), *graph.writes.values()]
    body = subgraph(graph, graph.name, graph.inputs, results, graph.checks)
    body = _ending(evaluated(body, {symbol: values[symbol.key] for symbol in path.symbols}))
    inputs, outputs = sources[: len(graph.inputs)], [*sources[len(graph.inputs) :], *step.written]
    shapes = [[_value_of(size, values) for size in each.type.shape] for each in export.arrays]
    return _Call(body, inputs, outputs, list(map(recipe.pattern, export.arrays, shapes)), shapes)


def _results(calls: Sequence[_Call], admit: Callable[[Array], Array]) -> list[dict[Source, Array]]:
    """What a caller can see after each. What comes from outside passes through `admit`."""
    arrays: dict[Source, Array] = {}
    seen = []
    for body, inputs, outputs, patterns, shapes in calls:
        for source in inputs:
            if isinstance(source, Slot) and source not in arrays:
                arrays[source] = admit(source.values)
            elif not isinstance(source, Slot) and source[0] is Region.ARRAY:
                arrays[source] = admit(np.resize(patterns[source[1]], shapes[source[1]]))
        arrays.update(zip(outputs, body.evaluate([arrays[each] for each in inputs]), strict=True))
        seen.append({each: arrays[each] for each in outputs if isinstance(each, Slot) or each[0] is Region.ARRAY})
    return seen


def _limited_loop(arrays: Sequence[Array], **attrs: Any) -> list[Array]:
    carry, constants = list(arrays[: attrs["carried"]]), arrays[attrs["carried"] :]
    for _ in range(_MOST_STEPS):
        if not carry[0]:
            return carry
        carry = attrs["bodies"][0].evaluate([*carry, *constants])
    raise RuntimeError("the loop may never end")


_LIMITED_LOOP = copy.copy(ops.loop)
_LIMITED_LOOP.evaluate_all = _limited_loop


def _ending(body: ops.Subgraph) -> ops.Subgraph:
    """On made-up inputs, a `while_loop` might go on for ever."""

    def build(graph: Graph, op: Op, inputs: Sequence[Node], attrs: Attrs) -> Node:
        if isinstance(op, ops.Control):
            op = _LIMITED_LOOP if op is ops.loop and attrs["length"] is None else op
            attrs = {**attrs, "bodies": tuple(map(_ending, attrs["bodies"]))}
        return graph.add(op, inputs, attrs)

    return ops.Subgraph(rebuild(body.graph, build))


def _flat(array: Array) -> Array:
    return np.ravel(array).astype(np.float32 if array.dtype == np.float32 else float, copy=False)


def _gap(result: Array, jittered: Array) -> float:
    with np.errstate(all="ignore"):
        gaps = np.abs(_flat(result) - _flat(jittered))
    return float(gaps.max(initial=0, where=np.isfinite(gaps)))


def _probe(source: Source, result: Array, gap: float) -> Probe:
    dtype, flat = dtypes.from_numpy(result.dtype), _flat(result)
    count, is_finite = min(flat.size, PROBE_SAMPLES), np.isfinite(flat)
    samples = flat[np.arange(count) * (flat.size - 1) // max(count - 1, 1)]
    with np.errstate(all="ignore"):
        magnitudes = np.abs(flat)
        mean = magnitudes.sum(dtype=float, where=is_finite) / max(flat.size, 1)
    tolerance = 16 * gap
    if dtype.is_floating_point:
        tolerance += _RELATIVE_TOLERANCES[dtype.itemsize] * (float(magnitudes.max(initial=0, where=is_finite)) + 1e-3)
    return Probe(source, TensorType(dtype, result.shape), np.append(samples, mean), tolerance)

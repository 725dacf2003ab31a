"""Local rewrites. Each is exact for NaN, infinities and signed zeros, or only reorders a sum."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from aotgrad.ir import ops, sizes
from aotgrad.ir.graph import Graph, Node, rebuild
from aotgrad.ir.op import OPS, Attrs, Op, Pointwise, View, constant
from aotgrad.ir.types import reshape_groups
from aotgrad.runtime import dtypes

Rewrite = Callable[[Node], Node | None]
_REWRITES: dict[Op, list[Rewrite]] = defaultdict(list)
_POINTWISE = [op for op in OPS.values() if isinstance(op, Pointwise)]
_VIEWS = [op for op in OPS.values() if isinstance(op, View)]


def prune(graph: Graph) -> Graph:
    """Drop dead nodes. Common subexpressions merge whenever a graph is built."""
    return rebuild(graph)


def simplify(graph: Graph) -> Graph:
    def build(into: Graph, op: Op, inputs: Sequence[Node], attrs: Attrs) -> Node:
        return _simplified(into.add(op, inputs, attrs))

    return rebuild(graph, build)


def _simplified(node: Node) -> Node:
    for rewrite in _REWRITES[node.op]:
        replacement = rewrite(node)
        if replacement is not None and replacement is not node:
            assert replacement.type == node.type, f"{rewrite.__name__} turned {node} into {replacement}"
            return _simplified(replacement)
    return node


def rewrites(*matched: Op) -> Callable[[Rewrite], Rewrite]:
    def register(rewrite: Rewrite) -> Rewrite:
        for op in matched:
            _REWRITES[op].append(rewrite)
        return rewrite

    return register


def _number(node: Node) -> Any:
    """The number that fills `node`, or None."""
    value = node.attrs["value"] if node.op is ops.full else None
    return None if isinstance(value, sizes.Polynomial) else value


def _is(node: Node, number: float) -> bool:
    value = _number(node)
    if value != number:
        return False
    return not node.type.dtype.is_floating_point or math.copysign(1, value) == math.copysign(1, number)


def _widened(x: Node, like: Node) -> Node:
    return ops.expand(x, shape=like.type.shape)


@rewrites(*_POINTWISE)
def fold_constants(node: Node) -> Node | None:
    """f(full(a), full(b)) == full(f(a, b))."""
    if any(_number(each) is None for each in node.inputs):
        return None
    with np.errstate(all="ignore"):
        arrays = [np.full((), _number(each), each.type.dtype._numpy) for each in node.inputs]
        return constant(node, np.asarray(node.op.evaluate(*arrays, **node.attrs)).item(), node.type.shape)


@rewrites(*_VIEWS)
def view_of_constant(node: Node) -> Node | None:
    """view(full(a)) == full(a)."""
    (x,) = node.inputs
    return constant(node, x.attrs["value"], node.type.shape) if x.op is ops.full else None


@rewrites(ops.copy, ops.cast, ops.reshape, ops.expand, ops.underivable)
def drop_identity(node: Node) -> Node | None:
    """Values have no identity, so an op that keeps the type, and the elements in place, does nothing."""
    return node.inputs[0] if node.inputs[0].type == node.type else None


@rewrites(ops.slice)
def drop_whole_slice(node: Node) -> Node | None:
    """x[0:n] == x."""
    return drop_identity(node) if node.attrs["start"] == 0 and node.attrs["step"] == 1 else None


@rewrites(ops.slice_update)
def drop_whole_update(node: Node) -> Node | None:
    """After x[0:n] = new, x == new."""
    return node.inputs[1] if node.inputs[1].type == node.type else None


@rewrites(ops.sum, ops.prod, ops.amax, ops.amin)
def drop_reduction_of_one(node: Node) -> Node | None:
    """max([x]) == x. A float sum starts from +0, which turns -0 into +0."""
    (x,) = node.inputs
    if any(x.type.shape[dim] != 1 for dim in node.attrs["dims"]):
        return None
    return ops.reshape(_simplified(ops.add(x, 0)) if node.op is ops.sum else x, shape=node.type.shape)


@rewrites(ops.mul, ops.div, ops.add, ops.sub)
def drop_neutral_operand(node: Node) -> Node | None:
    """x * 1 == x / 1 == x + -0 == x - 0 == x."""
    x, y = node.inputs
    neutral = {ops.mul: 1.0, ops.div: 1.0, ops.add: -0.0, ops.sub: 0.0}[node.op]  # type: ignore[index]
    if _is(y, neutral):
        return _widened(x, node)
    return _widened(y, node) if node.op in (ops.mul, ops.add) and _is(x, neutral) else None


@rewrites(ops.div)
def divide_by_power_of_two(node: Node) -> Node | None:
    """x / 2**k == x * 2**-k."""
    x, y = node.inputs
    divisor = _number(y)
    if divisor is None or abs(math.frexp(divisor)[0]) != 0.5 or abs(math.frexp(divisor)[1]) > 100:
        return None
    return ops.mul(x, constant(y, 1 / divisor, y.type.shape))


@rewrites(ops.neg)
def cancel_negations(node: Node) -> Node | None:
    """-(-x) == x."""
    return node.inputs[0].inputs[0] if node.inputs[0].op is ops.neg else None


@rewrites(ops.where)
def known_condition(node: Node) -> Node | None:
    """where(True, x, y) == x."""
    condition, x, y = node.inputs
    return None if _number(condition) is None else _widened(x if _number(condition) else y, node)


@rewrites(*_POINTWISE)
def broadcast_last(node: Node) -> Node | None:
    """f(expand(x), y) == expand(f(x, y)), which computes each distinct element once."""

    def narrowed(x: Node) -> Node:
        if x.op is ops.full:
            return constant(x, x.attrs["value"])
        return x.inputs[0] if x.op is ops.expand else x

    inputs = tuple(map(narrowed, node.inputs))
    return None if inputs == node.inputs else _widened(_simplified(node.op(*inputs, **node.attrs)), node)


@rewrites(ops.reshape, ops.expand)
def merge_repeated(node: Node) -> Node | None:
    """reshape(reshape(x, a), b) == reshape(x, b), and likewise for expand."""
    (inner,) = node.inputs
    return node.op(inner.inputs[0], **node.attrs) if inner.op is node.op else None


@rewrites(ops.permute)
def merge_permutes(node: Node) -> Node | None:
    """permute(permute(x, p), q) == permute(x, p[q]), and the identity permutation does nothing."""
    (inner,) = node.inputs
    dims = node.attrs["dims"]
    if inner.op is ops.permute:
        return ops.permute(inner.inputs[0], dims=tuple(inner.attrs["dims"][dim] for dim in dims))
    return inner if list(dims) == sorted(dims) else None


@rewrites(ops.permute)
def transpose_product(node: Node) -> Node | None:
    """(a.T @ b).T == b.T @ a: the gradient of a weight that is used transposed needs no transposing copy."""
    (product,) = node.inputs
    if product.op is not ops.matmul or node.attrs["dims"] != (1, 0) or product.inputs[0].op is not ops.permute:
        return None
    a, b = (_simplified(ops.swap_last(each)) for each in product.inputs)
    return ops.matmul(b, a)


@rewrites(ops.reshape)
def reshape_before_broadcast(node: Node) -> Node | None:
    """reshape(expand(x)) == expand(reshape(x)), if the reshape only adds and drops sizes of 1."""
    (wide,) = node.inputs
    if wide.op is not ops.expand or 0 in wide.type.shape:
        return None
    (x,) = wide.inputs
    padded = (1,) * (len(wide.type.shape) - len(x.type.shape)) + x.type.shape
    shape: list[sizes.Size] = [1] * len(node.type.shape)
    for before, after in reshape_groups(wide.type.shape, node.type.shape):
        if len(before) != 1 or len(after) != 1:
            return None
        shape[after[0]] = padded[before[0]]
    return _widened(_simplified(ops.reshape(x, shape=tuple(shape))), node)


@rewrites(ops.scatter_add)
def scatter_one_per_row(node: Node) -> Node | None:
    """With one index in each row, scatter_add(0, index, new) == where(position == index, 0 + new, 0)."""
    x, index, new = node.inputs
    dim = node.attrs["dim"]
    if not _is(x, 0.0) or index.type.shape[dim] != 1 or x.type.dtype is dtypes.bool:
        return None
    length = x.type.shape[dim]
    along_dim = ops.replace_at((1,) * len(x.type.shape), dim, length)
    positions = ops.reshape(node.graph.add(ops.iota, (), {"length": length}), shape=along_dim)
    if sizes.surely_at_most(length, 2**31 - 1):  # twice as many comparisons to a vector
        positions, index = (ops.cast(each, dtype=dtypes.int32) for each in (positions, index))
    return ops.where(ops.eq(positions, index), ops.add(new, 0), 0)

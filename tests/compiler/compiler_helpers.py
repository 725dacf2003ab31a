"""Building graphs, running them both ways, and the targets that this machine can run."""

import dataclasses
import textwrap

import numpy as np

import aotgrad
from aotgrad.codegen import jit
from aotgrad.codegen.target import host
from aotgrad.ir import ops
from aotgrad.ir.graph import Graph, Output
from aotgrad.ir.text.printer import format_graph
from aotgrad.ir.types import TensorType
from aotgrad.runtime import dtypes


def _without(*prefixes):
    """The host, less the features that start with one of `prefixes`."""
    features = ["-" + each[1:] if each[1:].startswith(prefixes) else each for each in host().features.split(",")]
    return dataclasses.replace(host(), features=",".join(features))


_NARROWER = {"avx2": _without("avx512", "avx10"), "sse": _without("avx", "fma", "f16c", "vaes", "vpclmulqdq")}
TARGETS = {"host": host()} | {name: each for name, each in _NARROWER.items() if each.vector_bytes < host().vector_bytes}


def f32(*shape):
    return TensorType(dtypes.float32, shape)


def f64(*shape):
    return TensorType(dtypes.float64, shape)


def i64(*shape):
    return TensorType(dtypes.int64, shape)


def graph_of(function, *inputs):
    """The graph of a function over `ops`. An input is a type, or an array whose layout it takes."""
    graph = Graph("g")
    for name, each in zip("xyzuvw", inputs, strict=False):
        if isinstance(each, TensorType):
            graph.add_input(name, each)
        else:
            type = TensorType(dtypes.from_numpy(each.dtype), each.shape)
            graph.add_input(name, type, tuple(step // each.itemsize for step in each.strides))
    results = function(*graph.inputs)
    graph.outputs = [Output.contiguous(each) for each in (results if isinstance(results, tuple) else [results])]
    return graph


def evaluate(graph, *arrays):
    values = dict(zip(graph.inputs, arrays, strict=True))
    with np.errstate(all="ignore"):
        for node in graph:
            if node.op is not ops.input:
                values[node] = np.asarray(node.op.evaluate(*(values[each] for each in node.inputs), **node.attrs))
    return [values[output.value] for output in graph.outputs]


def run_native(function, *arrays, target=None):
    return jit.Executable(graph_of(function, *arrays), target)(*arrays)


def assert_prints_as(graph, expected):
    assert format_graph(graph) == f"graph g:\n{textwrap.indent(textwrap.dedent(expected).strip(), '  ')}\n"


def assert_identical(actual, expected):
    """Equal, down to the signs of zeros."""
    assert actual.dtype == expected.dtype
    if actual.dtype.name == "bfloat16":  # in which NumPy 2.0's assertions take NaN for a mismatch
        actual, expected = actual.astype(np.float32), expected.astype(np.float32)
    np.testing.assert_array_equal(actual, expected, strict=True)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(actual[numbers]), np.signbit(expected[numbers]), "signs differ")


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def whole(*shape, dtype=np.float32, seed=0):
    """Small whole numbers, whose sums and products are exact in any order."""
    return np.random.default_rng([seed, *shape]).integers(-4, 5, shape).astype(dtype)


def assert_compiles_exactly(function, *arrays):
    """`function` over tensors gives the same results, and leaves the same inputs, compiled as it does eagerly."""

    def observed(callable):
        tensors = [aotgrad.from_numpy(each.copy()) for each in arrays]
        results = callable(*tensors)
        return [each.detach().numpy() for each in (*(results if isinstance(results, tuple) else [results]), *tensors)]

    for actual, expected in zip(observed(aotgrad.compile(function, fullgraph=True)), observed(function), strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)

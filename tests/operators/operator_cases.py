"""What a row of the operator table holds, and how to run one with aotgrad or with PyTorch."""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

FLOATS = ("float32", "float64")
INTEGERS = ("int32", "int64")
NUMBERS = (*FLOATS, *INTEGERS)
BITS = (*INTEGERS, "bool")
ALL = (*NUMBERS, "bool")
INF, NAN = np.inf, np.nan


class Sample(NamedTuple):
    """The arguments of one call. Arrays stand for tensors.

    A float64 array is data: it is converted to the dtype under test, and differentiated unless it is `fixed`.
    """

    args: tuple
    kwargs: dict


def args(*positional, **named):
    return Sample(positional, named)


class Fixed(np.ndarray):
    pass


class DType(str):
    """Stands for the dtype of this name in the library under test."""


@dataclass
class OpCase:
    name: str
    """`add`, `Tensor.view` or `F.gelu`. Words after it tell apart the rows of one function."""
    reference: Callable
    """Takes the same arguments, as arrays, and gives the expected values and dtypes."""
    inputs: Sequence[Sample]
    """Away from kinks, so that finite differences apply."""
    edges: Sequence[Sample] = ()
    """Tried only in floating point."""
    errors: Sequence[tuple[type[Exception], Sample]] = ()
    unsupported: Sequence[tuple[str, Sample]] = ()
    """What PyTorch accepts and aotgrad does not, with the words that the error must contain."""
    dtypes: Sequence[str] = ALL
    refuses: Sequence[str] = ()
    """Dtypes for which the first input must raise."""
    promotes: bool = False
    """Whether integers and bools are computed in float32."""
    call: Callable | None = None
    """(library, *args, **kwargs), for what is not simply a call of `name`."""
    reads_values: bool = False
    """Whether Python needs a tensor's value, so that capture must refuse."""
    in_pytorch: bool = True

    def __str__(self):
        return self.name

    @property
    def function_name(self):
        return self.name.split()[0]

    def function(self, library):
        if self.call:
            return functools.partial(self.call, library)
        owner, _, name = self.function_name.rpartition(".")
        return getattr({"": library, "Tensor": library.Tensor, "F": library.nn.functional}[owner], name)

    def samples(self, dtype):
        return [*self.inputs, *(self.edges if dtype in FLOATS else ())]

    def expected(self, sample, dtype):
        def convert(value):
            if isinstance(value, np.ndarray):
                array = in_dtype(value, dtype)
                return array.astype("float32") if self.promotes and dtype in BITS and is_data(value) else array
            return value

        positional, named = mapped(convert, sample)
        with np.errstate(all="ignore"):
            return flat(self.reference(*positional, **named))


# Inputs

_generator = np.random.default_rng(0)


def normal(*shape):
    return _generator.standard_normal(shape)


def positive(*shape):
    return _generator.uniform(0.3, 2.5, shape)


def nonzero(*shape):
    return np.array(np.sign(normal(*shape)) * positive(*shape))


def labels(limit, *shape):
    return _generator.integers(0, limit, shape)


def mask(*shape):
    return np.array(_generator.random(shape) < 0.5)


def data(values):
    return np.array(values, np.float64)


def fixed(values):
    return data(values).view(Fixed)


def spaced(array):
    """The same values, with a gap after each."""
    return np.repeat(array, 2, axis=-1)[..., ::2]


def each_pair(values, make=data):
    return [make(column) for column in zip(*itertools.product(values, repeat=2), strict=True)]


# Running


def is_data(value):
    return isinstance(value, np.ndarray) and value.dtype == np.float64


def is_variable(value):
    return is_data(value) and not isinstance(value, Fixed)


def in_dtype(array, dtype):
    """A copy with the same strides. Data becomes `dtype`; as integers it is never 0, so that it can divide."""
    values = np.asarray(array)
    if not is_data(array):
        dtype = array.dtype
    elif dtype in BITS:
        values = np.abs(values) > 0.7 if dtype == "bool" else np.sign(values) * np.ceil(np.abs(values) * 2)
    steps = [step // array.itemsize for step in array.strides] if array.size else [0] * array.ndim
    memory = np.zeros(1 + sum((size - 1) * step for size, step in zip(array.shape, steps, strict=True)), dtype)
    copy = np.lib.stride_tricks.as_strided(memory, array.shape, [step * memory.itemsize for step in steps])
    copy[...] = values
    return copy if array.size else np.zeros(array.shape, dtype)


def mapped(function, tree):
    if isinstance(tree, dict):
        return {key: mapped(function, each) for key, each in tree.items()}
    if isinstance(tree, list | tuple):
        return (list if isinstance(tree, list) else tuple)(mapped(function, each) for each in tree)
    return function(tree)


def flat(tree):
    found = []
    mapped(found.append, tree)
    return found


def arguments(library, sample, dtype, requires_grad=False):
    """`sample` with fresh tensors in it, as (args, kwargs)."""

    def convert(value):
        if isinstance(value, np.ndarray):
            return library.from_numpy(in_dtype(value, dtype)).requires_grad_(requires_grad and is_variable(value))
        return getattr(library, value) if isinstance(value, DType) else value

    return mapped(convert, sample)


def run(function, given):
    positional, named = given
    return flat(function(*positional, **named))


def differentiable(tree):
    return [each for each in flat(tree) if getattr(each, "requires_grad", False)]


def gradients(library, outputs, variables, create_graph=False):
    """Of a sum with uneven weights, which are equal in every library and mode. Unreached variables get zeros."""
    outputs = differentiable(outputs)
    if not outputs:
        return [library.zeros_like(each) for each in variables]
    seeds = [weights(library, each) for each in outputs]
    return list(library.autograd.grad(outputs, variables, seeds, create_graph=create_graph, materialize_grads=True))


def weights(library, like):
    steps = library.arange(like.numel(), dtype=library.float64)
    return (1.3 + (2 * steps).cos()).to(like.dtype).reshape(like.shape)


def as_array(value):
    return value.detach().numpy() if hasattr(value, "detach") else np.asarray(value)


def assert_close(actual, expected, context=""):
    """Equal shapes and dtypes, NaN and infinities in the same places, and floats within rounding."""
    for got, wanted in zip(map(as_array, flat(actual)), map(as_array, flat(expected)), strict=True):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype), context
        if got.dtype.kind == "f":
            tolerance = 2e-5 if got.dtype == np.float32 else 1e-11
            np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance / 4, err_msg=context)
        else:
            np.testing.assert_array_equal(got, wanted, err_msg=context)


def described(sample, dtype):
    shown = mapped(lambda each: f"{each.dtype}{list(each.shape)}" if isinstance(each, np.ndarray) else each, sample)
    return f"with data as {dtype}: {shown}"

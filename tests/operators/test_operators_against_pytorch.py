"""The rows of the operator table, and type promotion, against eager PyTorch."""

import itertools
import operator

import pytest
from operator_cases import ALL, FLOATS, arguments, assert_close, described, differentiable, gradients, run
from operator_table import cases, has_variables, is_differentiable

import aotgrad

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:.*degrees of freedom")


def layout(result):
    """The strides that matter: those of sizes 0 and 1 address nothing."""
    if not hasattr(result, "stride") or not result.numel():
        return None
    return [step for size, step in zip(result.shape, result.stride(), strict=True) if size > 1]


@cases(lambda case: case.in_pytorch)
def test_values_dtypes_and_strides(case):
    for dtype in case.dtypes:
        for sample in case.samples(dtype):
            ours, theirs = (run(case.function(each), arguments(each, sample, dtype)) for each in (aotgrad, torch))
            assert_close(ours, theirs, described(sample, dtype))
            assert list(map(layout, ours)) == list(map(layout, theirs)), described(sample, dtype)


@cases(lambda case: case.in_pytorch and is_differentiable(case))
def test_gradients(case):
    def results(library, sample, dtype):
        given = arguments(library, sample, dtype, requires_grad=True)
        outputs = run(case.function(library), given)
        return [each.requires_grad for each in outputs], gradients(library, outputs, differentiable(given))

    for dtype in FLOATS:
        for sample in filter(has_variables, case.samples(dtype)):
            assert_close(results(aotgrad, sample, dtype), results(torch, sample, dtype), described(sample, dtype))


@cases(lambda case: case.in_pytorch and (case.errors or case.refuses))
def test_pytorch_raises_what_the_row_says(case):
    for error, sample in case.errors:
        with pytest.raises(error):
            run(case.function(torch), arguments(torch, sample, "float32"))
    for dtype in case.refuses:
        with pytest.raises(RuntimeError) as theirs:
            run(case.function(torch), arguments(torch, case.inputs[0], dtype))
        with pytest.raises(theirs.type):
            run(case.function(aotgrad), arguments(aotgrad, case.inputs[0], dtype))


OPERANDS = [*itertools.product(([3, 1], 2), ALL), (True, None), (2, None), (2.5, None)]
COMBINATIONS = {
    **{
        name: lambda library, x, y, name=name: getattr(operator, name)(x, y)
        for name in "add sub mul truediv floordiv mod pow and_ xor lt eq iadd imul itruediv ipow ior".split()
    },
    **{
        name: lambda library, x, y, name=name: getattr(library, name)(x, y)
        for name in ("maximum", "fmod", "logical_and")
    },
    "where": lambda library, x, y: library.where(library.tensor([True, False]), x, y),
    "clamp": lambda library, x, y: library.clamp(x, max=y),
    "cat": lambda library, x, y: library.cat([x, y]),
    "addcmul": lambda library, x, y: library.addcmul(x, y, y),
}


@pytest.mark.parametrize("name", COMBINATIONS)
def test_type_promotion(name):
    def outcome(library, pair):
        x, y = (library.tensor(value).to(getattr(library, dtype)) if dtype else value for value, dtype in pair)
        try:
            return COMBINATIONS[name](library, x, y)
        except (RuntimeError, TypeError) as error:
            return error

    for pair in itertools.product(OPERANDS, repeat=2):
        if any(dtype for _, dtype in pair):
            ours, theirs = outcome(aotgrad, pair), outcome(torch, pair)
            if isinstance(theirs, Exception) or isinstance(ours, Exception):
                assert isinstance(ours, type(theirs)), f"{pair}: {ours!r}, but PyTorch gives {theirs!r}"
            else:
                assert_close(ours, theirs, str(pair))

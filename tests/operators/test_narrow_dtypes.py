"""Small integers and 16-bit floats: conversions, arithmetic, and the operator table run in them.

By default a slice of the table runs. AOTGRAD_ALL_ROWS=1 runs every row in every dtype.
"""

import itertools
import operator
import subprocess
import sys

import libraries
import numpy as np
import pytest
from operator_cases import arguments, described, differentiable, flat, gradients, is_data, mapped, run
from operator_table import CASES
from sweeps import ALL_ROWS

import aotgrad
from aotgrad import nn

HALVES = ("float16", "bfloat16")
SMALL_INTEGERS = ("uint8", "int8", "int16")
EVERY_DTYPE = ("bool", *SMALL_INTEGERS, "int32", "int64", *HALVES, "float32", "float64")
TRIALS = [
    pytest.param(case, dtype, id=f"{case}-{dtype}")
    for dtype, case in itertools.product((*HALVES, *SMALL_INTEGERS), CASES)
    if {"float64", "float32" if dtype in HALVES else "int32"} <= set(case.dtypes)
]
SLICE = TRIALS if ALL_ROWS else TRIALS[::23]
pytestmark = pytest.mark.filterwarnings("ignore:.*degrees of freedom")


def name_of(result):
    return str(getattr(result, "dtype", type(result))).rpartition(".")[2]


def values_of(result):
    if not hasattr(result, "detach"):
        return np.asarray(result, "float64")
    return (result.detach().double() if result.is_floating_point() else result).numpy()


def assert_same(actual, expected, context=""):
    for got, wanted in zip(flat(actual), flat(expected), strict=True):
        assert name_of(got) == name_of(wanted), context
        got, wanted = values_of(got), values_of(wanted)
        np.testing.assert_array_equal(got, wanted, err_msg=context, strict=True)
        assert (np.signbit(got) == np.signbit(wanted))[got == 0].all(), context


def narrowed(library, sample, dtype, held_in=None):
    """`sample` with its data rounded or wrapped into `dtype`."""
    given = arguments(library, sample, "float32" if dtype in HALVES else "int32", requires_grad=dtype in HALVES)
    originals = iter(flat(sample))

    def convert(value):
        if not is_data(next(originals)):
            return value
        rounded = value.detach().to(getattr(library, dtype)).to(getattr(library, held_in or dtype))
        return rounded.requires_grad_(value.requires_grad)

    return mapped(convert, given)


def results(library, case, given):
    outputs, variables = run(case.function(library), given), differentiable(given)
    found = [*outputs, *(gradients(library, outputs, variables) if variables else ())]
    return [each.detach() if hasattr(each, "detach") else each for each in found]


def last_place(dtype, values):
    """Of the largest finite value, or of 1."""
    return aotgrad.finfo(getattr(aotgrad, dtype)).eps * np.abs(values[np.isfinite(values)]).max(initial=1)


@pytest.mark.parametrize(("case", "dtype"), [each for each in SLICE if each.values[0].in_pytorch])
def test_rows_against_pytorch(case, dtype):
    """In 16 bits, a result is PyTorch's, or about as near as PyTorch's to the one in float32."""
    torch = pytest.importorskip("torch")
    for sample in case.inputs:
        context = described(sample, dtype)
        try:
            theirs = results(torch, case, narrowed(torch, sample, dtype))
        except (RuntimeError, TypeError):
            if sample is case.inputs[0]:
                pytest.skip(f"PyTorch has no such kernel for {dtype}")
            continue
        ours = results(aotgrad, case, narrowed(aotgrad, sample, dtype))
        assert list(map(name_of, ours)) == list(map(name_of, theirs)), context
        exact = results(torch, case, narrowed(torch, sample, dtype, "float32")) if dtype in HALVES else theirs
        for got, wanted, precise in zip(*(map(values_of, each) for each in (ours, theirs, exact)), strict=True):
            if got.dtype.kind != "f":
                np.testing.assert_array_equal(got, wanted, err_msg=context)
                continue
            with np.errstate(invalid="ignore"):
                slack = 2 * last_place(dtype, precise) if dtype in HALVES else 200 * last_place("float32", precise)
                is_near = np.abs(got - precise) <= np.abs(wanted - precise) + slack
            assert (is_near | (got == wanted) | (np.isnan(got) & np.isnan(wanted))).all(), (context, got, wanted)


@pytest.mark.parametrize(("case", "dtype"), [each for each in SLICE if not each.values[0].reads_values])
def test_rows_compiled(case, dtype):
    """Eager and native functions differ in the last places of float32, which can tip a rounding."""
    sample = case.inputs[0]

    def program(given):
        return results(aotgrad, case, given)

    try:
        eager = program(narrowed(aotgrad, sample, dtype))
    except RuntimeError as error:
        with pytest.raises(type(error)):
            aotgrad.compile(program)(narrowed(aotgrad, sample, dtype))
        return
    for got, wanted in zip(aotgrad.compile(program)(narrowed(aotgrad, sample, dtype)), eager, strict=True):
        assert name_of(got) == name_of(wanted)
        eps = aotgrad.finfo(got.dtype).eps if name_of(got) in HALVES else 2e-5 * got.is_floating_point()
        np.testing.assert_allclose(values_of(got), values_of(wanted), rtol=eps, atol=5e-6 * bool(eps))


def every_value(dtype):
    numpy_dtype = aotgrad.zeros(0, dtype=getattr(aotgrad, dtype)).numpy().dtype
    return aotgrad.from_numpy(np.arange(256**numpy_dtype.itemsize).astype(f"u{numpy_dtype.itemsize}").view(numpy_dtype))


def everywhere(function, *tensors):
    """Check that compiled code gives exactly what eager does, and that PyTorch does too."""
    eager = function(aotgrad, *tensors)
    assert_same(aotgrad.compile(function, fullgraph=True)(aotgrad, *tensors), eager)
    torch = pytest.importorskip("torch")
    assert_same(eager, function(torch, *(torch.tensor(values_of(x)).to(getattr(torch, name_of(x))) for x in tensors)))


@pytest.mark.parametrize("dtype", HALVES)
def test_rounding_at_and_around_every_tie(dtype):
    exact = every_value(dtype).float().numpy()
    with np.errstate(all="ignore"):
        ties = np.append(exact[:-1] / 2 + exact[1:] / 2, np.float32([65520, 3.3961775e38, 1e-45]))
        points = np.concatenate([exact, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)])
    everywhere(lambda library, x: x.to(getattr(library, dtype)), aotgrad.from_numpy(points))


@pytest.mark.parametrize("dtype", [*HALVES, *SMALL_INTEGERS])
def test_every_value_converts_to_every_dtype(dtype):
    x = every_value(dtype)
    x = x[x.float().abs() < 2**31] if dtype in HALVES else x  # beyond that, PyTorch's integers depend on the processor
    everywhere(lambda library, x: [x.to(getattr(library, each)) for each in EVERY_DTYPE], x)


def test_floats_that_fit_no_integer():
    def program(x):
        return [y.to(getattr(aotgrad, each)) for y in (x, x.half(), x.bfloat16()) for each in EVERY_DTYPE]

    x = aotgrad.tensor([np.nan, np.inf, -np.inf, 3e9 + 7, -1e300, 2.0**40 + 3], dtype=aotgrad.float64)
    assert_same(aotgrad.compile(program)(x), program(x))


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_every_pair_of_bytes(dtype):
    def program(library, x, y):
        names = "add sub mul lt ge lshift rshift xor".split()
        divisor = y.masked_fill(y == 0, 3)
        quotients = [x // divisor, x % divisor, x.fmod(divisor), x.div(divisor, rounding_mode="trunc"), x / divisor]
        others = [
            x.maximum(y),
            x ** (y & 127),
            -x,
            x.abs(),
            x.sign(),
            x + 200,
            x.sum(),
            (x + y).amax(0),
            (x - y).amin(),
        ]
        return [*(getattr(operator, name)(x, y) for name in names), *quotients, *others]

    everywhere(program, every_value(dtype)[:, None], every_value(dtype))


@pytest.mark.parametrize("dtype", HALVES)
def test_each_op_rounds_even_when_fused(dtype):
    x = every_value(dtype)
    everywhere(lambda _, x, y: [(x + y) * y - x, x * 0.1, x / 3 * 3, x == 0.1, x.maximum(y)], x, x.roll(777))


@pytest.mark.parametrize("dtype", HALVES)
def test_sums_and_products_accumulate_in_float32(dtype):
    ones = aotgrad.ones(40, 4096, dtype=getattr(aotgrad, dtype))
    everywhere(lambda _, x: [x.sum(1), x.T.contiguous().sum(0), x @ x.T, x.mean(), (x * 300).norm(dim=0)], ones)


@pytest.mark.parametrize("dtype", [aotgrad.float16, aotgrad.bfloat16], ids=str)
@pytest.mark.parametrize("reads_loss", [False, True], ids=["replayed", "re-run"])
def test_training_in_16_bits(dtype, reads_loss):
    def losses(wrap):
        aotgrad.manual_seed(0)
        model = nn.Sequential(nn.Conv1d(2, 4, 3), nn.GELU(), nn.Flatten(), nn.LayerNorm(24), nn.Linear(24, 3)).to(dtype)
        optimizer = aotgrad.optim.SGD(model.parameters(), lr=0.05, momentum=0.5)
        pixels, labels = aotgrad.randint(256, (16, 2, 8), dtype=aotgrad.uint8), aotgrad.randint(3, (16,))

        @wrap
        def step():
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(pixels.to(dtype) / 255), labels)
            loss.backward()
            optimizer.step()
            return loss.item() if reads_loss else loss.detach()

        return [float(step()) for _ in range(30)]

    eager = losses(lambda step: step)
    assert eager[-1] < 0.8 * eager[0]
    np.testing.assert_allclose(losses(aotgrad.compile), eager, rtol=2 * aotgrad.finfo(dtype).eps)


def test_bfloat16_costs_no_import_until_it_is_used():
    program = "import sys, aotgrad; print(aotgrad.ones(1).half() * 2, aotgrad.bfloat16, 'ml_dtypes' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).endswith("False\n")


def test_promotion_is_pytorchs():
    torch = pytest.importorskip("torch")

    def table(library):
        dtypes = [getattr(library, each) for each in EVERY_DTYPE]
        operands = [*(library.ones(shape, dtype=each) for each in dtypes for shape in ((), 1)), True, 1, 1.5]
        answers = [library.result_type(*pair) for pair in itertools.product(operands, repeat=2)]
        for pair in itertools.product(dtypes, repeat=2):
            joined = library.cat([library.ones(1, dtype=each) for each in pair])
            answers += [library.promote_types(*pair), library.can_cast(*pair), joined.dtype]
        return [str(each).rpartition(".")[2] for each in answers]

    assert table(aotgrad) == table(torch)


def test_a_built_library_takes_and_returns_them(tmp_path):
    @aotgrad.entry(
        pixels=aotgrad.Spec(["n"], aotgrad.uint8),
        shifts=aotgrad.Spec(["n"], aotgrad.int8),
        w=aotgrad.Spec(["n"], aotgrad.bfloat16),
    )
    def mix(pixels, shifts, w):
        return pixels // 3, pixels + shifts, (pixels * w).half(), w * w

    path, header, *_ = libraries.build({"mix": mix}, tmp_path).files
    assert "const uint8_t *pixels, const int8_t *shifts, const uint16_t *w" in header.read_text()
    library, w = aotgrad.load_library(path), aotgrad.linspace(-3, 300, 37).bfloat16()
    given = every_value("uint8")[::7], every_value("int8")[::7], w
    assert_same(list(map(aotgrad.from_numpy, library.mix(*(each.numpy() for each in given)))), mix.__wrapped__(*given))
    assert library.mix([255], [-1], [0.5])[2].tolist() == [127.5]
    with pytest.raises(TypeError, match="w must be bfloat16"):
        library.mix([1], [1], np.ones(1, "float16"))


@pytest.mark.parametrize("name", ["index_add", "index_copy", "scatter", "scatter_add"])
def test_a_16_bit_tensor_takes_no_wider_source(name):
    with pytest.raises(RuntimeError, match="one dtype"):
        getattr(aotgrad.ones(2).half(), name)(0, aotgrad.tensor([0]), aotgrad.tensor(1.0))


@pytest.mark.parametrize("name", ["index_fill", "scatter"])
def test_filling_a_16_bit_tensor_converts_a_value_and_does_not_overflow_quietly(name):
    fill = getattr(aotgrad.ones(2).half(), name)
    assert fill(0, aotgrad.tensor([0]), value=aotgrad.tensor(2.5)).tolist() == [2.5, 1]
    with pytest.raises(RuntimeError, match="overflow"):
        fill(0, aotgrad.tensor([0]), 1e6)

"""An entry computes with its sizes and scalars as Python would, or the call or the build is refused."""

import subprocess
import sys

import numpy as np
import pytest
from libraries import build, loaded

import aotgrad
from aotgrad import Dim, Spec

# Each takes x of n elements and an int k. It works at the first pair of these, and eager mode raises at the second.
SOMETIMES_IMPOSSIBLE = {
    "padded": (lambda x, k: aotgrad.cat([aotgrad.zeros(8 - len(x)), x]), (5, 0), (100_000, 0)),
    "summed": (lambda x, k: aotgrad.ones(k, k).sum(), (1, 3), (1, -3)),
    "filled": (lambda x, k: x.new_full((8 - len(x),), 2), (8, 0), (9, 0)),
    "expanded": (lambda x, k: x.sum().expand(8 - len(x)) * 2, (3, 0), (10, 0)),
    "repeated": (lambda x, k: x.repeat(8 - len(x)), (3, 0), (10, 0)),
    "shuffled": (lambda x, k: aotgrad.randperm(8 - len(x)).sum(), (3, 0), (10, 0)),
    "drawn": (lambda x, k: aotgrad.rand(8 - len(x)).floor(), (3, 0), (10, 0)),
    "stored": (lambda x, k: aotgrad.full((2,), k * 20, dtype=aotgrad.int8), (1, -6), (1, 25)),
    "clamped": (lambda x, k: x.to(aotgrad.uint8).clamp(max=k), (3, 255), (3, 2**32)),
}


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    entries = {name: aotgrad.entry(x=Spec(["n"]), k=int)(row[0]) for name, row in SOMETIMES_IMPOSSIBLE.items()}
    return loaded(entries, tmp_path_factory.mktemp("sizes"), selftest=False)


@pytest.mark.parametrize("name", SOMETIMES_IMPOSSIBLE)
@pytest.mark.parametrize("route", ["library", "compiled"])
def test_what_eager_mode_refuses_is_refused(name, route, library):
    function, *calls = SOMETIMES_IMPOSSIBLE[name]
    works, fails = ((aotgrad.ones(n), k) for n, k in calls)
    run = getattr(library, name) if route == "library" else aotgrad.compile(function, dynamic=True)
    assert run(*works).tolist() == function(*works).tolist()
    with pytest.raises(RuntimeError):
        function(*fails)
    with pytest.raises(ValueError if route == "library" else RuntimeError):
        run(*fails)


def test_powers_and_comparisons_of_ints_keep_their_types(tmp_path):
    def function(x, k):
        return x.long() + 2**k, aotgrad.tensor((len(x) > 0.5) + (len(x) >= 1.5) + (k == 24.5)), x * (np.float64(2) * k)

    library = loaded({"f": aotgrad.entry(x=Spec(["n"]), k=Dim("k", min=24, max=25))(function)}, tmp_path)
    for arguments in ((aotgrad.ones(1), 24), (aotgrad.ones(3), 25)):
        for found, expected in zip(library.f(*arguments), function(*arguments), strict=True):
            np.testing.assert_array_equal(found, expected.numpy(), strict=True)


@pytest.mark.parametrize(
    "function", [lambda k, s: aotgrad.tensor(2**k), lambda k, s: aotgrad.ones(1) * np.nan_to_num(s)]
)
def test_what_needs_a_value_is_refused_by_the_build(function, tmp_path):
    with pytest.raises(aotgrad.CaptureError, match="needs the value"):
        build({"f": aotgrad.entry(k=int, s=float)(function)}, tmp_path)


def test_numpys_scalars_can_multiply_a_float_argument(tmp_path):
    entry = aotgrad.entry(x=Spec(["n"]), s=float)(lambda x, s: x * (np.float64(2) * s))
    assert loaded({"f": entry}, tmp_path).f([1.0, 1.0], 0.25).tolist() == [0.5, 0.5]


@pytest.mark.parametrize(
    "line",
    ["T.compile(lambda: T.randn(3), fullgraph=True)()", "T.entry(x=T.Spec([3]))(lambda x: x + T.randn(3)).dump()"],
)
def test_a_generator_may_be_the_first_tensor_that_a_process_guards(line):
    subprocess.run([sys.executable, "-c", f"import aotgrad as T; {line}"], check=True)

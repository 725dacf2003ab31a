"""A slice of PyTorch's operator samples, and that the harness notices faults. `pytorch_samples.py` runs them all."""

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("expecttest")

from pytorch_samples import outcomes, shown  # noqa: E402
from sample_comparison import MATCH, UNSUPPORTED, WRONG, Trial, judged  # noqa: E402
from sampled_operators import CORE, FURTHER  # noqa: E402
from sweeps import is_in_slice  # noqa: E402

import aotgrad  # noqa: E402


def failures(found):
    assert found
    return [f"{shown(trial)}: {seen}" for trial, verdict, seen in found if verdict != MATCH]


@pytest.mark.parametrize("name", [name for name in CORE + FURTHER if is_in_slice(name, 2)])
def test_eager(name):
    assert not failures(outcomes(name, limit=3))


@pytest.mark.parametrize("name", CORE[::6])
def test_compiled(name):
    assert not failures(outcomes(name, compiled=True, limit=2))


def verdict(ours, theirs=lambda x: x * 2, **fields):
    arguments = (torch.linspace(1, 2, 6, requires_grad=True),), {}
    return judged(Trial(lambda library: ours if library is aotgrad else theirs, arguments, **fields))[0]


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        pytest.param(lambda x: x + x, MATCH, id="right"),
        pytest.param(lambda x: x * 2 + 1e-4, WRONG, id="value"),
        pytest.param(lambda x: x + x.detach(), WRONG, id="gradient"),
        pytest.param(lambda x: x.double() * 2, WRONG, id="dtype"),
        pytest.param(lambda x: x[None] * 2, WRONG, id="shape"),
        pytest.param(lambda x: (x * 2, x.detach().zero_())[0], WRONG, id="an argument is written"),
        pytest.param(lambda x: x[9], WRONG, id="error"),
        pytest.param(lambda x: x.norm("nuc"), UNSUPPORTED, id="refusal"),
    ],
)
def test_verdicts(function, expected):
    assert verdict(function) == expected


@pytest.mark.parametrize(("scale", "expected"), [(1, MATCH), (2, WRONG)])
def test_distributions_are_compared(scale, expected):
    ours, theirs = (lambda x: aotgrad.randn(50) * scale), (lambda x: torch.randn(50))
    aotgrad.manual_seed(0)
    torch.manual_seed(0)
    assert verdict(ours, theirs, results="random") == expected


def test_compiled_samples_must_be_one_graph():
    def reading(x):
        return x * 2 if x[0] > 0 else x

    assert verdict(reading, compiled="outside") == WRONG
    assert verdict(reading, compiled="outside", fullgraph=False) == MATCH

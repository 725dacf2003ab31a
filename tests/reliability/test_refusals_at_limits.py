"""Past a limit, or without memory, a call is refused with the reason, and changes nothing."""

import types

import pytest
from libraries import loaded
from probes import compilations, python_calls, rerun
from sweeps import ALL_ROWS

import aotgrad
from aotgrad.frontend.capture import recorder

TOO_MANY = 2**50  # elements, for any machine's addresses


each_way = pytest.mark.parametrize("way", [lambda f: f, aotgrad.compile, rerun], ids=["eager", "compiled", "re-run"])


@each_way
def test_64_dimensions_work_and_65_do_not(way):
    x = aotgrad.arange(4.0, requires_grad=True)
    way(lambda x: x.view(2, *[1] * 62, 2).transpose(0, 63).square().sum(0).sum())(x).backward()
    assert x.grad.tolist() == [0, 2, 4, 6]
    with pytest.raises(RuntimeError, match="at most 64 dimensions, got 65"):
        way(lambda x: x.view(4, *[1] * 64).sum())(x)


@each_way
@pytest.mark.parametrize(
    "function",
    [lambda x: x.expand(2**32, 2**32).sum(), lambda x: aotgrad.ones(2**62).sum(), lambda x: x.repeat(2**64)],
    ids=["view", "factory", "one size"],
)
def test_a_size_that_overflows(way, function):
    with pytest.raises(RuntimeError, match="overflows 64 bits"):
        way(function)(aotgrad.ones(1))


@each_way
@pytest.mark.parametrize("where", ["result", "workspace"])
def test_an_allocation_that_cannot_be_met(way, where):
    def function(x, count):
        large = x.expand(count) + 1
        return large if where == "result" else large.cumsum(0).cumsum(0).sum()

    call = way(function)
    with pytest.raises(MemoryError, match=r"allocate [\d.,]+ (PiB|bytes)"):
        call(aotgrad.ones(1), TOO_MANY)
    assert call(aotgrad.ones(1), 1).item() == 2


def counted_then_large(calls, count):
    calls.add_(1)
    return calls.expand(count).cumsum(0).cumsum(0).sum()


def test_a_replay_without_memory_changes_nothing():
    calls, compiled = aotgrad.zeros(1), aotgrad.compile(counted_then_large, dynamic=True)
    with pytest.raises(MemoryError):
        compiled(calls, TOO_MANY)
    assert (calls.item(), calls._version) == (0, 0) and compiled(calls, 2).item() == 4


def test_a_library_without_memory_changes_nothing(tmp_path):
    entry = aotgrad.entry(calls=aotgrad.Spec([1]), like=aotgrad.Spec(["n", 0]))
    function = entry(lambda calls, like: counted_then_large(calls, like.shape[0]))
    library, calls = loaded({"f": function}, tmp_path, selftest=False), aotgrad.zeros(1).numpy()
    with pytest.raises(MemoryError):
        library.f(calls, aotgrad.empty(2**45, 0).numpy())
    assert calls == 0 and library.f(calls, aotgrad.empty(2, 0).numpy()) == 4


def test_a_graph_that_is_too_long_is_rerun_or_refused(monkeypatch):
    if not ALL_ROWS:
        monkeypatch.setattr(recorder, "MAX_NODES", 20)

    def function(x, steps=recorder.MAX_NODES):
        for _ in range(steps):
            x = -x
        return x

    with pytest.raises(aotgrad.CaptureError, match=rf"(?s)more than {recorder.MAX_NODES:,} ops.*x = -x.*aotgrad\.scan"):
        aotgrad.compile(function, fullgraph=True)(aotgrad.ones(1))
    assert aotgrad.compile(function)(aotgrad.ones(1)).item() == 1


def test_a_hook_that_reads_a_changing_number_is_soon_called_instead_of_compiled():
    state, x = types.SimpleNamespace(scale=0), aotgrad.ones(1, requires_grad=True)

    def hook(grad):
        return grad * state.scale

    @aotgrad.compile(fullgraph=True)
    def function(x):
        (middle := x + 1).register_hook(hook)
        return middle.sum()

    compiled_anew = []
    for state.scale in range(2, 24):
        with python_calls() as calls:
            assert aotgrad.autograd.grad(function(x), x)[0].item() == state.scale
        compiled_anew.append(compilations(calls) > 0)
    assert all(compiled_anew[:8]) and not any(compiled_anew[17:]) and hook.__code__ in calls

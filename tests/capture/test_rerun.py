"""Functions that cannot be replayed: they equal eager, run natively, and raise under `fullgraph=True`."""

import itertools
import random
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from probes import compilations, is_replayed, outcome, python_calls

import aotgrad
from aotgrad import CaptureError

pytestmark = pytest.mark.usefixtures("native_only")


def branches(x, state):
    return x.sin() if x.sum() > 3 else x * x


def loops_until_small(x, state):
    while x.abs().max() > 0.5:
        x = x * 0.7
    return x


def reads_a_number(x, state):
    return x / x.sum().item()


def selects_by_value(x, state):
    return x[x > 1.2].exp()


def counts(x, state):
    state.calls += 1
    return x * state.calls


def logs_tensors(x, state):
    state.log.append(x.exp())
    return sum(each.detach() for each in state.log) * x


def draws_in_python(x, state):
    return x * state.random.random()


def draws_in_numpy(x, state):
    return x * state.generator.normal()


def consumes_an_iterator(x, state):
    return x * next(state.numbers)


def cleans_up_after_a_refusal(x, state):
    try:
        state.random.random()
    except RuntimeError:
        state.log.append(None)
    finally:
        state.calls += 1
    return x * state.calls * (len(state.log) + 1)


def shares_memory_with_numpy(x, state):
    kept = x.detach().clone()
    array = kept.numpy()
    before = x * kept.clone()
    array[0] = 9
    kept.add_(1)
    return before + x * float(array[1]) + kept


def writes_through_aliases(x, state):
    buffer = state.buffer
    old = buffer * 1
    buffer[1:].add_(buffer[0].item())
    buffer.mul_(0.5)
    buffer.expand(2, 3)[0].add_(1)
    return x * old + buffer[[2, 1, 0]]


FUNCTIONS = [
    branches, loops_until_small, reads_a_number, selects_by_value, counts, logs_tensors, draws_in_python,
    draws_in_numpy, consumes_an_iterator, cleans_up_after_a_refusal, shares_memory_with_numpy, writes_through_aliases,
]  # fmt: skip


def new_state():
    sources = {"random": random.Random(0), "generator": np.random.default_rng(0), "numbers": itertools.count(1)}
    return types.SimpleNamespace(calls=0, log=[], buffer=aotgrad.ones(3), **sources)


def observe(function):
    state, seen = new_state(), []
    for k in (0.2, 1.0, 0.3, 2.0, 1.0, 0.5, 0.1):
        x = aotgrad.tensor([k, 2 * k, 1.5], requires_grad=True)
        y = function(x, state)
        y.sum().backward()
        seen += [*y.tolist(), *x.grad.tolist(), state.calls, len(state.log), *state.buffer.tolist()]
    return seen


@pytest.mark.parametrize("function", FUNCTIONS)
def test_equals_eager(function):
    assert observe(aotgrad.compile(function)) == pytest.approx(observe(function), rel=1e-5)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_fullgraph_refuses_at_the_users_line_and_changes_nothing(function):
    state = new_state()
    with pytest.raises(CaptureError, match=rf"(?s){function.__name__}\(\) .*test_rerun\.py:\d+: \S"):
        aotgrad.compile(function, fullgraph=True)(aotgrad.ones(3), state)
    assert (state.calls, state.log, state.buffer.tolist(), next(state.numbers)) == (0, [], [1, 1, 1], 1)


def test_output_appears_once(capsys):
    @aotgrad.compile
    def function(x):
        for _ in range(2):
            try:
                print("step")
            except RuntimeError:
                continue
        return x

    function(aotgrad.ones(1))
    assert capsys.readouterr().out == "step\n" * 2


def test_stretches_are_compiled_once_whatever_the_numbers():
    model = aotgrad.nn.Linear(4, 2)
    optimizer, losses = aotgrad.optim.Adam(model.parameters(), lr=0.1), []

    @aotgrad.compile
    def step(x):
        optimizer.zero_grad()
        loss = model(x).square().mean()
        losses.append(loss.item())
        (loss / losses[-1]).backward()
        optimizer.step()

    x = aotgrad.randn(5, 4)
    for _ in range(2):
        step(x)
    with python_calls() as calls:
        for _ in range(10):
            step(x)
    assert compilations(calls) == 0
    assert sum(code.co_qualname == "Executable.__call__" for code in calls) == 2 * 10
    assert losses[-1] < losses[0]


def test_the_backward_of_a_rerun_is_native():
    y = aotgrad.compile(branches)(x := aotgrad.ones(4, requires_grad=True), None)
    gradient = aotgrad.ones(4)
    with python_calls() as calls:
        y.backward(gradient)
    assert not any(code.co_name == "_evaluate" for code in calls)
    np.testing.assert_allclose(x.grad, np.cos(np.ones(4)), rtol=1e-6)


@pytest.mark.parametrize("fullgraph", [False, True])
def test_lazy_set_up_is_replayed_once_it_is_over(fullgraph):
    cache = {}

    @aotgrad.compile(fullgraph=fullgraph)
    def function(x):
        if "table" not in cache:
            cache["table"] = aotgrad.arange(3.0)
        return x + cache["table"]

    assert [function(aotgrad.ones(3)).tolist() for _ in range(2)] == [[1, 2, 3]] * 2
    assert is_replayed(function, aotgrad.ones(3))


def test_only_the_path_that_reads_is_rerun():
    function = aotgrad.compile(lambda x, verbose: x * x.item() if verbose else x * 2)
    x = aotgrad.ones(1)
    for verbose in (True, False):
        function(x, verbose)
    assert [is_replayed(function, x, verbose) for verbose in (True, False)] == [False, True]


def test_a_compiled_function_within_a_rerun_is_replayed():
    inner = aotgrad.compile(lambda x: x.exp())
    outer = aotgrad.compile(lambda x: inner(x * x.item()) + 1)
    outer(aotgrad.ones(1))
    with python_calls() as calls:
        assert outer(aotgrad.tensor([2.0])).item() == pytest.approx(np.exp(4) + 1)
    assert inner.__wrapped__.__code__ not in calls


@pytest.mark.parametrize("fullgraph", [False, True])
def test_a_fault_keeps_the_writes_before_it_and_can_be_caught(fullgraph):
    def function(x, index, catches):
        x.add_(1)
        try:
            picked = x[index]
        except IndexError:
            if not catches:
                raise
            picked = -x[:1]
        x.mul_(2)
        return picked

    compiled = aotgrad.compile(function, fullgraph=fullgraph)
    for index, catches in itertools.product((0, 5, 1), (False, True)):
        ours, eagers = aotgrad.ones(2), aotgrad.ones(2)
        position = aotgrad.tensor([index])
        assert outcome(compiled, ours, position, catches) == outcome(function, eagers, position, catches)
        assert ours.tolist() == eagers.tolist()


def test_read_only_memory_is_never_written():
    function, array = aotgrad.compile(lambda x: x.add_(1)), np.ones(2)
    function(aotgrad.from_numpy(array.copy()))
    array.flags.writeable = False
    with pytest.raises(RuntimeError, match="read-only"):
        function(aotgrad.from_numpy(array))
    assert array.tolist() == [1, 1]


def test_fullgraph_still_refuses_a_read_after_a_callback():
    log = []

    @aotgrad.compile(fullgraph=True)
    def step(x, reads):
        (y := x * 2).register_hook(lambda g: log.append(g.tolist()))
        y.sum().backward()
        return x.grad.item() if reads else None

    step(aotgrad.ones(1, requires_grad=True), False)
    assert log == [[1]]
    with pytest.raises(CaptureError, match="fullgraph"):
        step(aotgrad.ones(1, requires_grad=True), True)


def test_capture_is_tried_again_after_a_long_warm_up():
    state = types.SimpleNamespace(calls=0)

    @aotgrad.compile
    def function(x):
        if state.calls < 8:
            state.calls += 1
        return x * 2

    assert [is_replayed(function, aotgrad.ones(1)) for _ in range(20)][-1]


def test_rolling_back_runs_none_of_a_containers_own_methods():
    history = []

    class Logged(dict):
        def __setitem__(self, key, value):
            history.append(value)
            super().__setitem__(key, value)

    counts = Logged(k=0)

    @aotgrad.compile
    def function(x):
        counts["k"] += 1
        return x

    function(aotgrad.ones(1))
    assert (history, counts) == ([1], {"k": 1})


def test_subclasses_of_numbers_are_not_taken_for_constants():
    rate, function = type("Rate", (float,), {}), aotgrad.compile(lambda x, k: x * k)
    assert [function(aotgrad.ones(1), rate(k)).item() for k in (2, 3)] == [2, 3]


def test_memory_that_is_both_an_array_and_a_tensor():
    array = np.ones(1, np.float32)

    def written_as_tensor(shared):
        shared.add_(1)
        return aotgrad.tensor(array)

    def written_as_array(_):
        local = np.ones(1, np.float32)
        shared = aotgrad.from_numpy(local)
        local += 1
        doubled = shared * 1
        local -= 1
        return doubled

    for function in (written_as_tensor, written_as_array):
        assert aotgrad.compile(function)(aotgrad.from_numpy(array)).item() == 2


def test_another_thread_sees_a_reruns_waiting_ops():
    weight = aotgrad.zeros(1)

    @aotgrad.compile
    def function(x, pool):
        weight.add_(x)
        seen = pool.submit(weight.tolist).result()
        before = weight * 1
        pool.submit(weight.add_, 10).result()
        return seen, before.tolist()

    with ThreadPoolExecutor(1) as pool:
        assert function(aotgrad.ones(1), pool) == ([1], [1])


def test_fullgraph_excuses_a_hooks_change_of_state_but_not_the_functions_own():
    seen, own = [], []

    @aotgrad.compile(fullgraph=True)
    def step(x, logs):
        if logs:
            own.append(1)
        x = x * 2
        x.register_hook(lambda g: seen.append(g))
        x.sum().backward()

    step(aotgrad.ones(1, requires_grad=True), False)
    with pytest.raises(CaptureError, match="changes own"):
        step(aotgrad.ones(1, requires_grad=True), True)
    assert ([g.item() for g in seen], own) == ([1], [])


def test_overlap_is_noticed_whichever_argument_moves():
    def function(written, read):
        written.add_(1)
        return read * 2

    compiled, ours, eagers = aotgrad.compile(function), np.zeros(9), np.zeros(9)
    for first, second in [(0, 3), (0, 3), (0, 1), (0, 1), (6, 1), (2, 1), (6, 4), (0, 4), (0, 1)]:
        got, wanted = (
            each(aotgrad.from_numpy(pool[first : first + 3]), aotgrad.from_numpy(pool[second : second + 3])).tolist()
            for each, pool in ((compiled, ours), (function, eagers))
        )
        assert (got, ours.tolist()) == (wanted, eagers.tolist())


def test_pooling_in_a_rerun_shares_a_program_between_lengths():
    pooled = aotgrad.compile(lambda x: aotgrad.nn.functional.max_pool1d(x * 2, 2, 1).sum().item())
    with python_calls() as calls:
        found = [pooled(aotgrad.arange(float(length))[None]) for length in range(20, 30)]
    assert found == [length * (length - 1) for length in range(20, 30)] and compilations(calls) <= 2

"""Backward through a compiled call: fused hooks, callbacks, and what is freed when."""

import types

import numpy as np
import pytest
from probes import compilations, outcome, python_calls

import aotgrad
from aotgrad.autograd import grad

pytestmark = pytest.mark.usefixtures("native_only")


def leaf():
    return aotgrad.tensor([0.5, 1.0, 2.0], requires_grad=True)


def clip(g):
    return g.clamp(-1, 1) * 2


@pytest.mark.parametrize("inside", [False, True])
def test_a_pure_hook_adds_no_python_call_to_a_replay(inside):
    def loss(x, hooked):
        hidden = x * 3
        if hooked:
            hidden.register_hook(clip)
            hidden.register_hook(lambda g: g + 1)
        return (hidden * hidden).sum()

    forward = aotgrad.compile(loss, fullgraph=True)
    step = lambda x, hooked: grad((loss if inside else forward)(x, hooked), x)[0]  # noqa: E731
    step = aotgrad.compile(step, fullgraph=True) if inside else step
    seen = {}
    for hooked in (False, True):
        step(x := leaf(), hooked)
        with python_calls() as calls:
            gradient = step(x, hooked)
        seen[hooked] = [code.co_qualname for code in calls]
    assert gradient.tolist() == [9, 9, 9]
    assert seen[True] == seen[False]


def test_a_hook_reads_python_state_when_backward_runs_and_may_turn_impure():
    state = types.SimpleNamespace(scale=1.0, log=None)

    def hook(g):
        if state.log is not None:
            state.log.append(g.tolist())
        return g * state.scale

    @aotgrad.compile(fullgraph=True)
    def function(x):
        (hidden := x + 1).register_hook(hook)
        return hidden.sum()

    for scale in range(20):
        y = function(x := leaf())
        state.scale, state.log = scale, [] if scale in (3, 15) else None
        assert grad(y, x)[0].tolist() == [scale] * 3
        assert state.log in (None, [[1, 1, 1]])


def test_a_hook_sees_the_tensors_of_its_own_call_and_may_write_to_others():
    total = aotgrad.zeros(())

    @aotgrad.compile(fullgraph=True)
    def function(x):
        hidden, mask = x * 2, x > 0.7
        hidden.register_hook(lambda g: g * mask * hidden)
        hidden.register_hook(lambda g: [total.add_(g.sum()), None][1])
        return hidden.sum()

    inputs = [leaf(), (leaf() * 2).detach().requires_grad_()]
    results = [function(x) for x in inputs]
    assert [grad(y, x)[0].tolist() for x, y in zip(inputs, results, strict=True)] == [[0, 4, 8], [4, 8, 16]]
    assert total.item() == 6 + 14


def test_a_hook_in_history_that_two_results_share_runs_once_on_the_sum():
    def function(x):
        (trunk := x * 2).register_hook(aotgrad.tanh)
        head = trunk.sin()
        return head, head * trunk

    gradients = [
        grad(sum(each(x := leaf())).sum(), x)[0] for each in (function, aotgrad.compile(function, fullgraph=True))
    ]
    np.testing.assert_allclose(*gradients, rtol=1e-6)


def test_backward_frees_only_what_it_used():
    def attempts(function):
        y = function(a := leaf(), b := leaf())
        return [outcome(lambda x=x: grad(y, x)[0].shape) for x in (a, b, a)]

    def function(a, b):
        return a.sin().sum() + b.cos().sum()

    assert attempts(aotgrad.compile(function, fullgraph=True)) == attempts(function) == [[3], [3], RuntimeError]


def test_double_backward_reuses_its_programs():
    function = aotgrad.compile(lambda x: (x.tanh() * x).sum())

    def penalty():
        (first,) = grad(function(x := leaf()), x, create_graph=True)
        return grad(first, x, aotgrad.ones(3))[0]

    penalty()
    with python_calls() as calls:
        second = penalty()
    x = leaf().detach().numpy()
    np.testing.assert_allclose(second, 2 * (1 - np.tanh(x) ** 2) * (1 - x * np.tanh(x)), rtol=1e-5)
    assert compilations(calls) == 0


def test_gradients_of_two_leaves_never_share_memory():
    a, b = leaf(), leaf()
    for _ in range(2):
        aotgrad.compile(lambda a, b: (a + b).sum(), fullgraph=True)(a, b).backward()
    a.grad.zero_()
    assert b.grad.tolist() == [2, 2, 2]


def test_a_write_to_another_view_of_a_saved_tensors_base_counts():
    @aotgrad.compile(fullgraph=True)
    def function(x, saved, written):
        y = (x * saved).sum()
        written.add_(1)
        return y

    pool = aotgrad.ones(6)
    assert outcome(function(leaf(), pool[:3].clone(), pool[3:].clone()).backward) is None
    assert outcome(function(leaf(), pool[:3], pool[3:]).backward) is RuntimeError


def test_a_hook_that_runs_python_is_called_between_two_programs():
    log = []

    def function(x, w):
        for layer in range(9):
            x = (x * w).tanh() + x
            x.register_hook((lambda g: log.append(g.tolist())) if layer == 3 else (lambda g: g * 0.9))
        return x.sum()

    compiled = aotgrad.compile(function, fullgraph=True)
    x, w = (leaf().detach().double().requires_grad_() for _ in range(2))
    wanted = grad(function(x, w), (x, w))
    grad(compiled(x, w), (x, w))
    y = compiled(x, w)
    with python_calls() as calls:
        got = grad(y, (x, w))
    np.testing.assert_allclose([*got, *log[1:]], [*wanted, log[0], log[0]], rtol=1e-10)
    assert compilations(calls) == 0
    assert sum(code.co_qualname == "OpNode._backward" for code in calls) == 1  # the hooked node itself

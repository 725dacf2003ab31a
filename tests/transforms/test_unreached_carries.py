"""A loop's backward leaves out what eager mode leaves out, though that differs from step to step."""

import numpy as np
import pytest
from control_programs import with_python_control_flow
from probes import is_replayed

import aotgrad

SPELLED_OUT = with_python_control_flow(aotgrad)
PROGRAMS = {}


def program(function):
    """In each, a square root of zero affects nothing. Its derivative is infinite."""
    return PROGRAMS.setdefault(function.__name__, function)


def countdown(start):
    return aotgrad.arange(start, -1, -1, dtype=aotgrad.float64)


@program
def last_carry_unused(lib, x, w):
    return lib.scan(lambda h, t: ((h * w * t).sqrt(), h * h), x, countdown(3))[1].sum()


@program
def one_of_two_last_carries_unused(lib, x, w):
    return lib.scan(lambda c, t: (((c[0] * w * t).sqrt(), c[0] * c[1]), None), (x, x), countdown(3))[0][1].sum()


@program
def used_in_every_other_step(lib, x, w):
    def body(carry, t):
        return (carry[1] * w, (carry[0] * w * (t % 2)).sqrt()), None

    return lib.scan(body, (x, x * x), countdown(4))[0][0].sum()


@program
def only_the_predicate_reads_it(lib, x, w):
    def body(x, error):
        return x * w, (x * w * 0).sum().sqrt()

    return lib.while_loop(lambda x, error: error > 0, body, (x, (x * 0).sum().sqrt() + 1), 5)[0].sum()


@program
def unused_in_the_last_step_that_runs(lib, x, w):
    def body(left, h, total):
        return left - 1, (h * w * left).sqrt(), total + h * h

    return lib.while_loop(lambda left, *_: left >= 0, body, (x.detach()[0] * 0 + 2, x, x), 6)[2].sum()


@program
def within_a_branch(lib, x, w):
    def body(carry, t):
        step = lambda a, b: ((a * w * t).sqrt(), a * b)  # noqa: E731
        return lib.cond(t < 2, step, lambda a, b: (a * w, a + b), carry), None

    return lib.scan(body, (x, x), countdown(3))[0][1].sum()


@program
def within_a_branch_of_a_while_loop(lib, x, w):
    def body(step, a, b, _):
        return step + 1, lib.cond(step > 0, lambda: a.cos() * w, lambda: b * 2), a, (a * 0).sqrt()

    return lib.while_loop(lambda step, *_: step < 2, body, (aotgrad.tensor(0), x, x * x, x), 3)[1].sum()


@program
def within_an_inner_loop(lib, x, w):
    def outer(carry, t):
        return lib.scan(
            lambda c, _: ((c[0] * w, c[1] * w), None), ((carry[0] * t).sqrt(), carry[0] * carry[1]), length=2
        )

    return lib.scan(outer, (x, x), countdown(2))[0][1].sum()


@program
def first_carry_reached_at_other_lengths(lib, x, w):
    return lib.scan(lambda c, _: ((c[1] * w, c[0] * x), None), (x, (x * 0).sqrt()), length=2)[0][0].sum()


@program
def first_carry_unused(lib, x, w):
    return lib.scan(lambda h, t: (x * w * t, None), (x * 0).sqrt(), countdown(2) + 1)[0].sum()


def leaves():
    return [aotgrad.tensor(each, dtype=aotgrad.float64, requires_grad=True) for each in ([1.5, 0.5], [0.7, 1.2])]


def derivatives(function, order, *args):
    value, found = function(*args), []
    for left in reversed(range(order)):
        grads = aotgrad.autograd.grad(value, args, create_graph=left > 0)
        value = sum((each * each).sum() for each in grads)
        found += grads
    return aotgrad.stack(found).detach()


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("is_inside", [True, False])
def test_an_infinite_derivative_that_no_gradient_meets(name, order, is_inside, native_only):
    def ours(*args):
        return PROGRAMS[name](aotgrad, *args)

    expected = derivatives(lambda *args: PROGRAMS[name](SPELLED_OUT, *args), order, *leaves())
    assert expected.isfinite().all()
    compiled = aotgrad.compile((lambda *args: derivatives(ours, order, *args)) if is_inside else ours, fullgraph=True)
    found = compiled(*leaves()) if is_inside else derivatives(compiled, order, *leaves())
    np.testing.assert_allclose(found.numpy(), expected.numpy(), rtol=1e-10)
    assert is_replayed(compiled, *leaves())


def beside_a_while_loop(x, unused):
    return aotgrad.while_loop(lambda i, *_: i < 2, lambda i, c, _: (i + 1, c.sin(), c), (0, x, unused), 3)[1]


def beside_a_scan(x, unused):
    return aotgrad.scan(lambda c, _: ((c[0].sin(), c[1].cos()), None), (x, unused), length=2)[0][0]


def beside_too_few_steps(x, unused):
    def body(carries, row):
        return (carries[1], carries[0] * row * unused), carries[0]

    return aotgrad.scan(body, (x, x.sin()), aotgrad.stack([unused, unused]))[1]


def beside_carries_that_take_turns(x, unused):
    return aotgrad.scan(lambda c, _: ((c[1].sin(), c[0].cos()), None), (x, unused), length=6)[0][0]


def beside_a_branch(x, unused):
    return aotgrad.cond(x[0] > 0, lambda: (x.sin(), unused * 2), lambda: (x.cos(), unused * 3))[0]


@pytest.mark.parametrize(
    "control",
    [beside_a_while_loop, beside_a_scan, beside_too_few_steps, beside_carries_that_take_turns, beside_a_branch],
)
@pytest.mark.parametrize("compiles", [False, True])
class TestTheHistoryOfAnUnusedOperand:
    def test_may_have_saved_what_is_overwritten(self, control, compiles):
        def function(x, w):
            factor = w * 1
            result = control(x, factor * factor)
            factor.neg_()
            return result

        (x, w), (reference, _) = leaves(), leaves()
        (aotgrad.compile(function, fullgraph=True) if compiles else function)(x, w).sum().backward()
        control(reference, w.detach()).sum().backward()
        np.testing.assert_allclose(x.grad.numpy(), reference.grad.numpy(), rtol=1e-12)
        assert w.grad is None

    def test_is_not_freed(self, control, compiles):
        x, w = leaves()
        square = w * w
        (aotgrad.compile(control, fullgraph=True) if compiles else control)(x, square).sum().backward()
        square.sum().backward()
        assert aotgrad.equal(w.grad, 2 * w)


class Stop(aotgrad.autograd.Function):
    forward = staticmethod(lambda ctx, x: x.clone())
    backward = staticmethod(lambda ctx, grad: None)


class Decay(aotgrad.autograd.Function):
    """It shows whether backward gets here, even without a gradient."""

    forward = staticmethod(lambda ctx, x: (ctx.save_for_backward(x), x.clone())[1])
    backward = staticmethod(lambda ctx, grad: grad + 0.1 * ctx.saved_tensors[0])


def one_result_stopped(results):
    return results[0] + Stop.apply(results[1])


REACHED_WITHOUT_A_GRADIENT = {
    "in a scan": lambda x, v: aotgrad.scan(lambda h, _: (h * Stop.apply(v), None), x, length=2)[0],
    "on a carry": lambda x, v: aotgrad.scan(lambda h, _: (x * Stop.apply(h), None), v, length=2)[0],
    "in a branch": lambda x, v: aotgrad.cond(x[0] > 0, lambda: x * Stop.apply(v), lambda: x * 2),
    "in vmap": lambda x, v: aotgrad.vmap(lambda a, b: a * Stop.apply(b))(x, v),
    "after a scan": lambda x, v: one_result_stopped(
        aotgrad.scan(lambda c, _: ((c[0] * 2, c[1] * c[0]), None), (x, v), length=2)[0]
    ),
    "after vmap": lambda x, v: one_result_stopped(aotgrad.vmap(lambda a, b: (a * 2, b * 2))(x, v)),
    "no step of a while_loop": lambda x, v: aotgrad.while_loop(
        lambda a, b: a.sum() < 0, lambda a, b: (a * b, b), (x, v), 3
    )[0],
    "no step of a scan": lambda x, v: aotgrad.scan(lambda c, _: ((c[0] * c[1], c[1]), None), (x, v), length=0)[0][0],
}


@pytest.mark.parametrize("name", REACHED_WITHOUT_A_GRADIENT)
@pytest.mark.parametrize("compiled", ["nothing", "forward", "both"])
def test_what_is_reached_without_a_gradient_still_runs(name, compiled):
    def maybe(function, when):
        return aotgrad.compile(function, fullgraph=True) if compiled == when else function

    def gradient(x, w):
        result = maybe(REACHED_WITHOUT_A_GRADIENT[name], "forward")(x, Decay.apply(w))
        return aotgrad.autograd.grad(result.sum(), w)[0]

    np.testing.assert_allclose(maybe(gradient, "both")(*leaves()).numpy(), [0.07, 0.12], rtol=1e-12)


def test_a_none_on_a_carry_does_not_meet_an_infinite_derivative_in_the_step_before():
    def gradients(lib, *args):
        def function(x, w):
            return lib.scan(lambda h, t: (Stop.apply(h) + (x * w * t).sqrt(), None), x, 2 - countdown(2))[0].sum()

        return derivatives(function, 1, *args)

    found = aotgrad.compile(lambda *args: gradients(aotgrad, *args), fullgraph=True)(*leaves())
    assert found.isfinite().all()
    np.testing.assert_allclose(found.numpy(), gradients(SPELLED_OUT, *leaves()).numpy(), rtol=1e-10)

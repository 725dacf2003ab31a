"""One compilation serves many sizes, and every assumption about a size is a guard."""

import functools
import math
import threading
from fractions import Fraction
from unittest import mock

import numpy as np
import pytest
from probes import is_replayed, outcome

import aotgrad
import aotgrad.nn.functional as F
from aotgrad import nn
from aotgrad.codegen.jit import Executable
from aotgrad.ir.sizes import Symbol
from aotgrad.ir.types import contiguous_strides


def compilations():
    return mock.patch.object(Executable, "__init__", autospec=True, side_effect=Executable.__init__)


def ramp(*shape):
    return (aotgrad.arange(math.prod(shape), dtype=aotgrad.float64) % 7 - 2).reshape(shape)


def compilations_for(function, calls, **options):
    """Also checks each result against eager's."""
    compiled, count = aotgrad.compile(function, **options), 0
    for make in calls:
        with compilations() as seen:
            got = outcome(compiled, *make())
        assert repr(got) == repr(outcome(function, *make()))
        count += seen.call_count
    return count


def shapes(*listed):
    """Each call is a shape, or a list of them."""
    calls = [each if isinstance(each, list) else [each] for each in listed]
    return [lambda call=call: [ramp(*shape) for shape in call] for call in calls]


def rows(*counts):
    return shapes(*((count, 3) for count in counts))


@pytest.mark.parametrize(("dynamic", "expected"), [(True, 1), (None, 2), (False, 4)])
def test_when_a_size_becomes_symbolic(dynamic, expected):
    assert compilations_for(lambda x: x.sum(0) * 2, rows(4, 4, 5, 3, 9), dynamic=dynamic) == expected


def test_only_the_size_that_changed_becomes_symbolic():
    double = aotgrad.compile(lambda x: x * 2)
    double(ramp(4, 3))
    assert "f64[x_0, 3]" in double.dump(ramp(5, 3))
    assert "f64[4, 3]" in double.dump(ramp(4, 3)), "dump changes no state"
    assert "x_0" in double.dump(ramp(5, 3), stage="kernels") and double.dump(ramp(5, 3), stage="llvm")


def mlp():
    aotgrad.manual_seed(0)
    return nn.Sequential(nn.Linear(8, 32), nn.Tanh(), nn.Linear(32, 3)).double()


def batches():
    for count in (32, 8, *range(1, 51)):
        yield ramp(count, 2, 4), aotgrad.arange(count) % 3


def test_a_training_step_at_fifty_batch_sizes():
    def losses(wrap):
        model = mlp()
        optimizer = aotgrad.optim.Adam(model.parameters())

        @wrap
        def step(x, y):
            optimizer.zero_grad()
            loss = F.cross_entropy(model(x.view(len(x), -1)), y, reduction="sum") / len(x)
            loss.backward()
            optimizer.step()
            return loss.detach()

        return [step(x, y).item() for x, y in batches()]

    with compilations() as made:
        compiled = losses(aotgrad.compile(fullgraph=True))
    np.testing.assert_allclose(compiled, losses(lambda step: step), rtol=1e-9)
    assert made.call_count == 3


def test_a_module_with_backward_outside():
    def gradients(wrap):
        model = mlp()
        forward = wrap(model)
        for x, y in batches():
            F.cross_entropy(forward(x.flatten(1)), y).backward()
        return [each.grad for each in model.parameters()]

    with compilations() as made:
        compiled = gradients(aotgrad.compile(dynamic=True))
    aotgrad.testing.assert_close(compiled, gradients(lambda model: model))
    assert made.call_count == 2 * 2, "forward and backward, for one row and for more"


def test_attention_at_every_length():
    aotgrad.manual_seed(0)
    places, project = nn.Parameter(ramp(12, 8) / 9), nn.Linear(8, 24).double()
    causal = aotgrad.ones(12, 12).tril()

    def attend(x):
        batch, length, width = x.shape
        q, k, v = (each.view(batch, length, 2, -1).transpose(1, 2) for each in project(x + places[:length]).chunk(3, 2))
        scores = (q @ k.mT / math.sqrt(k.size(-1))).masked_fill(causal[:length, :length] == 0, -math.inf)
        return (scores.softmax(-1) @ v).transpose(1, 2).contiguous().view(batch, length, width)

    compiled = aotgrad.compile(attend, dynamic=True, fullgraph=True)
    with compilations() as made, aotgrad.no_grad():
        for length in (8, *range(2, 12)):
            x = ramp(2 + length % 3, length, 8)
            aotgrad.testing.assert_close(compiled(x), attend(x))
    assert made.call_count == 1


def test_parameters_and_buffers_stay_static():
    text = aotgrad.compile(nn.BatchNorm1d(4), dynamic=True).dump(aotgrad.ones(6, 4), stage="captured")
    assert "f32[input_0, 4] = input input" in text and "input_1" not in text


@pytest.mark.parametrize(
    ("function", "calls", "expected"),
    [
        (lambda x, y: x + y, shapes([(4,), (4,)], [(6,), (6,)], [(6,), (1,)], [(3,), (1,)]), 2),
        (lambda x, y: x[:, None] * y, shapes([(4,), (4,)], [(6,), (3,)], [(2,), (2,)]), 1),
        (lambda x, y: x[1:] * y, shapes([(5,), (4,)], [(9,), (8,)]), 1),
        (lambda x, y: x.flatten() * y.flatten(), shapes([(4, 4), (4, 4)], [(3, 5), (3, 5)]), 1),
        (lambda x, y: x * y.repeat(2), shapes([(6,), (3,)], [(10,), (5,)]), 1),
        (lambda x, y: aotgrad.stack([x, y]), shapes([(4,), (4,)], [(6,), (6,)]), 1),
        (lambda x, y: x * (x.shape == y.shape), shapes([(4,), (4,)], [(6,), (6,)], [(6,), (4,)], [(2,), (3,)]), 2),
        (lambda x: x.view(-1, 2).sum(1), shapes((6,), (8,), (20,)), 1),
        (lambda x: x + 1 if len(x) % 2 else x - 1, rows(4, 5, 6, 7), 2),
        (lambda x: x + 1 if x.size(0) > 5 else x - 1, rows(4, 5, 6, 7), 2),
        (lambda x: x[:5] * 2, rows(3, 4, 5, 6, 7), 1),
        (lambda x: x[1:].squeeze(0) * 2, rows(4, 5, 2), 2),
        (lambda x: x[2:] * 2, rows(5, 6, 2), 2),
        (lambda x: x[len(x) // 2 :] * 2 + x[-1], rows(6, 7, 12), 1),
        (lambda x: [each * 2 for each in x.chunk(2)], rows(6, 7, 12), 1),
        (lambda x: [each * 2 for each in x.split(4)], rows(6, 7, 8, 10, 11), 2),
        (lambda x: sum(x[i] for i in range(len(x))), rows(3, 4, 3), 2),
        (lambda x: x * int(x.shape[0]), rows(3, 4, 3), 2),
        (lambda x: x * (1 / len(x)) * x.shape[0] ** -1.0, rows(2, 4, 8), 1),
        (lambda x: x * {3: 10}.get(len(x), 1), rows(3, 4), 2),
        (lambda x: x * aotgrad.arange(len(x))[:, None], rows(3, 4), 1),
        (lambda x: (x * 2, x.shape, len(x) + 1, x.numel() / 4, x.stride()), rows(3, 4), 1),
        (lambda x: x.add_(1)[1:].t(), rows(3, 4), 1),
    ],
)
def test_assumptions_are_guards(function, calls, expected):
    assert compilations_for(function, calls, dynamic=True, fullgraph=True) == expected


def catches(x):
    try:
        return x.view(-1, 2) * 1
    except RuntimeError:
        return x * 2


@pytest.mark.parametrize(
    "function",
    [
        catches,
        lambda x: f"{x.shape} {len(x):3d} {x.size(0)!r} " + "%d" % len(x),  # noqa: UP031
        lambda x: [type(len(x)) is int, isinstance(len(x), int), hasattr(len(x), "dtype"), len(x).bit_length()],
        lambda x: [len(x) & 1, 1 << len(x), divmod(len(x), 2), -len(x) // 2, abs(3 - len(x)), 7 // (3 - len(x))],
        lambda x: [round(len(x) / 3), math.ceil(len(x) / 2), len(x) > 2.5, [0] * len(x), Fraction(1, 3) * len(x) < 1],
        lambda x: [np.prod(x.shape), np.float32(3) * len(x), (np.ones(1, "f") * len(x)).dtype.name],
        lambda x: x * (len(x) * 6364136223846793005 % 11),
        lambda x: aotgrad.zeros(len(x) - 3),
        lambda x: aotgrad.zeros(6).view(len(x) - 3).shape,
        lambda x: x[2 - len(x)],
        lambda x: x[3],
        lambda x: x + aotgrad.ones(4, 3),
    ],
)
def test_sizes_behave_like_ints(function):
    compilations_for(function, rows(4, 5, 3, 2, 1, 0), dynamic=True, fullgraph=True)


def test_no_symbol_stays_behind_in_a_cache():
    halve = functools.cache(lambda count: count / 2)
    compilations_for(lambda x: x * halve(len(x)), rows(4, 5, 4), dynamic=True)
    assert type(halve(4)) is float


def test_errors_name_the_real_sizes():
    pick = aotgrad.compile(lambda x, index: x[index], dynamic=True)
    pick(ramp(5), aotgrad.tensor([1, 4]))
    with pytest.raises(IndexError, match=r"index 4 .* size 3"):
        pick(ramp(3), aotgrad.tensor([1, 4]))
    with pytest.raises(RuntimeError, match=r"\[5\] and \[3\]"):
        aotgrad.compile(lambda x, y: x + y, dynamic=True, fullgraph=True)(ramp(5), ramp(3))


def test_whether_a_reshape_copies_is_guarded():
    def write_through(x, width):
        x[:, :width].reshape(-1).add_(1)
        return x

    calls = [lambda width=width: (ramp(3, 4), width) for width in (2, 3, 4, 3)]
    compilations_for(write_through, calls, dynamic=True, fullgraph=True)


def test_strides_vary_too():
    calls = [lambda n=n: [ramp(n, n + 2)[:, 1:].t()] for n in (3, 4, 7)]
    assert compilations_for(lambda x: (y := x * 2, y.stride()), calls, dynamic=True) == 1


def test_tensors_in_containers_and_closures():
    state = {}

    def make(count):
        state["mask"] = ramp(count)
        return [{"x": [ramp(count, 3)]}]

    calls = [lambda count=count: make(count) for count in (4, 5, 6, 7)]
    assert compilations_for(lambda batch: batch["x"][0] * state["mask"][:, None], calls) == 2


def test_int_arguments():
    calls = [lambda k=k: (ramp(9, 3), k) for k in range(2, 9)]
    assert compilations_for(lambda x, k: (x[:k] * k, k + 1), calls) == 2
    assert compilations_for(lambda x, k: x.sum(k - 2), calls[:2], dynamic=True) == 2
    compilations_for(lambda x, k: x * k, [lambda k=k: (ramp(2), k) for k in (2, 3, 1, -4, True, 2.5, 2**62)])


class Mean(aotgrad.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.shape, ctx.count, ctx.sign = x.shape, len(x), x.sign()
        return x.sum(0) / len(x)

    @staticmethod
    def backward(ctx, grad):
        return grad.expand(ctx.shape) * ctx.sign * ctx.count


def hooked(x):
    y, count = x * x, len(x)
    y.register_hook(lambda grad: grad * len(grad) + count)
    return y.cumsum(0)


@pytest.mark.parametrize("function", [Mean.apply, hooked, lambda x: (x * x).unbind(1)[1][1:] * 2])
def test_backward_programs_are_symbolic(function):
    def gradient(function, count):
        x = ramp(count, 3).requires_grad_()
        function(x).sum().backward()
        return x.grad.tolist()

    compiled = aotgrad.compile(lambda x: function(x), dynamic=True)
    with compilations() as made:
        assert all(gradient(compiled, count) == gradient(function, count) for count in range(3, 16))
    assert made.call_count == 2


def test_second_derivatives_through_a_compiled_call():
    def function(x):
        return (x[1:] * x[:-1]).reshape(-1).pow(2) * len(x)

    def curvature(function, count):
        x = ramp(count, 3).requires_grad_()
        (slope,) = aotgrad.autograd.grad(function(x).sum(), x, create_graph=True)
        return aotgrad.autograd.grad(slope.sum(), x)[0].tolist()

    compiled = aotgrad.compile(function, fullgraph=True, dynamic=True)
    assert all(curvature(compiled, count) == curvature(function, count) for count in (4, 6))


@pytest.mark.parametrize(("dynamic", "width", "expected"), [(False, 4, 6), (None, 3, 2)])
def test_a_rerun_shares_programs_between_sizes(dynamic, width, expected):
    def function(x):
        total = (x[1:] * x[:-1]).reshape(-1).abs().sum()
        return (total * len(x)).item()

    assert compilations_for(function, shapes(*((n, width) for n in (5, 8, 6, 7, 30, 4))), dynamic=dynamic) == expected


def test_a_rerun_corrects_a_wrong_guess_about_its_sizes():
    calls = shapes((4, 8), (5, 10), (6, 7), (9, 2), (3, 3))
    assert compilations_for(lambda x: (x.t() @ x).neg().sum(0).amax().item(), calls) == 3


def test_a_returned_view_of_an_argument_is_one():
    tail = aotgrad.compile(lambda x: x[len(x) // 2 :], dynamic=True)
    tail(ramp(4))
    x = aotgrad.zeros(7, dtype=aotgrad.float64)
    assert is_replayed(tail, x)
    tail(x).add_(1)
    assert x.tolist() == [0, 0, 0, 1, 1, 1, 1] and tail(x)._base is x


def test_other_threads_see_real_sizes_during_a_capture():
    x, seen, done = ramp(5, 3), set(), threading.Event()

    def watch():
        while not done.is_set():
            seen.add((type(len(x)), type(x.shape[0]), (x + 1).shape))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        aotgrad.compile(lambda x: sum(x * i for i in range(30)), dynamic=True).dump(x)
    finally:
        done.set()
        watcher.join()
    assert seen == {(int, int, (5, 3))}


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.long() ** (len(x) - 4),
        lambda x: aotgrad.addmm(x[0] / 0, x, x.mT @ x, beta=len(x) - 4),
        lambda x: aotgrad.ones(6).hsplit(len(x)),
        lambda x: aotgrad.tensor([len(x) * 40], dtype=aotgrad.int8),
        lambda x: x.half().masked_fill(x > 0, len(x) * 2e4),
        lambda x: x.byte().fill_(4.0 - len(x)),
        lambda x: aotgrad.broadcast_shapes((len(x) - 4,), (1,)),
        lambda x: F.interpolate(x.mT[None], size=82),
        lambda x: F.interpolate(x[None, None], scale_factor=(1.25, 2.25)),
    ],
)
def test_special_cases_apply_to_symbols_too(function):
    compilations_for(function, rows(6, 4, 3, 2), dynamic=True, fullgraph=True)


def test_special_cases_apply_to_varying_floats_too():
    def function(x, number):
        return x**number, aotgrad.addr(x, x.sign(), x.sign(), beta=number)

    calls = [lambda number=number: (aotgrad.tensor([-math.inf, 1.0]), number) for number in (2.0, 3.0, 0.5, 0.0)]
    compilations_for(function, calls, fullgraph=True)


def test_a_size_of_the_same_name_from_elsewhere_does_not_interfere():
    contiguous_strides((Symbol("rare_0", 3).size,))  # with other bounds, as in a built library
    compiled = aotgrad.compile(lambda rare: rare * 2, fullgraph=True, dynamic=True)
    with compilations() as compiling:
        assert [compiled(aotgrad.ones(n)).sum().item() for n in (5, 8)] == [10, 16]
    assert compiling.call_count == 1

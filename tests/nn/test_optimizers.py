"""Optimizers against updates written in NumPy and against PyTorch, eagerly and as one compiled step."""

import copy
import itertools

import numpy as np
import pytest
from probes import compilations, python_calls

import aotgrad
from aotgrad import optim
from aotgrad.frontend.capture.replay import Variant

generator = np.random.default_rng(0)
X, Y = generator.standard_normal((9, 5)), generator.standard_normal((9, 3))
START = [generator.standard_normal((3, 5)), generator.standard_normal(3)]
RATES = [0.1, 0.1, 0.3, 0.02, 0.0, 0.07]


def sgd(p, momentum=0, dampening=0, weight_decay=0, nesterov=False, maximize=False):
    """A generator that is sent (gradient, rate), and updates `p`."""
    velocity = None
    while True:
        g, rate = yield
        g = (-g if maximize else g) + weight_decay * p
        if momentum:
            velocity = g if velocity is None else momentum * velocity + (1 - dampening) * g
            g = g + momentum * velocity if nesterov else velocity
        p -= rate * g


def adam(p, betas=(0.9, 0.999), eps=1e-8, weight_decay=0, amsgrad=False, maximize=False, decoupled_weight_decay=False):
    mean = square = peak = 0
    for t in itertools.count(1):
        g, rate = yield
        g = -g if maximize else g
        if decoupled_weight_decay:
            p *= 1 - rate * weight_decay
        else:
            g = g + weight_decay * p
        mean = betas[0] * mean + (1 - betas[0]) * g
        square = betas[1] * square + (1 - betas[1]) * g * g
        peak = np.maximum(peak, square) if amsgrad else square
        p -= rate * mean / (1 - betas[0] ** t) / (np.sqrt(peak / (1 - betas[1] ** t)) + eps)


def adamw(p, weight_decay=0.01, **options):
    return adam(p, weight_decay=weight_decay, decoupled_weight_decay=True, **options)


def rmsprop(p, alpha=0.99, eps=1e-8, weight_decay=0, momentum=0, centered=False, maximize=False):
    mean = square = velocity = 0
    while True:
        g, rate = yield
        g = (-g if maximize else g) + weight_decay * p
        mean, square = alpha * mean + (1 - alpha) * g, alpha * square + (1 - alpha) * g * g
        velocity = momentum * velocity + g / (np.sqrt(square - centered * mean**2) + eps)
        p -= rate * velocity


def adagrad(p, lr_decay=0, weight_decay=0, initial_accumulator_value=0, eps=1e-10):
    total = initial_accumulator_value
    for t in itertools.count():
        g, rate = yield
        g = g + weight_decay * p
        total = total + g * g
        p -= rate / (1 + t * lr_decay) * g / (np.sqrt(total) + eps)


def adadelta(p, rho=0.9, eps=1e-6, weight_decay=0):
    square = moves = 0
    while True:
        g, rate = yield
        g = g + weight_decay * p
        square = rho * square + (1 - rho) * g * g
        move = g * np.sqrt(moves + eps) / np.sqrt(square + eps)
        moves = rho * moves + (1 - rho) * move * move
        p -= rate * move


UPDATES = {"SGD": sgd, "Adam": adam, "AdamW": adamw, "RMSprop": rmsprop, "Adagrad": adagrad, "Adadelta": adadelta}
SETTINGS = [
    ("SGD", {}),
    ("SGD", {"weight_decay": 0.1, "maximize": True}),
    ("SGD", {"momentum": 0.9}),
    ("SGD", {"momentum": 0.8, "dampening": 0.3, "weight_decay": 0.1}),
    ("SGD", {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1}),
    ("Adam", {}),
    ("Adam", {"betas": (0.3, 0.8), "eps": 0.01, "weight_decay": 0.1}),
    ("Adam", {"betas": (0.0, 0.0)}),
    ("Adam", {"betas": (0.9, 0.2), "amsgrad": True}),
    ("Adam", {"weight_decay": 0.1, "decoupled_weight_decay": True, "maximize": True}),
    ("AdamW", {}),
    ("AdamW", {"betas": (0.9, 0.2), "eps": 0.01, "weight_decay": 0.3, "amsgrad": True, "maximize": True}),
    ("RMSprop", {}),
    ("RMSprop", {"alpha": 0.8, "eps": 0.01, "weight_decay": 0.1, "momentum": 0.5, "centered": True, "maximize": True}),
    ("Adagrad", {"lr_decay": 0.2, "weight_decay": 0.1, "initial_accumulator_value": 0.3, "eps": 0.01}),
    ("Adadelta", {"rho": 0.7, "eps": 0.01, "weight_decay": 0.1}),
]
settings = pytest.mark.parametrize(("name", "options"), SETTINGS, ids=str)
modes = pytest.mark.parametrize("prepare", [lambda step: step, aotgrad.compile], ids=["eager", "compiled"])


def trained_in_numpy(name, options):
    weight, bias = parameters = [each.copy() for each in START]
    updates = [UPDATES[name](each, **options) for each in parameters]
    for update in updates:
        next(update)
    losses = []
    for rate in RATES:
        error = X @ weight.T + bias - Y
        losses.append((error**2).mean())
        for update, gradient in zip(updates, (error.T @ X, error.sum(0)), strict=True):
            update.send((gradient * 2 / error.size, rate))
    return [losses, *parameters]


def trained(library, name, options, prepare=lambda step: step, dtype="float64", set_to_none=True):
    def tensor(array):
        return library.tensor(array.astype(dtype))

    parameters = [tensor(each).requires_grad_() for each in START]
    optimizer = getattr(library.optim, name)(parameters, lr=1.0, **options)
    linear, mse_loss = library.nn.functional.linear, library.nn.functional.mse_loss

    @prepare
    def step(x, y):
        optimizer.zero_grad(set_to_none)
        loss = mse_loss(linear(x, *parameters), y)
        loss.backward()
        optimizer.step()
        return loss.detach()

    losses = []
    for rate in RATES:
        optimizer.param_groups[0]["lr"] = rate
        losses.append(step(tensor(X), tensor(Y)).item())
    return [losses, *(each.detach().numpy() for each in parameters)]


def assert_all_close(actual, expected, tolerance=1e-10):
    for got, wanted in zip(actual, expected, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance)


@modes
@settings
def test_follows_the_written_update(name, options, prepare):
    assert_all_close(trained(aotgrad, name, options, prepare), trained_in_numpy(name, options))


@modes
@settings
def test_follows_pytorch_in_float32(name, options, prepare):
    expected = trained(pytest.importorskip("torch"), name, options, dtype="float32")
    assert_all_close(trained(aotgrad, name, options, prepare, "float32"), expected, 1e-5)


@modes
def test_gradients_that_are_zeroed_in_place_leave_the_momentum_alone(prepare):
    options = {"momentum": 0.9}
    assert_all_close(trained(aotgrad, "SGD", options, prepare, set_to_none=False), trained_in_numpy("SGD", options))


@pytest.mark.parametrize(("name", "options"), [("SGD", {"momentum": 0.9}), ("Adam", {})], ids=["SGD", "Adam"])
def test_a_changing_rate_is_compiled_once(name, options, monkeypatch):
    compiled, original = [], Variant.compile
    monkeypatch.setattr(Variant, "compile", lambda *args: compiled.append(args[0]) or original(*args))
    trained(aotgrad, name, options, aotgrad.compile)
    assert len(compiled) == 1


def leaf(value):
    return aotgrad.tensor(value, dtype=aotgrad.float64, requires_grad=True)


@modes
def test_groups_have_their_own_options_and_idle_parameters_stay(prepare):
    a, b, late, idle = (leaf(1.0) for _ in range(4))
    optimizer = optim.SGD([{"params": [a, idle]}, {"params": b, "lr": 0.25}], lr=0.5, weight_decay=1)

    @prepare
    def step():
        optimizer.zero_grad()
        (a + b + late).backward()
        optimizer.step()

    step()
    assert [each.item() for each in (a, b, late, idle)] == [0, 0.5, 1, 1]
    optimizer.add_param_group({"params": [late], "weight_decay": 0})
    optimizer.param_groups[1]["weight_decay"] = 0
    step()
    assert [each.item() for each in (a, b, late, idle)] == [-0.5, 0.25, 0.5, 1]


@modes
def test_a_closure_runs_first_with_gradients_on(prepare):
    p = leaf(3.0)
    optimizer = optim.SGD([p], lr=0.25)

    def closure():
        loss = p * p
        loss.backward()
        return loss.detach()

    with aotgrad.no_grad():
        loss = prepare(lambda: optimizer.step(closure))()
    assert (loss.item(), p.item(), p.grad.item()) == (9, 1.5, 6)


def test_eager_and_compiled_steps_share_their_state():
    def alternating(step):
        turns = itertools.cycle([aotgrad.compile(step), step])
        return lambda x, y: next(turns)(x, y)

    assert_all_close(trained(aotgrad, "Adam", {}, alternating), trained_in_numpy("Adam", {}))


@pytest.mark.parametrize("library", ["aotgrad", "torch"])
@pytest.mark.parametrize(
    ("error", "make"),
    [
        (ValueError, lambda optim, p: optim.SGD([])),
        (TypeError, lambda optim, p: optim.SGD(p)),
        (TypeError, lambda optim, p: optim.SGD([1.0])),
        (ValueError, lambda optim, p: optim.SGD([p * 2])),
        (ValueError, lambda optim, p: optim.SGD([{"params": [p]}, {"params": [p]}])),
        (ValueError, lambda optim, p: optim.SGD([p], lr=-1)),
        (ValueError, lambda optim, p: optim.SGD([p], lr=p.detach())),
        (TypeError, lambda optim, p: optim.SGD([{"params": {p}}])),
        (ValueError, lambda optim, p: optim.SGD([("p", p)]).add_param_group({"params": p.detach()})),
        (RuntimeError, lambda optim, p: optim.Adam([p], fused=True, foreach=True)),
        (ValueError, lambda optim, p: optim.SGD([p], momentum=-1)),
        (ValueError, lambda optim, p: optim.SGD([p], nesterov=True)),
        (ValueError, lambda optim, p: optim.Adam([p], betas=(0.9, 1.0))),
        (ValueError, lambda optim, p: optim.Adam([p], eps=-1)),
        (TypeError, lambda optim, p: optim.Adam([p], momentum=0.9)),
        (ValueError, lambda optim, p: optim.AdamW([p], weight_decay=-1)),
        (ValueError, lambda optim, p: optim.RMSprop([p], alpha=-1)),
        (ValueError, lambda optim, p: optim.SGD([p]).load_state_dict({"state": {}, "param_groups": []})),
        (ValueError, lambda optim, p: optim.SGD([p]).load_state_dict({"state": {}, "param_groups": [{"params": []}]})),
    ],
)
def test_mistakes_raise(library, error, make):
    library = pytest.importorskip(library) if library == "torch" else aotgrad
    with pytest.raises(error):
        make(library.optim, library.ones(2, requires_grad=True))


@pytest.mark.parametrize("name", ["foreach", "fused", "capturable"])
def test_the_choice_of_implementation_changes_no_result(name):
    assert_all_close(trained(aotgrad, "Adam", {name: True}), trained_in_numpy("Adam", {}))


@pytest.mark.parametrize("name", UPDATES)
def test_a_step_can_be_differentiated_as_in_pytorch(name):
    def sensitivities(library):
        start = library.tensor(START[1], requires_grad=True)
        p = start.clone()
        optimizer = getattr(library.optim, name)([p], lr=0.1, weight_decay=0.1, differentiable=True)
        p.grad = start.sin()
        optimizer.step()
        return arrays(library.autograd.grad(p.square().sum(), start))

    assert_all_close(sensitivities(aotgrad), sensitivities(pytest.importorskip("torch")), 1e-6)


CHANGES = {
    "SGD": lambda t: {"momentum": 0.9 - t / 10, "weight_decay": 0.1 + t / 10, "dampening": 0.1 + t / 20},
    "AdamW": lambda t: {"betas": (0.9 - t / 10, 0.99 - t / 20), "weight_decay": 0.1 + t / 10, "eps": 0.1**t},
    "RMSprop": lambda t: {"momentum": 0.9 - t / 10, "alpha": 0.9 - t / 20},
}


def with_changing_options(library, name, changes, prepare=lambda step: step):
    parameters, optimizer, step = descent(library, name, {})
    step = prepare(step)
    for t in range(4):
        for group in optimizer.param_groups:
            group.update(changes(t), lr=t / 10)
        step()
    return arrays(parameters)


@pytest.mark.parametrize("name", CHANGES)
def test_every_number_may_change_between_compiled_steps(name):
    with python_calls() as calls:
        ours = with_changing_options(aotgrad, name, CHANGES[name], aotgrad.compile(fullgraph=True))
    assert_all_close(ours, with_changing_options(pytest.importorskip("torch"), name, CHANGES[name]))
    assert compilations(calls) == 1


def test_a_momentum_that_becomes_zero_is_noticed():
    def changes(t):
        return {"momentum": [0.5, 0.0][t % 2], "dampening": 0.5}

    compiled = with_changing_options(aotgrad, "SGD", changes, aotgrad.compile(fullgraph=True))
    assert_all_close(compiled, with_changing_options(aotgrad, "SGD", changes))


@modes
def test_a_rate_that_the_step_changes_and_restores_is_used(prepare):
    p = leaf(1.0)
    optimizer, p.grad = optim.SGD([p], lr=0.25), leaf(1.0).detach()

    @prepare
    def step():
        optimizer.param_groups[0]["lr"] *= 2
        optimizer.step()
        optimizer.param_groups[0]["lr"] /= 2

    step()
    assert p.item() == 0.5


def test_groups_may_share_a_list_of_betas_that_changes():
    def trained_with(prepare):
        betas = [0.0, 0.9]

        def changes(t):
            betas[0] = t / 10
            return {"betas": betas}

        return with_changing_options(aotgrad, "Adam", changes, prepare)

    assert_all_close(trained_with(aotgrad.compile), trained_with(lambda step: step))


@modes
def test_a_rate_may_be_a_tensor(prepare):
    p, rate = leaf(1.0), aotgrad.tensor([0.5])
    optimizer, p.grad = optim.SGD([p], lr=rate), leaf(1.0).detach()
    step = prepare(lambda: optimizer.step())
    step()
    rate.fill_(0.125)
    step()
    assert p.item() == 0.375


@modes
def test_a_16_bit_parameter_is_updated_in_float32(prepare):
    p = aotgrad.ones(2, dtype=aotgrad.float16, requires_grad=True)
    optimizer, p.grad = optim.Adam([p], lr=0.25), aotgrad.tensor([1e-4, 0], dtype=aotgrad.float16)
    prepare(lambda: optimizer.step())()
    assert (p.tolist(), optimizer.state[p]["exp_avg"].dtype) == ([0.75, 1], aotgrad.float16)


@pytest.mark.parametrize("name", UPDATES)
def test_saved_groups_and_repr_are_pytorchs(name):
    def described(library):
        layer = library.nn.Linear(1, 1)
        optimizer = getattr(library.optim, name)(layer.named_parameters())
        layer(library.ones(1)).backward()
        optimizer.step()
        saved = optimizer.state_dict()
        return repr(optimizer), saved["param_groups"], {i: list(each) for i, each in saved["state"].items()}

    assert described(aotgrad) == described(pytest.importorskip("torch"))


STATEFUL = pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SGD", {"momentum": 0.8, "dampening": 0.3}),
        ("AdamW", {"amsgrad": True}),
        ("RMSprop", {"momentum": 0.5, "centered": True}),
        ("Adagrad", {"lr_decay": 0.5}),
    ],
    ids=["SGD", "AdamW", "RMSprop", "Adagrad"],
)


def descent(library, name, options, start=START):
    """Parameters in two groups, their optimizer, and a step."""
    weight, bias = parameters = [library.tensor(each, requires_grad=True) for each in start]
    optimizer = getattr(library.optim, name)([{"params": [weight]}, {"params": [bias], "lr": 0.3}], **options)

    def step():
        optimizer.zero_grad()
        (weight.sin().sum() * bias.cos().sum()).backward()
        optimizer.step()

    return parameters, optimizer, step


def arrays(tensors):
    return [each.detach().numpy().copy() for each in tensors]


@STATEFUL
@pytest.mark.parametrize("prepare", [lambda step: step, lambda step: aotgrad.compile(step, fullgraph=True)])
def test_loading_a_state_rewinds_the_optimizer(name, options, prepare):
    parameters, optimizer, step = descent(aotgrad, name, options)
    step = prepare(step)
    step()
    saved, values = copy.deepcopy(optimizer.state_dict()), arrays(parameters)
    step()
    expected = arrays(parameters)
    for _ in range(2):  # the second round fails if loading shares memory with what was saved
        optimizer.param_groups[1]["lr"] = 7.0
        optimizer.load_state_dict(saved)
        for parameter, value in zip(parameters, values, strict=True):
            parameter.detach().copy_(aotgrad.tensor(value))
        step()
        assert_all_close(arrays(parameters), expected)


@STATEFUL
@pytest.mark.parametrize("direction", [1, -1], ids=["to PyTorch", "from PyTorch"])
def test_states_pass_between_the_libraries(name, options, direction):
    source, target = [aotgrad, pytest.importorskip("torch")][::direction]
    parameters, optimizer, step = descent(source, name, {"lr": 0.1, **options})
    step()
    saved = optimizer.state_dict()
    assert [group["params"] for group in saved["param_groups"]] == [[0], [1]]
    as_array = np.array if target is aotgrad else target.tensor
    state = {i: {k: as_array(v.numpy()) for k, v in each.items()} for i, each in saved["state"].items()}
    followers, follower, follow = descent(target, name, {}, arrays(parameters))
    follower.load_state_dict({**saved, "state": state})
    step()
    follow()
    assert_all_close(arrays(followers), arrays(parameters))


def test_loaded_state_gets_the_dtype_of_its_parameter():
    _, optimizer, step = descent(aotgrad, "Adam", {}, [each.astype("float32") for each in START])
    step()
    (weight, _), wider, _ = descent(aotgrad, "Adam", {})
    wider.load_state_dict(optimizer.state_dict())
    assert [each.dtype for each in wider.state[weight].values()] == [aotgrad.float32, aotgrad.float64, aotgrad.float64]


@pytest.mark.parametrize("compiles", [False, True])
def test_dampening_that_is_switched_on_later_applies_at_once(compiles):
    weight = aotgrad.zeros(1, requires_grad=True)
    weight.grad, optimizer = aotgrad.ones(1), aotgrad.optim.SGD([weight], 1, momentum=0.5)
    step = aotgrad.compile(optimizer.step) if compiles else optimizer.step
    step()
    optimizer.param_groups[0]["dampening"] = 0.75
    step()
    assert weight.item() == -1 - (0.5 + 0.25)


def test_loading_a_state_lets_a_subclass_migrate_it():
    class Newer(aotgrad.optim.SGD):
        def __setstate__(self, state):
            super().__setstate__(state)
            self.param_groups[0].setdefault("added", 7)

    optimizer = Newer([aotgrad.zeros(1, requires_grad=True)], 1)
    optimizer.load_state_dict(optimizer.state_dict())
    assert optimizer.param_groups[0]["added"] == 7

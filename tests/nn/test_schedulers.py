"""Learning rate schedules against their closed forms and against PyTorch."""

import copy
import math

import pytest
from probes import compilations, python_calls

import aotgrad
from aotgrad.optim import lr_scheduler

EPOCHS = 12
SCHEDULES = {
    "LambdaLR": ({"lr_lambda": lambda t: 1 / (1 + t)}, lambda base, t: base / (1 + t)),
    "StepLR": ({"step_size": 3, "gamma": 0.5}, lambda base, t: base * 0.5 ** (t // 3)),
    "MultiStepLR": ({"milestones": [5, 2, 5]}, lambda base, t: base * 0.1 ** ((t >= 2) + 2 * (t >= 5))),
    "ExponentialLR": ({"gamma": 0.9}, lambda base, t: base * 0.9**t),
    "MultiplicativeLR": ({"lr_lambda": lambda t: t / (t + 1)}, lambda base, t: base / (1 + t)),
    "ConstantLR": ({"factor": 0.25, "total_iters": 3}, lambda base, t: base / (4 if t < 3 else 1)),
    "PolynomialLR": ({"total_iters": 8, "power": 2}, lambda base, t: base * max(0, 1 - t / 8) ** 2),
    "CosineAnnealingWarmRestarts": (
        {"T_0": 4, "eta_min": 0.1},
        lambda base, t: 0.1 + (base - 0.1) * math.cos(math.pi * (t % 4) / 8) ** 2,
    ),
    "LinearLR": (
        {"start_factor": 0.2, "end_factor": 0.8, "total_iters": 6},
        lambda base, t: base * (2 + min(t, 6)) / 10,
    ),
    "CosineAnnealingLR": (
        {"T_max": 4, "eta_min": 0.1},
        lambda base, t: 0.1 + (base - 0.1) * math.cos(math.pi * t / 8) ** 2,
    ),
}
schedules = pytest.mark.parametrize("name", SCHEDULES)


def two_groups(library):
    a, b = (library.zeros((), dtype=library.float64, requires_grad=True) for _ in range(2))
    return library.optim.SGD([{"params": [a]}, {"params": [b], "lr": 2.0}], lr=0.5)


def scheduled(library, name, optimizer, **more):
    return getattr(library.optim.lr_scheduler, name)(optimizer, **SCHEDULES[name][0], **more)


def rates(*schedulers):
    seen = []
    for _ in range(EPOCHS):
        seen += schedulers[-1].get_last_lr()
        schedulers[0].optimizer.step()
        for scheduler in schedulers:
            scheduler.step()
    return seen


@schedules
def test_follows_its_closed_form(name):
    expected = [SCHEDULES[name][1](base, t) for t in range(EPOCHS) for base in (0.5, 2.0)]
    assert rates(scheduled(aotgrad, name, two_groups(aotgrad))) == pytest.approx(expected, rel=1e-12)


@schedules
def test_chains_and_resumes_as_in_pytorch(name):
    def history(library):
        optimizer = two_groups(library)
        chained = rates(scheduled(library, "ExponentialLR", optimizer), scheduled(library, name, optimizer))
        return chained + rates(scheduled(library, name, optimizer, last_epoch=2))

    assert history(aotgrad) == pytest.approx(history(pytest.importorskip("torch")), rel=1e-12)


@schedules
def test_continues_from_a_saved_state(name):
    first, second = (scheduled(aotgrad, name, two_groups(aotgrad)) for _ in range(2))
    first.step()
    second.optimizer.load_state_dict(first.optimizer.state_dict())
    second.load_state_dict(copy.deepcopy(first.state_dict()))
    assert rates(second) == rates(first)


@schedules
@pytest.mark.parametrize("inside", [False, True], ids=["stepped outside", "stepped inside"])
def test_a_compiled_step_follows_the_schedule(name, inside):
    p = aotgrad.zeros((), dtype=aotgrad.float64, requires_grad=True)
    optimizer = aotgrad.optim.SGD([p], lr=0.5)
    scheduler = scheduled(aotgrad, name, optimizer)

    @aotgrad.compile(fullgraph=not inside)
    def step():
        optimizer.zero_grad()
        (-p).backward()
        optimizer.step()
        if inside:
            scheduler.step()

    with python_calls() as calls:
        for _ in range(EPOCHS):
            step()
            if not inside:
                scheduler.step()
    assert p.item() == pytest.approx(sum(SCHEDULES[name][1](0.5, t) for t in range(EPOCHS)), rel=1e-12)
    assert inside or compilations(calls) == 1


def rates_on_plateau(library, metrics, **options):
    scheduler = library.optim.lr_scheduler.ReduceLROnPlateau(two_groups(library), factor=0.5, **options)
    seen = []
    for metric in metrics:
        scheduler.step(library.tensor(metric))
        seen.append(scheduler.get_last_lr())
    return seen


def test_a_plateau_lowers_the_rate_after_patience_and_cooldown():
    seen = rates_on_plateau(aotgrad, [3.0, 2.0, 2.0, 2.0, 2.0, 2.0, 2.0], patience=1, cooldown=1, min_lr=[0.2, 0])
    assert seen == [[0.5, 2]] * 3 + [[0.25, 1]] * 3 + [[0.2, 0.5]]


@pytest.mark.parametrize("mode", ["min", "max"])
@pytest.mark.parametrize("threshold_mode", ["rel", "abs"])
def test_plateaus_are_found_as_in_pytorch(mode, threshold_mode):
    metrics = [5.0, 4.8, 5.3, 4.0, math.nan, 6.0, 6.2, 3.9, 3.7, 7.0, 7.0, 7.0, 1.0, 1.0, 1.0]
    options = {"mode": mode, "threshold_mode": threshold_mode, "threshold": 0.1, "patience": 1, "eps": 0.1}
    expected = rates_on_plateau(pytest.importorskip("torch"), metrics, **options)
    assert rates_on_plateau(aotgrad, metrics, **options) == expected


@pytest.mark.parametrize("library", ["aotgrad", "torch"])
@pytest.mark.parametrize(
    ("error", "make"),
    [
        (TypeError, lambda kinds, optimizer: kinds.StepLR([optimizer], 1)),
        (KeyError, lambda kinds, optimizer: kinds.StepLR(optimizer, 1, last_epoch=3)),
        (ValueError, lambda kinds, optimizer: kinds.LambdaLR(optimizer, [abs])),
        (ValueError, lambda kinds, optimizer: kinds.LinearLR(optimizer, start_factor=0)),
        (ValueError, lambda kinds, optimizer: kinds.ReduceLROnPlateau(optimizer, factor=1)),
        (ValueError, lambda kinds, optimizer: kinds.OneCycleLR(optimizer, 1.0, epochs=3)),
        (ValueError, lambda kinds, optimizer: kinds.CyclicLR(optimizer, 0.1, 1.0, mode="square")),
        (ValueError, lambda kinds, optimizer: kinds.CosineAnnealingWarmRestarts(optimizer, 0)),
        (ValueError, lambda kinds, optimizer: kinds.SequentialLR(optimizer, [kinds.ConstantLR(optimizer)], [1])),
        (ValueError, lambda kinds, optimizer: kinds.ChainedScheduler([kinds.ReduceLROnPlateau(optimizer)])),
        (ValueError, lambda kinds, optimizer: kinds.ReduceLROnPlateau(optimizer, mode="low")),
    ],
)
def test_mistakes_raise(library, error, make):
    library = pytest.importorskip(library) if library == "torch" else aotgrad
    with pytest.raises(error):
        make(library.optim.lr_scheduler, two_groups(library))


def test_unsupported_arguments_are_named():
    with pytest.raises(NotImplementedError, match="epoch="):
        lr_scheduler.StepLR(two_groups(aotgrad), 1).step(3)


def test_a_rate_that_is_a_tensor_is_written_in_place():
    rate = aotgrad.tensor(1.0)
    scheduler = lr_scheduler.LambdaLR(aotgrad.optim.SGD([aotgrad.ones(1, requires_grad=True)], rate), lambda t: 0.5**t)
    scheduler.step()
    scheduler.step()
    assert rate.item() == scheduler.get_last_lr()[0].item() == 0.25


def warm_up(kinds, optimizer):
    stages = [
        kinds.LinearLR(optimizer, 0.1, total_iters=3),
        kinds.CosineAnnealingLR(optimizer, 5),
        kinds.MultiplicativeLR(optimizer, lambda t: 0.7),
        kinds.ConstantLR(optimizer, 0.5, 2),
    ]
    return kinds.SequentialLR(optimizer, stages, [3, 7, 9])


INVOLVED = {
    "one cycle": lambda kinds, o: kinds.OneCycleLR(o, [1.0, 3.0], EPOCHS),
    "three phases": lambda kinds, o: kinds.OneCycleLR(o, 1.0, None, 4, 4, 0.25, "linear", three_phase=True),
    "triangles": lambda kinds, o: kinds.CyclicLR(o, 0.1, [1.0, 3.0], 2, 3, "triangular2"),
    "fading": lambda kinds, o: kinds.CyclicLR(o, 0.1, 1.0, 3, mode="exp_range", gamma=0.9, cycle_momentum=False),
    "own scale": lambda kinds, o: kinds.CyclicLR(o, 0.1, 1.0, 2, scale_fn=lambda cycle: 1 / cycle),
    "restarts": lambda kinds, o: kinds.CosineAnnealingWarmRestarts(o, 2, 2),
    "chain": lambda kinds, o: kinds.ChainedScheduler([kinds.ConstantLR(o, 0.5, 2), kinds.ExponentialLR(o, 0.9)]),
    "warm-up": warm_up,
    "no warm-up": lambda kinds, o: kinds.SequentialLR(o, [kinds.LinearLR(o), kinds.ConstantLR(o, 0.5, 2)], [0]),
}


def descent(library, kind, schedule, prepare=lambda step: step):
    """The rates and the parameters after each step. Halfway, a new scheduler takes over from the saved state."""
    a, b = (library.ones((), dtype=library.float64, requires_grad=True) for _ in range(2))
    optimizer = getattr(library.optim, kind)([{"params": [a]}, {"params": [b], "lr": 2.0}], lr=0.5, weight_decay=0.1)
    scheduler, seen = INVOLVED[schedule](library.optim.lr_scheduler, optimizer), []

    @prepare
    def step():
        optimizer.zero_grad()
        (a.sin() * b.cos()).backward()
        optimizer.step()

    for epoch in range(EPOCHS):
        step()
        scheduler.step()
        seen += [*scheduler.get_last_lr(), a.item(), b.item()]
        if epoch == EPOCHS // 2:
            saved = copy.deepcopy([optimizer.state_dict(), scheduler.state_dict()])
            scheduler = INVOLVED[schedule](library.optim.lr_scheduler, optimizer)
            optimizer.load_state_dict(saved[0])
            scheduler.load_state_dict(saved[1])
    return seen


@pytest.mark.parametrize("kind", ["SGD", "AdamW"])
@pytest.mark.parametrize("schedule", INVOLVED)
def test_involved_schedules_follow_pytorch(schedule, kind):
    expected = descent(pytest.importorskip("torch"), kind, schedule)
    assert descent(aotgrad, kind, schedule) == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize(("kind", "schedule"), [("AdamW", "one cycle"), ("SGD", "triangles")])
def test_a_cycling_momentum_and_a_loaded_state_compile_nothing(kind, schedule):
    with python_calls() as calls:
        compiled = descent(aotgrad, kind, schedule, aotgrad.compile(fullgraph=True))
    assert compiled == pytest.approx(descent(aotgrad, kind, schedule), rel=1e-9)
    assert compilations(calls) == 1


@pytest.mark.parametrize("growth", [1, 2])
def test_restarts_take_fractions_of_an_epoch(growth):
    def history(library):
        scheduler = library.optim.lr_scheduler.CosineAnnealingWarmRestarts(two_groups(library), 2, growth)
        return [(scheduler.step(epoch), *scheduler.get_last_lr())[1] for epoch in (0.5, 2, 3.25, None, 7.5, 1)]

    assert history(aotgrad) == pytest.approx(history(pytest.importorskip("torch")), rel=1e-12)


def test_milestones_may_come_back_as_a_plain_dict():
    optimizer = aotgrad.optim.SGD([aotgrad.ones(1, requires_grad=True)], 1.0)
    scheduler = aotgrad.optim.lr_scheduler.MultiStepLR(optimizer, [2], 0.5)
    scheduler.load_state_dict(scheduler.state_dict() | {"milestones": {2: 1}})
    assert [(optimizer.step(), scheduler.step(), *scheduler.get_last_lr())[-1] for _ in range(3)] == [1, 0.5, 0.5]

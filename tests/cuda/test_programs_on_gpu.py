"""Whole programs on a GPU: conformance scenarios, control flow, training steps and random programs."""

import dataclasses
import importlib
import os
import random

import numpy as np
import pytest
import training_programs
from agreement import assert_agree
from compiler_helpers import whole
from control_programs import PROGRAMS, arrays, with_python_control_flow
from gpus import fetched, mirrored, sweep
from probes import is_replayed
from program_writer import generate
from random_programs import RUN_TIME_SIZES, TYPICAL_SYMBOLS, as_body, gradients
from test_conformance import SCENARIOS, eager, same
from test_control_derivatives import assert_all_close, derivatives
from test_kernels_on_gpu import assert_exact

import aotgrad

FUZZ_COUNT = int(os.environ.get("AOTGRAD_FUZZ_COUNT", "20"))
FUZZ_FIRST = int(os.environ.get("AOTGRAD_FUZZ_FIRST", "0"))
SEEDS = range(FUZZ_FIRST, FUZZ_FIRST + FUZZ_COUNT)
# These expect the default device to be the CPU.
ABOUT_THE_CPU = {"default_device_inside", "default_device_outside"}
# Limits that only large programs reach, and values with which small programs reach them too.
LOWERED_LIMITS = [
    ("ir.grids.form", "MOST_WRITTEN_OUT", 1),
    ("ir.grids.schedule", "_STEPS", 1),
    ("ir.grids.schedule", "_LONG_ROW", 8),
    ("ir.grids.schedule", "MOST_BUFFERS", 4),
    ("ir.grids.schedule", "_LARGEST_TEAM", 2),
    ("ir.grids.schedule", "_FEWEST_POINTS_FOR_VECTORS", 1),
    ("ir.grids.schedule", "_WORTH_A_LAUNCH", 1),
    ("ir.grids.registers", "_REGISTERS_FOR_ROWS", 0),
    ("ir.grids.scatters", "_LONGEST_UNSORTED", 1),
    ("ir.grids.scatters", "_LONGEST_EXPECTED", 2),
    ("ir.grids.tiles", "_SHORTEST_SIDE", 2),
    ("ir.loops.fuse", "_LONG_ROW", 2),
    ("ir.loops.placement", "_INLINED_DEPTH", 2),
    ("ir.grids.products", "_SHALLOWEST_PIECE", 1),
    ("ir.passes.plain_products", "_SMALL_PRODUCT", 0),
    ("ir.passes.plain_products", "_TINY_MATRIX", 0),
    ("codegen.cuda.frame", "_LARGEST_SHORT_INDEX", 0),
]


@sweep("name", [name for name in SCENARIOS if name not in ABOUT_THE_CPU], one_in=8)
def test_scenario_equals_eager_on_the_cpu(gpu, name, monkeypatch):
    wanted, from_numpy = eager(name, aotgrad), aotgrad.from_numpy
    monkeypatch.setattr(aotgrad, "from_numpy", lambda array: mirrored(from_numpy(array), gpu))
    for compile in (lambda function: function, aotgrad.compile):
        with aotgrad.device(gpu):
            got = SCENARIOS[name](aotgrad, compile)
        assert same(wanted, got), f"{wanted}\n{got}"


@sweep("name", PROGRAMS, one_in=4)
def test_control_flow_and_its_gradients(gpu, name):
    program = PROGRAMS[name][0]

    def leaves():
        return [aotgrad.tensor(each, requires_grad=True) for each in arrays(name)]

    def function(*args):
        return program(aotgrad, *args)

    expected = derivatives(lambda *args: program(with_python_control_flow(aotgrad), *args), 1, *leaves())
    with aotgrad.device(gpu):
        inside = aotgrad.compile(lambda *args: derivatives(function, 1, *args), fullgraph=True)(*leaves())
        outside = derivatives(aotgrad.compile(function, fullgraph=True), 1, *leaves())
        for found in (derivatives(function, 1, *leaves()), inside, outside):
            assert_all_close([fetched(each, gpu) for each in found], expected)


@sweep("name", [program.__name__ for program in training_programs.PROGRAMS], one_in=4)
def test_training_steps_are_replayed_and_follow_the_cpu(gpu, name):
    def made():
        return getattr(training_programs, name)(training_programs.Numbers(np.random.default_rng(0)))

    step, calls = made()
    expected = [step(*arguments).tolist() for arguments in calls[:-1]]
    with aotgrad.device(gpu):
        step, calls = made()
        compiled = aotgrad.compile(step, fullgraph=True)
        found = [fetched(compiled(*arguments), gpu).tolist() for arguments in calls[:-1]]
        assert is_replayed(compiled, *calls[-1])
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)


def lower_limits(seed, monkeypatch):
    chooser = random.Random(f"limits {seed}")
    for module, name, value in LOWERED_LIMITS:
        if chooser.random() < 0.4:
            monkeypatch.setattr(importlib.import_module(f"aotgrad.{module}"), name, value)


def observed(program, function, device, symbols=TYPICAL_SYMBOLS):
    """The results, the gradients, and the arguments afterwards."""
    tensors = [mirrored(each, device) for each in program.inputs(symbols)[0]]
    with aotgrad.device(device):
        results = function(*tensors)
        if program.gradients == "outside":
            results = [*results, *gradients(results, [each for each in tensors if each.requires_grad])]
    return [fetched(each, device).numpy() for each in (*results, *tensors)]


def check(gpu, program, function):
    expected = observed(program, function, aotgrad.device("cpu"))
    assert_agree(program, observed(program, aotgrad.compile(function, fullgraph=True), gpu), expected)


@sweep("seed", SEEDS)
def test_random_program(gpu, seed, monkeypatch):
    lower_limits(seed, monkeypatch)
    program = generate(seed)
    check(gpu, program, program.function())


def products_among_other_steps(seed):
    """Products and their epilogues move past other kernels. Integers keep every result exact."""
    steps = [
        *[lambda a, b, c: a @ b] * 2,
        lambda a, b, c: (a @ b + c[0]).clamp(-3, 3),
        lambda a, b, c: (a @ b + c @ a).sign(),
        lambda a, b, c: (a * b - c).clamp(-3, 3),
        lambda a, b, c: a.sign() - b.T.sign(),
        lambda a, b, c: a.cumsum(1).int(),
        lambda a, b, c: a - b.amax(1, keepdim=True),
        lambda a, b, c: a[b[0].sign().long()],
        *[lambda a, b, c: a.copy_((b + c).sign())] * 2,
        lambda a, b, c: a[3:].add_(b[3:].sign()).amax() + c,
    ]
    chooser = random.Random(seed)
    chosen = [(chooser.choice(steps), chooser.choices(range(n), range(1, n + 1), k=3)) for n in range(3, 10)]
    results = 0, 1, 2, -1, *chooser.sample(range(10), 2)

    def function(*arguments):
        values = list(arguments)
        for step, operands in chosen:
            values.append(step(*(values[each] for each in operands)))
        return tuple(values[each] + 0 for each in results)

    return function


@sweep("seed", SEEDS[: FUZZ_COUNT // 10])
def test_random_program_of_products(gpu, seed):
    side = 34 + seed % 3
    arrays = (whole(side, side, dtype=np.int32, seed=each) for each in range(3))
    assert_exact(gpu, products_among_other_steps(seed), *arrays)


@sweep("seed", SEEDS[: FUZZ_COUNT // 5])
def test_random_program_as_a_body(gpu, seed, monkeypatch):
    lower_limits(seed, monkeypatch)
    program = generate(seed)
    if program.gradients == "inside":  # a body cannot differentiate through its arguments' history
        program = dataclasses.replace(program, gradients="outside")
    check(gpu, program, as_body(program, ["cond", "scan", "vmap"][seed % 3]))


@sweep("seed", SEEDS[: FUZZ_COUNT // 10])
def test_random_program_with_sizes_that_vary(gpu, seed, monkeypatch):
    lower_limits(seed, monkeypatch)
    program = generate(seed, symbolic=True)
    function = program.function()
    compiled = aotgrad.compile(function, dynamic=True)
    for n, m in RUN_TIME_SIZES[::-1][:5]:
        symbols = {"n": n, "m": m}
        try:
            expected = observed(program, function, aotgrad.device("cpu"), symbols)
        except (RuntimeError, IndexError) as error:
            with pytest.raises(type(error)):
                observed(program, compiled, gpu, symbols)
        else:
            assert_agree(program, observed(program, compiled, gpu, symbols), expected, symbols)


@sweep("length", [2])
def test_a_gradient_that_a_loop_may_not_give_goes_back_to_the_cpu(gpu, length):
    def gradients(x, y):
        carries = (x * 2).to(gpu), (y * 3).to(gpu)
        return aotgrad.autograd.grad(
            aotgrad.scan(swapped, carries, length=length)[0][0].sum(), (x, y), materialize_grads=True
        )

    def swapped(carries, _):
        return (carries[1] * 2, carries[0] * 5), None

    compiled, leaves = aotgrad.compile(gradients), [aotgrad.ones(2, requires_grad=True) for _ in "xy"]
    assert [each.tolist() for each in compiled(*leaves)] == [[20, 20], [0, 0]]
    assert is_replayed(compiled, *leaves)

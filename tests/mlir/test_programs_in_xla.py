"""XLA as a second executor for whole programs. AOTGRAD_FUZZ_COUNT sets how many random ones run."""

import dataclasses

import control_programs
import pytest
from agreement import assert_agree
from operator_cases import assert_close
from program_writer import generate
from random_programs import as_body
from sweeps import ALL_ROWS, fuzz_seeds
from xla_runs import arrays_in, exported, loaded, signature, through_xla

import aotgrad

SEEDS = fuzz_seeds(20)
CONTROL = list(control_programs.PROGRAMS)[:: 1 if ALL_ROWS else 5]


def check(program, function):
    """The results, and then the new value of each argument that is written."""
    given, _ = program.inputs()
    module = exported(function, *given)
    results = loaded(module)(*given)
    returned = function(*given)
    written = [given[position] for position in signature(module).updates if position is not None]
    assert_agree(program, results, arrays_in([returned, written]))
    for before, after in zip(program.inputs()[0], given, strict=True):
        assert any(after is each for each in written) or aotgrad.equal(before, after)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_programs(seed):
    program = generate(seed)
    check(program, program.function())


@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 10])
@pytest.mark.parametrize("kind", ["cond", "scan", "vmap"])
def test_random_programs_as_bodies(seed, kind):
    program = dataclasses.replace(generate(seed), gradients="outside")
    check(program, as_body(program, kind))


@pytest.mark.parametrize("name", CONTROL)
def test_control_flow_and_its_gradients(name):
    def step(*leaves):
        loss = control_programs.PROGRAMS[name][0](aotgrad, *leaves)
        return loss.detach(), *aotgrad.autograd.grad(loss, leaves, materialize_grads=True)

    leaves = [aotgrad.tensor(each, requires_grad=True) for each in control_programs.arrays(name)]
    assert_close(through_xla(step, *leaves), step(*leaves))

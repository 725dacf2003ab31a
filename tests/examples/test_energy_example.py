"""examples/energy: a C program that has only the generated header and library."""

import re
import runpy
import sys

import numpy as np
import pytest
from commands import ROOT, run

import aotgrad

EXAMPLE = ROOT / "examples" / "energy"


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    out = tmp_path_factory.mktemp("energy")
    run(sys.executable, "-m", "aotgrad", "build", EXAMPLE / "model.py", "-o", out)
    strict = "-std=c99", "-Wall", "-Wextra", "-Werror"
    run("cc", *strict, EXAMPLE / "main.c", f"-I{out}", f"-L{out}", "-lmodel", "-Wl,-rpath,$ORIGIN", "-o", out / "relax")
    return out / "relax"


def reports(program, atoms):
    """For each printed step: the energy, and a row of position and gradient for each printed atom."""
    blocks = run(program, str(atoms), env={}).stdout.split("step")[1:]
    numbers = [np.array(re.findall(r"-?\d+\.\d+", block), float) for block in blocks]
    return [(each[0], each[1:].reshape(-1, 6)) for each in numbers]


@pytest.mark.parametrize("atoms", [1, 2, 5, 27])
def test_value_and_gradient_equal_eager(program, atoms):
    eager_energy = runpy.run_path(str(EXAMPLE / "model.py"))["energy"].__wrapped__
    first, *_, last = reports(program, atoms)
    for energy, rows in (first, last):
        x = aotgrad.tensor(rows[:, :3], requires_grad=True)
        assert x.shape == (atoms, 3)
        expected = eager_energy(x)
        expected.backward()
        # The positions are printed to 12 places, and the curvature magnifies that rounding.
        np.testing.assert_allclose(energy, expected.item(), rtol=0, atol=1e-9)
        np.testing.assert_allclose(rows[:, 3:], x.grad.numpy(), rtol=0, atol=1e-9)


def test_four_atoms_settle_into_a_tetrahedron(program):
    energy, rows = reports(program, 4)[-1]
    distances = np.linalg.norm(rows[:, None, :3] - rows[None, :, :3], axis=-1)
    np.testing.assert_allclose(distances, 1 - np.eye(4), atol=1e-6)
    assert energy == pytest.approx(-6)


@pytest.mark.parametrize("count", ["0", "28", "4x", ""])
def test_a_bad_count_gives_the_usage(program, count):
    assert run(program, count, status=1).stderr.startswith("usage:")

"""The sampler and the trajectory optimizer, from the command line."""

import re
import sys

import pytest
from commands import ROOT, run


def test_the_sampler_finds_the_exact_posterior():
    output = run(sys.executable, ROOT / "examples" / "hamiltonian_monte_carlo.py").stdout
    rows = re.findall(r"weight \d: (\S+) \+- (\S+), exactly (\S+) \+- (\S+)", output)
    assert len(rows) == 4
    for mean, deviation, exact_mean, exact_deviation in (map(float, row) for row in rows):
        assert mean == pytest.approx(exact_mean, abs=0.05 * exact_deviation)
        assert deviation == pytest.approx(exact_deviation, rel=0.05)


def test_the_pole_ends_upright_and_at_rest():
    output = run(sys.executable, ROOT / "examples" / "trajectory_optimizer.py").stdout
    angle, spin = map(float, re.search(r"pole ends at (\S+) degrees and (\S+) rad/s", output).groups())
    assert angle == pytest.approx(180, abs=3)
    assert abs(spin) < 0.1

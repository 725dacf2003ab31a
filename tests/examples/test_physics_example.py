"""examples/physics_informed.py against the exact solution."""

import physics_informed

import aotgrad


def test_it_finds_the_exact_solution():
    aotgrad.manual_seed(0)
    model = physics_informed.Temperature()
    assert physics_informed.largest_error(model) > 0.5
    physics_informed.train(model, 1500)
    assert physics_informed.largest_error(model) < 5e-3

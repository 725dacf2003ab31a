"""Eager, compiled and PyTorch agree on random programs. `AOTGRAD_PROGRAMS=5000` runs a long sweep."""

import os
import types
import warnings

import numpy as np
import pytest
from autograd_programs import PRELUDE, arguments, source_of
from probes import outcome

import aotgrad

SEEDS = range(int(os.environ.get("AOTGRAD_PROGRAMS", "120")))


def describe(tensor):
    with warnings.catch_warnings(action="ignore"):
        grad = tensor.grad
    flags = tensor.requires_grad, outcome(lambda: tensor.is_leaf), tensor.is_inference()
    return flags, np.array(tensor.tolist()), None if grad is None else np.array(grad.tolist())


def observe(T, seed, compile=lambda function: function):
    """Three rounds, so that a capture, a replay and a replay with a changed hook are all seen."""
    namespace = {"__name__": "program", "T": T, "log": [], "state": types.SimpleNamespace(scale=0.5)}
    exec(PRELUDE + source_of(seed), namespace)
    inside, seen = compile(namespace["inside"]), []
    for scale in (0.5, 0.5, 3.0):
        namespace["log"].clear()
        tensors, stage, error = arguments(T, seed), "inside", None
        try:
            tensors, stage = inside(*tensors), "outside"
            namespace["state"].scale = scale
            tensors = namespace["outside"](*tensors)
        except (RuntimeError, TypeError) as raised:
            error = stage, "RuntimeError" if isinstance(raised, RuntimeError) else "TypeError"
        # How far a failing backward gets depends on the order of independent nodes, which is unspecified.
        # PyTorch refuses a write to an inference tensor only after making it.
        state = [describe(each)[: 2 if error else 3] for each in tensors if not (error and each.is_inference())]
        seen.append((error, state, [] if error else sorted(namespace["log"], key=lambda entry: entry[0])))
    return seen


def assert_same(got, wanted, seed):
    def same(a, b):
        if isinstance(a, list | tuple) and isinstance(b, list | tuple):
            return len(a) == len(b) and all(map(same, a, b))
        if isinstance(a, np.ndarray | float) and isinstance(b, np.ndarray | float):
            return np.shape(a) == np.shape(b) and np.allclose(a, b, rtol=1e-9, atol=1e-12)
        return type(a) is type(b) and a == b

    for round_got, round_wanted in zip(got, wanted, strict=True):
        assert same(round_got, round_wanted), f"\n{source_of(seed)}\ngot    {round_got}\nwanted {round_wanted}"


@pytest.mark.parametrize("seed", SEEDS)
def test_compiled_equals_eager(seed):
    assert_same(observe(aotgrad, seed, aotgrad.compile), observe(aotgrad, seed), seed)


@pytest.mark.parametrize("seed", SEEDS)
def test_eager_equals_pytorch(seed):
    assert_same(observe(aotgrad, seed), observe(pytest.importorskip("torch"), seed), seed)


def test_most_programs_run_to_their_end():
    assert sum(observe(aotgrad, seed)[0][0] is None for seed in range(100)) > 60

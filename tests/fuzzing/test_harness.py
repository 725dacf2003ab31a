"""The fuzzer's own checks can fail."""

import ctypes
import faulthandler
from collections import Counter

import numpy as np
import pytest
from agreement import Reference
from compiler_helpers import TARGETS
from compiler_settings import Settings, target_with
from guarded_memory import Fences
from isolation import outcomes
from program_writer import Writer
from random_programs import Argument, Program
from shrinking import reproducer, shrunk
from trials import Trial

import aotgrad
from aotgrad.codegen import pointwise
from aotgrad.ir import ops


def test_a_read_beside_a_buffer_ends_the_process():
    def read(place):
        faulthandler.disable()
        at_end, offset = place
        fences = Fences()
        fences.choose(at_end)
        block = fences.bytes(100)
        return Counter(ctypes.string_at(block.ctypes.data + offset, 1))

    found = list(outcomes(read, [(True, 99), (True, 100), (False, 0), (False, -1)]))
    assert [each.kind for each in found] == ["", "crash", "", "crash"]
    assert found[0].tally == {0xFF: 1}


def test_a_write_on_the_other_side_is_noticed():
    fences = Fences()
    ctypes.memset(fences.bytes(100).ctypes.data - 1, 0, 1)
    with pytest.raises(AssertionError, match="beside a buffer"):
        fences.require_intact()


def test_compiled_code_works_in_the_guarded_memory():
    fences, x = Fences(), aotgrad.ones(70, 70)
    with fences.around_compiled_code():
        result = aotgrad.compile(lambda x: (x @ x).sum(0) @ x)(x)
    beside = [each.ctypes.data + offset * len(each) for each, _ in fences._slack for offset in (0, 1)]
    assert len(beside) == 8, "a result and a workspace"
    assert result.data_ptr() in beside


def test_only_a_result_that_rounding_moves_gets_more_tolerance():
    x = aotgrad.linspace(0.1, 0.9, 9)

    def observe():
        return [x.sin().numpy(), ((x.sin() ** 2 + x.cos() ** 2 - 1) * 1e6).numpy()]

    reference, (plain, cancelled) = Reference(observe, lambda count: [False] * count), observe()
    reference.require_agreement([plain, cancelled + np.float32(0.1)], "close")
    with pytest.raises(AssertionError, match="result 0 is off"):
        reference.require_agreement([plain + np.float32(1e-4), cancelled], "far")


def test_16_lanes_run_on_a_narrower_processor(monkeypatch):
    narrower = {name: each for name, each in TARGETS.items() if each.vector_bytes < 64}
    monkeypatch.setattr("compiler_settings.TARGETS", {**narrower, "host": next(iter(narrower.values()))})
    assert target_with(16).vector_bytes == 64
    assert "+avx512f" not in target_with(16).features
    for seed, route in [(6, "fixed"), (7, "varying")]:
        Trial(Trial.drawn(seed, route).program, route, Settings(lanes=16)).run()


def test_a_failure_shrinks_to_the_line_that_causes_it(monkeypatch):
    def fails(trial):
        try:
            trial.run()
        except Exception as error:
            return str(error).startswith("JIT")
        return False

    emit = pointwise.emit_pointwise
    monkeypatch.setattr(
        "aotgrad.codegen.elements.emit_pointwise",
        lambda f, op, *rest, **options: emit(f, ops.sin if op is ops.tanh else op, *rest, **options),
    )
    trials = (Trial.drawn(seed, "fixed", Writer) for seed in range(100))
    trial = next(each for each in trials if ".tanh()" in str(each.program) and fails(each))
    smaller = shrunk(trial, fails)
    assert len(trial.program.lines) > 2
    assert [".tanh()" in line for line in smaller.program.lines] == [True]
    with pytest.raises(AssertionError, match="JIT: result 0 is off"):
        exec(reproducer(smaller), {each.__name__: each for each in (Trial, Program, Argument, Settings)})

"""Each scenario, compiled, against eager, and eager against PyTorch."""

import math

import backward_scenarios  # noqa: F401
import compiler_pitfalls
import pytest
import saving_and_output_scenarios  # noqa: F401
import scenario_tools
import view_and_mode_scenarios  # noqa: F401
from probes import rerun

import aotgrad
from aotgrad.frontend.rerun import stretch

SCENARIOS = {**scenario_tools.SCENARIOS, **compiler_pitfalls.SCENARIOS}
# Their calls raise, or are of the kinds that docs/compile.md lists as re-run even with fullgraph=True.
RERUN = set(
    """
    default_device_inside default_device_outside forward_ad_with_parameter index_out_of_range
    inference_tensor_cannot_be_saved inference_tensor_mutates_only_in_mode inplace_never_resizes inplace_on_leaf
    inputs_start_to_alias integer_division_by_zero meta_device_infers_without_data out_is_resized_or_keeps_strides
    out_rejects_integer_dtype_and_autograd overlapping_arguments_mutated saved_hooks_disabled
    """.split()
)

pytestmark = pytest.mark.parametrize("name", SCENARIOS)


def same(wanted, got):
    if isinstance(wanted, list | tuple) and isinstance(got, list | tuple):
        return len(wanted) == len(got) and all(map(same, wanted, got))
    if isinstance(wanted, float) and isinstance(got, float):
        return (math.isnan(wanted) and math.isnan(got)) or math.isclose(wanted, got, rel_tol=1e-4, abs_tol=1e-5)
    return type(wanted) is type(got) and wanted == got


def eager(name, library):
    return SCENARIOS[name](library, lambda function: function)


def test_eager_equals_pytorch(name):
    wanted, got = eager(name, pytest.importorskip("torch")), eager(name, aotgrad)
    assert same(wanted, got), f"{wanted}\n{got}"


@pytest.mark.parametrize("fullgraph", [False, True])
def test_compiled_equals_eager_on_capture_and_on_replay(name, fullgraph, native_only, monkeypatch):
    """The second round gives new functions to the first round's compiled ones, whose guards then decide."""
    wanted, compiled, reruns = eager(name, aotgrad), {}, []
    start = stretch.Stretch.__init__
    monkeypatch.setattr(stretch.Stretch, "__init__", lambda self, *how: (reruns.extend(how), start(self, *how))[1])
    call = aotgrad.compile(lambda function, *args: function(*args), fullgraph=fullgraph)

    def compile_once(function):
        compiled.setdefault(function.__code__, type(call)(call.__wrapped__, fullgraph))
        return lambda *args: compiled[function.__code__](function, *args)

    for compile in (lambda function: aotgrad.compile(function, fullgraph=fullgraph), compile_once, compile_once):
        got = SCENARIOS[name](aotgrad, compile)
        assert same(wanted, got), f"{wanted}\n{got}"
    assert bool(reruns) == (name in RERUN)


def test_a_rerun_equals_eager(name, native_only):
    wanted, got = eager(name, aotgrad), SCENARIOS[name](aotgrad, rerun)
    assert same(wanted, got), f"{wanted}\n{got}"

"""Values and gradients through built libraries against eager ones. Each test builds a bundle of rows as one library.

Some bundles run by default. `AOTGRAD_ALL_ROWS=1` runs them all.
"""

import zlib

import emulation
import libraries
import numpy as np
import pytest
from operator_cases import FLOATS, OpCase, args, mapped
from operator_entries import call_of, entries, named
from operator_table import CASES
from sweeps import ALL_ROWS

BUNDLES = range(40)


def chosen(bundles):
    return BUNDLES if ALL_ROWS else bundles


def calls_in(bundle):
    """By a hash of its name, a row stays in its bundle when others are added."""
    return named(x for x in CASES if not x.reads_values and zlib.crc32(x.name.encode()) % len(BUNDLES) == bundle)


@pytest.mark.parametrize(
    ("cpu", "bundle"),
    [*(("native", each) for each in chosen(BUNDLES[:3])), *(("baseline", each) for each in chosen(BUNDLES[8:9]))],
)
def test_on_this_machine(cpu, bundle, tmp_path):
    calls = calls_in(bundle)
    library = libraries.loaded(entries(calls), tmp_path, cpu=cpu)
    for name, call in calls.items():
        if call.seeds:
            outputs, saved = getattr(library, f"{name}_forward")(call.variables, call.others)
            call.assert_gives(outputs, getattr(library, f"{name}_backward")(saved, *call.seeds))
        else:
            call.assert_gives(getattr(library, name)(call.variables, call.others))


def assert_emulation_agrees(calls, folder):
    script = emulation.Script()
    emulation.build(entries(calls), folder)
    results = {name: mapped(np.empty_like, (call.outputs, call.gradients)) for name, call in calls.items()}
    for name, call in calls.items():
        inputs, seeds = mapped(script.input, ([*call.variables, *call.others], call.seeds))
        outputs, gradients = mapped(script.output, results[name])
        if seeds:
            script.call(f"{name}_forward", *inputs, *outputs, "saved")
            script.call(f"{name}_backward", "saved", *seeds, *gradients)
        else:
            script.call(name, *inputs, *outputs)
    script.call("selftest")
    script.run(folder)
    for name, call in calls.items():
        call.assert_gives(*results[name])


@pytest.mark.parametrize("bundle", chosen(BUNDLES[10:12]))
def test_on_the_other_architecture(bundle, tmp_path):
    assert_emulation_agrees(calls_in(bundle), tmp_path)


def test_large_operands_on_the_other_architecture(tmp_path):
    """The table's are too small for packed products, transposed tiles and threads."""
    random = np.random.default_rng(0)

    def eighths(*shape):
        """Sums of their products are exact in any order."""
        return random.integers(-4, 5, shape) / 8

    large = {
        "matmul": args(eighths(131, 300), eighths(300, 70)),
        "F.linear": args(eighths(67, 129), eighths(150, 129), eighths(150)),
        "F.conv2d": args(eighths(3, 9, 14, 15), eighths(20, 9, 3, 3), padding=1),
        "F.layer_norm": args(eighths(600, 131), [131]),
        "softmax": args(eighths(300, 259), 0),
        "Tensor.t": args(eighths(300, 259)),
    }
    calls = [
        call_of(OpCase(name, None, [sample]), [(sample, dtype) for dtype in FLOATS], True, eighths)
        for name, sample in large.items()
    ]
    assert_emulation_agrees({f"large{number}": call for number, call in enumerate(calls)}, tmp_path)

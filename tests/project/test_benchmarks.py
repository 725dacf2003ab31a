"""The benchmarks compute the right thing, and notice when an implementation does not. Nothing here checks a time."""

import json
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from commands import ROOT, run
from compare import Measurement, speedup
from report import chart, steps_table, with_tables
from runners import RUNNERS, as_arrays
from worker import Round
from workloads import WORKLOADS, relative_error


def results(workload, implementation):
    """The loss and the gradients on two sets of inputs, so that the second call is a replay."""
    runner = RUNNERS[implementation](workload)
    calls = [runner.step(*runner.arguments(runner.problem.varied(number))) for number in (0, 1)]
    return [array for call in calls for array in as_arrays(call)]


@pytest.mark.parametrize("name", WORKLOADS)
def test_compiled_equals_eager(name):
    workload = WORKLOADS[name]
    expected = results(workload, "aotgrad-eager")
    for implementation in ("aotgrad", "aotgrad-split"):
        assert relative_error(results(workload, implementation), expected) <= workload.tolerance, implementation


def test_the_command_measures_each_round_in_each_implementation(tmp_path):
    pytest.importorskip("torch")
    pytest.importorskip("jax")
    options = "--only", "log_density", "--impls", "aotgrad,jax-sync", "--rounds", "2", "--json", tmp_path / "times.json"
    output = run(sys.executable, ROOT / "benchmarks" / "compare.py", *options).stdout
    row = json.loads((tmp_path / "times.json").read_text())["workloads"]["log_density"]
    assert {name: len(each["seconds"]) for name, each in row.items()} == {"torch": 3, "aotgrad": 3, "jax-sync": 3}
    assert "geomean small" in output


@pytest.mark.parametrize(
    "gradient",
    [np.array([1, 1.01]), np.array([1, np.nan]), np.ones((1, 2)), np.ones(2, np.float32)],
    ids=["value", "nan", "shape", "dtype"],
)
def test_a_wrong_gradient_earns_no_ratio(gradient):
    reference = Round(4.0, [np.array(1.0), np.ones(2)])
    row = {"torch": Measurement([9.0, 4.0]), "aotgrad": Measurement([9.0, 1.0])}
    row["aotgrad"].add(reference._replace(seconds=1.0), reference, tolerance=1e-4)
    assert speedup(row, ["torch"]) == 4
    row["aotgrad"].add(Round(1.0, [np.array(1.0), gradient]), reference, tolerance=1e-4)
    assert speedup(row, ["torch"]) is None


def test_the_ratio_is_against_the_fastest_peer_and_leaves_out_first_calls():
    times = {"torch": [0.1, 8.0], "jax": [50.0, 5.0, 6.0, 40.0], "aotgrad": [30.0, 2.0], "aotgrad-split": [1.0, 1.0]}
    assert speedup({name: Measurement(each) for name, each in times.items()}, ["torch", "jax"]) == 3


def test_the_report_replaces_only_its_tables_and_shows_a_loss():
    page = "text\n<!-- a -->\nold\n<!-- end -->\n<!-- b -->\n<!-- end -->\n"
    assert with_tables(page, {"a": ["new"]}) == page.replace("old\n", "\nnew\n\n")
    _, win, loss = (each.attrib for each in ElementTree.fromstring(chart({"win": 4, "loss": 0.5})).findall("{*}rect"))
    assert float(loss["x"]) + float(loss["width"]) == float(win["x"])
    assert float(win["width"]) == 2 * float(loss["width"])


def test_the_table_of_steps_has_ratios_and_the_share_of_the_peak():
    pytest.importorskip("torch")  # which counts the operations
    row = {name: Measurement([9.0, 0.5 if name.startswith("aotgrad") else 2.0]) for name in RUNNERS}
    cells = steps_table(dict.fromkeys(WORKLOADS, row))[-5].split(" | ")
    assert (cells[0], cells[6:9]) == ("| `convnet`", ["4.00"] * 3)
    assert cells[9].endswith("% |")


def test_an_empty_table_is_filled_without_touching_the_next():
    page = "<!-- a -->\n<!-- end -->\n<!-- b -->\n<!-- end -->\n"
    assert with_tables(page, {"a": ["row"]}) == page.replace("a -->\n", "a -->\n\nrow\n\n")

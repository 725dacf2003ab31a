"""A program from version 1 works with today's library, and a library from version 1 with today's Python.

Never write the files in `library` anew.
"""

import platform
import re
import shutil
from pathlib import Path

import libraries
import numpy as np
import pytest
from commands import run

import aotgrad
from aotgrad.frontend import cli
from aotgrad.runtime.abi import Description

OLD = Path(__file__).with_name("library")
OLD_LIBRARY = OLD / f"libmodel.{platform.machine()}.so"
PRINTED = """\
0.041951
line.weight float32 2 1 8
line.bias float32 1 1 4
optimizer.0.momentum_buffer float32 2 1 8
optimizer.1.momentum_buffer float32 1 1 4
random.counter int64 0 0 8
0.917787
"""


@pytest.fixture(scope="module")
def new(tmp_path_factory):
    return libraries.build(OLD / "model.py", tmp_path_factory.mktemp("new")).library


@pytest.fixture(params=["old", "new"])
def library(request, new):
    return new if request.param == "new" else OLD_LIBRARY


def declarations(header):
    """Functions, types and error codes."""
    code = re.sub(r"(?s)/\*.*?\*/|#[^\n]*", "", header.read_text())
    return {" ".join(each.split()) for each in re.findall(r"MODEL_\w+ = \d+|typedef struct \{[^}]*\}|[^;{}]+;", code)}


def test_the_header_keeps_its_declarations(new):
    old = declarations(OLD / "model.h")
    assert {"MODEL_ERROR_GPU = 15", "int model_state_reset(model_t *self);"} <= old
    assert old <= declarations(new.with_name("model.h"))


def test_an_old_program_runs_and_writes_the_same_state_file(library, tmp_path):
    shutil.copy(library, tmp_path / "libmodel.so")
    run("cc", OLD / "user.c", "-L.", "-lmodel", "-Wl,-rpath,$ORIGIN", cwd=tmp_path)
    assert run(tmp_path / "a.out", "state.safetensors", OLD / "state.safetensors", cwd=tmp_path).stdout == PRINTED
    assert (tmp_path / "state.safetensors").read_bytes() == (OLD / "state.safetensors").read_bytes()


def test_python_calls_it(library):
    loaded, x = aotgrad.load_library(library), np.array([[1, 2], [3, 4]], np.float32)
    loaded.selftest()
    value, saved = loaded.energy_forward(x, 0.5)
    assert (value, loaded.energy_backward(saved, 2.0).tolist()) == (11, [[1, 2], [1, 2]])
    loaded.state.load(OLD / "state.safetensors")
    steps = np.array(7, np.int32)
    assert (loaded.train({"x": x, "row": [1]}, steps)["loss"], steps) == (1, 8)


@pytest.mark.parametrize("architecture", ["x86_64", "aarch64"])
def test_the_description_reads_as_that_of_a_new_library(new, architecture, capsys):
    file = OLD / f"libmodel.{architecture}.so"
    old, present = Description.read(file), Description.read(new)
    assert (old.functions, old.state) == (present.functions, present.state)
    assert cli.main(["inspect", str(file)]) == 0
    assert f"Target: {architecture}" in capsys.readouterr().out


def test_python_opens_the_state_file():
    assert aotgrad.load(OLD / "state.safetensors")["line.weight"].tolist() == [[-0.5, 0]]

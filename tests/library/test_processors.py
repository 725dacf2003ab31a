"""Variants for several processors, other architectures and linkers, and the selftest that checks them."""

import importlib.util
import platform
import struct
import subprocess

import libraries
import numpy as np
import pytest

import aotgrad
from aotgrad import Spec, entry, nn
from aotgrad.aot import BuildError
from aotgrad.codegen.library.processors import triple_for, variants_for
from aotgrad.codegen.library.toolchain import toolchain_for

CALLER = """
#include <stdio.h>
#include "model.h"
int main(void) {
    model_t *model = model_create(2);
    if (model) printf("%s %d", model_variant(), model_selftest(model));
    printf("%s", model_error(model));
}
"""


def entries():
    aotgrad.manual_seed(0)
    model = nn.Sequential(nn.Linear(70, 90), nn.GELU(), nn.Dropout(), nn.Linear(90, 3))
    return {"score": entry(x=Spec(["n", 70]), grad=["x"])(lambda x: model(x).logsumexp(1).floor() + model(x).sum(1))}


@pytest.fixture
def emulator():
    libraries.require_tool("qemu-x86_64")
    if platform.machine() != "x86_64":
        libraries.require_tool("/usr/x86_64-linux-gnu/lib/libc.so.6")
        libraries.require_package("ziglang")


def on_x86(folder, processor):
    """The output of `CALLER`, on an emulated processor."""
    (folder / "main.c").write_text(CALLER)
    compiler = toolchain_for(triple_for("x86_64")).compiler
    prefix = [] if platform.machine() == "x86_64" else ["-L", "/usr/x86_64-linux-gnu"]
    subprocess.run([*compiler, "main.c", "libmodel.a", "-lm", "-pthread", "-o", "main"], cwd=folder, check=True)
    command = ["qemu-x86_64", *prefix, "-cpu", processor, "./main"]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout


def test_the_default_picks_the_fastest_variant_that_a_processor_has(tmp_path, emulator):
    aotgrad.aot.build(entries(), tmp_path, target="x86_64-linux-gnu", static=True)
    expected = {"Opteron_G1": "baseline", "SandyBridge": "baseline", "Haswell,-fma": "baseline", "Haswell": "avx2"}
    assert {each: on_x86(tmp_path, each) for each in expected} == {k: f"{name} 0" for k, name in expected.items()}


def test_create_fails_cleanly_on_a_processor_that_lacks_the_only_variant(tmp_path, emulator):
    aotgrad.aot.build(entries(), tmp_path, target="x86_64", cpu="skylake-avx512", static=True)
    assert on_x86(tmp_path, "Haswell") == "this processor lacks avx512, which the library was built for"


@pytest.mark.parametrize(
    ("target", "cpu", "variants"),
    [
        ("x86_64-pc-linux-gnu", None, ["avx512", "avx2", "baseline"]),
        ("x86_64", "x86-64-v3", ["avx2"]),
        ("x86_64", "znver3", ["avx2"]),
        ("x86_64", "sandybridge", ["sse4"]),
        ("x86_64", "core2", ["baseline"]),
        ("arm64", "cortex-a72", ["neon"]),
    ],
)
def test_a_processor_gets_the_instructions_of_its_level(target, cpu, variants):
    assert [each.name for each in variants_for(triple_for(target), cpu)] == variants


@pytest.mark.parametrize(("target", "cpu"), [("x86_64", "cortex-a72"), ("x86_64", "i386"), ("aarch64", "avx2")])
def test_a_processor_of_another_kind_is_refused(target, cpu):
    with pytest.raises(BuildError, match=f"processor named '{cpu}'"):
        variants_for(triple_for(target), cpu)


def test_a_library_for_the_other_architecture_is_described_but_not_loaded(tmp_path):
    libraries.require_package("ziglang")
    other, machine = ("aarch64", 183) if platform.machine() == "x86_64" else ("x86_64", 62)
    library = aotgrad.aot.build(entries(), tmp_path, target=other, cpu="baseline").library
    assert struct.unpack_from("<18xH", library.read_bytes()) == (machine,)
    with pytest.raises(OSError, match=f"is for {other}-unknown-linux-gnu, but this machine is"):
        aotgrad.load_library(library)


def test_without_a_system_compiler_zig_links_reproducibly(tmp_path, monkeypatch):
    libraries.require_package("ziglang")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    contents = []
    for number, scale in enumerate((2.0, 2.0, 3.0)):
        weight, folder = aotgrad.tensor(scale), tmp_path / str(number)
        scaled = entry(x=Spec([]))(lambda x, weight=weight: x * weight)
        assert libraries.loaded({"scaled": scaled}, folder, static=True).scaled(1.0) == scale
        contents.append([each.read_bytes() for each in sorted(folder.iterdir())])
    assert contents[0] == contents[1]


def test_without_any_compiler_the_error_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(BuildError, match=r"install gcc or clang, or .* `cross` \(pip install ziglang\)"):
        aotgrad.aot.build(entries(), tmp_path)


def test_selftest_notices_a_wrong_number_and_leaves_the_state_alone(tmp_path):
    total, gains = aotgrad.zeros(3), aotgrad.tensor([1.25, 2.5, 3.75])
    path = libraries.build({"add": entry(x=Spec([3]))(lambda x: total.add_(x * gains).numel())}, tmp_path).library
    library = aotgrad.load_library(path)
    library.add([4, 4, 4]), library.selftest()
    assert library.state["total"].tolist() == [5, 10, 15]
    (tmp_path / "damaged.so").write_bytes(
        path.read_bytes().replace(np.float32(2.5).tobytes(), np.float32(2.6).tobytes())
    )
    with pytest.raises(RuntimeError, match=r"selftest: add: an element of total is .*, but .* in eager Python"):
        aotgrad.load_library(tmp_path / "damaged.so").selftest()


def test_selftest_finds_inputs_that_a_function_accepts_or_says_so(tmp_path):
    matrix, count = entry(x=Spec(["n", "n"])), entry(x=Spec([], aotgrad.int64))
    functions = {
        "factor": matrix(lambda x: aotgrad.linalg.cholesky(x)),
        "logarithm": matrix(lambda x: x.log()),
        "endless": count(lambda x: aotgrad.while_loop(lambda x: x != -1, lambda x: (x + 2,), (x * 2,))),
    }
    built = libraries.build(functions, tmp_path)
    assert built.notes == ["selftest leaves out endless: no made-up inputs were accepted"]
    aotgrad.load_library(built.library).selftest()
    with pytest.raises(RuntimeError, match="the build recorded no results"):
        libraries.loaded(functions, tmp_path, selftest=False).selftest()


def test_selftest_allows_for_a_step_on_a_gradient_that_is_only_rounding_noise(tmp_path):
    """A bias before a normalization has one, and Adam makes a whole step of it."""
    aotgrad.manual_seed(0)
    features = nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()
    model = nn.Sequential(*features, nn.Linear(36, 16), nn.BatchNorm1d(16), nn.Dropout(), nn.Linear(16, 3))
    optimizer = aotgrad.optim.Adam(model.parameters(), lr=0.01)

    @entry(x=Spec([8, 1, 8, 8]), y=Spec([8], aotgrad.int64))
    def train(x, y):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()

    assert aotgrad.load_library(libraries.build({"train": train}, tmp_path).library).selftest() is None


def test_selftest_takes_small_sizes_where_there_are_many(tmp_path):
    library = libraries.loaded({"total": entry(x=Spec(list("abcdefgh")))(lambda x: x.sum())}, tmp_path)
    assert library.total(np.ones([2] * 8, np.float32)) == 256

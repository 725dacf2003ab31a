"""The op that CONTRIBUTING.md adds works, and needs nothing more."""

import os
import re
import shutil
import sys

from commands import ROOT, run

COPIED = "aotgrad", "codegen", "frontend", "ir", "runtime", "tests"
TESTS = [
    *(f"operators/test_{name}.py" for name in ("operator_values", "operator_gradients", "operators_compiled")),
    "compiler/test_vector_maths.py",
]
USE = """
import aotgrad
from aotgrad import *

x = aotgrad.tensor([-8.0, 27.0], requires_grad=True)
aotgrad.compile(lambda x: cbrt(x).sum(), fullgraph=True)(x).backward()
aotgrad.testing.assert_close(x.grad, aotgrad.tensor([1 / 12, 1 / 27]))
assert "stablehlo.cbrt" in aotgrad.compile(aotgrad.cbrt).dump(x.detach(), stage="mlir")
assert ".entry" in aotgrad.compile(aotgrad.cbrt).dump(x.detach(), stage="ptx")
"""


def test_a_pointwise_op_takes_a_record_a_lowering_and_a_row(tmp_path):
    for folder in COPIED:
        shutil.copytree(ROOT / folder, tmp_path / folder, symlinks=True)
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    (patch,) = re.findall(r"(?ms)^```diff\n(.*?)^```", (ROOT / "CONTRIBUTING.md").read_text())
    assert patch.count("\n@@ ") == 3
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("PYTEST_", "GIT_"))}
    there = {"cwd": tmp_path, "env": environment | {"PYTHONPATH": str(tmp_path), "AOTGRAD_ALL_ROWS": "1"}}
    run("git", "apply", "--unidiff-zero", input=patch, **there)
    run(sys.executable, "-c", USE, **there)
    printed = run(sys.executable, "-m", "pytest", "-v", "-k", "cbrt", *(f"tests/{name}" for name in TESTS), **there)
    assert all(re.search(rf"{name}::.*cbrt.* PASSED", printed.stdout) for name in TESTS)

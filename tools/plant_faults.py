"""Plant faults, one at a time in a copy of the project, and show that default tests catch each."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
_COPIED = "aotgrad", "codegen", "frontend", "ir", "runtime", "tests"


class Fault(NamedTuple):
    file: str
    right: str
    wrong: str
    tests: tuple[str, ...]
    """Arguments for pytest, which spare it the rest of the default tests."""


_SYMBOLIC_PROGRAMS = "tests/fuzzing/test_fuzz.py", "-k", "each_route and dynamic"
FAULTS = {
    "a tail mask with one lane too many": Fault(
        "codegen/values.py", ".to(I32) < count.to(I32)", ".to(I32) <= count.to(I32)", _SYMBOLIC_PROGRAMS
    ),
    "a tail that is read without its mask": Fault(
        "codegen/elements.py", "pointer.load_where(self.mask)", "pointer.load(lanes)", _SYMBOLIC_PROGRAMS
    ),
    "a dropped guard, on a tensor's strides": Fault(
        "frontend/capture/tensor_guards.py",
        "script.equals(steps, strides)",
        "True",
        ("tests/fuzzing/test_fuzz.py", "-k", "another_layout"),
    ),
    "a wrong partial, of atan2": Fault(
        "ir/ops/special.py",
        "_over_squared_length(-g * x, x, y)",
        "_over_squared_length(-g * y, x, y)",
        ("tests/operators/test_operator_gradients.py", "-k", "atan2"),
    ),
}


def first_failure(copy: Path, tests: tuple[str, ...]) -> str | None:
    """The test that failed or crashed, if one did."""
    environment = {**os.environ, "PYTHONPATH": str(copy), "PYTHONDONTWRITEBYTECODE": "1"}
    command = [sys.executable, "-m", "pytest", "--exitfirst", "--verbose", "--tb=no", "-rN", *tests]
    done = subprocess.run(command, cwd=copy, env=environment, capture_output=True, text=True, check=False)
    if done.returncode > 1:
        raise SystemExit(f"pytest could not run:\n{done.stdout}{done.stderr}")
    if done.returncode == 0:
        return None
    return re.findall(r"(?m)^tests/\S+::\S+", done.stdout)[-1] + " (a crash)" * (done.returncode < 0)


def main() -> int:
    missed = 0
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder)
        shutil.copy(ROOT / "pyproject.toml", copy)
        for name in _COPIED:
            shutil.copytree(ROOT / name, copy / name, symlinks=True)
        for tests in dict.fromkeys(fault.tests for fault in FAULTS.values()):
            if failure := first_failure(copy, tests):
                raise SystemExit(f"{failure} fails without any fault")
        for name, fault in FAULTS.items():
            source = (ROOT / fault.file).read_text()
            if source.count(fault.right) != 1:
                raise SystemExit(f"{fault.file} no longer has one place for {name}")
            (copy / fault.file).write_text(source.replace(fault.right, fault.wrong))
            failure = first_failure(copy, fault.tests)
            (copy / fault.file).write_text(source)
            print(f"{name}: {f'caught by {failure}' if failure else 'MISSED'}", flush=True)
            missed += failure is None
    return missed


if __name__ == "__main__":
    sys.exit(main())

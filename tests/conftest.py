import gc
import os
from importlib.util import find_spec

import pytest
from nativeness import natively

from aotgrad.frontend.modes import Modes, SavingState, current, process
from aotgrad.runtime.devices import CPU, selection

os.environ["AOTGRAD_CACHE_DIR"] = ""  # tests vary the compiler's limits, which its cache would not notice
# Workers and subprocesses share the cores, so the spinning threads of NumPy and PyTorch would only burn time.
os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"


def pytest_configure():
    for name in ("torch", "jax", "transformers", "expecttest") if os.environ.get("AOTGRAD_REQUIRE_TOOLS") else ():
        if not find_spec(name):
            raise pytest.UsageError(f"AOTGRAD_REQUIRE_TOOLS is set, but the tests that need {name} would be skipped")


def pytest_collection():
    gc.disable()  # imports make millions of objects, and next to no garbage


def pytest_collection_finish():
    gc.freeze()  # or every full collection would walk PyTorch, JAX and ten thousand tests
    gc.enable()


@pytest.fixture(autouse=True)
def fresh_modes():
    """A test that fails within a mode must not take the next ones with it."""
    yield
    current.modes, current.outer_flags, current.saving = Modes(), (), SavingState()
    selection.defaults, process.dual_level, process.detects_anomalies = (CPU,), None, False


@pytest.fixture
def native_only():
    with natively():
        yield

"""Say what a measurement ran on."""

import os
import platform
import re
from importlib import metadata
from pathlib import Path

PACKAGES = ("aotgrad", "llvmlite", "numpy", "torch", "jax")


def has_avx512() -> bool:
    return "avx512vl" in Path("/proc/cpuinfo").read_text()


def describe_machine() -> str:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    installed = {each.name: each.version for each in metadata.distributions()}
    versions = ", ".join(f"{name} {installed[name]}" for name in PACKAGES if name in installed)
    processor = model[1] if model else platform.machine()
    return f"{processor}, {len(os.sched_getaffinity(0))} cores; Python {platform.python_version()}, {versions}"

"""Building entries for a test."""

import importlib.util
import os
import shutil

import pytest

import aotgrad


def require_tool(name):
    """A program or an absolute path. Without it the test is skipped, but under CI it fails."""
    _require(name, os.path.exists(name) if os.path.isabs(name) else shutil.which(name))


def require_package(name):
    """The same for a Python package. A program of that name, such as Node's `playwright`, does not count."""
    _require(name, importlib.util.find_spec(name))


def _require(name, is_found):
    if not is_found:
        (pytest.fail if os.environ.get("AOTGRAD_REQUIRE_TOOLS") else pytest.skip)(f"{name} is not installed")


def build(entries, folder, **options):
    """For this processor alone, which is three times as quick."""
    return aotgrad.aot.build(entries, folder, **{"cpu": "native", **options})


def loaded(entries, folder, **options):
    """Every library that a test uses also has to pass its own selftest."""
    built = build(entries, folder, **options)
    library = aotgrad.load_library(built.library)
    if options.get("selftest", True) and not any("selftest" in note for note in built.notes):
        library.selftest()
    return library

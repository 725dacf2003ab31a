"""The operator table. To test a new function, add a row to one of the `*_rows` modules."""

import importlib
from pathlib import Path

import numpy as np
import pytest
from operator_cases import flat, is_variable

MODULES = sorted(path.stem for path in Path(__file__).parent.glob("*_rows.py"))
CASES = [row for module in MODULES for row in importlib.import_module(module).ROWS]


def has_variables(sample):
    return any(map(is_variable, flat(sample)))


def is_differentiable(case):
    """Whether a gradient can flow, as told by the reference: floats in, and floats out."""
    return "float64" in case.dtypes and any(
        has_variables(sample) and any(np.asarray(each).dtype.kind == "f" for each in case.expected(sample, "float64"))
        for sample in case.samples("float64")
    )


def cases(where=lambda case: True):
    return pytest.mark.parametrize("case", [case for case in CASES if where(case)], ids=str)

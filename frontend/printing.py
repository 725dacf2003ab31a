"""Tensors as text, laid out as PyTorch does."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from aotgrad.frontend.modes import require_python
from aotgrad.runtime import dtypes
from aotgrad.runtime.dtypes import Array


class _Options(NamedTuple):
    precision: int = 4
    threshold: float = 1000
    edgeitems: int = 3
    """How many slices are shown at each end of a dimension, in a tensor of more than `threshold` elements."""
    linewidth: int = 80
    sci_mode: bool | None = None


_PROFILES = {"default": _Options(), "short": _Options(precision=2, edgeitems=2), "full": _Options(threshold=math.inf)}
_options = _PROFILES["default"]


def set_printoptions(
    precision: int | None = None,
    threshold: float | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    profile: str | None = None,
    sci_mode: bool | None = None,
) -> None:
    """An option that is left out keeps its value, or takes the profile's. Only `sci_mode` goes back to automatic."""
    global _options
    require_python("sets the print options")
    given = zip(_Options._fields, (precision, threshold, edgeitems, linewidth), strict=False)
    changes: dict[str, Any] = {name: value for name, value in given if value is not None}
    _options = _PROFILES.get(profile or "", _options)._replace(**changes, sci_mode=sci_mode)


def _notation(shown: Array) -> tuple[Callable[[Any], str], int]:
    """One way to write all these numbers, and the width of a column. Zeros, infinities and NaN affect neither."""
    if shown.dtype.kind != "f":
        return str, max((len(str(each)) for each in shown.flat), default=1)
    telling = shown[np.isfinite(shown) & (shown != 0)].astype(np.float64).tolist()
    least, most = min(map(abs, telling), default=1), max(map(abs, telling), default=1)
    is_scientific = _options.sci_mode
    if is_scientific is None:
        is_scientific = most / least > 1000 or most > 1e8 or least < 1e-4
    if is_scientific and telling:
        spec = f".{_options.precision}e"
    else:
        spec = "#.0f" if all(each == math.floor(each) for each in telling) else f".{_options.precision}f"
    return lambda number: format(number, spec), max((len(format(each, spec)) for each in telling), default=1)


def elements_text(array: Array, margin: int) -> str:
    if not array.size:
        return "[]"
    edge = _options.edgeitems
    is_cut = [array.size > _options.threshold and size > 2 * edge for size in array.shape]
    for dim in np.flatnonzero(is_cut):
        array = array.take(np.r_[:edge, -edge:0], dim)
    array = dtypes.widened(array)
    write, width = _notation(array)

    def text(values: Any, dim: int) -> str:
        if dim == array.ndim:
            return write(values).rjust(width)
        parts, indent, inner_dims = [text(each, dim + 1) for each in values], margin + dim, array.ndim - dim - 1
        if is_cut[dim]:
            parts.insert(edge, "..." if inner_dims else " ...")
        if not inner_dims:
            per_line = max((_options.linewidth - indent) // (width + 2), 1)
            parts = [", ".join(parts[start : start + per_line]) for start in range(0, len(parts), per_line)]
        return "[" + ("," + "\n" * max(inner_dims, 1) + " " * (indent + 1)).join(parts) + "]"

    return text(array.tolist(), 0)


def tensor_text(opening: str, elements: str, remarks: Sequence[str]) -> str:
    text = opening + elements
    used = len(text.rpartition("\n")[2]) + 2
    for remark in remarks:
        if used + len(remark) + 2 > _options.linewidth:
            text, used = f"{text},\n{' ' * len(opening)}{remark}", len(opening) + len(remark)
        else:
            text, used = f"{text}, {remark}", used + len(remark) + 2
    return text + ")"

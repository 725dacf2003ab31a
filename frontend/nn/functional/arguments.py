"""Checks on arguments that many layers share."""

from __future__ import annotations

from aotgrad.frontend.errors import reject_options
from aotgrad.frontend.functions.binding import require_tensors
from aotgrad.frontend.functions.promotion import require_kind
from aotgrad.frontend.tensor import Tensor
from aotgrad.runtime.dtypes import Kind


def reject_old_reduction(op: str, size_average: object, reduce: object) -> None:
    reject_options(op, size_average=size_average is not None, reduce=reduce is not None)


def floats(op: str, x: Tensor) -> Tensor:
    require_tensors(op, x)
    return require_kind(op, x, Kind.FLOAT)

"""Dropout as modules. In evaluation mode they change nothing."""

from __future__ import annotations

from aotgrad.frontend.nn.functional import dropout
from aotgrad.frontend.nn.module import Module, shown
from aotgrad.frontend.tensor import Tensor


class _Dropout(Module):
    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        if not 0 <= p <= 1:
            raise ValueError(f"{type(self).__name__}: p must be between 0 and 1, got {p}")
        super().__init__()
        self.p = p
        self.inplace = inplace

    def extra_repr(self) -> str:
        return shown(self, "p", "inplace")


class Dropout(_Dropout):
    """`functional.dropout`, until `eval()`."""

    def forward(self, input: Tensor) -> Tensor:
        return dropout.dropout(input, self.p, self.training, self.inplace)


class Dropout1d(_Dropout):
    """`functional.dropout1d`, until `eval()`."""

    def forward(self, input: Tensor) -> Tensor:
        return dropout.dropout1d(input, self.p, self.training, self.inplace)


class Dropout2d(_Dropout):
    """`functional.dropout2d`, until `eval()`."""

    def forward(self, input: Tensor) -> Tensor:
        return dropout.dropout2d(input, self.p, self.training, self.inplace)


class Dropout3d(_Dropout):
    """`functional.dropout3d`, until `eval()`."""

    def forward(self, input: Tensor) -> Tensor:
        return dropout.dropout3d(input, self.p, self.training, self.inplace)

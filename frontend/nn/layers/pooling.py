"""Pooling layers."""

from __future__ import annotations

from typing import Any

from aotgrad.frontend.nn.functional import pooling
from aotgrad.frontend.nn.functional.pooling import OutputSize
from aotgrad.frontend.nn.functional.sliding import Ints, for_each_dim
from aotgrad.frontend.nn.module import Module
from aotgrad.frontend.tensor import Tensor


class _Pool(Module):
    def __init__(self, kernel_size: Ints, stride: Ints | None, padding: Ints, ceil_mode: bool) -> None:
        super().__init__()
        self.kernel_size = kernel_size
        self.stride = kernel_size if stride is None else stride
        self.padding = padding
        self.ceil_mode = ceil_mode

    def _windows(self) -> tuple[Ints, Ints, Ints]:
        return self.kernel_size, self.stride, self.padding

    def extra_repr(self) -> str:
        return f"kernel_size={self.kernel_size}, stride={self.stride}, padding={self.padding}"


class _MaxPool(_Pool):
    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        dilation: Ints = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__(kernel_size, stride, padding, ceil_mode)
        self.dilation = dilation
        self.return_indices = return_indices

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, dilation={self.dilation}, ceil_mode={self.ceil_mode}"


class MaxPool1d(_MaxPool):
    """`functional.max_pool1d` as a module."""

    def forward(self, input: Tensor) -> Any:
        return pooling.max_pool1d(input, *self._windows(), self.dilation, self.ceil_mode, self.return_indices)


class MaxPool2d(_MaxPool):
    """`functional.max_pool2d` as a module."""

    def forward(self, input: Tensor) -> Any:
        return pooling.max_pool2d(input, *self._windows(), self.dilation, self.ceil_mode, self.return_indices)


class AvgPool1d(_Pool):
    """`functional.avg_pool1d` as a module."""

    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        strides = None if stride is None else for_each_dim(stride, 1)
        super().__init__(for_each_dim(kernel_size, 1), strides, for_each_dim(padding, 1), ceil_mode)
        self.count_include_pad = count_include_pad

    def forward(self, input: Tensor) -> Tensor:
        return pooling.avg_pool1d(input, *self._windows(), self.ceil_mode, self.count_include_pad)


class AvgPool2d(_Pool):
    """`functional.avg_pool2d` as a module."""

    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, padding, ceil_mode)
        self.count_include_pad = count_include_pad
        self.divisor_override = divisor_override

    def forward(self, input: Tensor) -> Tensor:
        return pooling.avg_pool2d(
            input, *self._windows(), self.ceil_mode, self.count_include_pad, self.divisor_override
        )


class _AdaptivePool(Module):
    def __init__(self, output_size: OutputSize) -> None:
        super().__init__()
        self.output_size = output_size

    def extra_repr(self) -> str:
        return f"output_size={self.output_size}"


class AdaptiveAvgPool1d(_AdaptivePool):
    """`functional.adaptive_avg_pool1d` as a module."""

    def forward(self, input: Tensor) -> Tensor:
        return pooling.adaptive_avg_pool1d(input, self.output_size)


class AdaptiveAvgPool2d(_AdaptivePool):
    """`functional.adaptive_avg_pool2d` as a module."""

    def forward(self, input: Tensor) -> Tensor:
        return pooling.adaptive_avg_pool2d(input, self.output_size)


class _AdaptiveMaxPool(_AdaptivePool):
    def __init__(self, output_size: OutputSize, return_indices: bool = False) -> None:
        super().__init__(output_size)
        self.return_indices = return_indices


class AdaptiveMaxPool1d(_AdaptiveMaxPool):
    """`functional.adaptive_max_pool1d` as a module."""

    def forward(self, input: Tensor) -> Any:
        return pooling.adaptive_max_pool1d(input, self.output_size, self.return_indices)


class AdaptiveMaxPool2d(_AdaptiveMaxPool):
    """`functional.adaptive_max_pool2d` as a module."""

    def forward(self, input: Tensor) -> Any:
        return pooling.adaptive_max_pool2d(input, self.output_size, self.return_indices)

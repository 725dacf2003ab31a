"""Convolution layers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import ClassVar

from aotgrad.frontend.functions import creation
from aotgrad.frontend.functions.creation import Device, DType
from aotgrad.frontend.nn import init
from aotgrad.frontend.nn.functional import convolution
from aotgrad.frontend.nn.functional.padding import pad
from aotgrad.frontend.nn.functional.sliding import Ints, for_each_dim
from aotgrad.frontend.nn.module import Module, Parameter
from aotgrad.frontend.tensor import Tensor


class _Filters(Module):
    """The options and parameters that plain and transposed convolutions share."""

    transposed: ClassVar[bool]
    _rank: ClassVar[int]
    _function: ClassVar[staticmethod[..., Tensor]]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Ints | str = 0,
        dilation: Ints = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        super().__init__()
        name = type(self).__name__
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ValueError(f"{name}: {in_channels} and {out_channels} channels cannot be split into {groups} groups")
        if padding_mode != "zeros" and (self.transposed or padding_mode not in ("reflect", "replicate", "circular")):
            raise ValueError(f"{name}: there is no padding_mode {padding_mode!r}")
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.kernel_size = for_each_dim(kernel_size, self._rank)
        self.stride = for_each_dim(stride, self._rank)
        self.padding = padding if isinstance(padding, str) else for_each_dim(padding, self._rank)
        self.dilation = for_each_dim(dilation, self._rank)
        self.output_padding = (0,) * self._rank
        self.groups = groups
        self.padding_mode = padding_mode
        if isinstance(padding, str):
            convolution.require_padding_name(name, padding, self.stride, ValueError)
        rows, columns = (in_channels, out_channels) if self.transposed else (out_channels, in_channels)
        self.weight = Parameter(creation.empty(rows, columns // groups, *self.kernel_size, device=device, dtype=dtype))
        self.register_parameter("bias", Parameter(self.weight.new_empty(out_channels)) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draws new weights."""
        init.draw_within_fan(math.prod(self.weight.shape[1:]), self.weight, self.bias)

    def extra_repr(self) -> str:
        zeros, ones = (0,) * self._rank, (1,) * self._rank
        options = {
            "padding": (self.padding, zeros),
            "dilation": (self.dilation, ones),
            "output_padding": (self.output_padding, zeros),
            "groups": (self.groups, 1),
            "bias": (self.bias is not None, True),
            "padding_mode": (self.padding_mode, "zeros"),
        }
        unusual = "".join(f", {name}={value}" for name, (value, usual) in options.items() if value != usual)
        return f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}, stride={self.stride}{unusual}"

    def _spans(self) -> list[int]:
        return [(taps - 1) * dilation + 1 for taps, dilation in zip(self.kernel_size, self.dilation, strict=True)]


class _Convolution(_Filters):
    transposed = False

    def forward(self, input: Tensor) -> Tensor:
        padding: Ints | str = self.padding
        if self.padding_mode != "zeros" and padding != "valid":
            same = [span - 1 for span in self._spans()]
            totals = same if isinstance(self.padding, str) else [2 * each for each in self.padding]
            widths = [width for total in reversed(totals) for width in (total // 2, total - total // 2)]
            input, padding = pad(input, widths, self.padding_mode), 0
        return self._function(input, self.weight, self.bias, self.stride, padding, self.dilation, self.groups)


class _TransposedConvolution(_Filters):
    transposed = True
    padding: tuple[int, ...]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Ints = 0,
        output_padding: Ints = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Ints = 1,
        padding_mode: str = "zeros",
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        super().__init__(
            in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias, padding_mode, device, dtype
        )
        self.output_padding = for_each_dim(output_padding, self._rank)

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        """A stride maps several sizes to one, and `output_size` says which of them to go back to."""
        extras = self.output_padding if output_size is None else self._padding_for(input, output_size)
        return self._function(
            input, self.weight, self.bias, self.stride, self.padding, extras, self.groups, self.dilation
        )

    def _padding_for(self, input: Tensor, output_size: Sequence[int]) -> list[int]:
        name, rank = type(self).__name__, self._rank
        if len(output_size) not in (rank, input.ndim):
            raise ValueError(f"{name}: output_size must have {rank} or {input.ndim} values, got {output_size}")
        axes = zip(output_size[-rank:], input.shape[-rank:], self.stride, self.padding, self._spans(), strict=True)
        extras = [size - ((count - 1) * stride + span - 2 * padding) for size, count, stride, padding, span in axes]
        if not all(0 <= extra < stride for extra, stride in zip(extras, self.stride, strict=True)):
            raise ValueError(f"{name}: the output_size {output_size} cannot be reached from {input._type}")
        return extras


class Conv1d(_Convolution):
    """`functional.conv1d`, with its weights."""

    _rank, _function = 1, staticmethod(convolution.conv1d)


class Conv2d(_Convolution):
    """`functional.conv2d`, with its weights."""

    _rank, _function = 2, staticmethod(convolution.conv2d)


class ConvTranspose1d(_TransposedConvolution):
    """`functional.conv_transpose1d`, with its weights."""

    _rank, _function = 1, staticmethod(convolution.conv_transpose1d)


class ConvTranspose2d(_TransposedConvolution):
    """`functional.conv_transpose2d`, with its weights."""

    _rank, _function = 2, staticmethod(convolution.conv_transpose2d)

"""Modules that only rearrange or pad their input."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from aotgrad.frontend.functions import rearranging, shapes
from aotgrad.frontend.nn.functional import shuffling
from aotgrad.frontend.nn.functional.padding import pad
from aotgrad.frontend.nn.module import Module, shown
from aotgrad.frontend.tensor import Tensor


class Flatten(Module):
    """Merges dimensions: by default all but the batch."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        super().__init__()
        self.start_dim = start_dim
        self.end_dim = end_dim

    def forward(self, input: Tensor) -> Tensor:
        return shapes.flatten(input, self.start_dim, self.end_dim)

    def extra_repr(self) -> str:
        return shown(self, "start_dim", "end_dim")


class Unflatten(Module):
    """Splits one dimension into several."""

    def __init__(self, dim: int, unflattened_size: Sequence[int]) -> None:
        if not isinstance(unflattened_size, tuple | list) or not all(isinstance(x, int) for x in unflattened_size):
            raise TypeError(f"Unflatten: expected a tuple of integers, got {unflattened_size!r}")
        super().__init__()
        self.dim = dim
        self.unflattened_size = unflattened_size

    def forward(self, input: Tensor) -> Tensor:
        return rearranging.unflatten(input, self.dim, self.unflattened_size)

    def extra_repr(self) -> str:
        return shown(self, "dim", "unflattened_size")


class PixelShuffle(Module):
    """`functional.pixel_shuffle` as a module."""

    def __init__(self, upscale_factor: int) -> None:
        super().__init__()
        self.upscale_factor = upscale_factor

    def forward(self, input: Tensor) -> Tensor:
        return shuffling.pixel_shuffle(input, self.upscale_factor)

    def extra_repr(self) -> str:
        return shown(self, "upscale_factor")


class PixelUnshuffle(Module):
    """`functional.pixel_unshuffle` as a module."""

    def __init__(self, downscale_factor: int) -> None:
        super().__init__()
        self.downscale_factor = downscale_factor

    def forward(self, input: Tensor) -> Tensor:
        return shuffling.pixel_unshuffle(input, self.downscale_factor)

    def extra_repr(self) -> str:
        return shown(self, "downscale_factor")


class Identity(Module):
    """Takes any arguments, so that it can stand in for another layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Any) -> Any:
        return input


class _Pad(Module):
    _mode: ClassVar[str] = "constant"
    _dimensions: ClassVar[int]
    value: float = 0.0

    def __init__(self, padding: int | Sequence[int]) -> None:
        super().__init__()
        self.padding = tuple(padding) if isinstance(padding, Sequence) else (padding,) * (2 * self._dimensions)

    def forward(self, input: Tensor) -> Tensor:
        return pad(input, self.padding, self._mode, self.value)

    def extra_repr(self) -> str:
        return str(self.padding)


class _ConstantPad(_Pad):
    def __init__(self, padding: int | Sequence[int], value: float) -> None:
        super().__init__(padding)
        self.value = value

    def extra_repr(self) -> str:
        return shown(self, "padding", "value")


class ConstantPad1d(_ConstantPad):
    """Pads the last dimension with `value`."""

    _dimensions = 1


class ConstantPad2d(_ConstantPad):
    """Pads the last two dimensions with `value`."""

    _dimensions = 2


class ZeroPad1d(_Pad):
    """Pads the last dimension with zeros."""

    _dimensions = 1


class ZeroPad2d(_Pad):
    """Pads the last two dimensions with zeros."""

    _dimensions = 2


class ReflectionPad1d(_Pad):
    """Pads the last dimension with its mirror image."""

    _mode = "reflect"
    _dimensions = 1


class ReflectionPad2d(_Pad):
    """Pads the last two dimensions with their mirror image."""

    _mode = "reflect"
    _dimensions = 2


class ReplicationPad1d(_Pad):
    """Pads the last dimension by repeating its ends."""

    _mode = "replicate"
    _dimensions = 1


class ReplicationPad2d(_Pad):
    """Pads the last two dimensions by repeating their edges."""

    _mode = "replicate"
    _dimensions = 2


class CircularPad1d(_Pad):
    """Pads the last dimension by wrapping around."""

    _mode = "circular"
    _dimensions = 1


class CircularPad2d(_Pad):
    """Pads the last two dimensions by wrapping around."""

    _mode = "circular"
    _dimensions = 2

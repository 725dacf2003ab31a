"""Activations as modules."""

from __future__ import annotations

from typing import Any

from aotgrad.frontend.errors import reject_options
from aotgrad.frontend.functions import creation, primitives
from aotgrad.frontend.functions.creation import Device, DType
from aotgrad.frontend.nn.functional import activations
from aotgrad.frontend.nn.init import constant_
from aotgrad.frontend.nn.module import Module, Parameter, shown
from aotgrad.frontend.tensor import Tensor


class Tanh(Module):
    """`functional.tanh` as a module."""

    def forward(self, input: Tensor) -> Tensor:
        return primitives.tanh(input)


class Sigmoid(Module):
    """`functional.sigmoid` as a module."""

    def forward(self, input: Tensor) -> Tensor:
        return primitives.sigmoid(input)


class LogSigmoid(Module):
    """`functional.logsigmoid` as a module."""

    def forward(self, input: Tensor) -> Tensor:
        return activations.logsigmoid(input)


class Softsign(Module):
    """`functional.softsign` as a module."""

    def forward(self, input: Tensor) -> Tensor:
        return activations.softsign(input)


class Tanhshrink(Module):
    """`functional.tanhshrink` as a module."""

    def forward(self, input: Tensor) -> Tensor:
        return activations.tanhshrink(input)


class _MaybeInPlace(Module):
    _options: tuple[str, ...] = ()

    def __init__(self, inplace: bool = False) -> None:
        super().__init__()
        self.inplace = inplace

    def extra_repr(self) -> str:
        return shown(self, *self._options, *["inplace"] * bool(self.inplace))


class ReLU(_MaybeInPlace):
    """`functional.relu` as a module."""

    def forward(self, input: Tensor) -> Any:
        return activations.relu(input, self.inplace)


class SiLU(_MaybeInPlace):
    """`functional.silu` as a module."""

    def forward(self, input: Tensor) -> Tensor:
        return activations.silu(input, self.inplace)


class SELU(_MaybeInPlace):
    """`functional.selu` as a module."""

    def forward(self, input: Tensor) -> Tensor:
        return activations.selu(input, self.inplace)


class ReLU6(_MaybeInPlace):
    """`functional.relu6` as a module."""

    def forward(self, input: Tensor) -> Tensor:
        return activations.relu6(input, self.inplace)


class Mish(_MaybeInPlace):
    """`functional.mish` as a module."""

    def forward(self, input: Tensor) -> Tensor:
        return activations.mish(input, self.inplace)


class Hardsigmoid(_MaybeInPlace):
    """`functional.hardsigmoid` as a module."""

    def forward(self, input: Tensor) -> Tensor:
        return activations.hardsigmoid(input, self.inplace)


class Hardswish(_MaybeInPlace):
    """`functional.hardswish` as a module."""

    def forward(self, input: Tensor) -> Tensor:
        return activations.hardswish(input, self.inplace)


class Hardtanh(_MaybeInPlace):
    """`functional.hardtanh` as a module."""

    _options = ("min_val", "max_val")

    def __init__(
        self,
        min_val: float = -1.0,
        max_val: float = 1.0,
        inplace: bool = False,
        min_value: None = None,
        max_value: None = None,
    ) -> None:
        reject_options("Hardtanh", min_value=min_value is not None, max_value=max_value is not None)
        if max_val <= min_val:
            raise AssertionError(f"Hardtanh: max_val {max_val} must be greater than min_val {min_val}")
        super().__init__(inplace)
        self.min_val = min_val
        self.max_val = max_val

    def forward(self, input: Tensor) -> Tensor:
        return activations.hardtanh(input, self.min_val, self.max_val, self.inplace)


class LeakyReLU(_MaybeInPlace):
    """`functional.leaky_relu` as a module."""

    _options = ("negative_slope",)

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.negative_slope = negative_slope

    def forward(self, input: Tensor) -> Tensor:
        return activations.leaky_relu(input, self.negative_slope, self.inplace)


class _Exponential(_MaybeInPlace):
    _options = ("alpha",)

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.alpha = alpha


class ELU(_Exponential):
    """`functional.elu` as a module."""

    def forward(self, input: Tensor) -> Tensor:
        return activations.elu(input, self.alpha, self.inplace)


class CELU(_Exponential):
    """`functional.celu` as a module."""

    def forward(self, input: Tensor) -> Tensor:
        return activations.celu(input, self.alpha, self.inplace)


class Threshold(_MaybeInPlace):
    """`functional.threshold` as a module."""

    _options = ("threshold", "value")

    def __init__(self, threshold: float, value: float, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.threshold = threshold
        self.value = value

    def forward(self, input: Tensor) -> Tensor:
        return activations.threshold(input, self.threshold, self.value, self.inplace)


class PReLU(Module):
    """A leaky ReLU that learns its slope, or one slope for each channel."""

    def __init__(self, num_parameters: int = 1, init: float = 0.25, device: Device = None, dtype: DType = None) -> None:
        super().__init__()
        self.num_parameters = num_parameters
        self.init = init
        self.weight = Parameter(creation.empty(num_parameters, device=device, dtype=dtype))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Sets the slopes to `init`."""
        constant_(self.weight, self.init)

    def forward(self, input: Tensor) -> Tensor:
        return activations.prelu(input, self.weight)

    def extra_repr(self) -> str:
        return shown(self, "num_parameters")


class _Shrink(Module):
    def __init__(self, lambd: float = 0.5) -> None:
        super().__init__()
        self.lambd = lambd

    def extra_repr(self) -> str:
        return str(self.lambd)


class Softshrink(_Shrink):
    """`functional.softshrink` as a module."""

    def forward(self, input: Tensor) -> Tensor:
        return activations.softshrink(input, self.lambd)


class Hardshrink(_Shrink):
    """`functional.hardshrink` as a module."""

    def forward(self, input: Tensor) -> Tensor:
        return activations.hardshrink(input, self.lambd)


class GELU(Module):
    """`functional.gelu` as a module."""

    def __init__(self, approximate: str = "none") -> None:
        super().__init__()
        self.approximate = approximate

    def forward(self, input: Tensor) -> Tensor:
        return activations.gelu(input, self.approximate)

    def extra_repr(self) -> str:
        return shown(self, "approximate")


class Softplus(Module):
    """`functional.softplus` as a module."""

    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        super().__init__()
        self.beta = beta
        self.threshold = threshold

    def forward(self, input: Tensor) -> Tensor:
        return activations.softplus(input, self.beta, self.threshold)

    def extra_repr(self) -> str:
        return shown(self, "beta", "threshold")


class GLU(Module):
    """`functional.glu` as a module."""

    def __init__(self, dim: int = -1) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, input: Tensor) -> Tensor:
        return activations.glu(input, self.dim)

    def extra_repr(self) -> str:
        return shown(self, "dim")


class _AlongDim(Module):
    def __init__(self, dim: int | None = None) -> None:
        super().__init__()
        self.dim = dim

    def extra_repr(self) -> str:
        return shown(self, "dim")


class Softmax(_AlongDim):
    """`functional.softmax` as a module."""

    def forward(self, input: Tensor) -> Tensor:
        return activations.softmax(input, self.dim)


class LogSoftmax(_AlongDim):
    """`functional.log_softmax` as a module."""

    def forward(self, input: Tensor) -> Tensor:
        return activations.log_softmax(input, self.dim)


class Softmin(_AlongDim):
    """`functional.softmin` as a module."""

    def forward(self, input: Tensor) -> Tensor:
        return activations.softmin(input, self.dim)

"""Activations."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from aotgrad.frontend import dispatch
from aotgrad.frontend.functions import elementwise, primitives, random, reductions, shapes
from aotgrad.frontend.functions.binding import function, require_tensors, rounded_once
from aotgrad.frontend.functions.conversion import contiguous
from aotgrad.frontend.functions.creation import DType, positions
from aotgrad.frontend.functions.elementwise import where
from aotgrad.frontend.functions.promotion import converted, fitted, require_kind
from aotgrad.frontend.nn.functional.arguments import floats
from aotgrad.frontend.tensor import Tensor, normalize_dim
from aotgrad.ir import ops
from aotgrad.runtime.dtypes import Kind

_TINY = float(np.finfo(np.float32).tiny)
# With these, a unit normal input gives an output of mean 0 and variance 1.
_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def activate(op: str, x: Tensor, inplace: bool, compute: Callable[[Tensor], Tensor]) -> Tensor:
    compute = rounded_once(compute)
    return dispatch.write(f"{op}_", floats(op, x), compute) if inplace else compute(floats(op, x))


def relu(input: Tensor, inplace: bool = False) -> Any:
    """max(x, 0)."""
    require_tensors("relu", input)
    return input.relu_() if inplace else elementwise.relu(input)


def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """x above 0, and negative_slope * x below."""
    return activate("leaky_relu", input, inplace, lambda x: where(x > 0, x, x * negative_slope))


def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """`weight` holds one slope, or one for each channel."""
    x, count = floats("prelu", input), floats("prelu", weight)._type.numel
    if weight.dtype is not x.dtype or weight.ndim > 1 or count not in (1, *x._type.shape[1:2]):
        raise RuntimeError(f"prelu: expected one slope, or one for each channel of {x._type}; got {weight._type}")
    slopes = ops.reshape(weight, shape=() if count == 1 else (count, *(1,) * (x.ndim - 2)))
    return where(x > 0, x, slopes * x)


def _exponential_below_zero(x: Tensor, alpha: float, rate: float = 1.0) -> Tensor:
    # Here and in softplus, the inner `where` keeps an overflow in the unused branch out of the gradient.
    return where(x <= 0, ops.expm1(elementwise.scaled("elu", where(x <= 0, x, 0), rate)) * alpha, x)


def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """x above 0, and alpha * (exp(x) - 1) below."""
    return activate("elu", input, inplace, lambda x: _exponential_below_zero(x, alpha))


def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """x above 0, and alpha * (exp(x / alpha) - 1) below."""
    if alpha == 0:
        raise RuntimeError("celu: alpha cannot be 0")
    return activate("celu", input, inplace, lambda x: _exponential_below_zero(x, alpha, 1 / alpha))


def selu(input: Tensor, inplace: bool = False) -> Tensor:
    """`elu`, scaled so that it keeps a mean of 0 and a variance of 1."""
    return activate("selu", input, inplace, lambda x: _exponential_below_zero(x, _SELU_ALPHA) * _SELU_SCALE)


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """x * sigmoid(x)."""
    return activate("silu", input, inplace, lambda x: x * ops.sigmoid(x))


@function
@rounded_once
def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """log(1 + exp(beta * x)) / beta, and x where beta * x is above `threshold`."""
    scaled = floats("softplus", input) * beta
    is_linear = scaled > threshold
    return where(is_linear, input, ops.log1p(ops.exp(where(is_linear, 0, scaled))) / beta)


@function
@rounded_once
def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """x times the normal distribution function of x, or with `approximate="tanh"` a cheaper form."""
    x = floats("gelu", input)
    if approximate == "none":
        return x * 0.5 * (1 + ops.erf(x * math.sqrt(0.5)))
    if approximate != "tanh":
        raise RuntimeError(f"gelu: approximate must be 'none' or 'tanh', got {approximate!r}")
    # (1 + tanh(u)) / 2 == sigmoid(2u), which is cheaper and keeps its precision for negative x.
    scale = 2 * math.sqrt(2 / math.pi)
    return x * ops.sigmoid(x * (x * x * (0.044715 * scale) + scale))


def _clipped(x: Tensor, low: float, high: float) -> Tensor:
    """Unlike `clamp`, this passes no gradient at the limits."""
    return where(x <= low, low, where(x >= high, high, x))


def hardtanh(input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Tensor:
    """clamp(x, min_val, max_val)."""
    require_tensors("hardtanh", input)
    if min_val > max_val:
        raise ValueError(f"hardtanh: min_val {min_val} is greater than max_val {max_val}")
    if not require_kind("hardtanh", input, Kind.INTEGER).is_floating_point():
        min_val, max_val = int(min_val), int(max_val)
    if inplace:
        return dispatch.write("hardtanh_", input, lambda x: _clipped(x, min_val, max_val))
    return _clipped(input, min_val, max_val)


def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """clamp(x, 0, 6)."""
    return hardtanh(input, 0, 6, inplace)


def _hardsigmoid(x: Tensor) -> Tensor:
    """PyTorch rounds the slope, but not the value, to float32 even for doubles."""
    clipped = _clipped(x, -3, 3)
    return (clipped.detach() + 3) / 6 + (clipped - clipped.detach()) * float(np.float32(1 / 6))


def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    """clamp(x / 6 + 1 / 2, 0, 1)."""
    return activate("hardsigmoid", input, inplace, _hardsigmoid)


def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    """x * hardsigmoid(x)."""
    return activate("hardswish", input, inplace, lambda x: x * ((_clipped(x, -3, 3) + 3) / 6))


def mish(input: Tensor, inplace: bool = False) -> Tensor:
    """x * tanh(softplus(x))."""
    return activate("mish", input, inplace, lambda x: x * ops.tanh(softplus(x)))


@rounded_once
def softsign(input: Tensor) -> Tensor:
    """x / (1 + abs(x))."""
    return input / (elementwise.abs(input) + 1)


@rounded_once
def tanhshrink(input: Tensor) -> Tensor:
    """x - tanh(x)."""
    return input - primitives.tanh(input)


@function
def hardshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """0 within `lambd` of zero, and x elsewhere."""
    return where(ops.abs(floats("hardshrink", input)) <= lambd, 0, input)


@function
@rounded_once
def softshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """Moves x towards 0 by at most `lambd`."""
    if not 0 <= lambd < math.inf:
        raise RuntimeError(f"softshrink: lambd must be finite and not negative, got {lambd}")
    return where(ops.abs(floats("softshrink", input)) <= lambd, 0, input - ops.sign(input.detach()) * lambd)


def threshold(input: Tensor, threshold: float, value: float, inplace: bool = False) -> Tensor:
    """x above `threshold`, and `value` elsewhere."""

    def replaced(x: Tensor) -> Tensor:
        return where(x <= converted(threshold, x.dtype), fitted("threshold", value, x.dtype), x)

    require_tensors("threshold", input)
    require_kind("threshold", input, Kind.INTEGER)
    return dispatch.write("threshold_", input, replaced) if inplace else replaced(input)


def relu_(input: Tensor) -> Any:
    """`relu`, in place."""
    return relu(input, inplace=True)


def leaky_relu_(input: Tensor, negative_slope: float = 0.01) -> Tensor:
    """`leaky_relu`, in place."""
    return leaky_relu(input, negative_slope, inplace=True)


def elu_(input: Tensor, alpha: float = 1.0) -> Tensor:
    """`elu`, in place."""
    return elu(input, alpha, inplace=True)


def hardtanh_(input: Tensor, min_val: float = -1.0, max_val: float = 1.0) -> Tensor:
    """`hardtanh`, in place."""
    return hardtanh(input, min_val, max_val, inplace=True)


def log_probabilities(logits: Tensor) -> tuple[Tensor, Tensor]:
    """log(sigmoid(x)) and log(1 - sigmoid(x)). Selecting a side, unlike `abs`, keeps the derivatives at 0."""
    is_negative = logits < 0
    excess = ops.log1p(ops.exp(where(is_negative, logits, -logits)))
    return where(is_negative, logits, 0) - excess, where(is_negative, 0, -logits) - excess


@function
@rounded_once
def logsigmoid(input: Tensor) -> Tensor:
    """log(sigmoid(x)), without overflow."""
    return contiguous(log_probabilities(floats("logsigmoid", input))[0])


@rounded_once
def glu(input: Tensor, dim: int = -1) -> Tensor:
    """The first half along `dim`, gated by the second."""
    x = floats("glu", input)
    dim = normalize_dim("glu", dim, x.ndim)
    if not x.ndim or x.shape[dim] % 2:
        raise RuntimeError(f"glu: dimension {dim} of {x._type} cannot be halved")
    half = x.shape[dim] // 2
    return shapes.narrow(x, dim, 0, half) * ops.sigmoid(shapes.narrow(x, dim, half, half))


def _dim_of_classes(op: str, x: Tensor, dim: int | None) -> int:
    require_tensors(op, x)
    if dim is not None:
        return dim
    warnings.warn(f"{op}: leaving the dimension to be guessed is deprecated; give dim=", stacklevel=3)
    return 0 if x.ndim in (0, 1, 3) else 1


def softmax(input: Tensor, dim: int | None = None, *, dtype: DType = None) -> Tensor:
    """exp(input), scaled so that it sums to 1 along `dim`."""
    return reductions.softmax(input, _dim_of_classes("softmax", input, dim), dtype)


def softmin(input: Tensor, dim: int | None = None, *, dtype: DType = None) -> Tensor:
    """softmax(-input, dim)."""
    return reductions.softmax(elementwise.neg(input), _dim_of_classes("softmin", input, dim), dtype)


def log_softmax(input: Tensor, dim: int | None = None, *, dtype: DType = None) -> Tensor:
    """log(softmax(input, dim)), without overflow."""
    return reductions.log_softmax(input, _dim_of_classes("log_softmax", input, dim), dtype)


@rounded_once
def gumbel_softmax(logits: Tensor, tau: float = 1, hard: bool = False, *, dim: int = -1) -> Tensor:
    """A relaxed draw of a class. If `hard` it is one-hot, and still has the gradient of the relaxed one."""
    uniform = elementwise.clamp(random.rand_like(floats("gumbel_softmax", logits)), min=_TINY)
    soft = reductions.softmax((logits - ops.log(-ops.log(uniform))) / tau, dim)
    if not hard or not soft.ndim:
        return soft
    dim = normalize_dim("gumbel_softmax", dim, soft.ndim)
    classes = positions(soft._type.shape[dim]).reshape(ops.replace_at((1,) * soft.ndim, dim, -1))
    return (soft - soft.detach()) + ops.eq(classes, reductions.argmax(soft, dim, keepdim=True))

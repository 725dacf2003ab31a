"""Ways to give a parameter its first values. Each writes in place, records no history, and returns the tensor."""

from __future__ import annotations

import math

from aotgrad.frontend.functions import conversion, creation, primitives, random
from aotgrad.frontend.functions.binding import require_tensors
from aotgrad.frontend.functions.factorizations import qr
from aotgrad.frontend.functions.random import Generator
from aotgrad.frontend.modes import no_grad
from aotgrad.frontend.nn.functional.arguments import floats
from aotgrad.frontend.tensor import Tensor
from aotgrad.runtime import dtypes

_LINEAR = "linear sigmoid conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d".split()
_GAINS = {**dict.fromkeys(_LINEAR, 1.0), "tanh": 5 / 3, "relu": math.sqrt(2), "selu": 3 / 4}
# Below this, float64 has too few probabilities between the bounds to draw from.
_LEAST_TRUNCATED_MASS = 1e-10


def constant_(tensor: Tensor, val: float) -> Tensor:
    """Fills it with one value."""
    with no_grad():
        return conversion.fill_(tensor, val)


def zeros_(tensor: Tensor) -> Tensor:
    """Fills it with zeros."""
    return constant_(tensor, 0)


def ones_(tensor: Tensor) -> Tensor:
    """Fills it with ones."""
    return constant_(tensor, 1)


def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Fills it with uniform random numbers from `a` to `b`."""
    with no_grad():
        random.uniform_(tensor, a, b, generator=generator)
    return tensor


def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Fills it with normal random numbers."""
    with no_grad():
        random.normal_(tensor, mean, std, generator=generator)
    return tensor


def trunc_normal_(
    tensor: Tensor,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: Generator | None = None,
) -> Tensor:
    """Normal values between `a` and `b`, which are not in units of `std`. Drawn by inverting the distribution."""
    floats("trunc_normal_", tensor)
    if not (std > 0 and a <= b):
        raise RuntimeError(f"trunc_normal_: expected std > 0 and a <= b, got std={std}, a={a} and b={b}")
    scale = std * math.sqrt(2)
    low, high = (math.erf((bound - mean) / scale) for bound in (a, b))
    if a < b and high - low < 2 * _LEAST_TRUNCATED_MASS:
        raise NotImplementedError(f"trunc_normal_: a={a} and b={b} enclose too little of the distribution")
    with no_grad():
        levels = random.uniform_(creation.empty_like(tensor, dtype=dtypes.float64), low, high, generator=generator)
        tensor.copy_((primitives.erfinv(levels) * scale + mean).clamp(a, b))
    return tensor


def eye_(tensor: Tensor) -> Tensor:
    """Fills a matrix with the identity."""
    require_tensors("eye_", tensor)
    if tensor.ndim != 2:
        raise ValueError(f"eye_: expected a matrix, got {tensor._type}")
    with no_grad():
        tensor.copy_(creation.eye(*tensor.shape, dtype=tensor.dtype, device=tensor.device))
    return tensor


def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    """The weight of a convolution that passes on as many of each group's channels as it can, unchanged."""
    require_tensors("dirac_", tensor)
    if tensor.ndim not in (3, 4, 5) or tensor.shape[0] % groups:
        raise ValueError(f"dirac_: expected the weight of a convolution with {groups} groups, got {tensor._type}")
    outputs, inputs, *window = tensor.shape
    centres = zeros_(tensor).detach()[(..., *(size // 2 for size in window))]
    centres.copy_(creation.eye(outputs // groups, inputs, device=tensor.device).repeat(groups, 1))
    return tensor


def orthogonal_(tensor: Tensor, gain: float = 1, generator: Generator | None = None) -> Tensor:
    """Orthonormal rows, or columns if those are fewer, times `gain`. All dimensions but the first form the columns."""
    _fans("orthogonal_", tensor)
    noise = normal_(creation.empty_like(tensor, dtype=dtypes.float64), generator=generator).flatten(1)
    is_wide = noise.shape[0] < noise.shape[1]
    q, r = qr(noise.T if is_wide else noise)
    basis = q * r.diagonal().sign()  # without these signs, some bases would be likelier than others
    with no_grad():
        tensor.copy_((basis.T if is_wide else basis).reshape(tensor.shape) * gain)
    return tensor


def sparse_(tensor: Tensor, sparsity: float, std: float = 0.01, generator: Generator | None = None) -> Tensor:
    """Normal values, but for zeros in the fraction `sparsity` of each column."""
    require_tensors("sparse_", tensor)
    if tensor.ndim != 2:
        raise ValueError(f"sparse_: expected a matrix, got {tensor._type}")
    ranks = uniform_(creation.empty_like(tensor, dtype=dtypes.float64), generator=generator).argsort(0)
    normal_(tensor, 0.0, std, generator).detach().masked_fill_(ranks < math.ceil(sparsity * tensor.shape[0]), 0)
    return tensor


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor on weights that makes up for a nonlinearity. `param` is the negative slope of a leaky ReLU."""
    if nonlinearity == "leaky_relu":
        slope = 0.01 if param is None else param
        if isinstance(slope, bool) or not isinstance(slope, int | float):
            raise ValueError(f"calculate_gain: the negative slope must be a number, got {param!r}")
        return math.sqrt(2 / (1 + slope * slope))
    if nonlinearity not in _GAINS:
        raise ValueError(f"nonlinearity must be one of {', '.join(_GAINS)}, leaky_relu, got {nonlinearity!r}")
    return _GAINS[nonlinearity]


def _fans(op: str, weight: Tensor) -> dict[str, int]:
    """How many inputs feed each output of a layer with this weight, and how many outputs each input feeds."""
    require_tensors(op, weight)
    if weight.ndim < 2:
        raise ValueError(f"{op}: expected a weight with at least 2 dimensions, got {weight._type}")
    outputs, inputs, *window = weight.shape
    return {"fan_in": inputs * math.prod(window), "fan_out": outputs * math.prod(window)}


def _xavier_std(op: str, weight: Tensor, gain: float) -> float:
    """Glorot's initialization, a compromise between keeping the variance of signals and of gradients."""
    fans = sum(_fans(op, weight).values())
    return gain * math.sqrt(2 / fans) if fans else 0


def _kaiming_std(op: str, weight: Tensor, slope: float, mode: str, nonlinearity: str) -> float:
    """He's initialization, which keeps the variance of signals (`fan_in`) or of gradients (`fan_out`)."""
    fan, gain = _fans(op, weight).get(mode.lower()), calculate_gain(nonlinearity, slope)
    if fan is None:
        raise ValueError(f"{op}: mode must be fan_in or fan_out, got {mode!r}")
    return gain / math.sqrt(fan) if fan else 0


def _uniform_with_std(weight: Tensor, std: float, generator: Generator | None) -> Tensor:
    bound = math.sqrt(3) * std
    return uniform_(weight, -bound, bound, generator)


def xavier_uniform_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Uniform numbers with the variance gain ** 2 * 2 / (fan_in + fan_out)."""
    return _uniform_with_std(tensor, _xavier_std("xavier_uniform_", tensor, gain), generator)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Normal numbers with the variance gain ** 2 * 2 / (fan_in + fan_out)."""
    return normal_(tensor, 0.0, _xavier_std("xavier_normal_", tensor, gain), generator)


def kaiming_uniform_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    """`a` is the negative slope of a leaky ReLU."""
    return _uniform_with_std(tensor, _kaiming_std("kaiming_uniform_", tensor, a, mode, nonlinearity), generator)


def kaiming_normal_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    """`a` is the negative slope of a leaky ReLU."""
    return normal_(tensor, 0.0, _kaiming_std("kaiming_normal_", tensor, a, mode, nonlinearity), generator)


def draw_within_fan(fan_in: int, weight: Tensor, bias: Tensor | None) -> None:
    bound = 1 / math.sqrt(fan_in) if fan_in else 0
    uniform_(weight, -bound, bound)
    if bias is not None:
        uniform_(bias, -bound, bound)

"""Weights that are computed from other parameters.

PyTorch assigns such a weight to the module before each call, which compiled code could not repeat. Here it is computed
when it is read.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeVar

from aotgrad.frontend.functions import random, reductions
from aotgrad.frontend.modes import no_grad
from aotgrad.frontend.nn.functional.normalization import normalize
from aotgrad.frontend.nn.layers.convolution import ConvTranspose1d, ConvTranspose2d
from aotgrad.frontend.nn.module import Module
from aotgrad.frontend.nn.parameter import Parameter
from aotgrad.frontend.tensor import Tensor, normalize_dim

AnyModule = TypeVar("AnyModule", bound=Module)


@dataclass(frozen=True)
class _WeightNorm:
    name: str
    dim: int | None

    suffixes = ("_g", "_v")

    def __call__(self, module: Module) -> Tensor:
        length: Tensor = getattr(module, f"{self.name}_g")
        direction: Tensor = getattr(module, f"{self.name}_v")
        return direction * (length / self.lengths(direction))

    def lengths(self, weight: Tensor) -> Tensor:
        """As in PyTorch, -1 too means the whole tensor."""
        if self.dim is None or self.dim == -1:
            return reductions.norm(weight, 2)
        kept = normalize_dim("weight_norm", self.dim, weight.ndim)
        others = [dim for dim in range(weight.ndim) if dim != kept]
        return reductions.norm(weight, 2, others, True) if others else abs(weight)

    def before_forward(self, module: Module, args: object) -> None:
        vars(module).pop(self.name, None)


@dataclass(frozen=True)
class _SpectralNorm:
    name: str
    dim: int
    iterations: int
    eps: float

    suffixes = ("_orig", "_u", "_v")

    def __call__(self, module: Module) -> Tensor:
        weight, u, v = (getattr(module, self.name + suffix) for suffix in self.suffixes)
        # The next call overwrites the vectors, perhaps before backward reads them.
        scaled: Tensor = weight / (u.clone() @ (self.matrix(weight) @ v.clone()))
        return scaled

    def matrix(self, weight: Tensor) -> Any:
        return weight.movedim(self.dim, 0).reshape(weight.shape[self.dim], -1)

    def before_forward(self, module: Module, args: object) -> None:
        """The power method moves `u` and `v` towards the singular vectors."""
        vars(module).pop(self.name, None)
        weight, u, v = (getattr(module, self.name + suffix) for suffix in self.suffixes)
        with no_grad():
            for _ in range(self.iterations if module.training else 0):
                v.copy_(normalize(u @ self.matrix(weight), dim=0, eps=self.eps))
                u.copy_(normalize(self.matrix(weight) @ v, dim=0, eps=self.eps))


def _derive(module: Module, rule: _WeightNorm | _SpectralNorm) -> Parameter:
    """Put the rule in the place of the parameter, which is returned."""
    if rule.name in (module._derived or ()):
        raise RuntimeError(f"{rule.name!r} of this {type(module).__name__} is normalized already")
    weight = module.get_parameter(rule.name)
    delattr(module, rule.name)
    module._derived = {**(module._derived or {}), rule.name: rule}
    module.register_forward_pre_hook(rule.before_forward)
    return weight


def _freeze(module: AnyModule, name: str, kind: type[_WeightNorm | _SpectralNorm]) -> AnyModule:
    """Make the present value an ordinary parameter again."""
    rules = module._derived or {}
    if not isinstance(rule := rules.get(name), kind):
        raise ValueError(f"{name!r} of this {type(module).__name__} is not normalized in that way")
    weight, hooks = Parameter(rules.pop(name)(module)), module._forward_hooks or []
    hooks[:] = [each for each in hooks if each.function != rule.before_forward]
    for suffix in kind.suffixes:
        delattr(module, name + suffix)
    setattr(module, name, weight)
    return module


def weight_norm(module: AnyModule, name: str = "weight", dim: int | None = 0) -> AnyModule:
    """Learn the length of each slice along `dim`, as `weight_g`, apart from its direction, `weight_v`."""
    rule = _WeightNorm(name, dim)
    weight = _derive(module, rule).detach()
    module.register_parameter(f"{name}_g", Parameter(rule.lengths(weight)))
    module.register_parameter(f"{name}_v", Parameter(weight))
    return module


def spectral_norm(
    module: AnyModule, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> AnyModule:
    """Divide `weight_orig` by an estimate of its largest singular value. `dim` is that of the outputs."""
    if n_power_iterations < 1:
        raise ValueError(f"spectral_norm: n_power_iterations must be positive, got {n_power_iterations}")
    dim = int(isinstance(module, ConvTranspose1d | ConvTranspose2d)) if dim is None else dim
    rule = _SpectralNorm(name, dim, n_power_iterations, eps)
    weight = _derive(module, rule)
    module.register_parameter(f"{name}_orig", weight)
    for suffix, length in zip(("_u", "_v"), rule.matrix(weight).shape, strict=True):
        start = random.randn(length, dtype=weight.dtype, device=weight.device)
        module.register_buffer(name + suffix, normalize(start, dim=0, eps=eps))
    setattr(module, name, weight.data)  # until the first call, so that an initializer still reaches the parameter
    return module


def remove_weight_norm(module: AnyModule, name: str = "weight") -> AnyModule:
    """Undoes `weight_norm`, and keeps the present weight."""
    return _freeze(module, name, _WeightNorm)


def remove_spectral_norm(module: AnyModule, name: str = "weight") -> AnyModule:
    """Undoes `spectral_norm`, and keeps the present weight."""
    return _freeze(module, name, _SpectralNorm)

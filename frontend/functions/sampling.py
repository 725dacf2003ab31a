"""Draws from distributions whose parameters may be tensors. A parameter out of range raises, but is never read."""

from __future__ import annotations

import math
from typing import Any

from aotgrad.frontend import symbolic
from aotgrad.frontend.functions.binding import function, method
from aotgrad.frontend.functions.promotion import Operand, converted, require_kind
from aotgrad.frontend.functions.random import (
    Generator,
    computed_in,
    largest_integer,
    rand,
    rand_like,
    randint_like,
    randn,
)
from aotgrad.frontend.functions.sorting import first_in_order
from aotgrad.frontend.tensor import Tensor
from aotgrad.ir import ops
from aotgrad.ir.types import broadcast_shapes
from aotgrad.runtime import dtypes
from aotgrad.runtime.dtypes import Kind


def _require(holds: Any, problem: str) -> None:
    """Raise unless `holds`, a bool or a tensor of them, is true throughout."""
    if isinstance(holds, Tensor):
        verdict = holds.all()
        ops.check(verdict.int(), verdict, fault=ops.Fault(RuntimeError, problem))
    elif not holds:
        raise RuntimeError(problem)


@method
def bernoulli_(input: Tensor, p: Operand = 0.5, *, generator: Generator | None = None) -> Any:
    """Fills the tensor with 1 at the probability `p`, or else 0."""
    chances: Any = require_kind("bernoulli", p, Kind.FLOAT).detach() if isinstance(p, Tensor) else p
    _require((chances >= 0) & (chances <= 1), "bernoulli: probabilities must lie between 0 and 1")
    dtype = computed_in(p.dtype if isinstance(p, Tensor) else input.dtype)
    return input.copy_(rand_like(input, dtype=dtype, generator=generator) < chances)


@method
def bernoulli(input: Tensor, p: float | None = None, *, generator: Generator | None = None) -> Any:
    """Ones with the probabilities in `input`, or all with `p`, and zeros otherwise."""
    return bernoulli_(ops.copy(input), input if p is None else p, generator=generator)


def _waiting_times(like: Tensor, dtype: dtypes.dtype, generator: Generator | None) -> Tensor:
    """Exponential draws with mean 1. None is zero, so that they can divide."""
    return -ops.log(ops.maximum(rand_like(like, dtype=dtype, generator=generator), 0.5 / largest_integer(dtype)))


@method
def exponential_(input: Tensor, lambd: float = 1.0, *, generator: Generator | None = None) -> Any:
    """Fills the tensor with exponential random numbers of the rate `lambd`."""
    _require(input.is_floating_point(), f"exponential_: expected a floating point tensor, got {input._type}")
    _require(lambd > 0, "exponential_: the rate must be positive")
    return input.copy_(_waiting_times(input, computed_in(input.dtype), generator) / lambd)


@method
def random_(input: Tensor, *bounds: int | None, to: int | None = None, generator: Generator | None = None) -> Any:
    """Whole numbers, given `(to)` or `(from, to)`. By default, from 0 to as far as the dtype holds them all."""
    given = (*bounds, to) if to is not None or not bounds else bounds
    low, high = given if len(given) > 1 else (0, *given)
    high = largest_integer(input.dtype) + 1 if high is None else high
    return input.copy_(randint_like(input, low, high, generator=generator))


@method
def multinomial(
    input: Tensor, num_samples: int, replacement: bool = False, *, generator: Generator | None = None
) -> Tensor:
    """For each row of weights, positions drawn in proportion to them."""
    if input.ndim not in (1, 2) or not input.is_floating_point():
        raise RuntimeError(f"multinomial: expected a floating point vector or matrix, got {input._type}")
    count, choices = symbolic.unwrap(num_samples), input._type.shape[-1]
    misfit = RuntimeError(f"multinomial: cannot draw {num_samples} of {choices} with replacement={replacement}")
    for low, high in ((1, count), (1 if replacement else count, choices)):
        symbolic.require_at_most(low, high, misfit)
    weights = input.detach()
    _require((weights >= 0) & (weights < math.inf), "multinomial: a weight is negative, infinite or NaN")
    largest = weights.amax(-1, keepdim=True)
    _require(largest > 0, "multinomial: the weights of a row are all zero")
    weights = converted(weights, dtypes.float64) / largest  # so that no sum overflows
    if not replacement and not symbolic.equal(count, 1):  # a race, in which each runs at the rate of its weight
        return first_in_order(weights / _waiting_times(weights, dtypes.float64, generator), count, descending=True)
    totals: Tensor = ops.cumsum(weights, reverse=False)
    levels: Tensor = rand(
        *input.shape[:-1], num_samples, generator=generator, dtype=dtypes.float64, device=input.device
    )
    return ops.searchsorted(totals, levels * totals[..., -1:], right=True)


@function
def normal(
    mean: Operand = 0.0, std: Operand = 1.0, size: Any = None, *, generator: Generator | None = None, **options: Any
) -> Any:
    """With a `size`, `mean` and `std` are numbers. As in PyTorch, the gradient that reaches a tensor is zero."""
    tensors = [each for each in (mean, std) if isinstance(each, Tensor)]
    if bool(tensors) == (size is not None) or (tensors and options):
        raise TypeError("normal: expected a tensor for mean or std, or else two numbers and a size")
    _require(std >= 0, "normal: std must not be negative")
    if not tensors:
        requires_grad = options.pop("requires_grad", False)
        return (randn(size, generator=generator, **options) * std + mean).requires_grad_(requires_grad)
    model = require_kind("normal", tensors[0], Kind.FLOAT)
    shape = broadcast_shapes("normal", [each._type.shape for each in tensors])
    noise = randn(shape, generator=generator, dtype=computed_in(model.dtype), device=model.device)
    draws = converted(noise * std + mean, model.dtype)
    return draws.copy_(draws.detach().clone())

"""The distribution of a coin."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, ClassVar

from aotgrad.frontend.distributions import constraints
from aotgrad.frontend.distributions.discrete import Discrete
from aotgrad.frontend.distributions.utils import broadcast_all, only_one
from aotgrad.frontend.functions.creation import arange
from aotgrad.frontend.functions.random import rand
from aotgrad.frontend.nn.functional.losses import binary_cross_entropy_with_logits


class Bernoulli(Discrete):
    """1 with the probability `probs`, or else 0."""

    arg_constraints: ClassVar = {"probs": constraints.unit_interval, "logits": constraints.real}
    support = constraints.boolean
    _is_binary = True

    def __init__(self, probs: Any = None, logits: Any = None, validate_args: bool | None = None) -> None:
        self._param_name = only_one("Bernoulli", probs=probs, logits=logits)
        (self._param,) = broadcast_all(logits if probs is None else probs)
        super().__init__(self._param.shape, validate_args=validate_args)

    @property
    def mean(self) -> Any:
        return self.probs

    @property
    def mode(self) -> Any:
        probs = self.probs
        return (probs > 0.5).to(probs.dtype).masked_fill(probs == 0.5, math.nan)

    @property
    def variance(self) -> Any:
        probs = self.probs
        return probs * (1 - probs)

    def sample(self, sample_shape: Sequence[int] = ()) -> Any:
        draws = rand(self._extended_shape(sample_shape), dtype=self._param.dtype, device=self._param.device)
        return (draws < self.probs).to(draws.dtype)

    def log_prob(self, value: Any) -> Any:
        logits, outcomes = broadcast_all(self.logits, self._sampled(value))
        return -binary_cross_entropy_with_logits(logits, outcomes, reduction="none")

    def entropy(self) -> Any:
        return binary_cross_entropy_with_logits(self.logits, self.probs, reduction="none")

    def enumerate_support(self, expand: bool = True) -> Any:
        return self._over_batch(arange(2, dtype=self._param.dtype, device=self._param.device), expand)

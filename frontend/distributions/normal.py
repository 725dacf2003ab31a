"""The normal distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, ClassVar, Self

from aotgrad.frontend.distributions import constraints
from aotgrad.frontend.distributions.distribution import Distribution
from aotgrad.frontend.distributions.utils import broadcast_all
from aotgrad.frontend.functions.random import randn

LOG_TWO_PI = math.log(2 * math.pi)


class Normal(Distribution):
    """The Gaussian with the mean `loc` and the standard deviation `scale`."""

    arg_constraints: ClassVar = {"loc": constraints.real, "scale": constraints.positive}
    support = constraints.real
    has_rsample = True

    def __init__(self, loc: Any, scale: Any, validate_args: bool | None = None) -> None:
        self.loc, self.scale = broadcast_all(loc, scale)
        super().__init__(self.loc.shape, validate_args=validate_args)

    def expand(self, batch_shape: Sequence[int], _instance: Self | None = None) -> Self:
        loc, scale = self.loc.expand(batch_shape), self.scale.expand(batch_shape)
        return self._with_batch(batch_shape, _instance, loc=loc, scale=scale)

    @property
    def mean(self) -> Any:
        return self.loc

    mode = mean

    @property
    def stddev(self) -> Any:
        return self.scale

    @property
    def variance(self) -> Any:
        return self.scale.square()

    def rsample(self, sample_shape: Sequence[int] = ()) -> Any:
        noise = randn(self._extended_shape(sample_shape), dtype=self.loc.dtype, device=self.loc.device)
        return self.loc + noise * self.scale

    def _standardized(self, value: Any) -> Any:
        return (self._sampled(value) - self.loc) / self.scale

    def log_prob(self, value: Any) -> Any:
        return -0.5 * (self._standardized(value).square() + LOG_TWO_PI) - self.scale.log()

    def cdf(self, value: Any) -> Any:
        return 0.5 * (self._standardized(value) * -math.sqrt(0.5)).erfc()

    def icdf(self, value: Any) -> Any:
        return self.loc + self.scale * (2 * value - 1).erfinv() * math.sqrt(2)

    def entropy(self) -> Any:
        return self.scale.log() + 0.5 * (1 + LOG_TWO_PI)

"""The Kullback-Leibler divergence, chosen by the classes of both distributions."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeVar

from aotgrad.frontend.distributions.bernoulli import Bernoulli
from aotgrad.frontend.distributions.categorical import Categorical
from aotgrad.frontend.distributions.distribution import Distribution
from aotgrad.frontend.distributions.independent import Independent
from aotgrad.frontend.distributions.multivariate_normal import MultivariateNormal
from aotgrad.frontend.distributions.normal import LOG_TWO_PI, Normal
from aotgrad.frontend.distributions.uniform import Uniform
from aotgrad.frontend.distributions.utils import common_shape, guarded, sum_last
from aotgrad.frontend.nn.functional.activations import log_probabilities

Formula = TypeVar("Formula", bound=Callable[[Any, Any], Any])

_FORMULAS: dict[tuple[type, type], Callable[[Any, Any], Any]] = {}
_REGISTERED = {"count": 0}
"""One number for compiled code to guard, in place of the whole table."""


def _registered() -> dict[str, int]:
    return guarded(_REGISTERED, "the formulas of register_kl")


def register_kl(type_p: type, type_q: type) -> Callable[[Formula], Formula]:
    """A decorator for `formula(p, q)`. It serves subclasses too, unless they have a closer match."""
    for each in (type_p, type_q):
        if not (isinstance(each, type) and issubclass(each, Distribution)):
            raise TypeError(f"register_kl: expected a subclass of Distribution, got {each!r}")

    def register(formula: Formula) -> Formula:
        _registered()["count"] += 1
        _FORMULAS[type_p, type_q] = formula
        return formula

    return register


def kl_divergence(p: Distribution, q: Distribution) -> Any:
    """KL(p || q), for a pair of classes that `register_kl` knows."""
    _registered()
    for pair in ((a, b) for a in type(p).__mro__ for b in type(q).__mro__):
        if pair in _FORMULAS:
            return guarded(_FORMULAS[pair], "a formula of register_kl")(p, q)
    raise NotImplementedError(f"kl_divergence: there is no formula for {type(p).__name__} and {type(q).__name__}")


def _terms(p: Any, log_p: Any, q: Any, log_q: Any) -> Any:
    """p * log(p / q). It is 0 where p is, and otherwise infinite where q is 0. Neither gives a NaN gradient."""
    log_ratio = (log_p - log_q).masked_fill((p == 0) | (q == 0), 0)
    return (p * log_ratio).masked_fill((q == 0) & (p != 0), math.inf)


@register_kl(Bernoulli, Bernoulli)
def _bernoullis(p: Bernoulli, q: Bernoulli) -> Any:
    (p_yes, p_no), (q_yes, q_no), a, b = log_probabilities(p.logits), log_probabilities(q.logits), p.probs, q.probs
    return _terms(a, p_yes, b, q_yes) + _terms(1 - a, p_no, 1 - b, q_no)


@register_kl(Categorical, Categorical)
def _categoricals(p: Categorical, q: Categorical) -> Any:
    return _terms(p.probs, p.logits, q.probs, q.logits).sum(-1)


@register_kl(Normal, Normal)
def _normals(p: Normal, q: Normal) -> Any:
    ratio, distance = (p.scale / q.scale).square(), (p.loc - q.loc) / q.scale
    return 0.5 * (ratio + distance.square() - 1 - ratio.log())


@register_kl(MultivariateNormal, MultivariateNormal)
def _multivariate_normals(p: MultivariateNormal, q: MultivariateNormal) -> Any:
    if p.event_shape != q.event_shape:
        raise ValueError(f"kl_divergence: the event shapes {list(p.event_shape)} and {list(q.event_shape)} differ")
    spread, distance = q._squared_length(p._unbroadcasted_scale_tril), q._squared_length((q.loc - p.loc).unsqueeze(-1))
    return q._half_log_det() - p._half_log_det() + 0.5 * (spread + distance - p.event_shape[0])


@register_kl(Independent, Independent)
def _independents(p: Independent, q: Independent) -> Any:
    if p.reinterpreted_batch_ndims != q.reinterpreted_batch_ndims:
        raise NotImplementedError("kl_divergence: the two Independents reinterpret different numbers of dimensions")
    return sum_last(kl_divergence(p.base_dist, q.base_dist), p.reinterpreted_batch_ndims)


@register_kl(Uniform, Uniform)
def _uniforms(p: Uniform, q: Uniform) -> Any:
    return (q._width / p._width).log().masked_fill((p.low < q.low) | (p.high > q.high), math.inf)


@register_kl(Uniform, Normal)
def _uniform_and_normal(p: Uniform, q: Normal) -> Any:
    mean_square = (p.variance + (p.mean - q.loc).square()) / q.variance
    return 0.5 * (mean_square + LOG_TWO_PI) + q.scale.log() - p.entropy()


@register_kl(Normal, Uniform)
def _normal_and_uniform(p: Normal, q: Uniform) -> Any:
    return p.loc.new_full(common_shape("kl_divergence", p.batch_shape, q.batch_shape), math.inf)

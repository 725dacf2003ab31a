"""The base class of distributions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

from aotgrad.frontend.distributions import constraints
from aotgrad.frontend.distributions.constraints import Constraint
from aotgrad.frontend.distributions.utils import common_shape, guarded, require_all
from aotgrad.frontend.modes import no_grad
from aotgrad.frontend.tensor import Size, Tensor

_DEFAULTS = {"validate_args": True}


def _defaults() -> dict[str, bool]:
    return guarded(_DEFAULTS, "the defaults of distributions")


class Distribution:
    """A batch of distributions over events of one shape.

    An instance never changes. What follows from its parameters is computed each time that it is asked for: a cache
    would be Python state for capture to guard, and would hold on to a graph. Compiled code computes it once anyway.
    """

    has_rsample = False
    has_enumerate_support = False
    arg_constraints: ClassVar[Mapping[str, Constraint]] = {}
    _is_plain_record = True

    def __init__(
        self, batch_shape: Sequence[int] = (), event_shape: Sequence[int] = (), validate_args: bool | None = None
    ) -> None:
        self._batch_shape, self._event_shape = Size(batch_shape), Size(event_shape)
        self._validate_args = _defaults()["validate_args"] if validate_args is None else validate_args
        for name, value in self._given().items() if self._validate_args else ():
            if (constraint := self.arg_constraints[name]) is not constraints.dependent:
                message = f"{type(self).__name__}: expected {name} to satisfy {constraint}, but found invalid values"
                require_all(constraint.check(value.detach()), message)

    def _given(self) -> dict[str, Any]:
        """The parameters that it was made from, and not those that follow from them."""
        return {name: getattr(self, name) for name in self.arg_constraints}

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        """For the distributions that are made from now on."""
        if value not in (True, False):
            raise ValueError(f"set_default_validate_args: expected a bool, got {value!r}")
        _defaults()["validate_args"] = value

    def __repr__(self) -> str:
        shown = (f"{name}: {value if value.numel() == 1 else value.shape}" for name, value in self._given().items())
        return f"{type(self).__name__}({', '.join(shown)})"

    # Shapes

    @property
    def batch_shape(self) -> Size:
        """The shape over which its parameters vary."""
        return self._batch_shape

    @property
    def event_shape(self) -> Size:
        """The shape of one value."""
        return self._event_shape

    def _extended_shape(self, sample_shape: Sequence[int] = ()) -> Size:
        return Size((*sample_shape, *self._batch_shape, *self._event_shape))

    def _validate_sample(self, value: Any) -> None:
        name = type(self).__name__
        if not isinstance(value, Tensor):
            raise ValueError(f"{name}: expected a Tensor as the value, got {type(value).__name__}")
        misfit = ValueError(
            f"{name}: a value of {value._type} does not fit batch shape {list(self._batch_shape)} "
            f"and event shape {list(self._event_shape)}"
        )
        if value.shape[value.ndim - len(self._event_shape) :] != self._event_shape:
            raise misfit
        try:
            common_shape(name, value.shape, self._extended_shape())
        except RuntimeError:
            raise misfit from None
        if (support := self.support) is not None:
            message = f"{name}: expected the value to be within the support {support}, but found invalid values"
            require_all(support.check(value.detach()), message)

    def _sampled(self, value: Any) -> Any:
        if self._validate_args:
            self._validate_sample(value)
        return value

    def _with_batch(self, batch_shape: Sequence[int], instance: Self | None, **parameters: Any) -> Self:
        """A copy, or `instance` if a subclass has made one, with these parameters in place of its own."""
        new = object.__new__(type(self)) if instance is None else instance
        vars(new).update({**vars(self), **vars(new), **parameters, "_batch_shape": Size(batch_shape)})
        return new

    def _lacks(self, name: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} has no {name}")

    # What subclasses provide

    def expand(self, batch_shape: Sequence[int], _instance: Self | None = None) -> Self:
        """The same distribution, broadcast to `batch_shape`."""
        raise self._lacks("expand")

    @property
    def support(self) -> Constraint | None:
        """The constraint that its values meet."""
        return None

    @property
    def mean(self) -> Any:
        """The expected value."""
        raise self._lacks("mean")

    @property
    def mode(self) -> Any:
        """The most likely value."""
        raise self._lacks("mode")

    @property
    def variance(self) -> Any:
        """The expected squared distance from the mean, for each element."""
        raise self._lacks("variance")

    @property
    def stddev(self) -> Any:
        """The root of the variance."""
        return self.variance.sqrt()

    def sample(self, sample_shape: Sequence[int] = ()) -> Any:
        """Random values, without history."""
        with no_grad():
            return self.rsample(sample_shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Any:
        """A sample that is differentiable with respect to the parameters."""
        raise self._lacks("rsample")

    def log_prob(self, value: Any) -> Any:
        """The logarithm of the density or probability at `value`."""
        raise self._lacks("log_prob")

    def cdf(self, value: Any) -> Any:
        """The probability of at most `value`."""
        raise self._lacks("cdf")

    def icdf(self, value: Any) -> Any:
        """The inverse of `cdf`."""
        raise self._lacks("icdf")

    def enumerate_support(self, expand: bool = True) -> Any:
        """All possible values, along a new first dimension."""
        raise self._lacks("enumerate_support")

    def entropy(self) -> Any:
        """In nats."""
        raise self._lacks("entropy")

    def perplexity(self) -> Any:
        """exp(entropy)."""
        return self.entropy().exp()

"""The sets that parameters and samples lie in."""

from __future__ import annotations

from typing import Any

from aotgrad.frontend.functions.diagonals import diagonal_copy
from aotgrad.frontend.functions.factorizations import cholesky_ex

__all__ = [
    "Constraint", "boolean", "dependent", "greater_than", "greater_than_eq", "independent", "integer_interval",
    "interval", "less_than", "lower_cholesky", "nonnegative", "positive", "positive_definite", "real", "real_vector",
    "simplex", "unit_interval",
]  # fmt: skip


class Constraint:
    """A set of valid values."""

    is_discrete = False
    event_dim = 0
    """How many of the last dimensions make up one value."""

    def check(self, value: Any) -> Any:
        """A bool for each value."""
        raise NotImplementedError(f"{type(self).__name__} has no check")

    def __repr__(self) -> str:
        # A tensor is shown by its type, since capture cannot read it.
        fields = ", ".join(f"{name}={getattr(value, '_type', value)}" for name, value in vars(self).items())
        return f"{type(self).__name__.lstrip('_')}({fields})"


class _Dependent(Constraint):
    """Depends on other parameters, so it is not checked by itself."""


class _Real(Constraint):
    def check(self, value: Any) -> Any:
        return ~value.isnan()


class _Boolean(Constraint):
    is_discrete = True

    def check(self, value: Any) -> Any:
        return (value == 0) | (value == 1)


class _GreaterThan(Constraint):
    """The numbers above a bound."""

    def __init__(self, lower_bound: Any) -> None:
        self.lower_bound = lower_bound

    def check(self, value: Any) -> Any:
        return value > self.lower_bound


class _GreaterThanEq(_GreaterThan):
    """The numbers from a bound up."""

    def check(self, value: Any) -> Any:
        return value >= self.lower_bound


class _LessThan(Constraint):
    """The numbers below a bound."""

    def __init__(self, upper_bound: Any) -> None:
        self.upper_bound = upper_bound

    def check(self, value: Any) -> Any:
        return value < self.upper_bound


class _Interval(Constraint):
    """The numbers between two bounds, both included."""

    def __init__(self, lower_bound: Any, upper_bound: Any) -> None:
        self.lower_bound, self.upper_bound = lower_bound, upper_bound

    def check(self, value: Any) -> Any:
        return (value >= self.lower_bound) & (value <= self.upper_bound)


class _IntegerInterval(_Interval):
    """The integers between two bounds, both included."""

    is_discrete = True

    def check(self, value: Any) -> Any:
        is_inside = super().check(value)
        return is_inside & (value == value.floor()) if value.is_floating_point() else is_inside


class _Simplex(Constraint):
    event_dim = 1

    def check(self, value: Any) -> Any:
        return (value >= 0).all(-1) & ((value.sum(-1) - 1).abs() < 1e-6)


class _LowerCholesky(Constraint):
    event_dim = 2

    def check(self, value: Any) -> Any:
        return (value.tril() == value).all((-2, -1)) & (diagonal_copy(value) > 0).all(-1)


class _PositiveDefinite(Constraint):
    event_dim = 2

    def check(self, value: Any) -> Any:
        return value.isclose(value.mT, atol=1e-6).all((-2, -1)) & cholesky_ex(value).info.eq(0)


class _Independent(Constraint):
    """Another constraint, holding all along the last dimensions."""

    def __init__(self, base_constraint: Constraint, reinterpreted_batch_ndims: int) -> None:
        self.base_constraint, self.reinterpreted_batch_ndims = base_constraint, reinterpreted_batch_ndims

    @property
    def is_discrete(self) -> bool:  # type: ignore[override]
        return self.base_constraint.is_discrete

    @property
    def event_dim(self) -> int:  # type: ignore[override]
        return self.base_constraint.event_dim + self.reinterpreted_batch_ndims

    def check(self, value: Any) -> Any:
        if value.ndim < self.event_dim:
            raise ValueError(f"expected at least {self.event_dim} dimensions for {self}, got {value._type}")
        return self.base_constraint.check(value).all(tuple(range(-self.reinterpreted_batch_ndims, 0)))


greater_than, greater_than_eq, less_than = _GreaterThan, _GreaterThanEq, _LessThan
interval, integer_interval, independent = _Interval, _IntegerInterval, _Independent

boolean = _Boolean()
dependent = _Dependent()
lower_cholesky = _LowerCholesky()
nonnegative = greater_than_eq(0.0)
positive = greater_than(0.0)
positive_definite = _PositiveDefinite()
real = _Real()
real_vector = independent(real, 1)
simplex = _Simplex()
unit_interval = interval(0.0, 1.0)

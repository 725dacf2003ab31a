"""The normal distribution of a vector."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar, Self

from aotgrad.frontend.distributions import constraints
from aotgrad.frontend.distributions.distribution import Distribution
from aotgrad.frontend.distributions.normal import LOG_TWO_PI
from aotgrad.frontend.distributions.utils import common_shape, only_one
from aotgrad.frontend.functions.binding import require_tensors
from aotgrad.frontend.functions.diagonals import diagonal_copy
from aotgrad.frontend.functions.factorizations import cholesky, solve_triangular
from aotgrad.frontend.functions.random import randn
from aotgrad.ir import ops


def _factor_of_inverse(precision: Any) -> Any:
    """Factored back to front, the precision is U @ U.mT for an upper U, whose inverse's transpose is lower."""
    upper = cholesky(precision.flip(-2, -1)).flip(-2, -1)
    return solve_triangular(upper.mT, ops.identity_like(upper), upper=False)


class MultivariateNormal(Distribution):
    """Is made from one of three matrices, and computes with the covariance's lower Cholesky factor."""

    arg_constraints: ClassVar = {
        "loc": constraints.real_vector,
        "covariance_matrix": constraints.positive_definite,
        "precision_matrix": constraints.positive_definite,
        "scale_tril": constraints.lower_cholesky,
    }
    support = constraints.real_vector
    has_rsample = True

    def __init__(
        self,
        loc: Any,
        covariance_matrix: Any = None,
        precision_matrix: Any = None,
        scale_tril: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        op = "MultivariateNormal"
        given = {"covariance_matrix": covariance_matrix, "precision_matrix": precision_matrix, "scale_tril": scale_tril}
        self._matrix_name = only_one(op, **given)
        self._matrix = matrix = given[self._matrix_name]
        require_tensors(op, loc, matrix)
        if loc.ndim < 1 or matrix.ndim < 2 or matrix.shape[-2:] != (loc.shape[-1],) * 2:
            raise ValueError(f"{op}: expected vectors and square matrices that fit, got {loc._type} and {matrix._type}")
        batch_shape = common_shape(op, loc.shape[:-1], matrix.shape[:-2])
        self.loc = loc.expand(*batch_shape, -1)
        super().__init__(batch_shape, loc.shape[-1:], validate_args)
        if scale_tril is None:
            scale_tril = cholesky(matrix) if precision_matrix is None else _factor_of_inverse(matrix)
        self._unbroadcasted_scale_tril = scale_tril

    def _given(self) -> dict[str, Any]:
        return {"loc": self.loc, self._matrix_name: self._matrix}

    def expand(self, batch_shape: Sequence[int], _instance: Self | None = None) -> Self:
        return self._with_batch(batch_shape, _instance, loc=self.loc.expand(*batch_shape, -1))

    def _for_batch(self, matrix: Any) -> Any:
        return matrix.expand(*self._batch_shape, -1, -1)

    @property
    def scale_tril(self) -> Any:
        """The Cholesky factor of the covariance."""
        return self._for_batch(self._unbroadcasted_scale_tril)

    @property
    def covariance_matrix(self) -> Any:
        """scale_tril @ scale_tril.mT."""
        factor = self._unbroadcasted_scale_tril
        return self._for_batch(self._matrix if self._matrix_name == "covariance_matrix" else factor @ factor.mT)

    @property
    def precision_matrix(self) -> Any:
        """The inverse of the covariance."""
        factor = self._unbroadcasted_scale_tril
        return self._for_batch(self._matrix if self._matrix_name == "precision_matrix" else factor.cholesky_inverse())

    @property
    def mean(self) -> Any:
        return self.loc

    mode = mean

    @property
    def variance(self) -> Any:
        return self._unbroadcasted_scale_tril.square().sum(-1).expand(self.loc.shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Any:
        noise = randn(self._extended_shape(sample_shape), dtype=self.loc.dtype, device=self.loc.device)
        return self.loc + (noise.unsqueeze(-2) @ self._unbroadcasted_scale_tril.mT).squeeze(-2)

    def _squared_length(self, columns: Any) -> Any:
        """Mahalanobis's, summed over the columns."""
        return solve_triangular(self._unbroadcasted_scale_tril, columns, upper=False).square().sum((-2, -1))

    def _half_log_det(self) -> Any:
        factor: Any = diagonal_copy(self._unbroadcasted_scale_tril)
        return factor.log().sum(-1)

    def log_prob(self, value: Any) -> Any:
        squared = self._squared_length((self._sampled(value) - self.loc).unsqueeze(-1))
        return -0.5 * (squared + self._event_shape[0] * LOG_TWO_PI) - self._half_log_det()

    def entropy(self) -> Any:
        return (self._half_log_det() + self._event_shape[0] * (1 + LOG_TWO_PI) / 2).expand(self._batch_shape)

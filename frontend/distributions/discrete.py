"""What distributions over a few outcomes share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

from aotgrad.frontend.distributions.distribution import Distribution
from aotgrad.frontend.distributions.utils import logits_to_probs, probs_to_logits
from aotgrad.frontend.tensor import Size


class Discrete(Distribution):
    """Is made from either probabilities or logits, and gives both."""

    has_enumerate_support = True
    _is_binary: bool
    _param: Any
    _param_name: str

    def _given(self) -> dict[str, Any]:
        return {self._param_name: self._param}

    @property
    def probs(self) -> Any:
        """The probabilities."""
        return self._param if self._param_name == "probs" else logits_to_probs(self._param, self._is_binary)

    @probs.setter
    def probs(self, value: Any) -> None:
        self._param_name, self._param = "probs", value

    @property
    def logits(self) -> Any:
        """The log-odds of two outcomes, or the log-probabilities of several."""
        return self._param if self._param_name == "logits" else probs_to_logits(self._param, self._is_binary)

    @logits.setter
    def logits(self, value: Any) -> None:
        self._param_name, self._param = "logits", value

    @property
    def param_shape(self) -> Size:
        """The shape of `probs` and `logits`."""
        return Size(self._param.shape)

    def expand(self, batch_shape: Sequence[int], _instance: Self | None = None) -> Self:
        shape = (*batch_shape, *self._param.shape[len(self._batch_shape) :])
        return self._with_batch(batch_shape, _instance, _param=self._param.expand(shape))

    def _over_batch(self, outcomes: Any, expand: bool) -> Any:
        column = outcomes.reshape(-1, *[1] * len(self._batch_shape))
        return column.expand(-1, *self._batch_shape) if expand else column

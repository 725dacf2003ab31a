"""What one run of a swept body takes and gives, forward and backward."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from aotgrad.frontend.autograd.absence import Flagged, any_exists, flag_beside, zero_unless
from aotgrad.frontend.regions.history import zeros_like
from aotgrad.frontend.tensor import Tensor
from aotgrad.frontend.trees import in_groups


class Results(NamedTuple):
    """Of one run of a body, or of all."""

    carried: Sequence[Tensor] = ()
    stacked: Sequence[Tensor] = ()
    summed: Sequence[Tensor] = ()


Step = Callable[[list[Tensor], list[Tensor]], Results]
"""Takes the carry and the rows."""


class Layout(NamedTuple):
    """A body takes carried values, rows, and then constants. It gives carried, stacked, and then summed results."""

    carried: int
    rows: int
    stacked: int


class MoreFlagsNeeded(Exception):
    """A `BackwardStep` now has more carries, and must be traced again."""


class BackwardStep:
    """A `Step` for gradients. Among its carries and its rows, the values come first and then any flags.

    `grads` are by result. `walk` takes those of one run, and gives them by position among the slots and exits.
    """

    def __init__(
        self,
        layout: Layout,
        grads: Mapping[int, Flagged],
        walk: Callable[[Mapping[int, Flagged]], Mapping[int, Flagged | None]],
        zeros_for: Callable[[int], Tensor],
    ) -> None:
        self._layout, self._grads, self._walk, self._zeros_for = layout, grads, walk, zeros_for
        first_sum = layout.carried + layout.stacked
        self._live = sorted(nr for nr in grads if nr < layout.carried)
        self._flagged = [nr for nr in self._live if grads[nr].exists is not None]
        self._stacked = {nr: grad for nr, grad in grads.items() if layout.carried <= nr < first_sum}
        self._summed = {nr: grad for nr, grad in grads.items() if nr >= first_sum}
        self._row_flags = {nr: grad.rows for nr, grad in self._stacked.items() if grad.rows is not None}
        self._reached: Mapping[int, Flagged | None] = {}
        self._found: dict[int, Flagged] = {}
        """Both are from the latest trace."""

    def carries(self) -> list[Tensor]:
        return self._as_carries({nr: self._grads.get(nr) or _missing(self._zeros_for(nr)) for nr in self._live})

    def rows(self) -> list[Tensor]:
        return [*(grad.value for grad in self._stacked.values()), *self._row_flags.values()]

    def __call__(self, carries: list[Tensor], rows: list[Tensor]) -> Results:
        seeds = _paired(carries, self._live, self._flagged)
        for nr, row in _paired(rows, list(self._stacked), list(self._row_flags)).items():
            seeds[nr] = self._stacked[nr]._replace(value=row.value, rows=None) if row.exists is None else row
        self._reached = self._walk(seeds | self._summed)
        found = self._found = {at: grad for at, grad in self._reached.items() if grad is not None}
        live = {*self._live, *(at for at in found if at < self._layout.carried)}
        steady = {nr for nr in self._live if nr in found and found[nr].exists is None}
        if varying := live.difference(steady, self._flagged):
            self._live, self._flagged = sorted(live), sorted({*self._flagged, *varying})
            raise MoreFlagsNeeded
        sliced, flagged_rows, exits = self._reached_beyond_carries()
        return Results(
            self._as_carries({nr: found.get(nr) or _missing(seeds[nr].value) for nr in self._live}),
            [*(found[at].or_zeros() for at in sliced), *(found[at].flag() for at in flagged_rows)],
            [found[at].or_zeros() for at in exits],
        )

    def answers(self, results: Results, may_not_run: bool, gives_zeros: bool) -> dict[int, Flagged | None]:
        """What the whole sweep gives to the slots and exits that any run can reach."""
        (sliced, flagged_rows, exits), any_given = self._reached_beyond_carries(), any_exists(self._grads.values())
        answers: dict[int, Flagged | None] = dict.fromkeys(self._reached)
        for nr, grad in _paired(results.carried, self._live, self._flagged).items():
            if nr not in self._found:
                if may_not_run and nr in self._grads:  # it then passes straight through
                    answers[nr] = grad
            elif not may_not_run and self._found[nr].exists is None:
                answers[nr] = Flagged(grad.value)
            else:
                answers[nr] = zero_unless(any_given, grad.value) if gives_zeros else grad
        for at, stack in _paired(results.stacked, sliced, flagged_rows).items():
            answers[at] = zero_unless(any_given, stack.value, rows=stack.exists)
        return answers | {at: zero_unless(any_given, total) for at, total in zip(exits, results.summed, strict=True)}

    def _as_carries(self, grads: Mapping[int, Flagged]) -> list[Tensor]:
        return [*(grads[nr].or_zeros() for nr in self._live), *(grads[nr].flag() for nr in self._flagged)]

    def _reached_beyond_carries(self) -> tuple[list[int], list[int], list[int]]:
        """The rows, those of them that need a flag, and the exits."""
        first_exit = self._layout.carried + self._layout.rows
        sliced = [at for at in self._found if self._layout.carried <= at < first_exit]
        flagged = [at for at in sliced if self._found[at].exists is not None]
        return sliced, flagged, [at for at in self._found if at >= first_exit]


def _paired(tensors: Sequence[Tensor], positions: Sequence[int], flagged: Sequence[int]) -> dict[int, Flagged]:
    values, flags = in_groups(tensors, len(positions))
    exists = dict(zip(flagged, flags, strict=True))
    return {at: zero_unless(exists.get(at), value) for at, value in zip(positions, values, strict=True)}


def _missing(like: Tensor) -> Flagged:
    return zero_unless(flag_beside(like, False), zeros_like(like))

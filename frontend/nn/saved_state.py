"""Loading a saved state into a module."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from aotgrad.frontend.functions.creation import adopted
from aotgrad.frontend.modes import no_grad
from aotgrad.frontend.nn.parameter import Parameter
from aotgrad.frontend.tensor import Tensor

if TYPE_CHECKING:
    from aotgrad.frontend.nn.module import Module

EXTRA_STATE = "_extra_state"


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if not any(self):
            return "<All keys matched successfully>"
        return f"IncompatibleKeys(missing_keys={self.missing_keys}, unexpected_keys={self.unexpected_keys})"


class Slot(NamedTuple):
    """Where one item of a state belongs."""

    owner: Module
    name: str

    def misfit(self, given: object) -> str | None:
        if self.name == EXTRA_STATE:
            return None
        own = getattr(self.owner, self.name)
        if isinstance(given, Tensor) and given.shape == own.shape:
            return None
        return (
            f"is {own._type} here, but {given._type if isinstance(given, Tensor) else type(given).__name__} was given"
        )

    def fill(self, given: Any, assign: bool) -> None:
        if self.name == EXTRA_STATE:
            self.owner.set_extra_state(given)
        elif not assign:
            getattr(self.owner, self.name).copy_(given)
        elif isinstance(own := getattr(self.owner, self.name), Parameter):
            parameter = given if isinstance(given, Parameter) else Parameter(given, requires_grad=False)
            setattr(self.owner, self.name, parameter.requires_grad_(own.requires_grad))
        else:
            setattr(self.owner, self.name, given)


def load(title: str, slots: dict[str, Slot], state: Mapping[str, Any], strict: bool, assign: bool) -> IncompatibleKeys:
    if not isinstance(state, Mapping):
        raise TypeError(f"load_state_dict: expected a mapping, got {type(state).__name__}")
    keys = IncompatibleKeys([key for key in slots if key not in state], [key for key in state if key not in slots])
    given = {key: state[key] if key.endswith(EXTRA_STATE) else adopted(state[key]) for key in slots if key in state}
    problems = [f"{field.replace('_', ' ')} {names}" for field, names in keys._asdict().items() if names and strict]
    problems += (f"{key} {misfit}" for key, value in given.items() if (misfit := slots[key].misfit(value)))
    if problems:
        raise RuntimeError(f"cannot load the state of {title}: {'; '.join(problems)}")
    with no_grad():
        for key, value in given.items():
            slots[key].fill(value, assign)
    return keys

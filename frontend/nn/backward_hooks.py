"""Hooks that see the gradients of a module's outputs and inputs.

Outputs and inputs each pass through a node that changes nothing. Backward reaches the outputs' node first, which leaves
its gradients in a list for the inputs' node. Both are custom functions, so `compile` needs to know nothing more.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from aotgrad.frontend.autograd.callbacks import call_back
from aotgrad.frontend.autograd.function import Function
from aotgrad.frontend.autograd.hooks import checked_replacement
from aotgrad.frontend.modes import current, require_python
from aotgrad.frontend.tensor import Tensor

Gradients = tuple[Tensor | None, ...]


class BackwardHook(NamedTuple):
    function: Callable[..., Any]
    is_pre_hook: bool

    def run(self, module: object, grads: Gradients, *others: Gradients) -> Gradients:
        returned = call_back("hook", self.function, module, grads, *others)
        if returned is None:
            return grads
        if len(returned) != len(grads):
            raise RuntimeError(f"a module's backward hook returned {len(returned)} gradients in place of {len(grads)}")
        pairs = zip(grads, returned, strict=True)
        return tuple(None if new is None else checked_replacement(self.function, old, new) for old, new in pairs)


class HookedCall(NamedTuple):
    """One call of a module that has backward hooks."""

    module: object
    hooks: tuple[BackwardHook, ...]
    input_count: int
    has_input_node: bool
    handed_on: list[Gradients]
    """The outputs' gradients, from when they are known until the inputs' are."""

    @classmethod
    def of(cls, module: object, hooks: Sequence[BackwardHook], args: tuple[Any, ...]) -> HookedCall:
        return cls(module, tuple(hooks), len(args), _is_tracked(args), [])

    def watch_inputs(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        return self._watch(args, are_outputs=False)

    def watch_output(self, output: Any) -> Any:
        if isinstance(output, Tensor):
            return self._watch((output,), are_outputs=True)[0]
        if not isinstance(output, tuple):
            problem = f"backward hooks need a tensor or a tuple as the module's output, got {type(output).__name__}"
            require_python(f"warns that {problem}")
            warnings.warn(problem, stacklevel=2)
            return output
        return getattr(output, "_make", type(output))(self._watch(output, are_outputs=True))

    def _watch(self, values: tuple[Any, ...], are_outputs: bool) -> tuple[Any, ...]:
        if not _is_tracked(values):
            return values
        positions = tuple(position for position, each in enumerate(values) if _is_tracked([each]))
        watched = _Watch.apply(self, are_outputs, positions, len(values), *(values[each] for each in positions))
        replaced = dict(zip(positions, watched, strict=True))
        return tuple(replaced.get(position, each) for position, each in enumerate(values))

    def at_outputs(self, grads: Gradients) -> Gradients:
        for hook in self.hooks:
            grads = hook.run(self.module, grads) if hook.is_pre_hook else grads
        self.handed_on[:] = [grads]
        if not self.has_input_node:
            self.at_inputs((None,) * self.input_count)
        return grads

    def at_inputs(self, grads: Gradients) -> Gradients:
        if self.handed_on:  # it is empty when a second derivative comes in through what the module saved
            grad_outputs = self.handed_on.pop()
            for hook in self.hooks:
                grads = grads if hook.is_pre_hook else hook.run(self.module, grads, grad_outputs)
        return grads


def _is_tracked(values: Sequence[Any]) -> bool:
    return current.modes.records and any(isinstance(each, Tensor) and each.requires_grad for each in values)


class _Watch(Function):
    """Passes on the tensors at `positions` among `count` values."""

    @staticmethod
    def forward(
        ctx: Any, call: HookedCall, are_outputs: bool, positions: tuple[int, ...], count: int, *tensors: Any
    ) -> Any:
        ctx.watching = call, are_outputs, positions, count
        ctx.set_materialize_grads(not are_outputs)
        return tensors

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        call, are_outputs, positions, count = ctx.watching
        spread = tuple(map(dict(zip(positions, grads, strict=True)).get, range(count)))
        changed = call.at_outputs(spread) if are_outputs else call.at_inputs(spread)
        return None, None, None, None, *(changed[position] for position in positions)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        return tangents[4:]

"""Where hooks are kept, and how they are applied to gradients."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any, Self

from aotgrad.frontend.autograd.callbacks import call_back
from aotgrad.frontend.tensor import Tensor
from aotgrad.ir import ops
from aotgrad.runtime.locks import UPDATING

Hook = Callable[..., Any]


class HookList:
    """Hooks in the order in which they run, by position. Positions count from 0 and are never reused."""

    def __init__(self) -> None:
        self.by_position: dict[int, Hook] = {}
        self.issued = 0

    def add(self, hook: Hook) -> RemovableHandle:
        if not callable(hook):
            raise TypeError(f"a hook must be callable, got {type(hook).__name__}")
        self.by_position[self.issued] = hook
        self.issued += 1
        return RemovableHandle(self.by_position, self.issued - 1)

    def snapshot(self) -> tuple[Hook, ...]:
        """A hook that is removed while these run still runs."""
        return tuple(self.by_position.values())

    def extend(self, hooks: dict[int, Hook], issued: int) -> None:
        """Add what was registered on another list, as if it had been registered here."""
        self.by_position.update({self.issued + position: hook for position, hook in hooks.items()})
        self.issued += issued


class RemovableHandle:
    """Removes a hook, through `remove()` or at the end of a `with` block."""

    def __init__(self, hooks: dict[int, Hook], position: int) -> None:
        self._registered = hooks
        self._position = position

    def remove(self) -> None:
        self._registered.pop(self._position, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


class GradientHooks:
    """What happens when the gradient of one value is complete."""

    def __init__(self) -> None:
        self.transforms = HookList()
        self.retainer: weakref.ref[Tensor] | None = None
        self.after_accumulation = HookList()

    def apply(self, grad: Tensor) -> Tensor:
        for hook in self.transforms.snapshot():
            replacement = call_back("hook", hook, grad)
            if replacement is not None:
                grad = checked_replacement(hook, grad, replacement)
        if self.retainer is not None and (tensor := self.retainer()) is not None:
            with UPDATING:
                kept = tensor._grad_here()
                tensor.grad = ops.copy(grad) if kept is None else ops.add(kept, grad)
        return grad


class NodeHooks:
    def __init__(self) -> None:
        self.outputs: dict[int, GradientHooks] = {}
        self.before = HookList()
        self.after = HookList()


def checked_replacement(hook: Hook, old: Tensor | None, new: object) -> Tensor:
    name = getattr(hook, "__name__", type(hook).__name__)
    if not isinstance(new, Tensor):
        raise TypeError(f"the hook {name} must return tensors or None, got {type(new).__name__}")
    if old is None:
        raise RuntimeError(f"the hook {name} returned a tensor in place of a gradient that is None")
    if not old._is_like(new):
        raise RuntimeError(f"the hook {name} changed a gradient from {old._summary()} to {new._summary()}")
    return new


def run_node_hooks(hooks: HookList, grads: Sequence[Tensor | None], *others: object) -> tuple[Tensor | None, ...]:
    """Each hook gets `grads` and `others`, and may return new `grads`."""
    grads = tuple(grads)
    for hook in hooks.snapshot():
        returned = call_back("hook", hook, grads, *others)
        if returned is None:
            continue
        if not isinstance(returned, tuple):
            raise TypeError(f"a node's hook must return a tuple or None, got {type(returned).__name__}")
        if len(returned) != len(grads):
            raise RuntimeError(f"a node's hook returned {len(returned)} gradients in place of {len(grads)}")
        pairs = zip(grads, returned, strict=True)
        grads = tuple(None if new is None else checked_replacement(hook, old, new) for old, new in pairs)
    return grads

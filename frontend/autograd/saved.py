"""The tensors that backward reads, and the hooks that intercept them."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ContextDecorator
from typing import TYPE_CHECKING, Any

from aotgrad.frontend.autograd import tangents
from aotgrad.frontend.autograd.callbacks import call_back
from aotgrad.frontend.modes import SavingHooks, SavingState, current, process, using
from aotgrad.frontend.tensor import Tensor
from aotgrad.ir import ops
from aotgrad.runtime.versions import VersionCounter

if TYPE_CHECKING:
    from aotgrad.frontend.autograd.tape import Edge, Node

_NOT_YET = object()


class SavedTensor:
    """A value that backward reads. Unless hooks packed it, it must still have the same version by then.

    It comes back with the history `edge`, or, if `output_nr` is given, as that output of the saving node.
    """

    __slots__ = ("__weakref__", "_tangent", "counter", "edge", "hooks", "output_nr", "packed", "tensor", "version")

    def __init__(self, tensor: Tensor, edge: Edge | None = None, output_nr: int | None = None) -> None:
        if tensor._counter is None:
            raise RuntimeError("inference tensors cannot be saved for backward; clone() makes a normal tensor of one")
        self.edge, self.output_nr = edge, output_nr
        self.counter, self.version = tensor._counter, tensor._counter.value
        # A node that held its own output would keep itself alive.
        self.tensor: Tensor | None = tensor if output_nr is None else tensor.detach()
        self._tangent: Tensor | None = None
        if process.dual_level is not None:
            tangents.attach(self, tangents.tangent_of(tensor))
        if current.recorder is not None:
            current.recorder.saving(self, tensor)
        stack = current.saving.stack
        self.hooks = stack[-1] if stack and tensor._device is not None else None
        if self.hooks is not None and current.recorder is not None:
            # What gets packed is up to the compiler. Until then the copy keeps later writes away.
            self.tensor, self.packed = ops.copy(tensor.detach()), _NOT_YET
        elif self.hooks is not None:
            self.tensor, self.packed = None, pack(self.hooks, tensor)

    def _value(self, node: Node) -> Tensor:
        if self.hooks is None:
            assert self.tensor is not None
            if self.counter.value != self.version:
                self.counter.require(self.version, f"a {self.tensor._type} tensor saved by {node._title()}")
            return self.tensor
        if self.packed is _NOT_YET:
            assert current.recorder is not None and self.tensor is not None
            current.recorder.guard_saving_hooks(self.hooks)
            self.packed = pack(self.hooks, self.tensor)
        return unpack(self.hooks, self.packed)

    def unpack(self, node: Node) -> Tensor:
        value = self._value(node)
        edge: Any = self.edge if self.output_nr is None else (node, self.output_nr)
        if not (edge[0]._is_behind(value._here(), edge[1]) if edge else not value._here()._requires_grad):
            value = edge[0]._standing_for(value.detach(), edge[1]) if edge else value.detach()
        if self._tangent is not None and value._tangent is None:
            tangents.attach(value, self._tangent)
        return value


def pack(hooks: SavingHooks, tensor: Tensor) -> Any:
    counter = tensor._here()._counter or VersionCounter()
    version = counter.value
    with using(grad=False):
        packed = call_back("pack hook", hooks[0], tensor)
    if counter.value != version:
        raise RuntimeError("a pack hook modified its argument in place")
    return packed


def unpack(hooks: SavingHooks, packed: Any) -> Tensor:
    value = call_back("unpack hook", hooks[1], packed)
    if not isinstance(value, Tensor):
        raise TypeError(f"an unpack hook must return a tensor, got {type(value).__name__}")
    return value


def _readable() -> SavingState:
    """Capture guards how many hooks the caller has pushed, but not which."""
    if current.recorder is not None and current.recorder.outer_saving.stack:
        raise current.recorder.refuse("reads its caller's saved-tensor hooks", "Read them outside the function.")
    return current.saving


def _pop() -> None:
    if not current.saving.stack:
        raise RuntimeError("pop_hooks: no saved-tensor hooks have been pushed")
    current.saving = current.saving._replace(stack=current.saving.stack[:-1])


class SavedTensorDefaultHooks:
    """This thread's stack of `(pack, unpack)` pairs. Only the top pair is ever used."""

    @staticmethod
    def lazy_initialize() -> None:
        """Nothing has to be set up before the first push, so this does nothing."""

    @staticmethod
    def push_hooks(pack: Callable[[Tensor], Any], unpack: Callable[[Any], Tensor]) -> None:
        """Makes these the innermost pair."""
        stack, message = current.saving
        if message is not None:
            raise RuntimeError(message)
        if not callable(pack) or not callable(unpack):
            raise TypeError("saved-tensor hooks must be callable")
        current.saving = SavingState((*stack, (pack, unpack)))

    @staticmethod
    def pop_hooks() -> SavingHooks:
        """Removes the innermost pair."""
        stack = _readable().stack
        _pop()
        return stack[-1]

    @staticmethod
    def get_hooks() -> SavingHooks | None:
        """The innermost pair."""
        return stack[-1] if (stack := _readable().stack) else None

    @staticmethod
    def get_stack() -> list[SavingHooks]:
        """A copy of the pairs, with the innermost last."""
        return list(_readable().stack)

    @staticmethod
    def set_stack(pairs: list[SavingHooks]) -> None:
        """Replaces all pairs."""
        current.saving = current.saving._replace(stack=tuple((pack, unpack) for pack, unpack in pairs))

    @staticmethod
    def get_tls_state() -> SavingState:
        """An immutable snapshot, with `.stack` and `.disabled_error_message`."""
        return _readable()

    @staticmethod
    def set_tls_state(state: SavingState) -> None:
        """Restores what `get_tls_state` gave."""
        current.saving = SavingState(tuple(state.stack), state.disabled_error_message)

    @staticmethod
    def disable(message: str) -> None:
        """Make pushes raise with `message`. If hooks are pushed already, this raises too, and still disables."""
        current.saving = current.saving._replace(disabled_error_message=message)
        if current.saving.stack:
            raise RuntimeError(message)

    @staticmethod
    def enable() -> None:
        """Undoes `disable`."""
        current.saving = current.saving._replace(disabled_error_message=None)

    @staticmethod
    def is_enabled() -> bool:
        """Whether hooks may be pushed."""
        return current.saving.disabled_error_message is None

    @staticmethod
    def get_disabled_error_message() -> str | None:
        """What `disable` was given, or None."""
        return current.saving.disabled_error_message


class saved_tensors_hooks:
    """Within the block, each saved tensor goes through `pack_hook`, and comes back through `unpack_hook`."""

    def __init__(self, pack_hook: Callable[[Tensor], Any], unpack_hook: Callable[[Any], Tensor]) -> None:
        self.pack_hook = pack_hook
        self.unpack_hook = unpack_hook

    def __enter__(self) -> None:
        SavedTensorDefaultHooks.push_hooks(self.pack_hook, self.unpack_hook)

    def __exit__(self, *exception: object) -> None:
        _pop()


def _to_cpu(tensor: Tensor) -> tuple[Any, Tensor]:
    return tensor.device, tensor.detach().cpu()


def _from_cpu(packed: tuple[Any, Tensor]) -> Any:
    return packed[1].to(packed[0])


class save_on_cpu(saved_tensors_hooks):
    """Keep saved tensors in host memory until backward needs them. `pin_memory` has no effect."""

    def __init__(self, pin_memory: bool = False, device_type: str = "cuda") -> None:
        super().__init__(_to_cpu, _from_cpu)


class disable_saved_tensors_hooks(ContextDecorator):
    """Within the block, pushing saved-tensor hooks raises with `error_message`."""

    def __init__(self, error_message: str) -> None:
        self._message = error_message

    def _recreate_cm(self) -> disable_saved_tensors_hooks:
        """Each call of a decorated function has its own outer message to go back to."""
        return type(self)(self._message)

    def __enter__(self) -> None:
        if current.saving.stack:
            raise RuntimeError(self._message)
        self._outer_message = current.saving.disabled_error_message
        SavedTensorDefaultHooks.disable(self._message)

    def __exit__(self, *exception: object) -> None:
        current.saving = current.saving._replace(disabled_error_message=self._outer_message)

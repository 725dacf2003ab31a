"""`checkpoint`: trade memory for time, by computing part of the forward pass again during backward."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

from aotgrad.frontend.autograd.saved import SavedTensor, saved_tensors_hooks
from aotgrad.frontend.autograd.tape import Node, edge_of
from aotgrad.frontend.functions import random
from aotgrad.frontend.modes import SavingState, current, using
from aotgrad.frontend.tensor import Tensor
from aotgrad.ir.types import TensorType


class CheckpointBackward(Node):
    """Holds the arguments of one checkpointed call, and hands out what the call would have saved."""

    def __init__(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], same_draws: bool
    ) -> None:
        super().__init__(())
        self._saved = [SavedTensor(x, edge_of(x)) if isinstance(x, Tensor) and x._counter else None for x in args]
        self._others = [each if saved is None else None for each, saved in zip(args, self._saved, strict=True)]
        self._function, self._kwargs, self._modes = function, kwargs, current.modes
        self._random_state = random.get_rng_state() if same_draws else None
        self._types: list[TensorType] = []
        self._recomputed: dict[int, tuple[Tensor, int]] = {}
        self._is_first_run = True

    def end_first_run(self) -> None:
        """Until now it has kept what was saved, for a backward within the function."""
        self._is_first_run, self._recomputed = False, {}

    def pack(self, tensor: Tensor) -> int:
        self._recomputed[len(self._types)] = tensor.detach(), tensor._version
        self._types.append(tensor._type)
        return len(self._types) - 1

    def unpack(self, position: int) -> Tensor:
        if position not in self._recomputed:
            self._recomputed = dict(enumerate(self._recompute()))
        tensor, version = self._recomputed[position] if self._is_first_run else self._recomputed.pop(position)
        assert tensor._counter is not None
        tensor._counter.require(version, f"a {tensor._type} tensor within a checkpoint")
        return tensor

    def _recompute(self) -> list[tuple[Tensor, int]]:
        found: list[tuple[Tensor, int]] = []

        def collect(tensor: Tensor) -> Tensor:
            found.append((tensor.detach(), tensor._version))
            return found[-1][0]

        args = [other if x is None else x for x, other in zip(self._unpacked(), self._others, strict=True)]
        outer, current.saving = current.saving, SavingState(((collect, Tensor.detach),))
        try:
            same_draws = nullcontext() if self._random_state is None else random.rewound_to(self._random_state)
            with using(**self._modes._asdict()), same_draws:
                self._function(*args, **self._kwargs)
        finally:
            current.saving = outer
        if [tensor._type for tensor, _ in found] != self._types:
            raise RuntimeError("checkpoint: the function saved other tensors when it was run again")
        return found


def checkpoint(
    function: Callable[..., Any],
    *args: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
    **kwargs: Any,
) -> Any:
    """Call `function`, saving only its arguments for backward. Either `use_reentrant` gives the same gradients."""
    kwargs.pop("early_stop", None)  # backward always runs the whole function again
    for name, default in {"context_fn": None, "determinism_check": "default", "debug": False}.items():
        if kwargs.pop(name, default) != default:
            raise NotImplementedError(f"checkpoint: the argument {name}= is not supported")
    if not current.modes.records:
        return function(*args, **kwargs)
    if current.recorder is not None:
        with current.recorder.checkpointing([each for each in args if isinstance(each, Tensor)]):
            return function(*args, **kwargs)
    holder = CheckpointBackward(function, args, kwargs, preserve_rng_state)
    with saved_tensors_hooks(holder.pack, holder.unpack):
        result = function(*args, **kwargs)
    holder.end_first_run()
    return result

"""`DistributedDataParallel`: one model on every rank, kept equal by averaging its gradients."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from aotgrad.frontend.autograd.followers import installed
from aotgrad.frontend.capture.backward import CompiledBackward
from aotgrad.frontend.compile import CompiledFunction
from aotgrad.frontend.distributed import buckets
from aotgrad.frontend.distributed.collectives import ReduceOp, exchanged, reduced
from aotgrad.frontend.distributed.groups import ProcessGroup, chosen
from aotgrad.frontend.distributed.messages import all_gather_object
from aotgrad.frontend.errors import reject_options
from aotgrad.frontend.functions import creation
from aotgrad.frontend.modes import current, no_grad, require_python
from aotgrad.frontend.nn.module import Module
from aotgrad.frontend.rerun import stretch
from aotgrad.frontend.tensor import Tensor
from aotgrad.ir import ops
from aotgrad.ir.ops.collectives import BROADCAST
from aotgrad.runtime import dtypes

_NAME = "DistributedDataParallel"
_NOT_STATIC = ops.Fault(RuntimeError, f"{_NAME}: static_graph=True, but the set of unused parameters has changed")


class Exchange:
    """What happens after each backward that reaches the module's parameters."""

    def __init__(
        self,
        module: Module,
        group: ProcessGroup,
        capacity: float,
        has_buffers: bool,
        allows_unused: bool,
        is_static: bool,
    ) -> None:
        self.module, self.group, self.capacity = module, group, capacity
        self.has_buffers, self.allows_unused, self.is_static = has_buffers, allows_unused, is_static
        self.is_enabled = True
        self.used_elsewhere: dict[tuple[int, ...], tuple[bool, ...]] = {}
        """In a static graph: for the positions of the parameters without a gradient, which have one on any rank."""

    def leaves(self) -> Iterator[Tensor]:
        return self.module.parameters()

    def follow(self, steps: list[Any]) -> None:
        if self.is_enabled:
            is_native = any(type(step) is CompiledBackward or step._is_native for step in steps)
            (_natively[self] if is_native and current.recorder is None else Exchange.run)(self)

    def run(self) -> None:
        trained = {name: each for name, each in self.module.named_parameters() if each.requires_grad}
        absent = [name for name, each in trained.items() if each.grad is None]
        if absent and not self.allows_unused:
            raise RuntimeError(
                f"{_NAME}: backward gave no gradient to {', '.join(absent)}. "
                "Pass find_unused_parameters=True or static_graph=True if that is intended."
            )
        if any(each.grad is not None and each.grad.requires_grad for each in trained.values()):
            raise NotImplementedError(f"{_NAME}: backward with create_graph=True is not supported")
        with no_grad():
            parameters: list[Tensor] = list(trained.values())
            grads = [creation.zeros_like(each) if each.grad is None else each.grad for each in parameters]
            usage = [self._usage(parameters)] if self.allows_unused and parameters else []
            averaged = partial(reduced, _NAME, members=self.group, op=ReduceOp.AVG)
            buckets.exchange_in_place([*grads, *usage], self.capacity, averaged)
            self.broadcast(self.module.buffers() if self.has_buffers else ())
            if absent:
                self._adopt(parameters, grads, usage[0] > 0)

    def broadcast(self, tensors: Iterable[Tensor]) -> None:
        """Through `.data`, since a graph that is still alive may have saved them."""
        from_first = partial(exchanged, members=self.group, kind=BROADCAST)
        buckets.exchange_in_place([each.data for each in tensors], self.capacity, from_first)

    def _usage(self, parameters: list[Tensor]) -> Tensor:
        flags = [each.grad is not None for each in parameters]
        return creation.tensor(flags, dtype=dtypes.float32, device="cpu")

    def _adopt(self, parameters: list[Tensor], grads: list[Tensor], is_used: Tensor) -> None:
        """A parameter that only other ranks used gets a gradient. One that none used keeps None."""
        absent = tuple(position for position, each in enumerate(parameters) if each.grad is None)
        if absent in self.used_elsewhere:
            flags = self.used_elsewhere[absent]
            is_alike = is_used.eq(creation.tensor(flags, device="cpu"))
            ops.check(is_alike.long(), is_alike, fault=_NOT_STATIC)
        else:
            if current.recorder is not None and not self.is_static:
                problem = "has parameters without a gradient, and so must ask whether other ranks used them"
                raise current.recorder.refuse(problem, "Pass static_graph=True if they are the same in every step.")
            require_python("finds out which parameters no rank uses")
            with stretch.suspended():
                flags = tuple(is_used.tolist())
            self.used_elsewhere.update({absent: flags} if self.is_static else {})
        for position in absent:
            if flags[position]:
                parameters[position].grad = grads[position]


_natively: dict[Exchange, CompiledFunction] = {}
"""For a backward outside the compiled call. Each model has variants of its own."""


def _install(exchange: Exchange) -> None:
    """In place of that of an earlier wrapper of the same module."""
    for other in [each for each in _natively if each.module is exchange.module]:
        _remove(other)
    _natively[exchange] = CompiledFunction(Exchange.run, dynamic=False)
    installed.all += (exchange,)


def _remove(exchange: Exchange) -> None:
    installed.all = tuple(each for each in installed.all if each is not exchange)
    _natively.pop(exchange, None)


class DistributedDataParallel(Module):
    """Gives every rank the first one's weights. Each backward then averages the gradients, and copies its buffers."""

    __module__ = "aotgrad.nn.parallel"
    module: Module

    def __init__(
        self,
        module: Module,
        device_ids: None = None,
        output_device: None = None,
        dim: int = 0,
        broadcast_buffers: bool = True,
        init_sync: bool = True,
        process_group: ProcessGroup | None = None,
        bucket_cap_mb: float | None = None,
        find_unused_parameters: bool = False,
        *,
        static_graph: bool = False,
        **unsupported: object,
    ) -> None:
        super().__init__()
        given = {name: bool(value) for name, value in unsupported.items()}
        reject_options(
            _NAME, device_ids=bool(device_ids), output_device=output_device is not None, dim=dim != 0, **given
        )
        require_python(f"makes a {_NAME}")
        if not isinstance(module, Module):
            raise TypeError(f"{_NAME}: expected a Module, got {type(module).__name__}")
        if not any(each.requires_grad for each in module.parameters()):
            raise RuntimeError(f"{_NAME}: the module has no parameter that requires grad")
        self.module, self.process_group = module, chosen(_NAME, process_group)
        if self.process_group.rank() < 0:
            raise ValueError(f"{_NAME}: this rank is not in process_group")
        capacity = (25 if bucket_cap_mb is None else bucket_cap_mb) * 2**20
        allows_unused = find_unused_parameters or static_graph
        self._exchange = Exchange(module, self.process_group, capacity, broadcast_buffers, allows_unused, static_graph)
        if init_sync and self.process_group.size() > 1:
            shared = dict([*module.named_parameters(), *(module.named_buffers() if broadcast_buffers else ())])
            _require_same_tensors(shared, self.process_group)
            self._exchange.broadcast(shared.values())
        self._start()

    def _start(self) -> None:
        if self.process_group.size() > 1:
            _install(self._exchange)
            weakref.finalize(self, _remove, self._exchange)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._start()

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    @property
    def require_backward_grad_sync(self) -> bool:
        """Whether a backward averages the gradients; false within `no_sync`."""
        return self._exchange.is_enabled

    @require_backward_grad_sync.setter
    def require_backward_grad_sync(self, flag: bool) -> None:
        self._exchange.is_enabled = flag

    @contextmanager
    def no_sync(self) -> Iterator[None]:
        """A backward in this block only accumulates. The next one outside averages the totals."""
        before, self.require_backward_grad_sync = self.require_backward_grad_sync, False
        try:
            yield
        finally:
            self.require_backward_grad_sync = before


def _require_same_tensors(tensors: dict[str, Tensor], group: ProcessGroup) -> None:
    own = [f"{name} as {'trainable ' * each.requires_grad}{each._type}" for name, each in tensors.items()]
    all_gather_object(everyones := [own] * group.size(), own, group)
    for rank, theirs in enumerate(everyones):
        for expected, found in itertools.zip_longest(everyones[0], theirs, fillvalue="nothing more"):
            if expected != found:
                raise RuntimeError(f"{_NAME}: the models differ: rank 0 has {expected}, but rank {rank} has {found}")

"""`Function`: an op whose derivative the user writes."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from aotgrad.frontend import dispatch
from aotgrad.frontend.autograd import tangents
from aotgrad.frontend.autograd.callbacks import about_to_read, call_back
from aotgrad.frontend.autograd.saved import SavedTensor
from aotgrad.frontend.autograd.tape import Edges, Gradients, Node, edge_of
from aotgrad.frontend.autograd.variable import VariableInfo
from aotgrad.frontend.functions.creation import shape_from
from aotgrad.frontend.modes import current, process, using
from aotgrad.frontend.tensor import Tensor
from aotgrad.ir import ops


class FunctionCtx(Node):
    """The node of one call of a `Function`. It also takes any attributes that forward wants backward to have."""

    __slots__ = (
        "__dict__", "_dirty", "_for_jvp", "_input_infos", "_materializes", "_name", "_non_differentiable",
        "_output_infos", "_to_save", "needs_input_grad",
    )  # fmt: skip

    def __init__(self, definition: Any, args: Sequence[Any]) -> None:
        """`definition` has the `__name__`, `backward` and `jvp`."""
        self.needs_input_grad: tuple[Any, ...] = tuple(isinstance(each, Tensor) and each.requires_grad for each in args)
        records = current.modes.records
        super().__init__([edge_of(each) if records else None for each in args if isinstance(each, Tensor)])
        self._definition = definition
        self._name = definition.__name__
        self._input_infos = [VariableInfo(each if isinstance(each, Tensor) else None) for each in args]
        self._output_infos: list[VariableInfo] = []
        self._materializes = True
        self._to_save: tuple[Tensor | None, ...] = ()
        self._for_jvp: tuple[Tensor | None, ...] | None = None
        self._dirty: list[Tensor] = []
        self._non_differentiable: list[Tensor] = []

    def name(self) -> str:
        return f"{self._name}Backward"

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keeps tensors for `backward`, with version checks and saved-tensor hooks."""
        self._to_save = _tensors_or_none("save_for_backward", tensors)

    def save_for_forward(self, *tensors: Tensor | None) -> None:
        """Keeps tensors for `jvp`."""
        self._for_jvp = _tensors_or_none("save_for_forward", tensors)

    def mark_dirty(self, *tensors: Tensor) -> None:
        """Declare that forward modified these inputs in place. It must also return them."""
        self._dirty = [each._here() for each in tensors]

    def mark_non_differentiable(self, *tensors: Tensor) -> None:
        """These outputs will not require grad."""
        self._non_differentiable = [each._here() for each in tensors]

    def set_materialize_grads(self, value: bool) -> None:
        """If false, an output without a gradient reaches backward as None instead of as zeros."""
        self._materializes = bool(value)

    @property
    def saved_tensors(self) -> tuple[Tensor | None, ...]:
        """What was saved for the method that is running."""
        return tuple(self._unpacked()) if self._for_jvp is None else self._for_jvp

    def _backward(self, grads: Mapping[int, Tensor], wanted: Edges, release: bool) -> Gradients:
        given = [
            grads[output_nr] if output_nr in grads else info.zeros() if self._materializes else None
            for output_nr, info in enumerate(self._output_infos)
        ]
        about_to_read("backward", "vjp")
        returned = call_back("function", self._definition.backward, self, *given)
        results, count = returned if isinstance(returned, tuple) else (returned,), len(self._input_infos)
        if len(results) < count or any(each is not None for each in results[count:]):
            raise RuntimeError(f"{self._title()} returned {len(results)} gradients for {count} inputs")
        fitted = [self._fitted(position, results[position], info) for position, info in enumerate(self._input_infos)]
        return [each for each, info in zip(fitted, self._input_infos, strict=True) if not info.is_empty]

    def _fitted(self, position: int, grad: object, info: VariableInfo) -> Tensor | None:
        problem = f"{self._title()} returned an invalid gradient for input {position}"
        if grad is None:
            return None
        if info.is_empty:
            raise RuntimeError(f"{problem}, which is not a tensor and takes only None")
        if not isinstance(grad, Tensor):
            raise RuntimeError(f"{problem}: expected a tensor or None, got {type(grad).__name__}")
        if not info.requires_grad:
            return None
        shape, have = shape_from(self._name, [tuple(info.size)]), grad._type.shape
        fits = len(have) >= len(shape) and all(a in (1, b) for a, b in zip(shape[::-1], have[::-1], strict=False))
        if not fits or (grad.device is not info.device and (have or grad.is_meta)):
            raise RuntimeError(f"{problem}: expected shape {list(shape)} on {info.device}, got {grad._summary()}")
        fitted: Tensor = ops.sum_to(grad, shape).to(info.device, info.dtype)
        return fitted


def _tensors_or_none(op: str, values: Sequence[Any]) -> tuple[Tensor | None, ...]:
    for each in values:
        if each is not None and not isinstance(each, Tensor):
            raise TypeError(f"{op}: expected tensors or None, got {type(each).__name__}")
    return tuple(None if each is None else each._here() for each in values)


def record_call(definition: Any, forward: Callable[[FunctionCtx], Any], args: Sequence[Any]) -> Any:
    """Run `forward`, and make its results the outputs of one node whose derivatives are `definition`'s."""
    ctx = FunctionCtx(definition, args)
    inputs = [each._here() for each in args if isinstance(each, Tensor)]
    is_dual = process.dual_level is not None and current.modes.forward_grad
    given_tangents = [tangents.tangent_of(each) if is_dual and isinstance(each, Tensor) else None for each in args]
    with using(grad=False, forward_grad=False):
        returned = forward(ctx)
    originals = list(returned) if isinstance(returned, tuple) else [returned]
    ctx._output_types = [each._type if isinstance(each, Tensor) else None for each in originals]
    ctx._output_infos = [VariableInfo(each if isinstance(each, Tensor) else None) for each in originals]
    raw = [each._here() if isinstance(each, Tensor) else None for each in originals]
    for each in ctx._dirty:
        if not _among(each, inputs) or not _among(each, raw):
            raise RuntimeError(f"{ctx._name}: a tensor that is marked dirty must be both an input and an output")
        if each._counter is not None:  # again, since views have by now caught up with the old history
            each._counter.value += 1

    outputs = [None if each is None else _as_output(ctx, each, nr, inputs) for nr, each in enumerate(raw)]
    if any(each is not None for each in given_tangents):
        _push_forward(ctx, given_tangents, outputs)
    if any(ctx._edges):
        ctx._saved = [None if each is None else _saved(ctx, each) for each in ctx._to_save]
    ctx._to_save, ctx._for_jvp, ctx._dirty, ctx._non_differentiable = (), None, [], []
    results = [old if new is same else new for old, same, new in zip(originals, raw, outputs, strict=True)]
    return tuple(results) if isinstance(returned, tuple) else results[0]


def _among(tensor: Tensor, others: Sequence[Tensor | None]) -> bool:
    return any(tensor is each for each in others)


def _as_output(ctx: FunctionCtx, tensor: Tensor, output_nr: int, inputs: Sequence[Tensor]) -> Tensor:
    is_dirty = _among(tensor, ctx._dirty)
    is_differentiable = any(ctx._edges) and tensor.is_floating_point() and not _among(tensor, ctx._non_differentiable)
    has_older_history = (
        tensor._requires_grad and not tensor._view and (not tensor._node or tensor._node._created < ctx._created)
    )
    if not is_dirty and (_among(tensor, inputs) or has_older_history):  # which ours must not overwrite
        if tensor._requires_grad and not is_differentiable:
            return tensor.detach()
        with using(grad=False, forward_grad=False):
            tensor = ops.reshape(tensor, shape=tensor._type.shape)
    if not is_differentiable:
        if not is_dirty or not any(ctx._edges):
            return tensor if is_dirty or not tensor._requires_grad else tensor.detach()
        return tensor if tensor._view else tensor.detach_()
    if not is_dirty:
        if tensor._view is not None and tensor._counter is not None:
            tensor._view.restriction, tensor._view.version = "was returned by a custom Function", tensor._counter.value
        return ctx._standing_for(tensor, output_nr)
    dispatch.require_writable(ctx._name, tensor, True)
    history = dispatch.history_after_write(tensor, ctx._standing_for(tensor.detach(), output_nr))
    tensor._root()._adopt_history(history)
    return tensor


def _saved(ctx: FunctionCtx, tensor: Tensor) -> SavedTensor:
    if tensor._rebased()._node is ctx:
        return SavedTensor(tensor, output_nr=tensor._output_nr)
    return SavedTensor(tensor, edge_of(tensor))


def _push_forward(ctx: FunctionCtx, given: Sequence[Tensor | None], outputs: Sequence[Tensor | None]) -> None:
    pairs = zip(given, ctx._input_infos, strict=True)
    arguments = [info.zeros() if tangent is None and ctx._materializes else tangent for tangent, info in pairs]
    ctx._for_jvp = ctx._for_jvp or ()
    with using(forward_grad=False):
        returned = call_back("function", ctx._definition.jvp, ctx, *arguments)
        results = returned if isinstance(returned, tuple) else (returned,)
        if len(results) != len(outputs):
            raise RuntimeError(f"{ctx._name}.jvp returned {len(results)} tangents for {len(outputs)} outputs")
        for output, tangent in zip(outputs, results, strict=True):
            if output is None or tangent is None or not output.is_floating_point():
                continue
            if not isinstance(tangent, Tensor) or tangent._type.shape != output._type.shape:
                raise RuntimeError(f"{ctx._name}.jvp returned no fitting tangent for a {output._type} output")
            tangent, old = tangent.to(output.dtype)._here(), tangents.tangent_of(output)
            if _among(output, ctx._non_differentiable) or old is tangent:
                continue
            if old is not None:
                old.copy_(tangent)
            else:
                tangents.attach(output, tangent if output._view else tangents.own_tangent(output, tangent))


class Function:
    """Subclass it with static `forward` and `backward`, and for forward mode `jvp`, and call `apply`.

    `forward` takes a `ctx` first, unless `setup_context(ctx, inputs, output)` is defined.
    """

    @staticmethod
    def forward(*args: Any, **kwargs: Any) -> Any:
        """Override it: the outputs. It takes `ctx` first, unless there is a `setup_context`."""
        raise NotImplementedError("a custom Function must define forward")

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        """Override it to fill `ctx` apart from `forward`."""
        raise NotImplementedError("this Function fills in its ctx in forward")

    @classmethod
    def backward(cls, ctx: Any, *grad_outputs: Any) -> Any:
        """Override it: from a gradient for each output, one for each input."""
        return cls.vjp(ctx, *grad_outputs)

    @classmethod
    def vjp(cls, ctx: Any, *grad_outputs: Any) -> Any:
        """Another name for `backward`. Override one of them."""
        raise NotImplementedError(f"{cls.__name__} must define backward to be used in reverse mode")

    @classmethod
    def jvp(cls, ctx: Any, *grad_inputs: Any) -> Any:
        """Override it for forward mode: from a tangent for each input, one for each output."""
        raise NotImplementedError(f"{cls.__name__} must define jvp to be used in forward mode")

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        """Runs `forward` as one node of the history."""
        about_to_read("forward", "setup_context", "jvp")
        takes_ctx = cls.setup_context is Function.setup_context
        if kwargs or not takes_ctx:
            bound = inspect.signature(cls.forward).bind(*[None] * takes_ctx, *args, **kwargs)
            bound.apply_defaults()
            if bound.kwargs:
                raise TypeError(f"{cls.__name__}.apply: forward cannot have keyword-only arguments")
            args = bound.args[takes_ctx:]

        def forward(ctx: FunctionCtx) -> Any:
            if takes_ctx:
                return call_back("function", cls.forward, ctx, *args)
            output = call_back("function", cls.forward, *args)
            call_back("function", cls.setup_context, ctx, args, output)
            return output

        return record_call(cls, forward, args)


class _NotDifferentiable(Function):
    @staticmethod
    def forward(ctx: Any, result: Tensor, *sources: Any) -> Any:
        return result.detach()

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Any) -> Any:
        raise RuntimeError("a backward that is marked once_differentiable cannot be differentiated again")


def once_differentiable(backward: Callable[..., Any]) -> Callable[..., Any]:
    """Mark a `backward` that records no graph, so that differentiating it raises instead of giving zeros."""

    @functools.wraps(backward)
    def without_graph(ctx: Any, *grads: Any) -> Any:
        with using(grad=False):
            returned = backward(ctx, *grads)
        if not current.modes.grad:
            return returned
        results = returned if isinstance(returned, tuple) else (returned,)
        sources = (*grads, *ctx.saved_tensors)
        return tuple(None if each is None else _NotDifferentiable.apply(each, *sources) for each in results)

    return without_graph

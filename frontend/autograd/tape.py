"""The nodes that ops leave behind for backward."""

from __future__ import annotations

import weakref
from collections.abc import Mapping, Sequence

from aotgrad.frontend.autograd import anomaly
from aotgrad.frontend.autograd.callbacks import call_back
from aotgrad.frontend.autograd.hooks import GradientHooks, Hook, NodeHooks, RemovableHandle, run_node_hooks
from aotgrad.frontend.autograd.saved import SavedTensor
from aotgrad.frontend.errors import users_line, users_stack
from aotgrad.frontend.modes import current, process, require_python, using
from aotgrad.frontend.tensor import Tensor
from aotgrad.ir import autodiff, ops
from aotgrad.ir.op import Attrs, Op
from aotgrad.ir.origin import Origin
from aotgrad.ir.types import TensorType
from aotgrad.runtime.locks import UPDATING
from aotgrad.runtime.versions import UnsharedCounter, VersionCounter

Edge = autodiff.Edge[Tensor]
Edges = Sequence[Edge | None]
Gradients = Sequence[Tensor | None]
Answers = Sequence[Tensor | autodiff.Unreached | None]


def _forward_line() -> Origin | None:
    return users_stack() if current.recorder is not None and current.recorder.is_inspected else users_line()


class Node(autodiff.Step[Tensor]):
    """A tensor's `grad_fn`."""

    __slots__ = ("_frees_saved", "_hooks", "_is_native", "_origin", "_output_types", "_saved", "_scope")
    _is_unguardable = True

    def __init__(self, edges: Edges, output_types: Sequence[TensorType | None] = (None,)) -> None:
        super().__init__(edges)
        self._output_types = output_types
        self._hooks: NodeHooks | None = None
        self._saved: Sequence[SavedTensor | None] | None = ()
        """None once freed. A node that saved nothing can run any number of times."""
        self._frees_saved = True
        self._is_native = current.stretch is not None
        """Whether it comes from a compiled function, so that its backward has to be native too."""
        self._scope = current.recorder and current.recorder.scope
        """Tells the nodes of a traced body from those around it."""
        self._origin = _forward_line() if current.recorder is not None or process.detects_anomalies else None

    def name(self) -> str:
        """Such as "MulBackward0"."""
        return type(self).__name__

    @property
    def next_functions(self) -> tuple[tuple[autodiff.Step[Tensor] | None, int], ...]:
        """For each input, the node that its gradient goes to, and which output of that node it is."""
        require_python("walks the autograd graph")
        return tuple(edge or (None, 0) for edge in self._edges)

    def register_prehook(self, hook: Hook) -> RemovableHandle:
        """`hook(grad_outputs)` runs before the node, and may return a tuple to replace them."""
        return self._node_hooks().before.add(hook)

    def register_hook(self, hook: Hook) -> RemovableHandle:
        """`hook(grad_inputs, grad_outputs)` runs after the node, and may return new `grad_inputs`."""
        return self._node_hooks().after.add(hook)

    def __repr__(self) -> str:
        return f"<{self._title()}>"

    def _title(self) -> str:
        """`name()`, which a custom function may have hidden under an attribute of its `ctx`."""
        return type(self).name(self)

    def _hides_state(self) -> bool:
        """Whether its backward uses hooks, custom functions or tangents that are not among its own attributes."""
        return False

    def _node_hooks(self) -> NodeHooks:
        if self._hooks is None:
            self._hooks = NodeHooks()
        return self._hooks

    def _hooks_of(self, output_nr: int) -> GradientHooks:
        return self._node_hooks().outputs.setdefault(output_nr, GradientHooks())

    def _retains(self, tensor: Tensor) -> bool:
        hooks = self._hooks.outputs.get(tensor._output_nr) if self._hooks else None
        return hooks is not None and hooks.retainer is not None and hooks.retainer() is tensor

    def _stop_retaining(self, tensor: Tensor) -> bool:
        was_retained = self._retains(tensor)
        if was_retained:
            self._hooks_of(tensor._output_nr).retainer = None
        return was_retained

    def _is_behind(self, tensor: Tensor, output_nr: int) -> bool:
        return tensor._node is self and tensor._output_nr == output_nr

    def _standing_for(self, value: Tensor, output_nr: int) -> Tensor:
        """Give `value`, which has no history, that of this node's output."""
        value._requires_grad, value._node, value._output_nr = True, self, output_nr
        return value

    def _unpacked(self) -> list[Tensor | None]:
        if self._saved is None:
            raise RuntimeError(
                "Trying to backward through the graph a second time, after its saved tensors were freed. "
                "Pass retain_graph=True to the first backward."
            )
        return [None if each is None else each.unpack(self) for each in self._saved]

    def _receive(self, grads: dict[int, Tensor]) -> None:
        if self._hooks is not None:
            for output_nr in sorted(grads.keys() & self._hooks.outputs.keys()):
                grads[output_nr] = self._hooks.outputs[output_nr].apply(grads[output_nr])

    def _name_origin(self) -> None:
        if current.recorder is not None:
            current.recorder.differentiating = self._origin

    def _free_saved(self) -> None:
        if self._saved and self._frees_saved:
            self._saved = None

    def _run(self, grads: dict[int, Tensor], wanted: Edges, release: bool) -> Answers:
        self._name_origin()
        hooks = self._hooks
        if hooks is not None:
            given = run_node_hooks(hooks.before, [grads.get(output_nr) for output_nr in range(len(self._output_types))])
            grads = {output_nr: grad for output_nr, grad in enumerate(given) if grad is not None}
        if process.detects_anomalies:
            results = anomaly.watched(self, lambda: self._backward(grads, wanted, release))
        else:
            results = self._backward(grads, wanted, release)
        if release:
            self._free_saved()
        if hooks is None:
            return results
        replaced = run_node_hooks(hooks.after, [x if isinstance(x, Tensor) else None for x in results], given)
        return [old if old is autodiff.UNREACHED else new for old, new in zip(results, replaced, strict=True)]

    def _backward(self, grads: Mapping[int, Tensor], wanted: Edges, release: bool) -> Answers:
        """`grads` lacks the outputs that got no gradient."""
        raise NotImplementedError


class AccumulateGrad(Node):
    """Where gradients arrive at a leaf."""

    __slots__ = ("variable",)

    def __init__(self, variable: Tensor) -> None:
        super().__init__(())
        self.variable = variable

    def _node_hooks(self) -> NodeHooks:
        hooks_of_leaf(self.variable)  # so that one look at a leaf tells capture whether it has hooks
        return super()._node_hooks()

    def _is_behind(self, tensor: Tensor, output_nr: int) -> bool:
        return tensor is self.variable and tensor._requires_grad and tensor._node is None

    def _standing_for(self, value: Tensor, output_nr: int) -> Tensor:
        value._requires_grad, value._accumulator = True, weakref.ref(self)
        vars(value)["_keeps_alive"] = self
        return value

    def _receive(self, grads: dict[int, Tensor]) -> None:
        hooks = self.variable._hooks
        if hooks is not None and grads and self.variable._requires_grad:
            grads[0] = hooks.apply(grads[0])

    def _backward(self, grads: Mapping[int, Tensor], wanted: Edges, release: bool) -> Gradients:
        leaf = self.variable
        if not grads or not leaf._requires_grad:
            return ()
        if leaf._node is not None:
            raise RuntimeError("a leaf has been moved into the graph since it was used")
        grad = grads[0] if grads[0].dtype is leaf.dtype else ops.cast(grads[0], dtype=leaf.dtype)
        if not leaf._is_like(grad):
            raise RuntimeError(f"a leaf is now {leaf._summary()}, but its gradient is {grad._summary()}")
        if current.recorder is not None:
            current.recorder.accumulating_into(leaf)
        with UPDATING:
            existing = leaf._grad_here()
            if existing is None:
                leaf.grad = laid_out_like(leaf, grad)
            elif current.modes.grad:
                leaf.grad = ops.add(existing, grad)
            else:
                existing.add_(grad)
        for hook in leaf._hooks.after_accumulation.snapshot() if leaf._hooks else ():
            if (
                call_back("hook", hook, current.recorder.as_the_user_has(leaf) if current.recorder else leaf)
                is not None
            ):
                raise RuntimeError("a post-accumulate hook must return None")
        return ()


def hooks_of_leaf(leaf: Tensor) -> GradientHooks:
    if leaf._hooks is None:
        leaf._hooks = GradientHooks()
    return leaf._hooks


def laid_out_like(tensor: Tensor, grad: Tensor) -> Tensor:
    """A copy, since the walk may hand one tensor to several edges. Compiled code does not pay for it."""
    if type(grad._counter) is UnsharedCounter and grad._strides == tensor._strides:
        grad._counter = VersionCounter()
        return grad
    return Tensor._dispatch(ops.copy, (grad,), {}, tensor._dense_strides())


def edge_of(tensor: Tensor) -> Edge | None:
    """Where a gradient for this tensor goes, if it needs one."""
    here = tensor._with_valid_history()
    if not here._requires_grad:
        return None
    if here._node is not None:
        return here._node, here._output_nr
    if here._view is not None and here._view.is_severed:
        return DeadEnd(()), 0
    while (known := here._accumulator) is None or (accumulator := known()) is None:
        accumulator = AccumulateGrad(here)
        reference = weakref.ref(accumulator)
        if here._accumulator is known:  # or another thread was quicker
            here._accumulator = reference
            break
    return accumulator, 0


class DeadEnd(Node):
    """Takes a gradient that nobody can ask for. A full backward still runs what leads here."""

    __slots__ = ()

    def _backward(self, grads: Mapping[int, Tensor], wanted: Edges, release: bool) -> Gradients:
        return ()


class OpNode(Node):
    """One application of a primitive. It saves only what the needed derivatives read."""

    __slots__ = ("_attrs", "_op", "_saved_names", "_types")

    def __init__(self, op: Op, operands: Sequence[Tensor], attrs: Attrs, edges: Edges, out: Tensor) -> None:
        super().__init__(edges, (out._type,))
        self._op = op
        self._attrs = attrs
        self._types = [each._type for each in operands]
        reads = {name for rule, edge in zip(op.rules, edges, strict=True) if rule and edge for name in rule.reads}
        saved = {n: SavedTensor(x, edge) for n, x, edge in zip(op.operands, operands, edges, strict=True) if n in reads}
        if "out" in reads:
            self._standing_for(out, 0)  # as a pack hook should see it
            saved["out"] = SavedTensor(out, output_nr=0)
        self._saved_names, self._saved = tuple(saved), tuple(saved.values())

    def name(self) -> str:
        return f"{self._op.name.title().replace('_', '')}Backward0"

    def _backward(self, grads: Mapping[int, Tensor], wanted: Edges, release: bool) -> Gradients:
        saved = {name: each for name, each in zip(self._saved_names, self._unpacked(), strict=True) if each is not None}
        return [
            autodiff.pull_back(self._op, position, grads[0], self._types, self._attrs, saved)
            if edge and grads
            else None
            for position, edge in enumerate(wanted)
        ]

    def _allow_one_pass(self) -> None:
        """As in PyTorch, backward frees a write to a view although it saved nothing."""
        if not self._saved:
            self._saved_names, self._saved = ("",), (None,)

    def _saved_result(self) -> SavedTensor | None:
        return self._saved[-1] if self._saved and self._saved_names[-1] == "out" else None

    def _result_moved_to(self, tensor: Tensor) -> None:
        """An in-place op's result lives in its target, so later writes to that invalidate it."""
        saved = self._saved_result()
        if saved is not None and saved.hooks is None and tensor._counter is not None:
            saved.tensor, saved.counter, saved.version = tensor.detach(), tensor._counter, tensor._counter.value


class Siblings(Node):
    """Makes several views the outputs of one node. Each gradient passes straight through."""

    __slots__ = ("_op",)

    def __init__(self, op: str, views: Sequence[Tensor]) -> None:
        super().__init__([edge_of(each) for each in views], [each._type for each in views])
        self._op = op
        for output_nr, each in enumerate(views):
            self._standing_for(each, output_nr)

    def name(self) -> str:
        return f"{self._op.title()}Backward0"

    def _backward(self, grads: Mapping[int, Tensor], wanted: Edges, release: bool) -> Gradients:
        return [grads.get(output_nr) for output_nr in range(len(self._output_types))]


class Moved(Node):
    """A copy to another device. Its gradient goes back, which raises if that device holds no data."""

    __slots__ = ("_source_device",)

    def __init__(self, source: Tensor) -> None:
        super().__init__([edge_of(source)], (source._type,))
        self._source_device = source.device

    def _backward(self, grads: Mapping[int, Tensor], wanted: Edges, release: bool) -> Gradients:
        return [grads[0].to(self._source_device) if grads else None]


class AsStridedBackward(Node):
    """The history of a rebased view, as one node."""

    __slots__ = ("_base_type", "_steps")

    def __init__(self, view: Tensor, base: Tensor, steps: Sequence[ops.ViewStep]) -> None:
        super().__init__([edge_of(base)], (view._type,))
        self._base_type, self._steps = base._type, steps

    def name(self) -> str:
        return "AsStridedBackward0"

    def _backward(self, grads: Mapping[int, Tensor], wanted: Edges, release: bool) -> Gradients:
        types = ops.types_through(self._base_type, self._steps[:-1])
        grad = grads.get(0)
        for (op, attrs), source in zip(reversed(self._steps), reversed(types), strict=True):
            grad = None if grad is None else autodiff.pull_back(op, 0, grad, [source], attrs, {})
        return [grad]


def history_from_base(view: Tensor) -> Tensor:
    """A tensor like `view`, whose history leads straight to what its base is now."""
    how = view._view
    assert how is not None
    result = view.detach()
    with using(grad=True, inference=False, forward_grad=False):
        if how.replays:
            result._adopt_history(ops.view_through(how.base, how.steps))
        elif how.base._requires_grad:
            AsStridedBackward(view, how.base, how.steps)._standing_for(result, 0)
    return result


Tensor._history_from_base = history_from_base

"""`backward` and `grad`: check the request, run the reverse walk, and deliver its results."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import partial

from aotgrad.frontend.autograd import followers
from aotgrad.frontend.autograd.tape import Edge, Node, edge_of, laid_out_like
from aotgrad.frontend.autograd.walk import TapeWalk
from aotgrad.frontend.modes import current, using, with_flags
from aotgrad.frontend.rerun.stretch import natively
from aotgrad.frontend.tensor import Tensor
from aotgrad.ir.autodiff import Step
from aotgrad.ir.op import constant
from aotgrad.runtime.cuda.gpu import join_streams
from aotgrad.runtime.versions import UnsharedCounter

Tensors = Tensor | Sequence[Tensor]
Gradients = Tensor | Sequence[Tensor | None] | None


def backward(
    tensors: Tensors,
    grad_tensors: Gradients = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    inputs: Tensors | None = None,
) -> None:
    """Add the gradient of `tensors` to the `.grad` of every leaf, or only of `inputs`."""
    seeds, sinks = _seeds("backward", tensors, grad_tensors), None
    if inputs is not None:
        receivers = _listed("backward", "inputs", inputs)
        sinks = {_edge("backward", "inputs", each)[0] for each in receivers}
        for each in receivers:
            each.retain_grad()
    if followers.any_installed():
        walk = partial(_walk, seeds, (), sinks, retain_graph, create_graph)
        followers.run_and_follow(walk, (edge for edge, _ in seeds), sinks)
    else:
        _walk(seeds, (), sinks, retain_graph, create_graph)


def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Gradients = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
) -> tuple[Tensor | None, ...]:
    """Return the gradient of `outputs` for each of `inputs`, leaving the `.grad` of leaves alone."""
    if not only_inputs:
        raise NotImplementedError("grad: only_inputs is not supported")
    if is_grads_batched:
        from aotgrad.frontend.vmap import vmap  # which is built on this module

        options = retain_graph, create_graph, True, allow_unused, False, materialize_grads
        with using(grad=bool(create_graph)):
            return tuple(vmap(lambda given: grad(outputs, inputs, given, *options))(grad_outputs))
    if materialize_grads and allow_unused is False:
        raise ValueError("grad: materialize_grads=True needs allow_unused to be True or unset")
    seeds = _seeds("grad", outputs, grad_outputs)
    wanted = _listed("grad", "inputs", inputs)
    edges = [_edge("grad", "inputs", each) for each in wanted]
    found = _walk(seeds, set(edges), (), retain_graph, create_graph)
    results: list[Tensor | None] = []
    for position, (tensor, edge) in enumerate(zip(wanted, edges, strict=True)):
        result = found.get(edge)
        if result is not None and (current.recorder is not None or type(result._counter) is UnsharedCounter):
            with using(grad=create_graph):  # a view would cost each replay a second tensor
                results.append(laid_out_like(tensor, result))
        elif result is not None:
            results.append(result)
        elif materialize_grads:
            results.append(constant(tensor, 0, tensor._type.shape).requires_grad_(bool(create_graph)))
        elif allow_unused:
            results.append(None)
        else:
            raise RuntimeError(
                f"grad: the outputs do not depend on input {position}; pass allow_unused=True if that is intended"
            )
    return tuple(results)


def _walk(
    seeds: Sequence[tuple[Edge, Tensor]],
    targets: Collection[Edge],
    sinks: Collection[Step[Tensor]] | None,
    retain_graph: bool | None,
    create_graph: bool,
) -> dict[Edge, Tensor | None]:
    walk, release = TapeWalk(seeds, targets, sinks), not (create_graph if retain_graph is None else retain_graph)
    modes = current.modes
    try:  # not `with`, whose `__exit__` a Ctrl-C can skip
        current.modes = with_flags(modes, grad=bool(create_graph))
        if current.recorder is not None:
            with current.recorder.deriving([edge for edge, _ in seeds], targets, sinks):
                return walk.gradients(release)
        join_streams()  # forward may have run on any of them
        if any(isinstance(step, Node) and step._is_native for step in walk.running):
            return natively(partial(walk.gradients, release))
        return walk.gradients(release)
    finally:
        current.modes = modes


def _listed(op: str, name: str, tensors: Tensors) -> list[Tensor]:
    items = [tensors] if isinstance(tensors, Tensor) else list(tensors)
    if not items:
        raise RuntimeError(f"{op}: {name} cannot be empty")
    for each in items:
        if not isinstance(each, Tensor):
            raise TypeError(f"{op}: {name} must be tensors, got {type(each).__name__}")
    return items


def _edge(op: str, name: str, tensor: Tensor) -> Edge:
    edge = edge_of(tensor)
    if edge is None:
        raise RuntimeError(f"{op}: one of the {name}, a {tensor._type} tensor, does not require grad")
    return edge


def _seeds(op: str, outputs: Tensors, gradients: Gradients) -> list[tuple[Edge, Tensor]]:
    tensors = _listed(op, "outputs", outputs)
    given = (
        [None] * len(tensors)
        if gradients is None
        else [gradients]
        if isinstance(gradients, Tensor)
        else list(gradients)
    )
    if len(given) != len(tensors):
        raise RuntimeError(f"{op}: got {len(tensors)} outputs and {len(given)} gradients")
    seeds = []
    for tensor, gradient in zip(tensors, given, strict=True):
        edge = _edge(op, "outputs", tensor)
        if gradient is None:
            if tensor._type.numel != 1:
                raise RuntimeError(
                    f"{op}: a gradient can be left out only for a one-element output, got {tensor._type}"
                )
            gradient = constant(tensor, 1, tensor._type.shape)
        elif not isinstance(gradient, Tensor):
            raise TypeError(f"{op}: gradients must be tensors or None, got {type(gradient).__name__}")
        elif gradient._type.shape != tensor._type.shape:
            raise RuntimeError(f"{op}: the gradient for a {tensor._type} output has type {gradient._type}")
        elif gradient.device is not tensor.device and (gradient.is_cuda or tensor.is_cuda):
            if gradient._type.shape:
                raise RuntimeError(f"{op}: the gradient for {tensor._summary()} is {gradient._summary()}")
            gradient = gradient.to(tensor.device)
        seeds.append((edge, gradient.to(tensor.dtype)))
    return seeds

"""Derivatives as functions of functions. Each is a few calls of autograd and `vmap`, so they all compose."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from aotgrad.frontend import trees
from aotgrad.frontend.autograd import engine, tangents
from aotgrad.frontend.autograd.tape import AccumulateGrad, Node, edge_of
from aotgrad.frontend.functions.creation import arange, zeros_like
from aotgrad.frontend.functions.rearranging import movedim
from aotgrad.frontend.modes import current, process, using
from aotgrad.frontend.tensor import Tensor
from aotgrad.frontend.vmap import vmap
from aotgrad.ir import ops

Function = Callable[..., Any]
Argnums = int | tuple[int, ...]

_MADE_AT = "_made_by_transform_at"
"""On a leaf that a transform made for itself."""


def _tensors(op: str, what: str, tree: Any, *, floats: bool = False) -> tuple[list[Tensor], trees.Structure]:
    leaves, structure = trees.flatten(tree)
    for each in leaves or [None]:
        if not isinstance(each, Tensor) or (floats and not each.is_floating_point()):
            found = each._type if isinstance(each, Tensor) else type(each).__name__
            raise RuntimeError(f"{op}: {what} must be {'floating point ' * floats}tensors, got {found}")
    return leaves, structure


def _matching(op: str, what: str, tree: Any, models: Sequence[Tensor], structure: trees.Structure) -> list[Tensor]:
    try:
        leaves = structure.leaves_of(tree)
    except ValueError as error:
        raise RuntimeError(f"{op}: the {what} do not fit: {error}") from None
    for leaf, model in zip(_tensors(op, f"the {what}", leaves)[0], models, strict=True):
        if leaf.shape != model.shape:
            raise RuntimeError(f"{op}: the {what} do not fit: expected {model._type}, got {leaf._type}")
    return leaves


def _split_aux(op: str, returned: Any, has_aux: bool) -> tuple[Any, tuple[Any, ...]]:
    """The output, and a tuple with the auxiliary result if there is one."""
    if not has_aux:
        return returned, ()
    if not isinstance(returned, tuple) or len(returned) != 2:
        raise RuntimeError(f"{op}: with has_aux=True the function must return a pair (output, aux)")
    return returned[0], returned[1:]


def _chosen(op: str, func: Function, argnums: Argnums, args: Sequence[Any], /, **kwargs: Any) -> tuple[Function, Any]:
    """`func` as a function of one tree, and that tree: the argument, or tuple of them, that `argnums` names."""
    listed = argnums if isinstance(argnums, tuple) else (argnums,)
    if not listed or not all(isinstance(each, int) and -len(args) <= each < len(args) for each in listed):
        raise RuntimeError(f"{op}: argnums={argnums!r} does not name some of the {len(args)} positional arguments")
    positions = [each % len(args) for each in listed]
    if len(set(positions)) < len(positions):
        raise RuntimeError(f"{op}: argnums={argnums} names an argument twice")

    def of_chosen(tree: Any) -> Any:
        given = dict(zip(positions, tree if isinstance(argnums, tuple) else (tree,), strict=True))
        return func(*(given.get(position, each) for position, each in enumerate(args)), **kwargs)

    return of_chosen, tuple(args[each] for each in positions) if isinstance(argnums, tuple) else args[argnums]


def _without_history(value: Any) -> Any:
    if not isinstance(value, Tensor) or not value.requires_grad:
        return value
    detached = value.detach()
    tangents.attach(detached, _without_history(tangents.tangent_of(value)))
    return detached


def _variable(x: Tensor, keeps_history: bool) -> Tensor:
    """A tensor like `x` that gradients can be taken for, apart from any other use of `x`."""
    if keeps_history and x.requires_grad:
        return ops.reshape(x, shape=x._type.shape)
    variable = _normal(x).detach().requires_grad_()
    vars(variable)[_MADE_AT] = _now()
    tangents.attach(variable, tangents.tangent_of(x))
    return variable


def _now() -> float:
    """By the clock that orders the tape."""
    return Node((), ())._created


def _has_other_sources(results: Sequence[Any], start: float) -> bool:
    """Whether a gradient of these could be asked for, other than by a transform that began at `start` or later."""
    waiting = [edge[0] for each in results if isinstance(each, Tensor) and (edge := edge_of(each))]
    seen = set(waiting)
    while waiting:
        step = waiting.pop()
        if isinstance(step, AccumulateGrad):
            if vars(step.variable).get(_MADE_AT, -1) < start:
                return True
        elif step._created < start or not step._edges:  # older history can be long, and has no leaf of ours
            return True
        fresh = {edge[0] for edge in step._edges if edge} - seen
        seen |= fresh
        waiting += fresh
    return False


def _normal(x: Tensor) -> Tensor:
    return ops.copy(x) if x.is_inference() else x


def _outside_inference() -> using:
    return using(grad=current.modes.records, inference=False)


class _Linearized:
    """One call of a function of a tree, ready for reverse mode whatever the caller's modes are."""

    def __init__(self, op: str, func: Function, primals: Any, has_aux: bool, start: float | None = None) -> None:
        self._op, self.start, records = op, _now() if start is None else start, current.modes.records
        leaves, self._input_structure = _tensors(op, "the inputs", primals, floats=True)
        with using(grad=True, inference=False):
            self._inputs = [_variable(each, records) for each in leaves]
            output, aux = _split_aux(op, func(self._input_structure.filled(self._inputs)), has_aux)
        self.outputs, self.structure = _tensors(op, "the outputs", output, floats=True)
        self._shows_history = records and _has_other_sources([*self.outputs, *trees.flatten(aux)[0]], self.start)
        self.output = output if self._shows_history else trees.mapped(_without_history, output)
        self.aux: tuple[Any, ...] = aux if self._shows_history else trees.mapped(_without_history, aux)

    def pull_back(self, cotangents: Any, retain_graph: bool = True, create_graph: bool | None = None) -> Any:
        given = _matching(self._op, "cotangents", cotangents, self.outputs, self.structure)
        if create_graph is None:
            create_graph = current.modes.records and (self._shows_history or any(x.requires_grad for x in given))
        found: Sequence[Tensor | None] = [None] * len(self._inputs)
        with _outside_inference():
            pairs = [(y, _normal(g)) for y, g in zip(self.outputs, given, strict=True) if y.requires_grad]
            if pairs:
                outputs, grads = zip(*pairs, strict=True)
                found = engine.grad(outputs, self._inputs, grads, retain_graph, create_graph, allow_unused=True)
            return self._input_structure.filled(
                zeros_like(x) if g is None else g for x, g in zip(self._inputs, found, strict=True)
            )


def vjp(func: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """Return `func(*primals)`, and the function from its cotangents to a tuple of those of `primals`."""
    linearized = _Linearized("vjp", lambda args: func(*args), primals, has_aux)
    return linearized.output, linearized.pull_back, *linearized.aux


def grad_and_value(func: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """A function that returns the gradient of `func` for the arguments `argnums`, and then what `func` returns."""

    @functools.wraps(func, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        linearized = _Linearized("grad", *_chosen("grad", func, argnums, args, **kwargs), has_aux)
        value = linearized.output
        if not isinstance(value, Tensor) or value.ndim:
            found = value._type if isinstance(value, Tensor) else type(value).__name__
            raise RuntimeError(f"grad: the function must return a tensor without dimensions, got {found}; try jacrev")
        return linearized.pull_back(value.new_ones(())), (value, *linearized.aux) if has_aux else value

    return differentiated


def grad(func: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """A function that returns the gradient of `func` for the arguments `argnums`, and with `has_aux` that too."""
    both = grad_and_value(func, argnums, has_aux)

    @functools.wraps(func, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        gradient, returned = both(*args, **kwargs)
        return (gradient, returned[1]) if has_aux else gradient

    return differentiated


def jvp(func: Function, primals: Any, tangents: Any, *, strict: bool = False, has_aux: bool = False) -> tuple[Any, ...]:
    """Return `func(*primals)`, and its derivative in the direction of `tangents`."""
    push = _pushed_forward if process.dual_level is None else _transposed_twice  # there is one level of tangents
    return _jvp(push, func, primals, tangents, strict, has_aux)


def jvp_by_reverse_mode(func: Function, primals: Any, tangents: Any) -> tuple[Any, ...]:
    """For a `func` that takes gradients of its arguments itself, or whose custom functions have no `jvp`."""
    return _jvp(_transposed_twice, func, primals, tangents, False, False)


def _jvp(push: Function, func: Function, primals: Any, tangents: Any, strict: bool, has_aux: bool) -> tuple[Any, ...]:
    if not isinstance(primals, tuple):
        raise RuntimeError(f"jvp: primals must be a tuple, got {type(primals).__name__}")
    inputs, structure = _tensors("jvp", "the primals", primals, floats=True)
    directions = _matching("jvp", "tangents", tangents, inputs, structure)
    output, found, aux = push(lambda leaves: func(*structure.filled(leaves)), inputs, directions, has_aux)
    if strict and any(each is None for each in found):
        raise RuntimeError("jvp: with strict=True every output must depend on the inputs")
    outputs, structure = trees.flatten(output)
    return (
        output,
        structure.filled(zeros_like(y) if t is None else t for y, t in zip(outputs, found, strict=True)),
        *aux,
    )


_Pushed = tuple[Any, list[Tensor | None], tuple[Any, ...]]


def _pushed_forward(func: Function, inputs: list[Tensor], directions: list[Tensor], has_aux: bool) -> _Pushed:
    with _outside_inference(), using(forward_grad=True), tangents.dual_level():
        duals = list(map(tangents.make_dual, map(_normal, inputs), map(_normal, directions)))
        output, aux = _split_aux("jvp", func(duals), has_aux)
        return output, list(map(tangents.tangent_of, _tensors("jvp", "the outputs", output)[0])), aux


def _transposed_twice(func: Function, inputs: list[Tensor], directions: list[Tensor], has_aux: bool) -> _Pushed:
    """A pull-back is linear, and its own pull-back is a JVP."""
    linearized = _Linearized("jvp", func, inputs, has_aux)
    anywhere = [zeros_like(each) for each in linearized.outputs]

    def pull_back(cotangents: list[Tensor]) -> Any:
        return linearized.pull_back(linearized.structure.filled(cotangents))

    transposed = _Linearized("jvp", pull_back, anywhere, False, linearized.start)
    return linearized.output, transposed.pull_back(directions), linearized.aux


def _jacobian_blocks(
    along: Sequence[Tensor], apply: Callable[[list[Tensor]], Any], **options: Any
) -> tuple[list[list[Tensor]], trees.Structure]:
    """For each of `along`, the leaves of `apply` on all its unit vectors, stacked in that tensor's shape."""
    ends = list(itertools.accumulate((each.numel() for each in along), initial=0))
    positions = arange(ends[-1], device=along[0].device if along else None)
    spans = [slice(*pair) for pair in itertools.pairwise(ends)]

    def on_unit_vector(one_at: Tensor) -> Any:
        pairs = zip(spans, along, strict=True)
        return apply([positions[span].eq(one_at).to(x).reshape(x.shape) for span, x in pairs])

    leaves, structure = trees.flatten(vmap(on_unit_vector, **options)(positions))
    blocks = [[y[span].reshape((*x.shape, *y.shape[1:])) for y in leaves] for span, x in zip(spans, along, strict=True)]
    return blocks, structure


def jacrev(func: Function, argnums: Argnums = 0, *, has_aux: bool = False, chunk_size: int | None = None) -> Function:
    """A function that returns the Jacobian of `func` by reverse mode, which suits few outputs."""

    @functools.wraps(func, updated=())
    def jacobian(*args: Any) -> Any:
        linearized = _Linearized("jacrev", *_chosen("jacrev", func, argnums, args), has_aux)
        outputs = linearized.structure
        blocks, inputs = _jacobian_blocks(
            linearized.outputs, lambda units: linearized.pull_back(outputs.filled(units)), chunk_size=chunk_size
        )
        result = outputs.filled(map(inputs.filled, blocks))
        return (result, *linearized.aux) if has_aux else result

    return jacobian


def jacfwd(func: Function, argnums: Argnums = 0, has_aux: bool = False, *, randomness: str = "error") -> Function:
    """A function that returns the Jacobian of `func` by forward mode, which suits few inputs."""

    @functools.wraps(func, updated=())
    def jacobian(*args: Any) -> Any:
        of_chosen, chosen = _chosen("jacfwd", func, argnums, args)
        primals, inputs = _tensors("jacfwd", "the inputs", chosen, floats=True)

        def push(units: list[Tensor]) -> Any:
            return jvp(of_chosen, (chosen,), (inputs.filled(units),), has_aux=has_aux)[1:]

        blocks, structure = _jacobian_blocks(primals, push, randomness=randomness)
        outputs, columns = structure.children[0], list(zip(*blocks, strict=True))
        result = outputs.filled(inputs.filled(map(_inputs_last, primals, each)) for each in columns)
        if not has_aux:
            return result
        first = (each[0][(0,) * primals[0].ndim] for each in columns[outputs.leaf_count :])  # all units give the same
        return result, structure.children[1].filled(first)

    return jacobian


def _inputs_last(primal: Tensor, block: Tensor) -> Tensor:
    return movedim(block, tuple(range(primal.ndim)), tuple(range(-primal.ndim, 0)))


def hessian(func: Function, argnums: Argnums = 0) -> Function:
    """A function that returns the second derivatives of `func`, by forward mode over reverse mode."""
    return jacfwd(jacrev(func, argnums), argnums)

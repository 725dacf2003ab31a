"""`cond`, `scan` and `while_loop`: plain Python in eager mode, and native branches and loops when compiled."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

from aotgrad.frontend import dispatch, symbolic, trees
from aotgrad.frontend.functions.creation import tensor
from aotgrad.frontend.functions.promotion import is_operand
from aotgrad.frontend.functions.shapes import cat, squeeze, unsqueeze
from aotgrad.frontend.modes import current
from aotgrad.frontend.regions.branch import branch
from aotgrad.frontend.regions.orders import InTurn
from aotgrad.frontend.regions.purity import call_pure
from aotgrad.frontend.regions.region import Scope, Surroundings
from aotgrad.frontend.regions.skipped import also_depending
from aotgrad.frontend.regions.steps import Results, Step
from aotgrad.frontend.regions.sweep import sweep, would_have_history
from aotgrad.frontend.tensor import Tensor
from aotgrad.ir import ops
from aotgrad.ir.sizes import Size, concrete
from aotgrad.ir.types import TensorType
from aotgrad.runtime import dtypes


def _call(function: Callable[..., Any], *args: Any) -> Any:
    return function(*args) if current.recorder is None else call_pure(function, *args)


def _as_tensors(op: str, what: str, leaves: Sequence[Any], others: Sequence[Any] = ()) -> list[Tensor]:
    """A Python float takes the dtype of the first floating point tensor around. Numbers go to any GPU around."""
    for each in leaves:
        if not is_operand(each):
            raise TypeError(f"{op}: {what} must hold tensors and numbers, got {type(each).__name__}")
    floats = (each.dtype for each in (*leaves, *others) if isinstance(each, Tensor) and each.is_floating_point())
    dtype = next(floats, None)
    gpus = (each.device for each in (*leaves, *others) if isinstance(each, Tensor) and each.is_cuda)
    gpu = next(gpus, None)

    def from_number(x: Any) -> Tensor:
        is_float = x.dtype.is_floating_point if isinstance(x, symbolic.SymbolicNumber) else isinstance(x, float)
        return tensor(x, dtype=dtype if is_float else None, device=gpu)

    return [x if isinstance(x, Tensor) else from_number(x) for x in leaves]


def _own(x: Tensor) -> Tensor:
    """Values pass from step to step, and out, as copies. So what a body does to its arguments stays with it."""
    return dispatch.contiguous_copy(x)


class _Signature:
    """The structure and types that several calls must all return. The first one sets them."""

    def __init__(self, op: str, what: str, others: Sequence[Any] = ()) -> None:
        self._op, self._what, self._others = op, what, others
        self._types: list[TensorType] | None = None
        self.structure = trees.Structure(type(None))

    def leaves_of(self, tree: Any) -> list[Tensor]:
        if self._types is None:
            self.structure = trees.flatten(tree)[1]
        try:
            leaves = self.structure.leaves_of(tree)
        except ValueError as error:
            raise self._misfit(f"structure: {error}") from None
        tensors = list(map(_own, _as_tensors(self._op, self._what, leaves, self._others)))
        types = [each._type for each in tensors]
        if self._types is not None and not all(map(_is_same_type, types, self._types)):
            raise self._misfit(f"types: expected {', '.join(map(str, self._types))}, got {', '.join(map(str, types))}")
        self._types = types
        return tensors

    def _misfit(self, problem: str) -> Exception:
        if self._op == "cond" and current.recorder is not None:  # eager runs one branch, and so does not mind
            return current.recorder.refuse(f"has branches that differ in {problem}", "Make both return the same.")
        return TypeError(
            f"{self._op}: {self._what} must keep its {problem}; give each step tensors like those it returns"
        )


def _is_same_type(a: TensorType, b: TensorType) -> bool:
    return a.dtype is b.dtype and len(a.shape) == len(b.shape) and all(map(symbolic.equal, a.shape, b.shape))


def _as_flag(op: str, predicate: Any) -> Tensor:
    (flag,) = _as_tensors(op, "the predicate", [predicate])
    if flag.numel() != 1:
        raise RuntimeError(f"{op}: the predicate must have one element, got {flag._type}")
    return ops.reshape(ops.cast(flag, dtype=dtypes.bool), shape=())


def _is_true(flag: Tensor) -> bool:
    """`fullgraph` allows this read: the function is one graph, and is re-run for some other reason."""
    with current.stretch.calling_back("a predicate") if current.stretch else nullcontext():
        return bool(flag)


def cond(
    predicate: Tensor | bool, if_true: Callable[..., Any], if_false: Callable[..., Any], operands: Sequence[Any] = ()
) -> Any:
    """`if_true(*operands)` if the predicate, which has one element, is true, and otherwise `if_false(*operands)`.

    Both return the same structure, dtypes and shapes. What only the other branch uses gets a gradient of zero.
    """
    if not isinstance(operands, tuple | list):
        raise TypeError(f"cond: operands must be a tuple, got {type(operands).__name__}")
    if isinstance(predicate, bool):
        return (if_true if predicate else if_false)(*operands)
    flag, result = _as_flag("cond", predicate), _Signature("cond", "the result", trees.flatten(operands)[0])

    def run(function: Callable[..., Any]) -> list[Tensor]:
        return result.leaves_of(_call(function, *operands))

    if current.recorder is not None:
        leaves = branch(
            Surroundings(Scope("cond", gives_zeros=True)), flag, [partial(run, if_true), partial(run, if_false)]
        )
        return result.structure.filled(leaves)
    taken, other = (if_true, if_false) if _is_true(flag) else (if_false, if_true)
    found = run(taken)
    return result.structure.filled(also_depending(found, result.structure, other, operands))


def scan(body: Callable[[Any, Any], Any], carry: Any, xs: Any = None, length: int | None = None) -> tuple[Any, Any]:
    """Run `carry, y = body(carry, x)` for each row `x` of `xs`. Return the last carry, and the stacked `y`.

    Each may be tensors in tuples, lists and dicts, or None. The carry keeps its structure, dtypes and shapes.
    """
    rows, structure = trees.flatten(xs)
    count = _count_of(rows, length)
    state, output = _Signature("scan", "the carry", rows), _Signature("scan", "y", [*trees.flatten(carry)[0], *rows])

    def step(carries: Sequence[Tensor], row: Sequence[Tensor]) -> Results:
        returned = _call(body, state.structure.filled(carries), structure.filled(map(_own, row)))
        if not isinstance(returned, tuple | list) or len(returned) != 2:
            raise TypeError(f"scan: the body must return a pair (carry, y), got {trees.flatten(returned)[1]}")
        return Results(state.leaves_of(returned[0]), output.leaves_of(returned[1]))

    carries: Sequence[Tensor] = state.leaves_of(carry)
    if current.recorder is not None or count == 0:
        scope = Scope("scan", gives_zeros=count == 0)
        carries, stacks, _ = sweep(Surroundings(scope), InTurn(count), step, carries, rows)
    else:
        carries, stacks, _ = _scanned(step, carries, list(map(_own, rows)), concrete(count))  # it may write to xs
    return state.structure.filled(carries), output.structure.filled(stacks)


def _scanned(step: Step, carries: Sequence[Tensor], rows: Sequence[Tensor], count: int) -> Results:
    """By halves, since each row that is cut from a tensor, or joined to one, costs a copy of all of it."""
    if count == 1:
        carries, ys, _ = step(list(carries), [squeeze(each, 0) for each in rows])
        return Results(carries, [unsqueeze(each, 0) for each in ys])
    half = count // 2
    first = _scanned(step, carries, [each[:half] for each in rows], half)
    second = _scanned(step, first.carried, [each[half:] for each in rows], count - half)
    return Results(second.carried, [cat(pair) for pair in zip(first.stacked, second.stacked, strict=True)])


def _count_of(rows: Sequence[Any], length: int | None) -> Size:
    for each in rows:
        if not isinstance(each, Tensor) or not each.ndim:
            found = each._type if isinstance(each, Tensor) else type(each).__name__
            raise TypeError(f"scan: xs must hold tensors with at least one dimension, got {found}")
    counts: list[Size] = [each._type.shape[0] for each in rows] + ([] if length is None else [symbolic.unwrap(length)])
    if not counts or not all(symbolic.equal(each, counts[0]) for each in counts):
        raise ValueError(f"scan: xs and length must agree on one number of steps, got {counts}")
    symbolic.require_at_most(0, counts[0], ValueError(f"scan: length must not be negative, got {length}"))
    return counts[0]


def while_loop(
    keep_going: Callable[..., Any], body: Callable[..., Any], carry: Sequence[Any], max_steps: int | None = None
) -> tuple[Any, ...]:
    """Run `carry = body(*carry)` while `keep_going(*carry)` is true, but at most `max_steps` times.

    The carry is a tuple, and keeps its structure, dtypes and shapes. Compiled, reverse mode needs `max_steps`.
    """
    if not isinstance(carry, tuple | list):
        raise TypeError(f"while_loop: the carry must be a tuple, got {type(carry).__name__}")
    limit = None if max_steps is None else symbolic.unwrap(max_steps)
    if limit is not None:
        symbolic.require_at_most(0, limit, ValueError(f"while_loop: max_steps must not be negative, got {limit}"))
    state = _Signature("while_loop", "the carry")

    def flagged(tree: Any) -> list[Tensor]:
        carries = state.leaves_of(tree)
        return [_as_flag("while_loop", _call(keep_going, *state.structure.filled(carries))), *carries]

    advance = partial(_as_tuple, body)

    def step(values: Sequence[Tensor]) -> list[Tensor]:
        return flagged(_call(advance, *state.structure.filled(map(_own, values[1:]))))

    values, steps = flagged(tuple(carry)), 0
    if current.recorder is not None:
        return tuple(state.structure.filled(_traced_while(step, values, limit)[1:]))
    while steps != limit and _is_true(values[0]):
        values, steps = step(values), steps + 1
    result = state.structure.filled(values[1:])
    if steps == 0:
        result = state.structure.filled(also_depending(values[1:], state.structure, advance, result))
    return tuple(result)


def _as_tuple(body: Callable[..., Any], *carries: Any) -> tuple[Any, ...]:
    returned = body(*carries)
    return tuple(returned) if isinstance(returned, tuple | list) else (returned,)


def _traced_while(
    step: Callable[[Sequence[Tensor]], list[Tensor]], values: list[Tensor], limit: Size | None
) -> Sequence[Tensor]:
    """The first of `values` says whether to go on."""
    surroundings = Surroundings(Scope("while_loop", gives_zeros=True))

    def guarded(values: list[Tensor], _: object) -> Results:
        results = branch(Surroundings(Scope("while_loop")), values[0], [partial(step, values), lambda: values])
        return Results([each for each in results if each is not None])

    def counted(values: list[Tensor], _: object) -> Results:
        (flag, *carries), left = step(values[:-1]), values[-1] - 1
        return Results([flag & (left > 0), *carries, left])

    if limit is None:
        return sweep(surroundings, InTurn(None), lambda values, _: Results(step(values)), values, ()).carried
    if current.modes.records and would_have_history(surroundings, guarded, values):
        return sweep(surroundings, InTurn(limit), guarded, values, ()).carried  # backward needs a row for each step
    left = tensor(symbolic.wrap(limit))
    return sweep(surroundings, InTurn(None), counted, [values[0] & (left > 0), *values[1:], left], ()).carried[:-1]

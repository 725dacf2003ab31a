"""Check derivatives against finite differences."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from aotgrad.frontend.autograd import engine, tangents
from aotgrad.frontend.errors import reject_options
from aotgrad.frontend.functions import creation, random
from aotgrad.frontend.modes import enable_grad
from aotgrad.frontend.tensor import Tensor
from aotgrad.runtime import dtypes
from aotgrad.runtime.dtypes import Array

_UNSUPPORTED = "check_batched_forward_grad", "check_batched_grad", "check_grad_dtypes", "masked", "nondet_tol"
# Whole Jacobians are always compared, and a custom function gets zeros for a gradient that is undefined.
_IGNORED = "check_undefined_grad", "fast_mode"


class GradcheckError(RuntimeError):
    """A derivative disagrees with finite differences."""


def _as_tuple(values: Any) -> tuple[Any, ...]:
    return tuple(values) if isinstance(values, tuple | list) else (values,)


def _floats(values: Any) -> list[Tensor]:
    return [each for each in _as_tuple(values) if isinstance(each, Tensor) and each.is_floating_point()]


def _flat(tensor: Tensor | None, like: Tensor) -> Array:
    return np.zeros(like.numel()) if tensor is None else np.array(tensor.numpy(force=True), np.float64).ravel()


def _units(like: Tensor) -> Iterator[Tensor]:
    return (creation.new_tensor(like, row.reshape(like.shape)) for row in np.eye(like.numel()))


def _numerical_columns(outputs_of: Callable[[], list[Tensor]], x: Tensor, eps: float) -> Iterator[list[Array]]:
    """`x` is nudged in place, so that the function may also reach it through a closure."""
    values = x.numpy(force=True)
    memory = x.data if x.is_cuda else values
    for index in np.ndindex(values.shape):
        original, sides = values[index].copy(), []
        try:
            for step in (eps, -eps):
                memory[index] = original + step
                sides.append([_flat(each, each) for each in outputs_of()])
        finally:
            memory[index] = original
        yield [(above - below) / (2 * eps) for above, below in zip(*sides, strict=True)]


def _forward_columns(func: Callable[..., Any], inputs: Sequence[Any], x: Tensor) -> Iterator[list[Array]]:
    for unit in _units(x):
        with tangents.dual_level():
            dual = tangents.make_dual(x.detach(), unit)
            outputs = _floats(func(*(dual if each is x else each for each in inputs)))
            column = [_flat(tangents.tangent_of(each), each) for each in outputs]
        yield column


def _reverse_jacobian(y: Tensor, x: Tensor) -> Array:
    rows = [engine.grad(y, x, unit, retain_graph=True, allow_unused=True)[0] for unit in _units(y)]
    return np.array([_flat(row, x) for row in rows]).reshape(y.numel(), x.numel())


@enable_grad()
def gradcheck(
    func: Callable[..., Any],
    inputs: Any,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
    check_forward_ad: bool = False,
    check_backward_ad: bool = True,
    **options: Any,
) -> bool:
    """Compare the Jacobians of `func`, for the inputs that require grad, with central differences. Use float64."""
    for name in options.keys() - {*_UNSUPPORTED, *_IGNORED}:
        raise TypeError(f"gradcheck: unexpected keyword argument {name!r}")
    reject_options("gradcheck", **{name: bool(options.get(name)) for name in _UNSUPPORTED})
    inputs = _as_tuple(inputs)
    checked = {position: x for position, x in enumerate(inputs) if isinstance(x, Tensor) and x.requires_grad}
    if not checked or not (check_forward_ad or check_backward_ad):
        raise ValueError("gradcheck: nothing to check; it needs an input that requires grad, and a mode")
    if any(x.dtype is not dtypes.float64 for x in checked.values()):
        warnings.warn("gradcheck: an input is not float64, so finite differences may be too coarse", stacklevel=3)
    if any(step == 0 and size > 1 for x in checked.values() for step, size in zip(x.stride(), x.shape, strict=True)):
        raise RuntimeError("gradcheck: an input is expanded, so its elements cannot move one by one; clone() it")
    result = func(*inputs)
    if not any(isinstance(each, Tensor) for each in _as_tuple(result)):
        raise TypeError(f"gradcheck: func must return a tensor or a tuple of them, got {type(result).__name__}")
    outputs = _floats(result)

    def jacobians(columns: Iterator[list[Array]]) -> list[Array]:
        return [np.stack(each, axis=1) for each in zip(*columns, strict=True)]

    for position, x in checked.items():
        numerical = jacobians(_numerical_columns(lambda: _floats(func(*inputs)), x, eps))
        analytical: dict[str, Sequence[Array | None]] = {}
        if check_backward_ad:
            # Beside outputs that require grad, one that does not was meant to be left out.
            skips = any(y.requires_grad for y in outputs)
            zeros = [None if skips else np.zeros((y.numel(), x.numel())) for y in outputs]
            analytical["reverse"] = [
                _reverse_jacobian(y, x) if y.requires_grad else z for y, z in zip(outputs, zeros, strict=True)
            ]
        if check_forward_ad:
            analytical["forward"] = jacobians(_forward_columns(func, inputs, x))
        for mode, found in analytical.items():
            for number, (got, wanted) in enumerate(zip(found, numerical, strict=False)):
                if got is None or np.allclose(got, wanted, rtol, atol):
                    continue
                if raise_exception:
                    raise GradcheckError(
                        f"Jacobian mismatch in {mode} mode, for output {number} with respect to input {position}:\n"
                        f"numerical:\n{wanted}\nanalytical:\n{got}"
                    )
                return False
    return True


@enable_grad()
def gradgradcheck(
    func: Callable[..., Any], inputs: Any, grad_outputs: Any = None, *, check_fwd_over_rev: bool = False, **options: Any
) -> bool:
    """`gradcheck` for the gradient of `func`, as a function of the inputs and of `grad_outputs`."""
    inputs = _as_tuple(inputs)

    def differentiable(*args: Any) -> list[Tensor]:
        return [each for each in _floats(func(*args)) if each.requires_grad]

    def gradients(*args: Any) -> tuple[Tensor | None, ...]:
        # A dual input stands in for one that requires grad, but does not itself.
        pairs = list(zip(args, inputs, strict=False))
        wrt = [each.requires_grad_() for each, original in pairs if getattr(original, "requires_grad", False)]
        outputs = differentiable(*args[: len(inputs)])
        return engine.grad(outputs, wrt, args[len(inputs) :], create_graph=True, materialize_grads=True)

    if grad_outputs is None:
        grad_outputs = [random.randn_like(each).requires_grad_() for each in differentiable(*inputs)]
    return gradcheck(gradients, (*inputs, *_as_tuple(grad_outputs)), check_forward_ad=check_fwd_over_rev, **options)

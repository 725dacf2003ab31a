"""Decorators that give a function its other spellings: method, in-place method and operator."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from aotgrad.frontend import dispatch, memory_formats, outputs
from aotgrad.frontend.functions.promotion import common_dtype, converted, is_operand
from aotgrad.frontend.modes import current
from aotgrad.frontend.tensor import Tensor
from aotgrad.ir import ops
from aotgrad.runtime import devices, dtypes

F = TypeVar("F", bound=Callable[..., Any])

_UNSUPPORTED_KEYWORDS = ("layout", "pin_memory", "sparse_grad")
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
# These only compare and select, after rounding their numbers to the tensor's dtype.
_WITHOUT_ARITHMETIC = (
    *_COMPARISONS,
    *"clamp clamp_max clamp_min index_copy index_fill isclose masked_fill masked_scatter nan_to_num".split(),
    *"scatter tril triu".split(),
)
# These take no mixture of dtypes, which widening would hide.
_OF_ONE_DTYPE = (
    "addbmm addmm addmv baddbmm heaviside index_add index_put linear scatter_add scatter_reduce vecdot".split()
)
_NUMPY_SPELLINGS = {"axis": "dim", "keepdims": "keepdim"}


def function(body: F, *, is_elementwise: bool = False) -> F:
    """Handle the keywords that many of PyTorch's functions share."""

    @functools.wraps(body)
    def checked(*args: Any, **kwargs: Any) -> Any:
        if not kwargs:
            return body(*args)
        for name in _UNSUPPORTED_KEYWORDS:
            value = kwargs.pop(name, None)
            if value is not None and value is not False and value is not devices.strided:
                raise NotImplementedError(f"{body.__name__}: the argument {name}= is not supported")
        out = kwargs.pop("out", None)
        result = body(*args, **{_NUMPY_SPELLINGS.get(name, name): value for name, value in kwargs.items()})
        return (
            result
            if out is None
            else outputs.deliver(body.__name__, out, result, [*args, *kwargs.values()], is_elementwise)
        )

    return cast(F, checked)


def rounded_once(body: F) -> F:
    """Compute a composite in float32 if its result is a 16-bit float, so that its steps neither round nor overflow.

    The result's dtype is the one among the arguments, or else the one that its tensors promote to. `body` gets copies,
    so it must not write to its arguments.
    """

    @functools.wraps(body)
    def widened(*args: Any, **kwargs: Any) -> Any:
        given = (*args, *kwargs.values()) if kwargs else args
        for each in given:
            dtype = each._type.dtype if isinstance(each, Tensor) else each
            if dtype is dtypes.float16 or dtype is dtypes.bfloat16:
                break
        else:
            return body(*args, **kwargs)
        asked = next((each for each in given if isinstance(each, dtypes.dtype)), None)
        half = asked or common_dtype(body.__name__, *outputs.tensors_in(given))
        floats = {each.dtype for each in outputs.tensors_in(args) if each.is_floating_point()}
        if not half._is_half or (body.__name__ in _OF_ONE_DTYPE and len(floats) > 1):
            return body(*args, **kwargs)

        def widen(value: Any) -> Any:
            if isinstance(value, Tensor) and (asked or value.dtype._is_half):
                return converted(converted(value, asked or value.dtype), dtypes.float32)
            return dtypes.float32 if value is half else value

        return _rounded(body(*map(widen, args), **{name: widen(value) for name, value in kwargs.items()}), half)

    return cast(F, widened)


def _rounded(result: Any, half: dtypes.dtype) -> Any:
    if isinstance(result, tuple):
        return getattr(type(result), "_make", tuple)(_rounded(each, half) for each in result)
    return converted(result, half) if isinstance(result, Tensor) and result.dtype is dtypes.float32 else result


def _placing(body: F, default: Callable[..., devices.device]) -> F:
    """The tensors that `body` starts from go to `device=`, or to where an enclosing factory puts its own."""
    checked = function(body)

    @functools.wraps(body)
    def placed(*args: Any, device: devices.device | str | None = None, memory_format: Any = None, **kwargs: Any) -> Any:
        if isinstance(out := kwargs.get("out"), Tensor):
            device, kwargs["dtype"] = device or out.device, kwargs.get("dtype") or out.dtype
        outer = current.placement
        current.placement = devices.available(body.__name__, device or outer or default(*args, **kwargs))
        try:
            made = checked(*args, **kwargs)
        finally:
            current.placement = outer
        strides = memory_format and memory_formats.strides_for(body.__name__, memory_format, made._type.shape)
        if strides is None or strides == made._strides or out is not None:
            return made
        return dispatch.restrided(made.detach(), strides).requires_grad_(made.requires_grad)

    return cast(F, placed)


def factory(body: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """A function that makes a tensor, by default on the default device."""
    return _placing(body, lambda *args, **kwargs: devices.get_default_device())


def factory_like(body: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """A function that makes a tensor, by default on the device of its first argument."""

    def device_of(input: Tensor, *args: Any, **kwargs: Any) -> devices.device:
        require_tensors(body.__name__, input)
        return input.device

    return _placing(body, device_of)


def method(body: F) -> F:
    """A function of a tensor, which is also a method."""
    checked = function(body)

    @functools.wraps(body)
    def on_tensor(input: Any, *args: Any, **kwargs: Any) -> Any:
        require_tensors(body.__name__, input)
        return checked(input, *args, **kwargs)

    setattr(Tensor, body.__name__, on_tensor)
    return cast(F, on_tensor)


def elementwise(operator: str | None = None, *, in_place: bool = True) -> Callable[[F], F]:
    """A function whose first operand may be a number. It gets `name`, `name_`, and Python's `operator`."""

    def attach(body: F) -> F:
        name = body.__name__
        body = body if name in _WITHOUT_ARITHMETIC else rounded_once(body)
        checked = function(body, is_elementwise=True)

        def written(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
            return dispatch.write(
                f"{name}_", self, lambda old: checked(old, *args, **kwargs), [*args, *kwargs.values()]
            )

        def augmented(self: Tensor, other: Any) -> Tensor:
            """In `x[i] += y`, Python itself writes the result back."""
            return written(ops.copy(self) if type(self._counter) is dispatch.InsteadOfView else self, other)

        written.__name__ = written.__qualname__ = f"{name}_"
        written.__doc__ = f"`{name}`, in place."
        setattr(Tensor, name, checked)
        if in_place:
            setattr(Tensor, f"{name}_", written)
        if operator:
            setattr(Tensor, f"__{operator}__", as_operator(body))
        if operator and in_place and operator not in _COMPARISONS:
            setattr(Tensor, f"__r{operator}__", as_operator(lambda self, other: body(other, self)))
            setattr(Tensor, f"__i{operator}__", as_operator(augmented))
        return checked

    return attach


def as_operator(body: Callable[[Tensor, Any], Tensor]) -> Callable[[Tensor, Any], Any]:
    def apply(self: Tensor, other: Any) -> Any:
        if isinstance(other, np.ndarray):
            other = dispatch.apply(ops.literal, (), {"data": ops.Literal(other)})
        return body(self, other) if is_operand(other) else NotImplemented

    return apply


def require_tensors(op: str, *values: object) -> None:
    for value in values:
        if not isinstance(value, Tensor):
            raise TypeError(f"{op}: expected a Tensor, got {type(value).__name__}")


def require_one_dtype(op: str, *given: Tensor) -> None:
    require_tensors(op, *given)
    if any(each.dtype is not given[0].dtype for each in given):
        raise RuntimeError(f"{op}: expected tensors of one dtype, got {' and '.join(str(x._type) for x in given)}")

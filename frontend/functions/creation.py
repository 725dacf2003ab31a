"""Making tensors from data, and filled with a pattern."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from aotgrad.frontend import dispatch, memory, symbolic
from aotgrad.frontend.functions.binding import factory, factory_like, function
from aotgrad.frontend.functions.promotion import converted, filled, kind_of, require_dtype, require_fit
from aotgrad.frontend.modes import current
from aotgrad.frontend.tensor import Tensor, make_tensor
from aotgrad.ir import ops, sizes
from aotgrad.ir.sizes import Shape
from aotgrad.ir.types import TensorType, contiguous_strides
from aotgrad.runtime import devices, dtypes
from aotgrad.runtime.dtypes import Array, Kind

DType = dtypes.dtype | None
Device = devices.device | str | None


def shape_from(op: str, size: Sequence[Any]) -> Shape:
    """Sizes given one by one, or as a single sequence."""
    if len(size) == 1 and isinstance(size[0], tuple | list):
        size = size[0]
    try:
        return tuple(map(symbolic.unwrap, size))
    except TypeError:
        raise TypeError(f"{op}: sizes must be ints, got {tuple(size)}") from None


def chosen_dtype(op: str, dtype: DType, default: dtypes.dtype) -> dtypes.dtype:
    return default if dtype is None else require_dtype(op, dtype)


def literal(array: Array) -> Tensor:
    return dispatch.apply(ops.literal, (), {"data": ops.Literal(array)})


def from_numpy(ndarray: Array) -> Tensor:
    """A tensor on the array's own memory."""
    if isinstance(ndarray, Tensor) and (current.recorder or current.stretch):  # an argument that was an array
        return ndarray.detach()
    if not isinstance(ndarray, np.ndarray):
        raise TypeError(f"from_numpy: expected a NumPy array, got {type(ndarray).__name__}")
    if type(ndarray) is not np.ndarray and isinstance(ndarray, np.ma.MaskedArray):
        raise TypeError("from_numpy: a tensor cannot hold the mask of a masked array; call filled() first")
    layout = layout_of(ndarray.dtype, ndarray.shape, ndarray.strides)
    if layout is None or not ndarray.flags.aligned:
        raise ValueError(f"from_numpy: the array is reversed or unaligned (strides {ndarray.strides}); copy() it first")
    data = current.recorder.borrow(ndarray) if current.recorder else memory.expose(ndarray.view(np.ndarray))
    return make_tensor(*layout, data, dispatch.new_counter())


@functools.lru_cache(256)
def layout_of(element: np.dtype[Any], shape: Shape, steps: tuple[int, ...]) -> tuple[TensorType, Shape] | None:
    """The type and strides of a tensor on an array with these steps in bytes, if there can be one."""
    type = TensorType(dtypes.from_numpy(element), shape)
    if any(step < 0 or step % element.itemsize for step in steps):
        return None
    return type, tuple(step // element.itemsize for step in steps) if type.numel else contiguous_strides(shape)


def adopted(value: Any) -> Any:
    """An array of NumPy's or another library's as a tensor. Anything else stays as it is."""
    is_foreign = hasattr(value, "__array__") and not isinstance(value, Tensor | np.generic)
    return tensor(np.asarray(value)) if is_foreign else value


def _is_nested(data: object) -> bool:
    return isinstance(data, Sequence) and not isinstance(data, str | bytes)


def _leaves(data: Any) -> list[Any]:
    """The numbers, arrays and tensors in nested sequences. One number stands for its neighbours of the same type."""
    if not _is_nested(data):
        return [data]
    by_type = dict(zip(map(type, data), data, strict=True))
    if all(issubclass(each, int | float | np.generic) for each in by_type):
        return list(by_type.values())
    return [leaf for each in data for leaf in _leaves(each)]


def _own_dtype(leaf: Any) -> dtypes.dtype:
    if isinstance(leaf, Tensor):
        return leaf.dtype
    if isinstance(leaf, symbolic.SymbolicNumber) and leaf._disguise() is np.float64:
        return dtypes.float64
    if isinstance(leaf, int | float | symbolic.SymbolicNumber) and not isinstance(leaf, np.generic):
        return dtypes.DEFAULT[kind_of("tensor", leaf)]
    return dtypes.from_numpy(np.asarray(leaf).dtype.newbyteorder("="))


def _assembled(data: Any, dtype: dtypes.dtype) -> Tensor:
    """Nested sequences with tensors among their numbers, put together without reading a value."""
    if isinstance(data, Tensor):
        if not symbolic.equal(data._type.numel, 1):
            raise ValueError(f"tensor: a tensor in a list must have one element, got {data._type}; use stack")
        return ops.reshape(converted(data.detach(), dtype), shape=()).to(current.placement)  # type: ignore[no-any-return]
    if isinstance(data, symbolic.SymbolicNumber):
        if dtype._kind is Kind.INTEGER:
            require_fit("tensor", data, dtype)
        return filled(data, dtype)
    if not _is_nested(data) or not data:
        return _from_values(data, dtype)
    parts = [_assembled(each, dtype) for each in data]
    shape = parts[0]._type.shape
    if any(each._type.shape != shape for each in parts):
        raise ValueError("tensor: the nested sequences differ in length")
    result = filled(0, dtype, (len(parts), *shape))
    for position, part in enumerate(parts):
        result = ops.slice_update(result, ops.reshape(part, shape=(1, *shape)), dim=0, start=position, step=1)
    return result


def _from_values(data: Any, dtype: dtypes.dtype) -> Tensor:
    array = np.asarray(data)
    if array.dtype.kind not in "biuf" and not dtypes.holding(array.dtype):
        raise TypeError(f"tensor: cannot make a tensor of {array.dtype} data")
    if dtype._kind is Kind.INTEGER and array.size and not hasattr(data, "dtype"):  # an array may wrap around
        for extreme in (array.min(), array.max()):
            require_fit("tensor", extreme.item(), dtype)
    return literal(ops.cast.run([array], {"dtype": dtype}, dtype))


@factory
def tensor(data: Any, *, dtype: DType = None, requires_grad: bool = False) -> Tensor:
    """A copy of nested lists, a number, an array or a tensor. Python floats take the default dtype."""
    leaves = _leaves(data)
    if dtype is None:
        dtype = functools.reduce(dtypes.promote_types, map(_own_dtype, leaves or [0.0]))
    dtype = require_dtype("tensor", dtype)
    result: Tensor
    if isinstance(data, Tensor):
        result = ops.cast(data.detach(), dtype=dtype).to(current.placement)
    elif any(isinstance(each, Tensor | symbolic.SymbolicNumber) for each in leaves):
        result = _assembled(data, dtype)
    else:
        result = _from_values(data, dtype)
    return result.requires_grad_(requires_grad)


@factory
def scalar_tensor(s: Any, *, dtype: DType = None, requires_grad: bool = False) -> Tensor:
    """A tensor without dimensions."""
    return full((), s, dtype=dtype or dtypes.get_default_dtype(), requires_grad=requires_grad)


@factory_like
def new_tensor(input: Tensor, data: Any, *, dtype: DType = None, requires_grad: bool = False) -> Tensor:
    """`tensor`, with this tensor's dtype and device."""
    return tensor(data, dtype=dtype or input.dtype, requires_grad=requires_grad)


Tensor.new_tensor = new_tensor  # type: ignore[attr-defined]


@function
def as_tensor(data: Any, dtype: DType = None, device: Device = None) -> Any:
    """Like `tensor`, but a tensor keeps its history, and a tensor or array is copied only to convert it."""
    if isinstance(data, np.ndarray) and dtypes.holding(data.dtype):
        data = from_numpy(data)
    if device is None and devices.get_default_device() != devices.CPU:
        device = devices.get_default_device()
    return data.to(dtype=dtype, device=device) if isinstance(data, Tensor) else tensor(data, dtype=dtype, device=device)


def asarray(
    obj: Any, *, dtype: DType = None, device: Device = None, copy: bool | None = None, requires_grad: bool | None = None
) -> Tensor:
    """Like `as_tensor`, but `copy` can demand a copy or forbid one."""
    has_memory = isinstance(obj, Tensor | np.ndarray)
    source: Tensor = as_tensor(obj) if has_memory else tensor(obj, dtype=dtype, device=device)
    result: Tensor = source.to(dtype=dtype, device=device, copy=bool(copy) and has_memory)
    if copy is False and not (has_memory and result is source):
        raise ValueError(f"asarray: copy=False, but this {type(obj).__name__} cannot be shared as {result._summary()}")
    if requires_grad is None or requires_grad == result.requires_grad:
        return result
    return (result if requires_grad else result.detach()).requires_grad_(requires_grad)


def _fill_value(op: str, value: Any, dtype: dtypes.dtype) -> Any:
    """A tensor is read only if it might not fit."""
    if isinstance(value, Tensor):
        if value.ndim:
            raise TypeError(f"{op}: expected a number or a tensor without dimensions, got {value._type}")
        if dtypes.promote_types(value.dtype, dtype) is dtype:
            return value.detach()
        value = value.item()
    require_fit(op, value, dtype)
    return value


@factory
def full(size: Sequence[int], fill_value: Any, *, dtype: DType = None, requires_grad: bool = False) -> Tensor:
    """A tensor of `size`, filled with `fill_value`."""
    dtype = chosen_dtype("full", dtype, dtypes.DEFAULT[kind_of("full", fill_value)])
    fill_value = _fill_value("full", fill_value, dtype)
    return filled(fill_value, dtype, shape_from("full", size)).requires_grad_(requires_grad)


@factory_like
def full_like(input: Tensor, fill_value: Any, *, dtype: DType = None, requires_grad: bool = False) -> Tensor:
    """A tensor like `input`, filled with `fill_value`."""
    shape, dtype = input._type.shape, chosen_dtype("full_like", dtype, input.dtype)
    fill_value = _fill_value("full_like", fill_value, dtype)
    return filled(fill_value, dtype, shape, input._dense_strides()).requires_grad_(requires_grad)


@factory_like
def new_full(input: Tensor, size: Sequence[int], fill_value: Any, *, dtype: DType = None, **options: Any) -> Tensor:
    """`full`, with this tensor's dtype and device."""
    return full(size, fill_value, dtype=dtype or input.dtype, **options)


Tensor.new_full = new_full  # type: ignore[attr-defined]


def _filled_family(name: str, value: float) -> tuple[Any, Any]:
    """`zeros`, `zeros_like` and `Tensor.new_zeros`, or their kin."""

    def plain(*sizes: Any, size: Any = None, dtype: DType = None, requires_grad: bool = False) -> Tensor:
        shape = shape_from(name, sizes if size is None else [size])
        return filled(value, chosen_dtype(name, dtype, dtypes.get_default_dtype()), shape).requires_grad_(requires_grad)

    def like(input: Tensor, **options: Any) -> Tensor:
        return full_like(input, value, **options)

    def new(input: Tensor, *size: Any, dtype: DType = None, **options: Any) -> Tensor:
        return plain(*size, dtype=dtype or input.dtype, **options)

    for body, public_name in ((plain, name), (like, f"{name}_like"), (new, f"new_{name}")):
        body.__name__ = body.__qualname__ = public_name
    plain.__doc__ = f"A tensor of the given sizes, filled with {value}."
    like.__doc__ = f"`{name}`, for a tensor like `input`."
    new.__doc__ = f"`{name}`, with this tensor's dtype and device."
    setattr(Tensor, new.__name__, factory_like(new))
    return factory(plain), factory_like(like)


zeros, zeros_like = _filled_family("zeros", 0)
ones, ones_like = _filled_family("ones", 1)
empty, empty_like = _filled_family("empty", 0)


def positions(length: sizes.Size) -> Tensor:
    return dispatch.apply(ops.iota, (), {"length": length})


@factory
def arange(
    start: Any = None,
    end: Any = None,
    step: Any = 1,
    *,
    dtype: DType = None,
    requires_grad: bool = False,
) -> Tensor:
    """The numbers from `start` up to but without `end`, `step` apart. A lone argument is the end."""
    if start is None or end is None:
        start, end = 0, start if end is None else end
    start, end, step = (each.item() if isinstance(each, Tensor) else each for each in (start, end, step))
    kind = max(Kind.INTEGER, *(kind_of("arange", each) for each in (start, end, step)))
    dtype = chosen_dtype("arange", dtype, dtypes.DEFAULT[kind])
    misdirected = RuntimeError(f"arange: cannot get from {start} to {end} in steps of {step}")
    if dtype is dtypes.bool:
        raise NotImplementedError("arange: not defined for dtype=bool")
    if step == 0:
        raise misdirected
    if kind is Kind.FLOAT:
        if not 0 <= (end - start) / step < math.inf or math.isinf(step):
            raise misdirected
        count = math.ceil((end - start) / step)
        if not dtype.is_floating_point:  # PyTorch truncates the bounds, and for int64 does so before it counts
            start, end, step = int(start), int(end), int(step)
            if dtype is dtypes.int64 and step == 0:
                raise ValueError("arange: the step must not be zero once it is truncated to int64")
            count = -((start - end) // step) if dtype is dtypes.int64 else count
        values = converted(positions(count), dtypes.float64 if dtype.is_floating_point else dtypes.int64)
    else:
        distance = symbolic.unwrap(end - start if step > 0 else start - end)
        symbolic.require_at_most(0, distance, misdirected)
        values = positions(sizes.ceil_divide(distance, abs(int(step))))
    return converted(values * step + start, dtype).requires_grad_(requires_grad)


def _evenly_spaced(op: str, start: Any, end: Any, steps: Any, through: dtypes.dtype) -> Tensor:
    """In float64, from ends that are first converted `through` a dtype. Each half is measured from its end."""
    count = symbolic.unwrap(steps)
    symbolic.require_at_most(0, count, RuntimeError(f"{op}: the number of steps must not be negative, got {steps}"))
    if through is dtypes.bool:
        raise NotImplementedError(f"{op}: not defined for dtype=bool")
    for each in (start, end):
        kind_of(op, each)
        if isinstance(each, Tensor) and each.ndim:
            raise RuntimeError(f"{op}: expected a number or a tensor without dimensions, got {each._type}")
    first, last = (converted(converted(each, through).detach(), dtypes.float64) for each in (start, end))
    ahead = converted(positions(count), dtypes.float64)
    gaps = converted(steps - 1, dtypes.float64)
    step = (last - first) / ops.maximum(gaps, 1)
    return ops.where(
        ops.eq(ahead, 0), first, ops.where(ahead < gaps / 2, first + step * ahead, last - step * (gaps - ahead))
    )


@factory
def linspace(start: Any, end: Any, steps: int, *, dtype: DType = None, requires_grad: bool = False) -> Tensor:
    """`steps` evenly spaced numbers from `start` to `end`."""
    dtype = chosen_dtype("linspace", dtype, dtypes.get_default_dtype())
    values = _evenly_spaced("linspace", start, end, steps, dtypes.float64 if dtype.is_floating_point else dtype)
    return converted(values, dtype).requires_grad_(requires_grad)


@factory
def logspace(
    start: Any, end: Any, steps: int, base: float = 10.0, *, dtype: DType = None, requires_grad: bool = False
) -> Tensor:
    """base ** linspace(start, end, steps)."""
    exponents = _evenly_spaced("logspace", start, end, steps, dtypes.float64)
    values = ops.pow(converted(base, dtypes.float64), exponents)
    return converted(values, chosen_dtype("logspace", dtype, dtypes.get_default_dtype())).requires_grad_(requires_grad)


@factory
def eye(n: int, m: int | None = None, *, dtype: DType = None, requires_grad: bool = False) -> Tensor:
    """A matrix with ones on its diagonal and zeros elsewhere."""
    diagonal = ops.eq(arange(n).unsqueeze(1), arange(n if m is None else m))
    return converted(diagonal, chosen_dtype("eye", dtype, dtypes.get_default_dtype())).requires_grad_(requires_grad)

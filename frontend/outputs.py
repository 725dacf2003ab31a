"""Declaring an op's outputs, and fitting them to `out=` or to the target of an in-place call."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from aotgrad.frontend import dispatch, memory, symbolic
from aotgrad.frontend.autograd import tangents
from aotgrad.frontend.autograd.callbacks import about_to_read
from aotgrad.frontend.modes import current, require_python
from aotgrad.frontend.tensor import Tensor
from aotgrad.ir import ops
from aotgrad.ir.sizes import Shape
from aotgrad.ir.types import TensorType, contiguous_strides
from aotgrad.runtime import devices, dtypes

# PyTorch refuses to let these write over any of their inputs.
_KEEP_THEIR_INPUTS = ("cat", "gather", "index_select", "masked_select", "stack", "take")
NAMES_KEY = "_dimension_names"
Names = Sequence[str | None] | None
Device = devices.device | str | None


class MetaContext:
    """What a meta function declares its outputs to. `dtype` and `device` default to those of the inputs."""

    def __init__(
        self, op: str, inputs: Sequence[Tensor], supplied: Sequence[Tensor] = (), *, in_place: bool = False
    ) -> None:
        self._op, self._inputs, self._supplied, self._in_place = op, inputs, supplied, in_place
        self._outputs: dict[int, Tensor] = {}
        self._names: dict[int, tuple[str | None, ...]] = {}
        self._undo = ExitStack()

    def maybe_get_output(self, index: int = 0) -> Tensor | None:
        """The tensor that the kernel will write. Before it is declared: the supplied one, if there is one."""
        return self._outputs.get(index, self._supplied[index] if index < len(self._supplied) else None)

    def set_output_raw_strided(
        self,
        index: int,
        sizes: Sequence[int],
        strides_hint: Sequence[int] = (),
        *,
        dtype: dtypes.dtype | None = None,
        device: Device = None,
        names: Names = None,
    ) -> None:
        """The kernel copes with any strides. The hint applies where the output is allocated or resized."""
        self._declare(index, sizes, strides_hint, False, dtype, device, names)

    def set_output_strided(
        self,
        index: int,
        sizes: Sequence[int],
        strides: Sequence[int],
        *,
        dtype: dtypes.dtype | None = None,
        device: Device = None,
        names: Names = None,
    ) -> None:
        """The kernel needs exactly these strides. If a supplied output has others, it gets a temporary."""
        self._declare(index, sizes, strides, True, dtype, device, names)

    def set_output_contiguous(
        self,
        index: int,
        sizes: Sequence[int],
        *,
        dtype: dtypes.dtype | None = None,
        device: Device = None,
        names: Names = None,
    ) -> None:
        """Declares an output that the kernel gets in row-major order."""
        self._declare(index, sizes, (), True, dtype, device, names)

    def _declare(
        self,
        index: int,
        sizes: Sequence[int],
        steps: Sequence[int],
        is_exact: bool,
        dtype: dtypes.dtype | None,
        device: Device,
        names: Names,
    ) -> None:
        shape = tuple(map(symbolic.unwrap, sizes))
        strides = tuple(map(symbolic.unwrap, steps)) or contiguous_strides(shape)
        if len(strides) != len(shape) or any(isinstance(each, int) and each < 0 for each in (*shape, *strides)):
            raise RuntimeError(f"{self._op}: cannot lay out shape {list(shape)} with strides {list(strides)}")
        type = TensorType(dtype or next((each.dtype for each in self._inputs), dtypes.get_default_dtype()), shape)
        place = devices.available(self._op, device or dispatch.common_device(self._op, self._inputs) or devices.CPU)
        supplied = self._supplied[index] if index < len(self._supplied) else None
        if supplied is not None:
            self._fit(supplied, type, strides, place, may_cast=False)
        if names is not None:
            self._names[index] = self._checked_names(tuple(names), shape, supplied)
        is_usable = supplied is not None and (not is_exact or supplied._strides == strides)
        self._outputs[index] = supplied if supplied is not None and is_usable else _allocated(type, strides, place)

    def _checked_names(
        self, names: tuple[str | None, ...], shape: Shape, supplied: Tensor | None
    ) -> tuple[str | None, ...]:
        given = [name for name in names if name is not None]
        if len(names) != len(shape) or len(set(given)) != len(given) or not all(isinstance(x, str) for x in given):
            raise RuntimeError(
                f"{self._op}: expected a different name, or None, for each of {len(shape)} dimensions, got {names}"
            )
        if supplied is not None and any(supplied.names) and supplied.names != names:
            raise RuntimeError(f"{self._op}: the output has names {supplied.names}, but should have {names}")
        return names

    def _fit(self, out: Tensor, type: TensorType, strides: Shape, device: devices.device, may_cast: bool) -> None:
        op, here = self._op, out._rebased()
        dispatch.require_writable(op, here, False)
        if here.device is not device or not (
            here.dtype is type.dtype or (may_cast and dtypes.can_cast(type.dtype, here.dtype))
        ):
            raise RuntimeError(f"{op}: a {type} result on {device} cannot be stored in {here._summary()}")
        if here._type.shape == type.shape:
            return
        if self._in_place or any(here is each._here() for each in self._inputs):
            raise RuntimeError(f"{op}: a result of shape {list(type.shape)} does not fit into the input {here._type}")
        if here._type.numel != 0:
            require_python(f"resizes the output of {op}, with a warning")
            warnings.warn(f"{op}: the output was resized from {here._type} to shape {list(type.shape)}", stacklevel=2)
        self._undo.callback(setattr, here, "_view", here._view)
        self._undo.callback(here._show, here._type, here._strides, here._data)
        resized = _allocated(TensorType(here.dtype, type.shape), strides, device)
        out._show(resized._type, strides, resized._data)

    @contextmanager
    def _checking(self) -> Iterator[None]:
        """If the block raises, no supplied output stays resized."""
        with self._undo:
            yield
            self._undo.pop_all()

    def _declared(self) -> list[Tensor]:
        if sorted(self._outputs) != list(range(max(len(self._outputs), len(self._supplied), 1))):
            raise RuntimeError(
                f"{self._op}: the meta function must declare each output, from 0; got {sorted(self._outputs)}"
            )
        return [self._outputs[index] for index in range(len(self._outputs))]

    def _fill(self, kernel: Callable[[Sequence[Tensor]], object]) -> list[Tensor]:
        """Run `kernel` on the declared outputs, and return the call's results."""
        outputs = self._declared()
        results = [*self._supplied, *outputs[len(self._supplied) :]]
        counters = [each._here()._counter for each in results]
        versions = [counter.value + (i < len(self._supplied)) if counter else 0 for i, counter in enumerate(counters)]
        if not any(each.is_meta for each in outputs):
            kernel(outputs)
        for index, (result, output, counter) in enumerate(zip(results, outputs, counters, strict=True)):
            if result is not output:
                dispatch.store(result._here(), output._here())
            if counter is not None:
                counter.value = versions[index]
            if index in self._names:
                about_to_read(NAMES_KEY)
                vars(result)[NAMES_KEY] = self._names[index]
        return results


def _allocated(type: TensorType, strides: Shape, device: devices.device) -> Tensor:
    return dispatch.apply(ops.full, (), {"value": 0, "dtype": type.dtype, "shape": type.shape}, strides, device)


def tensors_in(values: Any) -> list[Tensor]:
    """The tensors among `values`, also those in a list or tuple."""
    items = (item for each in values for item in (each if isinstance(each, list | tuple) else [each]))
    return [item for item in items if isinstance(item, Tensor)]


def supplied_outputs(op: str, out: Any, involved: Sequence[Tensor]) -> list[Tensor]:
    """`out` as a list, once it is clear that no derivative of `involved`, or of itself, would be lost."""
    supplied = list(out) if isinstance(out, list | tuple) else [out]
    if not all(isinstance(each, Tensor) for each in supplied):
        raise TypeError(f"{op}: out= takes a tensor, or a tuple of them, got {type(out).__name__}")
    if current.modes.records and any(each.requires_grad for each in (*involved, *supplied)):
        raise RuntimeError(f"{op}: out= is not differentiable, but one of the tensors requires grad")
    if current.modes.forward_grad and any(tangents.tangent_of(each) is not None for each in (*involved, *supplied)):
        raise NotImplementedError(f"{op}: out= does not support forward mode, but one of the tensors has a tangent")
    return supplied


def deliver(op: str, out: Any, result: Any, arguments: Sequence[Any], is_elementwise: bool) -> Any:
    """Put the result of a built-in function into `out`."""
    if type(result) is tuple:  # in PyTorch, only functions with named results fill several tensors
        raise TypeError(f"{op}: out= is not among the arguments of this form")
    results, inputs = tensors_in([result]), tensors_in(arguments)
    supplied = supplied_outputs(op, out, results)
    if len(supplied) != len(results):
        raise TypeError(f"{op}: out= needs {len(results)} tensors, got {len(supplied)}")
    context = MetaContext(op, inputs, supplied)
    with context._checking():
        for target, value in zip(supplied, results, strict=True):
            overlap = memory.overlap_partly if is_elementwise else _overlap if op in _KEEP_THEIR_INPUTS else None
            if overlap and any(overlap(target._here(), each._here()) for each in inputs):
                raise RuntimeError(f"{op}: out= overlaps an input; clone() the input first")
            context._fit(target, value._type, value._dense_strides(), value.device, may_cast=is_elementwise)
    for target, value in zip(supplied, results, strict=True):
        dispatch.store(target._here(), value.to(target.dtype)._here())
    return out if isinstance(result, Tensor) else type(result)(*supplied)


def _overlap(a: Tensor, b: Tensor) -> bool:
    return a._type.numel != 0 and ((a._data is b._data and not a.is_meta) or memory.overlap_partly(a, b))

"""Small conveniences that PyTorch programs use."""

from __future__ import annotations

from typing import Any

import numpy as np

from aotgrad.frontend import absent as absent, dispatch, memory, pickling as pickling, symbolic
from aotgrad.frontend.functions import conversion, creation
from aotgrad.frontend.functions.binding import method, require_tensors
from aotgrad.frontend.functions.promotion import Operand, common_dtype, fitted
from aotgrad.frontend.modes import current, require_python
from aotgrad.frontend.storage import Storage
from aotgrad.frontend.tensor import Tensor
from aotgrad.ir import ops
from aotgrad.runtime import devices, dlpack, dtypes

newaxis = None


def set_default_dtype(d: dtypes.dtype, /) -> None:
    """Choose, for all threads, the dtype of Python floats and of new tensors."""
    if not (isinstance(d, dtypes.dtype) and d.is_floating_point):
        raise TypeError(f"set_default_dtype: expected a floating point dtype, got {d!r}")
    require_python("sets the default dtype")
    dtypes.DEFAULT[dtypes.Kind.FLOAT] = d


def result_type(tensor: Operand, other: Operand) -> dtypes.dtype:
    """The dtype that arithmetic on the two would have."""
    return common_dtype("result_type", tensor, other)


def from_dlpack(ext_tensor: Any, *, device: creation.Device = None, copy: bool | None = None) -> Tensor:
    """A tensor on the memory of another library's array, or of a DLPack capsule."""
    if isinstance(ext_tensor, Tensor) and ext_tensor.is_cpu and not ext_tensor.requires_grad:
        ext_tensor = ext_tensor.numpy()  # capsules would form a chain, which NumPy frees by recursion
    array = ext_tensor if isinstance(ext_tensor, np.ndarray) else dlpack.imported(ext_tensor)
    result: Tensor = creation.from_numpy(array.copy() if copy else array)
    if copy is False and device is not None and devices.device(device) != result.device:
        raise ValueError(f"from_dlpack: copy=False, but the memory is on the CPU and not on {device}")
    return conversion.to(result, device=device)


def detach(input: Tensor) -> Tensor:
    """The same memory, without history."""
    require_tensors("detach", input)
    return input.detach()


@method
def is_complex(input: Tensor) -> bool:
    """Always false: there are no complex dtypes."""
    return False


@method
def is_signed(input: Tensor) -> bool:
    """Whether the dtype has negative numbers."""
    return input.dtype.is_signed


@method
def is_nonzero(input: Tensor) -> bool:
    """Whether the only element is not zero, as a Python bool."""
    return bool(input)


@method
def is_same_size(input: Tensor, other: Tensor) -> bool:
    """Whether the shapes are equal."""
    require_tensors("is_same_size", other)
    return input.shape == other.shape


@method
def get_device(input: Tensor) -> int:
    """The index of its GPU, or -1."""
    return input.device.index or 0 if input.is_cuda else -1


@method
def data_ptr(input: Tensor) -> int:
    """Whoever has the address can touch the memory at any time, as through `numpy()`."""
    if input.is_meta or input._type.numel == 0:
        return 0
    if current.recorder is None and memory.settle_on_gpu(input):
        return int(input._data.address)
    return memory.expose(memory.array_of(input, "asks for a tensor's address")).ctypes.data


@method
def storage_offset(input: Tensor) -> int:
    """How many elements into its memory the tensor starts."""
    if current.recorder is None and memory.settle_on_gpu(input):
        return int(input._data.offset)
    array = memory.array_of(input, "asks where a tensor lies in its memory")
    return Storage.of(array).offset_of(array)


@method
def as_subclass(input: Tensor, cls: type[Tensor]) -> Tensor:
    """The same memory and history, as an instance of `cls`."""
    alias: Tensor = input.view(input.shape)
    alias.__class__ = cls
    return alias


def fill(input: Tensor, value: Operand) -> Tensor:
    """A tensor like `input`, filled with `value`."""
    return conversion.fill_(conversion.clone(input), value)


@method
def fill_diagonal_(input: Tensor, fill_value: Operand, wrap: bool = False) -> Tensor:
    """With `wrap`, the diagonal of a tall matrix starts again, one row after it ends."""
    shape = input._type.shape
    if len(shape) < 2 or (len(shape) > 2 and not all(symbolic.equal(size, shape[0]) for size in shape)):
        raise RuntimeError(f"fill_diagonal_: expected a matrix, or more dimensions of one size, got {input._type}")
    rows, *others = (
        ops.reshape(creation.positions(size), shape=ops.replace_at((1,) * len(shape), dim, size))
        for dim, size in enumerate(shape)
    )
    if wrap:
        rows = rows % symbolic.wrap(shape[1] + 1)
    is_diagonal = ops.eq(rows, others[0])
    for other in others[1:]:
        is_diagonal = is_diagonal & ops.eq(rows, other)
    value = fitted("fill_diagonal_", fill_value, input.dtype)
    return dispatch.write("fill_diagonal_", input, lambda old: ops.where(is_diagonal, value, old), [value])

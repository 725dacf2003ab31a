"""Convolutions, and the patches that they multiply."""

from __future__ import annotations

from collections.abc import Sequence

from aotgrad.frontend import dispatch, symbolic
from aotgrad.frontend.functions.binding import require_tensors, rounded_once
from aotgrad.frontend.functions.conversion import contiguous
from aotgrad.frontend.functions.indexing import reshaped
from aotgrad.frontend.functions.promotion import require_kind
from aotgrad.frontend.nn.functional.sliding import (
    Ints,
    checked_sizes,
    require_elements,
    require_images,
    slidings_from,
    window_count,
)
from aotgrad.frontend.tensor import Tensor
from aotgrad.ir import ops, sizes
from aotgrad.ir.op import Op
from aotgrad.ir.ops.windows import Sliding
from aotgrad.ir.sizes import Size
from aotgrad.ir.types import contiguous_strides
from aotgrad.runtime.dtypes import Kind


def _require_operands(op: str, rank: int, x: Tensor, weight: Tensor, groups: int) -> None:
    require_images(op, x, rank)
    require_tensors(op, weight)
    if symbolic.plain_int(op, groups) < 1:
        raise RuntimeError(f"{op}: groups must be positive, got {groups}")
    if weight.ndim != rank + 2 or weight.dtype is not x.dtype:
        raise RuntimeError(f"{op}: the weight {weight._type} does not fit the input {x._type}")
    if weight.shape[0] < groups or weight.shape[0] % groups != 0:
        raise RuntimeError(f"{op}: the weight {weight._type} cannot be split into {groups} groups")
    require_kind(op, x, Kind.INTEGER)
    require_elements(op, weight, rank)
    require_elements(op, x, rank)


def _require_channels(op: str, x: Tensor, weight: Tensor, expected: Size) -> None:
    if not symbolic.equal(x._type.shape[1 - weight.ndim], expected):
        raise RuntimeError(f"{op}: the weight {weight._type} needs an input with {expected} channels, got {x._type}")


def _applied(
    primitive: Op, x: Tensor, weight: Tensor, groups: int, slidings: Sequence[Sliding], extent: Sequence[Size]
) -> Tensor:
    """The primitive wants a batch, two dimensions to slide over, and any groups as a dimension before all others."""
    rank = len(slidings)
    batch, (channels, *image) = x._type.shape[: -rank - 1], x._type.shape[-rank - 1 :]
    (rows, *row), width = weight._type.shape, (1,) * (2 - rank)
    split = (groups,) if groups > 1 else ()
    x = ops.reshape(x, shape=(sizes.product(batch), *split, channels // groups, *image, *width))
    y = primitive(
        x.transpose(0, 1) if split else x,
        ops.reshape(weight, shape=(*split, rows // groups, *row, *width)),
        slidings=(*slidings, Sliding(1, 1, 0))[:2],
        extent=(*extent, *width),
    )
    return reshaped(contiguous(y.transpose(0, 1)) if split else y, (*batch, groups * y._type.shape[-3], *extent))


def _with_bias(op: str, y: Tensor, bias: Tensor | None, rank: int) -> Tensor:
    if bias is None:
        return y
    require_tensors(op, bias)
    channels = y._type.shape[-rank - 1]
    if bias.dtype is not y.dtype or bias.ndim != 1 or not symbolic.equal(bias._type.numel, channels):
        raise RuntimeError(f"{op}: the bias {bias._type} does not fit the result {y._type}")
    return y + ops.reshape(bias, shape=(channels, *(1,) * rank))


def require_padding_name(op: str, padding: str, strides: Sequence[int], error: type[Exception]) -> None:
    if padding not in ("same", "valid"):
        raise error(f"{op}: padding must be 'same', 'valid' or numbers, got {padding!r}")
    if padding == "same" and any(each != 1 for each in strides):
        raise error(f"{op}: padding='same' needs a stride of 1, got {strides}")


def _convolve(
    rank: int,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Ints,
    padding: Ints | str,
    dilation: Ints,
    groups: int,
) -> Tensor:
    op = f"conv{rank}d"
    _require_operands(op, rank, x, weight, groups)
    _require_channels(op, x, weight, weight._type.shape[1] * groups)
    slidings = slidings_from(op, rank, stride, dilation, 0 if isinstance(padding, str) else padding)
    axes = list(zip(range(x.ndim - rank, x.ndim), slidings, weight._type.shape[2:], strict=True))
    if isinstance(padding, str):
        require_padding_name(op, padding, [each.stride for each in slidings], RuntimeError)
    if padding == "same":
        slidings = [each._replace(padding=(each.span(taps) - 1) // 2) for _, each, taps in axes]
        extent = x._type.shape[-rank:]
    else:
        extent = tuple(window_count(op, x, *axis) for axis in axes)
    return _with_bias(op, _applied(ops.convolve, x, weight, groups, slidings, extent), bias, rank)


def _convolve_transposed(
    rank: int,
    y: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Ints,
    padding: Ints,
    output_padding: Ints,
    groups: int,
    dilation: Ints,
) -> Tensor:
    op = f"conv_transpose{rank}d"
    _require_operands(op, rank, y, weight, groups)
    _require_channels(op, y, weight, weight._type.shape[0])
    slidings, extent = slidings_from(op, rank, stride, dilation, padding), []
    extras = checked_sizes(op, "output_padding", output_padding, rank, 0)
    for each, count, taps, extra in zip(slidings, y._type.shape[-rank:], weight._type.shape[2:], extras, strict=True):
        error = RuntimeError(f"{op}: output_padding must be less than the stride or the dilation, got {output_padding}")
        symbolic.require_at_most(extra + 1, max(each.stride, each.dilation), error)
        extent.append(each.reach(count, taps) - 2 * each.padding + extra)
        symbolic.require_at_most(1, extent[-1], RuntimeError(f"{op}: padding {padding} leaves nothing of {y._type}"))
    return _with_bias(op, _applied(ops.convolve_transposed, y, weight, groups, slidings, extent), bias, rank)


@rounded_once
def conv1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Ints | str = 0,
    dilation: Ints = 1,
    groups: int = 1,
) -> Tensor:
    """Slides filters (out, in / groups, width) over an input (batch, in, length)."""
    return _convolve(1, input, weight, bias, stride, padding, dilation, groups)


@rounded_once
def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Ints | str = 0,
    dilation: Ints = 1,
    groups: int = 1,
) -> Tensor:
    """Slides filters (out, in / groups, height, width) over images (batch, in, height, width)."""
    return _convolve(2, input, weight, bias, stride, padding, dilation, groups)


@rounded_once
def conv_transpose1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Ints = 0,
    output_padding: Ints = 0,
    groups: int = 1,
    dilation: Ints = 1,
) -> Tensor:
    """The transpose of `conv1d`. The filters are (in, out / groups, width)."""
    return _convolve_transposed(1, input, weight, bias, stride, padding, output_padding, groups, dilation)


@rounded_once
def conv_transpose2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Ints = 0,
    output_padding: Ints = 0,
    groups: int = 1,
    dilation: Ints = 1,
) -> Tensor:
    """The transpose of `conv2d`. The filters are (in, out / groups, height, width)."""
    return _convolve_transposed(2, input, weight, bias, stride, padding, output_padding, groups, dilation)


def unfold(input: Tensor, kernel_size: Ints, dilation: Ints = 1, padding: Ints = 0, stride: Ints = 1) -> Tensor:
    """A column for each window of an image, which holds all its channels and taps."""
    require_images("unfold", input, 2)
    require_elements("unfold", input, 3)
    slidings = slidings_from("unfold", 2, stride, dilation, padding)
    kernel = checked_sizes("unfold", "kernel_size", kernel_size, 2, 1)
    x, down = input, input.ndim - 2
    for dim, sliding, taps in zip((down, down + 1), slidings, kernel, strict=True):
        count = window_count("unfold", input, dim, sliding, taps)
        x = sliding.windows(sliding.padded(x, dim, count, taps), dim, count, taps)
    x = x.movedim((-2, -1), (down, down + 1))
    shape = x._type.shape
    columns = dispatch.restrided(x, contiguous_strides(shape))
    return reshaped(columns, (*shape[:-5], sizes.product(shape[-5:-2]), sizes.product(shape[-2:])))

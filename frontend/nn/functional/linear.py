"""Linear maps, of vectors and of labels."""

from __future__ import annotations

from aotgrad.frontend import symbolic
from aotgrad.frontend.errors import reject_options
from aotgrad.frontend.functions import elementwise, reductions
from aotgrad.frontend.functions.binding import function, require_tensors, rounded_once
from aotgrad.frontend.functions.conversion import contiguous
from aotgrad.frontend.functions.creation import positions
from aotgrad.frontend.functions.elementwise import where
from aotgrad.frontend.functions.indexing import checked_positions, index_add, require_integers, take
from aotgrad.frontend.functions.products import multiply
from aotgrad.frontend.functions.promotion import converted, filled
from aotgrad.frontend.functions.summation import einsum
from aotgrad.frontend.modes import current, no_grad
from aotgrad.frontend.tensor import Tensor
from aotgrad.ir import ops
from aotgrad.ir.sizes import Size
from aotgrad.runtime import dtypes


def _biased(op: str, product: Tensor, bias: Tensor | None) -> Tensor:
    if bias is None:
        return product
    require_tensors(op, bias)
    if bias.dtype is not product.dtype:
        raise RuntimeError(f"{op}: the bias {bias._type} does not fit the product {product._type}")
    ops.expand.meta(op, bias._type, shape=product._type.shape)
    return product + bias


@function
@rounded_once
def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """input @ weight.T + bias."""
    require_tensors("linear", input, weight)
    if weight.ndim not in (1, 2) or input._type.shape[-1:] != weight._type.shape[-1:]:
        raise RuntimeError(f"linear: the input {input._type} does not fit the weight {weight._type}")
    return _biased("linear", multiply("linear", input, weight.t()), bias)


@rounded_once
def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """input1 @ weight[k] @ input2 + bias[k], for each output k."""
    require_tensors("bilinear", input1, input2, weight)
    left, right, shape = (each._type.shape for each in (input1, input2, weight))
    if len(shape) != 3 or left[:-1] != right[:-1] or left[-1:] + right[-1:] != shape[1:]:
        raise RuntimeError(f"bilinear: the inputs {input1._type} and {input2._type} do not fit {weight._type}")
    return _biased("bilinear", contiguous(einsum("...i,oij,...j->...o", input1, weight, input2)), bias)


def _limit_norms(weight: Tensor, places: Tensor, max_norm: float, norm_type: float) -> None:
    rows = take(weight, 0, places)
    norms = reductions.norm(rows, norm_type, -1, True)
    weight[places] = where(norms > max_norm, rows * (max_norm / (norms + 1e-7)), rows)


def _with_shared_gradient(rows: Tensor, places: Tensor, count: Size) -> Tensor:
    """`rows`, with each gradient divided by the number of times that its place occurs."""
    listed, fixed = places.flatten(), rows.detach()
    uses = index_add(filled(0, dtypes.int64, (count,)), 0, listed, filled(1, dtypes.int64, listed._type.shape))
    return fixed + where(elementwise.isfinite(fixed), rows - fixed, 0) / take(uses, 0, places.unsqueeze(-1))


def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """The rows of `weight` that `input` names. Row `padding_idx` gets no gradient.

    Those that are longer than `max_norm` are first shortened in place.
    """
    require_tensors("embedding", weight)
    reject_options("embedding", sparse=sparse and weight.requires_grad and current.modes.records)
    require_integers("embedding", input)
    if weight.ndim != 2:
        raise RuntimeError(f"embedding: the weight must be a matrix, got {weight._type}")
    count = weight._type.shape[0]
    fault = ops.Fault(IndexError, f"embedding: index {{}} is out of bounds for {count} rows")
    padding = padding_row(padding_idx, weight.shape[0])
    places = checked_positions(input, count, fault)
    if max_norm is not None:
        with no_grad():
            _limit_norms(weight.detach(), places.flatten(), max_norm, norm_type)
    rows = take(weight, 0, places)
    if scale_grad_by_freq and weight.requires_grad:
        rows = _with_shared_gradient(rows, places, count)
    if padding is None:
        return rows
    return contiguous(where(elementwise.eq(input, padding).unsqueeze(-1), rows.detach(), rows))


def padding_row(padding_idx: int | None, count: int) -> int | None:
    if padding_idx is not None and not -count <= padding_idx < count:
        raise AssertionError(f"embedding: padding_idx {padding_idx} is out of bounds for {count} rows")
    return None if padding_idx is None else padding_idx % count


def one_hot(input: Tensor, num_classes: int = -1) -> Tensor:
    """Without `num_classes` the largest label decides, so a compiled function has to give it."""
    require_tensors("one_hot", input)
    if input.dtype is not dtypes.int64:
        raise RuntimeError(f"one_hot: class labels must be int64, got {input._type}")
    classes = symbolic.unwrap(num_classes)
    if classes == -1 and input._type.numel != 0:
        classes = int(input.max()) + 1
    symbolic.require_at_most(1, classes, RuntimeError(f"one_hot: there are no classes for {input._type}"))
    fault = ops.Fault(RuntimeError, f"one_hot: label {{}} is out of bounds for {classes} classes")
    return converted(ops.eq(checked_positions(input, classes, fault).unsqueeze(-1), positions(classes)), dtypes.int64)

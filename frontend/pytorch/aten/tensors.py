"""Arithmetic, reductions, views, indexing and creation."""

from __future__ import annotations

import string
from collections.abc import Sequence
from typing import Any

import aotgrad
from aotgrad.frontend import symbolic
from aotgrad.frontend.functions.indexing import laid_out
from aotgrad.frontend.pytorch.aten.table import Implementation, adopt, define, implements
from aotgrad.frontend.tensor import Tensor

# Element by element

_CDIST_MODES = "use_mm_for_euclid_dist_if_necessary", "use_mm_for_euclid_dist", "donot_use_mm_for_euclid_dist"

adopt(
    aotgrad,
    "abs acos acosh add addcdiv addcmul asin asinh atan atan2 atanh bitwise_and bitwise_left_shift bitwise_not "
    "bitwise_or bitwise_right_shift bitwise_xor ceil clamp clamp_max clamp_min copysign cos cosh deg2rad digamma div "
    "eq erf erfc erfinv exp exp2 expm1 floor floor_divide fmax fmin fmod frac ge gt heaviside hypot isclose isfinite "
    "isin isinf isnan isneginf isposinf le lerp lgamma log log10 log1p log2 logaddexp logaddexp2 logical_and "
    "logical_not logical_or logical_xor logit lt masked_fill maximum minimum mul nan_to_num ne neg polygamma pow "
    "rad2deg reciprocal relu remainder round rsqrt sgn sigmoid sign signbit sin sinc sinh sqrt square sub tan tanh "
    "trunc where xlogy",
)
adopt(aotgrad.special, "entr xlog1py", "special_")
define(
    {
        "add.Scalar": lambda x, y, alpha: aotgrad.add(x, y, alpha=alpha),
        "sub.Scalar": lambda x, y, alpha: aotgrad.sub(x, y, alpha=alpha),
        "rsub": lambda x, y, alpha: aotgrad.rsub(x, y, alpha=alpha),
        "__and__": aotgrad.bitwise_and,
        "__or__": aotgrad.bitwise_or,
        "__xor__": aotgrad.bitwise_xor,
        "__lshift__": aotgrad.bitwise_left_shift,
        "__rshift__": aotgrad.bitwise_right_shift,
        "__iand__": lambda x, y: x.bitwise_and_(y),
        "__ior__": lambda x, y: x.bitwise_or_(y),
        "__ixor__": lambda x, y: x.bitwise_xor_(y),
        "polygamma_": lambda x, n: x.polygamma_(n),
    }
)

# Reductions, order and products

adopt(
    aotgrad,
    "addbmm addmm addmv addr all amax amin aminmax any argmax argmin argsort baddbmm bincount bmm bucketize "
    "cholesky_inverse cholesky_solve count_nonzero cummax cummin cumprod cumsum dot equal kthvalue logcumsumexp "
    "logsumexp matmul max mean median min mm mv nanmedian nansum outer prod renorm searchsorted sort sum topk trace",
)
adopt(
    aotgrad.linalg, "cholesky cholesky_ex cross det inv inv_ex qr slogdet solve solve_triangular vector_norm", "linalg_"
)
define(
    {
        "_softmax": lambda x, dim, to_float: x.softmax(dim, aotgrad.float32 if to_float else None),
        "_log_softmax": lambda x, dim, to_float: x.log_softmax(dim, aotgrad.float32 if to_float else None),
        "softmax": aotgrad.softmax,
        "log_softmax": aotgrad.log_softmax,
        "einsum": lambda equation, operands, path=None: aotgrad.einsum(equation, *operands),
        "tensordot": lambda a, b, left, right: aotgrad.tensordot(a, b, (left, right)),
        "_cdist_forward cdist": lambda a, b, p, mode: aotgrad.cdist(a, b, p, _CDIST_MODES[mode or 0]),
        "_unique2": lambda x, *flags: x.unique(True, True, True),
        "unique_dim": lambda x, dim, *flags: x.unique(True, True, True, dim),
        "logdet": aotgrad.logdet,
    }
)


adopt(aotgrad, "std std_mean var var_mean")


@implements("_trilinear")
def _product_of_three(a: Tensor, b: Tensor, c: Tensor, *dims: Any) -> Any:
    """`dims` are those that each operand lacks, and then those that are summed."""
    letters = string.ascii_letters[: a.ndim + len(dims[0])]
    terms = ["".join(x for dim, x in enumerate(letters) if dim not in absent) for absent in dims[:4]]
    return aotgrad.einsum(f"{','.join(terms[:3])}->{terms[3]}", a, b, c)


@implements("_pdist_forward")
def _distances_between_rows(x: Tensor, p: float) -> Any:
    first, second = aotgrad.triu_indices(x.shape[0], x.shape[0], 1)
    return aotgrad.linalg.vector_norm(x[first] - x[second], p, 1)


# Views and copies

adopt(
    aotgrad.Tensor,
    "chunk clone contiguous detach diag_embed diagonal expand_as flatten flip movedim narrow permute repeat reshape "
    "reshape_as select split squeeze squeeze_ t t_ transpose transpose_ tril triu type_as unbind unflatten unfold "
    "unsqueeze unsqueeze_ copy_ fill_ zero_ swapaxes_ swapdims_",
)
adopt(aotgrad, "cat stack")
define(
    {
        # A reshape is a view wherever the strides allow one, and each step gives its result PyTorch's.
        "view.default _unsafe_view": lambda x, shape: x.reshape(shape),
        "view_as": lambda x, other: x.reshape(other.shape),
        "_reshape_alias": lambda x, shape, strides: x.reshape(shape),
        "alias lift_fresh resolve_conj resolve_neg": lambda x: x.reshape(x.shape),
        "lift_fresh_copy": aotgrad.clone,
        "detach_": lambda x: x.detach() if x._is_view() else x.detach_(),
        "expand": lambda x, shape, implicit: x.expand(shape),
        "split_with_sizes unsafe_split unsafe_split_with_sizes": aotgrad.split,
        "roll": lambda x, shifts, dims: x.roll(shifts, dims or None),
        "as_strided": aotgrad.as_strided,
        "copy": lambda x, source, non_blocking: aotgrad.empty_like(x).copy_(source),
        "fill": lambda x, value: aotgrad.empty_like(x).fill_(value),
        "zero": aotgrad.zeros_like,
        "_to_copy": lambda x, **options: x.to(copy=True, **options),
        "to.dtype to.other": lambda x, target, non_blocking, copy, layout: x.to(
            target, copy=copy, memory_format=layout
        ),
        "to.device": lambda x, device, dtype, non_blocking, copy, layout: x.to(dtype, copy=copy, memory_format=layout),
        "to.dtype_layout": lambda x, **options: x.to(**options),
    }
)


@implements("slice")
def _sliced(x: Tensor, dim: int, start: Any, end: Any, step: int) -> Tensor:
    is_open = type(end) is int and end >= 2**62  # how ATen spells a missing end
    return x[(slice(None),) * (dim % x.ndim) + (slice(start, None if is_open else end, step),)]


def _replacing(view: Implementation) -> Implementation:
    def replaced(x: Tensor, source: Tensor, *args: Any) -> Any:
        result = x.clone()
        view(result, *args).copy_(source)
        return result

    return replaced


_VIEWS = {"slice": _sliced, "select": aotgrad.select, "diagonal": aotgrad.diagonal, "as_strided": aotgrad.as_strided}
define({f"{name}_scatter": _replacing(view) for name, view in _VIEWS.items()})

# Indexing

adopt(
    aotgrad,
    "gather index_add index_copy index_fill index_select masked_scatter masked_select nonzero nonzero_static "
    "repeat_interleave scatter scatter_add scatter_reduce take",
)


def _key(indices: Sequence[Tensor | None]) -> tuple[Any, ...]:
    return tuple(slice(None) if each is None else each for each in indices)


@implements("index _unsafe_index")
def _indexed(x: Tensor, indices: Sequence[Tensor | None]) -> Any:
    return x[_key(indices)].clone()


@implements("index_put _unsafe_index_put")
def _with_values_at(x: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool) -> Any:
    if not accumulate:
        result = x.clone()
        result[_key(indices)] = values
        return result
    if all(each is not None for each in indices):
        return x.index_put(indices, values, True)
    numbers = aotgrad.arange(x.numel()).reshape(x.shape)
    return x.flatten().index_put([numbers[_key(indices)]], values, True).reshape(x.shape)


@implements("put")
def _with_values_at_flat(x: Tensor, places: Tensor, values: Tensor, accumulate: bool) -> Any:
    return x.flatten().index_put([places.flatten()], values.flatten(), accumulate).reshape(x.shape)


@implements("index_reduce")
def _reduced_into(x: Tensor, dim: int, index: Tensor, source: Tensor, reduction: str, include_self: bool) -> Any:
    places = index.long().reshape([-1 if each == dim % x.ndim else 1 for each in range(x.ndim)]).expand_as(source)
    return x.scatter_reduce(dim, places, source, reduction, include_self=include_self)


# Creation

adopt(
    aotgrad,
    "arange empty_like eye full full_like linspace logspace ones ones_like rand rand_like randint randint_like randn "
    "randn_like randperm scalar_tensor tril_indices triu_indices zeros zeros_like empty multinomial",
)
adopt(aotgrad.Tensor, "bernoulli_ exponential_ new_empty new_full new_ones new_zeros normal_ uniform_")
define(
    {
        "bernoulli.default": aotgrad.bernoulli,
        "bernoulli": lambda x, p: aotgrad.empty_like(x).bernoulli_(p),
        "normal": aotgrad.normal,
        "_efficientzerotensor": aotgrad.zeros,
        "normal_functional": lambda x, mean, std: aotgrad.empty_like(x).normal_(mean, std),
        "uniform": lambda x, low, high: aotgrad.empty_like(x).uniform_(low, high),
        "exponential": lambda x, rate: aotgrad.empty_like(x).exponential_(rate),
        "empty_permuted": lambda shape, order, **options: aotgrad.empty(shape, **options),
        "new_empty_strided": lambda x, shape, strides, dtype=None: _with_strides(shape, strides, dtype or x.dtype),
    }
)


@implements("empty_strided")
def _with_strides(shape: Sequence[Any], strides: Sequence[Any], dtype: Any = None) -> Any:
    return laid_out(aotgrad.zeros(shape, dtype=dtype), tuple(map(symbolic.unwrap, strides)))


# What PyTorch's own decompositions lead to


@implements("broadcast_in_dim", "prims")
def _broadcast_along(x: Tensor, shape: Sequence[Any], dims: Sequence[int]) -> Any:
    own = dict(zip(dims, x.shape, strict=True))
    return x.reshape([own.get(dim, 1) for dim in range(len(shape))]).expand(shape)


define(
    {
        "convert_element_type": lambda x, dtype: x.to(dtype),
        "iota": lambda length, start, step, dtype, requires_grad: aotgrad.arange(length, dtype=dtype) * step + start,
        "view_of": lambda x: x.reshape(x.shape),
        "collapse_view": aotgrad.flatten,
        "split_dim": lambda x, dim, outer: x.unflatten(dim, (outer, x.shape[dim] // outer)),
        "squeeze": aotgrad.squeeze,
        "transpose": aotgrad.permute,
        "rev": aotgrad.flip,
        "sum": lambda x, dims, output_dtype=None: x.sum(dims, dtype=output_dtype or x.dtype) if dims else x.clone(),
        "amax": lambda x, dims, output_dtype=None: x.amax(dims) if dims else x.clone(),
        "amin": lambda x, dims, output_dtype=None: x.amin(dims) if dims else x.clone(),
        "div": lambda x, y: aotgrad.div(x, y, rounding_mode=None if x.is_floating_point() else "trunc"),
    },
    "prims",
)
_PRIMITIVES = "abs add cat clone eq exp ge gt le log lt maximum minimum mul ne neg pow reshape sqrt sub where"
define({name: getattr(aotgrad, name) for name in _PRIMITIVES.split()}, "prims")

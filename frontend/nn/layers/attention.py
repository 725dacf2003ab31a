"""Attention with several heads."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from aotgrad.frontend.functions import creation, shapes
from aotgrad.frontend.functions.creation import Device, DType
from aotgrad.frontend.nn import init
from aotgrad.frontend.nn.functional import attention, linear
from aotgrad.frontend.nn.functional.dropout import dropout
from aotgrad.frontend.nn.functional.padding import pad
from aotgrad.frontend.nn.layers.linear import Linear
from aotgrad.frontend.nn.module import Module, Parameter
from aotgrad.frontend.tensor import Tensor
from aotgrad.runtime import dtypes


def _as_penalty(name: str, mask: Tensor, dtype: dtypes.dtype) -> Any:
    """What to add to the scores. A bool mask is true where attention is forbidden."""
    if mask.dtype is dtypes.bool:
        return mask.new_zeros(mask.shape, dtype=dtype).masked_fill(mask, -math.inf)
    if not mask.is_floating_point():
        raise AssertionError(f"MultiheadAttention: {name} must be bool or floating point, got {mask._type}")
    return mask


class MultiheadAttention(Module):
    """Attention in several heads, with its projections. Returns the output and the weights."""

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        if embed_dim <= 0 or num_heads <= 0:
            raise ValueError(f"MultiheadAttention: embed_dim {embed_dim} and num_heads {num_heads} must be positive")
        if embed_dim % num_heads:
            raise AssertionError(f"MultiheadAttention: embed_dim {embed_dim} cannot be shared by {num_heads} heads")
        super().__init__()
        self.embed_dim = embed_dim
        self.kdim = embed_dim if kdim is None else kdim
        self.vdim = embed_dim if vdim is None else vdim
        self.num_heads = num_heads
        self.head_dim = embed_dim // num_heads
        self.dropout = dropout
        self.batch_first = batch_first
        self.add_zero_attn = add_zero_attn

        def register(name: str, is_present: bool, *shape: int) -> None:
            self.register_parameter(
                name, Parameter(creation.empty(shape, device=device, dtype=dtype)) if is_present else None
            )

        is_packed = self.kdim == self.vdim == embed_dim
        register("in_proj_weight", is_packed, 3 * embed_dim, embed_dim)
        for name, inputs in (("q", embed_dim), ("k", self.kdim), ("v", self.vdim)):
            register(f"{name}_proj_weight", not is_packed, embed_dim, inputs)
        register("in_proj_bias", bias, 3 * embed_dim)
        register("bias_k", add_bias_kv, 1, 1, embed_dim)
        register("bias_v", add_bias_kv, 1, 1, embed_dim)
        self.out_proj = Linear(embed_dim, embed_dim, bias, device, dtype)
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        for fill, parameters in (
            (init.xavier_uniform_, (self.in_proj_weight, self.q_proj_weight, self.k_proj_weight, self.v_proj_weight)),
            (init.zeros_, (self.in_proj_bias, self.out_proj.bias)),
            (init.xavier_normal_, (self.bias_k, self.bias_v)),
        ):
            for parameter in parameters:
                if parameter is not None:
                    fill(parameter)

    def _heads(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        """The projections of query, key and value, each as (batch, head, position, feature)."""
        separate = self.q_proj_weight, self.k_proj_weight, self.v_proj_weight
        weights = separate if self.in_proj_weight is None else self.in_proj_weight.chunk(3)
        biases = [None] * 3 if self.in_proj_bias is None else self.in_proj_bias.chunk(3)
        projected = map(linear.linear, inputs, weights, biases)
        return [x.reshape(*x.shape[:2], self.num_heads, self.head_dim).transpose(1, 2) for x in projected]

    def _extended(self, heads: Tensor, bias: Tensor | None) -> Tensor:
        """Keys or values, and after them the positions that `add_bias_kv` and `add_zero_attn` ask for."""
        if bias is not None:
            learned = bias.reshape(self.num_heads, 1, self.head_dim).expand(heads.shape[0], -1, -1, -1)
            heads = shapes.cat([heads, learned], 2)
        return pad(heads, (0, 0, 0, 1)) if self.add_zero_attn else heads

    def _penalty(self, query: Tensor, key: Tensor, attn_mask: Tensor | None, padding: Tensor | None) -> Tensor | None:
        """Both masks as one, which broadcasts to (batch, head, query, key)."""
        (batch, heads, queries, _), keys = query.shape, key.shape[2]
        if attn_mask is not None:
            if attn_mask.shape not in ((queries, keys), (batch * heads, queries, keys)):
                raise RuntimeError(f"MultiheadAttention: attn_mask {attn_mask._type} does not fit {queries} x {keys}")
            attn_mask = _as_penalty("attn_mask", attn_mask, query.dtype)
            attn_mask = attn_mask.reshape(batch, heads, queries, keys) if attn_mask.ndim == 3 else attn_mask
        if padding is None:
            return attn_mask
        if padding.shape != (batch, keys):
            raise AssertionError(f"MultiheadAttention: key_padding_mask {padding._type} does not fit {batch} x {keys}")
        penalty: Tensor = _as_penalty("key_padding_mask", padding, query.dtype).reshape(batch, 1, 1, keys)
        return penalty if attn_mask is None else penalty + attn_mask

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """`is_causal` only promises that `attn_mask` is the causal mask."""
        inputs, is_batched = [query, key, value], query.ndim == 3
        if query.ndim not in (2, 3) or key.ndim != query.ndim or key.shape[:-1] != value.shape[:-1]:
            raise AssertionError(f"MultiheadAttention: {query._type}, {key._type} and {value._type} do not fit")
        if is_causal and attn_mask is None:
            raise RuntimeError("MultiheadAttention: is_causal describes attn_mask, which must be given too")
        if not is_batched:
            inputs = [each.unsqueeze(0) for each in inputs]
            key_padding_mask = None if key_padding_mask is None else key_padding_mask.unsqueeze(0)
        elif not self.batch_first:
            inputs = [each.transpose(0, 1) for each in inputs]
        q, k, v = self._heads(inputs)
        if q.shape[0] != k.shape[0]:
            raise RuntimeError(f"MultiheadAttention: the batches of {query._type} and {key._type} differ")
        penalty, p = self._penalty(q, k, attn_mask, key_padding_mask), self.dropout if self.training else 0.0
        if added := (self.bias_k is not None) + bool(self.add_zero_attn):
            k, v = self._extended(k, self.bias_k), self._extended(v, self.bias_v)
            penalty = None if penalty is None else pad(penalty, (0, added))
        weights = None
        if need_weights:
            scores = q @ k.mT * self.head_dim**-0.5
            weights = dropout((scores if penalty is None else scores + penalty).softmax(-1), p)
            mixed = weights @ v
            weights = weights.mean(1) if average_attn_weights else weights
        else:
            mixed = attention.scaled_dot_product_attention(q, k, v, penalty, p)
        mixed = mixed.transpose(1, 2).flatten(2)
        if not is_batched:
            return self.out_proj(mixed[0]), None if weights is None else weights[0]
        return self.out_proj(mixed if self.batch_first else mixed.transpose(0, 1)), weights

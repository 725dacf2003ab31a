"""Recurrent layers and their cells. A layer is a `scan` of its cell, with all inputs projected beforehand."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from aotgrad.frontend.control import scan
from aotgrad.frontend.functions import creation, elementwise, primitives, shapes
from aotgrad.frontend.functions.binding import require_tensors
from aotgrad.frontend.functions.creation import Device, DType
from aotgrad.frontend.nn import init
from aotgrad.frontend.nn.functional.dropout import dropout
from aotgrad.frontend.nn.functional.linear import linear
from aotgrad.frontend.nn.module import Module, Parameter
from aotgrad.frontend.nn.sequences import PackedSequence, padded_with_mask, repacked
from aotgrad.frontend.tensor import Tensor

State = tuple[Tensor, ...]
"""The hidden state, and for an LSTM the cell state after it."""
Update = Callable[[Tensor, Tensor, State], State]
"""Takes the projections of the input and of the hidden state."""


def _lstm(given: Tensor, recalled: Tensor, state: State) -> State:
    admit, keep, candidate, emit = shapes.chunk(given + recalled, 4, -1)
    cell = keep.sigmoid() * state[1] + admit.sigmoid() * candidate.tanh()
    return emit.sigmoid() * cell.tanh(), cell


def _gru(given: Tensor, recalled: Tensor, state: State) -> State:
    (x_reset, x_keep, x_new), (h_reset, h_keep, h_new) = shapes.chunk(given, 3, -1), shapes.chunk(recalled, 3, -1)
    candidate = (x_new + (x_reset + h_reset).sigmoid() * h_new).tanh()
    return (candidate + (x_keep + h_keep).sigmoid() * (state[0] - candidate),)


_UPDATES: dict[str, Update] = {
    "LSTM": _lstm,
    "GRU": _gru,
    "RNN_TANH": lambda given, recalled, _: (primitives.tanh(given + recalled),),
    "RNN_RELU": lambda given, recalled, _: (elementwise.relu(given + recalled),),
}
_GATES = {"LSTM": 4, "GRU": 3, "RNN_TANH": 1, "RNN_RELU": 1}


def _run(
    mode: str, x: Tensor, mask: Tensor | None, initial: State, weights: Sequence[Any], is_reversed: bool
) -> tuple[State, Tensor]:
    """One direction of one layer. Where `mask` is false, a sequence keeps its state."""
    w_ih, w_hh, b_ih, b_hh, w_hr = weights
    update = _UPDATES[mode]
    if mode != "GRU" and b_ih is not None:  # only a GRU's reset gate tells the two apart
        b_ih, b_hh = b_ih + b_hh, None

    def step(old: State, row: tuple[Tensor, Tensor | None]) -> tuple[State, Tensor]:
        given, is_present = row
        hidden, *rest = update(given, linear(old[0], w_hh, b_hh), old)
        new = hidden if w_hr is None else linear(hidden, w_hr), *rest
        if is_present is not None:
            new = tuple(elementwise.where(is_present, *pair) for pair in zip(new, old, strict=True))
        return new, new[0]

    if not is_reversed:
        return scan(step, initial, (linear(x, w_ih, b_ih), mask))
    final, outputs = scan(step, initial, (linear(x.flip(0), w_ih, b_ih), None if mask is None else mask.flip(0)))
    return final, outputs.flip(0)


def run_layers(
    mode: str,
    x: Tensor,
    mask: Tensor | None,
    initial: State,
    weights: Sequence[Sequence[Any]],
    bidirectional: bool,
    p_dropout: float,
) -> tuple[Tensor, State]:
    """The outputs and the final state. `weights` has an item for each layer and direction, and `x` time first."""
    finals: list[State] = []
    while len(finals) < len(weights):
        x, outputs = dropout(x, p_dropout) if finals else x, []
        for is_reversed in (False, True)[: 1 + bidirectional]:
            run = len(finals)
            final, output = _run(mode, x, mask, tuple(each[run] for each in initial), weights[run], is_reversed)
            finals.append(final)
            outputs.append(output)
        x = shapes.cat(outputs, -1) if bidirectional else outputs[0]
    return x, tuple(shapes.stack(each) for each in zip(*finals, strict=True))


def _plain_mode(nonlinearity: str) -> str:
    if nonlinearity not in ("tanh", "relu"):
        raise ValueError(f"RNN: nonlinearity must be 'tanh' or 'relu', got {nonlinearity!r}")
    return f"RNN_{nonlinearity.upper()}"


class _Recurrent(Module):
    _DEFAULTS: ClassVar[dict[str, Any]] = {"bias": True}
    """The options that `repr` leaves out at these values."""

    def __init__(self, mode: str, input_size: int, hidden_size: int, bias: bool) -> None:
        super().__init__()
        if hidden_size <= 0:
            raise ValueError(f"{type(self).__name__}: hidden_size must be greater than zero, got {hidden_size}")
        self.mode, self.input_size, self.hidden_size, self.bias = mode, input_size, hidden_size, bias

    def _add_weights(self, suffix: str, inputs: int, projected: int, device: Device, dtype: DType) -> None:
        gates = _GATES[self.mode] * self.hidden_size
        sizes = {"weight_ih": (gates, inputs), "weight_hh": (gates, projected or self.hidden_size)}
        sizes_if = {"bias_ih": self.bias and (gates,), "bias_hh": self.bias and (gates,)}
        for name, size in (sizes | sizes_if | {"weight_hr": projected and (projected, self.hidden_size)}).items():
            if size:
                self.register_parameter(name + suffix, Parameter(creation.empty(size, device=device, dtype=dtype)))

    def reset_parameters(self) -> None:
        """Draws new weights."""
        bound = 1 / math.sqrt(self.hidden_size)
        for each in self.parameters():
            init.uniform_(each, -bound, bound)

    def _with_batch(self, input: Tensor, rank: int, dim: int) -> Tensor:
        name = type(self).__name__
        require_tensors(name, input)
        if input.ndim not in (rank - 1, rank):
            raise ValueError(f"{name}: expected an input with {rank - 1} or {rank} dimensions, got {input._type}")
        if input.shape[-1] != self.input_size:
            raise RuntimeError(f"{name}: expected {self.input_size} features, got {input._type}")
        return input if input.ndim == rank else input.unsqueeze(dim)

    def _initial(self, hx: Any, like: Tensor, expected: Sequence[tuple[int, ...]], is_batched: bool) -> State:
        """`expected` are the shapes, whose last dimension but one is the batch."""
        if hx is None:
            return tuple(like.new_zeros(shape) for shape in expected)
        given = tuple(hx) if isinstance(hx, tuple | list) else (hx,)
        require_tensors(type(self).__name__, *given)
        wanted = [shape if is_batched else (*shape[:-2], shape[-1]) for shape in expected]
        if [tuple(each.shape) for each in given] != wanted:
            found = [tuple(each.shape) for each in given]
            raise RuntimeError(f"{type(self).__name__}: expected a hidden state of shapes {wanted}, got {found}")
        return given if is_batched else tuple(each.unsqueeze(-2) for each in given)

    def _returned(self, state: Sequence[Tensor], is_batched: bool) -> Any:
        parts = tuple(each if is_batched else each.squeeze(-2) for each in state)
        return parts if self.mode == "LSTM" else parts[0]

    def extra_repr(self) -> str:
        options = (
            f"{name}={value}" for name, usual in self._DEFAULTS.items() if (value := getattr(self, name)) != usual
        )
        return ", ".join([str(self.input_size), str(self.hidden_size), *options])


class RNNCellBase(_Recurrent):
    """What `RNNCell`, `LSTMCell` and `GRUCell` share."""

    def __init__(self, mode: str, input_size: int, hidden_size: int, bias: bool, device: Device, dtype: DType) -> None:
        super().__init__(mode, input_size, hidden_size, bias)
        self._add_weights("", input_size, 0, device, dtype)
        for name in () if bias else ("bias_ih", "bias_hh"):
            self.register_parameter(name, None)
        self.reset_parameters()

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        x = self._with_batch(input, 2, 0)
        expected = [(x.shape[0], self.hidden_size)] * (2 if self.mode == "LSTM" else 1)
        state = self._initial(hx, x, expected, input.ndim == 2)
        given, recalled = linear(x, self.weight_ih, self.bias_ih), linear(state[0], self.weight_hh, self.bias_hh)
        return self._returned(_UPDATES[self.mode](given, recalled, state), input.ndim == 2)


class RNNCell(RNNCellBase):
    """One step of an Elman layer."""

    _DEFAULTS: ClassVar = {"bias": True, "nonlinearity": "tanh"}

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        super().__init__(_plain_mode(nonlinearity), input_size, hidden_size, bias, device, dtype)
        self.nonlinearity = nonlinearity


class LSTMCell(RNNCellBase):
    """One step of long short-term memory. Returns (h, c)."""

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, device: Device = None, dtype: DType = None
    ) -> None:
        super().__init__("LSTM", input_size, hidden_size, bias, device, dtype)


class GRUCell(RNNCellBase):
    """One step of a gated recurrent unit."""

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, device: Device = None, dtype: DType = None
    ) -> None:
        super().__init__("GRU", input_size, hidden_size, bias, device, dtype)


class RNNBase(_Recurrent):
    """What `RNN`, `LSTM` and `GRU` share."""

    _DEFAULTS: ClassVar = {
        "proj_size": 0, "num_layers": 1, "bias": True, "batch_first": False, "dropout": 0, "bidirectional": False,
    }  # fmt: skip

    def __init__(
        self,
        mode: str,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        super().__init__(mode, input_size, hidden_size, bias)
        name = type(self).__name__
        if num_layers <= 0 or not 0 <= dropout <= 1:
            raise ValueError(f"{name}: expected num_layers > 0 and dropout in [0, 1], got {num_layers} and {dropout}")
        if not 0 <= proj_size < (hidden_size if mode == "LSTM" else 1):
            raise ValueError(f"{name}: proj_size is only for LSTM, and must be below hidden_size; got {proj_size}")
        self.num_layers, self.batch_first, self.dropout = num_layers, batch_first, float(dropout)
        self.bidirectional, self.proj_size = bidirectional, proj_size
        for layer in range(num_layers):
            inputs = (proj_size or hidden_size) * len(self._suffixes(layer)) if layer else input_size
            for suffix in self._suffixes(layer):
                self._add_weights(suffix, inputs, proj_size, device, dtype)
        self.reset_parameters()

    def _suffixes(self, layer: int) -> list[str]:
        return [f"_l{layer}", f"_l{layer}_reverse"][: 1 + self.bidirectional]

    @property
    def all_weights(self) -> list[list[Tensor]]:
        """The parameters of each layer and direction."""
        suffixes = (suffix for layer in range(self.num_layers) for suffix in self._suffixes(layer))
        return [[each for each in self._weights(suffix) if each is not None] for suffix in suffixes]

    def _weights(self, suffix: str) -> list[Any]:
        names = "weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr"
        return [getattr(self, name + suffix, None) for name in names]

    def flatten_parameters(self) -> None:
        """Does nothing: where the weights lie in memory makes no difference."""

    def forward(self, input: Tensor | PackedSequence, hx: Any = None) -> tuple[Any, Any]:
        if isinstance(input, PackedSequence):
            padded, mask = padded_with_mask(input)
            x, is_batched = self._with_batch(padded, 3, 1), True
        else:
            x, mask, is_batched = self._with_batch(input, 3, 1), None, input.ndim == 3
            x = x.transpose(0, 1) if self.batch_first and is_batched else x
        if x.shape[0] == 0:
            raise RuntimeError(f"{type(self).__name__}: expected a sequence of at least one step, got {x._type}")
        if x.dtype is not (dtype := self.weight_ih_l0.dtype):
            raise ValueError(f"{type(self).__name__}: expected an input of the weights' {dtype}, got {x._type}")
        widths = [self.proj_size or self.hidden_size, self.hidden_size][: 2 if self.mode == "LSTM" else 1]
        runs = self.num_layers * (1 + self.bidirectional)
        initial = self._initial(hx, x, [(runs, x.shape[1], width) for width in widths], is_batched)
        weights = [self._weights(suffix) for layer in range(self.num_layers) for suffix in self._suffixes(layer)]
        x, final = run_layers(self.mode, x, mask, initial, weights, self.bidirectional, self.dropout * self.training)
        state = self._returned(final, is_batched)
        if isinstance(input, PackedSequence):
            return repacked(x, input), state
        return (x.transpose(0, 1) if self.batch_first else x) if is_batched else x.squeeze(1), state


class RNN(RNNBase):
    """Elman layers, with tanh or ReLU, over a sequence. Returns the outputs and the last state."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        *args: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(_plain_mode(nonlinearity), input_size, hidden_size, num_layers, *args, **kwargs)
        self.nonlinearity = nonlinearity


class LSTM(RNNBase):
    """Layers of long short-term memory over a sequence. Returns the outputs and the last (h, c)."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("LSTM", *args, **kwargs)


class GRU(RNNBase):
    """Layers of gated recurrent units over a sequence. Returns the outputs and the last state."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("GRU", *args, **kwargs)

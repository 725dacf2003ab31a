"""Random tensors, from a counter-based generator whose state is a tensor, so that it compiles like any other.

The generator is SplitMix64: draw number i, from 1, is `scramble(seed + i * GAMMA)`.
"""

from __future__ import annotations

import math
import secrets
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

import numpy as np

from aotgrad.frontend import symbolic
from aotgrad.frontend.functions import shapes
from aotgrad.frontend.functions.binding import factory, factory_like, method
from aotgrad.frontend.functions.creation import Device, DType, chosen_dtype, literal, positions, shape_from
from aotgrad.frontend.functions.indexing import laid_out
from aotgrad.frontend.functions.promotion import converted, filled
from aotgrad.frontend.modes import current, require_python, using
from aotgrad.frontend.tensor import Tensor
from aotgrad.ir import ops, sizes
from aotgrad.ir.sizes import Shape, Size
from aotgrad.ir.types import TensorType
from aotgrad.runtime import devices, dtypes
from aotgrad.runtime.locks import UPDATING

RANDOM_STATE = "the random state"
_GAMMA = 0x9E3779B97F4A7C15 - 2**64
_FIRST_SEED = 67280421310721  # what `initial_seed()` of PyTorch's new generators says
_STATE_TYPE = TensorType(dtypes.uint8, (16,))
_counters: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()


def _as_int64(number: int) -> Tensor:
    return filled((number + 2**63) % 2**64 - 2**63, dtypes.int64)


class Generator:
    """A stream of random numbers. Its state is in tensors, so a compiled function that reaches it draws from it too."""

    __module__ = "aotgrad"

    def __init__(self, device: Device = "cpu") -> None:
        self.device = devices.available("Generator", device or devices.CPU)
        with using(inference=False):
            self._seed = _as_int64(_FIRST_SEED)
            self._position = ops.scramble(self._seed)

    def _reached(self, part: Tensor, label: str) -> Tensor:
        """Capture finds any other generator as it finds all state: through the user's names."""
        if self is default_generator and current.recorder is not None:
            current.recorder.reach.visit(current.recorder.script.constant(part), part, label)
        return part

    def _state(self) -> Tensor:
        """The counter, which each draw advances in place."""
        _counters[id(self._position)] = self._position
        return self._reached(self._position, RANDOM_STATE)

    def _last_seed(self) -> Tensor:
        return self._reached(self._seed, "the random seed")

    def manual_seed(self, seed: int) -> Self:
        """Make the random numbers that follow reproducible. They differ from PyTorch's."""
        seed = symbolic.plain_int("manual_seed", seed)
        if not -(2**63) <= seed < 2**64:
            raise ValueError(f"manual_seed: {seed} does not fit into 64 bits")
        with UPDATING:
            self._state().copy_(ops.scramble(self._last_seed().copy_(_as_int64(seed))))
        return self

    def seed(self) -> int:
        """Take a seed from the operating system, and return it."""
        require_python("takes a seed from the operating system")
        chosen = secrets.randbits(63)
        self.manual_seed(chosen)
        return chosen

    def initial_seed(self) -> int:
        """The seed that it was last given."""
        return int(self._last_seed()) % 2**64

    def get_state(self) -> Tensor:
        """The seed and the counter, as 16 bytes."""
        words = shapes.stack([self._last_seed(), self._state()])
        return converted(shapes.flatten(ops.shift_right(words[:, None], 8 * positions(8))), dtypes.uint8)

    def set_state(self, new_state: Tensor) -> Self:
        """Restores what `get_state` gave."""
        seed, position = _unpacked(new_state)
        with UPDATING:
            self._last_seed().copy_(seed)
            self._state().copy_(position)
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.device,), self.get_state().tolist()

    def __setstate__(self, state: list[int]) -> None:
        self.set_state(literal(np.array(state, np.uint8)))


def _unpacked(state: Tensor) -> Sequence[Tensor]:
    if not isinstance(state, Tensor) or state.dtype is not _STATE_TYPE.dtype:
        raise TypeError("set_state: the state must be a uint8 tensor, as from get_state()")
    if state._type != _STATE_TYPE:
        raise RuntimeError(f"set_state: expected {_STATE_TYPE} from aotgrad's get_state(), got {state._type}")
    return shapes.unbind((state.long().reshape(2, 8) << 8 * positions(8)).sum(1))


default_generator = Generator()
default_generator.seed()


def manual_seed(seed: int) -> Generator:
    """Make the random numbers that follow reproducible. They differ from PyTorch's."""
    return default_generator.manual_seed(int(seed))


def seed() -> int:
    """Gives the default generator an unpredictable seed, and returns that."""
    return default_generator.seed()


def initial_seed() -> int:
    """The seed that the default generator was last given."""
    return default_generator.initial_seed()


def get_rng_state() -> Tensor:
    """The default generator's state, as a tensor of bytes."""
    return default_generator.get_state()


def set_rng_state(new_state: Tensor) -> None:
    """Restores what `get_rng_state` gave."""
    default_generator.set_state(new_state)


@contextmanager
def rewound_to(earlier: Tensor) -> Iterator[None]:
    state = default_generator._state()
    present = ops.copy(state)
    state.copy_(_unpacked(earlier)[1])
    try:
        yield
    finally:
        state.copy_(present)


def is_random_state(tensor: Tensor) -> bool:
    """Whether it is the counter of a generator that has been drawn from."""
    return _counters.get(id(tensor)) is tensor


def split_state(state: Tensor, count: Size) -> Tensor:
    """The next `count` draws of 64 bits. Each can serve as the counter of an independent stream."""
    with UPDATING:
        start = ops.copy(state)
        placement, current.placement = current.placement, None  # the counter stays where it is
        try:
            if placement is not devices.META:
                state.add_(converted(symbolic.wrap(count), dtypes.int64) * _GAMMA)
        finally:
            current.placement = placement
    return ops.scramble((positions(count) + 1) * _GAMMA + start)


def _bits(op: str, shape: Shape, generator: Generator | None) -> Tensor:
    if not isinstance(generator, Generator | None):
        raise TypeError(f"{op}: generator must be an aotgrad.Generator, got {type(generator).__name__}")
    if any(map(symbolic.is_negative, shape)):
        raise RuntimeError(f"{op}: sizes must not be negative, got {list(shape)}")
    return ops.reshape(split_state((generator or default_generator)._state(), sizes.product(shape)), shape=shape)


def _floating(op: str, dtype: DType) -> dtypes.dtype:
    dtype = chosen_dtype(op, dtype, dtypes.get_default_dtype())
    if not dtype.is_floating_point:
        raise NotImplementedError(f"{op}: expected a floating point dtype, got {dtype}")
    return dtype


def computed_in(dtype: dtypes.dtype) -> dtypes.dtype:
    return dtypes.float64 if dtype is dtypes.float64 else dtypes.float32


def largest_integer(dtype: dtypes.dtype) -> int:
    """Up to where the dtype holds every whole number."""
    if dtype.is_floating_point:
        return 2 << int(dtype._limits.nmant)
    return 1 if dtype is dtypes.bool else int(dtype._limits.max)


def _uniform(op: str, shape: Shape, dtype: dtypes.dtype, generator: Generator | None) -> Tensor:
    """Multiples of the dtype's precision in [0, 1)."""
    steps = largest_integer(dtype)
    whole: Tensor = ops.bitwise_and(_bits(op, shape, generator), steps - 1)
    if dtype is not dtypes.float64:
        whole = converted(whole, dtypes.int32)  # which converts to a float in one instruction
    return converted(ops.mul(converted(whole, computed_in(dtype)), 1 / steps), dtype)


@factory
def rand(
    *sizes: Any, size: Any = None, generator: Generator | None = None, dtype: DType = None, requires_grad: bool = False
) -> Tensor:
    """Uniform random numbers, from 0 up to but without 1."""
    shape = shape_from("rand", sizes if size is None else [size])
    return _uniform("rand", shape, _floating("rand", dtype), generator).requires_grad_(requires_grad)


@factory
def randn(
    *sizes: Any, size: Any = None, generator: Generator | None = None, dtype: DType = None, requires_grad: bool = False
) -> Tensor:
    """By the Box-Muller transform."""
    shape, dtype = shape_from("randn", sizes if size is None else [size]), _floating("randn", dtype)
    radius, turn = (_uniform("randn", shape, computed_in(dtype), generator) for _ in range(2))
    draws = ops.sqrt(-2 * ops.log(1 - radius)) * ops.cos(2 * math.pi * turn)
    return converted(draws, dtype).requires_grad_(requires_grad)


def _integers(op: str, low: Any, high: Any, shape: Shape, dtype: dtypes.dtype, generator: Generator | None) -> Tensor:
    first, end = symbolic.unwrap(low), symbolic.unwrap(high)
    symbolic.require_at_most(first + 1, end, RuntimeError(f"{op}: high must exceed low, got {first} and {end}"))
    least, most = (0, 1) if dtype is dtypes.bool else (int(dtype._limits.min), int(dtype._limits.max))
    for a, b in ((max(least, -(2**63)), first), (end - 1, min(most, 2**63 - 1))):
        if most < 2**62 or (isinstance(a, int) and isinstance(b, int)):  # a symbolic size always fits 64 bits
            symbolic.require_at_most(a, b, RuntimeError(f"{op}: {dtype._name} cannot hold {first} to {end - 1}"))
    bits, span = _bits(op, shape, generator), end - first
    offsets, start = bits & (2**63 - 1), symbolic.wrap(first)
    if not isinstance(span, int) or span < 2**63:
        offsets = ops.fmod(offsets, converted(symbolic.wrap(span), dtypes.int64))
    elif span > 2**63:  # all 64 bits count, where they fall into the range
        return converted(ops.where((bits >= start) & (bits <= end - 1), bits, offsets + start), dtype)
    return converted(offsets + start, dtype)


@factory
def randint(
    low: Any = 0,
    high: Any = None,
    size: Any = None,
    *,
    generator: Generator | None = None,
    dtype: DType = None,
    requires_grad: bool = False,
) -> Tensor:
    """Uniform random integers, from `low`, which may be left out, up to but without `high`."""
    if size is None:
        low, high, size = 0, low, high
    elif high is None:
        low, high = 0, low
    shape, dtype = shape_from("randint", [tuple(size)]), chosen_dtype("randint", dtype, dtypes.int64)
    return _integers("randint", low, high, shape, dtype, generator).requires_grad_(requires_grad)


@factory
def randperm(n: int, *, generator: Generator | None = None, dtype: DType = None, requires_grad: bool = False) -> Tensor:
    """The integers below `n` in a random order."""
    (length,), dtype = shape_from("randperm", [n]), chosen_dtype("randperm", dtype, dtypes.int64)
    if dtype is not dtypes.int64:
        symbolic.require_at_most(
            length - 1, largest_integer(dtype), RuntimeError(f"randperm: {dtype._name} cannot count to {n}")
        )
    order = ops.argsort(_bits("randperm", (length,), generator), length=length, descending=False)
    return converted(order, dtype).requires_grad_(requires_grad)


def _like(
    draw: Any, model: Tensor, *bounds: Any, dtype: DType = None, requires_grad: bool = False, **options: Any
) -> Tensor:
    draws = draw(*bounds, model.shape, dtype=dtype or model.dtype, **options)
    return laid_out(draws, model._dense_strides()).requires_grad_(requires_grad)


@factory_like
def rand_like(input: Tensor, **options: Any) -> Tensor:
    """`rand`, for a tensor like `input`."""
    return _like(rand, input, **options)


@factory_like
def randn_like(input: Tensor, **options: Any) -> Tensor:
    """`randn`, for a tensor like `input`."""
    return _like(randn, input, **options)


@factory_like
def randint_like(input: Tensor, low: Any = 0, high: Any = None, **options: Any) -> Tensor:
    """`randint`, for a tensor like `input`."""
    return _like(randint, input, *((0, low) if high is None else (low, high)), **options)


def _require_numbers(op: str, *parameters: object) -> None:
    if any(isinstance(each, Tensor) and (each.ndim or each.requires_grad) for each in parameters):
        raise TypeError(f"{op}: the parameters must be numbers")


@method
def uniform_(input: Tensor, from_: float = 0.0, to: float = 1.0, *, generator: Generator | None = None) -> Any:
    """Fills the tensor with uniform random numbers."""
    _require_numbers("uniform_", from_, to)
    if not from_ <= to:
        raise RuntimeError(f"uniform_: the range from {from_} to {to} is empty")
    draws = rand_like(input, dtype=_floating("uniform_", input.dtype), generator=generator)
    return input.copy_(converted(draws, computed_in(input.dtype)) * (to - from_) + from_)


@method
def normal_(input: Tensor, mean: float = 0.0, std: float = 1.0, *, generator: Generator | None = None) -> Any:
    """Fills the tensor with normal random numbers."""
    _require_numbers("normal_", mean, std)
    if not std >= 0:
        raise RuntimeError(f"normal_: std must not be negative, got {std}")
    dtype = computed_in(_floating("normal_", input.dtype))
    return input.copy_(randn_like(input, dtype=dtype, generator=generator) * std + mean)

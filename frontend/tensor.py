"""The Tensor: a strided window on memory, or on a captured value, and its place in autograd.

Its operators and most of its methods are attached by `frontend.functions`.
"""

from __future__ import annotations

import warnings
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

from aotgrad.frontend import memory_formats, symbolic
from aotgrad.frontend.modes import current
from aotgrad.ir import ops, sizes
from aotgrad.ir.op import Attrs, Op
from aotgrad.ir.sizes import Shape
from aotgrad.ir.types import TensorType, contiguous_strides, strides_in_order, surely_contiguous
from aotgrad.runtime import devices, dtypes
from aotgrad.runtime.versions import VersionCounter

if TYPE_CHECKING:
    from aotgrad.frontend.autograd.hooks import GradientHooks
    from aotgrad.frontend.autograd.tape import AccumulateGrad, Node


class Size(tuple[Any, ...]):
    """A tensor's shape."""

    __slots__ = ()
    __module__ = "aotgrad"

    def numel(self) -> Any:
        """The product of the sizes."""
        return symbolic.wrap(sizes.product(map(symbolic.unwrap, self)))

    def __getitem__(self, key: Any) -> Any:
        item = super().__getitem__(key)
        return Size(item) if isinstance(key, slice) else item

    def __add__(self, other: Any) -> Size:
        return Size(tuple(self) + other)

    def __radd__(self, other: Any) -> Size:
        return Size(other + tuple(self))

    def __repr__(self) -> str:
        return f"aotgrad.Size({list(self)})"


class ViewOf:
    """How a view is made from its base, so that its history can be made again after a write."""

    def __init__(
        self,
        base: Tensor,
        steps: tuple[ops.ViewStep, ...],
        version: int,
        restriction: str | None,
        shares_tangent: bool = True,
    ) -> None:
        self.base = base
        self._steps, self._rearrangements_seen = steps, len(base._rearrangements)
        self._later: tuple[Any, ...] = ()
        """More steps, as nested pairs of the earlier ones and the last, which a long chain of views can share."""
        self.version = version
        """Of the shared counter, when the view's history was last right."""
        self.restriction = restriction
        """Why that history cannot be made again, if so."""
        self.shares_tangent = shares_tangent
        """Whether a tangent that the base gets later shows through."""
        self.replays = current.modes.view_replay
        """Whether rebasing runs the view ops again, each with its node."""
        self.is_severed = False
        """Set if it was made outside grad mode. It then reports its base's `requires_grad`, but gets no gradient."""

    @property
    def steps(self) -> tuple[ops.ViewStep, ...]:
        later, pair = [], self._later
        while pair:
            pair, step = pair
            later.append(step)
        return (*reversed(self.base._rearrangements[self._rearrangements_seen :]), *self._steps, *reversed(later))

    def followed_by(self, step: ops.ViewStep, version: int, restriction: str | None, shares_tangent: bool) -> ViewOf:
        view = ViewOf(self.base, self._steps, version, restriction, shares_tangent)
        view._rearrangements_seen, view._later = self._rearrangements_seen, (self._later, step)
        return view


def normalize_dim(op: str, dim: int, rank: int) -> int:
    """A tensor without dimensions still accepts 0 and -1."""
    limit, dim = max(rank, 1), symbolic.plain_int(op, dim)
    if not -limit <= dim < limit:
        raise IndexError(f"{op}: dimension out of range (expected to be in [{-limit}, {limit - 1}], but got {dim})")
    return dim % limit


class Tensor:
    """An n-dimensional array that can record how it was computed. Make one with `aotgrad.tensor`."""

    __slots__ = (
        "__dict__", "__weakref__", "_accumulator", "_counter", "_data", "_device", "_grad", "_hooks", "_node",
        "_output_nr", "_requires_grad", "_strides", "_tangent", "_type", "_view",
    )  # fmt: skip
    __module__ = "aotgrad"
    # Makes NumPy leave `array * tensor` to us.
    __array_priority__ = 1000

    _type: TensorType
    _strides: Shape
    _data: Any
    """A NumPy or device array of exactly this type and these strides, a `Window` until there is one; None on meta."""
    _device: devices.device | None
    """None for a constant that one of our functions made for itself, which goes with any device."""
    _counter: VersionCounter | None
    """None for inference tensors."""
    _requires_grad: bool
    _node: Node | None
    _output_nr: int
    _accumulator: weakref.ref[AccumulateGrad] | None
    _grad: Tensor | None
    _view: ViewOf | None
    _hooks: GradientHooks | None
    """Of a leaf. The others' hooks are on their nodes."""
    _tangent: Tensor | None

    _rearrangements: tuple[ops.ViewStep, ...] = ()
    """For each call of `t_()` and its kin, the step back to the shape before."""

    _history_from_base: ClassVar[Callable[[Tensor], Tensor]]
    _dispatch: ClassVar[Callable[..., Tensor]]

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

        _Operator = Callable[[Any, Any], "Tensor"]
        __add__: ClassVar[_Operator]
        __radd__: ClassVar[_Operator]
        __sub__: ClassVar[_Operator]
        __rsub__: ClassVar[_Operator]
        __mul__: ClassVar[_Operator]
        __rmul__: ClassVar[_Operator]
        __truediv__: ClassVar[_Operator]
        __rtruediv__: ClassVar[_Operator]
        __floordiv__: ClassVar[_Operator]
        __mod__: ClassVar[_Operator]
        __pow__: ClassVar[_Operator]
        __rpow__: ClassVar[_Operator]
        __matmul__: ClassVar[_Operator]
        __and__: ClassVar[_Operator]
        __or__: ClassVar[_Operator]
        __xor__: ClassVar[_Operator]
        __lt__: ClassVar[_Operator]
        __le__: ClassVar[_Operator]
        __gt__: ClassVar[_Operator]
        __ge__: ClassVar[_Operator]
        __getitem__: ClassVar[_Operator]
        __setitem__: ClassVar[Callable[[Any, Any, Any], None]]
        __neg__: ClassVar[Callable[[Any], Tensor]]
        __invert__: ClassVar[Callable[[Any], Tensor]]

    def __init__(self, *args: object, **kwargs: object) -> None:
        """`__new__`, from `functions.legacy`, has done everything."""

    def _apply(self, op: Op, operands: Sequence[Self], attrs: Attrs) -> Any:
        return Tensor._dispatch(op, operands, attrs, None, self._device)

    def _here(self) -> Tensor:
        """The tensor that holds this one's changeable state. Capture changes stand-ins, never the caller's tensors."""
        recorder = current.recorder
        return self if recorder is None else recorder.stand_in(self)

    def _root(self) -> Tensor:
        """Its base, or itself if it is no view."""
        return self._view.base if self._view else self

    def _grad_here(self) -> Tensor | None:
        """`.grad`, without the warning for a tensor that is no leaf."""
        return self._grad if current.recorder is None else current.recorder.grad_of(self)

    def _alias(self, counter: VersionCounter | None) -> Tensor:
        return make_tensor(self._type, self._strides, self._data, counter, self._device)

    def __hash__(self) -> int:
        return id(self)

    def _is_like(self, other: Tensor) -> bool:
        return self._type == other._type and (self._device is other._device or self.device is other.device)

    def _dense_strides(self) -> Shape:
        return dense_strides_like(self._type.shape, [self])

    def _summary(self) -> str:
        return f"{self._type} on {self.device}"

    # Layout

    @property
    def shape(self) -> Size:
        """Its sizes."""
        return Size(map(symbolic.wrap, self._type.shape))

    @property
    def dtype(self) -> dtypes.dtype:
        """The type of its elements."""
        return self._type.dtype

    @property
    def device(self) -> devices.device:
        """Where its memory is."""
        return self._device or devices.CPU

    @property
    def layout(self) -> devices.layout:
        """Always `strided`."""
        return devices.strided

    @property
    def is_meta(self) -> bool:
        """Whether it is on the device that holds no data."""
        return self._device is devices.META

    @property
    def is_cpu(self) -> bool:
        """Whether it is on the CPU."""
        return self.device is devices.CPU

    @property
    def is_cuda(self) -> bool:
        """Whether it is on a GPU."""
        return self.device.type == "cuda"

    @property
    def is_sparse(self) -> bool:
        """Always false."""
        return False

    @property
    def ndim(self) -> int:
        """The number of dimensions."""
        return len(self._type.shape)

    def dim(self) -> int:
        """The number of dimensions."""
        return self.ndim

    def size(self, dim: int | None = None) -> Any:
        """Its sizes, or that of `dim`."""
        return self.shape if dim is None else self.shape[normalize_dim("size", dim, self.ndim)]

    def stride(self, dim: int | None = None) -> Any:
        """The steps in memory, in elements, for all dimensions or for `dim`."""
        strides = tuple(map(symbolic.wrap, self._strides))
        return strides if dim is None else strides[normalize_dim("stride", dim, self.ndim)]

    def numel(self) -> Any:
        """The number of elements."""
        return symbolic.wrap(self._type.numel)

    def element_size(self) -> int:
        """The bytes of one element."""
        return self.dtype.itemsize

    ndimension, nelement, itemsize = dim, numel, property(element_size)

    @property
    def nbytes(self) -> Any:
        """The bytes of all its elements."""
        return symbolic.wrap(self._type.nbytes)

    def is_floating_point(self) -> bool:
        """Whether its dtype is a float."""
        return self.dtype.is_floating_point

    def is_contiguous(self, memory_format: memory_formats.memory_format = memory_formats.contiguous_format) -> bool:
        """Whether its elements lie without gaps, in the given order."""
        return memory_formats.is_laid_out(memory_format, self._type.shape, self._strides)

    # History

    def _rebased(self) -> Tensor:
        """This tensor's state, with a view's history made again if its base has been written since."""
        here = self._here()
        view, counter = here._view, here._counter
        if view is not None and view.is_severed and here._node is None:
            here._requires_grad = view.base._requires_grad
        if view is not None and counter is not None and view.version != counter.value:
            if view.restriction is None:
                view.version = counter.value
                if view.base._requires_grad:
                    here._adopt_history(Tensor._history_from_base(here))
            elif view.base._requires_grad:
                here._requires_grad = True
        return here

    def _has_lost_history(self) -> bool:
        view, counter = self._view, self._counter
        return bool(view and view.restriction and counter and view.version != counter.value and self._requires_grad)

    def _with_valid_history(self) -> Tensor:
        here = self._rebased()
        if here._view is not None and here._has_lost_history():
            raise RuntimeError(f"this view {here._view.restriction}, and its base has since been modified in place")
        return here

    def _adopt_history(self, other: Tensor) -> None:
        """Hooks stay with the old value, but `retain_grad` follows the tensor."""
        was_retained = self._node is not None and self._node._stop_retaining(self)
        self._requires_grad, self._node, self._output_nr = other._requires_grad, other._node, other._output_nr
        if was_retained and self._node is not None:
            self._node._hooks_of(self._output_nr).retainer = weakref.ref(self)

    @property
    def requires_grad(self) -> bool:
        """Whether ops on it record history."""
        return self._rebased()._requires_grad

    @requires_grad.setter
    def requires_grad(self, flag: bool) -> None:
        if not isinstance(flag, bool):
            raise RuntimeError(f"requires_grad must be a bool, got {type(flag).__name__}")
        if not self.is_leaf:
            raise RuntimeError("requires_grad can be assigned only on a leaf tensor; use detach() to get one")
        self.requires_grad_(flag)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Sets `requires_grad`, and returns the tensor."""
        if not isinstance(requires_grad, bool):
            raise TypeError(f"requires_grad must be a bool, got {type(requires_grad).__name__}")
        here = self._rebased()
        if requires_grad and not self.is_floating_point():
            raise RuntimeError(f"only floating point tensors can require gradients, got {self._type}")
        if requires_grad and here._counter is None and not current.modes.inference:
            raise RuntimeError("an inference tensor cannot require gradients outside inference mode; clone() it")
        if not requires_grad and here._node is not None:
            raise RuntimeError("requires_grad can be switched off only on a leaf tensor; use detach() to get one")
        here._requires_grad = bool(requires_grad)
        if here._view is not None:
            here._view.is_severed = False
        return self

    @property
    def grad_fn(self) -> Node | None:
        """The node of the op that made it; None for a leaf."""
        return self._with_valid_history()._node

    @property
    def is_leaf(self) -> bool:
        """Whether it has no history."""
        return self.grad_fn is None

    @property
    def grad(self) -> Tensor | None:
        """The gradient that `backward` has added up, or None."""
        recorder, grad = current.recorder, self._grad_here()
        if grad is None and self._rebased()._node is not None and not self.retains_grad:
            if recorder is not None:
                raise recorder.needs_rerun("reads the .grad of a tensor that is not a leaf, which warns")
            warnings.warn("backward fills in the .grad of a non-leaf only after retain_grad()", stacklevel=2)
        return grad

    @grad.setter
    def grad(self, grad: Tensor | None) -> None:
        if grad is not None and not isinstance(grad, Tensor):
            raise TypeError(f"grad must be a Tensor or None, got {type(grad).__name__}")
        if grad is self:
            raise RuntimeError("a tensor cannot be its own grad")
        if grad is not None and not self._is_like(grad):
            raise RuntimeError(f"the grad of {self._summary()} must have its type and device, got {grad._summary()}")
        if current.recorder is None:
            self._grad = grad
        else:
            current.recorder.set_grad(self, grad)

    @grad.deleter
    def grad(self) -> None:
        self.grad = None

    def detach(self) -> Tensor:
        """The same memory and version counter, with no history."""
        here = self._here()
        return here._alias(here._counter)

    @property
    def data(self) -> Tensor:
        """Like `detach()`, but autograd does not notice writes through it."""
        here = self._here()
        return here._alias(here._counter and VersionCounter())

    @data.setter
    def data(self, new: Tensor) -> None:
        if not isinstance(new, Tensor):
            raise TypeError(f"data must be a Tensor, got {type(new).__name__}")
        if self.requires_grad and not new.is_floating_point():
            raise RuntimeError(f"a tensor that requires gradients must stay floating point, got {new._type}")
        if new.device is not self.device:
            raise RuntimeError(f"the data of a tensor on {self.device} cannot be set to one on {new.device}")
        here, new = self._here(), new._here()
        if new._data is not here._data or new._data is None:  # they are the same at the end of `p.data -= step`
            self._show(new._type, new._strides, new._data)

    def _show(self, type: TensorType, strides: Shape, data: Any) -> None:
        """Move to other memory, keeping identity, history and counter."""
        here = self._rebased()
        if current.recorder is not None:
            current.recorder.moving(here, type, strides)
        here._type, here._strides, here._data, here._view = type, strides, data, None

    def detach_(self) -> Self:
        """Become a leaf that does not require grad."""
        if self._is_view():
            raise RuntimeError("detach_: a view cannot be detached in place; use detach()")
        here = self._here()
        here._adopt_history(here.detach())
        here._tangent = None
        return self

    @property
    def output_nr(self) -> int:
        """Which output of its `grad_fn` this tensor is."""
        return self._rebased()._output_nr

    # Versions and views

    def is_inference(self) -> bool:
        """Whether it was made in `inference_mode`."""
        return self._counter is None

    @property
    def _version(self) -> int:
        counter = self._here()._counter
        if counter is None:
            raise RuntimeError("inference tensors have no version counter")
        if current.recorder is not None:
            current.recorder.require_own_counter(counter)
        return counter.value

    @property
    def _base(self) -> Tensor | None:
        return current.recorder.base_of(self) if current.recorder else self._view.base if self._view else None

    def _is_view(self) -> bool:
        return self._base is not None


def dense_strides_like(shape: Shape, models: Sequence[Tensor]) -> Shape:
    """Dense strides with dimensions nested as in `models`; the first that tells two apart decides."""
    if all(surely_contiguous(each._type.shape, each._strides) for each in models):
        return contiguous_strides(shape)
    steps = [
        [0] * (len(shape) - each.ndim)
        + [sizes.estimate(step) * (size != 1) for size, step in zip(each._type.shape, each._strides, strict=True)]
        for each in models
    ]
    order: list[int] = []
    for dim in range(len(shape)):
        position = len(order)
        for earlier in reversed(range(len(order))):
            verdicts = (step[order[earlier]] - step[dim] for step in steps if step[order[earlier]] and step[dim])
            verdict = next(filter(None, verdicts), 0)
            if verdict > 0:
                break
            if verdict < 0:
                position = earlier
        order.insert(position, dim)
    return strides_in_order(shape, order)


def make_tensor(
    type: TensorType,
    strides: Shape,
    data: Any,
    counter: VersionCounter | None,
    device: devices.device | None = devices.CPU,
    cls: Any = Tensor,
) -> Tensor:
    tensor: Tensor = object.__new__(cls)
    tensor._type = type
    tensor._strides = strides
    tensor._data = data
    tensor._counter = counter
    tensor._device = device
    tensor._requires_grad = False
    tensor._output_nr = 0
    tensor._node = tensor._accumulator = tensor._grad = tensor._view = tensor._hooks = tensor._tangent = None
    return tensor

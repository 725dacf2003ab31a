"""Where a tensor's memory lives: devices, the default for new tensors, and guards for the current one."""

from __future__ import annotations

import re
import threading
from collections.abc import Callable
from functools import cache
from typing import Self

from aotgrad.runtime.cuda.driver import Unavailable
from aotgrad.runtime.cuda.gpu import gpu_at

_SPELLING = re.compile(r"(cpu|meta|cuda)(?::(\d+))?")


class device:
    """A kind of device and, optionally, which one: `device("cpu")`, `device("cuda:1")`.

    In a `with` block it is the default for new tensors.
    """

    __slots__ = ("index", "type")
    __module__ = "aotgrad"

    def __init__(self, type: str | int | device, index: int | None = None) -> None:
        match = _SPELLING.fullmatch(f"cuda:{type}" if isinstance(type, int) else str(type))
        if match is None:
            raise RuntimeError(f"unknown device {type!r}; expected 'cpu', 'meta' or 'cuda[:N]'")
        if index is not None and (index < 0 or match[2] is not None):
            raise RuntimeError(f"device: cannot take index {index} of {type!r}")
        self.type: str = match[1]
        self.index: int | None = index if match[2] is None else int(match[2])

    def __str__(self) -> str:
        return self.type if self.index is None else f"{self.type}:{self.index}"

    def __repr__(self) -> str:
        index = "" if self.index is None else f", index={self.index}"
        return f"device(type={self.type!r}{index})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, device) and (self.type, self.index) == (other.type, other.index)

    def __hash__(self) -> int:
        return hash((self.type, self.index))

    def __reduce__(self) -> tuple[object, ...]:
        return device, (self.type, self.index)

    def __enter__(self) -> Self:
        selection.defaults += (self,)
        return self

    def __exit__(self, *exception: object) -> None:
        selection.defaults = selection.defaults[:-1]


class layout:
    """How a tensor's elements are stored. There is only `strided`."""

    __module__ = "aotgrad"

    def __reduce__(self) -> str:
        return "strided"

    def __repr__(self) -> str:
        return "aotgrad.strided"


CPU, META = device("cpu"), device("meta")
strided = layout()
_AVAILABLE = {"cpu": CPU, "meta": META}


@cache
def _gpu(index: int) -> device:
    return device("cuda", index)


class _Selection(threading.local):
    defaults: tuple[device, ...] = (CPU,)
    """The one from `set_default_device`, and then those of the open blocks."""

    on_asking: Callable[[], None] | None = None
    """Called whenever a result is about to depend on which GPU is current."""

    def __init__(self) -> None:
        self.current = {**_AVAILABLE, "cuda": _gpu(0)}
        """For each type, the device that is meant where no index is given."""


selection = _Selection()


def get_default_device() -> device:
    """Where this thread's factories put a tensor when they get no `device=`."""
    return selection.defaults[-1]


def set_default_device(default: device | str | None) -> None:
    """Set this thread's default device. An open `with device(...)` block still wins."""
    selection.defaults = (CPU if default is None else device(default), *selection.defaults[1:])


def available(op: str, requested: device | str | int) -> device:
    """The one object for that device, so that devices of tensors compare with `is`."""
    wanted = device(requested)
    return _AVAILABLE.get(wanted.type) or _available_gpu(op, wanted)


def _available_gpu(op: str, wanted: device) -> device:
    if wanted.index is None and selection.on_asking is not None:
        selection.on_asking()
    index = (selection.current["cuda"] if wanted.index is None else wanted).index or 0
    try:
        gpu_at(index)
    except Unavailable as error:
        raise RuntimeError(f"{op}: got device '{wanted}', but {error}") from None
    return _gpu(index)


class OptionalDeviceGuard:
    """A `DeviceGuard` from the moment it is given a device. Until then both its attributes are None."""

    def __init__(self, target: device | str | None = None) -> None:
        self.original_device: device | None = None
        self.current_device: device | None = None
        self._first = None if target is None else self._checked(target)

    def _checked(self, target: device | str) -> device:
        available(type(self).__name__, target)
        return device(target)

    def _restore(self) -> None:
        if self.original_device is not None:
            selection.current[self.original_device.type] = self.original_device

    def reset_device(self, target: device | str) -> None:
        """Guard `target` instead, first giving back the previous device."""
        target = self._checked(target)
        self._restore()
        if selection.on_asking is not None and target.type == "cuda":
            selection.on_asking()
        self.original_device = selection.current[target.type]
        self.current_device = self.original_device if target.index is None else target
        selection.current[target.type] = self.current_device

    def __enter__(self) -> Self:
        self.original_device = self.current_device = None
        if self._first is not None:
            self.reset_device(self._first)
        return self

    def __exit__(self, *exception: object) -> None:
        self._restore()


class DeviceGuard(OptionalDeviceGuard):
    """Within a `with` block, makes a device the current one of its type. The default device stays as it is."""

    def __init__(self, target: device | str) -> None:
        super().__init__(device(target))

"""What programs for PyTorch often call and aotgrad lacks. Each says so, and what to do instead."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from aotgrad.frontend.tensor import Tensor

METHODS = {
    "pin_memory": "copy to a GPU from ordinary memory",
    "resize_": "use reshape, or make a new tensor",
    "resize_as_": "use reshape_as, or make a new tensor",
    "set_": "assign to .data",
    "share_memory_": "threads share all tensors, and processes none",
    "storage": "use as_strided, or numpy",
    "untyped_storage": "use as_strided, or numpy",
}


def _refusing(name: str, advice: str) -> Callable[..., NoReturn]:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(f"{name} is not supported; {advice}")

    refuse.__name__ = refuse.__qualname__ = name
    refuse.__doc__ = f"Not supported; {advice}."
    return refuse


empty_strided = _refusing("empty_strided", "use as_strided on the result of empty")


@contextmanager
def autocast(device_type: str, dtype: Any = None, enabled: bool = True, cache_enabled: Any = None) -> Iterator[None]:
    """It can only be switched off."""
    if enabled:
        raise NotImplementedError("autocast is not supported; pass enabled=False, or convert the model with to()")
    yield


for _name, _advice in METHODS.items():
    setattr(Tensor, _name, _refusing(_name, _advice))

"""In-place methods as functions. The package lists those that PyTorch has in this form."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

from aotgrad.frontend.functions.binding import require_tensors
from aotgrad.frontend.tensor import Tensor


@cache
def __getattr__(name: str) -> Callable[..., Any]:
    if name.startswith("_") or not (name.endswith("_") and hasattr(Tensor, name)):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def write(input: Tensor, *args: Any, **kwargs: Any) -> Any:
        require_tensors(name, input)
        return getattr(input, name)(*args, **kwargs)

    write.__name__ = write.__qualname__ = name
    write.__doc__ = f"`input.{name}(...)`, which changes `input` and returns it."
    return write

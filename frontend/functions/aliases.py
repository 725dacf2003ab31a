"""PyTorch's second names for functions."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from aotgrad.frontend.functions import binding, elementwise, primitives, products, special, statistics
from aotgrad.frontend.functions.promotion import Operand
from aotgrad.frontend.tensor import Tensor


def _alias(name: str, original: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """A function of its own, so that it prints and pickles under `name`. The methods are shared."""

    @functools.wraps(original)
    def renamed(*args: Any, **kwargs: Any) -> Tensor:
        return original(*args, **kwargs)

    renamed.__name__ = renamed.__qualname__ = name
    renamed.__module__ = __name__
    renamed.__doc__ = f"Another name for `{original.__name__}`."
    for suffix in ("", "_"):
        if hasattr(Tensor, original.__name__ + suffix):
            setattr(Tensor, name + suffix, getattr(Tensor, original.__name__ + suffix))
    return renamed


absolute = _alias("absolute", elementwise.abs)
negative = _alias("negative", elementwise.neg)
subtract = _alias("subtract", elementwise.sub)
multiply = _alias("multiply", elementwise.mul)
divide = _alias("divide", elementwise.div)
clip = _alias("clip", elementwise.clamp)
fix = _alias("fix", elementwise.trunc)
not_equal = _alias("not_equal", elementwise.ne)
less = _alias("less", elementwise.lt)
less_equal = _alias("less_equal", elementwise.le)
greater = _alias("greater", elementwise.gt)
greater_equal = _alias("greater_equal", elementwise.ge)
arcsin = _alias("arcsin", primitives.asin)
arccos = _alias("arccos", primitives.acos)
arctan = _alias("arctan", special.atan)
arctan2 = _alias("arctan2", primitives.atan2)
arcsinh = _alias("arcsinh", primitives.asinh)
arccosh = _alias("arccosh", primitives.acosh)
arctanh = _alias("arctanh", primitives.atanh)
sgn = _alias("sgn", elementwise.sign)
ger = _alias("ger", products.outer)
trapz = _alias("trapz", statistics.trapezoid)


@binding.elementwise()
def true_divide(input: Operand, other: Operand) -> Tensor:
    """`div` without a rounding mode."""
    return elementwise.div(input, other)

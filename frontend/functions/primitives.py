"""A function for each pointwise op whose record has a `doc`."""

from __future__ import annotations

from collections.abc import Callable

from aotgrad.frontend.functions.binding import elementwise, require_tensors
from aotgrad.frontend.functions.promotion import promoted
from aotgrad.frontend.tensor import Tensor
from aotgrad.ir.op import OPS, Pointwise
from aotgrad.runtime.dtypes import Kind

Function = Callable[..., Tensor]


def _function_of(op: Pointwise) -> Function:
    def of_one(input: Tensor) -> Tensor:
        require_tensors(op.name, input)
        return op(*promoted(op.name, input, at_least=Kind.FLOAT))

    def of_two(input: Tensor, other: Tensor) -> Tensor:
        require_tensors(op.name, input, other)
        return op(*promoted(op.name, input, other, at_least=Kind.FLOAT))

    body: Function = of_one if len(op.operands) == 1 else of_two
    body.__name__ = body.__qualname__ = op.name
    body.__doc__ = op.doc
    return elementwise()(body)


FUNCTIONS = {name: _function_of(op) for name, op in OPS.items() if isinstance(op, Pointwise) and op.doc}


def __getattr__(name: str) -> Function:
    if name not in FUNCTIONS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return FUNCTIONS[name]

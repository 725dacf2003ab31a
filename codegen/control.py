"""The loops and branches of a plan, as host code. They are the same whichever device runs the kernels."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from aotgrad.codegen.function import Function
from aotgrad.codegen.values import Val
from aotgrad.ir.loops.form import STEP, Branch, Call, Caller, Repeat, Strided
from aotgrad.ir.sizes import Atom, Size


def pass_on(f: Function, status: Val, first_fault: int = 0) -> None:
    """Return a status that is not 0."""
    with f.if_(status.ne(0), likely=False):
        f.return_(status + first_fault if first_fault else status)


def emit_control(
    f: Function,
    kernel: Caller,
    symbols: dict[Atom, Val],
    size: Callable[[Size], Val],
    is_true: Callable[[Strided], Val],
    make: Callable[[Call], None],
) -> None:
    """`make` finds the step of a counted loop in `symbols`."""
    if isinstance(kernel, Branch):
        predicate = is_true(kernel.predicate)
        for holds, call in zip((predicate, ~predicate), kernel.calls, strict=True):
            with f.if_(holds):
                make(call)
        return
    assert isinstance(kernel, Repeat)
    if kernel.length is None:
        with f.while_(partial(is_true, kernel.results[0])):
            make(kernel.calls[0])
    else:
        with f.loop(0, size(kernel.length), name="step") as symbols[STEP]:
            make(kernel.calls[0])

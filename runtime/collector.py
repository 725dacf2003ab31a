"""Pausing Python's cyclic garbage collector."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """Each full pass of it walks every node of a graph, which would double the time of a long compilation."""
    if not gc.isenabled():  # another thread may be about to end its pause, so leave the switch alone
        yield
        return
    try:
        gc.disable()
        yield
    finally:
        gc.enable()

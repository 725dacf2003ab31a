"""The locks of the whole process. A thread that needs several takes them in the order in which they stand here.

`fork` waits for all of them, so a child never inherits a lock that is held, or work that is half done.
"""

from __future__ import annotations

import atexit
import itertools
import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from aotgrad.runtime import signals
from aotgrad.runtime.collector import collector_paused

CAPTURING = threading.RLock()
"""A capture changes shared state for a moment, which another capture would take for its own doing."""
UPDATING = threading.RLock()
"""Held while adding to a `.grad` or advancing a generator, which threads share without thinking of it."""
COMPILING = threading.RLock()
"""Held while in LLVM, and while a program is made for this process."""

_innermost: weakref.WeakSet[threading.RLock] = weakref.WeakSet()
_held_for_fork = threading.local()


def innermost_lock() -> threading.RLock:
    """A new one, for holders that take no other."""
    with COMPILING:
        _innermost.add(lock := threading.RLock())
    return lock


def _take_all() -> None:
    held: list[threading.RLock] = []
    _held_for_fork.locks = held
    for lock in itertools.chain((CAPTURING, UPDATING, COMPILING), _innermost):
        lock.acquire()
        held.append(lock)


def _release_all() -> None:
    while _held_for_fork.locks:
        _held_for_fork.locks.pop().release()


os.register_at_fork(before=_take_all, after_in_parent=_release_all, after_in_child=_release_all)


@contextmanager
def exclusively(lock: AbstractContextManager[Any]) -> Iterator[None]:
    """Keep out other threads, signal handlers and the garbage collector."""
    with lock, signals.deferred(), collector_paused():
        yield


class _LastAtExit:
    """`exit` destroys LLVM's globals, under any daemon thread that is still in there. So those have to stay out.

    Python drops the `atexit` functions once all have run, and so none of those waits for such a thread in vain.
    """

    is_exiting = False

    def __call__(self) -> None:
        self.is_exiting = True

    def __del__(self) -> None:
        if self.is_exiting:
            COMPILING.acquire()


atexit.register(_LastAtExit())

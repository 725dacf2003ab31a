"""Hold Ctrl-C and its kin back from code that an exception at just any instruction would leave in disorder.

Python runs a signal's handler between any two calls: also within a `finally` block, or just after a lock was taken.
"""

from __future__ import annotations

import importlib
import signal
import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any, TypeVar

T = TypeVar("T")
Handler = Callable[[int, FrameType | None], Any]

# `signal` wraps these functions in conversions to enums, which take most of the time of a small re-run's flush.
_handlers = importlib.import_module("_signal")
_DEFERRED = signal.SIGUSR1, signal.SIGUSR2, signal.SIGHUP, signal.SIGALRM, signal.SIGTERM, signal.SIGINT


class _ThreadState(threading.local):
    is_deferring = False
    is_interruptible = False
    waiting: tuple[tuple[Handler, int], ...] = ()
    raised: BaseException | None = None
    """By a handler. It stays until the outermost block ends, whoever catches what meanwhile."""


_thread = _ThreadState()


class Interrupted(BaseException):
    """Carries a handler's exception past each `except Exception`, which would take it for the work's own."""


class _Relay:
    """Stands in for a handler."""

    def __init__(self, handler: Handler) -> None:
        self.handler: Handler = handler.handler if isinstance(handler, _Relay) else handler

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if not _thread.is_deferring:
            self.handler(number, frame)
            return
        is_repeated = (self.handler, number) in _thread.waiting
        if not is_repeated:
            _thread.waiting += ((self.handler, number),)
        if _thread.is_interruptible or (is_repeated and number == signal.SIGINT):
            deliver()


class deferred:
    """Within the block, handlers wait for `deliver`, or for its end. A second Ctrl-C does not wait."""

    def __enter__(self) -> None:
        self._is_outermost, self._was_interruptible = not _thread.is_deferring, _thread.is_interruptible
        self._relayed: list[int] = []
        _thread.is_deferring, _thread.is_interruptible = True, False
        try:
            if self._is_outermost and threading.current_thread() is threading.main_thread():
                for number in _DEFERRED:
                    if callable(handler := _handlers.getsignal(number)):
                        self._relayed.append(number)
                        _handlers.signal(number, _Relay(handler))
        except BaseException:  # from a handler that had no relay yet
            self.__exit__()
            raise

    def __exit__(self, *exception: object) -> None:
        if not self._is_outermost:
            _thread.is_interruptible = self._was_interruptible
            return
        try:
            for number in self._relayed:
                if isinstance(relay := _handlers.getsignal(number), _Relay):  # or the block has set a new handler
                    _handlers.signal(number, relay.handler)
        finally:
            waiting, raised = _thread.waiting, _thread.raised
            _thread.is_deferring, _thread.waiting, _thread.raised = False, (), None
        for handler, number in waiting:
            handler(number, sys._getframe(1))
        if raised is not None:
            raise raised from None


def are_due() -> bool:
    return bool(_thread.waiting) or _thread.raised is not None


def deliver() -> None:
    """Run the handlers that are waiting. For places where an exception does no harm."""
    while _thread.waiting and _thread.raised is None:
        (handler, number), _thread.waiting = _thread.waiting[0], _thread.waiting[1:]
        try:
            handler(number, sys._getframe(1))
        except BaseException as error:
            _thread.raised = _thread.raised or error
    if _thread.raised is not None:
        raise Interrupted


def interruptibly(work: Callable[..., T], *arguments: Any) -> T:
    """For long work that changes nothing but its own result."""
    outer, _thread.is_interruptible = _thread.is_interruptible, True
    try:
        deliver()
        return work(*arguments)
    finally:
        _thread.is_interruptible = outer

"""Keeps a function's captures apart from its re-runs on other threads, whose changes a capture would take back."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from aotgrad.runtime.locks import CAPTURING

T = TypeVar("T")
# A re-run may be waiting for the very thread that wants to capture.
_PATIENCE_SECONDS = 0.2
_POLLING_SECONDS = 0.001


class Turns:
    def __init__(self) -> None:
        self.changes_state = False
        """Whether any capture has seen the function change Python state."""
        self._is_capturing = False
        self._rerunning: dict[object, threading.Thread] = {}

    def rerun(self, function: Callable[[], T]) -> T:
        thread = threading.current_thread()
        try:
            self._rerunning[function] = thread
            if self._is_capturing:
                del self._rerunning[function]
                with CAPTURING:
                    self._rerunning[function] = thread
            return function()
        finally:
            self._rerunning.pop(function, None)

    @contextmanager
    def capturing(self) -> Iterator[bool]:
        """Gives whether a capture is safe now. The caller holds `CAPTURING`."""
        outer, self._is_capturing = self._is_capturing, True
        try:
            deadline = time.monotonic() + _PATIENCE_SECONDS
            while (is_busy := self.changes_state and self._has_other_reruns()) and time.monotonic() < deadline:
                time.sleep(_POLLING_SECONDS)
            yield not is_busy
        finally:
            self._is_capturing = outer

    def _has_other_reruns(self) -> bool:
        threads = set(self._rerunning.values()) - {threading.current_thread()}
        return any(each.is_alive() for each in threads)  # after a fork, they are not

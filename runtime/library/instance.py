"""One instance of a library, whose failures become exceptions."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Callable
from typing import Any

from aotgrad.runtime import abi, locks, threads
from aotgrad.runtime.abi import Status

POINTER = ctypes.c_void_p
_EXCEPTIONS: dict[int, type[Exception]] = {
    Status.BAD_SIZE: ValueError,
    Status.OUT_OF_MEMORY: MemoryError,
    Status.OVERLAP: ValueError,
    Status.BAD_INDEX: IndexError,
    Status.BAD_HANDLE: ValueError,
    Status.UNKNOWN_NAME: KeyError,
    Status.FILE: OSError,
    Status.BAD_FILE: ValueError,
    Status.MISMATCH: ValueError,
}


class Instance:
    """It serves one call at a time, so threads take turns."""

    def __init__(self, native: ctypes.CDLL, description: abi.Description) -> None:
        self.native, self.description = native, description
        self.lock = locks.innermost_lock()
        self._error = self.function("error", ctypes.c_char_p, POINTER)
        self.handle = self.function("create", POINTER, ctypes.c_int)(threads.get_num_threads())
        if not self.handle and (description.is_for_gpu or self.function("variant", ctypes.c_char_p)() is None):
            raise OSError(f"load_library: {self._error(None).decode()}")
        if not self.handle:
            raise MemoryError(f"{description.prefix}_create failed")
        weakref.finalize(self, self.function("destroy", None, POINTER), self.handle).atexit = False
        if description.is_for_gpu:
            self.method("use_host_arrays", ctypes.c_bool)(True)

    def function(self, name: str, result: Any, *parameters: Any) -> Callable[..., Any]:
        return ctypes.CFUNCTYPE(result, *parameters)((f"{self.description.prefix}_{name}", self.native))

    def method(self, name: str, *parameters: Any) -> Callable[..., None]:
        """A function that takes the instance first, and returns a status."""
        call = self.unlocked_method(name, *parameters)

        def in_turn(*arguments: Any) -> None:
            with self.lock:
                call(*arguments)

        return in_turn

    def unlocked_method(self, name: str, *parameters: Any) -> Callable[..., None]:
        function = self.function(name, ctypes.c_int, POINTER, *parameters)

        def checked(*arguments: Any) -> None:
            if status := function(self.handle, *arguments):
                raise _EXCEPTIONS.get(status, RuntimeError)(self._error(self.handle).decode(errors="replace"))

        return checked

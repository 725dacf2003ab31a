"""Arrays between pages that may not be touched, so that a stray access ends the process."""

import ctypes
import mmap
import re
import types
from contextlib import ExitStack, contextmanager
from unittest import mock

import numpy as np

from aotgrad.codegen import jit
from aotgrad.codegen.program import Context
from aotgrad.runtime import allocator
from aotgrad.runtime.library import functions
from aotgrad.runtime.library.instance import POINTER

_PAGE = mmap.PAGESIZE
_protect = ctypes.CDLL(None).mprotect
_protect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


class Fences:
    """Lays memory against the page after it, or against the page before. It starts out as the byte `poison`."""

    def __init__(self):
        self._slack = []
        self.choose(at_end=True)

    def choose(self, at_end):
        """Each side has its own poison: NaN in every float type, or a huge number."""
        self.at_end, self.poison = at_end, 0xFF if at_end else 0x7B

    def bytes(self, count, alignment=1):
        room = -(-max(count, 1) // _PAGE) * _PAGE
        pages = np.frombuffer(mmap.mmap(-1, room + 2 * _PAGE, mmap.MAP_PRIVATE), np.uint8)
        for guard in (0, _PAGE + room):
            assert _protect(pages.ctypes.data + guard, _PAGE, 0) == 0
        usable = pages[_PAGE : _PAGE + room]
        usable[:] = self.poison
        start = (room - count) // alignment * alignment if self.at_end else 0
        self._slack += [(usable[:start], self.poison), (usable[start + count :], self.poison)]
        return usable[start : start + count]

    def empty(self, shape, dtype):
        return np.ndarray(shape, dtype, self.bytes(int(np.prod(shape)) * np.dtype(dtype).itemsize))

    def copy(self, array):
        placed = self.empty(array.shape, array.dtype)
        placed[...] = array
        return placed

    def require_intact(self):
        """The rest of each array's own pages."""
        slack, self._slack = self._slack, []
        assert all((each == poison).all() for each, poison in slack), "memory beside a buffer was written"

    @contextmanager
    def around_compiled_code(self):
        """Each call gets its results and a workspace of just the size that it asked for from here."""

        def allocator_for(dtype, shape, strides, *_):
            size, steps = allocator.extent_in_bytes(dtype, shape, strides), [x * dtype.itemsize for x in strides]
            return lambda: np.ndarray(shape, dtype._numpy, self.bytes(size), 0, steps)

        def context(executable, launch):
            words = usual_context(executable, launch).copy()
            threads = jit._shared_pool().count if executable._is_parallel else 1
            size = launch.workspace_bytes + executable._scratch_bytes * threads
            words[Context.WORKSPACE] = self.bytes(size, allocator.ALIGNMENT).ctypes.data
            return words

        usual_context = jit.Executable._context
        with ExitStack() as stack:
            stack.enter_context(mock.patch.object(allocator, "allocator_for", allocator_for))
            stack.enter_context(mock.patch.object(jit.Executable, "_context", context))
            stack.enter_context(mock.patch.object(jit, "_SMALL_PROGRAM_BYTES", -1))  # those share a workspace
            yield

    @contextmanager
    def around_library_results(self):
        with mock.patch.object(functions, "np", types.SimpleNamespace(**{**vars(np), "empty": self.empty})):
            yield

    def call_in_own_memory(self, function, *arrays):
        """Call a library's function on an instance that lies here, in as few bytes as it takes."""
        instance, size = function._instance, 1 << 12
        create = instance.function("create_in", POINTER, POINTER, ctypes.c_size_t)
        while not (handle := create(self.bytes(size).ctypes.data, size)):
            size *= 2
        try:
            with mock.patch.object(instance, "handle", handle):
                return function(*arrays)
        except MemoryError as error:
            needed, left = map(int, re.findall(r"needs (\d+) bytes.* leaves (\d+)", str(error))[0])
        size += needed - left
        with mock.patch.object(instance, "handle", create(self.bytes(size, allocator.ALIGNMENT).ctypes.data, size)):
            return function(*arrays)

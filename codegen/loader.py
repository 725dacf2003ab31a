"""Load object code into this process, and unload it again."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Mapping, Sequence
from functools import lru_cache

import llvmlite.binding as llvm

from aotgrad.codegen.target import host
from aotgrad.runtime.locks import COMPILING, exclusively

# An engine takes 160 kB, and keeps 10 kB for each library that it has ever had. So it is replaced now and then.
_LIBRARIES_PER_ENGINE = 16
_numbers = itertools.count()


class Library:
    """The addresses of its exports, by name. They are valid for as long as this is referenced."""

    def __init__(self, addresses: Mapping[str, int]) -> None:
        self.addresses = addresses

    def __getitem__(self, name: str) -> int:
        return self.addresses[name]


_loaded: dict[weakref.ref[Library], tuple[llvm.ResourceTracker, llvm.LLJIT]] = {}
_dropped: list[weakref.ref[Library]] = []
"""The next load unloads these. A finalizer could enter LLVM on any thread, at any time."""


@lru_cache(1)
def _engine(generation: int) -> llvm.LLJIT:
    return llvm.create_lljit_compiler(host().machine(), use_jit_link=True)


@exclusively(COMPILING)
def load_object(code: bytes, exports: Sequence[str], imports: Mapping[str, int]) -> Library:
    while _dropped:
        tracker, engine = _loaded.pop(_dropped.pop())
        tracker.close()  # while its engine is still there
    builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
    for name in exports:
        builder.export_symbol(name)
    for name, address in imports.items():
        builder.import_symbol(name, address)
    number = next(_numbers)
    engine = _engine(number // _LIBRARIES_PER_ENGINE)
    tracker = builder.link(engine, f"library{number}")
    library = Library({name: tracker[name] for name in exports})
    _loaded[weakref.ref(library, _dropped.append)] = tracker, engine
    return library

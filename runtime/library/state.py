"""An instance's state, as a mapping from names to arrays."""

from __future__ import annotations

import ctypes
import operator
import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from aotgrad.runtime import dtypes
from aotgrad.runtime.dtypes import Array
from aotgrad.runtime.library.instance import POINTER, Instance
from aotgrad.runtime.library.values import as_array, dense

_TEXT, _COUNT = ctypes.c_char_p, ctypes.c_size_t


def _c_text(text: str | os.PathLike[str] | None) -> bytes | None:
    encoded = None if text is None else os.fsencode(text)
    if encoded and b"\0" in encoded:
        raise ValueError(f"{text!r} contains a null character")
    return encoded


class State(Mapping[str, Array]):
    """Reading a tensor gives a copy. `part` is the name of a module or an optimizer, or None for everything."""

    def __init__(self, instance: Instance) -> None:
        self._instance = instance
        self._tensors = {each.name: each for each in instance.description.state}

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)

    def __contains__(self, name: object) -> bool:
        return name in self._tensors

    def __repr__(self) -> str:
        return f"<state: {', '.join(f'{x.name} {x.dtype}{x.shape}' for x in self._tensors.values())}>"

    def __getitem__(self, name: str) -> Array:
        array = np.empty(self._tensors[name].shape, dtypes.BY_NAME[self._tensors[name].dtype]._numpy)
        self._instance.method("state_read", _TEXT, POINTER, _COUNT)(name.encode(), array.ctypes.data, array.nbytes)
        return array

    def __setitem__(self, name: str, value: Any) -> None:
        _, dtype, shape, _ = self._tensors[name]
        array = dense(as_array(value, dtype, problem := f"{name} must be {dtype}{shape}"))
        if list(array.shape) != shape:
            raise ValueError(f"{problem}, got shape {list(array.shape)}")
        self._instance.method("state_write", _TEXT, POINTER, _COUNT)(name.encode(), array.ctypes.data, array.nbytes)

    def seed(self, seed: int) -> None:
        """As `aotgrad.manual_seed`."""
        if not -(2**63) <= operator.index(seed) < 2**64:
            raise ValueError(f"seed: {seed} does not fit into 64 bits")
        self._instance.method("state_seed", ctypes.c_uint64)(operator.index(seed))

    def reset(self) -> None:
        """Back to how the library was built. Weights from a side file have to be loaded again."""
        self._instance.method("state_reset")()

    def save(self, path: str | os.PathLike[str], part: str | None = None) -> None:
        """Writes one part, or everything, as a safetensors file."""
        self._instance.method("state_save", _TEXT, _TEXT)(_c_text(part), _c_text(path))

    def load(self, path: str | os.PathLike[str], part: str | None = None) -> None:
        """Reads one part, or everything, from a safetensors file."""
        self._instance.method("state_load", _TEXT, _TEXT)(_c_text(part), _c_text(path))

    def to_bytes(self, part: str | None = None) -> bytes:
        """What `save` would write."""
        save, size = self._instance.method("state_save_buffer", _TEXT, POINTER, _COUNT, POINTER), _COUNT()
        save(_c_text(part), None, 0, ctypes.byref(size))
        save(_c_text(part), buffer := ctypes.create_string_buffer(size.value), size, ctypes.byref(size))
        return buffer.raw

    def load_bytes(self, content: bytes, part: str | None = None) -> None:
        """`load`, from a file's content."""
        whole = memoryview(content).tobytes()
        self._instance.method("state_load_buffer", _TEXT, _TEXT, _COUNT)(_c_text(part), whole, len(whole))

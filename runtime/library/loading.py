"""`aotgrad.load_library`."""

from __future__ import annotations

import ctypes
import os
import platform
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from aotgrad.runtime import abi
from aotgrad.runtime.library.functions import Function
from aotgrad.runtime.library.instance import POINTER, Instance
from aotgrad.runtime.library.state import State


class Library:
    """One instance of a built library. Its functions are attributes, which take and return NumPy arrays."""

    __slots__ = ("__dict__", "__instance", "state")

    def __init__(self, instance: Instance) -> None:
        self.__instance, self.state = instance, State(instance)
        vars(self).update({each.name: Function(instance, each) for each in instance.description.functions})

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Callable[..., Any]: ...

    def selftest(self) -> None:
        """Raises `RuntimeError` unless this machine gets the results that were recorded at build time."""
        self.__instance.method("selftest")()

    def __copy__(self) -> Library:
        """Another instance, with the same state."""
        source = self.__instance
        instance = Instance(source.native, source.description)
        with source.lock:  # nobody else has the copy yet, and holding two such locks could block a fork for good
            instance.unlocked_method("state_copy", POINTER)(source.handle)
        return Library(instance)

    def __deepcopy__(self, memo: dict[int, Any]) -> Library:
        return self.__copy__()

    def __repr__(self) -> str:
        return f"<aotgrad library: {'; '.join(map(repr, vars(self).values()))}>"


def load_library(path: str | os.PathLike[str]) -> Library:
    """Open a library that `aotgrad build` made. This runs its code, so trust it as you would any program.

    If its weights are in a side file, and that lies beside it, they are loaded too.
    """
    file = Path(path).resolve()
    try:
        description = abi.Description.read(file)
    except ValueError as error:
        raise ValueError(f"load_library: {path} {error}") from None
    if not description.triple.startswith(platform.machine()):
        raise OSError(f"load_library: {path} is for {description.triple}, but this machine is {platform.machine()}")
    # The loader remembers libraries by name, so a rebuilt file would still give the old code.
    with tempfile.TemporaryDirectory() as folder:
        alias = Path(folder, file.name)
        alias.symlink_to(file)
        try:
            native = ctypes.CDLL(str(alias))
        except OSError as error:
            raise OSError(f"load_library: {str(error).replace(str(alias), str(path))}") from None
    library = Library(Instance(native, description))
    if description.side_file and (weights := file.with_name(description.side_file)).exists():
        library.state.load(weights)
    return library

"""The C compiler that turns a library's parts into files."""

from __future__ import annotations

import importlib.util
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from aotgrad.codegen.library.interface import BuildError
from aotgrad.codegen.library.processors import triple_for

_OLDEST_GLIBC = "2.17"
_C_FLAGS = ("-std=gnu11", "-Os", "-g0", "-fPIC", "-fwrapv", "-fvisibility=hidden", "-fno-asynchronous-unwind-tables")
LINK_FLAGS = "-s", "-Os"  # without a level, Zig first builds a sanitizer that nothing uses


class Toolchain(NamedTuple):
    compiler: tuple[str, ...]
    archiver: tuple[str, ...]

    def compile(self, folder: Path, source: str) -> str:
        """Returns the object's name."""
        _run(folder, *self.compiler, *_C_FLAGS, "-c", source, "-o", name := f"{Path(source).stem}.o")
        return name

    def link(self, folder: Path, objects: Sequence[str], library: str, prefix: str, needs: Sequence[str] = ()) -> None:
        (folder / "exports.map").write_text(f"{{ global: {prefix}_*; local: *; }};\n")
        options = f"-Wl,-soname,{library},-z,noexecstack,-z,defs,--as-needed,--version-script,exports.map"
        _run(
            folder, *self.compiler, "-shared", *LINK_FLAGS, "-o", library, *objects, options, "-lm", "-pthread", *needs
        )

    def archive(self, folder: Path, objects: Sequence[str], archive: str) -> None:
        _run(folder, *self.archiver, "rcsD", archive, *objects)

    def version(self) -> str:
        return _output_of((*self.compiler, "--version"))


def toolchain_for(triple: str) -> Toolchain:
    """`$CC`, the system's compiler or cross-compiler, or else the one in the `ziglang` package."""
    architecture, is_native = triple.partition("-")[0], triple == triple_for(None)
    tools = "" if is_native else f"{architecture}-linux-gnu-"
    archiver = tuple(shlex.split(os.environ.get("AR") or (f"{tools}ar" if shutil.which(f"{tools}ar") else "ar")))
    if chosen := tuple(shlex.split(os.environ.get("CC", ""))):
        if not shutil.which(chosen[0]):
            raise BuildError(f"CC names {chosen[0]!r}, which was not found; install gcc or clang, or unset CC")
        if is_native or _output_of((*chosen, "-dumpmachine")).startswith(architecture):
            return Toolchain(chosen, archiver)
    for name in ("cc", "gcc", "clang") if is_native else (f"{tools}gcc",):
        if shutil.which(name):
            return Toolchain((name,), archiver)
    if importlib.util.find_spec("ziglang"):
        zig = sys.executable, "-m", "ziglang"
        return Toolchain((*zig, "cc", "-target", f"{architecture}-linux-gnu.{_OLDEST_GLIBC}"), (*zig, "ar"))
    raise BuildError(
        f"linking for {architecture} needs a C compiler; install {'gcc or clang' if is_native else f'{tools}gcc'}, "
        "or aotgrad's extra `cross` (pip install ziglang)"
    )


@cache
def _output_of(command: tuple[str, ...]) -> str:
    return subprocess.run(command, capture_output=True, text=True, errors="replace", check=False).stdout


def _run(folder: Path, *command: str) -> None:
    # Zig would keep a copy of the weights, and not notice when they change.
    environment = {**os.environ, "ZIG_LOCAL_CACHE_DIR": "zig-cache"}
    program = shutil.which(command[0])
    if program is None:
        raise BuildError(f"{command[0]!r} was not found; install binutils")
    done = subprocess.run(
        [os.path.abspath(program), *command[1:]],
        cwd=folder, env=environment, capture_output=True, text=True, errors="replace", check=False,
    )  # fmt: skip
    if done.returncode:
        raise BuildError(f"`{shlex.join(command)}` failed:\n{done.stderr.strip()[-2000:]}")

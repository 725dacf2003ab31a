"""Calling a library that was built for the other architecture, under qemu-user."""

import platform
import shutil
import subprocess

import libraries
import numpy as np

from aotgrad.codegen.library.processors import triple_for
from aotgrad.codegen.library.toolchain import LINK_FLAGS, toolchain_for

ARCHITECTURE, CPU = ("aarch64", "neon") if platform.machine() == "x86_64" else ("x86_64", "avx2")
_SYSTEM = f"/usr/{ARCHITECTURE}-linux-gnu"
_FILLER, _GAP = b"\xa5", 64

_MAIN = """
#include <stdio.h>
#include "model.h"
#define CHECK(call) if (call) return fprintf(stderr, "%s\\n", model_error(model)), 1
#define AT(offset) (void *)(memory + offset)
static _Alignas(8) char memory[{size}];

int main(void) {{
    model_t *model = model_create(2);
    model_saved_t *saved = model_saved_create();
    CHECK(!model || !saved || !fread(memory, sizeof memory, 1, stdin));
    {calls}
    return !fwrite(memory, sizeof memory, 1, stdout);
}}
"""


def build(entries, folder):
    for tool in (f"qemu-{ARCHITECTURE}", f"{_SYSTEM}/lib/libc.so.6"):
        libraries.require_tool(tool)
    if not shutil.which(f"{ARCHITECTURE}-linux-gnu-gcc"):
        libraries.require_package("ziglang")
    return libraries.build(entries, folder, target=ARCHITECTURE, cpu=CPU)


class Script:
    """A C program that makes calls of fixed sizes. It reads all arrays as one block, and writes that block back."""

    def __init__(self):
        self._memory, self._calls, self._outputs = bytearray(_FILLER * _GAP), [], []

    def call(self, name, *arguments):
        """The arguments after the instance, as C text."""
        self._calls.append(f"CHECK(model_{name}({', '.join(('model', *arguments))}));")

    def input(self, array):
        return f"AT({self._place(array.tobytes())})"

    def output(self, array):
        """`run` fills the array."""
        self._outputs.append((offset := self._place(_FILLER * array.nbytes), array))
        return f"AT({offset})"

    def _place(self, content):
        offset = len(self._memory)
        self._memory += content + _FILLER * (_GAP + -len(content) % 8)
        return offset

    def run(self, folder):
        (folder / "main.c").write_text(_MAIN.format(size=len(self._memory), calls="\n    ".join(self._calls)))
        compiler = toolchain_for(triple_for(ARCHITECTURE)).compiler
        # With the flags of a library's link, Zig need not build its own runtime a second time.
        subprocess.run([*compiler, *LINK_FLAGS, "main.c", "-L.", "-lmodel", "-o", "main"], cwd=folder, check=True)
        emulator = f"qemu-{ARCHITECTURE}", "-L", _SYSTEM, "-E", f"LD_LIBRARY_PATH=.:{_SYSTEM}/lib"
        done = subprocess.run([*emulator, "./main"], cwd=folder, input=self._memory, capture_output=True, timeout=600)
        assert done.returncode == 0, done.stderr.decode()
        rest = bytearray(done.stdout)
        for offset, array in self._outputs:
            array[...] = np.frombuffer(done.stdout, array.dtype, array.size, offset).reshape(array.shape)
            rest[offset : offset + array.nbytes] = _FILLER * array.nbytes
        assert rest == self._memory, "a call wrote outside its outputs"

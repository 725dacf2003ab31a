"""Long sweeps run a slice by default, and everything with AOTGRAD_ALL_ROWS=1."""

import os
import zlib

ALL_ROWS = bool(os.environ.get("AOTGRAD_ALL_ROWS"))


def is_in_slice(item, one_in, salt=""):
    """By a hash of its name, so the slice stays the same from run to run, and when other items are added."""
    return ALL_ROWS or zlib.crc32(f"{salt}{item}".encode()) % one_in == 0


def fuzz_seeds(count):
    """From 0, unless AOTGRAD_FUZZ_FIRST and AOTGRAD_FUZZ_COUNT ask for others."""
    first = int(os.environ.get("AOTGRAD_FUZZ_FIRST", "0"))
    return range(first, first + int(os.environ.get("AOTGRAD_FUZZ_COUNT", count)))

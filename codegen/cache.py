"""Compiled code on disk. An entry is whole or absent, and a cache that does not work only costs time.

A file holds a checksum of its key and its content, and then the content. The key covers the compiler's own source, so
no entry is ever read by another compiler than the one that wrote it, and the format needs no version of its own.
"""

from __future__ import annotations

import hashlib
import os
import secrets
import stat
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path

import llvmlite
import numpy as np

from aotgrad import codegen, ir, runtime

_SUFFIX = ".aotgrad"
_DEFAULT_MEGABYTES = 256
_CHECKSUM_BYTES = 32
# Listing the folder takes a while, so a process does it at its first write, and whenever it has filled this share.
_SHARE_BETWEEN_TRIMS = 1 / 16
_written_since_trim: dict[Path, int] = {}
_warned_of: set[Path] = set()


def folder() -> Path | None:
    """None if the cache is off."""
    chosen = os.environ.get("AOTGRAD_CACHE_DIR")
    if chosen is not None:
        return Path(chosen) if chosen else None
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(home, "aotgrad") if os.path.isabs(home) else None


def limit_bytes() -> int:
    text = os.environ.get("AOTGRAD_CACHE_MEGABYTES") or str(_DEFAULT_MEGABYTES)
    if not text.isdecimal():
        raise ValueError(f"AOTGRAD_CACHE_MEGABYTES must be a whole number, got {text!r}")
    return int(text) << 20


@cache
def _compiler_digest() -> bytes:
    # NumPy folds constants, and some code knows the layout of Python's objects.
    digest = hashlib.sha256(f"{llvmlite.__version__} {np.__version__} {sys.version_info[:2]}{sys.abiflags}".encode())
    for package in (codegen, ir, runtime):
        for source in sorted(Path(package.__path__[0]).rglob("*.py")):
            digest.update(source.read_bytes())
    return digest.digest()


def fetch(key: str, make: Callable[[], bytes]) -> bytes:
    """What `make` returns, or returned for this key before."""
    if (home := folder()) is None:
        return make()
    name, limit, content = hashlib.sha256(_compiler_digest() + key.encode()).hexdigest() + _SUFFIX, limit_bytes(), None
    with suppress(OSError), _opened(home) as place:
        content = _read(place, name)
    if content is None:
        content = make()
        with suppress(OSError):
            home.mkdir(0o700, parents=True, exist_ok=True)
            with _opened(home) as place:
                _write(place, name, content)
            _note_growth(home, len(content), limit)
    return content


def _is_private(status: os.stat_result) -> bool:
    """Whether only this user and root can change it. What is in the cache gets run."""
    return status.st_uid in (os.geteuid(), 0) and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


@contextmanager
def _opened(home: Path) -> Iterator[int]:
    """A descriptor, so that the folder which is checked is the one which is used."""
    place = os.open(home, os.O_RDONLY | os.O_DIRECTORY)
    try:
        if not _is_private(os.fstat(place)):
            if home not in _warned_of:
                _warned_of.add(home)
                advice = "Make it yours alone with `chmod go-w`, or set AOTGRAD_CACHE_DIR."
                warnings.warn(f"The cache is off, since other users can write to {home}. {advice}", stacklevel=1)
            raise PermissionError
        yield place
    finally:
        os.close(place)


def _open_in(place: int, name: str, flags: int) -> int:
    """It follows no link, and waits for no pipe."""
    return os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600, dir_fd=place)


def _checksum(name: str, content: bytes) -> bytes:
    return hashlib.sha256(name.encode() + content).digest()


def _read(place: int, name: str) -> bytes | None:
    with open(name, "rb", opener=partial(_open_in, place)) as file:
        status = os.fstat(file.fileno())
        if not (stat.S_ISREG(status.st_mode) and _is_private(status)):
            return None
        checksum, content = file.read(_CHECKSUM_BYTES), file.read()
        with suppress(OSError):
            os.utime(file.fileno())  # the entries that were used last stay
    return content if checksum == _checksum(name, content) else None


def _write(place: int, name: str, content: bytes) -> None:
    unfinished = f"partial{secrets.token_hex(8)}{_SUFFIX}"  # if we die, it ages out like any entry
    try:
        with open(unfinished, "xb", opener=partial(_open_in, place)) as file:
            file.write(_checksum(name, content) + content)
        os.replace(unfinished, name, src_dir_fd=place, dst_dir_fd=place)
    except OSError:
        os.unlink(unfinished, dir_fd=place)
        raise


def _note_growth(home: Path, size: int, limit: int) -> None:
    _written_since_trim[home] = written = _written_since_trim.get(home, limit) + size
    if written >= limit * _SHARE_BETWEEN_TRIMS:
        _written_since_trim[home] = 0
        _trim(home, int(limit * (1 - _SHARE_BETWEEN_TRIMS)))


def _entries(home: Path) -> list[tuple[int, int, Path]]:
    """When each was last used, its bytes, and its path."""
    entries = []
    for path in home.glob(f"?*{_SUFFIX}"):
        with suppress(OSError):  # another process may be deleting too
            status = path.stat()
            entries += [(status.st_mtime_ns, status.st_size, path)] * stat.S_ISREG(status.st_mode)
    return entries


def _trim(home: Path, limit: int) -> None:
    for _, size, path in sorted(_entries(home), reverse=True):
        limit -= size
        if limit < 0:
            path.unlink(missing_ok=True)


def usage(home: Path) -> tuple[int, int]:
    """The number of entries, and their bytes."""
    entries = _entries(home)
    return len(entries), sum(size for _, size, _ in entries)


def clear(home: Path) -> None:
    _trim(home, -1)

"""The capture error, and finding the user's line for it."""

from __future__ import annotations

import linecache
import sys
import sysconfig
import traceback
from collections.abc import Collection, Iterator
from functools import cache
from types import FrameType

from aotgrad.ir.origin import Origin

# typing_extensions puts its functions into typing, where any code may run them.
_OURS_AND_DEPENDENCIES = ("aotgrad", "networkx", "numpy", "scipy", "typing_extensions")
_STANDARD_LIBRARY = (sysconfig.get_path("stdlib"), "<frozen ")
# Beyond the command line there is only the script that started it.
_COMMAND_LINE = ("aotgrad.frontend.cli",)
_CAPTURE = ("aotgrad.frontend.capture.run", *_COMMAND_LINE)


class CaptureError(RuntimeError):
    """A function does something that compiled code could not repeat exactly. Nothing was changed."""

    __module__ = "aotgrad"


def capture_error(problem: str, origin: Origin | None, advice: str) -> CaptureError:
    return CaptureError(f"{problem}\n{advice}" if origin is None else f"{problem}\n  {quoted_line(origin)}\n{advice}")


def source_of(origin: Origin) -> str:
    return linecache.getline(origin.file, origin.line).strip()


def quoted_line(origin: Origin) -> str:
    return f"{origin.file}:{origin.line}: {source_of(origin)}"


@cache
def is_library(module: str, file: str) -> bool:
    """Whether code is ours, a dependency's or Python's, rather than the user's."""
    if module.partition(".")[0] in _OURS_AND_DEPENDENCIES or module.startswith("namedtuple_"):
        return True
    return file.startswith(_STANDARD_LIBRARY) and "site-packages" not in file and "dist-packages" not in file


def is_users(frame: FrameType) -> bool:
    return not is_library(frame.f_globals.get("__name__") or "", frame.f_code.co_filename)


def _users_frames(frame: FrameType | None, ends: Collection[str]) -> Iterator[FrameType]:
    while frame is not None and frame.f_globals.get("__name__") not in ends:
        if is_users(frame):
            yield frame
        frame = frame.f_back


def users_line(*, within_capture: bool = False) -> Origin | None:
    """With `within_capture`, not the line that called the compiled function."""
    frame = next(_users_frames(sys._getframe(1), _CAPTURE if within_capture else _COMMAND_LINE), None)
    return None if frame is None else Origin(frame.f_code.co_filename, frame.f_lineno)


def raising_line(error: BaseException) -> Origin | None:
    lines = [(frame, line) for frame, line in traceback.walk_tb(error.__traceback__) if is_users(frame)]
    return Origin(lines[-1][0].f_code.co_filename, lines[-1][1]) if lines else None


def users_stack() -> Origin | None:
    """The user's line with its callers, as far up as the function that is being captured."""
    origin = None
    for frame in reversed(list(_users_frames(sys._getframe(1), _CAPTURE))):
        origin = Origin(frame.f_code.co_filename, frame.f_lineno, caller=origin)
    return origin or users_line()


def reject_options(op: str, **given: bool) -> None:
    """Raise for the first of PyTorch's arguments that was given, but is not supported."""
    for name, is_given in given.items():
        if is_given:
            raise NotImplementedError(f"{op}: the argument {name}= is not supported")

"""Ways to see how a compiled function ran, which its results must not show."""

import math
import sys
from contextlib import contextmanager

import aotgrad
from aotgrad.runtime.collector import collector_paused


@contextmanager
def python_calls():
    """Collects the code object of each Python function that is called within the block."""
    calls = []
    with collector_paused():  # or the finalizers of other tests' garbage would count
        sys.setprofile(lambda frame, event, _: calls.append(frame.f_code) if event == "call" else None)
        try:
            yield calls
        finally:
            sys.setprofile(None)


def is_replayed(compiled, *args):
    """Call it, and say whether that took none of the function's own Python."""
    with python_calls() as calls:
        compiled(*args)
    return compiled.__wrapped__.__code__ not in calls


def rerun(function):
    """Compiled so that no call is captured."""
    compiled = aotgrad.compile(function)
    compiled._pause = math.inf
    return compiled


def compilations(calls):
    return sum(code.co_qualname == "Executable.__init__" for code in calls)


def outcome(function, *args):
    """The result as plain data, or the nearest built-in class of the exception."""
    try:
        return plain(function(*args))
    except aotgrad.CaptureError:  # which is a RuntimeError, and would pass for one of eager mode's
        raise
    except Exception as error:
        return next(cls for cls in type(error).__mro__ if cls.__module__ == "builtins")


def plain(value):
    if isinstance(value, list | tuple):
        return [plain(each) for each in value]
    return value.tolist() if hasattr(value, "tolist") else value

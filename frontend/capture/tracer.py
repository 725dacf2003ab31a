"""Watch which of the user's lines run, and report the names on each just before it does."""

from __future__ import annotations

import importlib
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from types import CodeType, FrameType
from typing import Any

from aotgrad.frontend.capture.lines import Line, lines_of, may_mutate_anywhere
from aotgrad.frontend.capture.reach import Reach
from aotgrad.frontend.errors import is_users
from aotgrad.frontend.modes import current, recording_to
from aotgrad.ir import sizes
from aotgrad.ir.graph import Graph
from aotgrad.ir.origin import Origin
from aotgrad.runtime import signals

_IMPORT_MACHINERY = importlib.__import__.__code__.co_filename
_ADDING_A_NODE = Graph.add.__code__
_ROUTINE_EXCEPTIONS = (StopIteration, GeneratorExit, KeyError, AttributeError)


class _Tracer:
    def __init__(self, reach: Reach, outermost: FrameType) -> None:
        self._reach, self._outermost = reach, outermost
        self._lines: dict[tuple[CodeType, int], dict[int | None, Line]] = {}
        self._reported: set[int] = set()
        self._refused: dict[tuple[CodeType, int], Exception] = {}
        self._has_company = threading.active_count() > 1
        self._may_be_mutating = True
        self._import_in_progress: ExitStack | None = None
        self._offsets: dict[int, int] = {}
        """How far each frame has got, while a signal waits."""

    def on_call(self, frame: FrameType, event: str, _: Any) -> Any:
        if self._import_in_progress is not None:
            return None
        if frame.f_code.co_filename == _IMPORT_MACHINERY:  # as for one of our lazy names; it may run anyone's hooks
            self._import_in_progress = ExitStack()
            self._import_in_progress.enter_context(recording_to(None))
            return self._on_import
        if frame.f_code is _ADDING_A_NODE and signals.are_due():
            self._deliver_signals(frame)
        if is_users(frame):
            return self.on_line(frame, event, None)
        if self._has_company and not self._may_be_mutating and self._may_change_state(frame):
            self.tell_threads_apart(True)
        return None

    def _may_change_state(self, library: FrameType) -> bool:
        """Its lines are not traced, so all of it counts if it holds some of the function's state."""
        return may_mutate_anywhere(library.f_code) and any(map(self._reach.is_state, library.f_locals.values()))

    def _may_mutate_after(self, returning: FrameType) -> bool:
        """The library code that called it goes on, and then the rest of the user's line."""
        caller = returning.f_back
        while caller is not None and caller is not self._outermost:
            if lines := self._lines.get((caller.f_code, id(caller.f_globals))):
                return lines[caller.f_lineno].may_mutate
            if self._may_change_state(caller):
                break
            caller = caller.f_back
        return True

    def _on_import(self, frame: FrameType, event: str, _: Any) -> Any:
        if event == "return" and self._import_in_progress is not None:
            self._import_in_progress.close()
            self._import_in_progress = None
        return self._on_import

    def on_line(self, frame: FrameType, event: str, detail: Any) -> Any:
        if event == "exception" and not issubclass(detail[0], _ROUTINE_EXCEPTIONS):
            self._reach.has_caught_error = True  # or else it ends the capture
        if event == "line" and signals.are_due():
            is_looping = frame.f_lasti <= self._offsets.get(id(frame), -1)
            self._offsets[id(frame)] = frame.f_lasti
            if is_looping:
                self._deliver_signals(frame)
        place = frame.f_code, frame.f_lasti
        try:
            if event == "line" and place in self._refused:
                raise self._refused[place]
            self._report(frame, event)
        except Exception as error:
            self._refused[place], frame.f_trace = error, _Rearm(frame, self)  # type: ignore[assignment]
            raise
        return self.on_line

    def _deliver_signals(self, frame: FrameType) -> None:
        """A handler is no part of the function: like another thread, it acts for real, and its changes stay."""
        journal, self._offsets = self._reach.journal, {}
        journal.settle(by_function=self._may_be_mutating)
        try:
            with recording_to(None), sizes.answered_by(None):
                signals.deliver()
        except signals.Interrupted:
            frame.f_trace = _Rearm(frame, self)  # type: ignore[assignment]
            raise
        finally:
            journal.settle(by_function=False)

    def _report(self, frame: FrameType, event: str) -> None:
        reach, key = self._reach, (frame.f_code, id(frame.f_globals))
        if key not in self._lines:
            self._lines[key] = lines_of(frame.f_code)
            reach.entering(frame.f_code)
        line = self._lines[key][frame.f_lineno]
        if current.recorder is not None and current.recorder.is_inspected:
            current.recorder.observe_line(frame.f_locals)
        if self._has_company:
            self.tell_threads_apart(self._may_mutate_after(frame) if event == "return" else line.may_mutate)
        if event == "line" and id(line) not in self._reported:
            self._reported.add(id(line))
            reach.origin = Origin(frame.f_code.co_filename, frame.f_lineno)
            reach.mention_line(line, frame.f_globals)
            for name, level, members in line.imports:
                self._import(name, level, members, frame.f_globals)

    def tell_threads_apart(self, may_mutate: bool) -> None:
        """What changes during lines that cannot change anything is another thread's doing, and must stay."""
        may_mutate |= self._reach.has_hidden_mutators
        if self._has_company and may_mutate != self._may_be_mutating:
            self._reach.journal.settle(by_function=self._may_be_mutating)
            self._may_be_mutating = may_mutate

    def _import(self, name: str, level: int, members: tuple[str, ...], frame_globals: dict[str, Any]) -> None:
        """A module's code runs once, and for real."""
        module = None
        with recording_to(None), suppress(ImportError):  # the line itself will raise it
            module = importlib.__import__(name, frame_globals, None, members, level)
        self._reach.visit(self._reach.script.constant(module), module, name)


class _Rearm:
    """Python stops tracing when a trace function raises, and then drops the frame's `f_trace`: this object.

    Tracing has to go on, or what `except` and `finally` blocks change could not be undone.
    """

    def __init__(self, frame: FrameType, tracer: _Tracer) -> None:
        self._frame, self._tracer = frame, tracer

    def __del__(self) -> None:
        sys.settrace(self._tracer.on_call)
        self._frame.f_trace = self._tracer.on_line if is_users(self._frame) else None


@contextmanager
def tracing(reach: Reach, on_displaced: Callable[[], None]) -> Iterator[None]:
    """`on_displaced` is called at the end if something else, such as a debugger, took over tracing.

    The collector has to be paused, or it would run finalizers, which are no part of the function, under the tracer.
    """
    tracer, previous = _Tracer(reach, sys._getframe(2)), sys.gettrace()  # the frame of the `with`
    sys.settrace(tracer.on_call)
    try:
        yield
    finally:
        displaced = sys.gettrace() != tracer.on_call
        sys.settrace(previous)
        tracer.tell_threads_apart(True)
        if displaced:
            on_displaced()

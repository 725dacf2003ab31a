"""Run a function under a recorder, and leave the world as it was."""

from __future__ import annotations

import functools
import inspect
import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

from aotgrad.codegen import jit
from aotgrad.frontend.capture import communication, purity
from aotgrad.frontend.capture.floats import VaryingFloat
from aotgrad.frontend.capture.journal import Change
from aotgrad.frontend.capture.recorder import Recorder
from aotgrad.frontend.capture.tracer import tracing
from aotgrad.frontend.modes import Modes, current, process
from aotgrad.frontend.symbolic import SymInt
from aotgrad.ir.origin import Origin
from aotgrad.runtime import signals
from aotgrad.runtime.devices import selection
from aotgrad.runtime.dtypes import DEFAULT, Kind
from aotgrad.runtime.locks import CAPTURING, exclusively

if TYPE_CHECKING:
    from aotgrad.frontend.capture.assumptions import Assumptions

Arguments = tuple[tuple[Any, ...], dict[str, Any]]


class Outcome(NamedTuple):
    result: Any
    modes: Modes
    changes: Sequence[Change] = ()
    """Of Python state, which were taken back. Only the capture for a library gets away with any."""


def definition_of(function: Callable[..., Any]) -> Origin | None:
    code = getattr(inspect.unwrap(getattr(function, "forward", function)), "__code__", None)
    return code and Origin(code.co_filename, code.co_firstlineno)


def argument_names(function: Callable[..., Any]) -> Iterator[str]:
    try:
        parameters = list(inspect.signature(getattr(function, "forward", function)).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    named = [each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    return itertools.chain(named, (f"args[{position}]" for position in itertools.count(len(named))))


def guard_function(recorder: Recorder, function: Callable[..., Any]) -> None:
    recorder.function, recorder.reach.origin = function, definition_of(function)
    recorder.reach.visit(recorder.script.constant(function), function, recorder.name)


def guard_arguments(
    recorder: Recorder,
    function: Callable[..., Any],
    arguments: Arguments,
    assumptions: Assumptions,
    varying: Collection[int | str],
) -> Arguments:
    """Guard the function too. Return the arguments to capture with, in which numbers that vary are proxies."""
    (args, kwargs), script = arguments, recorder.script
    keywords = f"list(kwargs) == {script.constant(list(kwargs))}" if kwargs else "not kwargs"
    script.guard(f"len(args) == {len(args)} and {keywords}", "the number and names of the arguments")
    recorder.reach.origin = definition_of(function)

    def guarded(key: int | str, value: Any, label: str) -> Any:
        expression = f"{'args' if isinstance(key, int) else 'kwargs'}[{key!r}]"
        if key in varying:
            return VaryingFloat(recorder, expression, value, label)
        if type(value) is int and (size := assumptions.int_argument(expression, value, label)) is not None:
            return SymInt(size)
        assumptions.arguments.append(label)
        recorder.reach.visit(expression, value, label)
        return value

    positional = tuple(map(guarded, itertools.count(), args, argument_names(function)))
    named = {name: guarded(name, value, name) for name, value in kwargs.items()}
    guard_function(recorder, function)  # last, so that a variant for other sizes is turned down early
    return positional, named


def _guard_surroundings(recorder: Recorder) -> None:
    script = recorder.script
    thread, shared = script.constant(current), script.constant(process)
    saving = script.fetch(f"{thread}.saving")
    for expression, value, description in (
        (f"{thread}.modes", current.modes, "the autograd modes"),
        (f"{script.constant(selection)}.defaults[-1]", selection.defaults[-1], "the default device"),
        (f"{script.constant(DEFAULT)}[{Kind.FLOAT:d}]", DEFAULT[Kind.FLOAT], "the default dtype"),
        (f"{shared}.detects_anomalies", process.detects_anomalies, "anomaly detection"),
    ):
        script.guard(script.equals(expression, value), description)
    is_open = process.dual_level is not None
    script.guard(f"{shared}.dual_level is {'not ' * is_open}None", "whether a forward-mode level is open")
    stack, message = current.saving
    is_alike = f"len({saving}[0]) == {len(stack)} and {saving}[1] == {script.constant(message)}"
    script.guard(is_alike if stack else script.equals(saving, current.saving), "the saved-tensor hooks")
    if current.saving.stack:
        recorder.reach.know(f"{saving}[0][-1]", current.saving.stack[-1], "the saved-tensor hooks")


@contextmanager
def _recording(recorder: Recorder) -> Iterator[None]:
    """Only a change of the five mode flags can be replayed. Any other is taken back, and refused."""

    def settings() -> tuple[Any, ...]:
        return current.outer_flags, current.saving, selection.defaults, process.detects_anomalies, process.checks_nan

    chosen_gpu = selection.current["cuda"]

    @functools.cache
    def guard_current_gpu() -> None:
        script = recorder.script
        script.guard(script.equals(f"{script.constant(selection)}.current['cuda']", chosen_gpu), "the current GPU")

    outer, before = (current.modes, current.recorder, selection.on_asking), settings()
    current.recorder, selection.on_asking = recorder, guard_current_gpu
    try:
        yield
    finally:
        current.modes, current.recorder, selection.on_asking = outer
        left_open = process.dual_level is not None and process.dual_level.opener is recorder
        if left_open:
            process.dual_level = None
        if left_open or settings() != before:
            current.outer_flags, current.saving, selection.defaults, process.detects_anomalies, process.checks_nan = (
                before
            )
            problem = "leaves a block open, or changes the default device or the saved-tensor hooks for its caller"
            recorder.refuse(problem, "Use a `with` block, or do that outside the function.", recorder.reach.origin)


def run_captured(
    recorder: Recorder, function: Callable[..., Any], arguments: Arguments, *, spots_set_up: bool = False
) -> Outcome:
    """Raises `CaptureError` for a function that the guards and the graph would not pin down, or else its own error.

    With `spots_set_up`, a change of Python state is excused if a second call would not repeat it.
    """
    reach, (args, kwargs) = recorder.reach, arguments

    def on_displaced() -> None:
        recorder.needs_rerun("was interrupted by a debugger or another tracer", reach.origin)

    jit.builtins()  # guards need them, and loading them under the tracer would count as the function's doing
    _guard_surroundings(recorder)
    journal, error, is_set_up = reach.journal, None, False
    with exclusively(CAPTURING):
        journal.settle(by_function=False)
        try:
            with _recording(recorder), tracing(reach, on_displaced):
                outcome = Outcome(function(*args, **kwargs), current.modes)
                reach.watch_new_attributes()
                if spots_set_up and recorder.refusal is None and journal.changes():
                    after_first = list(journal.present_state())
                    function(*args, **kwargs)
                    is_set_up = purity.same_items(list(journal.present_state()), after_first)
        except Exception as raised:
            error = raised
        finally:
            reach.watch_new_attributes()
            journal.settle(by_function=True)
            changes = journal.changes()
            journal.roll_back()
        signals.deliver()  # the function may have caught an interruption, and gone another way
    recorder.changes_state = bool(changes) or journal.saw_others

    if recorder.refusal is not None:
        raise recorder.refusal
    if error is not None:
        raise error
    if journal.saw_others:
        raise recorder.needs_rerun("reads state that another thread changed during the capture", reach.origin)
    for label, (line, callback), _, _ in sorted(changes, key=lambda change: change.suspect.callback is not None):
        origin = line or reach.origin
        if callback is not None:
            raise recorder.needs_rerun(f"calls back {callback}, which changes {label}", origin)
        if recorder.is_for_library:
            continue
        if is_set_up:
            raise recorder.needs_rerun(f"sets up {label} on its first call", origin)
        advice = "Compiled code does not run Python again. Return the value, or update a tensor in place."
        raise recorder.refuse(f"changes {label}, which is Python state", advice, origin)
    if recorder.gpu is not None and communication.occurs_in(recorder.graph):
        raise recorder.needs_rerun(f"uses {recorder.gpu}, and communicates with other processes", reach.origin)
    for cell in recorder.borrowed:
        recorder.require_unwritten(cell)
    reach.finish()
    return outcome._replace(changes=changes)

"""`aotgrad.compile`: replay a capture whose guards hold, make a new one, or re-run the function natively."""

from __future__ import annotations

import copy
import dataclasses
import functools
import operator
import sys
import time
import types
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, Any, overload

from aotgrad.codegen import jit
from aotgrad.codegen.stopwatch import Stopwatch
from aotgrad.frontend.capture import arrays, floats
from aotgrad.frontend.capture.assumptions import assuming
from aotgrad.frontend.capture.generality import Generality, SizeHistory
from aotgrad.frontend.capture.history import History
from aotgrad.frontend.capture.recorder import Recorder
from aotgrad.frontend.capture.replay import Variant
from aotgrad.frontend.capture.run import Arguments, definition_of, guard_arguments, run_captured
from aotgrad.frontend.capture.script import Guards, Miss, MustRerun, Replay
from aotgrad.frontend.errors import CaptureError, capture_error, quoted_line, raising_line, users_line
from aotgrad.frontend.inspection import stages
from aotgrad.frontend.inspection.call import InspectedCall
from aotgrad.frontend.modes import current, inspecting
from aotgrad.frontend.nn.module import Module
from aotgrad.frontend.rerun import stretch
from aotgrad.frontend.rerun.turns import Turns
from aotgrad.runtime import threads
from aotgrad.runtime.locks import CAPTURING, exclusively

if TYPE_CHECKING:
    from aotgrad.frontend.inspection.explanation import Explanation
    from aotgrad.frontend.inspection.profile import Profile

MAX_VARIANTS = 32
# A function that keeps being refused is tried again after ever more calls, up to this many.
_LONGEST_PAUSE = 256
# Or more, if an attempt would cost each call more than this, as when it has to guard a list that keeps growing.
_SECONDS_PER_PAUSED_CALL = 1e-4

Captured = tuple[Variant, Replay | None]
"""With its replay, if that is compiled already."""


class CompiledFunction:
    """A function that runs as native code. It is captured again whenever something that it depends on changes."""

    # The dict is left to the user's own attributes, which capture guards.
    __slots__ = (
        "__dict__", "__weakref__", "_dynamic", "_floats", "_fullgraph", "_general", "_history", "_latest",
        "_limit_reached", "_pause", "_recapture_causes", "_refusal", "_refusals", "_replays", "_reruns", "_sizes",
        "_turns", "_varying",
    )  # fmt: skip
    __name__: str
    __wrapped__: Callable[..., Any]

    def __init__(self, function: Callable[..., Any], fullgraph: bool = False, dynamic: bool | None = None) -> None:
        self.__name__ = type(function).__name__
        functools.update_wrapper(self, function, updated=())
        self._fullgraph, self._dynamic = fullgraph, dynamic
        self._forget()

    def _forget(self) -> None:
        self._replays: list[Replay] = []
        """In the order in which they are tried. The list is replaced, never changed, so threads can share it."""
        self._latest: Replay | None = None
        self._general: set[Replay] = set()
        """Those with symbolic sizes."""
        self._reruns: list[tuple[Guards, str]] = []
        """Recent refusals, with the guards that held. While they hold, another attempt is pointless."""
        self._refusal = ""
        self._history = History()
        self._recapture_causes: Counter[Miss] = Counter()
        self._limit_reached = ""
        self._refusals = self._pause = 0
        self._floats: dict[int | str, float] = {}
        """The float arguments at the latest capture."""
        self._varying: set[int | str] = set()
        self._sizes = SizeHistory()
        self._turns = Turns()

    def __reduce__(self) -> str | tuple[Any, ...]:
        """A decorated function goes by its name. A copy of anything else has its own weights, and so no variants."""
        name = vars(self).get("__qualname__", "")
        with suppress(KeyError, AttributeError):
            if operator.attrgetter(name)(sys.modules[self.__module__]) is self:
                return str(name)
        return object.__new__, (type(self),), (vars(self), self._fullgraph, self._dynamic)

    def __setstate__(self, state: tuple[dict[str, Any], bool, bool | None]) -> None:
        attributes, self._fullgraph, self._dynamic = state
        vars(self).update(attributes)
        self._forget()

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if current.recorder is not None:
            current.recorder.entering_compiled_code()
            args, kwargs = arrays.as_tensors(args, kwargs) or (args, kwargs)
            return self.__wrapped__(*args, **kwargs)
        if current.stretch is not None:
            with stretch.suspended():
                return self(*args, **kwargs)
        replays, first_miss = self._replays, None
        try:
            for replay in replays:
                result = replay(args, kwargs)
                if type(result) is not Miss:
                    if first_miss:
                        self._prefer(replay)
                    return result
                first_miss = first_miss or result
            if converted := arrays.as_tensors(args, kwargs):  # only now, so that calls with tensors pay nothing
                return self(*converted[0], **converted[1])
            for replay in self._further_replays((args, kwargs), replays, first_miss):
                result = replay(args, kwargs)
                if type(result) is not Miss:
                    return result
        except (MustRerun, jit.FailedCheck, jit.OverlappingInputs) as error:
            # Nothing has happened yet, and a re-run raises each error where eager does.
            self._history.note_rerun(self._because_of(error))
        rerun = stretch.Stretch(self.__name__ if self._fullgraph else None, self._dynamic is not False)
        return self._turns.rerun(lambda: rerun.run(functools.partial(self.__wrapped__, *args, **kwargs)))

    def _because_of(self, error: Exception) -> str:
        """The reason for a re-run, with the line that it comes from or else with the call."""
        origin = raising_line(error) or users_line()
        if isinstance(error, MustRerun | jit.OverlappingInputs):
            which = "is read-only" if isinstance(error, MustRerun) else "shares memory with another"
            problem = f"writes to a tensor that {which}"
        else:
            error = error.error if isinstance(error, jit.FailedCheck) else error
            problem = f"raises {type(error).__name__}: {error}"
        return f"{self.__name__}() {problem}." + (f"\n  {quoted_line(origin)}" if origin else "")

    def _prefer(self, replay: Replay) -> None:
        """The most recently used comes first, but code for fixed sizes is faster, and stays ahead."""
        while replay is not self._latest:
            known = self._replays
            ordered = sorted([replay, *(each for each in known if each is not replay)], key=self._general.__contains__)
            if self._replays is known:  # or another thread has added one
                self._replays, self._latest = ordered, replay

    def _further_replays(self, arguments: Arguments, tried: list[Replay], miss: Miss | None) -> Iterator[Replay]:
        """Those that other threads add in the meantime, and last a new one, unless the call has to be re-run."""
        while (reason := self._reason_not_to_capture(arguments, miss)) is None:
            with exclusively(CAPTURING):
                added = [each for each in self._replays if each not in tried]
                new = None if added else self._new_replay(arguments, miss)
            yield from [new] if new else added
            if not added:
                return
            tried = [*tried, *added]
        self._history.note_rerun(reason)

    def _reason_not_to_capture(self, arguments: Arguments, miss: Miss | None) -> str | None:
        for guards, refusal in self._reruns:
            if guards.hold_for(*arguments):
                return refusal
        if miss is not None:
            self._recapture_causes[miss] += 1
        if len(self._replays) >= MAX_VARIANTS:
            return self._out_of_variants()
        if self._pause > 0:
            self._pause -= 1
            return self._refusal
        return None

    def _new_replay(self, arguments: Arguments, miss: Miss | None) -> Replay | None:
        recorders: list[Recorder] = []
        stopwatch, start = Stopwatch(), time.thread_time()
        try:
            with self._turns.capturing() as is_safe, ExitStack() as undo:
                if not is_safe:
                    self._note_refusal(self._refusal)
                    return None
                (variant, replay), varying = self._capture_with_floats(arguments, recorders, undo, stopwatch)
                undo.pop_all()
        except Exception as error:
            recorder = recorders[-1]
            self._turns.changes_state |= recorder.changes_state
            if error is not recorder.refusal:  # the function's own
                self._history.note_rerun(self._because_of(error))
                return None
            if self._fullgraph and not recorder.is_excused:
                raise
            self._note_refusal(str(error), time.thread_time() - start)
            if not recorder.changes_state:  # else the guards describe the past
                self._reruns = [(recorder.script.conditions(), self._refusal), *self._reruns[:7]]
            return None
        replay = replay or variant.compile(stopwatch)
        self._history.note_compilation(dataclasses.replace(variant.compilation(stopwatch), varying=varying), miss)
        if variant.symbols:
            self._general.add(replay)
        self._prefer(replay)
        self._refusals = 0
        return replay

    def _note_refusal(self, reason: str, seconds: float = 0) -> None:
        self._refusal, self._refusals = reason, self._refusals + 1
        self._history.note_rerun(reason)
        longest = max(_LONGEST_PAUSE, int(seconds / _SECONDS_PER_PAUSED_CALL))
        self._pause = min(2 ** min(self._refusals, 30) // 16, longest)

    def _out_of_variants(self) -> str:
        if not self._limit_reached:
            causes = Counter[str]()
            for miss, count in self._recapture_causes.items():
                causes[self._history.guard_behind(miss).subject] += count
            ((cause, _),) = causes.most_common(1) or [("its arguments", 0)]
            problem = f"{self.__name__}() has been compiled {MAX_VARIANTS} times, mostly because of changes in {cause}."
            advice = "Pass changing numbers as tensors, and pad changing shapes."
            refusal = capture_error(problem, definition_of(self.__wrapped__), advice)
            if self._fullgraph:
                raise refusal
            self._limit_reached = str(refusal)
            warnings.warn(
                f"{problem} Calls that fit no variant are now re-run, which is slower. {advice}", stacklevel=5
            )
        return self._limit_reached

    def _capture_with_floats(
        self, arguments: Arguments, recorders: list[Recorder], undo: ExitStack, stopwatch: Stopwatch
    ) -> tuple[Captured, Collection[int | str]]:
        """Floats that have changed become inputs, unless the function minds. Also returns which did."""
        pairs: tuple[Any, ...] = (*enumerate(arguments[0]), *arguments[1].items())
        given = {key: value for key, value in pairs if type(value) in floats.FLOAT_TYPES}
        self._varying |= {key for key, value in given.items() if self._floats.get(key, value) != value}
        self._floats = given
        capture = functools.partial(self._capture, arguments, recorders, undo, stopwatch=stopwatch)
        if varying := self._varying & given.keys():
            with suppress(Exception):
                return capture(Generality(self._dynamic, self._sizes), varying), varying
        return capture(Generality(self._dynamic, self._sizes)), ()

    def _capture(
        self,
        arguments: Arguments,
        recorders: list[Recorder],
        undo: ExitStack,
        generality: Generality,
        varying: Collection[int | str] = (),
        stopwatch: Stopwatch | None = None,
    ) -> Captured:
        """Each attempt is added to `recorders`. `undo` takes back what was set up first, such as optimizer state.

        Without a `stopwatch` nothing is compiled.
        """
        function = self.__wrapped__

        def attempt() -> Captured | None:
            recorders.append(recorder := Recorder(self.__name__))
            with assuming(recorder, generality) as assumptions:
                guarded = guard_arguments(recorder, function, arguments, assumptions, varying)
                outcome = run_captured(recorder, function, guarded, spots_set_up=self._fullgraph)
                if varying and "type" in recorder.reach.mentions.habits:  # the one test that sees through the proxy
                    raise recorder.needs_rerun("asks for the type of a float")
                if recorder.set_ups:
                    return None
                variant = Variant(recorder, outcome, definition_of(function))
            # Where symbolic sizes have no native code, concrete ones may.
            return variant, variant.compile(stopwatch) if stopwatch and variant.symbols else None

        while (captured := generality.first_success(attempt)) is None:
            for set_up in recorders[-1].set_ups:
                undo.callback(set_up())
        return captured

    @contextmanager
    def _inspected(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Iterator[InspectedCall]:
        """Capture as for the variant that serves these arguments, or that would be made. The block leaves no trace."""
        arguments, stopwatch = arrays.as_tensors(args, kwargs) or (args, kwargs), Stopwatch()
        with stretch.suspended(), exclusively(CAPTURING), inspecting(), ExitStack() as undo:
            serving = self._history.serving(*arguments)
            dynamic = self._dynamic if serving is None or serving.is_symbolic else False
            generality = Generality(dynamic, copy.deepcopy(self._sizes))
            variant, _ = self._capture(arguments, [], undo, generality, serving.varying if serving else ())
            stopwatch.lap("capture")
            yield InspectedCall(variant, arguments, generality.values, serving, stopwatch)

    def dump(self, /, *args: Any, stage: str = "optimized", **kwargs: Any) -> str:
        """The program for these arguments at one stage of compilation. Runs nothing, and changes no state.

        For a call that would be re-run it raises `CaptureError`, which says why.
        """
        stages.require_stage(stage)
        with self._inspected(args, kwargs) as call:
            return call.dump(stage)

    def explain(self, /, *args: Any, **kwargs: Any) -> Explanation:
        """A report on the kernels, memory and guards for these arguments, and on each compilation and re-run so far.

        Print it, or call its `html()`. Runs nothing, and changes no state.
        """
        from aotgrad.frontend.inspection import explanation

        try:
            with self._inspected(args, kwargs) as call:
                return explanation.of_call(call, self._history)
        except CaptureError as refusal:
            return explanation.of_refusal(self.__name__, refusal, self._history)

    def profile(self, /, *args: Any, **kwargs: Any) -> Profile:
        """Time each kernel for these arguments, backward included. Print the result, or export it as a trace.

        The kernels run on copies, so no state changes. Only a function that has to be re-run is really called, once.
        """
        from aotgrad.frontend.inspection import rehearsal

        try:
            with self._inspected(args, kwargs) as call:
                return rehearsal.profile_of_call(call)
        except CaptureError as refusal:
            args, kwargs = arrays.as_tensors(args, kwargs) or (args, kwargs)
            run = functools.partial(self.__wrapped__, *args, **kwargs)
            return rehearsal.profile_of_rerun(self.__name__, run, refusal, self._fullgraph)


class CompiledModule(Module):
    """Calls a module as native code. Its attributes are the module's own."""

    def __init__(self, module: Module, fullgraph: bool, dynamic: bool | None) -> None:
        super().__init__()
        self.add_module("_orig_mod", module)
        compiled = CompiledFunction(module, fullgraph, dynamic)
        self.__dict__.update(forward=compiled, dump=compiled.dump, explain=compiled.explain, profile=compiled.profile)
        del self.__dict__["training"]

    def __getattr__(self, name: str) -> Any:
        module = super().__getattr__("_orig_mod")
        return module if name == "_orig_mod" else getattr(module, name)

    def __len__(self) -> int:
        return len(self._orig_mod)

    def __getitem__(self, key: Any) -> Any:
        return self._orig_mod[key]

    def __bool__(self) -> bool:
        return bool(self._orig_mod)

    def __setattr__(self, name: str, value: Any) -> None:
        if "forward" in self.__dict__:
            setattr(self._orig_mod, name, value)
        else:
            super().__setattr__(name, value)


@overload
def compile(model: Module, *, fullgraph: bool = False, dynamic: bool | None = None) -> CompiledModule: ...  # type: ignore[overload-overlap]
@overload
def compile(model: Callable[..., Any], *, fullgraph: bool = False, dynamic: bool | None = None) -> CompiledFunction: ...
@overload
def compile(
    *, fullgraph: bool = False, dynamic: bool | None = None
) -> Callable[[Callable[..., Any]], CompiledFunction]: ...
def compile(model: Any = None, *, fullgraph: bool = False, dynamic: bool | None = None, **unsupported: Any) -> Any:
    """Compile a function or a module to native code, gradients included. Also works as a decorator.

    A function that reads a tensor's value, or changes Python state on every call, has its Python run
    again each time, with its ops still native. With `fullgraph=True` that raises `CaptureError` instead.

    A size or an int argument becomes symbolic once it has changed, so that one program serves all its values.
    With `dynamic=True` those of the arguments are symbolic from the start, and with `dynamic=False` never.
    """
    if dynamic is not None and not isinstance(dynamic, bool):
        raise TypeError(f"compile: dynamic must be True, False or None, got {dynamic!r}")
    for name in unsupported:
        raise NotImplementedError(f"compile: the argument {name}= is not supported")
    if model is None:
        return functools.partial(compile, fullgraph=fullgraph, dynamic=dynamic)
    if not callable(model):
        raise TypeError(f"compile: expected a function or a module, got {type(model).__name__}")
    if isinstance(model, Module):
        return CompiledModule(model, fullgraph, dynamic)
    return CompiledFunction(model, fullgraph, dynamic)


def set_num_threads(count: int) -> None:
    """Set the number of threads that compiled code uses. Results do not depend on it."""
    threads.choose_num_threads(count)
    jit.reset_threads()

"""The state that decides what an op records, and the blocks that change it."""

from __future__ import annotations

import functools
import inspect
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeVar, cast

if TYPE_CHECKING:
    from aotgrad.frontend.autograd.tangents import DualLevel
    from aotgrad.frontend.capture.recorder import Recorder
    from aotgrad.frontend.rerun.stretch import Stretch
    from aotgrad.runtime.devices import device

F = TypeVar("F", bound=Callable[..., Any])
SavingHooks = tuple[Callable[[Any], Any], Callable[[Any], Any]]
"""`pack` and `unpack`."""


class Modes(NamedTuple):
    grad: bool = True
    inference: bool = False
    forward_grad: bool = True
    multithreading: bool = True
    view_replay: bool = False

    @property
    def records(self) -> bool:
        return self.grad and not self.inference


class SavingState(NamedTuple):
    """A thread's saved-tensor hooks, the one in use last, and why no more may be pushed."""

    stack: tuple[SavingHooks, ...] = ()
    disabled_error_message: str | None = None


class _ThreadState(threading.local):
    modes = Modes()
    outer_flags: tuple[dict[str, bool], ...] = ()
    """What each open mode block has to put back."""
    saving = SavingState()
    placement: device | None = None
    """Set while a factory runs: where the tensors that it starts from go."""
    recorder: Recorder | None = None
    """Set while a function is being captured. Ops then add nodes instead of computing."""
    stretch: Stretch | None = None
    """Set while a function is being re-run. Ops then compute natively, once a value is needed."""
    is_inspecting = False
    """Captures then also note the user's names, modes and callers, which takes time."""


class _ProcessState:
    dual_level: DualLevel | None = None
    detects_anomalies = False
    checks_nan = True


current = _ThreadState()
process = _ProcessState()


@functools.cache
def with_flags(modes: Modes, **flags: bool) -> Modes:
    return modes._replace(**flags)


class using:
    """Change some flags for our own code. All five are put back, whatever a callback does to them."""

    __slots__ = ("_before", "_flags")

    def __init__(self, **flags: bool) -> None:
        self._flags = flags

    def __enter__(self) -> None:
        self._before = current.modes
        current.modes = with_flags(self._before, **self._flags)

    def __exit__(self, *exception: object) -> None:
        current.modes = self._before


@contextmanager
def inspecting() -> Iterator[None]:
    outer, current.is_inspecting = current.is_inspecting, True
    try:
        yield
    finally:
        current.is_inspecting = outer


class recording_to:
    """With None, ops within the block act on the real tensors, even during a capture.

    It is no generator, since one that a Ctrl-C leaves behind would put its recorder back at some later time.
    """

    def __init__(self, recorder: Recorder | None) -> None:
        self._recorder = recorder

    def __enter__(self) -> None:
        self._outer, current.recorder = current.recorder, self._recorder

    def __exit__(self, *exception: object) -> None:
        current.recorder = self._outer


def is_grad_enabled() -> bool:
    """Whether this thread's ops record history."""
    return current.modes.grad


def is_inference_mode_enabled() -> bool:
    """Whether this thread is within `inference_mode`."""
    return current.modes.inference


def is_forward_grad_enabled() -> bool:
    """Whether this thread's ops carry tangents."""
    return current.modes.forward_grad


def is_multithreading_enabled() -> bool:
    """This thread's flag. Backward runs on the calling thread either way."""
    return current.modes.multithreading


def is_view_replay_enabled() -> bool:
    """Whether a view gets new history by repeating its own steps."""
    return current.modes.view_replay


class _ModeBlock:
    """A change of modes, as a `with` block or a decorator. `@no_grad` without parentheses works too."""

    def __new__(cls, mode: Any = None) -> Self:
        return cast(Self, cls()(mode)) if callable(mode) else super().__new__(cls)

    def _flags(self) -> dict[str, bool]:
        raise NotImplementedError

    def _switch(self) -> dict[str, bool]:
        before, flags = current.modes, self._flags()
        current.modes = with_flags(before, **flags)
        return {name: getattr(before, name) for name in flags}

    def __enter__(self) -> None:
        current.outer_flags += (self._switch(),)

    def __exit__(self, *exception: object) -> None:
        current.modes = with_flags(current.modes, **current.outer_flags[-1])
        current.outer_flags = current.outer_flags[:-1]

    def __call__(self, function: F) -> F:
        def within(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        def resuming(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            generator = function(*args, **kwargs)
            resume, sent = generator.send, None
            while True:
                try:
                    with self:
                        item = resume(sent)
                except StopIteration as stop:
                    return stop.value
                try:
                    resume, sent = generator.send, (yield item)
                except BaseException as error:
                    resume, sent = generator.throw, error

        return cast(F, functools.wraps(function)(resuming if inspect.isgeneratorfunction(function) else within))


class no_grad(_ModeBlock):
    """Record no graph, and allow leaves to be updated in place."""

    def _flags(self) -> dict[str, bool]:
        return {"grad": False}


class enable_grad(_ModeBlock):
    """Record a graph, even inside `no_grad`."""

    def _flags(self) -> dict[str, bool]:
        return {"grad": True}


class inference_mode(_ModeBlock):
    """Like `no_grad`, and tensors made inside can never take part in autograd."""

    def __init__(self, mode: bool = True) -> None:
        self._mode = bool(mode)

    def _flags(self) -> dict[str, bool]:
        normal = not self._mode
        return Modes(grad=normal, inference=self._mode, forward_grad=normal, multithreading=normal)._asdict()


class _Setter(_ModeBlock):
    """Switches one flag at once. Used with `with`, it also switches back."""

    _flag: str

    def __init__(self, mode: bool) -> None:
        self._mode = bool(mode)
        self._before = self._switch()

    def _flags(self) -> dict[str, bool]:
        return {self._flag: self._mode}

    def _take_back(self) -> None:
        if self._before:
            current.modes, self._before = with_flags(current.modes, **self._before), {}

    def __enter__(self) -> None:
        self._take_back()
        super().__enter__()

    def __call__(self, function: F) -> F:
        self._take_back()
        return super().__call__(function)


class set_grad_enabled(_Setter):
    """Switch grad mode, at once or for a `with` block."""

    _flag = "grad"


class set_forward_grad_enabled(_Setter):
    """Switch whether results carry tangents, at once or for a `with` block."""

    _flag = "forward_grad"


class set_multithreading_enabled(_Setter):
    """Permit or forbid worker threads in backward. Nodes and hooks run on the calling thread either way."""

    _flag = "multithreading"


class set_view_replay_enabled(_Setter):
    """Switch whether new views are rebased by running their ops again. Only the nodes differ."""

    _flag = "view_replay"


def require_python(doing: str) -> None:
    """For what a replay could not do. A capture ends here, and the call is re-run."""
    if current.recorder is not None:
        raise current.recorder.needs_rerun(doing)

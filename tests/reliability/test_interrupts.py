"""Ctrl-C comes out as `KeyboardInterrupt` wherever it lands, and the program can go on afterwards."""

import builtins
import gc
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
from processes import alone
from sweeps import ALL_ROWS

import aotgrad
from aotgrad.frontend import memory
from aotgrad.frontend.modes import current
from aotgrad.ir import sizes
from aotgrad.runtime import locks


def surroundings():
    """All that compiling changes for a while."""
    return (
        (current.modes, current.recorder, current.stretch, sizes.asking.oracle, set(memory.open_stretches)),
        (builtins.len, vars(aotgrad.Tensor)["_type"], sys.gettrace(), gc.isenabled(), signal.getsignal(signal.SIGINT)),
        [lock._is_owned() for lock in (locks.CAPTURING, locks.UPDATING, locks.COMPILING)],
    )


@contextmanager
def at_each_place(visit):
    """Python runs a handler as a function starts, or as a builtin returns. Visit those places."""

    def profile(frame, event, _):
        if event in ("call", "c_return") and frame.f_code.co_filename != __file__:
            visit((frame.f_globals.get("__name__"), frame.f_code.co_qualname, frame.f_lasti))

    try:
        sys.setprofile(profile)
        yield
    finally:
        sys.setprofile(None)


def interrupted_at(place, call):
    """Whether the call got there. Then it has to raise."""
    fired, ignored, raised = [], [], []

    def visit(here):
        if here == place and not fired:
            fired.append(here)
            signal.raise_signal(signal.SIGINT)

    sys.unraisablehook = ignored.append  # Python drops an exception within a finalizer
    try:
        with at_each_place(visit):
            call()
    except KeyboardInterrupt as interrupt:
        raised.append(interrupt)  # as a notebook does, which keeps the frames alive
    sys.setprofile(None)
    assert raised or ignored or not fired, place
    return raised or ignored


class FirstCall:
    """Capture with symbolic sizes, compile and load, for forward and for backward."""

    def __init__(self):
        self.weight, self.calls = aotgrad.full((3,), 2.0, requires_grad=True), aotgrad.zeros(())
        self.notes, self.compiled = [], aotgrad.compile(self.function, dynamic=True)

    def function(self, x):
        self.notes.append("for a moment")
        self.calls.add_(1)
        total = (x * self.weight).sum() / len(x)
        self.notes.pop()
        return total

    def call(self):
        self.compiled(aotgrad.ones(4, 3)).backward()

    def check(self):
        calls, self.weight.grad = self.calls.item(), None
        assert calls in (0, 1) and not self.notes
        self.call()
        assert self.calls.item() == calls + 1 and self.weight.grad.tolist() == [1, 1, 1]


class Replay:
    """A training step, which writes to all its tensors or to none, and counts what it wrote."""

    compiled = None

    def __init__(self):
        self.weights = [aotgrad.zeros(20_000, requires_grad=True) for _ in range(2)]
        self.optimizer = aotgrad.optim.SGD(self.weights, lr=1)
        Replay.compiled = Replay.compiled or aotgrad.compile(Replay.step, fullgraph=True)
        self.call()
        self.call()
        self.versions = [each._version for each in self.weights]

    def step(self):
        self.optimizer.zero_grad()
        sum(each.sum() for each in self.weights).backward()
        self.optimizer.step()

    def call(self):
        Replay.compiled(self)

    def check(self):
        (reached,) = np.unique([each.detach().numpy() for each in self.weights])
        assert reached == -2 or (reached == -3 and all(x._version > self.versions[0] for x in self.weights))
        self.call()
        assert all(each.eq(reached - 1).all() for each in self.weights)


class Rerun:
    """Writes wait in a stretch. They are done in order, and never twice."""

    compiled = None

    def __init__(self):
        self.counts, self.kept = [aotgrad.zeros(2) for _ in range(3)], []
        Rerun.compiled = Rerun.compiled or aotgrad.compile(Rerun.function)

    def function(self):
        first, second, third = self.counts
        self.kept.append(first + 5)
        first.add_(1)
        second.add_(first)
        third.add_(second.sum().item() / 2)

    def call(self):
        Rerun.compiled(self)

    def check(self):
        counts = [each[0].item() for each in self.counts]
        assert counts in ([0, 0, 0], [1, 0, 0], [1, 1, 0], [1, 1, 1])
        assert all(each.tolist() == [5, 5] for each in self.kept)
        self.call()
        assert self.counts[2].tolist() == [sum(counts) + 1] * 2


class EagerBackward:
    def __init__(self):
        self.x = aotgrad.ones(2, requires_grad=True)
        self.total = (self.x * self.x).sum()

    def call(self):
        self.total.backward(retain_graph=True)

    def check(self):
        assert self.x.grad is None or self.x.grad.tolist() == [2, 2]
        self.x.grad = None
        self.call()
        assert self.x.grad.tolist() == [2, 2]


class EagerBodies:
    """These trace their function, also in eager mode."""

    def call(self):
        x = aotgrad.ones(2, 2)
        self.result = aotgrad.scan(lambda total, row: (total + aotgrad.vmap(aotgrad.neg)(row), None), x[0], x)[0]

    def check(self):
        self.call()
        assert self.result.tolist() == [-1, -1]


def interrupt_at_each_place():
    for case, one_in in ((FirstCall, 400), (Replay, 1), (Rerun, 3), (EagerBackward, 3), (EagerBodies, 30)):
        for _ in range(2):  # the first round imports and compiles what later ones find done
            places, subject = {}, case()
            with at_each_place(places.setdefault):
                subject.call()
        before, landed = surroundings(), 0
        if case is EagerBodies:  # nothing holds signals back there, so an `__exit__` can be skipped
            places = [each for each in places if not each[1].endswith("__exit__")]
        for place in list(places)[:: 1 + 2 * (case is FirstCall) if ALL_ROWS else one_in]:
            subject = case()
            evidence = interrupted_at(place, subject.call)
            assert surroundings() == before, (case, place)
            subject.check()
            landed += bool(evidence)
        print(f"{case.__name__}: interrupted at {landed} places")
        assert landed >= 5


def interrupt_by_a_timer():
    """That also lands within the tracer, and in native code."""
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    before, random, landed = surroundings(), np.random.default_rng(0), 0
    start = time.perf_counter()
    FirstCall().call()
    seconds = time.perf_counter() - start
    while landed < (200 if ALL_ROWS else 4):
        subject = FirstCall()
        try:
            signal.setitimer(signal.ITIMER_REAL, seconds * random.uniform(0.01, 1) ** 2)
            subject.call()
            signal.setitimer(signal.ITIMER_REAL, 0)
        except KeyboardInterrupt:
            landed += 1
            assert surroundings() == before
            subject.check()
    with ThreadPoolExecutor(1) as other:
        other.submit(FirstCall().call).result()  # which needs LLVM's own lock too


@alone
def test_an_interrupt_at_any_place():
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts out ignoring it
    interrupt_at_each_place()
    interrupt_by_a_timer()


@contextmanager
def signalled_on(function_name, number=signal.SIGINT, handler=signal.default_int_handler, times=1):
    """Raise the signal as one of aotgrad's functions starts."""
    left, usual = [times], signal.signal(number, handler)

    def visit(place):
        while place[1] == function_name and left[0]:
            left[0] -= 1
            signal.raise_signal(number)

    try:
        with at_each_place(visit):
            yield
    finally:
        signal.signal(number, usual)
    assert not left[0]


on_the_main_thread = pytest.mark.skipif(
    threading.current_thread() is not threading.main_thread(), reason="only the main thread takes signals"
)


@on_the_main_thread
def test_an_interrupt_that_the_function_swallows_does_not_get_its_handler_compiled():
    @aotgrad.compile
    def careless(x):
        try:
            return x.sin() + 1
        except BaseException:
            return x

    with pytest.raises(KeyboardInterrupt), signalled_on("Recorder.record"):
        careless(aotgrad.zeros(1))
    assert careless(aotgrad.zeros(1)).item() == 1


@on_the_main_thread
@pytest.mark.parametrize("place", ["Recorder.record", "plan_kernels", "load_object"])
def test_a_timeout_is_not_taken_for_an_error_of_the_function(place):
    def time_out(*_):
        raise TimeoutError

    with pytest.raises(TimeoutError), signalled_on(place, signal.SIGUSR1, time_out):
        aotgrad.compile(lambda x: x + 1, dynamic=True)(aotgrad.zeros(3))


@on_the_main_thread
def test_what_a_handler_does_during_a_capture_is_real_and_stays():
    state, calls = {"stop": False, "scale": 2}, aotgrad.zeros(())

    def ask_to_stop(*_):
        state["stop"] = calls.add_(1).item() == 1

    with signalled_on("Recorder.record", signal.SIGTERM, ask_to_stop):
        assert aotgrad.compile(lambda x: x * state["scale"])(aotgrad.ones(1)).item() == 2
    assert state["stop"] and calls.item() == 1


@alone
def test_a_capture_that_never_ends_can_be_interrupted():
    notes = []

    def endless(x):
        x.sin()
        try:
            while x is not None:
                x = x
        finally:
            notes.append("cleaned up")

    for times in (1, 2):
        with pytest.raises(KeyboardInterrupt), signalled_on("Graph.add_distinct", times=times):
            aotgrad.compile(endless)(aotgrad.zeros(1))
    assert not notes


@on_the_main_thread
def test_a_result_that_a_rerun_never_computed_says_so():
    kept, x = [], aotgrad.ones(7)

    def function(x):
        kept.append(x.tan().tanh().floor())

    def interrupt(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), pytest.MonkeyPatch.context() as patch:
        patch.setattr("aotgrad.codegen.image.plan_kernels", interrupt)
        aotgrad.compile(function)(x)
    with pytest.raises(RuntimeError, match="was cut short"):
        kept[0].tolist()

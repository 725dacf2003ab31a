"""A process forks, or ends, while its other threads are in the middle of something."""

import builtins
import copy
import gc
import itertools
import os
import subprocess
import sys
import threading
import time

import pytest
from libraries import loaded
from processes import alone, in_fork, run_alone
from sweeps import ALL_ROWS

import aotgrad

SIZE = 1 << 18
ONES = aotgrad.ones(SIZE)
WEIGHT = aotgrad.zeros(SIZE, requires_grad=True)


@aotgrad.compile
def running_total(x):
    return x.cumsum(0).flip(0).cumsum(0)[0] + x.log().exp().sum()  # has a workspace, and parallel parts


@aotgrad.compile
def noisy_step(x):
    (WEIGHT * (aotgrad.rand_like(x).floor() + 1)).sum().backward()


@aotgrad.compile
def rerun(x):
    x.sum().item()
    (WEIGHT * x).sum().backward()


def compile_afresh(scale):
    assert aotgrad.compile(lambda x: (x * scale).sum() / len(x), dynamic=True)(aotgrad.ones(4)).item() == scale


ACTIVITIES = {
    "calling": lambda turn: running_total(ONES),
    "compiling": compile_afresh,
    "updating": lambda turn: noisy_step(ONES),
    "re-running": lambda turn: rerun(ONES),
}


def keep_doing(activity):
    """On a daemon thread, which has done it once when this returns. Returns what stops it."""
    has_begun, is_over = threading.Event(), threading.Event()

    def work():
        try:
            for turn in itertools.takewhile(lambda _: not is_over.is_set(), itertools.count()):
                activity(turn)
                has_begun.set()
        finally:
            has_begun.set()

    def stop():
        assert thread.is_alive(), "the activity has raised"
        is_over.set()
        thread.join()

    (thread := threading.Thread(target=work, daemon=True)).start()
    has_begun.wait()
    assert thread.is_alive(), "the activity has raised"
    return stop


def check_the_child():
    assert type(builtins.len) is type(abs) and gc.isenabled()
    assert running_total(ONES).item() == 2 * SIZE
    assert len(os.listdir("/proc/self/task")) == aotgrad.get_num_threads()  # a pool of its own
    compile_afresh(-1)
    WEIGHT.grad = None
    noisy_step(ONES)
    rerun(ONES)
    assert WEIGHT.grad.eq(2).all()


@alone
def test_a_child_works_whatever_other_threads_were_doing():
    for activity in ACTIVITIES.values():
        activity(0)
    for name, activity in ACTIVITIES.items():
        stop = keep_doing(activity)
        for turn in range(15 if ALL_ROWS else 2):
            time.sleep(0.003 * turn)
            assert in_fork(check_the_child) == 0, name
        stop()


@alone
def test_a_child_can_call_a_library_that_another_thread_was_in(tmp_path):
    entry = aotgrad.entry(x=aotgrad.Spec([SIZE]))(lambda x: x.log().exp().sum())
    library = loaded({"total": entry}, tmp_path, selftest=False)

    def check(_=None):
        assert library.total(ONES.numpy()) == SIZE

    stop = keep_doing(check)
    for _ in range(200 if ALL_ROWS else 5):
        assert in_fork(check) == 0
    stop()


@alone
def test_a_fork_while_another_thread_copies_a_library(tmp_path):
    library = loaded({"negated": aotgrad.entry(x=aotgrad.Spec([1]))(lambda x: -x)}, tmp_path, selftest=False)
    stop = keep_doing(lambda _: copy.copy(library))
    for _ in range(60):
        assert in_fork(lambda: copy.copy(library)) == 0
    stop()


def leave_threads_running(names, delay):
    for name in names:
        keep_doing(ACTIVITIES[name])
    time.sleep(delay)


@pytest.mark.parametrize("delay", [0.002 * n for n in range(10 if ALL_ROWS else 1)])
@pytest.mark.parametrize("names", [["calling", "calling", "re-running"], ["compiling"]][: 1 + ALL_ROWS], ids="+".join)
def test_the_interpreter_exits_quietly_with_threads_running(names, delay):
    done = run_alone(leave_threads_running, names, delay)
    assert (done.returncode, done.stderr) == (0, "")


EXIT_WITHIN_LLVM = """
import ctypes, threading
libc = ctypes.CDLL(None)
libc.__cxa_atexit(libc.usleep, ctypes.c_void_p(2_000_000), None)  # lingers once LLVM's globals are gone
import aotgrad
from llvmlite.binding import TargetMachine

def long(x):
    for step in range(50):
        x = (x * (step + 2)).sin().pow(1.5 + step).cos().log().tanh().erf().cumsum(0)
    return x

aotgrad.compile(aotgrad.neg)(aotgrad.ones(2))
is_in_llvm, emit = threading.Event(), TargetMachine.emit_object
TargetMachine.emit_object = lambda *args: (is_in_llvm.set(), emit(*args))[1]
threading.Thread(target=aotgrad.compile(long), args=[aotgrad.ones(99)], daemon=True).start()
is_in_llvm.wait()
"""


@pytest.mark.skipif(not ALL_ROWS, reason="needs a long compilation")
def test_exit_waits_for_a_thread_that_is_in_llvm():
    subprocess.run([sys.executable, "-c", EXIT_WITHIN_LLVM], check=True, timeout=600)

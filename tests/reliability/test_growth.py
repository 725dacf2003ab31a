"""Memory stays flat, and long histories need no deep stack. `-s` shows the figures."""

import ctypes
import gc
import itertools
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from probes import python_calls
from processes import alone
from sweeps import ALL_ROWS

import aotgrad


class _MallocInfo(ctypes.Structure):
    _fields_ = [(name, ctypes.c_size_t) for name in "a b c d mapped e f allocated g h".split()]


def memory_in_use():
    """Bytes from malloc, which this process also uses for Python's objects, and resident bytes."""
    gc.collect()
    info = ctypes.CFUNCTYPE(_MallocInfo)(("mallinfo2", ctypes.CDLL(None)))()
    return info.allocated + info.mapped, 4096 * int(Path("/proc/self/statm").read_text().split()[1])


def growth(name, work, warm_up, count):
    """In bytes from malloc, over `count` rounds."""
    for turn in range(warm_up):
        work(turn)
    before = memory_in_use()
    for turn in range(warm_up, warm_up + count):
        work(turn)
    allocated, resident = (new - old for new, old in zip(memory_in_use(), before, strict=True))
    print(f"{name}: {count:,} rounds, {allocated:+,} bytes allocated, {resident:+,} resident")
    return allocated


@alone(PYTHONMALLOC="malloc")
def test_memory_is_flat_over_many_calls_and_many_functions():
    weight, x = aotgrad.ones(4, requires_grad=True), aotgrad.ones(4)
    optimizer, rows = aotgrad.optim.Adam([weight]), [aotgrad.ones(2 + n, 4) for n in range(300)]
    loss = aotgrad.compile(lambda x: (x * weight).sum())
    varying = aotgrad.compile(lambda x, scale: x.sum(0) * scale, dynamic=True)
    rerun = aotgrad.compile(lambda x, scale: x * scale * x.sum().item())

    @aotgrad.compile
    def step(x):
        optimizer.zero_grad()
        loss(x).backward()
        optimizer.step()

    for name, work, few, many in (
        ("forward", lambda _: loss(x), 5000, 10**6),
        ("training step", lambda _: step(x), 2000, 10**6),
        ("backward outside", lambda _: loss(x).backward(), 500, 10**6),
        ("new sizes and floats", lambda turn: varying(rows[turn % 300], turn + 0.5), 600, 10**6),
        ("re-run", lambda turn: rerun(x, turn + 0.5), 500, 10**5),
    ):
        count = many if ALL_ROWS else few
        assert growth(name, work, 600 if "sizes" in name else 50, count) < (200_000 if ALL_ROWS else 16 * count), (
            name
        )  # no object is smaller

    def compile_and_drop(turn):
        (function := aotgrad.compile(lambda x: (x * weight * (turn + 2)).sum()))(x).backward()
        assert function(x).item() == pytest.approx(weight.sum().item() * (turn + 2), rel=1e-4)

    count = 1008 if ALL_ROWS else 16  # like the warm-up, whole generations of engines, at two programs a round
    assert growth("compiled and dropped", compile_and_drop, 8, count) < 6000 * count  # llvmlite leaks 1.5 kB a program


def test_attempts_to_capture_get_rarer_as_they_get_dearer(monkeypatch):
    """Each guards the whole list. At a fixed rate they would take quadratic time."""
    monkeypatch.setattr("time.thread_time", itertools.count(step=10).__next__)
    log = []
    compiled = aotgrad.compile(lambda: log.append(None))
    for _ in range(2**12):
        compiled()
    with python_calls() as calls:
        for _ in range(2**11):
            compiled()
    assert sum(code.co_name == "run_captured" for code in calls) <= 1 and len(log) == 3 * 2**11


def test_a_program_that_is_no_longer_called_gives_up_the_memory_of_its_results(monkeypatch):
    x, old, new = aotgrad.ones(100_000), aotgrad.compile(aotgrad.neg), aotgrad.compile(aotgrad.abs)
    block, later = weakref.ref(old(x)._data.base), time.monotonic() + 11
    assert block() is not None
    monkeypatch.setattr("time.monotonic", lambda: later)
    new(x)
    assert block() is None


class _Copied(aotgrad.autograd.Function):
    forward = staticmethod(lambda ctx, x: (ctx.save_for_backward(x), x.clone())[1])
    backward = staticmethod(lambda ctx, grad: grad)


def _hooked(x):
    (result := x.clone()).register_hook(lambda grad: grad.view_as(x))
    return result


LINKS = {
    "saving its operand": aotgrad.abs,
    "view": lambda x: x[:],
    "in place": lambda x: x.add_(1),
    "custom function": _Copied.apply,
    "hook that holds a tensor": _hooked,
    "compiled call": aotgrad.compile(aotgrad.abs),
}


@alone
def test_a_long_chain_runs_backward_and_is_freed_on_a_small_stack():
    def run(link):
        leaf = aotgrad.ones(2, requires_grad=True)
        end = leaf.clone()
        first = weakref.ref(end.grad_fn)
        for _ in range(100_000 if ALL_ROWS else 1500):
            end = link(end)
        end.sum().backward(retain_graph=True)
        del end
        return leaf.grad.tolist(), first()

    LINKS["compiled call"](aotgrad.ones(2, requires_grad=True).clone()).sum().backward()  # LLVM needs more
    gc.disable()
    # From 3.13 on, Python lets any nested containers go some thousands of levels deep before it frees them in a loop.
    threading.stack_size(128 << 10 if sys.version_info < (3, 13) else 2 << 20)
    with ThreadPoolExecutor(1) as thread:
        assert dict(zip(LINKS, thread.map(run, LINKS.values()), strict=True)) == dict.fromkeys(LINKS, ([1, 1], None))


@alone
def test_tensors_taken_from_each_other_through_dlpack_are_freed_on_a_small_stack():
    def run():
        first = last = aotgrad.zeros(2)
        for _ in range(20_000):
            last = aotgrad.from_dlpack(last)
        last.add_(1)
        return first.tolist()

    threading.stack_size(256 << 10)
    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(run).result() == [1, 1]

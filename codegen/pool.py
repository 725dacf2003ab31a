"""The native thread pool, on pthreads.

`run(pool, kernel, arguments, parts)` calls `kernel(arguments, part, worker)` once for each part, and
returns when all are done. The caller is worker 0, and waits only for parts that others have begun,
so a null pool, a busy one, or workers that never get a core all just mean that it does more itself.
"""

from __future__ import annotations

from enum import IntEnum

import llvmlite.ir as ll

from aotgrad.codegen.function import Function, Pointer
from aotgrad.codegen.target import Target
from aotgrad.codegen.values import I1, I32, I64, PTR, VOID, Val

CREATE, DESTROY, RUN = SYMBOLS = "aotgrad_pool_create", "aotgrad_pool_destroy", "aotgrad_pool_run"

# Kernels come in bursts, and waking a thread takes longer than many of them: spin for about 0.2 ms first.
_SPINS_BEFORE_SLEEP = 8192
_SPINS_BEFORE_YIELD = 2048


class _Field(IntEnum):
    """Positions in the pool, in 8-byte words. Contended words are a cache line apart."""

    STARTED = 0
    NUMBERED = 1
    BUSY = 2
    STOPPING = 3
    SLEEPERS = 4
    PROCESS = 5
    KERNEL = 16
    ARGUMENTS = 17
    UNCLAIMED = 18
    BACK = 19
    UNFINISHED = 32
    MUTEX = 48
    CONDITION = 64
    HANDLES = 80


def _process(f: Function) -> Val:
    return f.call("getpid", result=I32).to(I64)


class _Pool:
    def __init__(self, f: Function, address: Val, target: Target) -> None:
        self.f, self.address, self.target = f, address, target

    def __getitem__(self, field: _Field) -> Pointer:
        word = Pointer(self.address, I64) + int(field)
        return word.of(PTR) if field in (_Field.KERNEL, _Field.ARGUMENTS) else word

    def pthread(self, name: str, *arguments: _Field | Val) -> Val:
        operands = [self[each].address if isinstance(each, _Field) else each for each in arguments]
        return self.f.call(f"pthread_{name}", *operands, result=I32)

    def wake_all(self) -> None:
        self.pthread("mutex_lock", _Field.MUTEX)
        self.pthread("cond_broadcast", _Field.CONDITION)
        self.pthread("mutex_unlock", _Field.MUTEX)

    def is_inherited(self) -> Val:
        """A forked child has none of the threads, but it has the mutex as one of them left it."""
        return self[_Field.PROCESS].load().ne(_process(self.f))

    def is_idle(self) -> Val:
        return (self[_Field.UNCLAIMED].atomic_load() <= 0) & self[_Field.STOPPING].atomic_load().eq(0)

    def claim(self) -> Val:
        """True if a part is now ours. The job cannot end, nor its fields change, until we finish it."""
        return self[_Field.UNCLAIMED].atomic("sub", 1) > 0

    def pause(self) -> None:
        if self.target.is_x86:
            self.f.call("llvm.x86.sse2.pause")
        else:
            self.f.call("llvm.aarch64.isb", self.f.constant(I32, 15))


def define_pool(module: ll.Module, target: Target, linkage: str = "internal") -> None:
    _define_create(module, target, linkage, _define_worker(module, target))
    _define_destroy(module, target, linkage)
    _define_run(module, target, linkage)


def _define_worker(module: ll.Module, target: Target) -> Function:
    f = Function(module, "worker", PTR, pool=PTR)
    pool = _Pool(f, f.parameters[0], target)
    number = pool[_Field.NUMBERED].atomic("add", 1) + 1
    with f.while_(lambda: pool[_Field.STOPPING].atomic_load().eq(0), "serve"):
        spins = f.variable(f.i64(0), "spins")
        with f.while_(lambda: pool.is_idle() & (spins.get() < _SPINS_BEFORE_SLEEP), "spin"):
            pool.pause()
            spins.set(spins.get() + 1)
        with f.if_(spins.get().eq(_SPINS_BEFORE_SLEEP)):
            pool.pthread("mutex_lock", _Field.MUTEX)
            pool[_Field.SLEEPERS].atomic("add", 1)
            with f.if_(pool.is_idle()):
                pool.pthread("cond_wait", _Field.CONDITION, _Field.MUTEX)
            pool[_Field.SLEEPERS].atomic("sub", 1)
            pool.pthread("mutex_unlock", _Field.MUTEX)
        with f.while_(pool.claim, "work"):
            # Workers count down and the caller up, so each tends to get the rows that it had before.
            part = pool[_Field.BACK].atomic("sub", 1) - 1
            f.call_address(pool[_Field.KERNEL].load(), pool[_Field.ARGUMENTS].load(), part, number, result=I32)
            pool[_Field.UNFINISHED].atomic("sub", 1)
    f.return_(f.null)
    return f


def _define_create(module: ll.Module, target: Target, linkage: str, worker: Function) -> None:
    """Returns null if memory runs out. If the system refuses a thread, the pool has fewer."""
    f = Function(module, CREATE, PTR, linkage, threads=I64)
    (threads,) = f.parameters
    pool = _Pool(f, f.call("calloc", threads + int(_Field.HANDLES), 8, result=PTR), target)
    with f.if_(pool.address.ne(f.null)):
        pool[_Field.PROCESS].store(_process(f))
        pool.pthread("mutex_init", _Field.MUTEX, f.null)
        pool.pthread("cond_init", _Field.CONDITION, f.null)
        with f.loop(1, threads, name="thread"):
            started = pool[_Field.STARTED].load()
            handle = (pool[_Field.HANDLES] + started).address
            with f.if_(pool.pthread("create", handle, f.null, worker.address, pool.address).eq(0)):
                pool[_Field.STARTED].store(started + 1)
    f.return_(pool.address)


def _define_destroy(module: ll.Module, target: Target, linkage: str) -> None:
    f = Function(module, DESTROY, VOID, linkage, pool=PTR)
    pool = _Pool(f, f.parameters[0], target)
    with f.if_(pool.address.ne(f.null)), f.if_(~pool.is_inherited()):
        pool[_Field.STOPPING].atomic("xchg", 1)
        pool.wake_all()
        with f.loop(0, pool[_Field.STARTED].load(), name="thread") as thread:
            pool.pthread("join", (pool[_Field.HANDLES] + thread).load(), f.null)
        pool.pthread("cond_destroy", _Field.CONDITION)
        pool.pthread("mutex_destroy", _Field.MUTEX)
        f.call("free", pool.address)
    f.return_()


def _define_run(module: ll.Module, target: Target, linkage: str) -> None:
    f = Function(module, RUN, VOID, linkage, pool=PTR, kernel=PTR, arguments=PTR, parts=I64)
    address, kernel, arguments, parts = f.parameters
    pool = _Pool(f, address, target)
    acquired = f.variable(f.constant(I1, 0), "acquired")
    with f.if_(address.ne(f.null) & (parts > 1)):
        acquired.set(pool[_Field.BUSY].atomic("xchg", 1).eq(0))
    with f.if_(~acquired.get()):
        with f.loop(0, parts, name="part") as part:
            f.call_address(kernel, arguments, part, 0, result=I32)
        f.return_()

    pool[_Field.KERNEL].store(kernel)
    pool[_Field.ARGUMENTS].store(arguments)
    pool[_Field.BACK].store(parts)
    pool[_Field.UNFINISHED].store(parts)
    pool[_Field.UNCLAIMED].atomic("xchg", parts)
    with f.if_(pool[_Field.SLEEPERS].atomic_load() > 0), f.if_(~pool.is_inherited()):
        pool.wake_all()
    front = f.variable(f.i64(0), "front")
    with f.while_(pool.claim, "work"):
        f.call_address(kernel, arguments, front.get(), 0, result=I32)
        front.set(front.get() + 1)

    spins = f.variable(f.i64(0), "spins")
    with f.while_(lambda: pool[_Field.UNFINISHED].atomic_load() > front.get(), "wait"):
        pool.pause()
        spins.set(spins.get() + 1)
        with f.if_(spins.get() > _SPINS_BEFORE_YIELD):
            f.call("sched_yield", result=I32)
    pool[_Field.BUSY].atomic("xchg", 0)
    f.return_()

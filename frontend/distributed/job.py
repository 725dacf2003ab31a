"""This process as one rank of an MPI job: joining it, and leaving it without hanging the others."""

from __future__ import annotations

import atexit
import ctypes
import functools
import importlib
import itertools
import os
import signal
import sys
import time
from contextlib import suppress
from typing import Any

import numpy as np

from aotgrad.frontend.distributed import cores
from aotgrad.ir.ops.collectives import DATATYPES, FUNCTIONS, HANDLES, REDUCTIONS
from aotgrad.runtime.dtypes import Array

_MOST_GROUPS = 256
_POLLING_SECONDS = 0.01
_SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE")
_INSTALL = "pip install 'aotgrad[mpi]' mpich (leave out mpich if the system has an MPI)"


def launched_ranks() -> int:
    """How many processes `mpiexec` says that it started."""
    return max(int(os.environ.get(name) or 1) for name in _SIZE_VARIABLES)


def load_mpi() -> Any:
    try:
        return importlib.import_module("mpi4py.MPI")
    except (ImportError, RuntimeError) as error:  # the second is for a missing MPI library
        raise ImportError(f"aotgrad.distributed needs mpi4py and an MPI: {_INSTALL}") from error


class Job:
    def __init__(self) -> None:
        self.mpi = mpi = load_mpi()
        promised = max(launched_ranks(), int(os.environ.get("WORLD_SIZE") or 1))
        if mpi.COMM_WORLD.size == 1 and promised > 1:
            raise RuntimeError(
                f"{promised} processes were started, but MPI sees this one alone. "
                "Start them with the mpiexec of the MPI that mpi4py loads."
            )
        self.world = mpi.COMM_WORLD.Dup()
        self.communicators: list[Any] = []
        """Of each group that was ever made. None if this rank is not in it."""
        self.local_rank = 0
        self._counts: Array = np.zeros(_MOST_GROUPS + 2 * self.world.size, np.int64)
        """The other ranks can read these."""
        if self.world.size > 1:
            end_job_on_exception()
            machine = self.world.Split_type(mpi.COMM_TYPE_SHARED, self.world.rank)
            self.local_rank = machine.rank
            cores.share(machine.allgather(os.sched_getaffinity(0)))
            machine.Free()
            self._window = mpi.Win.Allocate(self._counts.nbytes, self._counts.itemsize, comm=self.world)
            self._counts = np.frombuffer(self._window.tomemory(), np.int64)
            self._counts[:] = 0
            self.world.Barrier()
            atexit.register(self._leave, os.getpid())
        self.call_counts, self.sends, self.receives = self._parts(self._counts)

    def _parts(self, counts: Array) -> list[Array]:
        """How many collectives a rank has begun in each group, and how many sends to and receives from each rank."""
        return np.split(counts, [_MOST_GROUPS, _MOST_GROUPS + self.world.size])

    def add_group(self, ranks: tuple[int, ...]) -> int:
        """All ranks call this together. Returns the group's number."""
        if len(self.communicators) == _MOST_GROUPS:
            raise RuntimeError(f"a job can make at most {_MOST_GROUPS} process groups")
        is_member = self.world.rank in ranks
        communicator = self.world.Split(0 if is_member else self.mpi.UNDEFINED, self.world.rank)
        if is_member:
            communicator.Set_errhandler(self.mpi.ERRORS_ARE_FATAL)
        self.communicators.append(communicator if is_member else None)
        return len(self.communicators) - 1

    def handles(self, number: int) -> Array:
        """What the op `collective` needs to communicate within a group."""
        library = ctypes.CDLL(self.mpi.__file__)
        words = {name: ctypes.cast(library[name], ctypes.c_void_p).value for name in FUNCTIONS}
        words |= {name: getattr(self.mpi, name).handle for name in (*DATATYPES.values(), *REDUCTIONS)}
        words["communicator"] = (self.communicators[number] or self.mpi.COMM_NULL).handle
        words["call_count"] = self.call_counts[number:].ctypes.data
        return np.array([words[name] for name in HANDLES], np.uint64).view(np.int64)

    def _leave(self, process: int) -> None:
        """Wait for the others to end too. One that has begun what this rank has not matched never would."""
        if os.getpid() != process or self.mpi.Is_finalized():
            return
        theirs = np.zeros_like(self._counts)
        calls, sends, receives = self._parts(theirs)
        shared = [number for number, each in enumerate(self.communicators) if each is not None]
        all_ended = self.world.Ibarrier()
        self._window.Lock_all()
        for rank in itertools.cycle(range(self.world.size)):
            reading = self._window.Rget(theirs, rank)
            while not reading.Test():
                time.sleep(_POLLING_SECONDS)
            unmatched = {
                "a collective": (calls > self.call_counts)[shared].any(),
                "send": sends[self.world.rank] > self.receives[rank],
                "recv": receives[self.world.rank] > self.sends[rank],
            }
            for call in filter(unmatched.get, unmatched):
                message = f"aotgrad: rank {self.world.rank} has ended, but rank {rank} waits for it in {call}"
                print(message, file=sys.stderr)
                _kill_job()
            if all_ended.Test():
                break
            time.sleep(_POLLING_SECONDS)
        self._window.Unlock_all()
        self._window.Free()


@functools.cache
def joined() -> Job:
    return Job()


def _kill_job() -> None:
    """A launcher ends all ranks when a signal kills one. Unlike `MPI_Abort`, that works before MPI has started too."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError, OSError, ValueError):
            stream.flush()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.raise_signal(signal.SIGTERM)


@functools.cache
def end_job_on_exception() -> None:
    report, process = sys.excepthook, os.getpid()

    def report_and_end(*exception: Any) -> None:
        try:
            report(*exception)
        finally:
            if os.getpid() == process:
                _kill_job()

    sys.excepthook = report_and_end

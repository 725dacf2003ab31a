"""Forked processes that make batches ahead of time, and hand them over in order."""

from __future__ import annotations

import io
import itertools
import multiprocessing
import os
import pickle
import random
import traceback
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple

import numpy as np

from aotgrad.frontend.functions.random import manual_seed
from aotgrad.frontend.modes import current
from aotgrad.frontend.tensor import Tensor
from aotgrad.runtime import threads

Maker = Callable[[Any], Any]
"""Makes the batch for a request, or raises `StopIteration` once it has no more."""


class WorkerInfo(NamedTuple):
    id: int
    num_workers: int
    seed: int
    dataset: Any


_own_info: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """None outside a worker. An `IterableDataset` uses it to yield only this worker's share."""
    return _own_info


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """A row would otherwise bring its whole data set along."""
        return value.detach().clone().__reduce_ex__(5) if type(value) is Tensor else NotImplemented


def _pickled(value: object) -> bytes:
    _Pickler(file := io.BytesIO(), 5).dump(value)
    return file.getvalue()


def _failure(error: Exception, worker: int) -> bytes:
    """Not every exception survives pickling."""
    where = f"In DataLoader worker {worker}:\n{''.join(traceback.format_exception(error))}"
    with suppress(Exception):
        error.add_note(where)
        pickle.loads(content := _pickled((None, error)))
        return content
    return _pickled((None, RuntimeError(where)))


def _serve(
    pipe: Connection, info: WorkerInfo, set_up: Callable[[int], None] | None, start: Callable[[], Maker]
) -> None:
    """A thread sends the batches, so that the next is made while the loader's caller is busy."""
    global _own_info
    _own_info, current.stretch = info, None
    manual_seed(info.seed)
    random.seed(info.seed)
    np.random.seed(info.seed % 2**32)
    threads.limit_default(1)
    sender, parent = ThreadPoolExecutor(1), multiprocessing.parent_process()
    assert parent is not None
    with suppress(KeyboardInterrupt, EOFError):
        while parent.sentinel not in wait([pipe, parent.sentinel]):
            is_first, request = pipe.recv()
            try:
                if set_up is not None:
                    set_up(info.id)
                    set_up = None
                if is_first:
                    make = start()
                answer = _pickled((make(request), None))
            except Exception as error:
                answer = _failure(error, info.id)
            sender.submit(pipe.send_bytes, answer)
    os._exit(0)  # without waiting for the thread, whose reader has gone


def _stop(processes: list[Any], parent: int) -> None:
    for each in processes if os.getpid() == parent else ():  # a forked child must leave them alone
        each.kill()
        each.join()


def _batch_or_error(batch: Any, error: Exception | None) -> Any:
    if error is not None:
        raise error
    return batch


class Workers:
    """`start` is called in each worker at the beginning of each pass over the data."""

    def __init__(
        self, count: int, seed: int, dataset: Any, set_up: Callable[[int], None] | None, start: Callable[[], Maker]
    ) -> None:
        self._processes: list[Any] = []
        self._pipes: list[Connection] = []
        self._awaited: deque[int] = deque()
        """The worker of each request that is on its way."""
        weakref.finalize(self, _stop, self._processes, os.getpid())
        for number in range(count):
            ours, theirs = multiprocessing.Pipe()
            arguments = theirs, WorkerInfo(number, count, seed + number, dataset), set_up, start
            process = multiprocessing.get_context("fork").Process(target=_serve, args=arguments, daemon=True)
            process.start()
            theirs.close()
            self._processes.append(process)
            self._pipes.append(ours)

    def batches(self, requests: Iterable[Any], ahead: int, timeout: float) -> Iterator[Any]:
        """Each worker has `ahead` requests at a time, and they take turns. The pass goes on after a batch's error."""
        return itertools.starmap(_batch_or_error, self._answers(requests, ahead, timeout))

    def _answers(self, requests: Iterable[Any], ahead: int, timeout: float) -> Iterator[tuple[Any, Exception | None]]:
        while self._awaited:  # from a pass that was broken off
            self._answer(timeout)
        self._awaited = awaited = deque[int]()
        source, fresh, exhausted = iter(requests), set(range(len(self._pipes))), set()

        def ask(worker: int) -> None:
            with suppress(StopIteration):
                request = next(source)
                with suppress(ConnectionError):  # waiting for the answer reports a dead worker
                    self._pipes[worker].send((worker in fresh, request))
                fresh.discard(worker)
                awaited.append(worker)

        for worker in list(range(len(self._pipes))) * ahead:
            ask(worker)
        while awaited:
            worker, (batch, error) = awaited[0], self._answer(timeout)
            if isinstance(error, StopIteration) or worker in exhausted:
                exhausted.add(worker)
                continue
            ask(worker)
            yield batch, error
            if self._awaited is not awaited:
                raise RuntimeError("DataLoader: persistent workers serve one pass at a time, and another has begun")

    def _answer(self, timeout: float) -> Any:
        worker = self._awaited[0]
        if not self._pipes[worker].poll(timeout or None):
            raise RuntimeError(f"DataLoader timed out after {timeout} seconds")
        try:
            content = self._pipes[worker].recv_bytes()
        except (EOFError, OSError):
            self._processes[worker].join()
            raise RuntimeError(f"DataLoader: worker {worker} exited with {self._processes[worker].exitcode}") from None
        self._awaited.popleft()
        return pickle.loads(content)

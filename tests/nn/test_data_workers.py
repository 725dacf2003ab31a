"""A DataLoader's worker processes."""

import gc
import multiprocessing
import os
import threading

import numpy as np
import pytest

import aotgrad
from aotgrad.utils.data import DataLoader, IterableDataset, TensorDataset, get_worker_info


class Computed:
    def __init__(self, sample, length=6):
        self.sample, self.length = sample, length

    def __getitem__(self, index):
        return self.sample(index)

    def __len__(self):
        return self.length


@pytest.mark.parametrize("persistent", [False, True])
def test_batches_come_in_order_also_after_a_break(persistent):
    data = TensorDataset(aotgrad.arange(22.0).view(11, 2), aotgrad.arange(11))
    loader = DataLoader(data, 2, num_workers=2, persistent_workers=persistent)
    next(iter(loader))
    aotgrad.testing.assert_close(list(loader), list(DataLoader(data, 2)))
    del loader
    gc.collect()
    assert not multiprocessing.active_children()


def test_each_worker_streams_its_share():
    class Stream(IterableDataset):
        def __iter__(self):
            return iter(range(10 * get_worker_info().id, get_worker_info().dataset.end))

    def set_up(worker):
        get_worker_info().dataset.end = [5, 11][worker]

    loader = DataLoader(Stream(), 2, num_workers=2, worker_init_fn=set_up)
    assert [each.tolist() for each in loader] == [[0, 1], [10], [2, 3], [4]]
    assert get_worker_info() is None


def test_random_numbers_differ_between_workers_and_passes_but_follow_the_seed():
    loader = DataLoader(Computed(lambda _: (aotgrad.rand(()), np.random.rand()), 2), num_workers=2)

    def drawn():
        return [number.item() for batch in loader for number in batch]

    aotgrad.manual_seed(1)
    first, second = drawn(), drawn()
    aotgrad.manual_seed(1)
    assert len({*first, *second}) == 8 and drawn() == first


@pytest.mark.parametrize(
    ("sample", "error", "message"),
    [
        (lambda index: {}[index], KeyError, "worker 0"),
        (lambda index: os._exit(3), RuntimeError, "worker 0 exited with 3"),
        (lambda index: threading.Lock(), TypeError, "pickle"),
    ],
)
def test_a_failure_reaches_the_caller(sample, error, message):
    with pytest.raises(error, match=message):
        list(DataLoader(Computed(sample), None, num_workers=1))


def test_a_stuck_worker_times_out():
    with pytest.raises(RuntimeError, match="timed out"):
        list(DataLoader(Computed(lambda _: threading.Event().wait()), num_workers=1, timeout=0.01))


def test_a_pass_goes_on_after_an_error():
    batches = iter(DataLoader(Computed(lambda index: 6 // (index - 1), 8), None, num_workers=2))
    assert next(batches) == -6
    with pytest.raises(ZeroDivisionError):
        next(batches)
    assert list(batches) == [6, 3, 2, 1, 1, 1]

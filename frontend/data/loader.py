"""Batches of samples, made in the calling thread or by workers."""

from __future__ import annotations

import copy
import itertools
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, Sequence, Sized
from typing import Any, Generic

import numpy as np

from aotgrad.frontend.data.datasets import IterableDataset, Sample, Subset, TensorDataset, samples_at
from aotgrad.frontend.data.samplers import BatchSampler, RandomSampler, SequentialSampler
from aotgrad.frontend.data.workers import Maker, Workers
from aotgrad.frontend.errors import reject_options
from aotgrad.frontend.functions import creation, random, shapes
from aotgrad.frontend.functions.creation import adopted
from aotgrad.frontend.functions.random import Generator
from aotgrad.frontend.modes import require_python
from aotgrad.frontend.tensor import Tensor
from aotgrad.runtime import dtypes

_BUILT_UPON = "batch_sampler", "batch_size", "dataset", "drop_last", "persistent_workers", "sampler"


def default_collate(batch: Sequence[Any]) -> Any:
    """Samples of one structure as that structure, with their numbers, arrays and tensors stacked."""
    first = batch[0]
    if isinstance(first, str | bytes):
        return batch
    if isinstance(first, Tensor | np.ndarray):
        return shapes.stack([adopted(each) for each in batch])
    if isinstance(first, int | float | np.number | np.bool_):
        return creation.tensor(list(batch), dtype=dtypes.float64 if isinstance(first, float) else None)
    if isinstance(first, Mapping):
        return _mapping_like(first, {key: default_collate([each[key] for each in batch]) for key in first})
    if not isinstance(first, Sequence):
        raise TypeError(
            f"default_collate: expected tensors, arrays, numbers, dicts or lists, got {type(first).__name__}"
        )
    if any(len(each) != len(first) for each in batch):
        raise RuntimeError("default_collate: the samples differ in length; pass a collate_fn that pads them")
    return getattr(first, "_make", list)([default_collate(field) for field in zip(*batch, strict=True)])


def default_convert(data: Any) -> Any:
    """One sample, with its arrays as tensors."""
    if isinstance(data, Mapping):
        return _mapping_like(data, {key: default_convert(each) for key, each in data.items()})
    if isinstance(data, tuple | list):
        return getattr(data, "_make", list)(map(default_convert, data))
    if isinstance(data, np.ndarray) and data.dtype.kind in "OSU":
        return data
    return adopted(np.asarray(data) if isinstance(data, np.number | np.bool_) else data)


def _mapping_like(model: Mapping[Any, Any], items: dict[Any, Any]) -> Mapping[Any, Any]:
    try:
        if not isinstance(model, MutableMapping):
            return type(model)(items)  # type: ignore[call-arg]
        (result := copy.copy(model)).update(items)
    except TypeError:  # it is read-only, or is not made from a dict
        return items
    return result


def _position(index: Any) -> Any:
    return index.item() if isinstance(index, np.generic) or (isinstance(index, Tensor) and not index.ndim) else index


def _gathered(dataset: Any, indices: Iterable[Any]) -> list[Tensor] | None:
    """The collated batch by one gather for each tensor, if its samples are plain rows of tensors."""
    positions = list(map(_position, indices))
    if not positions or any(type(each) is not int for each in positions):
        return None
    if type(dataset) is Subset:
        inner = dataset.indices
        chosen = inner[positions].tolist() if isinstance(inner, Tensor) else [inner[each] for each in positions]
        return _gathered(dataset.dataset, chosen)
    return list(dataset[positions]) if type(dataset) is TensorDataset else None


class _Pass(Iterator[Any]):
    """As in PyTorch, it has the length of its loader."""

    def __init__(self, batches: Iterator[Any], loader: Sized) -> None:
        self._batches, self._loader = batches, loader

    def __next__(self) -> Any:
        return next(self._batches)

    def __len__(self) -> int:
        return len(self._loader)


class DataLoader(Generic[Sample]):
    """Iterates over a data set in batches, or with `batch_size=None` sample by sample."""

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[list[Any]] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: str | None = None,
        generator: Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
    ) -> None:
        """Workers are forked. As in PyTorch, `worker_init_fn` is called only in them."""
        reject_options("DataLoader", multiprocessing_context=multiprocessing_context not in (None, "fork"))
        if num_workers < 0 or timeout < 0 or (prefetch_factor is not None and prefetch_factor < 1):
            raise ValueError("DataLoader: num_workers and timeout must not be negative, nor prefetch_factor below 1")
        if not num_workers and (timeout or persistent_workers or prefetch_factor):
            raise ValueError("DataLoader: timeout, persistent_workers and prefetch_factor need num_workers")
        is_stream = isinstance(dataset, IterableDataset)
        if sum([bool(shuffle), sampler is not None, batch_sampler is not None, is_stream]) > 1:
            raise ValueError("DataLoader: shuffle, sampler, batch_sampler and an IterableDataset exclude each other")
        if batch_sampler is not None and (batch_size != 1 or drop_last):
            raise ValueError("DataLoader: batch_sampler excludes batch_size and drop_last")
        if batch_size is None and drop_last:
            raise ValueError("DataLoader: drop_last needs a batch_size")
        if pin_memory:
            warnings.warn("DataLoader: pin_memory has no effect", stacklevel=2)
        if sampler is None:
            sampler = RandomSampler(dataset, generator=generator) if shuffle else SequentialSampler(dataset)
        self.dataset = dataset
        self.batch_size = batch_size if batch_sampler is None else None
        self.drop_last = drop_last
        self.num_workers, self.timeout, self.worker_init_fn = num_workers, timeout, worker_init_fn
        self.prefetch_factor, self.persistent_workers = prefetch_factor, persistent_workers
        self._workers: Workers | None = None
        self.generator, self.pin_memory = generator, pin_memory
        self.sampler = dataset if is_stream else sampler
        self.batch_sampler = batch_sampler
        if self.batch_size is not None:
            self.batch_sampler = BatchSampler(self.sampler, self.batch_size, drop_last)
        self.collate_fn = collate_fn or (default_convert if self.batch_sampler is None else default_collate)
        self._is_set_up = True

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _BUILT_UPON and "_is_set_up" in vars(self):
            raise ValueError(f"DataLoader: {name} should not be set after it is initialized; make another loader")
        super().__setattr__(name, value)

    def _requests(self) -> Any:
        """Indices, or lists of them. A stream gives its samples instead."""
        return self.sampler if self.batch_sampler is None else self.batch_sampler

    def _fetched(self, request: Any) -> Any:
        if isinstance(self.dataset, IterableDataset):
            return self.collate_fn(request)
        if self.batch_sampler is None:
            return self.collate_fn(self.dataset[request])
        request = list(request)
        if self.collate_fn is default_collate and (batch := _gathered(self.dataset, request)) is not None:
            return batch
        return self.collate_fn(samples_at(self.dataset, request))

    def __iter__(self) -> Iterator[Any]:
        if not self.num_workers:
            return _Pass(map(self._fetched, self._requests()), self)
        require_python("starts a DataLoader's workers")
        seed = int(random.randint(2**62, (), generator=self.generator, device="cpu"))
        workers = self._workers or Workers(self.num_workers, seed, self.dataset, self.worker_init_fn, self._maker)
        self._workers = workers if self.persistent_workers else None
        requests = itertools.repeat(None) if isinstance(self.dataset, IterableDataset) else self._requests()
        return _Pass(workers.batches(requests, self.prefetch_factor or 2, self.timeout), self)

    def _maker(self) -> Maker:
        """For one pass of one worker, which goes through a stream by itself."""
        if not isinstance(self.dataset, IterableDataset):
            return self._fetched
        batches = map(self._fetched, self._requests())
        return lambda _: next(batches)

    def __len__(self) -> int:
        return len(self._requests())

"""The streams and events of `aotgrad.cuda`."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

from aotgrad.frontend import memory
from aotgrad.frontend.cuda import Device, gpu_of, on_every_call
from aotgrad.frontend.tensor import Tensor
from aotgrad.runtime import devices
from aotgrad.runtime.cuda import streams

# The driver clamps a priority to what the GPU has, which lies within these.
_MOST_URGENT, _LEAST_URGENT = -8, 0


class _OpenBlocks(threading.local):
    outer: tuple[tuple[devices.device, streams.Stream], ...] = ()
    """The GPU and the stream that each has to put back."""


_blocks = _OpenBlocks()


class Stream:
    """A queue of work on a GPU. It runs in order, and beside that of other streams unless it waits for them."""

    __module__ = "aotgrad.cuda"
    _is_unguardable = True

    def __init__(self, device: Device = None, priority: int = 0) -> None:
        on_every_call("Stream")
        if not isinstance(priority, int):
            raise TypeError(f"cuda.Stream: priority must be an int, got {type(priority).__name__}")
        self._queue = gpu_of("Stream", device).next_stream(min(max(priority, _MOST_URGENT), _LEAST_URGENT))

    @property
    def device(self) -> devices.device:
        """Its GPU."""
        return devices.device("cuda", self._queue.gpu.index)

    @property
    def priority(self) -> int:
        """A lower number runs sooner."""
        return self._queue.priority

    @property
    def cuda_stream(self) -> int:
        """Its `CUstream`, for other libraries."""
        return self._queue.handle

    def query(self) -> bool:
        """Whether all its work is done."""
        return _queue_of("Stream.query", self).is_done()

    def synchronize(self) -> None:
        """Waits until its work is done."""
        _queue_of("Stream.synchronize", self).synchronize()

    def wait_stream(self, stream: Stream) -> None:
        """Have later work wait for what `stream` has been given so far. The host does not wait."""
        self._queue.wait_for(_queue_of("Stream.wait_stream", stream))

    def wait_event(self, event: Event) -> None:
        """Makes its later work wait for `event`."""
        _require_event("Stream.wait_event", event).wait(self)

    def record_event(self, event: Event | None = None) -> Event:
        """Marks the present end of its work with an event, and returns that."""
        event = Event() if event is None else _require_event("Stream.record_event", event)
        event.record(self)
        return event

    def __enter__(self) -> Self:
        on_every_call("stream")
        _blocks.outer += ((devices.selection.current["cuda"], self._queue.gpu.current.stream),)
        set_stream(self)
        return self

    def __exit__(self, *exception: object) -> None:
        devices.selection.current["cuda"], queue = _blocks.outer[-1]
        queue.gpu.current.stream, _blocks.outer = queue, _blocks.outer[:-1]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and other._queue is self._queue

    def __hash__(self) -> int:
        return hash(self._queue)

    def __repr__(self) -> str:
        return f"<aotgrad.cuda.Stream device={self.device} cuda_stream={self.cuda_stream:#x}>"


class Event:
    """A place in a stream. It belongs to the GPU on which it is first recorded, and until then counts as reached."""

    __module__ = "aotgrad.cuda"
    _is_unguardable = True

    def __init__(self, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False) -> None:
        on_every_call("Event")
        if interprocess:
            raise NotImplementedError("cuda.Event: interprocess is not supported")
        self._is_timed, self._is_blocking = bool(enable_timing), bool(blocking)
        self._mark: streams.Event | None = None

    @property
    def device(self) -> devices.device | None:
        """The GPU that it was recorded on, if any."""
        return None if self._mark is None else devices.device("cuda", self._mark.gpu.index)

    def record(self, stream: Stream | None = None) -> None:
        """Marks the present end of a stream's work."""
        queue = _queue_of("Event.record", current_stream() if stream is None else stream)
        if self._mark is None:
            queue.gpu.tidy()
            self._mark = streams.Event(queue.gpu, is_timed=self._is_timed, is_blocking=self._is_blocking)
        if self._mark.gpu is not queue.gpu:
            raise RuntimeError(f"cuda.Event.record: it is on {self.device}, but the stream on cuda:{queue.gpu.index}")
        self._mark.record(queue)

    def wait(self, stream: Stream | None = None) -> None:
        """Have the later work of `stream` wait for it."""
        queue = _queue_of("Event.wait", current_stream() if stream is None else stream)
        if self._mark is not None:
            queue.wait_for_event(self._mark)

    def query(self) -> bool:
        """Whether the work before the mark is done."""
        on_every_call("Event.query")
        return self._mark is None or self._mark.is_done()

    def synchronize(self) -> None:
        """Waits until the work before the mark is done."""
        on_every_call("Event.synchronize")
        if self._mark is not None:
            self._mark.synchronize()

    def elapsed_time(self, end_event: Event) -> float:
        """In milliseconds."""
        op = "Event.elapsed_time"
        if not (_require_event(op, end_event)._is_timed and self._is_timed):
            raise ValueError(f"cuda.{op}: both events must be made with enable_timing=True")
        if self._mark is None or end_event._mark is None:
            raise ValueError(f"cuda.{op}: both events must be recorded first")
        if self.device != end_event.device:
            raise ValueError(f"cuda.{op}: the events are on {self.device} and {end_event.device}")
        if not (self.query() and end_event.query()):
            raise RuntimeError(f"cuda.{op}: both events must be reached first; call synchronize()")
        return self._mark.milliseconds_until(end_event._mark)


def _queue_of(op: str, stream: Stream) -> streams.Stream:
    on_every_call(op)
    if not isinstance(stream, Stream):
        raise TypeError(f"cuda.{op}: expected a Stream, got {type(stream).__name__}")
    return stream._queue


def _require_event(op: str, event: Event) -> Event:
    if not isinstance(event, Event):
        raise TypeError(f"cuda.{op}: expected an Event, got {type(event).__name__}")
    return event


def _standing_for(queue: streams.Stream) -> Stream:
    result = object.__new__(Stream)
    result._queue = queue
    return result


def default_stream(device: Device = None) -> Stream:
    """The stream that a GPU's work goes to unless another is chosen."""
    on_every_call("default_stream")
    return _standing_for(gpu_of("default_stream", device).streams[0])


def current_stream(device: Device = None) -> Stream:
    """The one that this thread's work on that GPU goes to."""
    on_every_call("current_stream")
    return _standing_for(gpu_of("current_stream", device).current.stream)


def set_stream(stream: Stream) -> None:
    """Make it this thread's current stream, and its GPU the current one."""
    queue = _queue_of("set_stream", stream)
    queue.gpu.current.stream, devices.selection.current["cuda"] = queue, stream.device


@contextmanager
def stream(stream: Stream | None) -> Iterator[None]:
    """Like `set_stream`, for a `with` block. None changes nothing."""
    if stream is None:
        yield
        return
    with _standing_for(_queue_of("stream", stream)):
        yield


def record_stream(self: Tensor, stream: Stream) -> None:
    """Keep the tensor's memory from being used again until `stream` is done with it.

    aotgrad's own ops see to that themselves, so only work that is given `data_ptr()` needs it.
    """
    queue = _queue_of("record_stream", stream)
    if not memory.settle_on_gpu(self):
        raise RuntimeError(f"record_stream: expected a tensor on a GPU, got {self._summary()}")
    self._data.block.use_on(queue)


Tensor.record_stream = record_stream  # type: ignore[attr-defined]

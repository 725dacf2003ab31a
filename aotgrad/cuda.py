"""NVIDIA's GPUs. The driver is loaded by the first call that needs it."""

from aotgrad.frontend.cuda import (
    current_device,
    device,
    device_count,
    empty_cache,
    get_device_capability,
    get_device_name,
    is_available,
    manual_seed,
    manual_seed_all,
    memory_allocated,
    memory_reserved,
    set_device,
    synchronize,
)
from aotgrad.frontend.streams import (
    Event,
    Stream,
    current_stream,
    default_stream,
    set_stream,
    stream,
)
from aotgrad.runtime.cuda.driver import OutOfMemoryError

__all__ = [
    "Event",
    "OutOfMemoryError",
    "Stream",
    "current_device",
    "current_stream",
    "default_stream",
    "device",
    "device_count",
    "empty_cache",
    "get_device_capability",
    "get_device_name",
    "is_available",
    "manual_seed",
    "manual_seed_all",
    "memory_allocated",
    "memory_reserved",
    "set_device",
    "set_stream",
    "stream",
    "synchronize",
]

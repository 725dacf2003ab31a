"""The functions of `aotgrad.cuda`."""

from __future__ import annotations

from aotgrad.frontend.functions import random
from aotgrad.frontend.modes import require_python
from aotgrad.runtime import devices
from aotgrad.runtime.cuda import driver
from aotgrad.runtime.cuda.gpu import Gpu, gpu_at, gpus_in_use

Device = devices.device | str | int | None


def _resolved(op: str, device: Device) -> devices.device:
    requested = devices.device("cuda" if device is None else device)
    if requested.type != "cuda":
        raise ValueError(f"cuda.{op}: expected a cuda device, got '{requested}'")
    return devices.available(f"cuda.{op}", requested)


def gpu_of(op: str, device: Device) -> Gpu:
    return gpu_at(_resolved(op, device).index or 0)


def on_every_call(op: str) -> None:
    require_python(f"calls cuda.{op}()")


def device_count() -> int:
    """The number of usable GPUs; 0 without a driver."""
    return driver.device_count()


def is_available() -> bool:
    """Whether there is a driver and a GPU."""
    return device_count() > 0


def current_device() -> int:
    """The index that a bare "cuda" stands for on this thread."""
    return gpu_of("current_device", None).index


def set_device(device: Device) -> None:
    """Choose what a bare "cuda" stands for on this thread. Other libraries keep their own choice."""
    on_every_call("set_device")
    devices.selection.current["cuda"] = _resolved("set_device", device)


class device(devices.DeviceGuard):
    """Like `set_device`, for a `with` block."""

    def __init__(self, device: Device) -> None:
        super().__init__(_resolved("device", device))


def get_device_name(device: Device = None) -> str:
    """The name of a GPU's model."""
    return gpu_of("get_device_name", device).name


def get_device_capability(device: Device = None) -> tuple[int, int]:
    """A GPU's compute capability, as (major, minor)."""
    return gpu_of("get_device_capability", device).capability


def synchronize(device: Device = None) -> None:
    """Wait for all work on a GPU."""
    on_every_call("synchronize")
    gpu_of("synchronize", device).synchronize()


def memory_allocated(device: Device = None) -> int:
    """The bytes of the blocks that are in use."""
    on_every_call("memory_allocated")
    return gpu_of("memory_allocated", device).allocated_bytes


def memory_reserved(device: Device = None) -> int:
    """The bytes of the blocks that are in use or cached."""
    on_every_call("memory_reserved")
    return gpu_of("memory_reserved", device).reserved_bytes


def empty_cache() -> None:
    """Give the cached blocks of every GPU back to the driver."""
    if gpus := gpus_in_use():
        on_every_call("empty_cache")
    for gpu in gpus:
        gpu.empty_cache()


def manual_seed(seed: int) -> None:
    """All devices draw from one generator, so with a GPU this is `aotgrad.manual_seed`. Without one it does nothing."""
    if is_available():
        random.manual_seed(seed)


manual_seed_all = manual_seed

"""Sets of ranks that communicate."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable
from typing import Any, cast

import numpy as np

from aotgrad.frontend.autograd import followers
from aotgrad.frontend.distributed import job
from aotgrad.frontend.errors import reject_options
from aotgrad.frontend.functions import creation
from aotgrad.frontend.modes import F, current, require_python, using
from aotgrad.frontend.tensor import Tensor
from aotgrad.runtime.dtypes import Array

_BACKENDS = (None, "mpi", "gloo")
_UNSUPPORTED = ("device", "device_ids", "group_dst", "group_src")


def _lasting(array: Array) -> Tensor:
    with using(inference=False):
        return creation.from_numpy(array)


class ProcessGroup:
    """Some of the job's ranks, numbered from 0 in their order."""

    __module__ = "aotgrad.distributed"

    def __init__(self, ranks: tuple[int, ...]) -> None:
        joined = job.joined()
        self._ranks = ranks
        self._rank = ranks.index(joined.world.rank) if joined.world.rank in ranks else -1
        self._number = joined.add_group(ranks)
        self._handles = _lasting(joined.handles(self._number))

    def rank(self) -> int:
        """-1 in a process that is no member."""
        return self._rank

    def size(self) -> int:
        """The number of its processes."""
        return len(self._ranks) if self._rank >= 0 else -1

    def __reduce__(self) -> tuple[Any, ...]:
        """Its handles mean nothing to another process."""
        if self is not group.WORLD:
            raise RuntimeError("only the default process group can be pickled")
        return chosen, ("unpickling", None)

    def __deepcopy__(self, memo: object) -> ProcessGroup:
        return self


class group:
    """`WORLD` is the group of all ranks, once there is one."""

    __module__ = "aotgrad.distributed"
    WORLD: ProcessGroup | None = None


turn = _lasting(np.zeros(1, np.int64))
"""Compiled collectives write to this, in all groups, which gives them an order."""


def communicating(function: F) -> F:
    """It records no history, and refuses by name those of PyTorch's keywords that no function here takes."""

    @functools.wraps(function)
    def checked(*args: Any, **kwargs: Any) -> Any:
        reject_options(function.__name__, **{name: kwargs.pop(name, None) is not None for name in _UNSUPPORTED})
        with using(grad=False):
            return function(*args, **kwargs)

    return cast(F, checked)


def is_available() -> bool:
    """Whether mpi4py and an MPI are installed."""
    try:
        job.load_mpi()
    except ImportError:
        return False
    return True


def is_initialized() -> bool:
    """Whether `init_process_group` has run, and its group still exists."""
    if current.recorder is not None:
        script = current.recorder.script
        script.guard(f"{script.constant(group)}.WORLD is {script.constant(group.WORLD)}", "the process group")
    return group.WORLD is not None


def chosen(caller: str, given: ProcessGroup | None) -> ProcessGroup:
    if not is_initialized() or group.WORLD is None:
        raise ValueError(f"{caller}: there is no default process group; call init_process_group first")
    if given is not None and not isinstance(given, ProcessGroup):
        raise TypeError(f"{caller}: expected a ProcessGroup or None, got {type(given).__name__}")
    return given or group.WORLD


def _require_backend(caller: str, backend: str | None) -> None:
    if backend not in _BACKENDS:
        raise NotImplementedError(f"{caller}: backend={backend!r} is not supported; pass 'mpi' or None")


def init_process_group(
    backend: str | None = None,
    init_method: str | None = None,
    timeout: object = None,
    world_size: int = -1,
    rank: int = -1,
    **unsupported: object,
) -> None:
    """Join the other processes that `mpiexec` started. Without it, this one is a world of its own.

    Scripts for the CPU ask for "gloo", and get MPI too.
    """
    caller = "init_process_group"
    _require_backend(caller, backend)
    given = {name: value is not None for name, value in unsupported.items()}
    reject_options(caller, init_method=init_method not in (None, "env://"), timeout=timeout is not None, **given)
    require_python("starts the process group")
    if group.WORLD is not None:
        raise ValueError(f"{caller}: the default process group exists already")
    world = job.joined().world
    if world_size not in (-1, world.size) or rank not in (-1, world.rank):
        raise ValueError(
            f"{caller}: rank={rank} and world_size={world_size} were given, but this is rank {world.rank} of "
            f"{world.size}. Leave them out, and start the processes with mpiexec -n."
        )
    group.WORLD = ProcessGroup(tuple(range(world.size)))


def destroy_process_group(group: ProcessGroup | None = None) -> None:
    """It waits for nobody, so it is safe in a `finally` block. MPI itself ends with the process."""
    require_python("ends a process group")
    if chosen("destroy_process_group", group) is chosen("destroy_process_group", None):
        _forget_world()


def _forget_world() -> None:
    group.WORLD = None
    followers.installed.all = ()


def new_group(ranks: Iterable[int] | None = None, timeout: object = None, backend: str | None = None) -> ProcessGroup:
    """Every rank has to call this, also one that is not among `ranks`."""
    from aotgrad.frontend.distributed.collectives import barrier  # which is built on this module

    _require_backend("new_group", backend)
    reject_options("new_group", timeout=timeout is not None)
    require_python("makes a process group")
    everyone = chosen("new_group", None)._ranks
    members = everyone if ranks is None else tuple(sorted(map(operator.index, ranks)))
    if not members or len(set(members).intersection(everyone)) != len(members):
        raise ValueError(f"new_group: expected distinct ranks below {len(everyone)}, got {list(members)}")
    barrier()  # which notices a rank that has ended
    return ProcessGroup(members)


def get_rank(group: ProcessGroup | None = None) -> int:
    """This process's number in the group, from 0."""
    return chosen("get_rank", group).rank()


def get_world_size(group: ProcessGroup | None = None) -> int:
    """The number of processes in the group."""
    return chosen("get_world_size", group).size()


def get_node_local_rank() -> int:
    """This rank's number among those on its machine."""
    chosen("get_node_local_rank", None)
    return job.joined().local_rank


def get_backend(group: ProcessGroup | None = None) -> str:
    """The name of the group's backend."""
    chosen("get_backend", group)
    return "mpi"


def rank_within(caller: str, members: ProcessGroup, rank: Any) -> int:
    """The group's own number for a rank of the job."""
    if not hasattr(rank, "__index__") or operator.index(rank) not in members._ranks:
        raise ValueError(f"{caller}: expected one of the ranks {list(members._ranks)}, got {rank!r}")
    return members._ranks.index(operator.index(rank))

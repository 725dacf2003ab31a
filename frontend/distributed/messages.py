"""Communication that takes Python: pickled objects, and tensors from one rank to another."""

from __future__ import annotations

import pickle
from typing import Any

import numpy as np

from aotgrad.frontend import memory
from aotgrad.frontend.distributed import job
from aotgrad.frontend.distributed.collectives import exchanged
from aotgrad.frontend.distributed.groups import ProcessGroup, chosen, communicating, rank_within
from aotgrad.frontend.functions import creation
from aotgrad.frontend.functions.binding import require_tensors
from aotgrad.frontend.modes import require_python
from aotgrad.frontend.rerun import stretch
from aotgrad.frontend.tensor import Tensor
from aotgrad.ir.ops.collectives import BROADCAST, GATHER
from aotgrad.runtime.dtypes import Array


def _objects(own: object, members: ProcessGroup, kind: str, root: int = 0) -> list[Any]:
    """The object of `root` after a broadcast, or those of all ranks after a gather."""

    def passed(array: Array) -> Array:
        return memory.array_of(exchanged(creation.from_numpy(array), members, kind, root))

    require_python("sends Python objects to other processes")
    with stretch.suspended():
        content = pickle.dumps(own)
        longest = passed(np.array([len(content)])).max()
        padded = np.frombuffer(content[:longest].ljust(longest), np.uint8)
        return [pickle.loads(row.tobytes()) for row in passed(padded).reshape(-1, longest)]


@communicating
def broadcast_object_list(object_list: list[Any], src: int = 0, group: ProcessGroup | None = None) -> None:
    """Replaces the items of a list on every rank with those on `src`."""
    if (members := chosen("broadcast_object_list", group)).rank() >= 0:
        is_source = members.rank() == (root := rank_within("broadcast_object_list", members, src))
        (objects,) = _objects(object_list if is_source else None, members, BROADCAST, root)
        if len(objects) != len(object_list):
            raise ValueError(f"broadcast_object_list: {len(objects)} objects came for a list of {len(object_list)}")
        if not is_source:
            object_list[:] = objects


@communicating
def all_gather_object(object_list: list[Any], obj: object, group: ProcessGroup | None = None) -> None:
    """Fills a list with every rank's Python object."""
    if (members := chosen("all_gather_object", group)).rank() >= 0:
        if len(object_list) != members.size():
            raise ValueError(f"all_gather_object: expected a list of {members.size()} items, got {len(object_list)}")
        object_list[:] = _objects(obj, members, GATHER)


def _route(caller: str, tensor: Tensor, peer: int | None, members: ProcessGroup) -> tuple[Any, int]:
    """The communicator, and the peer's number in it."""
    require_tensors(caller, tensor)
    require_python("sends a tensor to one other process, or receives one")
    joined = job.joined()
    number = joined.mpi.ANY_SOURCE if peer is None and caller == "recv" else rank_within(caller, members, peer)
    if members.size() < 2 or number == members.rank():
        raise ValueError(f"{caller}: expected two different ranks of the group")
    return joined.communicators[members._number], number


@communicating
def send(tensor: Tensor, dst: int, group: ProcessGroup | None = None, tag: int = 0) -> None:
    """Sends a tensor to a `recv` on `dst`."""
    communicator, peer = _route("send", tensor, dst, chosen("send", group))
    with stretch.suspended():
        content = memory.array_of(tensor).ravel().view(np.uint8)
        job.joined().sends[dst] += 1
        communicator.Send(content, peer, tag)


@communicating
def recv(tensor: Tensor, src: int | None = None, group: ProcessGroup | None = None, tag: int = 0) -> int:
    """Returns the sender's rank. Without `src` that may be any."""
    communicator, peer = _route("recv", tensor, src, members := chosen("recv", group))
    if src is None and members.size() == 2:
        src = members._ranks[1 - members.rank()]
    status, receives = job.joined().mpi.Status(), job.joined().receives
    if src is not None:
        receives[src] += 1  # before waiting, so that `src` notices if it ends instead
    message = communicator.Mprobe(peer, tag, status)
    message.Recv(content := np.empty(status.count, np.uint8))
    sender: int = members._ranks[status.source]
    receives[sender] += src is None
    if len(content) != tensor.nbytes:
        raise RuntimeError(f"recv: rank {sender} sent {len(content)} bytes, but {tensor._type} takes {tensor.nbytes}")
    tensor.copy_(creation.from_numpy(content.view(tensor.dtype._numpy).reshape(tensor.shape)))
    return sender

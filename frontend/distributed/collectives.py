"""PyTorch's collectives. Each is built on `exchanged`, so each compiles."""

from __future__ import annotations

import enum
from collections.abc import Sequence

from aotgrad.frontend import dispatch, memory
from aotgrad.frontend.distributed import groups
from aotgrad.frontend.distributed.groups import ProcessGroup, chosen, communicating, rank_within
from aotgrad.frontend.functions import creation, shapes
from aotgrad.frontend.functions.binding import require_tensors
from aotgrad.frontend.modes import current
from aotgrad.frontend.regions.region import Region
from aotgrad.frontend.rerun import stretch
from aotgrad.frontend.tensor import Tensor, make_tensor
from aotgrad.ir import ops
from aotgrad.ir.ops.collectives import BROADCAST, GATHER
from aotgrad.runtime import dtypes

_MOST_ELEMENTS = 2**31 - 1


class ReduceOp(enum.Enum):
    """How a collective combines the ranks' values."""

    __module__ = "aotgrad.distributed"
    SUM = "SUM"
    AVG = "AVG"
    PRODUCT = "PROD"
    MIN = "MIN"
    MAX = "MAX"
    BAND = "BAND"
    BOR = "BOR"
    BXOR = "BXOR"


class Work:
    """What `async_op=True` returns. The collective is over already."""

    _is_plain_record = True

    def wait(self) -> bool:
        return True

    def is_completed(self) -> bool:
        return True


def exchanged(x: Tensor, members: ProcessGroup, kind: str, root: int = 0) -> Tensor:
    """The op `collective` of `x`'s elements, as a vector without history."""
    flat: Tensor = x.detach().reshape(-1)
    if members.size() == 1:
        return flat
    if flat.numel() > _MOST_ELEMENTS:
        raise NotImplementedError(f"MPI counts up to {_MOST_ELEMENTS} elements, got {x._type}; split the tensor")
    attrs = {"kind": kind, "root": root, "ranks": members.size()}
    result: Tensor = (_recorded if current.recorder else _at_once)(flat.cpu(), members._handles, attrs).to(x.device)
    return result


def _at_once(x: Tensor, handles: Tensor, attrs: dict[str, object]) -> Tensor:
    """Also in a re-run, where waiting for the next read would keep the other ranks waiting."""
    type = ops.collective.meta(ops.collective, x._type, handles._type, groups.turn._type, **attrs)
    with stretch.suspended():
        array = ops.collective.evaluate(memory.array_of(x), handles._data, groups.turn._data, **attrs)
    return make_tensor(type, (1,), array, dispatch.new_counter())


def _recorded(x: Tensor, handles: Tensor, attrs: dict[str, object]) -> Tensor:
    recorder = current.recorder
    assert recorder is not None
    if isinstance(recorder, Region):
        raise NotImplementedError("a collective is not supported within vmap, cond, scan or while_loop")
    if recorder.is_for_library or recorder.checkpoints.depth:
        raise recorder.needs_rerun(
            "communicates with other processes" + " within a checkpoint" * (not recorder.is_for_library)
        )
    for tensor, label in ((handles, "MPI's handles"), (groups.turn, "the order of collectives")):
        recorder.reach.visit(recorder.script.constant(tensor), tensor, label)
    result = ops.collective(x, handles, groups.turn, **attrs)
    dispatch.store(groups.turn._here(), ops.after(groups.turn, result))
    return result


def reduced(caller: str, x: Tensor, members: ProcessGroup, op: ReduceOp) -> Tensor:
    """In `x`'s shape and dtype. 16-bit floats are added as float32."""
    if not isinstance(op, ReduceOp):
        raise TypeError(f"{caller}: expected a ReduceOp, got {op!r}")
    is_bitwise = op in (ReduceOp.BAND, ReduceOp.BOR, ReduceOp.BXOR)
    if is_bitwise if x.is_floating_point() else op is ReduceOp.AVG:
        raise RuntimeError(f"{caller}: cannot use {op} on {x._type}")
    wide = dtypes.float32 if x.dtype._is_half else dtypes.int32 if x.dtype is dtypes.bool else x.dtype
    total = exchanged(x.to(wide), members, "SUM" if op is ReduceOp.AVG else op.value).view(x.shape)
    result: Tensor = (total / members.size() if op is ReduceOp.AVG else total).to(x.dtype)
    return result


def _rows(x: Tensor, members: ProcessGroup) -> Tensor:
    """Each rank's `x`."""
    rows: Tensor = exchanged(x, members, GATHER).view(members.size(), *x.shape)
    return rows


def _taking_part(
    caller: str, group: ProcessGroup | None, read: Sequence[Tensor], written: Sequence[Tensor]
) -> ProcessGroup | None:
    """The group, if this rank is in it. Whatever is refused is refused before anything is sent."""
    members = chosen(caller, group)
    require_tensors(caller, *read, *written)
    for each in written:
        dispatch.require_writable(caller, each._here(), records=False)
    return members if members.rank() >= 0 else None


def _require_parts(caller: str, parts: Sequence[Tensor], model: Tensor, members: ProcessGroup) -> None:
    if len(parts) != members.size() or any(each._type != model._type for each in parts):
        given = ", ".join(str(each._type) for each in parts)
        raise ValueError(f"{caller}: expected a {model._type} tensor for each of {members.size()} ranks, got [{given}]")


def _require_whole(caller: str, whole: Tensor, part: Tensor, members: ProcessGroup) -> None:
    if whole.dtype is not part.dtype or whole.numel() != members.size() * part.numel():
        raise ValueError(f"{caller}: {whole._type} does not hold {part._type} for each of {members.size()} ranks")


def _done(async_op: bool) -> Work | None:
    return Work() if async_op else None


@communicating
def barrier(group: ProcessGroup | None = None, async_op: bool = False) -> Work | None:
    """Waits until every rank has come here."""
    if members := _taking_part("barrier", group, (), ()):
        exchanged(creation.zeros(1, dtype=dtypes.int32, device="cpu"), members, "SUM")
    return _done(async_op)


@communicating
def broadcast(tensor: Tensor, src: int, group: ProcessGroup | None = None, async_op: bool = False) -> Work | None:
    """Replaces the tensor on every rank with that of `src`."""
    if members := _taking_part("broadcast", group, (), [tensor]):
        tensor.copy_(exchanged(tensor, members, BROADCAST, rank_within("broadcast", members, src)).view(tensor.shape))
    return _done(async_op)


@communicating
def all_reduce(
    tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: ProcessGroup | None = None, async_op: bool = False
) -> Work | None:
    """Replaces the tensor on every rank with all ranks' combined by `op`."""
    if members := _taking_part("all_reduce", group, (), [tensor]):
        tensor.copy_(reduced("all_reduce", tensor, members, op))
    return _done(async_op)


@communicating
def reduce(
    tensor: Tensor, dst: int, op: ReduceOp = ReduceOp.SUM, group: ProcessGroup | None = None, async_op: bool = False
) -> Work | None:
    """The tensors of the other ranks stay as they are."""
    if members := _taking_part("reduce", group, (), [tensor]):
        receiver, total = rank_within("reduce", members, dst), reduced("reduce", tensor, members, op)
        if members.rank() == receiver:
            tensor.copy_(total)
    return _done(async_op)


@communicating
def all_gather(
    tensor_list: Sequence[Tensor], tensor: Tensor, group: ProcessGroup | None = None, async_op: bool = False
) -> Work | None:
    """Fills a list with every rank's tensor."""
    if members := _taking_part("all_gather", group, [tensor], tensor_list):
        _require_parts("all_gather", tensor_list, tensor, members)
        for each, row in zip(tensor_list, _rows(tensor, members), strict=True):
            each.copy_(row)
    return _done(async_op)


@communicating
def all_gather_into_tensor(
    output_tensor: Tensor, input_tensor: Tensor, group: ProcessGroup | None = None, async_op: bool = False
) -> Work | None:
    """Fills one tensor with every rank's, in order of rank."""
    if members := _taking_part("all_gather_into_tensor", group, [input_tensor], [output_tensor]):
        _require_whole("all_gather_into_tensor", output_tensor, input_tensor, members)
        output_tensor.copy_(_rows(input_tensor, members).view(output_tensor.shape))
    return _done(async_op)


@communicating
def gather(
    tensor: Tensor,
    gather_list: Sequence[Tensor] | None = None,
    dst: int = 0,
    group: ProcessGroup | None = None,
    async_op: bool = False,
) -> Work | None:
    """Fills a list on `dst` with every rank's tensor."""
    if members := _taking_part("gather", group, [tensor], parts := gather_list or ()):
        if members.rank() == rank_within("gather", members, dst):
            _require_parts("gather", parts, tensor, members)
        elif parts:
            raise ValueError("gather: only the rank dst takes a gather_list")
        for each, row in zip(parts, _rows(tensor, members), strict=bool(parts)):
            each.copy_(row)
    return _done(async_op)


@communicating
def scatter(
    tensor: Tensor,
    scatter_list: Sequence[Tensor] | None = None,
    src: int = 0,
    group: ProcessGroup | None = None,
    async_op: bool = False,
) -> Work | None:
    """Gives each rank one tensor of a list on `src`."""
    if members := _taking_part("scatter", group, parts := scatter_list or (), [tensor]):
        if members.rank() == (root := rank_within("scatter", members, src)):
            _require_parts("scatter", parts, tensor, members)
        elif parts:
            raise ValueError("scatter: only the rank src takes a scatter_list")
        rows = shapes.stack(parts) if parts else tensor.new_zeros((members.size(), *tensor.shape))
        tensor.copy_(exchanged(rows, members, BROADCAST, root).view(rows.shape)[members.rank()])
    return _done(async_op)


@communicating
def reduce_scatter_tensor(
    output: Tensor,
    input: Tensor,
    op: ReduceOp = ReduceOp.SUM,
    group: ProcessGroup | None = None,
    async_op: bool = False,
) -> Work | None:
    """Combines the ranks' inputs by `op`, and gives each rank its share."""
    if members := _taking_part("reduce_scatter_tensor", group, [input], [output]):
        _require_whole("reduce_scatter_tensor", input, output, members)
        total = reduced("reduce_scatter_tensor", input, members, op)
        output.copy_(total.reshape(members.size(), *output.shape)[members.rank()])
    return _done(async_op)

"""Names for the tensors that a captured call takes, finds and returns."""

from __future__ import annotations

import dataclasses
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

from aotgrad.frontend.aot.assembly import variables_of
from aotgrad.frontend.aot.state import Labels
from aotgrad.frontend.capture import purity
from aotgrad.frontend.capture.recorder import Recorder
from aotgrad.frontend.capture.run import Arguments, argument_names
from aotgrad.frontend.optim.optimizer import Optimizer
from aotgrad.frontend.tensor import Tensor

Named = tuple[str, Tensor]


def _parts(value: Any, opens_objects: bool) -> Mapping[Any, Any]:
    if isinstance(value, Mapping):
        return value
    if isinstance(value, tuple | list | deque):
        return dict(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    is_record = dataclasses.is_dataclass(type(value)) or type(value) in purity.PLAIN_RECORDS
    return purity.attributes_of(value) if is_record or (opens_objects and purity.is_plain_record(type(value))) else {}


def tensors_in(value: Any, name: str, *, opens_objects: bool = False, within: tuple[int, ...] = ()) -> Iterator[Named]:
    """Depth first, through containers and records."""
    if issubclass(type(value), Tensor):
        yield name, value
    elif id(value) not in within:
        for position, (key, part) in enumerate(_parts(value, opens_objects).items()):
            path = f"{name}.{key if isinstance(key, str | int) else position}"
            yield from tensors_in(part, path, opens_objects=opens_objects, within=(*within, id(value)))


def arguments_of(recorder: Recorder, arguments: Arguments) -> list[Named]:
    named = (*zip(argument_names(recorder.function), arguments[0], strict=False), *arguments[1].items())
    return [pair for name, value in named for pair in tensors_in(value, name)]


def state_of(recorder: Recorder) -> list[Named]:
    """Those that the capture used, named as a library's are: of modules, of optimizers, and the rest as first used."""
    labels = Labels(recorder.reach.objects(), variables_of([recorder.function]), [recorder.name])
    externals, names = recorder.all_externals(), dict[int, Named]()

    def add(owner: str, tensors: Mapping[str, Any]) -> None:
        for key, tensor in tensors.items():
            if id(tensor) in recorder.externals:
                names.setdefault(id(tensor), (f"{owner}.{key}", tensor))

    for module in labels.outermost_modules():
        add(labels[module], {**dict(module.named_parameters()), **dict(module.named_buffers())})
    for optimizer in labels.instances_of(Optimizer):
        for position, state in optimizer.state_dict()["state"].items():
            add(f"{labels[optimizer]}.{position}", state)
    for owner, state in labels.generator_states():
        add(owner, state)
    leaves = {id(each.real._grad): each.real for each in externals if each.real._grad is not None}
    for tensor in (each.real for each in externals if id(each.real) not in leaves):
        names.setdefault(id(tensor), (labels[tensor], tensor))
    for leaf in leaves.values():
        add(names[id(leaf)][0] if id(leaf) in names else labels[leaf], {"grad": leaf._grad})
    return list(names.values())

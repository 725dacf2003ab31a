"""The tensors that a library's entries share, and their names."""

from __future__ import annotations

import ast
import itertools
import re
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from aotgrad.codegen.library.interface import BuildError, Slot, TensorName
from aotgrad.frontend.aot.recorder import memory_of
from aotgrad.frontend.compile import CompiledModule
from aotgrad.frontend.functions.random import Generator, default_generator
from aotgrad.frontend.memory import array_of
from aotgrad.frontend.nn.module import Module
from aotgrad.frontend.optim.optimizer import Optimizer
from aotgrad.frontend.tensor import Tensor

_DEEPEST_CONTAINER = 3
_LONGEST_CONTAINER = 10_000
_SUBSCRIPT = re.compile(r"""(?:\._(?:modules|parameters|buffers))?\[('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|\d+)\]""")


def dotted(label: str) -> str:
    """`model._modules['fc']._parameters['weight']` as `model.fc.weight`."""
    plain = _SUBSCRIPT.sub(lambda found: f".{ast.literal_eval(found[1])}", label)
    return plain.replace("._orig_mod", "").replace("the defaults of ", "defaults_of_")


class Labels:
    """What users call an object: as an entry spells it, unless the entry came upon it in a roundabout way."""

    def __init__(
        self, reached: Iterable[tuple[str, Any]], variables: Mapping[str, Any], entries: Collection[str]
    ) -> None:
        self.objects: dict[int, Any] = {}
        spellings: list[tuple[int, str, Any]] = []
        for label, value in reached:
            self.objects[id(value)] = value
            is_roundabout = re.split(r"[.\[]", label)[0] in entries or re.search(r"\.param_groups|\[\.\.\.\]| ", label)
            spellings.append((2 if is_roundabout else 0, dotted(label), value))
        spellings += ((1, label, value) for label, value in _within(variables))
        self._labels: dict[int, str] = {}
        for _, label, value in sorted(spellings, key=lambda each: each[0]):
            self._labels.setdefault(id(value), label)
            if isinstance(value, CompiledModule):
                self._labels.setdefault(id(value._orig_mod), label)

    def __getitem__(self, value: object) -> str:
        return self._labels[id(value)]

    def instances_of(self, cls: type) -> list[Any]:
        return [each for each in self.objects.values() if issubclass(type(each), cls)]

    def outermost_modules(self) -> list[Module]:
        modules = [each for each in self.instances_of(Module) if not isinstance(each, CompiledModule)]
        inner = {id(each) for module in modules for each in module.modules() if each is not module}
        return [each for each in modules if id(each) not in inner]

    def generator_states(self) -> list[tuple[str, dict[str, Tensor]]]:
        """The default generator's comes first."""
        others = ((self[each], each) for each in self.instances_of(Generator) if each is not default_generator)
        named = ("random", default_generator), *others
        return [(label, {"counter": each._position, "seed": each._seed}) for label, each in named]


def _within(variables: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Outer ones first."""
    level = [(name, value) for name, value in variables.items() if not name.startswith("__")]
    for _ in range(_DEEPEST_CONTAINER):
        yield from level
        containers = ((name, x) for name, x in level if type(x) in (dict, list, tuple) and len(x) <= _LONGEST_CONTAINER)
        level = [
            (f"{name}.{key}", item)
            for name, container in containers
            for key, item in (container.items() if isinstance(container, dict) else enumerate(container))
            if isinstance(key, str | int)
        ]


class State:
    def __init__(self) -> None:
        self._slots: dict[Hashable, Slot] = {}
        self._tensors: dict[Slot, Tensor] = {}
        self._taken = {"__metadata__"}  # which safetensors keeps for itself
        self._named: dict[Slot, None] = {}

    def slot_of(self, tensor: Tensor) -> Slot:
        values = array_of(tensor)
        slot = self._slots.setdefault(memory_of(tensor), Slot(values))
        self._tensors.setdefault(slot, tensor)
        return slot

    def _has(self, tensor: object) -> bool:
        return isinstance(tensor, Tensor) and type(tensor._data) is np.ndarray and memory_of(tensor) in self._slots

    def _unique(self, label: str) -> str:
        name = next(each for count in itertools.count() if (each := label + "_" * count) not in self._taken)
        self._taken.add(name)
        return name

    def _name(self, tensor: Tensor, part: str, key: str) -> None:
        self._named[slot := self.slot_of(tensor)] = None
        slot.names.append(TensorName(part, key))
        self._taken.add(str(slot.names[-1]))

    def _name_part(self, label: str, tensors: Mapping[str, Any]) -> None:
        """With those that no entry uses, so that its files are whole."""
        if any(map(self._has, tensors.values())):
            part = self._unique(label)
            for key, tensor in tensors.items():
                if isinstance(tensor, Tensor):
                    self._name(tensor, part, key)

    def finish(self, labels: Labels, grads: Mapping[Tensor, Tensor]) -> list[Slot]:
        """Name the slots that were asked for, and return them."""
        for module in labels.outermost_modules():
            self._name_part(labels[module], module.state_dict(keep_vars=True))
        for optimizer in labels.instances_of(Optimizer):
            states = sorted(optimizer.state_dict()["state"].items(), key=lambda pair: str(pair[0]).rjust(9))
            tensors = {f"{position}.{key}": value for position, state in states for key, value in state.items()}
            self._name_part(labels[optimizer], tensors)
        self._name_generators(labels)
        whole_parts, leaves = set(self._taken), {self._slots.get(memory_of(grad)): leaf for leaf, grad in grads.items()}
        for slot, tensor in list(self._tensors.items()):
            if not slot.names and slot not in leaves:
                part, _, key = (name := self._unique(labels[tensor])).partition(".")
                self._name(tensor, *((part, key) if key and part not in whole_parts else ("", name)))
        for slot_of_grad, leaf in leaves.items():
            if slot_of_grad is not None and not slot_of_grad.names:
                names = self.slot_of(leaf).names if self._has(leaf) else ()
                self._name(grads[leaf], "", self._unique(f"{names[0] if names else labels[leaf]}.grad"))
        _require_apart(list(self._named))
        return list(self._named)

    def _name_generators(self, labels: Labels) -> None:
        for stream, (label, tensors) in enumerate(labels.generator_states(), start=1):
            self._name_part(label, {key: tensor for key, tensor in tensors.items() if self._has(tensor)})
            if self._has(tensors["counter"]):
                self.slot_of(tensors["counter"]).stream = stream


def _require_apart(slots: Sequence[Slot]) -> None:
    """Each slot gets memory of its own, so a write to one would not reach another."""
    open_slots: list[Slot] = []
    for slot in sorted(slots, key=lambda each: byte_bounds(each.values)):
        open_slots = [each for each in open_slots if byte_bounds(each.values)[1] > byte_bounds(slot.values)[0]]
        for other in open_slots:
            if (slot.is_written or other.is_written) and np.shares_memory(slot.values, other.values):
                raise BuildError(
                    f"{other.names[0]} and {slot.names[0]} are different views of memory that an entry writes; "
                    "keep only one of them, and take the view within the entry"
                )
        open_slots.append(slot)

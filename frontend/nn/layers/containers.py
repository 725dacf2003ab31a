"""Lists and dicts whose members are registered."""

from __future__ import annotations

import itertools
import operator
from collections import OrderedDict
from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any, Self

from aotgrad.frontend.nn.module import Module, Parameter
from aotgrad.frontend.tensor import Tensor


class _Ordered(Module):
    def __len__(self) -> int:
        return len(self._modules)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._modules.values())

    def __getitem__(self, index: int | slice) -> Any:
        return self._of(list(self._modules.items())[index]) if isinstance(index, slice) else list(self)[index]

    def __setitem__(self, index: int, module: Module) -> None:
        setattr(self, list(self._modules)[index], module)

    def __delitem__(self, index: int | slice) -> None:
        kept = list(self)
        del kept[index]
        self._renumber(kept)

    def __iadd__(self, modules: Iterable[Module]) -> Self:
        return self.extend(modules)

    def __add__(self, modules: Iterable[Module]) -> Any:
        return self._of([]).extend([*self, *modules])

    def _of(self, named: list[tuple[str, Any]]) -> _Ordered:
        raise NotImplementedError

    def _renumber(self, modules: list[Module]) -> None:
        self._modules = {str(position): module for position, module in enumerate(modules)}

    def insert(self, index: int, module: Module) -> Self:
        """As for a list."""
        *others, added = self.append(module)
        self._renumber([*others[:index], added, *others[index:]])
        return self

    def pop(self, key: int | slice) -> Any:
        """As for a list."""
        popped = self[key]
        del self[key]
        return popped

    def append(self, module: Module) -> Self:
        """As for a list."""
        # A slice of a Sequential keeps its names, so the next number may be taken.
        self.add_module(next(str(n) for n in itertools.count(len(self)) if str(n) not in self._modules), module)
        return self

    def extend(self, modules: Iterable[Module]) -> Self:
        """As for a list."""
        for module in list(modules):
            self.append(module)
        return self


class ModuleList(_Ordered):
    """A list whose modules are registered."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__()
        self.extend(modules or ())

    def _of(self, named: list[tuple[str, Any]]) -> _Ordered:
        return ModuleList(module for _, module in named)

    def _children_repr(self) -> list[str]:
        """A run of modules that print alike is printed once."""
        lines = []
        for text, run in itertools.groupby(enumerate(map(repr, self)), key=operator.itemgetter(1)):
            first, *rest = (position for position, _ in run)
            lines.append(f"({first}-{rest[-1]}): {len(rest) + 1} x {text}" if rest else f"({first}): {text}")
        return lines


class Sequential(_Ordered):
    """Calls its modules in turn. Takes them one by one, or as a single dict by name."""

    def __init__(self, *modules: Any) -> None:
        super().__init__()
        named = modules[0].items() if len(modules) == 1 and isinstance(modules[0], Mapping) else enumerate(modules)
        for name, module in named:
            self.add_module(str(name), module)

    def _of(self, named: list[tuple[str, Any]]) -> _Ordered:
        return Sequential(dict(named))

    def insert(self, index: int, module: Module) -> Self:
        """As for a list, but `index` must be in range."""
        if not -len(self) <= index <= len(self):
            raise IndexError(f"insert: index {index} is out of range for {len(self)} modules")
        return super().insert(index, module)

    def __mul__(self, times: int) -> Sequential:
        if operator.index(times) < 1:
            raise ValueError(f"a Sequential can be repeated only a positive number of times, got {times}")
        return Sequential(*list(self) * times)

    __rmul__ = __mul__

    def forward(self, input: Any) -> Any:
        for module in self:
            input = module(input)
        return input


def _pairs(given: Any) -> list[Any]:
    pairs = list(given.items() if isinstance(given, Mapping | _Keyed) else given)
    if any(len(pair) != 2 for pair in pairs):
        raise ValueError("update: expected a mapping, or pairs of a key and a value")
    return pairs


def _as_parameter(value: Any) -> Any:
    if value is not None and not isinstance(value, Tensor):
        raise NotImplementedError(f"a container of parameters holds only tensors and None, got {type(value).__name__}")
    return value if value is None or isinstance(value, Parameter) else Parameter(value)


def _parameters_repr(container: Module) -> str:
    def described(each: Tensor | None) -> str:
        return (
            "None" if each is None else f"Parameter containing: [{each.dtype} of size {'x'.join(map(str, each.shape))}]"
        )

    return "\n".join(f"({name}): {described(each)}" for name, each in container._parameters.items())


class _Keyed(Module):
    """Gives one of a module's registries the methods of a dict."""

    def _entries(self) -> dict[str, Any]:
        raise NotImplementedError

    def __setitem__(self, key: str, value: Any) -> None:
        raise NotImplementedError

    def __getitem__(self, key: str) -> Any:
        return self._entries()[key]

    def __delitem__(self, key: str) -> None:
        del self._entries()[key]

    def __len__(self) -> int:
        return len(self._entries())

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries())

    def __reversed__(self) -> Iterator[str]:
        return reversed(self._entries())

    def __contains__(self, key: str) -> bool:
        return key in self._entries()

    def keys(self) -> KeysView[str]:
        """As for a dict."""
        return self._entries().keys()

    def values(self) -> ValuesView[Any]:
        """As for a dict."""
        return self._entries().values()

    def items(self) -> ItemsView[str, Any]:
        """As for a dict."""
        return self._entries().items()

    def pop(self, key: str) -> Any:
        """As for a dict."""
        return self._entries().pop(key)

    def clear(self) -> None:
        """As for a dict."""
        self._entries().clear()


class ModuleDict(_Keyed):
    """A dict whose values are registered as submodules."""

    def __init__(self, modules: Mapping[str, Module] | Iterable[tuple[str, Module]] | None = None) -> None:
        super().__init__()
        self.update(modules or ())

    def _entries(self) -> dict[str, Any]:
        return self._modules

    def __setitem__(self, key: str, module: Module) -> None:
        self.add_module(key, module)

    def update(self, modules: Mapping[str, Module] | Iterable[tuple[str, Module]]) -> None:
        """As for a dict."""
        for key, module in _pairs(modules):
            self[key] = module


class ParameterDict(_Keyed):
    """A plain tensor that is put in becomes a parameter."""

    def __init__(self, parameters: Mapping[str, Tensor] | Iterable[tuple[str, Tensor]] | None = None) -> None:
        super().__init__()
        self.update(parameters or ())

    def _entries(self) -> dict[str, Any]:
        return self._parameters

    def __setitem__(self, key: str, value: Tensor | None) -> None:
        self.register_parameter(key, _as_parameter(value))

    extra_repr = _parameters_repr

    def copy(self) -> ParameterDict:
        """As for a dict."""
        return ParameterDict(OrderedDict(self._entries()))

    def popitem(self) -> tuple[str, Any]:
        """As for a dict."""
        return self._parameters.popitem()

    def get(self, key: str, default: Any = None) -> Any:
        """As for a dict."""
        return self._parameters.get(key, default)

    def setdefault(self, key: str, default: Tensor | None = None) -> Any:
        """As for a dict."""
        if key not in self:
            self[key] = default
        return self[key]

    def update(self, parameters: Mapping[str, Tensor] | Iterable[tuple[str, Tensor]]) -> None:
        """PyTorch sorts the keys of a plain dict, and an optimizer's saved state depends on that order."""
        pairs = _pairs(parameters)
        if isinstance(parameters, Mapping) and not isinstance(parameters, OrderedDict):
            pairs.sort(key=operator.itemgetter(0))
        for key, value in pairs:
            self[key] = value


class ParameterList(Module):
    """A plain tensor that is put in becomes a parameter."""

    def __init__(self, values: Iterable[Tensor | None] | None = None) -> None:
        super().__init__()
        if values is not None:
            self.extend(values)

    def __len__(self) -> int:
        return len(self._parameters)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._parameters.values())

    def __getitem__(self, index: int | slice) -> Any:
        return ParameterList(list(self)[index]) if isinstance(index, slice) else list(self)[index]

    def __setitem__(self, index: int, value: Tensor | None) -> None:
        self.register_parameter(list(self._parameters)[index], _as_parameter(value))

    extra_repr = _parameters_repr

    def __iadd__(self, values: Iterable[Tensor | None]) -> Self:
        return self.extend(values)

    def append(self, value: Tensor | None) -> Self:
        """As for a list."""
        self.register_parameter(str(len(self)), _as_parameter(value))
        return self

    def extend(self, values: Iterable[Tensor | None]) -> Self:
        """As for a list."""
        if isinstance(values, Tensor):
            raise TypeError("ParameterList: expected an iterable of tensors, not a single tensor")
        for value in list(values):
            self.append(value)
        return self

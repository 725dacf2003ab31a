"""Find the Python state that a function can read, and guard it.

The walk starts at the function and its arguments. It takes containers whole, and follows an
attribute, global or closure variable once a line that mentions its name is about to run. So each
value is seen before the function can change it, and data that it never names costs nothing.
"""

from __future__ import annotations

import builtins
import enum
import functools
import types
from collections import deque
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from aotgrad.frontend.capture import purity
from aotgrad.frontend.capture.journal import Journal, Suspect
from aotgrad.frontend.capture.lines import Line, Mentions
from aotgrad.frontend.capture.namespaces import (
    MISSING,
    ClassNamespace,
    ClosureNamespace,
    DictNamespace,
    ModuleNamespace,
    Namespace,
    RecordNamespace,
    SlotNamespace,
)
from aotgrad.frontend.capture.refusals import Refusals
from aotgrad.frontend.capture.script import Script, as_tuple
from aotgrad.frontend.capture.tensor_guards import TensorGuards
from aotgrad.frontend.symbolic import SymInt
from aotgrad.frontend.tensor import Tensor
from aotgrad.ir.origin import Origin

# What calling or reading one of these leads to.
_WRAPPERS: dict[type, tuple[str, ...]] = {
    types.MethodType: ("__func__", "__self__"),
    functools.partial: ("func", "args", "keywords"),
    functools.partialmethod: ("func", "args", "keywords"),
    functools.cached_property: ("func",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget", "fset"),
    slice: ("start", "stop", "step"),
}
A_KEY = "a key of "
_NUMBERS = (int, float, np.floating)
_INERT = (types.MemberDescriptorType, types.GetSetDescriptorType, type(vars(Origin)["line"]))


class Reach:
    def __init__(self, script: Script, refusals: Refusals) -> None:
        self.script = script
        self.origin: Origin | None = None
        """The line that is about to run."""
        self.mentions = Mentions()
        self.journal = Journal()
        self.tensors = TensorGuards(script, refusals)
        self.has_hidden_mutators = False
        """Whether a line could change state without showing it, as through a bound `append`."""
        self.has_caught_error = False
        """Other than the kinds that Python uses for iteration and look-ups."""
        self.constants: dict[str, Any] = {}
        """The numbers, text and arrays that were found, by their labels."""
        self._refusals = refusals
        self._queue: deque[tuple[str, Any, str]] = deque()
        self._is_draining = False
        self._variables: dict[int, tuple[str, str, Any]] = {}
        self._namespaces: list[Namespace] = []
        self._taken_whole: dict[Namespace, frozenset[str]] = {}
        """With the names that each had."""
        self._records = 0
        self._globals: dict[int, Namespace] = {}
        self._opaque: list[tuple[object, str]] = []
        self._waiting: dict[types.CodeType, list[tuple[str, types.FunctionType, str]]] = {}
        self._ran: set[types.CodeType] = set()
        self._constant_guards: dict[str, int] = {}
        self._varying: list[tuple[int, str, frozenset[str]]] = []
        self._dict_items: dict[tuple[int, str], str] = {}
        self._sequence_items: dict[str, list[str]] = {}
        """By the expression that gave the sequence."""

    # What the tracer and the recorder report and ask

    def visit(self, expression: str, value: Any, label: str) -> None:
        self._queue.append((expression, value, label))
        self._drain()

    def know(self, expression: str, value: object, label: str) -> None:
        """Note where replay finds an object, without guarding anything about it."""
        self._variables.setdefault(id(value), (expression, label, value))

    def is_state(self, value: object) -> bool:
        """Whether it is a Python object that outlives the call, other than a tensor."""
        return id(value) in self._variables and not issubclass(type(value), Tensor)

    def entering(self, code: types.CodeType) -> None:
        if code not in self._ran:
            self._ran.add(code)
            for waiting in self._waiting.pop(code, ()):
                self._open_function(*waiting)
            self.mention((), [code.co_name] * (not code.co_name.startswith("__")))

    def mention(self, attributes: Collection[str], methods: Collection[str] = (), habits: Collection[str] = ()) -> None:
        mentions = self.mentions
        fresh = sorted({*attributes} - mentions.attributes | {*methods} - mentions.methods)
        is_news = bool(fresh) or not mentions.habits.issuperset(habits)
        mentions.attributes.update(attributes)
        mentions.methods.update(methods)
        mentions.habits.update(habits)
        for namespace in list(self._namespaces) if is_news else ():
            self._look_up(namespace, fresh)
        self._drain()
        for value, label in self._opaque if is_news else ():
            self._require_unused(value, label)

    def mention_line(self, line: Line, frame_globals: dict[str, Any]) -> None:
        if id(frame_globals) not in self._globals:
            self._globals[id(frame_globals)] = DictNamespace(frame_globals, self.script.constant(frame_globals), "")
        if line.may_mutate or self.has_hidden_mutators:
            self.journal.suspect(Suspect(self.origin, self._refusals.callback), line.attributes + line.globals)
        self.mentions.may_mutate |= line.may_mutate
        for name in line.globals:
            self._follow(self._globals[id(frame_globals)], name)
            if name not in frame_globals and callable(builtin := getattr(builtins, name, None)):
                self._require_pure(builtin, name)
        self.mention(line.attributes, line.methods, line.habits)

    def variable_of(self, value: object) -> str | None:
        """The variable that holds this object's counterpart during replay."""
        return self._variables[id(value)][0] if id(value) in self._variables else None

    def label_of(self, value: object) -> str:
        return self._variables[id(value)][1] if id(value) in self._variables else "a tensor"

    def objects(self) -> list[tuple[str, Any]]:
        """All that were found, with their labels."""
        return [(label, value) for _, label, value in self._variables.values()]

    def let_vary(
        self, container: dict[str, Any], key: str, unless_mentioned: frozenset[str], index: int | None = None
    ) -> str | None:
        """Allow a number that our own code reads, `container[key]` or its item `index`, to change. Returns its code."""
        expression = self._dict_items.get((id(container), key))
        if index is not None:
            items = self._sequence_items.get(expression or "", [])
            expression = items[index] if index < len(items) else None
        if expression in self._constant_guards:
            self._varying.append((self._constant_guards[expression], expression, unless_mentioned))
        return expression

    def watch_new_attributes(self) -> None:
        """Those that were added under a computed name."""
        for namespace, names in self._taken_whole.items():
            for name in set(namespace.names()) - names - namespace.seen.keys():
                namespace.seen[name] = MISSING
                self.journal.watch_attribute(namespace, name, was_missing=True)

    def finish(self) -> None:
        """Add the guards that depend on all the names that were mentioned."""
        script = self.script
        for position, expression, readers in self._varying:
            if not self.mentions.any_of(readers):
                is_number = f"isinstance({expression}, {script.constant(_NUMBERS)})"
                script.replace_guard(position, is_number, "the type of an optimizer's option")
        for namespace in (*self._namespaces, *self._globals.values()):
            absent = frozenset(name for name, value in namespace.seen.items() if value is MISSING)
            description = f"the attributes of {namespace.prefix.rstrip('.') or 'its module'}"
            if namespace in self._taken_whole and isinstance(namespace, DictNamespace):
                script.guard(f"len({namespace.variable}) == {len(self._taken_whole[namespace])}", description)
            if (namespace.guards_absence or self.mentions.probes) and (condition := namespace.lacking(absent, script)):
                script.guard(condition, description)
        self.tensors.finish(self.mentions.may_mutate)

    # The walk

    def _drain(self) -> None:
        if self._is_draining:
            return
        self._is_draining = True
        try:
            while self._queue:
                self._visit(*self._queue.popleft())
        finally:
            self._is_draining = False

    def _visit(self, expression: str, value: Any, label: str) -> None:
        script = self.script
        if purity.is_constant(value) and not isinstance(value, enum.Enum):
            known, self.constants[label] = script.constant(value), value
            condition = f"{expression} is {known} or {script.call(purity.same_constant, expression, known)}"
            self._constant_guards[expression] = script.guard(condition, f"{label} == {value!r:.40}")
            return
        if isinstance(value, SymInt):  # one that the forward of a custom function left for its backward
            script.guard(f"type({expression}) is int and {expression} == {value.size}", f"{label} == {value.size}")
            return
        if id(value) in self._variables and not isinstance(value, tuple):
            variable, other, _ = self._variables[id(value)]
            if expression != variable:
                script.guard(f"{expression} is {variable}", f"{label} is {other}")
            return
        variable = script.fetch(expression)
        self.know(variable, value, label)
        if isinstance(value, type | types.ModuleType | enum.Enum) or purity.is_library_callable(value):
            script.guard(f"{variable} is {script.constant(value)}", label)
            self._visit_definition(variable, value, label)
            return
        script.guard(f"type({variable}) is {script.constant(type(value))}", f"the type of {label}")
        if isinstance(value, Tensor):
            self._visit_tensor(variable, value, label)
        elif isinstance(value, types.FunctionType):
            self._visit_function(variable, value, label)
        elif type(value) in _WRAPPERS:
            self._queue += ((f"{variable}.{part}", getattr(value, part), label) for part in _WRAPPERS[type(value)])
            self.has_hidden_mutators |= isinstance(value, functools.cached_property) or (
                isinstance(value, types.MethodType) and purity.is_library_callable(value.__func__)
            )
        elif isinstance(value, types.BuiltinMethodType | types.MethodWrapperType):
            script.guard(f"{variable}.__name__ == {value.__name__!r}", label)
            self.has_hidden_mutators = True
            self._queue.append((f"{variable}.__self__", value.__self__, label))
            self.mention((), [value.__name__])
        elif type(value) is np.ndarray and not value.dtype.hasobject:
            script.guard(
                script.call(purity.same_array, variable, script.constant(value.copy(order="K"))),
                f"the contents of {label}",
            )
            self.constants[label] = value
            self.journal.watch_container(value, label)
            self.tensors.add_array(variable, value, label)
            self._add_opaque(purity.ARRAYS_IMPURE_PART, f"a file, to write {label}")
        elif isinstance(value, purity.CONTAINERS) or purity.has_visible_state(type(value)):
            if isinstance(value, purity.CONTAINERS):
                self._sequence_items[expression] = self._visit_items(variable, value, label)
            if purity.has_visible_state(type(value)):
                self._visit_attributes(variable, value, label)
        else:
            script.guard(f"{variable} is {script.constant(value)}", label)
            if not isinstance(value, _INERT):
                self._add_opaque(value, label)

    def _visit_definition(self, variable: str, value: Any, label: str) -> None:
        """A module, a class, an enum's member or a library's function."""
        script = self.script
        if isinstance(value, types.ModuleType):
            if value is np:
                self._add_opaque(purity.NUMPYS_IMPURE_PART, f"the random numbers or files of {label}")
            elif not purity.is_pure_module(value.__name__):
                self._add_namespace(ModuleNamespace(vars(value), script.constant(vars(value)), f"{label}."))
        elif isinstance(value, enum.Enum):
            self._visit_attributes(variable, value, label)
        elif isinstance(value, type) and not purity.is_library_class(value):
            special = {name for name, member in vars(value).items() if name.startswith("__") and callable(member)}
            own_names = purity.names_read_by_library_bases(value) | special
            self._add_namespace(ClassNamespace(value, script.constant(vars(value)), own_names))
            for base in (*value.__bases__, type(value)):
                self._queue += [(script.constant(base), base, base.__name__)] * (not purity.is_library_class(base))
        else:
            self._require_pure(value, label)
            self.mention((), habits=[getattr(value, "__name__", type(value).__name__)])  # whatever the user calls it
            if not purity.is_library_definition(value) and hasattr(value, "__dict__"):  # a wrapper, as from a decorator
                self._add_namespace(
                    DictNamespace(vars(value), f"{variable}.__dict__", f"{label}.", frozenset(["__wrapped__"]))
                )
                for position, cell in enumerate(getattr(value, "__closure__", None) or ()):
                    self._queue.append((f"{variable}.__closure__[{position}].cell_contents", cell.cell_contents, label))

    def _visit_tensor(self, variable: str, tensor: Tensor, label: str) -> None:
        self.tensors.add(variable, tensor, label)
        if tangent := self.tensors.tangent(variable):
            self._queue.append((tangent, tensor._tangent, f"the tangent of {label}"))
        namespace = DictNamespace(vars(tensor), f"{variable}.__dict__", f"{label}.")
        namespace.guards_absence = bool(vars(tensor))
        self._add_namespace(namespace)
        self._visit_class_of(tensor)

    def _visit_function(self, variable: str, function: types.FunctionType, label: str) -> None:
        code = function.__code__
        same_globals = f"{variable}.__globals__ is {self.script.constant(function.__globals__)}"
        self.script.guard(
            f"{variable}.__code__ is {self.script.constant(code)} and {same_globals}", f"the code of {label}"
        )
        namespace = DictNamespace(vars(function), f"{variable}.__dict__", f"{label}.")
        namespace.guards_absence = False
        self._add_namespace(namespace)
        self._add_namespace(SlotNamespace(function, ("__name__", "__qualname__", "__doc__"), variable, f"{label}."))
        if code in self._ran:
            self._open_function(variable, function, label)
        else:
            self._waiting.setdefault(code, []).append((variable, function, label))

    def _open_function(self, variable: str, function: types.FunctionType, label: str) -> None:
        for part in ("__defaults__", "__kwdefaults__"):
            if getattr(function, part) is not None:
                self._queue.append((f"{variable}.{part}", getattr(function, part), f"the defaults of {label}"))
        if function.__closure__:
            cells = dict(zip(function.__code__.co_freevars, function.__closure__, strict=True))
            for position, cell in enumerate(function.__closure__):
                self.know(f"{variable}.__closure__[{position}]", cell, label)
            self._add_namespace(ClosureNamespace(cells, variable))

    def _visit_items(self, variable: str, container: Any, label: str) -> list[str]:
        """Returns the variables of the items, if each has one."""
        script, is_mapping, keys = self.script, isinstance(container, Mapping), list(container)
        if not isinstance(container, tuple | frozenset | types.MappingProxyType):
            self.journal.watch_container(container, label)
        description = f"the {'keys' if is_mapping else 'items'} of {label}"
        items: list[str] = []
        if len(keys) > 8 and all(map(purity.is_constant, keys)):
            script.guard(script.call(purity.same_items, variable, script.constant(keys)), description)
            self.constants.update({} if is_mapping else {label: keys})
        else:
            script.guard(f"len({variable}) == {len(keys)}", description)
            items = self._unpack(
                variable, keys, [A_KEY + label if is_mapping else f"{label}[{i}]" for i in range(len(keys))]
            )
        if is_mapping and keys:
            labels = [f"{label}[{key!r}]" if purity.is_constant(key) else f"{label}[...]" for key in keys]
            values = self._unpack(f"{variable}.values()", list(container.values()), labels)
            self._dict_items.update(
                {(id(container), k): v for k, v in zip(keys, values, strict=True) if isinstance(k, str)}
            )
        return items

    def _unpack(self, expression: str, items: list[Any], labels: list[str]) -> list[str]:
        variables = [self.script.variable() for _ in items]
        if items:
            self.script.guards.append(f"{as_tuple(variables)} = {expression}")
        self._queue += zip(variables, items, labels, strict=True)
        return variables

    def _visit_attributes(self, variable: str, instance: Any, label: str) -> None:
        cls = type(instance)
        self._visit_class_of(instance)
        if hasattr(instance, "__dict__"):
            kind = RecordNamespace if isinstance(instance, purity.PLAIN_RECORDS) else DictNamespace
            attributes, own_names = self.script.fetch(f"{variable}.__dict__"), purity.names_read_by_library_bases(cls)
            self._add_namespace(kind(vars(instance), attributes, f"{label}.", own_names))
        if slots := purity.slots_of(cls):
            self._add_namespace(SlotNamespace(instance, slots, variable, f"{label}."))

    def _visit_class_of(self, instance: object) -> None:
        cls = type(instance)
        if not purity.is_library_class(cls) and id(cls) not in self._variables:
            self._queue.append((self.script.constant(cls), cls, cls.__name__))

    # Names

    def _add_namespace(self, namespace: Namespace) -> None:
        self._namespaces.append(namespace)
        self._records += isinstance(namespace, RecordNamespace)
        self._look_up(namespace, sorted(self.mentions.attributes | self.mentions.methods | namespace.own_names))
        for other in self._namespaces if self._records == 2 and isinstance(namespace, RecordNamespace) else ():
            self._look_up(other, ())

    def _look_up(self, namespace: Namespace, names: Iterable[str]) -> None:
        for name in names:
            # A number that shares its name with a method, such as `step`, is not what gets called.
            if (
                name in self.mentions.attributes
                or name in namespace.own_names
                or not purity.is_constant(namespace.get(name))
            ):
                self._follow(namespace, name)
        if namespace not in self._taken_whole and namespace.is_read_whole(self.mentions, self._records):
            self._taken_whole[namespace] = frozenset(namespace.names())
            for name in namespace.names():
                if not name.startswith(("__", "_abc_")) and not isinstance(namespace.get(name), types.ModuleType):
                    self._follow(namespace, name)

    def _follow(self, namespace: Namespace, name: str) -> None:
        if name not in namespace.seen:
            value = namespace.seen[name] = namespace.get(name)
            if namespace.can_hold(name):
                self.journal.watch_attribute(namespace, name)
            if value is not MISSING:
                self._queue.append((namespace.expression(name), value, namespace.prefix + name))

    # Refusals

    def _require_pure(self, value: Any, label: str) -> None:
        if not purity.is_pure_callable(value):
            problem = f"uses {label}, whose results or side effects would happen only once, while capturing"
            raise self._refusals.refuse(problem, "Call it outside the compiled function, and pass in what it returns.")

    def _add_opaque(self, value: object, label: str) -> None:
        self._opaque.append((value, label))
        self._require_unused(value, label)

    def _require_unused(self, value: object, label: str) -> None:
        if purity.is_used(value, self.mentions):
            self._opaque = [each for each in self._opaque if each[0] is not value]
            problem = f"uses {label}, whose state cannot be guarded"
            raise self._refusals.refuse(
                problem, "Use it outside the compiled function, and pass in a tensor or a number."
            )

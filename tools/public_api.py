"""Print every public name with its signature, and every option of the command line."""

import argparse
import importlib
import inspect
import re
from collections.abc import Container, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import aotgrad
from aotgrad.frontend import absent, symbolic
from aotgrad.frontend.cli.arguments import parser
from aotgrad.frontend.compile import CompiledFunction
from aotgrad.frontend.inspection.explanation import Explanation
from aotgrad.frontend.inspection.profile import Profile
from aotgrad.runtime.library.loading import Library
from aotgrad.runtime.library.state import State

RESULTS = {
    "compile()": CompiledFunction,
    "compile().explain()": Explanation,
    "compile().profile()": Profile,
    "load_library()": Library,
    "load_library().state": State,
}
"""Classes that have no public name, but whose objects users hold."""
ALIASED_MODULES = ["aotgrad.distributions.constraints", "aotgrad.distributions.utils"]


class Name(NamedTuple):
    name: str
    value: Any

    @property
    def is_documentable(self) -> bool:
        return inspect.isroutine(self.value) or isinstance(self.value, type | property)

    @property
    def doc(self) -> str:
        """On one line. A class does not inherit it, and the one that Python makes up for a record is none."""
        text = (self.value.__doc__ or "") if self.is_documentable else ""
        return "" if text.startswith(f"{self.name}(") and isinstance(self.value, type) else " ".join(text.split())

    def __str__(self) -> str:
        return self.name + _signature(self.value)


def _our_bases(cls: type) -> list[type]:
    """A `Dim` is a symbolic int only so that it can do arithmetic."""
    return [
        each for each in cls.__mro__ if each.__module__.startswith("aotgrad") and each not in symbolic.SymInt.__mro__
    ]


def _signature(value: Any) -> str:
    """Without annotations, and the same on every version of Python."""
    if isinstance(value, type):
        makers = (vars(base).get(name) for base in _our_bases(value) for name in ("__new__", "__init__"))
        value = next((getattr(each, "__func__", each) for each in makers if each), None)
    if not inspect.isfunction(inspect.unwrap(value)) or value.__module__ == "enum":
        return ""
    parameters = inspect.signature(value).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name not in ("self", "cls", "_cls")]
    return re.sub(r"<function (\S+) at \w+>", r"\1", str(inspect.Signature(bare)))


def modules() -> dict[str, list[Name]]:
    face = Path(aotgrad.__file__).parent
    files = [file.relative_to(face.parent) for file in face.rglob("*.py") if file.name != "__main__.py"]
    found = {".".join(file.with_suffix("").parts).removesuffix(".__init__") for file in files}
    return {each: _names_in(importlib.import_module(each)) for each in sorted({*found, *ALIASED_MODULES})}


def _names_in(module: ModuleType) -> list[Name]:
    names = (Name(name, getattr(module, name)) for name in sorted(module.__all__))
    return [each for each in names if not inspect.ismodule(each.value)]


def classes() -> dict[str, list[Name]]:
    """The members of each class, but for those that it has from another public one."""
    titles = {cls: title for title, cls in RESULTS.items()}
    for module, names in modules().items():
        for name, value in names:
            if isinstance(value, type):
                titles.setdefault(value, f"{module}.{name}")
    return {title: members for cls, title in titles.items() if (members := _members_of(cls, titles))}


def _members_of(cls: type, public: Container[type]) -> list[Name]:
    ours = _our_bases(cls)
    inherited = {name for base in cls.__mro__[1:] if base in public or base not in ours for name in dir(base)}
    # Of an override and its original, the latter comes last and stays: it is the one that is described.
    members = {name: value for base in ours for name, value in vars(base).items()}
    return [
        Name(name, value.__func__ if isinstance(value, classmethod | staticmethod) else value)
        for name, value in sorted(members.items())
        if not name.startswith("_") and name not in inherited and name not in absent.METHODS
    ]


def options(command: argparse.ArgumentParser) -> Iterator[tuple[str, str]]:
    """Each way to write an argument, with its help."""
    for action in command._actions:
        if isinstance(action, argparse._SubParsersAction):
            for each in action.choices.values():
                yield each.prog, each.description
                yield from options(each)
        elif not isinstance(action, argparse._HelpAction):
            value = "" if action.nargs == 0 else action.metavar or action.dest.upper()
            words = [command.prog, ", ".join(action.option_strings), ",".join(action.choices or [value])]
            yield " ".join(filter(None, words)), action.help or ""


def listing() -> list[str]:
    names = [f"{owner}.{each}" for owner, found in (modules() | classes()).items() for each in found]
    return [*names, *(spelling for spelling, _ in options(parser()))]


if __name__ == "__main__":
    print(*listing(), sep="\n")

"""Write docs/reference.md from the public names and their docstrings."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import public_api
from public_api import Name

import aotgrad
from aotgrad.frontend.cli.arguments import parser

PAGE = Path(__file__).parents[1] / "docs/reference.md"
INTRODUCTION = """\
<!-- Written by tools/write_reference.py from the docstrings. Change those, and run it again. -->

# Reference

These are all the public names. Whatever is not here, `aotgrad.frontend` for one, may change in any release.

A name that PyTorch has follows PyTorch, but for the [known differences](operators.md#known-differences-from-pytorch).
The signatures leave out keywords that many functions share: `out=`, `device=`, `memory_format=`, and NumPy's `axis=`
and `keepdims=`.
"""
# For each heading, the modules that define its names.
KINDS = {
    "Compiling and building": "compile entry specs control vmap errors loading threads",
    "Creation": "creation legacy",
    "Element by element": "primitives elementwise arithmetic special",
    "Reductions": "reductions statistics",
    "Running totals and order": "cumulative sorting",
    "Products": "products summation linalg",
    "Shapes and views": "shapes rearranging stacking diagonals strided",
    "Indexing": "indexing assignment scattering",
    "Random": "random sampling",
    "Modes and devices": "modes anomaly devices",
    "Second names": "aliases",
    "In place": "in_place",
}
OTHER_KINDS = "Everything else"


def table(rows: Iterable[tuple[str, str]]) -> Iterator[str]:
    lines = [f"| `{name}` | {doc} |" for name, doc in ([each.replace("|", r"\|") for each in row] for row in rows)]
    if lines:
        yield "\n".join(["| Name | Meaning |", "|---|---|", *lines, ""])


def as_markdown(doc: str) -> str:
    """Outside backticks, a formula's `*` and `<` would be taken for markup."""
    parts = doc.split("`")
    parts[::2] = (each.replace("*", r"\*").replace("<", r"\<") for each in parts[::2])
    return "`".join(parts)


def section(title: str, names: list[Name]) -> Iterator[str]:
    if names:
        yield f"### {title}\n"
        yield from table((str(each), as_markdown(each.doc)) for each in names if each.is_documentable)
        if values := [each.name for each in names if not each.is_documentable]:
            yield f"Values: `{' '.join(values)}`\n"


def top_level(names: list[Name]) -> Iterator[str]:
    kinds = {module: kind for kind, modules in KINDS.items() for module in modules.split()}
    groups: dict[str, list[Name]] = {kind: [] for kind in (*KINDS, OTHER_KINDS)}
    for each in names:
        home = aotgrad._HOMES.get(each.name, "primitives").rpartition(".")[2]
        groups[kinds.get(home, OTHER_KINDS)].append(each)
    in_place = " ".join(each.name for each in groups.pop("In place"))
    for kind, group in groups.items():
        yield from section(kind, group)
    yield f"### In place\n\nEach calls the method of that name on its first argument: `{in_place}`\n"


def tensor_members(members: list[Name], functions: set[str]) -> Iterator[str]:
    shared = [each.name for each in members if each.name in functions]
    in_place = [each.name for each in members if each.name not in functions and each.doc.endswith(", in place.")]
    yield from section("`aotgrad.Tensor`", [each for each in members if each.name not in (*shared, *in_place)])
    yield f"Functions that are also methods: `{' '.join(shared)}`\n"
    yield f"Further methods that write their result in place: `{' '.join(in_place)}`\n"


def parts() -> Iterator[str]:
    modules, classes = public_api.modules(), public_api.classes()
    functions = {each.name for each in modules["aotgrad"] if each.is_documentable and not isinstance(each.value, type)}
    yield INTRODUCTION
    yield "## `aotgrad`\n"
    yield from top_level(modules.pop("aotgrad"))
    yield "## Submodules\n"
    for module, names in modules.items():
        yield from section(f"`{module}`", names)
    yield "## Methods and attributes\n"
    yield from tensor_members(classes.pop("aotgrad.Tensor"), functions)
    for title, members in classes.items():
        yield from section(f"`{title}`", members)
    yield "## The command line\n"
    yield from table((spelling, as_markdown(meaning)) for spelling, meaning in public_api.options(parser()))


def text() -> str:
    return "\n".join(parts())


if __name__ == "__main__":
    PAGE.write_text(text())

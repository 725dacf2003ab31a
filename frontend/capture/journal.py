"""Notice, and undo, what a function does to the Python state that it can reach."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from aotgrad.frontend.capture import purity
from aotgrad.frontend.capture.namespaces import MISSING, Namespace
from aotgrad.ir.origin import Origin


class Suspect(NamedTuple):
    """A line that may change state."""

    origin: Origin | None
    callback: str | None


class Place:
    """An attribute, or the contents of a container. `write(new, present)` takes two of what `read` gives."""

    def __init__(
        self, label: str, read: Callable[[], list[Any]], write: Callable[[list[Any], list[Any]], None]
    ) -> None:
        self.label, self.read, self.write = label, read, write
        self.original = self.latest = read()
        self.changes_when_read = False


class Change(NamedTuple):
    label: str
    suspect: Suspect
    place: Place
    items: list[Any]
    """What the place came to hold."""


class Journal:
    def __init__(self) -> None:
        self._places: list[Place] = []
        self._undo: list[Callable[[], None]] = []
        self._suspects: dict[str, Suspect] = {}
        self._last_suspect = Suspect(None, None)
        self.saw_others = False
        """Whether another thread changed any of it."""

    def watch_attribute(self, namespace: Namespace, name: str, *, was_missing: bool = False) -> None:
        place = Place(namespace.prefix + name, lambda: [namespace.get(name)], lambda old, _: namespace.put(name, *old))
        if was_missing:
            place.original = place.latest = [MISSING]
        self._places.append(place)

    def watch_container(self, container: Any, label: str) -> None:
        self._places.append(Place(label, partial(_contents, container), partial(_restore, container)))
        self._places[-1].changes_when_read = isinstance(container, defaultdict)

    def suspect(self, line: Suspect, names: Iterable[str]) -> None:
        self._suspects.update(dict.fromkeys(names, line))
        if line.callback or not self._last_suspect.callback:
            self._last_suspect = line

    def present_state(self) -> Iterator[Any]:
        return (item for place in self._places for item in place.read())

    def changes(self) -> list[Change]:
        """How the state differs from what the function found."""
        changed = (place for place in self._places if not purity.same_items(place.read(), place.original))
        return [self._described(each) for each in changed]

    def _described(self, place: Place) -> Change:
        """A module keeps its attributes in dicts, so a changed key may be a name that a line assigned."""
        now, label = place.read(), place.label
        pairs = zip(now[::2], now[1::2], place.original[1::2], strict=False)
        key = next((key for key, new, old in pairs if new is not old and isinstance(key, str)), None)
        return Change(
            f"{label}[{key!r}]" if key else label,
            self._suspects.get(key or label.rpartition(".")[2], self._last_suspect),
            place,
            now,
        )

    def settle(self, *, by_function: bool) -> None:
        """Put down what changed since the last call to the function, or to other threads."""
        for place in self._places:
            if not purity.same_items(now := place.read(), place.latest):
                if by_function or place.changes_when_read:
                    self._undo.append(partial(place.write, place.latest, now))
                else:
                    self.saw_others = True
                place.latest = now

    def roll_back(self) -> None:
        has_changes = bool(self._undo)
        while self._undo:
            self._undo.pop()()
        for place in self._places if has_changes else ():  # the capture may go on, with a backward
            place.latest = place.read()


def _contents(container: Any) -> list[Any]:
    if isinstance(container, np.ndarray):
        return [container.tobytes()]
    base = _builtin_base(container)
    return (
        [x for pair in base.items(container) for x in pair]
        if isinstance(container, Mapping)
        else list(base.__iter__(container))
    )


def _builtin_base(container: Any) -> Any:
    """A subclass's own methods may do anything."""
    return next(base for base in type(container).__mro__ if not base.__flags__ & purity.HEAP_TYPE)


def _restore(container: Any, before: list[Any], after: list[Any]) -> None:
    """Where it can, this takes back only the difference, so that what other threads did since stays."""
    if isinstance(container, np.ndarray):
        container[...] = np.frombuffer(before[0], container.dtype).reshape(container.shape)
        return
    base = _builtin_base(container)
    if isinstance(container, dict):
        old, new = (dict(zip(each[::2], each[1::2], strict=True)) for each in (before, after))
        keeps_order = list(new)[: len(old)] == list(old)
        for key in list(new)[len(old) * keeps_order :]:
            base.pop(container, key, None)
        for key, value in old.items():
            if not keeps_order or value is not new[key]:
                base.__setitem__(container, key, value)
    elif isinstance(container, set):
        base.difference_update(container, set(after) - set(before))
        base.update(container, set(before) - set(after))
    elif purity.same_items(after[: len(before)], before):
        for _ in after[len(before) :]:
            base.__delitem__(container, len(before))
    elif len(before) == len(after):
        for position, (item, replacement) in enumerate(zip(before, after, strict=True)):
            if item is not replacement:
                base.__setitem__(container, position, item)
    else:
        base.clear(container)
        base.extend(container, before)

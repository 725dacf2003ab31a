"""Capture entries that share their tensors, and put together the interface of their library."""

from __future__ import annotations

import inspect
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from aotgrad.codegen.library.interface import BuildError, Interface, Slot
from aotgrad.frontend.aot import settings
from aotgrad.frontend.aot.exports import family_of
from aotgrad.frontend.aot.recorder import Findings
from aotgrad.frontend.aot.state import Labels, State, dotted
from aotgrad.frontend.aot.traces import Definition, Trace, traces_of
from aotgrad.frontend.capture.reach import A_KEY
from aotgrad.frontend.functions.creation import zeros_like
from aotgrad.frontend.modes import Modes, using
from aotgrad.frontend.rerun import stretch
from aotgrad.frontend.tensor import Tensor
from aotgrad.runtime.locks import CAPTURING, exclusively

_LONGEST_VALUE = 60


def interface_of(
    entries: Mapping[str, Definition], variables: Mapping[str, Any], progress: Callable[[str], object] = len
) -> Interface:
    """`variables` help to name the state. Python's own state is left as it was."""
    findings, state = Findings(), State()
    with exclusively(CAPTURING), stretch.suspended(), using(**Modes()._asdict()), ExitStack() as undo:

        def capture(name: str) -> list[Trace]:
            return traces_of(name, entries[name], findings, undo)

        while True:
            progress(f"capturing {', '.join(entries)}")
            traces = {name: capture(name) for name in entries}
            working = [each for listed in traces.values() for each in listed if not each.error]
            if not (lasting := [leaf for leaf in _leaves_with_lasting_grads(working) if leaf not in findings.grads]):
                break
            findings.grads.update({x: zeros_like(x.detach()) if x._grad is None else x._grad for x in lasting})
        settings.require_independent(traces, capture, findings)
        families = [family_of(name, entries[name], listed, state) for name, listed in traces.items()]
        reached = (pair for each in working for pair in each.recorder.reach.objects())
        known = {**variables_of(each.function for each in entries.values()), **variables}
        slots = state.finish(Labels(reached, known, entries), findings.grads)
        _require_frozen_arrays_unwritten(working, slots)
        notes = dict.fromkeys(note for each in working for note in _updates_from_zeros(each, findings, state))
        return Interface(families, slots, _frozen(working), list(notes))


def _updates_from_zeros(trace: Trace, findings: Findings, state: State) -> Iterator[str]:
    """An optimizer skips a parameter whose `.grad` is None. A call that does not itself set it cannot tell."""
    recorder = trace.recorder
    kept = (
        each for each in recorder.all_externals() if each.real in findings.grads and each.real in recorder.grads_read
    )
    blind = [each for each in kept if each.initial in trace.effects.writes and each.stand_in._accumulator is None]
    if blind:
        names = str(state.slot_of(blind[0].real).names[0]) + f" and {len(blind) - 1} more" * (len(blind) > 1)
        yield f"{recorder.name}: updates {names} even if no gradient has come, since zeros stand for a .grad of None"


def _require_frozen_arrays_unwritten(traces: Sequence[Trace], slots: Sequence[Slot]) -> None:
    """One entry would never see what another writes."""
    constants = {label: value for trace in traces for label, value in trace.recorder.reach.constants.items()}
    arrays = {label: value for label, value in constants.items() if isinstance(value, np.ndarray)}
    for slot, label in itertools.product((each for each in slots if each.is_written), arrays):
        if np.shares_memory(slot.values, arrays[label]):
            raise BuildError(
                f"the NumPy array {dotted(label)} is frozen, but shares memory with {slot.names[0]}, which an entry "
                "writes; use only the tensor"
            )


def _leaves_with_lasting_grads(traces: Sequence[Trace]) -> Iterator[Tensor]:
    """A `.grad` is state if some call may find it set, or if a call sets it and does not use it up in an update."""
    read = {leaf: None for trace in traces for leaf in trace.recorder.grads_read}
    yield from (leaf for leaf in read if leaf._grad is not None)
    for trace in traces:
        for each in trace.recorder.all_externals():
            if each.stand_in._grad is not None and (each.real in read or each.initial not in trace.effects.writes):
                yield each.real


def variables_of(functions: Iterable[Callable[..., Any]]) -> dict[str, Any]:
    variables: dict[str, Any] = {}
    for function in filter(inspect.isfunction, map(inspect.unwrap, functions)):
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        variables = {name: cell.cell_contents for name, cell in cells if cell != type(cell)()} | variables
        variables |= {name: value for name, value in function.__globals__.items() if name not in variables}
    return variables


def _frozen(traces: Sequence[Trace]) -> dict[str, str]:
    """The numbers, text and arrays that the entries could read, the user's own first. Not those that they set."""
    set_anew = {dotted(change.label) for trace in traces for change in trace.changes}
    frozen = {}
    for label, value in (pair for trace in traces for pair in trace.recorder.reach.constants.items()):
        name = dotted(label)
        if not (value is None or label.startswith(A_KEY) or name in set_anew or re.search(r"\._|\.defaults\.", name)):
            text = f"an array of {value.dtype}{list(value.shape)}" if isinstance(value, np.ndarray) else repr(value)
            frozen[name] = text if len(text) <= _LONGEST_VALUE else f"{text[: _LONGEST_VALUE - 3]}..."
    return dict(sorted(frozen.items(), key=lambda pair: "." in pair[0]))

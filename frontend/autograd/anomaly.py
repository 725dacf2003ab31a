"""Anomaly detection: trace a NaN or an error in backward to the forward line behind it."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from aotgrad.frontend.autograd.callbacks import call_back
from aotgrad.frontend.errors import quoted_line
from aotgrad.frontend.modes import process
from aotgrad.frontend.tensor import Tensor

if TYPE_CHECKING:
    from aotgrad.frontend.autograd.tape import Answers, Node


def watched(node: Node, backward: Callable[[], Answers]) -> Answers:
    try:
        results = backward()
    except Exception as error:
        error.add_note(f"This happened in {node._title()}, which comes from {_forward_line(node)}")
        raise
    if process.checks_nan:
        call_back("anomaly check", _require_no_nan, node, results)
    return results


def _require_no_nan(node: Node, results: Answers) -> None:
    for position, result in enumerate(results):
        if isinstance(result, Tensor) and not result.is_meta and result.detach().isnan().any():
            raise RuntimeError(
                f"Function '{node._title()}' returned nan values in its output {position}. "
                f"It comes from {_forward_line(node)}"
            )


def _forward_line(node: Node) -> str:
    if node._origin is None:
        return "a forward pass that ran without anomaly detection; switch it on there too, to see the line"
    return f"the forward line\n  {quoted_line(node._origin)}"


def is_anomaly_enabled() -> bool:
    """Whether `autograd.detect_anomaly` is on."""
    return process.detects_anomalies


class set_detect_anomaly:
    """Switch anomaly detection for all threads, at once or for a `with` block."""

    def __init__(self, mode: bool, check_nan: bool = True) -> None:
        self._before = process.detects_anomalies, process.checks_nan
        process.detects_anomalies, process.checks_nan = bool(mode), bool(check_nan)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        process.detects_anomalies, process.checks_nan = self._before


class detect_anomaly:
    """Within the block, a backward that makes a NaN raises, naming the forward line that led to it."""

    def __init__(self, check_nan: bool = True) -> None:
        self._check_nan = check_nan
        self._switches: list[set_detect_anomaly] = []

    def __enter__(self) -> None:
        self._switches.append(set_detect_anomaly(True, self._check_nan))

    def __exit__(self, *exception: object) -> None:
        self._switches.pop().__exit__()

"""Time each workload's loss and gradients in aotgrad and its peers, and check every result against eager PyTorch.

The exit status is 1 if an implementation fails or gives a wrong result.
"""

import argparse
import json
import sys
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from importlib.util import find_spec
from pathlib import Path
from statistics import geometric_mean, median
from tempfile import TemporaryDirectory

from machine import describe_machine
from runners import PEERS, REFERENCE, RUNNERS, SUBJECT
from worker import SETTLE_SECONDS, Round, fresh_process, time_round
from workloads import WORKLOADS, relative_error

COLUMN = 18


@dataclass
class Measurement:
    seconds: list[float] = field(default_factory=list)  # the first call, then one step in each round
    worst_error: float = 0.0
    failure: str | None = None

    def add(self, timed: Round, reference: Round, tolerance: float) -> None:
        error = relative_error(timed.results, reference.results)
        if error <= tolerance:
            self.seconds.append(timed.seconds)
            self.worst_error = max(self.worst_error, error)
        else:
            self.failure = f"wrong result: relative error {error:.2g}, tolerance {tolerance:.2g}"

    @property
    def step_seconds(self) -> float:
        return median(self.seconds[1:])

    def __str__(self) -> str:
        return "FAILED" if self.failure else f"{self.step_seconds * 1e6:,.1f} ({self.seconds[0]:.2f})"


def measure(workload: str, implementations: Sequence[str], rounds: int, is_warm: bool) -> dict[str, Measurement]:
    """The implementations take turns, so that a slow spell of the machine falls on all of them."""
    measurements = {name: Measurement() for name in implementations}
    with ExitStack() as stack:
        caches = {name: stack.enter_context(TemporaryDirectory()) for name in implementations}
        for name in (name for name in implementations if is_warm and name not in PEERS):
            with fresh_process(caches[name]) as earlier:
                earlier.submit(time_round, workload, name, 0).result()
        processes = {name: stack.enter_context(fresh_process(caches[name])) for name in implementations}
        for number in range(rounds + 1):
            timed = {}
            for name in (name for name, each in measurements.items() if not each.failure):
                time.sleep(SETTLE_SECONDS)
                try:
                    timed[name] = processes[name].submit(time_round, workload, name, number).result()
                except Exception as error:
                    measurements[name].failure = f"{type(error).__name__}: {error}"
            if REFERENCE not in timed:
                sys.exit(f"error: eager PyTorch cannot run {workload}: {measurements[REFERENCE].failure}")
            for name, each in timed.items():
                measurements[name].add(each, timed[REFERENCE], WORKLOADS[workload].tolerance)
    return measurements


def speedup(measurements: Mapping[str, Measurement], peers: Collection[str]) -> float | None:
    """The fastest of these peers' times over aotgrad's. A failure on either side leaves no fair ratio."""
    theirs, ours = [each for name, each in measurements.items() if name in peers], measurements.get(SUBJECT)
    if ours is None or any(each.failure for each in (*theirs, ours)):
        return None
    return min(each.step_seconds for each in theirs) / ours.step_seconds


def print_row(label: str, cells: Sequence[object], ratios: Sequence[float | str | None]) -> None:
    spelled = [f"{each:.2f}" if isinstance(each, float) else each or "-" for each in ratios]
    print(f"{label:18}", *(f"{each!s:>{COLUMN}}" for each in cells), *(f"{each:>9}" for each in spelled), flush=True)


def print_group_means(table: Mapping[str, Mapping[str, Measurement]], columns: int) -> None:
    for group in dict.fromkeys(WORKLOADS[name].group for name in table):
        rows = [row for name, row in table.items() if WORKLOADS[name].group == group]
        ratios = [[speedup(row, peers) for row in rows] for peers in ([REFERENCE], PEERS)]
        means = [None if None in each else geometric_mean(filter(None, each)) for each in ratios]
        print_row(f"geomean {group}", [""] * columns, means)


def parse_arguments() -> argparse.Namespace:
    def names_among(known: Collection[str], text: str) -> list[str]:
        for name in set(text.split(",")) - set(known):
            raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(known)}")
        return text.split(",")

    selectors = [*dict.fromkeys(each.group for each in WORKLOADS.values()), *WORKLOADS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only",
        type=lambda text: names_among(selectors, text),
        default=list(WORKLOADS),
        metavar="NAME,...",
        help=f"groups or workloads, among {', '.join(selectors)} (default: all)",
    )
    parser.add_argument(
        "--impls",
        type=lambda text: names_among(RUNNERS, text),
        default=[name for name in RUNNERS if name != "aotgrad-eager"],
        metavar="NAME,...",
        help=f"among {', '.join(RUNNERS)} (default: all but aotgrad-eager; {REFERENCE} always runs)",
    )
    parser.add_argument("--rounds", type=int, default=7, help="timed rounds for each workload (default: 7)")
    parser.add_argument("--warm", action="store_true", help="fill aotgrad's cache before its first call")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the time of every round here")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if not find_spec("torch"):
        parser.error("PyTorch is the reference; install it with: pip install '.[peers]'")
    return options


def main() -> int:
    options = parse_arguments()
    implementations = list(dict.fromkeys([REFERENCE, *options.impls]))
    print(describe_machine())
    print("Microseconds for one step (seconds for the first call). A ratio above 1 means that aotgrad is faster.\n")
    print_row("workload", implementations, ["vs torch", "vs best"])
    table = {}
    for name, workload in WORKLOADS.items():
        if name in options.only or workload.group in options.only:
            row = table[name] = measure(name, implementations, options.rounds, options.warm)
            print_row(name, list(row.values()), [speedup(row, [REFERENCE]), speedup(row, PEERS)])
    print_group_means(table, len(implementations))

    failures = [
        f"{name}, {key}: {each.failure}" for name, row in table.items() for key, each in row.items() if each.failure
    ]
    for failure in failures:
        print(failure, file=sys.stderr)
    if options.json:
        options.json.write_text(json.dumps({"machine": describe_machine(), "workloads": table}, default=asdict))
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())

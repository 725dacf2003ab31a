"""Run a long sweep of random programs, or shrink one that fails. See docs/fuzzing.md."""

import argparse
import gc
import os
import sys
from collections import Counter
from pathlib import Path

TESTS = Path(__file__).resolve().parent.parent / "tests"
sys.path[:0] = [str(TESTS.parent), str(TESTS), str(TESTS / "compiler"), str(TESTS / "fuzzing")]
os.environ["OPENBLAS_NUM_THREADS"] = "1"

from isolation import outcomes  # noqa: E402
from shrinking import reproducer, shrunk  # noqa: E402
from trials import ROUTES, Trial  # noqa: E402

SEEDS_PER_CHILD = 500


def warm_up() -> None:
    """Imports and the runtimes that every child would otherwise make for itself."""
    for route in ("fixed", "library"):
        Trial.drawn(1, route).run()
    gc.freeze()


def sweep(seeds: list[int], route: str | None) -> int:
    def run(seed):
        return Trial.drawn(seed, route).run()

    total, failed = Counter(), []
    for first in range(0, len(seeds), SEEDS_PER_CHILD):
        some = seeds[first : first + SEEDS_PER_CHILD]
        for seed, outcome in zip(some, outcomes(run, some), strict=True):
            total += outcome.tally
            if outcome.failure:
                failed.append(seed)
                print(f"seed {seed} failed. {outcome.failure}", flush=True)
        print(f"{first + len(some)} run, to seed {some[-1]}; {len(failed)} failed; {dict(total)}", flush=True)
    return bool(failed)


def shrink(seed: int, route: str | None) -> None:
    def outcome_of(trial):
        (outcome,) = outcomes(Trial.run, [trial])
        return outcome

    trial = Trial.drawn(seed, route)
    if kind := outcome_of(trial).kind:
        trial = shrunk(trial, lambda smaller: outcome_of(smaller).kind == kind)
        print(f"{reproducer(trial)}\n{outcome_of(trial).failure}", flush=True)
    else:
        print(f"seed {seed} passes")


def seeds_in(text: str) -> range:
    first, _, end = text.partition(":")
    return range(int(first), int(end or int(first) + 1))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", nargs="+", type=seeds_in, help="a seed, or FIRST:END")
    parser.add_argument("--route", choices=ROUTES, help="run all this way, and not as each seed draws")
    parser.add_argument("--shrink", action="store_true", help="print a small reproducer for each seed that fails")
    options = parser.parse_args()
    seeds = [seed for each in options.seeds for seed in each]
    warm_up()
    if not options.shrink:
        return sweep(seeds, options.route)
    for seed in seeds:
        shrink(seed, options.route)
    return 0


if __name__ == "__main__":
    sys.exit(main())

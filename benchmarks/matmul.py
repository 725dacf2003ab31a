"""Time compiled matrix products against NumPy's BLAS, both net of what a call costs.

    python benchmarks/matmul.py [--dtype float32] [--transpose b] [MxKxN ...]

Give both the same number of threads, with AOTGRAD_NUM_THREADS and OPENBLAS_NUM_THREADS.
"""

import argparse
import math
import os
import time
from collections.abc import Callable
from functools import partial

from machine import describe_machine, has_avx512

if has_avx512():  # OpenBLAS gets its widest kernels, as aotgrad does, whatever it would have chosen
    os.environ["OPENBLAS_CORETYPE"] = "SkylakeX"

import numpy as np
from numpy.typing import NDArray

import aotgrad

SHAPES = [
    *(f"{side}x{side}x{side}" for side in (16, 64, 127, 256, 509, 1024, 2048)),
    *("1x4096x4096", "8x768x3072", "4096x64x64", "64x4096x64", "1000x1000x10"),
]
ROUNDS = 15
# Products up to this size take less time than a call varies by. They are timed in a batch that fits the L2 cache.
BATCHED_SIDE, BATCH_BYTES = 64, 1 << 18
# Long enough for the threads of one library to stop spinning before the other is timed.
PAUSE_SECONDS = 0.15

Call = Callable[[], object]


def contenders(batch: tuple[int, ...], m: int, k: int, n: int, dtype: str, transposed: str) -> list[Call]:
    """NumPy, a program for these sizes, and one for any m."""
    rng = np.random.default_rng(0)

    def operand(name: str, rows: int, columns: int) -> NDArray[np.floating]:
        if name in transposed:
            return rng.standard_normal((*batch, columns, rows)).astype(dtype).swapaxes(-1, -2)
        return rng.standard_normal((*batch, rows, columns)).astype(dtype)

    a, b = operand("a", m, k), operand("b", k, n)
    operands = aotgrad.from_numpy(a), aotgrad.from_numpy(b)
    fixed, varying = (aotgrad.compile(aotgrad.matmul, fullgraph=True, dynamic=each) for each in (False, None))
    for rows in (m + 1, m + 2):  # a size that has changed becomes symbolic
        varying(aotgrad.from_numpy(operand("a", rows, k)), operands[1])
    for program in (fixed, varying):
        np.testing.assert_allclose(program(*operands).numpy(), a @ b, atol=10 * k * np.finfo(dtype).eps)
    return [partial(np.matmul, a, b), partial(fixed, *operands), partial(varying, *operands)]


def best_seconds(call: Call, budget: float) -> float:
    clock = time.thread_time if aotgrad.get_num_threads() == 1 else time.perf_counter  # which other programs disturb
    best, repeats, end = float("inf"), 1, clock() + budget
    while (start := clock()) < end:
        for _ in range(repeats):
            call()
        best = min(best, (clock() - start) / repeats)
        repeats = max(1, int(3e-4 / best))
    return best


def net_seconds(calls: list[Call], empty_calls: list[Call], budget: float) -> NDArray[np.floating]:
    """For each round and contender. They take turns, so that a busy spell does not fall on one alone."""
    rounds = np.empty((ROUNDS, len(calls)))
    for times in rounds:
        for position, (call, empty) in enumerate(zip(calls, empty_calls, strict=True)):
            times[position] = best_seconds(call, budget / ROUNDS) - best_seconds(empty, budget / ROUNDS / 4)
            time.sleep(PAUSE_SECONDS if position == 0 and aotgrad.get_num_threads() > 1 else 0)
    return rounds


def one_product(m: int, k: int, n: int, dtype: str, transposed: str, budget: float) -> NDArray[np.floating]:
    """Its `net_seconds`. OpenBLAS gives a batch of small products one thread, so aotgrad gets no more."""
    threads = aotgrad.get_num_threads()
    batch: tuple[int, ...] = ()
    if max(m, k, n) <= BATCHED_SIDE:
        batch = (BATCH_BYTES // ((m * k + k * n + m * n) * np.dtype(dtype).itemsize),)
        aotgrad.set_num_threads(1)
    calls = contenders(batch, m, k, n, dtype, transposed)
    seconds = net_seconds(calls, contenders((1,) * len(batch), 2, 2, 2, dtype, ""), budget)
    aotgrad.set_num_threads(threads)
    return seconds / math.prod(batch)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("shapes", nargs="*", default=SHAPES, metavar="MxKxN")
    parser.add_argument("--dtype", choices=["float32", "float64"])
    parser.add_argument("--transpose", choices=["a", "b", "ab"], default="", help="operands to store by columns")
    parser.add_argument("--seconds", type=float, default=0.3, help="for each figure")
    options = parser.parse_args()

    print(f"{describe_machine()}; {aotgrad.get_num_threads()} threads\n")
    print("| dtype | M x K x N | NumPy, us | aotgrad, us | GFLOP/s | speed against NumPy | time with symbolic M |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for dtype in [options.dtype] if options.dtype else ["float32", "float64"]:
        for shape in options.shapes:
            m, k, n = map(int, shape.split("x"))
            theirs, ours, symbolic = one_product(m, k, n, dtype, options.transpose, options.seconds).T
            their_time, our_time = np.median(theirs), np.median(ours)
            figures = f"{their_time * 1e6:,.2f} | {our_time * 1e6:,.2f} | {2e-9 * m * k * n / our_time:.0f}"
            ratios = f"{np.median(theirs / ours):.0%} | {np.median(symbolic / ours):.0%}"
            print(f"| {dtype} | {shape} | {figures} | {ratios} |", flush=True)


if __name__ == "__main__":
    main()

"""The most arithmetic that this machine can do, and how much a workload asks for."""

import ctypes
import time
from concurrent.futures import ThreadPoolExecutor

import llvmlite.ir as ll
from runners import REFERENCE, RUNNERS
from workloads import WORKLOADS

import aotgrad
from aotgrad.codegen import loader
from aotgrad.codegen.function import Function
from aotgrad.codegen.target import Optimized, host
from aotgrad.codegen.values import F32

CHAINS = 12  # enough to hide the latency of a multiply-add, and few enough for any target's registers
STEPS, TRIES = 10_000_000, 10


def peak_flops() -> float:
    """Per second in float32, on all threads: a loop of nothing but vector multiply-adds."""
    module, lanes, threads = ll.Module("peak"), host().lanes(aotgrad.float32), aotgrad.get_num_threads()
    f = Function(module, "spin", F32, "exported", factor=F32)
    factor = f.parameters[0].splat(lanes)
    chains = [f.variable(factor + number, "chain") for number in range(CHAINS)]
    with f.loop(0, STEPS):
        for each in chains:
            each.set(each.get().times_plus(factor, factor))
    total = sum((each.get() for each in chains), factor)
    f.return_(sum((total.lane(lane) for lane in range(lanes)), f.parameters[0]))
    library = loader.load_object(Optimized(module, host()).object_code(), ["spin"], {})
    spin, seconds = ctypes.CFUNCTYPE(ctypes.c_float, ctypes.c_float)(library["spin"]), []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(TRIES):
            start = time.perf_counter()
            list(pool.map(spin, [0.5] * threads))
            seconds.append(time.perf_counter() - start)
    return 2 * lanes * CHAINS * STEPS * threads / min(seconds)


def product_flops(workload: str) -> int:
    """Of one step's matrix products and convolutions, as PyTorch counts them."""
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.utils.flop_counter import FlopCounterMode

    runner = RUNNERS[REFERENCE](WORKLOADS[workload])
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        runner.step(*runner.arguments(runner.problem))
    return counter.get_total_flops()

"""The time of a data-parallel training step, for one batch that the ranks share.

Compare `python benchmarks/scaling.py` with `mpiexec -n 2 python benchmarks/scaling.py`.
"""

import itertools
import statistics
import time
from collections.abc import Callable
from contextlib import nullcontext

import aotgrad as torch
import aotgrad.distributed as dist
import aotgrad.nn.functional as F
from aotgrad import Tensor, nn

# The widths of an MLP's layers, and the rows of the batch.
WORKLOADS = [((64, 64, 10), 128), ((784, 256, 10), 256), ((784, 1024, 1024, 10), 256), ((784, 1024, 1024, 10), 2048)]
ROUNDS, SECONDS_PER_ROUND = 7, 0.1


def training_step(widths: tuple[int, ...], rows: int, exchanges: bool) -> Callable[[], Tensor]:
    layers = [each for pair in itertools.pairwise(widths) for each in (nn.Linear(*pair), nn.ReLU())]
    model = nn.parallel.DistributedDataParallel(nn.Sequential(*layers[:-1]))
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-5)
    x, y = torch.randn(rows, widths[0]), torch.randint(widths[-1], (rows,))

    @torch.compile(fullgraph=True)
    def step() -> Tensor:
        optimizer.zero_grad()
        with nullcontext() if exchanges else model.no_sync():
            (loss := F.cross_entropy(model(x), y)).backward()
        optimizer.step()
        return loss.detach()

    return step


def seconds_per_call(step: Callable[[], Tensor]) -> float:
    """The median of some rounds, on the slowest rank."""

    def timed(calls: int) -> float:
        dist.barrier()
        start = time.perf_counter()
        for _ in range(calls):
            step()
        dist.all_reduce(seconds := torch.tensor(time.perf_counter() - start), dist.ReduceOp.MAX)
        return float(seconds) / calls

    timed(3)
    calls = 1 + int(SECONDS_PER_ROUND / timed(3))
    return statistics.median(timed(calls) for _ in range(ROUNDS))


def main() -> None:
    dist.init_process_group()
    ranks = dist.get_world_size()
    for widths, rows in WORKLOADS:
        whole, local = (seconds_per_call(training_step(widths, rows // ranks, each)) for each in (True, False))
        if dist.get_rank() == 0:
            setting = f"{'-'.join(map(str, widths))}, {rows} rows, {ranks} x {torch.get_num_threads()} threads"
            print(f"{setting}: {whole * 1e3:.3f} ms, and {local * 1e3:.3f} ms without the exchange", flush=True)


if __name__ == "__main__":
    main()

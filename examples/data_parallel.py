"""Train a classifier on several processes. Forward, backward, the gradient exchange and Adam are one compiled step.

Start it with `mpiexec -n 2 python data_parallel.py`, or without mpiexec. The losses are the same for any number
of ranks that divides the batch.
"""

import argparse
from pathlib import Path

from image_data import CLASSES, load_digits

import aotgrad as torch
import aotgrad.distributed as dist
import aotgrad.nn.functional as F
from aotgrad import Tensor, nn
from aotgrad.nn.parallel import DistributedDataParallel
from aotgrad.utils.data import DataLoader, DistributedSampler, TensorDataset

BATCH_SIZE = 96
"""Over all ranks."""


def train(epochs: int, checkpoint: Path | None) -> None:
    digits, _ = load_digits()
    data = TensorDataset(torch.from_numpy(digits.images), torch.from_numpy(digits.labels))
    sampler = DistributedSampler(data, drop_last=True)
    loader = DataLoader(data, BATCH_SIZE // dist.get_world_size(), sampler=sampler, drop_last=True)
    torch.manual_seed(0)
    model = DistributedDataParallel(nn.Sequential(nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, CLASSES)))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

    first_epoch = 0
    if checkpoint and checkpoint.exists():
        saved = torch.load(checkpoint)
        model.module.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        first_epoch = saved["epoch"] + 1
    dist.barrier()  # every rank has read the file before the first one replaces it

    @torch.compile(fullgraph=True)
    def step(x: Tensor, y: Tensor) -> Tensor:
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        return loss.detach()

    for epoch in range(first_epoch, epochs):
        sampler.set_epoch(epoch)
        loss = torch.stack([step(x, y) for x, y in loader]).mean()
        dist.all_reduce(loss, dist.ReduceOp.AVG)
        if dist.get_rank() == 0:
            print(f"epoch {epoch + 1}  loss {loss:.6f}", flush=True)
            if checkpoint:
                state = {"model": model.module.state_dict(), "optimizer": optimizer.state_dict(), "epoch": epoch}
                torch.save(state, checkpoint)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=10, help="passes over the data (default: 10)")
    parser.add_argument("--checkpoint", type=Path, help="save to this file after each epoch, and resume from it")
    options = parser.parse_args()
    dist.init_process_group()
    train(options.epochs, options.checkpoint)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()

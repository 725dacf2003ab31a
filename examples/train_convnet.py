"""Train a convolutional network with batch norm. Forward, backward, the running statistics and Adam are one step.

With no arguments it learns the 1,797 handwritten digits that ship beside this file.
"""

import argparse
import math
import sys
import time
from pathlib import Path
from statistics import fmean

from image_data import CLASSES, DataError, Split, load_digits, load_idx_folder

import aotgrad
import aotgrad.nn.functional as F
from aotgrad import Tensor, nn

BATCH_SIZE = 64
LEARNING_RATE = 2e-3


def block(inputs: int, outputs: int) -> nn.Module:
    """Halves the height and the width."""
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel_size=3, padding=1, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(),
        nn.MaxPool2d(2),
    )


class ConvNet(nn.Module):
    def __init__(self, side: int) -> None:
        super().__init__()
        self.features = nn.Sequential(block(1, 16), block(16, 32))
        self.classifier = nn.Sequential(nn.Linear(32 * (side // 4) ** 2, 128), nn.ReLU(), nn.Linear(128, CLASSES))

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.classifier(self.features(images).flatten(1))
        return logits


def as_tensors(split: Split) -> tuple[Tensor, Tensor]:
    count, pixels = split.images.shape
    side = math.isqrt(pixels)
    if side * side != pixels or side < 4:
        raise DataError(f"expected square images of at least 4 x 4, but these have {pixels} pixels")
    return aotgrad.from_numpy(split.images).reshape(count, 1, side, side), aotgrad.from_numpy(split.labels)


def train(model: nn.Module, images: Tensor, labels: Tensor, epochs: int) -> None:
    batch_size = min(BATCH_SIZE, len(labels))
    steps = len(labels) // batch_size
    optimizer = aotgrad.optim.Adam(model.parameters(), lr=LEARNING_RATE)
    schedule = aotgrad.optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=epochs * steps)

    @aotgrad.compile(fullgraph=True)
    def step(x: Tensor, y: Tensor) -> Tensor:
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        return loss.detach()

    model.train()
    start = time.perf_counter()
    for epoch in range(1, epochs + 1):
        losses = []
        for batch in aotgrad.randperm(len(labels)).split(batch_size)[:steps]:
            losses.append(step(images[batch], labels[batch]).item())
            schedule.step()
        print(f"epoch {epoch}/{epochs}  loss {fmean(losses):.4f}  {time.perf_counter() - start:.1f} s", flush=True)


def accuracy(model: nn.Module, images: Tensor, labels: Tensor) -> float:
    model.eval()
    predict = aotgrad.compile(model)
    with aotgrad.no_grad():
        guesses = aotgrad.cat([predict(batch).argmax(dim=1) for batch in images.split(500)])
    return float((guesses == labels).float().mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="train on these IDX files instead, such as Fashion-MNIST")
    parser.add_argument("--epochs", type=int, help="passes over the data (default: 10, or 2 for a folder)")
    options = parser.parse_args()
    if options.epochs is not None and options.epochs < 1:
        parser.error("--epochs must be at least 1")
    try:
        training, test = map(as_tensors, load_idx_folder(options.folder) if options.folder else load_digits())
    except DataError as error:
        sys.exit(f"error: {error}")
    aotgrad.manual_seed(0)
    model = ConvNet(side=training[0].shape[-1])
    usual_epochs = 2 if options.folder else 10
    train(model, *training, epochs=usual_epochs if options.epochs is None else options.epochs)
    print(f"test accuracy {accuracy(model, *test):.2%} on {len(test[1]):,} held-out images")


if __name__ == "__main__":
    main()

"""Train an image classifier. Forward, backward and Adam together are one compiled step.

With no arguments it learns the 1,797 handwritten digits that ship beside this file.
"""

import argparse
import sys
import time
from pathlib import Path
from statistics import fmean

from image_data import CLASSES, DataError, Split, load_digits, load_idx_folder

import aotgrad
import aotgrad.nn.functional as F
from aotgrad import Tensor, nn

HIDDEN_UNITS = 256
BATCH_SIZE = 128
LEARNING_RATE = 2e-3
DIGITS_EPOCHS, IDX_EPOCHS = 20, 2
STEPS_PER_REPORT = 100


def train(training: Split, test: Split, epochs: int) -> float:
    """Print the progress, and return the final accuracy on `test`."""
    images, labels = aotgrad.from_numpy(training.images), aotgrad.from_numpy(training.labels)
    model = nn.Sequential(nn.Linear(images.shape[1], HIDDEN_UNITS), nn.ReLU(), nn.Linear(HIDDEN_UNITS, CLASSES))
    optimizer = aotgrad.optim.Adam(model.parameters(), lr=LEARNING_RATE)

    @aotgrad.compile
    def step(x: Tensor, y: Tensor) -> Tensor:
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        return loss.detach()

    # A second batch size would cost another compilation, so every batch is a full one.
    batch_size = min(BATCH_SIZE, len(labels))
    steps = len(labels) // batch_size
    start = time.perf_counter()
    for epoch in range(epochs):
        batches = aotgrad.randperm(len(labels))[: steps * batch_size].reshape(steps, batch_size)
        losses: list[float] = []
        for batch in batches:
            # The learning rate is an input of the compiled step, so changing it compiles nothing.
            optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 - (epoch + len(losses) / steps) / epochs)
            losses.append(step(images[batch], labels[batch]).item())
            if len(losses) % STEPS_PER_REPORT == 0:
                print(f"  step {len(losses)}/{steps}  loss {fmean(losses[-STEPS_PER_REPORT:]):.4f}", flush=True)
        score, seconds = accuracy(model, test), time.perf_counter() - start
        print(
            f"epoch {epoch + 1}/{epochs}  loss {fmean(losses):.4f}  accuracy {score:.2%}  {seconds:.1f} s", flush=True
        )
    return score


def accuracy(model: nn.Module, split: Split) -> float:
    with aotgrad.no_grad():
        guesses = model(aotgrad.from_numpy(split.images)).argmax(dim=1)
    return float((guesses.numpy() == split.labels).mean())


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folder",
        nargs="?",
        type=Path,
        help="train on these IDX files instead, such as MNIST or Fashion-MNIST: train-images-idx3-ubyte, "
        "train-labels-idx1-ubyte, t10k-images-idx3-ubyte and t10k-labels-idx1-ubyte, "
        "with - or . before idx, gzipped or not",
    )
    parser.add_argument(
        "--epochs", type=int, help=f"passes over the data (default: {DIGITS_EPOCHS}, or {IDX_EPOCHS} for a folder)"
    )
    parser.add_argument("--seed", type=int, default=0, help="for the first weights and the batches (default: 0)")
    options = parser.parse_args()
    if options.epochs is None:
        options.epochs = IDX_EPOCHS if options.folder else DIGITS_EPOCHS
    if options.epochs < 1:
        parser.error("--epochs must be at least 1")
    return options


def main() -> None:
    options = parse_arguments()
    try:
        training, test = load_idx_folder(options.folder) if options.folder else load_digits()
    except DataError as error:
        sys.exit(f"error: {error}")
    count, pixels = training.images.shape
    print(f"training a {pixels}-{HIDDEN_UNITS}-{CLASSES} network on {count:,} images", flush=True)
    aotgrad.manual_seed(options.seed)
    score = train(training, test, options.epochs)
    print(f"test accuracy {score:.2%} on {len(test.labels):,} held-out images")


if __name__ == "__main__":
    main()

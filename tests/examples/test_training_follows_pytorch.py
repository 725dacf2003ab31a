"""A compiled 784-256-10 Adam step beside eager PyTorch's, from the same weights and batches."""

import numpy as np
import pytest
from training import BATCH_SIZE, Trainer
from workloads import Inputs

pytest.importorskip("torch")


# In float32, rounding sooner or later flips a ReLU and the runs drift apart, so the long run is in float64.
@pytest.mark.parametrize(("dtype", "steps", "tolerance"), [(np.float32, 20, 1e-4), (np.float64, 100, 1e-10)])
def test_losses_follow_pytorch(dtype, steps, tolerance):
    draw = Inputs(dtype)
    weights = draw.layers(784, 256, 10)
    labels = draw.labels(steps * BATCH_SIZE, 10).reshape(steps, BATCH_SIZE)
    images = draw.normal(10, 784, scale=0.2)[labels] + draw.normal(steps, BATCH_SIZE, 784)

    ours, theirs = (Trainer(name, weights).train(images, labels).losses for name in ("aotgrad", "torch"))

    assert theirs[-1] < theirs[0] / 2
    np.testing.assert_allclose(ours, theirs, rtol=tolerance)

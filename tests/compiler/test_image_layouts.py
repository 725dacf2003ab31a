"""Convolutions keep channels last, and so does joining after them."""

import pytest
from compiler_helpers import assert_compiles_exactly, whole

import aotgrad
import aotgrad.nn.functional as F
from aotgrad.autograd import grad
from aotgrad.ir.loops import plan_kernels
from aotgrad.ir.text.parser import parse_graphs


def with_gradients(function):
    def run(*tensors):
        leaves = [each.detach().requires_grad_() for each in tensors]
        result = function(*leaves)
        weights = (aotgrad.arange(result.numel()) % 3 - 1).reshape(result.shape)
        return result.detach(), *grad((result * weights).sum(), leaves)

    return run


# Each is spelled in another way, with other copies.
CONVOLUTIONS = {
    "weights moved in tiles": (lambda x, w: F.conv2d(x, w, padding=1), (1, 33, 3, 4), (32, 33, 2, 3)),
    "one tap": (lambda x, w: F.conv2d(x, w), (2, 9, 3, 5), (7, 9, 1, 1)),
    "gradient by phases": (lambda x, w: F.conv2d(x, w, stride=2, padding=1), (2, 5, 7, 6), (6, 5, 4, 2)),
    "gradient by overlaps": (lambda x, w: F.conv2d(x, w, stride=2, padding=1), (2, 5, 7, 6), (6, 5, 3, 3)),
    "depthwise": (lambda x, w: F.conv2d(x, w, padding=1, groups=9), (2, 9, 4, 5), (9, 1, 3, 3)),
}


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_each_spelling_gives_eagers_numbers(name):
    function, *shapes = CONVOLUTIONS[name]
    assert_compiles_exactly(with_gradients(function), *(whole(*each) for each in shapes))


def dumped(function, stage):
    arrays = whole(2, 8, 6, 7), whole(16, 8, 3, 3)
    assert_compiles_exactly(function, *arrays)
    return aotgrad.compile(function).dump(*map(aotgrad.from_numpy, arrays), stage=stage)


def test_a_padded_image_is_read_in_runs_of_taps_and_channels():
    assert "k=[3, 24]" in dumped(lambda x, w: F.conv2d(x, w, padding=1), "kernels")


def test_joined_images_keep_their_channels_last():
    text = dumped(lambda x, w: aotgrad.cat([y := F.conv2d(x, w), y * 2], 2).amax((2, 3)), "optimized")
    buffers = {each for kernel in plan_kernels(*parse_graphs(text)).kernels for each in kernel.buffers}
    assert [each.strides[1] for each in buffers if each.type.shape == (2, 16, 8, 5)] == [1]

"""`gradcheck` must not pass without having checked, nor blame a derivative that is right."""

import pytest

import aotgrad
from aotgrad.autograd import gradcheck


def leaf(count=3):
    return aotgrad.ones(count, dtype=aotgrad.float64, requires_grad=True)


@pytest.mark.parametrize("function", [lambda x: {"a": x * x.detach()}, lambda x: x.sum().item()])
def test_a_result_without_tensors_is_refused(function):
    with pytest.raises(TypeError, match="must return a tensor"):
        gradcheck(function, leaf())


def test_an_expanded_input_is_refused():
    with pytest.raises(RuntimeError, match="expanded"):
        gradcheck(aotgrad.sin, leaf(1).expand(3))


def test_pytorchs_options_are_told_from_mistakes():
    assert gradcheck(aotgrad.sin, leaf(), check_undefined_grad=True, fast_mode=True, check_batched_grad=False)
    with pytest.raises(NotImplementedError, match="check_batched_grad"):
        gradcheck(aotgrad.sin, leaf(), check_batched_grad=True)
    with pytest.raises(TypeError, match="raise_exceptions"):
        gradcheck(aotgrad.sin, leaf(), raise_exceptions=False)

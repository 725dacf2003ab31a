"""An exception from a hook comes out as in eager mode, and leaves nothing behind that spoils the next step."""

import contextlib
import types

import pytest
from probes import plain

import aotgrad
from aotgrad.autograd.graph import saved_tensors_hooks
from aotgrad.frontend.modes import Modes, SavingState, current

KINDS = ["tensor", "leaf", "accumulated", "node", "function", "module forward", "module backward", "pack", "unpack"]


def history(kind, way, error):
    """What each of a few steps raises, and the gradients that it leaves. The first and third fail."""
    switch = types.SimpleNamespace(fails=False)

    def maybe_fail(result=None):
        if switch.fails:
            raise error("from the hook")
        return result

    def hook(*_):
        maybe_fail()

    class Passing(aotgrad.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone())
        backward = staticmethod(lambda ctx, grad: maybe_fail(grad))

    early, late = (aotgrad.tensor([1.0, 2.0], requires_grad=True) for _ in range(2))
    module = aotgrad.nn.ReLU()
    registrations = {
        "leaf": early.register_hook,
        "accumulated": early.register_post_accumulate_grad_hook,
        "module forward": module.register_forward_hook,
        "module backward": module.register_full_backward_hook,
    }
    registrations.get(kind, id)(hook)
    saving = {"pack": (maybe_fail, lambda x: x), "unpack": (lambda x: x, maybe_fail)}.get(kind)

    def forward():
        with saved_tensors_hooks(*saving) if saving else contextlib.nullcontext():
            middle = early * early
        if kind == "tensor":
            middle.register_hook(hook)
        if kind == "node":
            middle.grad_fn.register_hook(hook)
        return (module(Passing.apply(middle) if kind == "function" else middle) * late).sum()

    def whole():
        forward().backward()

    compiled = aotgrad.compile(forward)
    step = {"eager": whole, "inside": aotgrad.compile(whole), "outside": lambda: compiled().backward()}[way]
    seen = []
    for switch.fails in (True, False, True, False):
        early.grad = late.grad = None
        with pytest.raises(error, match="from the hook") if switch.fails else contextlib.nullcontext():
            step()
        assert (current.modes, current.saving) == (Modes(), SavingState())
        assert current.recorder is current.stretch is None
        seen.append(plain([early.grad, late.grad]))
    return seen


@pytest.mark.parametrize("way", ["inside", "outside"])
@pytest.mark.parametrize("kind", KINDS)
def test_gradients_are_eagers_after_a_failure_and_at_the_next_step(kind, way):
    found, expected = history(kind, way, ValueError), history(kind, "eager", ValueError)
    if way == "outside" and kind not in ("leaf", "accumulated"):  # the call is one node, which gave nothing out
        expected[::2] = [[None, None]] * 2
    assert found == expected and found[-1] == [[2, 8], [1, 4]]


@pytest.mark.parametrize("way", ["inside", "outside"])
def test_a_hook_can_end_the_program(way):
    assert history("tensor", way, SystemExit)[1::2] == [[[2, 8], [1, 4]]] * 2

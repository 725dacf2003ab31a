"""torch.compile(backend="aotgrad")."""

import os
import subprocess
import sys
from importlib import metadata

import pytest
import torch
from pytorch_comparison import assert_close, compiled
from torch.utils.checkpoint import checkpoint

from aotgrad.frontend.pytorch import sharing
from aotgrad.frontend.rerun import stretch


@pytest.fixture
def replayed_only(monkeypatch):
    monkeypatch.setattr(stretch, "natively", lambda *args: pytest.fail("a graph was re-run"))


def test_it_is_found_by_name_and_needs_no_compiler(tmp_path):
    assert "aotgrad" in metadata.entry_points(group="torch_dynamo_backends").names
    program = (
        "import torch; x = torch.ones(3, requires_grad=True)\n"
        "torch.compile(lambda x: (x * x).sum(), backend='aotgrad')(x).backward(); print(x.grad.tolist())"
    )
    environment = os.environ | {"PATH": str(tmp_path), "CC": "false", "CXX": "false"}
    assert subprocess.check_output([sys.executable, "-c", program], env=environment, text=True) == "[2.0, 2.0, 2.0]\n"


@pytest.mark.parametrize("dtype", sharing.DTYPES)
def test_tensors_cross_without_a_copy(dtype):
    original = torch.ones(4, 6, dtype=dtype)[1:, ::2].t().expand(2, 3, 3)
    back = sharing.as_theirs(sharing.as_ours(original))
    assert (back.data_ptr(), back.stride(), back.dtype) == (original.data_ptr(), original.stride(), dtype)


def test_writes_views_and_strides(replayed_only):
    def function(x, y):
        x[1:].add_(y)
        return x.t(), (x * 2).t(), y.sum().expand(2, 2), x[None, None].contiguous(memory_format=torch.channels_last) + 1

    def run(function):
        whole = torch.arange(24.0).reshape(4, 6)
        results = function(whole[:, ::2], torch.ones(1).expand(3))
        return whole, results, [each.stride()[-2:] for each in results], results[0].data_ptr() - whole.data_ptr()

    assert_close(run(compiled(function)), run(function))


def test_arguments_that_overlap():
    def function(x, y):
        x.mul_(2)
        return y + 1

    def run(function):
        whole = torch.arange(6.0)
        return function(whole[1:4], whole[2:]), whole

    assert_close(run(compiled(function)), run(function))


def test_graph_breaks_hooks_and_custom_functions(replayed_only):
    class Reversed(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone())
        backward = staticmethod(lambda ctx, grad: -grad)

    def function(x):
        y = Reversed.apply(x.sin())
        return y * 3 if y.sum() > 0 else y.exp()

    def run(function):
        x, seen = torch.ones(3, requires_grad=True), []
        y = function(x)
        y.register_hook(lambda grad: grad * 2)
        x.register_hook(seen.append)
        y.sum().backward()
        return y, x.grad, seen

    assert_close(run(compiled(function)), run(function))


@pytest.mark.parametrize("wrap", [lambda f, x: f(x), lambda f, x: checkpoint(f, x, use_reentrant=False)])
def test_dropout_follows_the_seed_of_pytorch(wrap, replayed_only):
    function = compiled(lambda x: wrap(lambda x: torch.nn.functional.dropout(x, 0.25), x))
    x = torch.ones(4000, requires_grad=True)
    torch.manual_seed(1)
    first, second = function(x), function(x)
    torch.manual_seed(1)
    assert torch.equal(function(x), first) and not torch.equal(first, second)
    assert (first == 0).float().mean() == pytest.approx(0.25, abs=0.03)
    first.sum().backward()
    assert torch.equal(x.grad, first)


def test_new_values_of_parameters_are_seen(replayed_only):
    model, x = torch.nn.Linear(3, 2), torch.ones(3)
    function = compiled(model)
    with torch.inference_mode():
        function(x)
    with torch.no_grad():
        model.weight.mul_(2)
        model.bias.data = torch.ones(2)
    with torch.inference_mode():
        assert_close(function(x), model(x))


def test_an_index_out_of_range_raises():
    function = compiled(torch.nn.Embedding(3, 2))
    with pytest.raises(IndexError, match="index 3 is out of bounds"):
        function(torch.tensor([3]))


def test_options_are_refused():
    with pytest.raises(Exception, match="does not support the argument mode="):
        compiled(torch.sin, mode="max-autotune")(torch.ones(2))

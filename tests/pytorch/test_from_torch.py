"""aotgrad.from_torch."""

import copy
import pickle
import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from libraries import loaded
from pytorch_comparison import assert_close, ours, outcome, theirs
from torch import nn
from torch.export import Dim
from transformers.utils import ModelOutput

import aotgrad


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(5, 4), nn.Linear(4, 5, bias=False)
        self.head.weight = self.embedding.weight
        self.body = nn.Sequential(nn.BatchNorm1d(4), nn.Linear(4, 4).requires_grad_(False))
        self.register_buffer("scale", torch.tensor(2.0), persistent=False)
        self.shift = torch.ones(4)

    def forward(self, tokens):
        return self.head(self.body(self.embedding(tokens) * self.scale + self.shift * torch.tensor([1, 2, 3, 4])))


TOKENS = torch.tensor([1, 4, 2])


@pytest.fixture(scope="module")
def pair():
    original = Tied()
    return original, aotgrad.from_torch(original, (TOKENS,), ({0: Dim("n", max=8)},))


def test_tensors_keep_their_names_ties_and_flags(pair):
    original, module = pair
    assert list(module.state_dict()) == list(original.state_dict())
    assert module.head.weight is module.embedding.weight and module.body[0].running_mean.shape == (4,)
    flags = [[(name, x.requires_grad) for name, x in each.named_parameters()] for each in pair]
    assert flags[0] == flags[1]
    assert not np.shares_memory(module.head.weight.detach().numpy(), original.head.weight.detach().numpy())
    assert original.training and original.body[0].num_batches_tracked == 0


def test_train_and_eval_both_work_in_a_copy(pair):
    original, module = copy.deepcopy(pair)
    for training in (True, False):
        original.train(training), module.train(training)
        assert_close(outcome(module, module, ours((TOKENS,))), outcome(original, original, (TOKENS,)))
    module.body.train()
    with pytest.raises(RuntimeError, match=r"mix of train\(\) and eval\(\)"):
        module(ours(TOKENS))


def test_a_built_library_trains_as_pytorch_does(pair, tmp_path):
    original, module = copy.deepcopy(pair)
    optimizer, reference = aotgrad.optim.SGD(module.parameters(), 0.1), torch.optim.SGD(original.parameters(), 0.1)

    def step(module, optimizer, tokens):
        optimizer.zero_grad()
        loss = -module(tokens).log_softmax(1)[:, 0].mean()
        loss.backward()
        optimizer.step()
        return loss.detach()

    @aotgrad.entry(tokens=aotgrad.Spec([aotgrad.Dim("n", min=2, max=8)], aotgrad.int64))
    def train(tokens):
        return step(module, optimizer, tokens)

    library = loaded({"train": train}, tmp_path, name="tied")
    for tokens in (TOKENS, torch.tensor([0, 3, 3, 1, 2])):
        assert_close(float(library.train(tokens.numpy())), step(original, reference, tokens).item())


def test_a_pickle_runs_without_pytorch(pair, tmp_path):
    original, module = copy.deepcopy(pair)
    (tmp_path / "module").write_bytes(pickle.dumps(module))
    program = (
        "import sys, pickle; sys.modules['torch'] = None; import aotgrad\n"
        f"print(pickle.load(open(sys.argv[1], 'rb'))(aotgrad.tensor({TOKENS.tolist()})).sum().item())\n"
        "aotgrad.from_torch(None, ())"
    )
    ran = subprocess.run([sys.executable, "-c", program, tmp_path / "module"], capture_output=True, text=True)
    assert_close(float(ran.stdout), original(TOKENS).sum().item())
    assert "from_torch needs PyTorch: pip install 'aotgrad[torch]'" in ran.stderr


@pytest.mark.parametrize(
    ("use", "error", "message"),
    [
        (lambda m: m(aotgrad.zeros(9).long()), RuntimeError, r"tokens.shape\[0\] is 9, but was exported for 0 to 8"),
        (lambda m: m(aotgrad.zeros(3)), RuntimeError, "tokens was exported as aotgrad.int64"),
        (lambda m: m(TOKENS), TypeError, "must be an aotgrad.Tensor, got torch.Tensor"),
        (lambda m: m(ours(TOKENS), 1), TypeError, r"exported with the arguments \['tokens'\]"),
        (lambda m: m(tokens=[ours(TOKENS)]), TypeError, "not nested as"),
        (lambda m: m.body(aotgrad.zeros(3, 4)), NotImplementedError, "cannot be called"),
        (lambda m: m.body.register_forward_hook(print), NotImplementedError, "cannot be hooked"),
        (lambda m: aotgrad.from_torch(m, ()), TypeError, "expected a torch.nn.Module"),
        (lambda m: aotgrad.from_torch(nn.ReLU(), TOKENS), TypeError, "example_args must be a tuple"),
    ],
)
def test_misuse_is_named(pair, use, error, message):
    with pytest.raises(error, match=message):
        use(pair[1])


@dataclass
class Result(ModelOutput):
    total: torch.Tensor = None
    parts: tuple = None
    cache: object = None


def test_containers_keywords_and_constants():
    class Nested(nn.Module):
        def forward(self, pair, missing, *, factor):
            return Result(pair["a"] + pair["b"][0], (pair["a"] * factor, 3), object())

    pair = {"a": torch.ones(2), "b": [torch.arange(2.0)]}
    with pytest.warns(UserWarning, match="None takes the place of the object"):
        module = aotgrad.from_torch(Nested(), (pair, None), example_kwargs={"factor": 5})
    result = aotgrad.compile(module, fullgraph=True)(ours(pair), factor=5, missing=None)
    assert result.total is result["total"] is result[0]
    assert (result.total.tolist(), result.parts[0].tolist(), result.parts[1]) == ([1, 2], [5, 5], 3)
    with pytest.raises(ValueError, match="factor was 5 when the module was exported"):
        module(ours(pair), None, factor=6)
    with pytest.raises(RuntimeError, match=r"pair\['a'\].shape\[0\] is 1, but as the module was exported it must be 2"):
        module(ours(pair | {"a": torch.ones(1)}), None, factor=5)


def test_a_branch_on_a_size_is_checked():
    class Even(nn.Module):
        def forward(self, x):
            return x + 1 if x.shape[0] % 2 == 0 else x

    module = aotgrad.from_torch(Even(), (torch.ones(4),), ({0: Dim.AUTO},))
    assert module(aotgrad.ones(6)).tolist() == [2] * 6
    with pytest.raises(RuntimeError, match=r"exported for sizes with .*x.shape\[0\], 2"):
        module(aotgrad.ones(5))


def test_a_program_in_core_operators():
    original, x = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.GELU()), torch.randn(5, 3)
    module = aotgrad.from_torch(torch.export.export(original, (x,)).run_decompositions())
    assert_close(outcome(module, module, ours((x,))), outcome(original, original, (x,)))


def test_a_custom_backward_is_refused_unless_nothing_is_trained():
    class Rounded(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.round())
        backward = staticmethod(lambda ctx, grad: grad)

    class Quantized(nn.Linear):
        def forward(self, x):
            return Rounded.apply(super().forward(x)) * 2

    original, x = Quantized(2, 2), torch.randn(2)
    with pytest.raises(NotImplementedError, match=r"loses the backward of the autograd\.Function Rounded"):
        aotgrad.from_torch(original, (x,))
    assert_close(theirs(aotgrad.from_torch(original.requires_grad_(False), (x,))(ours(x))), original(x))


def test_cdist_keeps_its_way_of_computing():
    class Distances(nn.Module):
        def forward(self, x):
            return torch.cdist(x, x, compute_mode="donot_use_mm_for_euclid_dist")

    x = torch.linspace(100, 101, 240).view(30, 8)
    assert not aotgrad.from_torch(Distances(), (x,))(ours(x)).diagonal().any()

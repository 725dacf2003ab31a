"""examples/char_transformer.py, beside the same source on PyTorch, and from the command line."""

import sys

import char_transformer
import numpy as np
import pytest
from swapped_import import on_pytorch

import aotgrad

STEPS = 20


def first_losses():
    """Ours and PyTorch's, from the same weights and batches."""
    twin = on_pytorch(char_transformer)
    aotgrad.manual_seed(0)
    alphabet, codes = char_transformer.encode((char_transformer.MANUAL / "architecture.md").read_text())
    batches = [char_transformer.draw_batch(codes).numpy() for _ in range(STEPS)]
    state = {name: each.numpy() for name, each in char_transformer.CharTransformer(len(alphabet)).state_dict().items()}
    for example in (char_transformer, twin):
        model = example.CharTransformer(len(alphabet))
        model.load_state_dict({name: example.torch.tensor(each) for name, each in state.items()})
        yield example.train(model, map(example.torch.tensor, batches).__next__, STEPS)


def test_the_first_losses_are_pytorchs():
    ours, theirs = first_losses()
    assert theirs[-1] < theirs[0] - 1
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=2e-5)


def run(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["char_transformer.py", *map(str, arguments)])
    char_transformer.main()


def test_it_learns_to_continue_a_text(tmp_path, monkeypatch, capsys):
    (tmp_path / "text").write_text("the quick brown fox. " * 20)
    for name, small in {"LAYERS": 1, "CONTEXT": 8, "WIDTH": 32}.items():
        monkeypatch.setattr(char_transformer, name, small)
    run(monkeypatch, tmp_path / "text", "--steps", 120, "--length", 50)
    assert "the quick brown fox. " in capsys.readouterr().out


@pytest.mark.parametrize("contents", [None, b"too short", b"\xff" * 100], ids=["absent", "short", "binary"])
def test_a_bad_file_gives_a_message(tmp_path, monkeypatch, capsys, contents):
    if contents:
        (tmp_path / "text").write_bytes(contents)
    with pytest.raises(SystemExit):
        run(monkeypatch, tmp_path / "text")
    assert "error: " in capsys.readouterr().err

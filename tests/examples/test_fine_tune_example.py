"""examples/fine_tune, on a small encoder with random weights: C trains it as PyTorch does."""

import re
import runpy
import string
import sys

import numpy as np
import pytest
from commands import ROOT, run

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

EXAMPLE = ROOT / "examples" / "fine_tune"
LETTERS = list(string.ascii_lowercase)
PIECES = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", ".", "the", "not", "##ing", *LETTERS, *(f"##{each}" for each in LETTERS)]
BATCH, TRAINING_ROWS, EPOCHS = 6, 36, 6


def save_small_encoder(folder):
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    no_dropout = {"attention_probs_dropout_prob": 0.0, "hidden_dropout_prob": 0.0}
    torch.manual_seed(0)
    config = transformers.BertConfig(vocab_size=len(PIECES), **sizes, **no_dropout)
    transformers.BertModel(config).save_pretrained(folder)
    (folder / "vocab.txt").write_text("\n".join(PIECES) + "\n")


def losses_in_pytorch(model, tokenizer):
    lines = (EXAMPLE / "requests.txt").read_text().splitlines()[:TRAINING_ROWS]
    tokens = torch.tensor(
        tokenizer([x[2:] for x in lines], padding="max_length", truncation=True, max_length=24).input_ids
    )
    labels = torch.tensor([int(each[0]) for each in lines])
    groups = [{"params": model.encoder.parameters(), "lr": 3e-5}, {"params": model.head.parameters(), "lr": 3e-3}]
    optimizer, losses = torch.optim.AdamW(groups), []
    for x, y in list(zip(tokens.split(BATCH), labels.split(BATCH), strict=True)) * EPOCHS:
        optimizer.zero_grad()
        (loss := torch.nn.functional.cross_entropy(model(x), y)).backward()
        optimizer.step()
        losses.append(loss.item())
    return np.reshape(losses, (EPOCHS, -1)).mean(1)


def test_c_fine_tunes_as_pytorch_does_and_pytorch_loads_the_weights(tmp_path, monkeypatch):
    from safetensors.torch import load_file

    save_small_encoder(tmp_path)
    monkeypatch.setenv("ENCODER", str(tmp_path))
    run(sys.executable, "-m", "aotgrad", "build", EXAMPLE / "model.py", "-o", tmp_path, "--cpu", "native")
    options = "-std=c99", "-Wall", "-Wextra", "-Werror", f"-I{tmp_path}", f"-L{tmp_path}", "-Wl,-rpath,$ORIGIN"
    run("cc", EXAMPLE / "fine_tune.c", *options, "-lmodel", "-o", tmp_path / "fine_tune")
    printed = run(tmp_path / "fine_tune", tmp_path / "vocab.txt", EXAMPLE / "requests.txt", tmp_path / "tuned").stdout

    classifier = runpy.run_path(str(EXAMPLE / "model.py"))["Classifier"]
    torch.manual_seed(0)
    trained, loaded = classifier().train(), classifier()
    expected = losses_in_pytorch(trained, transformers.BertTokenizer.from_pretrained(tmp_path, do_lower_case=True))
    # C prints losses to four places.
    np.testing.assert_allclose(np.array(re.findall(r"loss (\S+)", printed), float), expected, rtol=0, atol=1e-4)
    loaded.load_state_dict(load_file(tmp_path / "tuned"))
    torch.testing.assert_close(loaded.head.weight, trained.head.weight, rtol=0, atol=1e-4)

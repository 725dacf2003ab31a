"""examples/train_classifier.py, from the command line."""

import re
import sys

import pytest
from commands import ROOT, run
from idx_samples import sample_arrays, write_gzipped_folder

COMMAND = sys.executable, ROOT / "examples" / "train_classifier.py"


def final_accuracy(output):
    return float(re.fullmatch(r"test accuracy ([\d.]+)% .*", output.splitlines()[-1])[1])


def test_it_learns_the_digits_to_95_percent(tmp_path):
    output = run(*COMMAND, cwd=tmp_path).stdout
    losses = [float(each) for each in re.findall(r"epoch .* loss (\S+)", output)]
    assert losses[-1] < losses[0] / 10
    assert final_accuracy(output) >= 95


@pytest.mark.parametrize(("images", "options", "epochs"), [(2000, [], 2), (100, ["--epochs", "30"], 30)])
def test_it_learns_from_an_idx_folder(tmp_path, images, options, epochs):
    output = run(*COMMAND, write_gzipped_folder(tmp_path, sample_arrays(train=images)), *options).stdout
    assert f"30-256-10 network on {images:,} images" in output
    assert f"epoch {epochs}/{epochs} " in output
    assert final_accuracy(output) >= 95


def test_a_bad_file_gives_one_line(tmp_path):
    file = write_gzipped_folder(tmp_path, sample_arrays()) / "t10k-images-idx3-ubyte.gz"
    file.write_bytes(file.read_bytes()[:100])
    (line,) = run(*COMMAND, tmp_path, status=1).stderr.splitlines()
    assert line.startswith(f"error: {file} is truncated")


def test_zero_epochs_are_refused():
    assert "--epochs must be at least 1" in run(*COMMAND, "--epochs", "0", status=2).stderr

"""examples/train_convnet.py, from the command line."""

import re
import sys

from commands import ROOT, run
from idx_samples import sample_arrays, write_gzipped_folder

COMMAND = sys.executable, ROOT / "examples" / "train_convnet.py"


def test_it_learns_the_digits_to_95_percent(tmp_path):
    output = run(*COMMAND, cwd=tmp_path).stdout
    assert float(re.search(r"test accuracy ([\d.]+)%", output)[1]) >= 95


def test_images_that_are_not_square_give_one_line(tmp_path):
    (line,) = run(*COMMAND, write_gzipped_folder(tmp_path, sample_arrays()), status=1).stderr.splitlines()
    assert line.startswith("error: expected square images")

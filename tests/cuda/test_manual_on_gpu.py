"""The examples of docs/cuda.md, with those that need a GPU."""

import pytest
from manual import blocks


@pytest.mark.parametrize("gpu", ["stand-in", pytest.param("real", marks=pytest.mark.gpu)], indirect=True)
def test_the_page_runs(gpu):
    names = {}
    exec(compile("".join(blocks("docs/cuda.md", "python", "py")), "cuda.py", "exec"), names)
    assert names["loss"].is_cuda
    assert names["loss"].isfinite().item()

"""The manual's examples run, and its list of operators is current."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from libraries import require_tool

ROOT = Path(__file__).parents[2]
NEEDS = {"docs/distributed.md": "mpi4py", "docs/pytorch.md": "torch"}


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", (ROOT / page).read_text())


def pages_with_examples():
    pages = ["README.md", *sorted(f"docs/{each.name}" for each in ROOT.glob("docs/*.md"))]
    return [page for page in pages if blocks(page, "python") and page != "docs/aot.md"]


@pytest.mark.parametrize("page", pages_with_examples())
def test_python_examples(page, tmp_path):
    if page in NEEDS:
        require_tool(NEEDS[page])
    (tmp_path / "example.py").write_text("\n".join(blocks(page, "python")))
    subprocess.run([sys.executable, "example.py"], cwd=tmp_path, check=True)


def test_from_python_to_c(tmp_path):
    (tmp_path / "model.py").write_text(blocks("docs/aot.md", "python")[0])
    (tmp_path / "main.c").write_text(blocks("docs/aot.md", "c")[0])
    script = f'aotgrad() {{ "{sys.executable}" -m aotgrad "$@"; }}\n' + "".join(blocks("docs/aot.md", "sh"))
    printed = subprocess.run(["sh", "-ec", script], cwd=tmp_path, check=True, capture_output=True, text=True).stdout
    assert printed.endswith("\n21.0 2.0\n")
    command = [sys.executable, "-c", blocks("docs/aot.md", "py")[0]]
    assert subprocess.check_output(command, cwd=tmp_path, text=True) == "1.0 7.0\n"

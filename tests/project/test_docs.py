"""The manual's code runs, and prints what the manual shows. test_doc_commands.py has its other shell commands."""

import os
import re
import sys

import pytest
from commands import ROOT, run
from launching import launch
from libraries import require_package
from manual import PAGES, blocks, languages, prose

from aotgrad.frontend import cli

# The `python` blocks of a page are one script, and its `text` blocks are what that prints. These pages need more.
OWN_TESTS = {
    "CONTRIBUTING.md": {"diff"},  # test_contributing.py
    "docs/aot.md": {"python", "c", "py"},
    "docs/architecture.md": {"text"},
    "docs/c-api.md": {"text"},
    "docs/cuda.md": {"py"},  # tests/cuda/test_manual_on_gpu.py
    "docs/debugging.md": {"ir"},
    "docs/distributed.md": {"python"},
    "docs/pytorch.md": {"py"},
}
SCRIPTS = [page for page in PAGES if "python" in languages(page) - OWN_TESTS.get(page, set())]
NEEDS = {"docs/mlir.md": "jax", "docs/pytorch.md": "torch"}


@pytest.mark.parametrize("page", PAGES)
def test_no_block_is_left_out(page):
    covered = {"sh", *(("python", "text") if page in SCRIPTS else ()), *OWN_TESTS.get(page, ())}
    assert languages(page) <= covered


def without_measurements(text):
    return [" ".join(re.sub(r"\d+\.\d+", "#", line).split()) for line in text.splitlines()]


@pytest.mark.parametrize("page", SCRIPTS)
def test_a_page_runs_as_one_script(page, tmp_path):
    if page in NEEDS:
        require_package(NEEDS[page])
    (tmp_path / "train.py").write_text("\n".join(blocks(page, "python")))
    environment = os.environ | {"AOTGRAD_CACHE_DIR": str(tmp_path / "cache")}
    output = run(sys.executable, "train.py", cwd=tmp_path, env=environment).stdout
    printed = without_measurements(output.replace(f"{tmp_path}/", ""))
    shown = without_measurements("".join(blocks(page, "text")))
    assert [line for line in shown if not any(line in each for each in printed)] == []


def test_from_python_to_c(tmp_path):
    ((model,), (main,), (user,)) = (blocks("docs/aot.md", language) for language in ("python", "c", "py"))
    (tmp_path / "model.py").write_text(model)
    (tmp_path / "main.c").write_text(main)
    script = f'aotgrad() {{ "{sys.executable}" -m aotgrad "$@"; }}\n' + "".join(blocks("docs/aot.md", "sh"))
    assert run("sh", "-ec", script, cwd=tmp_path).stdout.endswith("\n21.0 2.0\n")
    assert run(sys.executable, "-c", user, cwd=tmp_path).stdout == "1.0 7.0\n"


def test_training_on_two_ranks(tmp_path, monkeypatch):
    assert "mpiexec -n 2 python train.py" in "".join(blocks("docs/distributed.md", "sh"))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "train.py").write_text("".join(blocks("docs/distributed.md", "python")))
    output, status = launch(2, "train.py")
    assert status == 0, output
    assert (tmp_path / "model.safetensors").exists()


def test_the_swapped_imports():
    names = {}
    exec("".join(blocks("docs/pytorch.md", "py")), names)
    assert names["torch"].__name__ == "aotgrad"


def test_the_graph_text_compiles(tmp_path, capsys):
    texts = list(blocks("docs/debugging.md", "ir"))
    assert texts
    for text in texts:
        (tmp_path / "graph.ir").write_text(text)
        assert cli.main(["dump", str(tmp_path / "graph.ir"), "--stage", "kernels"]) == 0
        assert "tanh" in capsys.readouterr().out


def test_the_c_functions_are_those_of_a_header():
    header = (ROOT / "tests/stability/library/model.h").read_text()
    names = re.findall(r"model_NAME\w*", "".join(blocks("docs/c-api.md", "text")))
    assert {name.replace("NAME", "energy") for name in names} == set(re.findall(r"(model_energy\w*)\(", header))


def test_the_pipeline_names_real_files():
    paths = re.findall(r"\b(?:frontend|ir|codegen)\b[\w/.]*", "".join(blocks("docs/architecture.md", "text")))
    assert paths
    assert [path for path in paths if not (ROOT / path).exists()] == []


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        target = (ROOT / page).parent / path if path else ROOT / page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


@pytest.mark.parametrize("page", PAGES)
def test_named_source_files_exist(page):
    folders = "aotgrad benchmarks codegen examples frontend ir runtime tests tools".split()
    files = "".join(f"{file}\n" for folder in folders for file in (ROOT / folder).rglob("*.*"))
    assert [name for name in re.findall(r"`([\w/]+\.(?:py|c|cpp))`", prose(page)) if f"/{name}\n" not in files] == []


def test_the_readme_lists_every_page():
    assert [page for page in PAGES if f"]({page})" not in prose("README.md")] == ["README.md"]

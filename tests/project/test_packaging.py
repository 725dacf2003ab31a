"""The project installs whole, and works away from its checkout."""

import os
import shutil
import sys
import tomllib
import venv

import pytest
from commands import ROOT, run

LAYERS = "codegen", "frontend", "ir", "runtime"
# Without the variables that could lead Python or git back to the checkout.
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHONPATH", "GIT_"))}


def test_every_package_folder_is_listed():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    found = {
        ".".join([package, *file.parent.relative_to(ROOT / folder).parts])
        for package, folder in settings["package-dir"].items()
        for file in (ROOT / folder).rglob("*.py")
    }
    assert found == set(settings["packages"])


def copy_of_checkout(folder):
    """What `git add --all` would commit, links kept as links."""
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).stdout
    for name in filter(None, listed.split("\0")):
        if os.path.lexists(ROOT / name):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name, follow_symlinks=False)
    return folder


def wheel_from_sdist(source):
    run(sys.executable, "-m", "build", cwd=source, env=ENVIRONMENT)
    (wheel,) = (source / "dist").glob("*.whl")
    return wheel


def git_url(source):
    git = "git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"
    for arguments in (["init"], ["add", "--all"], ["commit", "--no-verify", "--message", "Snapshot"]):
        run(*git, *arguments, cwd=source, env=ENVIRONMENT)
    return f"git+{source.as_uri()}"


@pytest.fixture(scope="module", params=[wheel_from_sdist, git_url])
def installed(request, tmp_path_factory):
    """Runs a command of a fresh installation in a folder of its own, and returns what it printed."""
    source, prefix, elsewhere = (tmp_path_factory.mktemp(name) for name in ("source", "venv", "elsewhere"))
    venv.create(prefix, with_pip=True)
    run(prefix / "bin" / "pip", "install", "--no-compile", request.param(copy_of_checkout(source)), env=ENVIRONMENT)
    shutil.rmtree(source)
    yield lambda program, *arguments: run(prefix / "bin" / program, *arguments, cwd=elsewhere, env=ENVIRONMENT).stdout
    shutil.rmtree(prefix)


@pytest.mark.packaging
class TestInstalled:
    def test_compile_gives_a_value_and_a_gradient(self, installed):
        script = (
            "import aotgrad; x = aotgrad.tensor([1.0, 2.0, 3.0], requires_grad=True);"
            "y = aotgrad.compile(lambda x: (x * x).sum())(x); y.backward(); print(y.item(), x.grad.tolist())"
        )
        assert installed("python", "-c", script) == "14.0 [2.0, 4.0, 6.0]\n"

    def test_the_classifier_needs_no_extras(self, installed):
        assert "test accuracy" in installed("python", ROOT / "examples" / "train_classifier.py", "--epochs", "1")

    @pytest.mark.parametrize("command", [["aotgrad"], ["python", "-m", "aotgrad"]], ids=["script", "module"])
    def test_build_makes_a_library_that_loads(self, installed, command, tmp_path):
        installed(*command, "build", ROOT / "examples" / "energy" / "model.py", "-o", tmp_path)
        assert "model_energy_grad(" in (tmp_path / "model.h").read_text()
        script = "import sys, aotgrad; print(aotgrad.load_library(sys.argv[1]).energy([[0, 0, 0], [0, 1, 0]]))"
        assert float(installed("python", "-c", script, tmp_path / "libmodel.so")) == pytest.approx(-1)

    def test_the_layers_are_inside_the_package_only(self, installed):
        script = "import sys, importlib.util; print(*filter(importlib.util.find_spec, sys.argv[1:]))"
        inside = [f"aotgrad.{name}" for name in LAYERS]
        assert installed("python", "-c", script, *LAYERS, *inside).split() == inside

    def test_every_module_is_installed_and_nothing_else(self, installed):
        script = "import importlib.metadata; print(*importlib.metadata.files('aotgrad'), sep='\\n')"
        files = {name for name in installed("python", "-c", script).splitlines() if name.endswith((".py", ".typed"))}
        face = {str(file.relative_to(ROOT)) for file in (ROOT / "aotgrad").rglob("*.py")}
        layers = {f"aotgrad/{file.relative_to(ROOT)}" for name in LAYERS for file in (ROOT / name).rglob("*.py")}
        assert files == {"aotgrad/py.typed", *face, *layers}

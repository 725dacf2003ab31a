"""Each shell command in the manual is run, or, if it installs or measures something, checked up to that point."""

import argparse
import contextlib
import re
import runpy
import shlex
import shutil
import sys
import tomllib

import pytest
from commands import ROOT
from libraries import require_package
from manual import PAGES, blocks, prose

from aotgrad.frontend import cli

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
RUN_WHOLE = ["docs/aot.md"]  # by test_docs.py
IN_OTHER_TESTS = [
    "python3 -m venv .venv",  # test_packaging.py
    ". .venv/bin/activate",
    "mpiexec -n 2 python train.py",  # test_docs.py
]


def commands_in(page):
    """Also those within a sentence or a table, if they start Python. What stands in brackets is optional."""
    lines = [] if page in RUN_WHOLE else "".join(blocks(page, "sh")).splitlines()
    lines += [
        re.sub(r" \[(--.*?)\]", r" \1", each) for each in re.findall(r"`((?:\w+=\S+ )*python [^`]*)`", prose(page))
    ]
    commands = (part.strip() for line in lines for part in line.partition(" #")[0].partition(" > ")[0].split("&&"))
    return [each for each in commands if each and each not in IN_OTHER_TESTS]


def sources():
    files = (
        file
        for folder in ("aotgrad", "codegen", "frontend", "ir", "runtime", "tests", "tools", "benchmarks", "examples")
        for file in (ROOT / folder).rglob("*.py")
    )
    return (file.read_text() for file in files)


class Parsed(BaseException):
    """Stops a script once it has accepted its arguments."""


def check_script(path, arguments, monkeypatch):
    def parse_and_stop(parser, *given, parse=argparse.ArgumentParser.parse_args):
        parse(parser, *given)
        raise Parsed

    has_parser = "parse_args(" in path.read_text()
    assert has_parser or not arguments
    monkeypatch.setattr(argparse.ArgumentParser, "parse_args", parse_and_stop)
    monkeypatch.setattr(sys, "argv", [str(path), *arguments])
    monkeypatch.syspath_prepend(path.parent)
    try:
        with pytest.raises(Parsed) if has_parser else contextlib.nullcontext():
            runpy.run_path(str(path), run_name="__main__" if has_parser else path.stem)
    except ModuleNotFoundError as error:
        require_package(error.name)
        raise


@pytest.mark.parametrize("command", sorted({each for page in PAGES for each in commands_in(page)}))
def test_command(command, tmp_path, monkeypatch, pytestconfig):
    words = shlex.split(command)
    while variable := re.match(r"(\w+)=", words[0]):
        assert any(f'"{variable[1]}"' in each for each in sources()), f"nothing reads {variable[1]}"
        del words[0]
    match words:
        case ["aotgrad", *arguments]:
            monkeypatch.chdir(tmp_path)
            shutil.copy(ROOT / "examples/energy/model.py", tmp_path)
            assert cli.main(arguments) == 0
        case ["python", "-m", "pytest", *arguments]:
            options, unknown = pytestconfig._parser.parse_known_and_unknown_args(arguments)
            assert not unknown
            assert all((ROOT / each.partition("::")[0]).exists() for each in options.file_or_dir)
            assert not options.markexpr or f"{options.markexpr}:" in " ".join(pytestconfig.getini("markers"))
        case ["python", script, *arguments]:
            check_script(ROOT / script, arguments, monkeypatch)
        case ["pip", "install", *arguments]:
            extras = {extra for each in re.findall(r"\.\[(.*?)\]", " ".join(arguments)) for extra in each.split(",")}
            assert extras <= PROJECT["optional-dependencies"].keys()
        case ["sudo", "apt-get", "install", package]:
            assert any(package.removeprefix("dataset-") in each for each in sources()), f"nothing needs {package}"
        case _:
            assert command in (ROOT / ".ci/run").read_text(), "nothing runs or checks this"

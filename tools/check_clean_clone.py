"""Run each of the README's commands in a clean clone of the last commit, as a newcomer would."""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]


def readme_commands(checkout: Path) -> list[str]:
    return re.findall(r"(?ms)^```sh\n(.*?)\n```", (checkout / "README.md").read_text())


def lowest_versions(checkout: Path) -> list[str]:
    """A pip constraint for each requirement with a lower bound."""
    settings = tomllib.loads((checkout / "pyproject.toml").read_text())
    project = settings["project"]
    groups = [settings["build-system"]["requires"], project["dependencies"], *project["optional-dependencies"].values()]
    bounds = (re.match(r"([\w.-]+)>=([\d.]+)", requirement) for group in groups for requirement in group)
    return [f"{bound[1]}=={bound[2]}" for bound in bounds if bound]


def newcomers_environment(folder: Path, python: str) -> dict[str, str]:
    """`python3` is the given interpreter, and nothing leads back to this checkout or to the user's cache."""
    executable = subprocess.check_output([python, "-c", "import sys; print(sys.executable)"], text=True).strip()
    (folder / "bin").mkdir()
    (folder / "bin/python3").symlink_to(os.path.realpath(executable))
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "GIT_", "AOTGRAD_"))}
    return kept | {"PATH": f"{folder / 'bin'}:{kept['PATH']}", "AOTGRAD_CACHE_DIR": str(folder / "cache")}


def check(python: str, lowest: bool, folder: Path) -> bool:
    clone, environment = folder / "aotgrad", newcomers_environment(folder, python)
    subprocess.run(["git", "clone", "--quiet", ROOT, clone], check=True, env=environment)
    subprocess.run("git log --oneline -1 && python3 --version", shell=True, check=True, cwd=clone, env=environment)
    if lowest:
        constraints = folder / "lowest.txt"
        constraints.write_text("\n".join(lowest_versions(clone)))
        environment |= {"PIP_CONSTRAINT": str(constraints), "PIP_BUILD_CONSTRAINT": str(constraints)}
    statuses = []
    for command in readme_commands(clone):
        subprocess.run(["git", "clean", "--quiet", "-dfx"], check=True, cwd=clone, env=environment)
        print(f"$ {command}", flush=True)
        start = time.monotonic()
        statuses.append(subprocess.run(command, shell=True, cwd=clone, env=environment).returncode)
        print(f"exit status {statuses[-1]} after {time.monotonic() - start:.0f} s", flush=True)
    return bool(statuses) and not any(statuses)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", nargs="?", default="python3", help="the interpreter, such as python3.13")
    parser.add_argument("--lowest", action="store_true", help="install the lowest versions that pyproject.toml allows")
    options = parser.parse_args()
    if not shutil.which(options.python):
        parser.error(f"{options.python} is not a program")
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(not check(options.python, options.lowest, Path(folder)))

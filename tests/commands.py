"""Run programs as a user would."""

import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def run(*command, status=0, **options):
    """Fails the test, showing the output, unless the program exits with `status`."""
    finished = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
    assert finished.returncode == status, f"{command} gave {finished.returncode}:\n{finished.stdout}{finished.stderr}"
    return finished

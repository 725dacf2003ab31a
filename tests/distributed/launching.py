"""Start real MPI ranks, which talk only through this machine's memory and loopback interface."""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
LOCAL_ONLY = {"HYDRA_IFACE": "lo", "UCX_TLS": "self,sm", "FI_TCP_IFACE": "lo", "OMPI_MCA_btl": "self,vader"}
# Ranks spin while they wait, which would take the cores from other tests.
PATIENT = {"MPIR_CVAR_CH4_PROGRESS_THROTTLE": "1", "MPIR_CVAR_CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT": "8"}


def launch(ranks, *arguments):
    """The output and the exit status. With `ranks=None` there is no `mpiexec`. A job that hangs fails the test."""
    mpiexec = shutil.which("mpiexec", path=os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]))
    if mpiexec is None or importlib.util.find_spec("mpi4py") is None:
        (pytest.fail if os.environ.get("AOTGRAD_REQUIRE_TOOLS") else pytest.skip)("needs mpi4py and mpiexec")
    folders = os.pathsep.join(str(ROOT / each) for each in (".", "tests", "examples"))
    environment = {**os.environ, **LOCAL_ONLY, **PATIENT, "PYTHONPATH": folders}
    for name in ("AOTGRAD_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"):  # the ranks share out the cores
        environment.pop(name, None)
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # or each rank would spend a second on compiling Python
    command = [*([mpiexec, "-n", str(ranks)] if ranks else []), sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as job:
        try:
            return job.communicate(timeout=300)[0], job.returncode
        finally:
            job.terminate()  # which mpiexec passes on

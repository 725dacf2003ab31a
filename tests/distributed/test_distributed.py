"""Jobs of real MPI ranks."""

import re
import sys
from pathlib import Path

import pytest
from launching import ROOT, launch
from ranks import SCENARIOS

import aotgrad.distributed as dist
from aotgrad.frontend.distributed.cores import fair_share


def test_two_ranks_pass_every_scenario():
    output, status = launch(2, Path(__file__).with_name("ranks.py"))
    assert status == 0, output
    assert all(f"{name} passed on rank {rank}" in output for name in SCENARIOS for rank in (0, 1))


ALONE = """
import pathlib, sys, data_parallel
data_parallel.dist.init_process_group()
data_parallel.train(3, None)
data_parallel.train(1, pathlib.Path(sys.argv[1]))
"""


def test_two_ranks_take_over_the_example_and_follow_the_losses_of_one_process(tmp_path, monkeypatch):
    def losses(*command):
        output, status = launch(*command, tmp_path / "state")
        assert status == 0, output
        return [float(each) for each in re.findall(r"loss (\S+)", output)]

    monkeypatch.setenv("AOTGRAD_CACHE_DIR", str(tmp_path))
    *alone, first = losses(None, "-c", ALONE)
    later = losses(2, ROOT / "examples/data_parallel.py", "--epochs=3", "--checkpoint")
    assert [first, *later] == pytest.approx(alone, rel=1e-4)
    assert alone[2] < alone[0] / 3


FAILING = """
import os, sys
import aotgrad.distributed as dist

is_second = "1" in (os.environ.get("PMI_RANK"), os.environ.get("OMPI_COMM_WORLD_RANK"))
{}
dist.init_process_group()
try:
    {}
    dist.barrier()
finally:
    dist.destroy_process_group()
"""


@pytest.mark.parametrize(
    ("before", "after", "report"),
    [
        ("is_second and {}['early']", "", "KeyError: 'early'"),
        ("", "is_second and {}['late']", "KeyError: 'late'"),
        ("", "is_second and sys.exit(0)", "rank 1 has ended, but rank 0 waits"),
        ("import aotgrad", "sys.exit(0) if is_second else dist.recv(aotgrad.ones(1))", "waits for it in recv"),
        ("import aotgrad", "sys.exit(0) if is_second else dist.send(aotgrad.ones(10**6), 1)", "waits for it in send"),
    ],
    ids=["exception before joining", "exception", "exit", "exit before send", "exit before recv"],
)
def test_a_rank_that_fails_ends_the_job(before, after, report):
    output, status = launch(2, "-c", FAILING.format(before, after))
    assert status != 0 and report in output


def test_a_missing_mpi_is_named_with_its_cure(monkeypatch):
    monkeypatch.setitem(sys.modules, "mpi4py.MPI", None)
    assert not dist.is_available()
    with pytest.raises(ImportError, match=r"pip install 'aotgrad\[mpi\]'"):
        dist.init_process_group()
    with pytest.raises(ValueError, match="call init_process_group"):
        dist.get_rank()


@pytest.mark.parametrize(
    ("masks", "quota", "share"),
    [([range(8)] * 3, 99, 2), ([range(4), range(4, 8)], 99, 4), ([range(2)] * 4, 99, 1), ([range(64)] * 2, 6.0, 3)],
    ids=["unbound", "bound", "too many ranks", "container"],
)
def test_a_ranks_share_of_the_cores(masks, quota, share):
    assert fair_share(masks[0], masks, quota) == share

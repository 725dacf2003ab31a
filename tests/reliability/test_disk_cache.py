"""Compiled code is kept on disk, and whatever happens to it there changes no result."""

import dataclasses
import os
import platform
import signal
import subprocess
import sys

import pytest
from libraries import require_tool
from probes import python_calls
from processes import alone, in_fork, limit_files, run_alone
from sweeps import ALL_ROWS

import aotgrad
from aotgrad.codegen import cache, target


@pytest.fixture
def home(tmp_path, monkeypatch):
    aotgrad.compile(lambda x: x @ x)(aotgrad.ones(300, 300))  # loads the runtime, whose entries would be counted
    monkeypatch.setenv("AOTGRAD_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def afresh(function, *args, **options):
    """The result of a new compiled function, and whether that took generating code."""
    with python_calls() as calls:
        result = aotgrad.compile(function, fullgraph=True, **options)(*args)
    return result.tolist(), any(code.co_name == "plan_kernels" for code in calls)


def looked_up(x, rows):
    weights = aotgrad.tensor([1.0, 10.0, 100.0])
    return aotgrad.scan(lambda total, i: (total + x[i] * weights[i] + aotgrad.tensor([0.5])[0], None), 0.0, rows)[0]


def test_a_program_is_compiled_once(home):
    x = aotgrad.arange(4.0)
    assert afresh(looked_up, x, aotgrad.tensor([1, 2]), dynamic=True) == (211, True)
    assert afresh(looked_up, x, aotgrad.tensor([1, 2, 2]), dynamic=True) == (411.5, False)
    with pytest.raises(IndexError, match="index 3 is out of bounds for dimension 0 with size 3"):
        afresh(looked_up, x, aotgrad.tensor([1, 3]), dynamic=True)


def test_whatever_changes_the_code_changes_the_key(home):
    x = aotgrad.tensor([[1.0, 2.0], [3.0, 4.0]])
    calls = [
        (lambda x: 1 / (x * 0.0), x),
        (lambda x: 1 / (x * -0.0), x),
        (lambda x: x + 1, x),
        (lambda x: x + 1, x.T),
        (lambda x: x + 1, x.double()),
        (lambda x: x + 1, x[:1]),
        (lambda x: x.sum(0), x),
        (lambda x: x.sum(1), x),
        (lambda x: x * aotgrad.tensor([1.0, 2.0]), x),
        (lambda x: x * aotgrad.tensor([2.0, 1.0]), x),
        (lambda x: aotgrad.scan(lambda c, row: (c + row, None), x[0], x)[0], x),
        (lambda x: aotgrad.scan(lambda c, row: (c * row, None), x[0], x)[0], x),
    ]
    for is_new in (True, False):
        for function, argument in calls:
            assert afresh(function, argument) == (function(argument).tolist(), is_new)


def test_another_compiler_shares_nothing(home, monkeypatch):
    assert cache.fetch("key", lambda: b"ours") == cache.fetch("key", lambda: b"again") == b"ours"
    monkeypatch.setattr(cache, "_compiler_digest", lambda: b"another")
    assert cache.fetch("key", lambda: b"theirs") == b"theirs"


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data[:-200] + bytes([~data[-200] & 255]) + data[-199:],
    ],
    ids=["emptied", "truncated", "flipped"],
)
def test_a_damaged_entry_is_made_again(home, damage):
    x = aotgrad.ones(2)
    afresh(aotgrad.neg, x)
    (entry,) = home.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [afresh(aotgrad.neg, x) for _ in range(2)] == [([-1, -1], True), ([-1, -1], False)]


def test_an_entry_under_another_name_is_not_used(home):
    cache.fetch("a", lambda: b"a")
    (first,) = home.iterdir()
    cache.fetch("b", lambda: b"b")
    (second,) = set(home.iterdir()) - {first}
    first.replace(second)
    assert cache.fetch("b", lambda: b"b") == b"b"


def test_a_folder_that_cannot_be_written_costs_only_time(home):
    home.write_text("a file")
    assert afresh(aotgrad.neg, aotgrad.ones(1)) == ([-1], True)


def negate():
    assert afresh(aotgrad.neg, aotgrad.ones(2))[0] == [-1, -1]


@alone
def test_a_full_disk_a_kill_while_writing_and_a_read_only_folder(tmp_path):
    aotgrad.compile(aotgrad.abs)(aotgrad.ones(2))  # loads the runtime
    os.chdir(tmp_path)
    os.environ["AOTGRAD_CACHE_DIR"] = "."

    assert in_fork(lambda: (limit_files(100, signal.SIG_IGN), negate())) == 0
    assert os.listdir() == []
    for size in (0, 10, 500):
        assert in_fork(lambda size=size: (limit_files(size, signal.SIG_DFL), negate())) == -signal.SIGXFSZ
    assert sorted(map(os.path.getsize, os.listdir())) == [0, 10, 500]
    assert [afresh(aotgrad.neg, aotgrad.ones(2)) for _ in range(2)] == [([-1, -1], True), ([-1, -1], False)]

    for name in os.listdir():
        os.chmod(name, 0o444)
    os.chmod(".", 0o555)
    if os.geteuid() == 0:
        os.seteuid(65534)  # for whom it is as a cache that came with a container's image
    assert afresh(aotgrad.neg, aotgrad.ones(2)) == ([-1, -1], False)
    assert [afresh(aotgrad.neg, aotgrad.ones(3)) for _ in range(2)] == [([-1, -1, -1], True)] * 2


@pytest.mark.parametrize("mode", [0o770, 0o707, 0o1777], ids=oct)
def test_a_folder_that_others_can_write_is_neither_read_nor_written(home, mode):
    cache.fetch("key", lambda: b"old")
    home.chmod(mode)
    with pytest.warns(UserWarning, match="other users can write") as warned:
        assert [cache.fetch("key", lambda: b"new") for _ in range(2)] == [b"new"] * 2
    home.chmod(0o755)
    assert len(warned) == 1 and cache.fetch("key", lambda: b"newer") == b"old"


def test_a_folder_of_another_user_is_not_read(home, monkeypatch):
    cache.fetch("key", lambda: b"old")
    if os.geteuid() == 0:
        os.chown(home, 65534, -1)
    else:
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    with pytest.warns(UserWarning, match="other users can write"):
        assert cache.fetch("key", lambda: b"new") == b"new"


@pytest.mark.parametrize(
    "change",
    [
        lambda entry: entry.chmod(0o620),
        lambda entry: entry.chmod(0o602),
        lambda entry: entry.symlink_to(entry.rename(entry.parent.parent / "elsewhere")),
        lambda entry: (entry.unlink(), os.mkfifo(entry, 0o600)),
        lambda entry: os.chown(entry, 65534, -1) if os.geteuid() == 0 else pytest.skip("only root gives files away"),
    ],
    ids=["group can write", "all can write", "link", "pipe", "another's"],
)
def test_an_entry_that_is_not_a_private_file_is_replaced(home, change):
    cache.fetch("key", lambda: b"old")
    change(*home.iterdir())
    assert cache.fetch("key", lambda: b"new") == cache.fetch("key", lambda: b"newer") == b"new"


def test_a_lax_umask_leaves_the_cache_private(home):
    usual = os.umask(0)
    try:
        assert cache.fetch("key", lambda: b"old") == cache.fetch("key", lambda: b"new") == b"old"
    finally:
        os.umask(usual)


def test_another_processor_shares_nothing(home, monkeypatch):
    here = target.host()
    assert afresh(aotgrad.neg, aotgrad.ones(2))[1]
    feature, cpu = ("popcnt", "k8") if here.is_x86 else ("crc", "cortex-a53")
    for other in ({"features": here.features.replace(f"+{feature}", f"-{feature}")}, {"cpu": cpu}):
        monkeypatch.setattr("aotgrad.codegen.jit.host", lambda other=other: dataclasses.replace(here, **other))
        assert afresh(aotgrad.neg, aotgrad.ones(2)) == ([-1, -1], True)


def product_and_maths():
    x = aotgrad.full((200, 200), 0.5)
    print(*afresh(lambda x: (x @ x).log().exp().mean().round(), x))


@pytest.mark.skipif(not ALL_ROWS or platform.machine() != "x86_64", reason="runs all of Python under emulation")
def test_a_cache_moves_to_a_processor_without_avx(tmp_path):
    require_tool("qemu-x86_64")
    older = ("qemu-x86_64", "-cpu", "Nehalem")
    runs = (run_alone(product_and_maths, prefix=each, AOTGRAD_CACHE_DIR=tmp_path) for each in ((), older, older, ()))
    assert [each.stdout for each in runs] == ["50.0 True\n"] * 2 + ["50.0 False\n"] * 2


def test_the_entries_used_last_stay_within_the_limit(home, monkeypatch):
    monkeypatch.setenv("AOTGRAD_CACHE_MEGABYTES", "1")
    cache.fetch("kept", lambda: b"first")
    (home / "notes.txt").write_text("not ours")
    for number in range(30):
        for entry in home.iterdir():
            os.utime(entry, (0, entry.stat().st_mtime - 1))
        assert cache.fetch("kept", lambda: b"again") == b"first"
        cache.fetch(str(number), lambda: bytes(100_000))
        assert sum(entry.stat().st_size for entry in home.iterdir()) <= 1 << 20
    assert (home / "notes.txt").exists()


def test_processes_share_it(tmp_path):
    program = "import aotgrad; print(aotgrad.compile(lambda x: (x * 3).sum())(aotgrad.ones(5)).item())"
    settings = {"env": os.environ | {"AOTGRAD_CACHE_DIR": str(tmp_path)}, "stdout": subprocess.PIPE, "text": True}
    racing = [subprocess.Popen([sys.executable, "-c", program], **settings) for _ in range(2)]
    assert [each.communicate()[0] for each in racing] == ["15.0\n"] * 2
    without_llvm = f"from aotgrad.codegen import target; del target.Optimized.object_code; {program}"
    assert subprocess.run([sys.executable, "-c", without_llvm], check=True, **settings).stdout == "15.0\n"

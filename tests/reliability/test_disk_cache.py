"""Compiled code is kept on disk, and whatever happens to it there changes no result."""

import os
import subprocess
import sys

import pytest
from probes import python_calls

import aotgrad
from aotgrad.codegen import cache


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
    racing = [subprocess.Popen([sys.executable, "-c", program], **settings) for _ in range(3)]
    assert [each.communicate()[0] for each in racing] == ["15.0\n"] * 3
    without_llvm = f"from aotgrad.codegen import target; del target.Optimized.object_code; {program}"
    assert subprocess.run([sys.executable, "-c", without_llvm], check=True, **settings).stdout == "15.0\n"

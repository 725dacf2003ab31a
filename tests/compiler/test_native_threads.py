import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from compiler_helpers import assert_identical, normal

import aotgrad
import aotgrad.nn.functional as F
from aotgrad.autograd import grad
from aotgrad.runtime import threads


@pytest.fixture
def set_threads():
    before = aotgrad.get_num_threads()
    yield aotgrad.set_num_threads
    aotgrad.set_num_threads(before)


@aotgrad.compile
def step(x, weight):
    loss = F.layer_norm(x @ weight, (200,)).softmax(1).square().sum()
    return loss.detach(), x.sum(0).detach(), *grad(loss, [x, weight])


def arguments(seed=0):
    return [aotgrad.from_numpy(normal(*shape, seed=seed)).requires_grad_() for shape in ((1001, 300), (300, 200))]


def assert_all_identical(actual, expected):
    for a, b in zip(actual, expected, strict=True):
        assert_identical(a.numpy(), b.numpy())


def test_the_thread_count_does_not_change_a_bit(set_threads):
    assert "parallel parts" in step.dump(*arguments(), stage="kernels")
    set_threads(1)
    expected = step(*arguments())
    for count in (2, 3, 8):
        set_threads(count)
        for _ in range(5):
            assert_all_identical(step(*arguments()), expected)


def test_python_threads_share_the_pool(set_threads):
    set_threads(3)
    inputs = [arguments(seed) for seed in range(4)]
    expected = [step(*each) for each in inputs]
    with ThreadPoolExecutor(4) as callers:
        for actual, wanted in zip(callers.map(lambda each: step(*each), inputs * 10), expected * 10, strict=True):
            assert_all_identical(actual, wanted)


def run_script(text):
    prelude = """
        import os, time, aotgrad
        total = aotgrad.compile(lambda x: x.exp().sum())
        x = aotgrad.zeros(1 << 20)
        def threads():
            return len(os.listdir("/proc/self/task"))
    """
    script = textwrap.dedent(prelude) + textwrap.dedent(text)
    environment = {**os.environ, "AOTGRAD_NUM_THREADS": "3", "OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_a_replaced_pool_stops_its_threads():
    script = """
        for count in (8, 5, 2):
            aotgrad.set_num_threads(count)
            total(x)
        while threads() > 2:  # a joined thread lingers in the list for a moment
            time.sleep(0.01)
        print(threads())
    """
    assert run_script(script) == ["2"]


def test_long_float32_sums_do_not_drift():
    def sums(x):
        return (
            x.sum(),
            x.reshape(-1, 2).sum(0),
            x.reshape(-1, 40).sum(0),
            x.reshape(2, -1).sum(1),
            x.reshape(-1, 5)[:, :3].sum(),
            x.reshape(-1, 4, 5).sum((0, 2)),
            x[::7].sum(),
        )

    x = np.full(4_000_000, 0.1, np.float32)
    exact = sums(x.astype(np.float64))
    for actual, expected in zip(aotgrad.compile(sums)(aotgrad.from_numpy(x)), exact, strict=True):
        np.testing.assert_allclose(actual.numpy(), expected, rtol=2e-6)


def fake_process(folder, groups, mounts, files):
    """A folder like /proc/self, whose control groups are mounted within it."""
    lines = [f"1 1 0:1 {root} {folder / point} rw shared:1 - {kind} none rw" for root, point, kind in mounts]
    for name, text in {"cgroup": groups, "mountinfo": "\n".join(lines), **files}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text + "\n")
    return folder


def version_1(quota):
    files = {"cpu/cpu.cfs_quota_us": quota, "cpu/cpu.cfs_period_us": "100000"}
    return "4:memory:/box\n3:cpu,cpuacct:/box", [("/box", "memory", "cgroup"), ("/box", "cpu", "cgroup")], files


def version_2(outer, inner):
    return "0::/pod/box", [("/", "v2", "cgroup2")], {"v2/pod/cpu.max": outer, "v2/pod/box/cpu.max": inner}


@pytest.mark.parametrize(
    ("setup", "cores"),
    [
        (version_1("250000"), 2.5),
        (version_1("-1"), np.inf),
        (version_2("max 100000", "50000 100000"), 0.5),
        (version_2("300000 100000", "max 100000"), 3),
        (version_2("max 100000", "max 100000"), np.inf),
        (version_2("max 100000", "nonsense"), np.inf),
        (("", [], {}), np.inf),
    ],
)
def test_the_quota_is_that_of_the_strictest_control_group(setup, cores, tmp_path):
    assert threads.cpu_quota(fake_process(tmp_path, *setup)) == cores


@pytest.mark.parametrize(("quota", "count"), [(0.5, 1), (2.5, 3), (100, 8), (np.inf, 8)])
def test_the_default_number_of_threads_respects_affinity_and_quota(quota, count, monkeypatch):
    monkeypatch.delenv("AOTGRAD_NUM_THREADS", raising=False)
    monkeypatch.setattr(threads, "_chosen", None)
    monkeypatch.setattr(threads, "cpu_quota", lambda: quota)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(8))
    assert aotgrad.get_num_threads() == count

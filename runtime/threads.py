"""How many threads compiled code may use."""

import math
import operator
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path

MAX_THREADS = 256
_chosen: int | None = None
_default_limit = MAX_THREADS


def usable_cores() -> int:
    """Those that the process may run on, or fewer if its container has a quota of CPU time."""
    return max(1, math.ceil(min(len(os.sched_getaffinity(0)), cpu_quota())))


@cache
def cpu_quota(process: Path = Path("/proc/self")) -> float:
    """The cores' worth of time that the strictest control group around a process allows. Infinite without a limit."""
    try:
        return min(map(_quota_of, _control_groups(process)), default=math.inf)
    except (OSError, ValueError):
        return math.inf


def _control_groups(process: Path) -> Iterator[Path]:
    """The folders of its groups that can limit CPU time, in either version of cgroups, and of their ancestors."""
    groups = {}
    for line in (process / "cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = Path(path)
    for line in (process / "mountinfo").read_text().splitlines():
        mount, _, file_system = line.partition(" - ")
        root, mount_point = mount.split()[3:5]
        if (group := groups.get(file_system.partition(" ")[0])) is not None:
            within = group.relative_to(root) if group.is_relative_to(root) else Path()
            yield from (mount_point / each for each in (within, *within.parents))


def _quota_of(group: Path) -> float:
    files = [group / name for name in ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    quota, period = [word for file in files if file.exists() for word in file.read_text().split()] or ("max", "")
    return math.inf if quota in ("max", "-1") else int(quota) / int(period)


def get_num_threads() -> int:
    """The threads that compiled code uses: `AOTGRAD_NUM_THREADS`, or one for each usable core."""
    if _chosen is not None:
        return _chosen
    text = os.environ.get("AOTGRAD_NUM_THREADS", "").strip()
    if not text:
        return min(usable_cores(), _default_limit)
    if not text.isdecimal() or not 1 <= int(text) <= MAX_THREADS:
        raise ValueError(f"AOTGRAD_NUM_THREADS must be a whole number from 1 to {MAX_THREADS}, got {text!r}")
    return int(text)


def choose_num_threads(count: int) -> None:
    global _chosen
    if not 1 <= operator.index(count) <= MAX_THREADS:
        raise RuntimeError(f"set_num_threads: expected a count from 1 to {MAX_THREADS}, got {count}")
    _chosen = operator.index(count)


def limit_default(count: int) -> None:
    """For a process that shares its cores with others."""
    global _default_limit
    _default_limit = min(count, MAX_THREADS)

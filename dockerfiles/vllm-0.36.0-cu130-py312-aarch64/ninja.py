#!/opt/venv/bin/python -IS
"""Stands before the real ninja on PATH, and gives it no more jobs than the memory can hold.

ninja starts a job for each core, and one CUDA compiler process can take 3.5 GB.
An explicit -j wins, then MAX_JOBS.
"""

from __future__ import annotations

import math
import os
import re
import shutil
import signal
import sys
from collections.abc import Iterator
from pathlib import Path

BYTES_PER_JOB = 4 << 30

# A cgroup's memory limit, its usage, and the prefix of its totals in memory.stat: version 2, then 1.
MEMORY_FILES = (
    ("memory.max", "memory.current", ""),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
)


def read(path: Path) -> str:
    try:
        return path.read_text("utf-8", "replace").strip()
    except OSError:
        return ""


def number(text: str) -> int | None:
    """None for a missing file, and for "max" and "-1", which mean that there is no limit."""
    return int(text) if text.isdecimal() else None


def entry(table: str, name: str) -> int | None:
    found = re.search(rf"^{name}:? +(\d+)", table, re.MULTILINE)
    return int(found[1]) if found else None


def cgroups(root: Path, controller: str) -> Iterator[Path]:
    """The folders of this process's cgroup and its ancestors, all of whose limits hold.

    A container often has its own cgroup mounted at the top, so the deeper folders need not exist.
    """
    for line in read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:
            mount = root / "sys/fs/cgroup"
        elif controller in controllers.split(","):
            mount = root / "sys/fs/cgroup" / controller
        else:
            continue
        own = Path(path.lstrip("/"))
        yield from (mount / folder for folder in (own, *own.parents))


def free_memory(root: Path) -> Iterator[int]:
    """The bytes left on the host, and under each limit. The file cache gives way, so it counts as free."""
    kibibytes = entry(read(root / "proc/meminfo"), "MemAvailable")
    if kibibytes is not None:
        yield kibibytes * 1024
    for folder in cgroups(root, "memory"):
        for limit_file, usage_file, prefix in MEMORY_FILES:
            limit = number(read(folder / limit_file))
            if limit is None:
                continue
            usage = number(read(folder / usage_file)) or 0
            stat = read(folder / "memory.stat")
            cache = sum(entry(stat, prefix + kind) or 0 for kind in ("active_file", "inactive_file"))
            yield limit - max(usage - cache, 0)


def core_quotas(root: Path) -> Iterator[int]:
    for folder in cgroups(root, "cpu"):
        version_2 = read(folder / "cpu.max").split()
        version_1 = [read(folder / "cpu.cfs_quota_us"), read(folder / "cpu.cfs_period_us")]
        quota, period = map(number, version_2 or version_1)
        if quota and period:
            yield math.ceil(quota / period)


def default_jobs(root: Path, cores: int) -> int:
    """The jobs that fit, by the /proc and /sys under `root`."""
    by_memory = [free // BYTES_PER_JOB for free in free_memory(root)]
    return max(1, min([cores, *core_quotas(root), *by_memory]))


def real_ninja() -> str | None:
    for folder in os.get_exec_path():
        found = shutil.which("ninja", path=folder)
        if found and not os.path.samefile(found, __file__):
            return found
    return None


def main() -> None:
    ninja = real_ninja()
    if ninja is None:
        print("ninja: not found. Add it to the stack with `envbuild make --with ninja`.", file=sys.stderr)
        sys.exit(127)
    jobs = number(os.environ.get("MAX_JOBS", ""))
    if jobs is None:
        jobs = default_jobs(Path("/"), len(os.sched_getaffinity(0)))
    # Python ignores these, and the compilers would inherit that.
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored, signal.SIG_DFL)
    # ninja obeys the last -j, so the caller's own wins.
    os.execv(ninja, [ninja, "-j", str(jobs), *sys.argv[1:]])


if __name__ == "__main__":
    main()

"""What this process may use of its machine. In a container that is less than the machine has."""

from __future__ import annotations

import os
from pathlib import Path

_CGROUPS = Path("/sys/fs/cgroup")


def cpus(cgroups: Path = _CGROUPS) -> float:
    """How many processors it may keep busy, which a quota can make a fraction."""
    if hasattr(os, "sched_getaffinity"):
        allowed = len(os.sched_getaffinity(0))
    else:
        allowed = os.cpu_count() or 1
    limit = _words(cgroups / "cpu.max")
    if not limit:  # cgroup v1
        limit = _words(cgroups / "cpu/cpu.cfs_quota_us") + _words(cgroups / "cpu/cpu.cfs_period_us")
    if len(limit) != 2 or not limit[0].isdecimal():
        return allowed
    quota, period = limit
    return min(allowed, int(quota) / int(period))


def memory_bytes(cgroups: Path = _CGROUPS) -> int:
    allowed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        for limit in _words(cgroups / name):
            if limit.isdecimal():
                allowed = min(allowed, int(limit))
    return allowed


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []

"""What this process may use of its machine. In a container that is less than the machine has."""

from __future__ import annotations

import os
from pathlib import Path

_CGROUPS = Path("/sys/fs/cgroup")


def cpus(cgroups: Path = _CGROUPS) -> float:
    quota = _words(cgroups / "cpu.max") or [
        *_words(cgroups / "cpu/cpu.cfs_quota_us"),
        *_words(cgroups / "cpu/cpu.cfs_period_us"),
    ]
    allowed = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    return (
        min(allowed, int(quota[0]) / int(quota[1]))
        if len(quota) == 2 and quota[0].isdecimal()
        else allowed
    )


def memory_bytes(cgroups: Path = _CGROUPS) -> int:
    limits = [*_words(cgroups / "memory.max"), *_words(cgroups / "memory/memory.limit_in_bytes")]
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([installed, *(int(limit) for limit in limits if limit.isdecimal())])


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []

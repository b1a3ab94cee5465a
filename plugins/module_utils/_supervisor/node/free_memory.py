"""How much memory this process and its kin could still take."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_RESERVED_SHARE = 0.15


def beyond_reserve(root: Path = Path("/")) -> float:
    """Bytes that can be taken before the host, or a cgroup above us, is short. May be negative."""
    host = _numbers_in(root / "proc/meminfo")
    amounts = [(host["MemAvailable:"] - host["MemTotal:"] * _RESERVED_SHARE) * 1024]
    for limit, used in _cgroup_limits(root):
        amounts.append(limit * (1 - _RESERVED_SHARE) - used)
    return min(amounts)


def _cgroup_limits(root: Path) -> Iterator[tuple[int, int]]:
    """Each with what is used of it, less the page cache."""
    for line in (root / "proc/self/cgroup").read_text().splitlines():
        _number, controllers, path = line.split(":", 2)
        for group in (Path(path), *Path(path).parents):
            with suppress(OSError, KeyError, ValueError):  # it has no limit
                if not controllers:
                    yield _of_version_2(root / f"sys/fs/cgroup{group}")
                elif controllers == "memory":
                    yield _of_version_1(root / f"sys/fs/cgroup/memory{group}")


def _of_version_2(folder: Path) -> tuple[int, int]:
    limit = int((folder / "memory.max").read_text())
    stat = _numbers_in(folder / "memory.stat")
    cache = stat["active_file"] + stat["inactive_file"]
    return limit, int((folder / "memory.current").read_text()) - cache


def _of_version_1(folder: Path) -> tuple[int, int]:
    stat = _numbers_in(folder / "memory.stat")
    return stat["hierarchical_memory_limit"], stat["total_rss"] + stat["total_shmem"]


def _numbers_in(path: Path) -> dict[str, int]:
    numbers = {}
    for line in path.read_text().splitlines():
        name, number = line.split()[:2]
        numbers[name] = int(number)
    return numbers

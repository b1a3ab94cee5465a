"""The ranks among an attempt's processes."""

from __future__ import annotations

from pathlib import Path

from ..._common import processes


def ranks_of(attempt_id: str) -> list[int]:
    """Those that torchrun started, without their data loaders and other children."""
    parents = processes.members(attempt_id)
    ranked = set(filter(_has_rank, parents))
    return sorted(pid for pid in ranked if parents[pid] not in ranked)


def frozen(attempt_id: str) -> list[int]:
    """The processes that a signal or a debugger has stopped."""
    return sorted(pid for pid in processes.members(attempt_id) if processes.stat_of(pid)[:1] in ([b"T"], [b"t"]))


def _has_rank(pid: int) -> bool:
    try:
        return b"\0LOCAL_RANK=" in b"\0" + Path(f"/proc/{pid}/environ").read_bytes()
    except OSError:
        return False

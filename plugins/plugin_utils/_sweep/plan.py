"""In which order a sweep checks its hosts. Nothing here does anything."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

from ...module_utils._history.protocol import LastCheck


class Candidate(NamedTuple):
    checked_at: str  # UTC, in ISO 8601; empty if it never was
    host: str
    pool: str


def checked_at(last_checks: Mapping[str, LastCheck], wanted: Collection[str]) -> str:
    """The time of the wanted check that ran longest ago, so that one half done is soon finished."""
    times = []
    for check in wanted:
        if check not in last_checks:
            return ""
        times.append(last_checks[check]["time"])
    return min(times, default="")


def batches(candidates: list[Candidate], size: int) -> list[list[str]]:
    """Each is of one pool, and they come in the order of their longest unchecked host.

    A pool's last host joins the batch before it, as the network checks need a peer.
    """
    by_pool: dict[str, list[Candidate]] = defaultdict(list)
    for candidate in sorted(candidates):
        by_pool[candidate.pool].append(candidate)

    groups = []
    for pool in by_pool.values():
        of_pool = [pool[start : start + size] for start in range(0, len(pool), size)]
        if len(of_pool) > 1 and len(of_pool[-1]) == 1:
            last = of_pool.pop()
            of_pool[-1] += last
        groups += of_pool

    ordered = []
    for group in sorted(groups):
        ordered.append([candidate.host for candidate in group])
    return ordered

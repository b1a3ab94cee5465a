"""Decides which hosts are repaired, in which order, and how many may be out. It does nothing."""

from __future__ import annotations

import math
from collections import Counter, OrderedDict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from ...module_utils._common.findings import Finding, FleetError
from ...module_utils._common.text import some
from ...module_utils._repair.progress import Entry

UNFINISHED = ("taking_out", "out", "putting_in")


@dataclass(frozen=True)
class Standing:
    """Whether a host is in service, and what keeps it from it."""

    pool: str
    out_reason: str | None = None  # None unless it is out for maintenance
    cordoned: bool = False  # by anyone
    failed_checks: list[str] = field(default_factory=list)  # whose quarantine or gate holds it
    is_node_ready: bool = False  # False without a Node

    @property
    def is_out(self) -> bool:
        return self.out_reason is not None

    @property
    def is_closed(self) -> bool:
        return self.is_out or self.cordoned


@dataclass(frozen=True)
class Turn:
    hosts: list[str]
    refusals: dict[str, Finding]  # only if nobody may go: those who come back make room


def is_current(entry: Entry | None, standing: Standing) -> bool:
    """False once the host is back in service, whether a repair or an operator did that."""
    if entry is None or entry["stage"] == "back":
        return False
    return standing.is_out or entry["stage"] == "taking_out"


def has_come_back(entry: Entry | None, standing: Standing) -> bool:
    return entry is not None and entry["stage"] in ("putting_in", "back") and not standing.is_out


def is_operators(entry: Entry | None, standing: Standing) -> bool:
    """Whether it is out for a reason that no repair gave."""
    if not standing.is_out:
        return False
    if entry is None or not is_current(entry, standing):
        return True
    return entry["out_reason"] != standing.out_reason


def why_faulty(entry: Entry | None, standing: Standing, faults: list[Finding]) -> str | None:
    """None if nothing calls for a repair. `faults` are the errors of its health check."""
    if faults:
        return some(dict.fromkeys(fault.code for fault in faults), 3)
    if standing.failed_checks:
        return f"failed the {' and the '.join(standing.failed_checks)} check"
    if entry is None or not is_current(entry, standing):
        return None
    if entry["stage"] == "failed":
        return f"its last repair failed ({entry['failure']})"
    return "its last repair was interrupted"


def is_only_unreadable(entry: Entry | None, standing: Standing, faults: list[Finding]) -> bool:
    """The host is up, and all that is wrong may be our own key, rights or a missing Python."""
    if not faults or why_faulty(entry, standing, []):
        return False
    perhaps_ours = ["module_failed", "driver_no_permission"]
    if standing.is_node_ready:
        perhaps_ours.append("unreachable")
    return all(fault.code in perhaps_ours for fault in faults)


def require_some_contact(health: Mapping[str, list[Finding]]) -> None:
    """If no host at all can be checked, the fault is more likely a key or a route of ours."""
    silences = []
    for findings in health.values():
        if findings and findings[0].code in ("unreachable", "module_failed"):
            silences.append(findings[0])
    if len(health) > 1 and len(silences) == len(health):
        first = silences[0]
        message = f"None of {len(health)} hosts can be checked, so none is taken out."
        fix = f"{first.fix} If the hosts are at fault, name them in --limit."
        raise FleetError(first.code, f"{message} {first.message}", fix)


def in_order(
    hosts: list[str], standings: Mapping[str, Standing], faulty: Collection[str]
) -> list[str]:
    """The closed ones first, as their return makes room. Healthy ones can wait the longest."""
    return sorted(hosts, key=lambda host: (not standings[host].is_closed, host not in faulty))


def most_closed(pool_size: int, percent: float) -> int:
    """Even the smallest pool may repair one host."""
    return max(1, math.floor(pool_size * percent / 100))


def next_wave(
    waiting: list[str],
    standings: Mapping[str, Standing],
    claimed: Collection[str],
    at_once: int,
    percent: float,
) -> Turn:
    """`standings` has the whole fleet. `claimed` are the hosts that other repairs work on."""
    pools = _Pools(standings, claimed, percent)
    hosts = pools.close_next(waiting, at_once)
    if hosts:
        return Turn(hosts, {})
    return Turn([], pools.refusals(waiting))


def all_waves(
    waiting: list[str],
    standings: Mapping[str, Standing],
    claimed: Collection[str],
    at_once: int,
    percent: float,
) -> tuple[list[list[str]], dict[str, Finding]]:
    """Supposing that every host passes. The findings are of those whose turn never comes."""
    pools = _Pools(standings, claimed, percent)
    left = OrderedDict.fromkeys(waiting)  # unlike a dict, it is quick to shorten from the front
    waves = []
    while hosts := pools.close_next(left, at_once):
        waves.append(hosts)
        for host in hosts:
            pools.reopen(host)
            del left[host]
    return waves, pools.refusals(left)


class _Pools:
    """Which hosts of each pool are closed, and whether one more may be."""

    def __init__(
        self, standings: Mapping[str, Standing], claimed: Collection[str], percent: float
    ) -> None:
        self._standings = standings
        self._percent = percent
        self._sizes = Counter(standing.pool for standing in standings.values())
        self._closed: dict[str, dict[str, None]] = {pool: {} for pool in self._sizes}  # in order
        for host, standing in standings.items():
            if standing.is_closed or host in claimed:
                self._closed[standing.pool][host] = None

    def close_next(self, waiting: Iterable[str], at_once: int) -> list[str]:
        hosts = []
        for host in waiting:
            standing = self._standings[host]
            closed = self._closed[standing.pool]
            if standing.is_closed or len(closed) < self._most_closed(standing.pool):
                hosts.append(host)
                closed[host] = None
            if len(hosts) == at_once:
                break
        return hosts

    def reopen(self, host: str) -> None:
        del self._closed[self._standings[host].pool][host]

    def refusals(self, waiting: Iterable[str]) -> dict[str, Finding]:
        why = {}
        for pool, closed in self._closed.items():
            why[pool] = (
                f"the pool {pool} has {len(closed)} of its {self._sizes[pool]} hosts closed "
                f"({some(closed, 4)}), and {self._most_closed(pool)} may be."
            )
        fix = f"Put others back first, or raise repair_max_out_percent from {self._percent:g}."
        refusals = {}
        for host in waiting:
            message = f"{host} was not taken out: {why[self._standings[host].pool]}"
            refusals[host] = Finding("repair_refused", message, fix, host=host)
        return refusals

    def _most_closed(self, pool: str) -> int:
        return most_closed(self._sizes[pool], self._percent)

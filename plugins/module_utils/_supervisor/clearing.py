"""Ends an attempt's ranks on its hosts, and lets the hosts go when the run is over."""

from __future__ import annotations

import asyncio
import logging

from .._common.findings import Finding
from .._common.processes import GRACE
from .journal import Attempt, Journal
from .nodes import Nodes

_BRIEFLY = 2  # seconds, for hosts that are asked again or given up on

log = logging.getLogger("supervisor")


async def ask_to_stop(nodes: Nodes, attempt_id: str, hosts: list[str]) -> list[str]:
    """Gives the ranks stop_timeout to save and end. Returns the hosts that answered."""
    grace = nodes.settings["stop_timeout"]
    arguments = {
        "attempt_id": attempt_id,
        "signal_name": nodes.settings["stop_signal"],
        "grace": grace,
    }
    answers, _problems = await nodes.each_if_there(
        hosts, "ask_to_stop", arguments, extra_time=grace
    )
    return list(answers)


async def clear(nodes: Nodes, journal: Journal, attempt: Attempt, hosts: list[str]) -> list[str]:
    """Returns the hosts on which its processes are gone. The others become suspects."""
    patience = nodes.settings["node_timeout"]
    arguments = {"attempt_id": journal.attempt_id(attempt), "patience": patience}
    cleared, problems = await nodes.each_if_there(
        hosts, "clear", arguments, extra_time=patience + GRACE
    )
    for problem in problems:
        log.warning("%s", problem)
        is_unkillable = problem.code == "rank_unkillable"
        journal.suspects[str(problem.host)] = "rank_unkillable" if is_unkillable else "node_lost"
    return list(cleared)


async def sweep(nodes: Nodes, journal: Journal, current: Attempt) -> None:
    """Ends the ranks on hosts that were replaced while out of reach, as soon as those return."""
    stale = {}
    for attempt in journal.counted:
        for host in attempt.hosts:
            if host in journal.suspects and host not in current.hosts:
                stale[host] = journal.attempt_id(attempt)

    async def clear_host(host: str) -> None:
        arguments = {"attempt_id": stale[host], "patience": _BRIEFLY}
        await nodes.call_if_there(host, "clear", arguments, extra_time=_BRIEFLY + GRACE)

    while stale:
        cleared, _problems = await nodes.each(stale, clear_host)
        for host in cleared:
            del stale[host]
        await asyncio.sleep(_BRIEFLY)


async def release(nodes: Nodes, hosts: list[str], *, finished: bool) -> list[Finding]:
    """Returns a finding for each host that may still have ranks."""
    arguments = {"finished": finished, "patience": _BRIEFLY}
    _answers, problems = await nodes.each_if_there(
        hosts, "release", arguments, extra_time=_BRIEFLY + GRACE
    )
    return problems

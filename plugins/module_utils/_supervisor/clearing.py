"""Ends an attempt's ranks on its hosts, and lets the hosts go when the run is over."""

from __future__ import annotations

import asyncio
import logging

from .._common.processes import GRACE
from .journal import Attempt, Journal
from .nodes import Nodes
from .protocol import AgentCalls, call_to

_BRIEFLY = 2  # seconds, for hosts that are asked again or given up on

log = logging.getLogger("supervisor")


async def ask_to_stop(nodes: Nodes, attempt_id: str, hosts: list[str]) -> list[str]:
    """Gives the ranks stop_timeout to save and end. Returns the hosts that answered."""
    grace = nodes.settings["stop_timeout"]
    signal_name = nodes.settings["stop_signal"]
    call = call_to(
        AgentCalls.ask_to_stop, attempt_id=attempt_id, signal_name=signal_name, grace=grace
    )
    answers, _problems = await nodes.ask_each_if_there(hosts, call, extra_time=grace)
    return list(answers)


async def clear(nodes: Nodes, journal: Journal, attempt: Attempt, hosts: list[str]) -> list[str]:
    """Returns the hosts on which its processes are gone. The others become suspects."""
    patience = nodes.settings["node_timeout"]
    call = call_to(AgentCalls.clear, attempt_id=journal.attempt_id(attempt), patience=patience)
    cleared, problems = await nodes.ask_each_if_there(hosts, call, extra_time=patience + GRACE)
    for problem in problems:
        log.warning("%s", problem)
        cause = "rank_unkillable" if problem.code == "rank_unkillable" else "node_lost"
        journal.suspects[str(problem.host)] = cause
    return list(cleared)


async def sweep(nodes: Nodes, journal: Journal, current: Attempt) -> None:
    """Ends the ranks on hosts that were replaced while out of reach, as soon as those return."""
    left_behind = {}  # by host, the id of its last attempt
    for attempt in journal.counted:
        for host in attempt.hosts:
            if host in journal.suspects and host not in current.hosts:
                left_behind[host] = journal.attempt_id(attempt)

    async def clear_host(host: str) -> None:
        call = call_to(AgentCalls.clear, attempt_id=left_behind[host], patience=_BRIEFLY)
        await nodes.ask_if_there(host, call, extra_time=_BRIEFLY + GRACE)

    while left_behind:
        cleared, _problems = await nodes.each(left_behind, clear_host)
        for host in cleared:
            del left_behind[host]
        await asyncio.sleep(_BRIEFLY)


async def release(nodes: Nodes, hosts: list[str], *, finished: bool) -> list[str]:
    """Returns the hosts that may still have ranks."""
    call = call_to(AgentCalls.release, finished=finished, patience=_BRIEFLY)
    _answers, problems = await nodes.ask_each_if_there(hosts, call, extra_time=_BRIEFLY + GRACE)
    return [str(problem.host) for problem in problems]

"""Whether a host that does not answer is lost, or only out of the orchestrator's reach."""

from __future__ import annotations

from collections.abc import Collection
from itertools import islice

from .nodes import Nodes

_WITNESSES = 3  # of the run's hosts, and as many spares
_PATIENCE = 5  # seconds


async def is_only_host_silent(
    nodes: Nodes, host: str, hosts: Collection[str], *, heard_others: bool
) -> bool:
    """True if another host answers, and this one still does not.

    `hosts` are the attempt's, and `heard_others` says that another of them has just reported.
    """
    async with nodes.with_new_connections() as fresh:
        if not heard_others:
            others = (each for each in hosts if each != host)
            spares = (each for each in nodes.settings["usable_spares"] if each not in hosts)
            witnesses = [*islice(others, _WITNESSES), *islice(spares, _WITNESSES)]
            if not await _any_answers(fresh, witnesses):
                return False
        return not await _any_answers(fresh, [host])


async def _any_answers(nodes: Nodes, hosts: list[str]) -> bool:
    answers, _problems = await nodes.each(hosts, lambda host: nodes.greet(host, _PATIENCE))
    return bool(answers)

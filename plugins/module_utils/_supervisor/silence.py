"""Whether a host that does not answer is lost, or only out of the orchestrator's reach."""

from __future__ import annotations

from collections.abc import Sequence

from .nodes import Nodes

_WITNESSES = 3  # of the run's hosts, and as many spares
_PATIENCE = 5  # seconds


async def is_only_host_silent(
    nodes: Nodes, host: str, others: Sequence[str], *, heard_others: bool
) -> bool:
    """True if another host answers, and this one still does not."""
    spares = [
        spare for spare in nodes.settings["usable_spares"] if spare != host and spare not in others
    ]
    witnesses = [] if heard_others else [*others[:_WITNESSES], *spares[:_WITNESSES]]
    async with nodes.with_new_connections() as fresh:

        async def answering(hosts: list[str]) -> list[str]:
            answers, _problems = await fresh.each(hosts, lambda each: fresh.greet(each, _PATIENCE))
            return list(answers)

        if not heard_others and not await answering(witnesses):
            return False
        return not await answering([host])

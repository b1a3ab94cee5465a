"""Starts an attempt's torchrun on all of its hosts."""

from __future__ import annotations

import math

from . import torchrun
from .journal import Attempt, Journal
from .nodes import Nodes
from .policy import Ending
from .protocol import AgentCalls, Ready, RunNote, call_to

_HOSTS_WITH_THE_LIST = 32  # if each host got the list of all, that would grow with their square


async def launch(
    nodes: Nodes, journal: Journal, attempt: Attempt, hosts: dict[str, Ready]
) -> Ending | None:
    """Gives the attempt its `logs`. Returns an ending instead if it failed on any host."""
    settings = nodes.settings
    attempt_id = journal.attempt_id(attempt)
    master = attempt.hosts[0]
    rendezvous = torchrun.rendezvous_on(master, hosts[master], settings)
    env = torchrun.environment(settings, journal, attempt)
    job = nodes.job
    node_ranks = {host: node_rank for node_rank, host in enumerate(attempt.hosts)}

    async def launch_on(host: str) -> str:
        node_rank = node_ranks[host]
        note = _note_for(node_rank, journal, attempt)
        command = torchrun.command(settings, attempt_id, node_rank, rendezvous)
        call = call_to(
            AgentCalls.launch, attempt_id=attempt_id, command=command, env=env, job=job, note=note
        )
        return await nodes.ask(host, call)

    logs, problems = await nodes.each(attempt.hosts, launch_on)
    if problems:
        problem = problems[0]
        cause = "node_lost" if problem.code == "node_lost" else "launch_failed"
        return Ending(cause, problem.host, str(problem))
    attempt.logs = logs
    return None


def _note_for(node_rank: int, journal: Journal, attempt: Attempt) -> RunNote:
    # They are spread over the run, so that no one rack has them all.
    stride = math.ceil(len(attempt.hosts) / _HOSTS_WITH_THE_LIST)
    return RunNote(
        identity=journal.identity,
        hosts=attempt.hosts if node_rank % stride == 0 else [],
        started=attempt.started,
        launch=attempt.launch,
        code=attempt.code_digest,
        datasets=journal.datasets,
        checkpoint_folder=None,
    )

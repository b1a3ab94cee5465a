"""Starts an attempt's torchrun on all of its hosts."""

from __future__ import annotations

from . import torchrun
from .journal import Attempt, Journal
from .nodes import Nodes
from .policy import Ending
from .protocol import AgentCalls, Ready, RunNote, call_to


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
    note = _note_for_hosts(journal, attempt)

    async def launch_on(host: str) -> str:
        node_rank = attempt.hosts.index(host)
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


def _note_for_hosts(journal: Journal, attempt: Attempt) -> RunNote:
    return RunNote(
        identity=journal.identity,
        hosts=attempt.hosts,
        started=attempt.started,
        launch=attempt.launch,
        code=attempt.code_digest,
        datasets=journal.datasets,
        checkpoint_folder=None,
    )

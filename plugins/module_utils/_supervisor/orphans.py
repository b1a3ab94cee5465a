"""Runs that no journal or supervisor can reach: the hosts know enough to adopt one, or to stop it."""

from __future__ import annotations

import secrets
import time

from .._common.findings import Finding, FleetError, Json
from .._common.text import some
from . import clearing, preflight
from .checkpoints.catalog import Catalog
from .checkpoints.guard import CheckpointGuard
from .journal import RANKS_LEFT, Attempt, Journal, identity_of
from .nodes import Nodes
from .protocol import Recalled


async def journal_from_hosts(settings: Json) -> tuple[Journal | None, list[Finding]]:
    """A journal for the attempt that is running on the hosts of `settings`, and the hosts that were silent.

    Raises FleetError if a supervisor is in charge of it.
    """
    async with Nodes(settings, Journal(settings["name"], "", {})) as nodes:
        recalled: dict[str, Recalled]
        recalled, silent = await nodes.each_if_there(settings["routes"], "recall", {})
    if claimed := [host for host, each in recalled.items() if each["claimed"]]:
        message = f"The run {settings['name']} on {some(claimed)} is supervised from another orchestrator or account."
        fix = "Manage it from there. If that host is dead, its claim ends within 10 minutes."
        raise FleetError("run_doubled", message, fix)
    running = {host: each for host, each in recalled.items() if each["running"]}
    if not running:
        return None, silent

    attempt_id = max((each["record"]["id"] for each in running.values()), key=_number_in)
    taking_part = {
        host: each for host, each in recalled.items() if each["record"].get("id") == attempt_id
    }
    journal = Journal(
        settings["name"], attempt_id.rpartition("-")[0], {}, owner=secrets.token_hex(4)
    )
    attempt = Attempt(_number_in(attempt_id), [], time.time())
    notes = [each["record"]["note"] for each in taking_part.values() if "note" in each["record"]]
    if notes:
        journal.identity, journal.datasets = notes[0]["identity"], notes[0]["datasets"]
        attempt.hosts, attempt.started = notes[0]["hosts"], notes[0]["started"]
        attempt.launch, attempt.code_digest = notes[0]["launch"], notes[0]["code"]
    else:  # the first release left no note, and had neither of these two
        journal.identity = identity_of(
            journal.id, {**settings, "code": None, "checkpoint_dir": None}
        )
        attempt.hosts, attempt.launch = (
            _by_node_rank(taking_part, settings["hosts"] or []),
            attempt.number,
        )
    journal.attempts, journal.first_attempt = [attempt], attempt.launch
    if settings["checkpoint_dir"]:
        journal.checkpoints = Catalog(settings["checkpoint_dir"])
    journal.warn(
        f"Its journal was lost, and was made anew from the hosts at attempt {attempt.number}."
    )
    return journal, silent


async def learn_baseline(settings: Json, journal: Journal) -> None:
    """What a stand-in must have, from the hosts as they are now."""
    inputs, datasets = preflight.possible_inputs(settings), journal.datasets
    async with Nodes(settings, journal) as nodes:
        surveys, _problems = await nodes.each(
            journal.attempts[-1].hosts, lambda host: nodes.survey(host, inputs, probe_cuda=False)
        )
    if surveys:
        preflight.record_baseline(journal, settings, list(surveys.values()))
    journal.datasets = datasets or journal.datasets


async def stop_on_hosts(settings: Json, journal: Journal, hosts: list[str]) -> None:
    """Does without a supervisor what one would do. Hosts that do not answer stay in `unreleased`."""
    async with Nodes(settings, journal) as nodes:
        if journal.attempts:
            answered = await clearing.ask_to_stop(
                nodes, journal.attempt_id(journal.attempts[-1]), hosts
            )
            await _keep_last_save(nodes, journal, answered)
        problems = await clearing.release(nodes, hosts, finished=False)
    used = {host for attempt in journal.attempts for host in attempt.hosts}
    journal.unreleased = [str(problem.host) for problem in problems if problem.host in used]
    journal.warnings = [each for each in journal.warnings if not each.startswith(RANKS_LEFT)]
    if attempt := journal.open_attempt:
        attempt.ended, attempt.cause = time.time(), "stopped"
    if journal.status == "running":
        journal.status, journal.reason, journal.waiting = (
            "stopped",
            "It was stopped on request.",
            None,
        )


async def _keep_last_save(nodes: Nodes, journal: Journal, hosts: list[str]) -> None:
    """Before the hosts are released, which removes the counts that show a save to be whole."""
    attempt = journal.attempts[-1]
    if not journal.checkpoints or journal.checkpoints.concluded >= attempt.number:
        return
    taking_part = [host for host in attempt.hosts if host in hosts]
    cleared = await clearing.clear(nodes, journal, attempt, taking_part)
    guard = CheckpointGuard(nodes, journal, journal.checkpoints, journal.note)
    await guard.after_attempt(attempt, cleared, logged_step_at=None)
    await guard.after_run(attempt.hosts)


def _number_in(attempt_id: str) -> int:
    return int(attempt_id.rpartition("-")[2])


def _by_node_rank(taking_part: dict[str, Recalled], declared: list[str]) -> list[str]:
    """A rank whose host cannot say goes to the host that was declared for it."""
    hosts = dict(enumerate(declared))
    for host, each in taking_part.items():
        if each["node_rank"] is not None:
            hosts[each["node_rank"]] = host
    return list(dict.fromkeys(hosts[rank] for rank in sorted(hosts)))

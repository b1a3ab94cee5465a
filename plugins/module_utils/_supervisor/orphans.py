"""Runs that have lost their journal or supervisor. The hosts know enough to adopt or stop one."""

from __future__ import annotations

import secrets
import time

from .._common.findings import Finding, FleetError
from .._common.text import some
from . import admission, clearing, policy, preflight
from .checkpoints.catalog import Catalog
from .checkpoints.guard import CheckpointGuard
from .host_lists import among
from .journal import RANKS_LEFT, Attempt, Journal, hosts_of, identity_of
from .nodes import Nodes
from .protocol import AgentCalls, Recalled, RunNote, call_to
from .settings import Settings


async def journal_from_hosts(settings: Settings) -> tuple[Journal | None, list[Finding]]:
    """A journal for the attempt that is running on the hosts, and a finding for each silent one.

    The journal is None if no attempt is running. Raises FleetError if a supervisor is in charge.
    """
    name = settings["name"]
    async with Nodes(settings, Journal(name, id="", identity={})) as nodes:
        call = call_to(AgentCalls.recall)
        recalled, silent = await nodes.ask_each_if_there(settings["routes"], call)

    claimed = [host for host in recalled if recalled[host]["claimed"]]
    if claimed:
        message = (
            f"The run {name} on {some(claimed)} is supervised from another orchestrator or account."
        )
        fix = "Manage it from there. If that host is dead, its claim ends within 10 minutes."
        raise FleetError("run_doubled", message, fix)

    running = [each["record"]["id"] for each in recalled.values() if each["running"]]
    if not running:
        return None, silent
    attempt_id = max(running, key=_number_in)
    taking_part = {}
    for host, each in recalled.items():
        if each["record"].get("id") == attempt_id:
            taking_part[host] = each
    return _journal_of(attempt_id, taking_part, settings), silent


async def learn_baseline(settings: Settings, journal: Journal) -> None:
    """Notes what a spare must have, from the hosts as they are now."""
    datasets_at_launch = journal.datasets
    inputs = preflight.possible_inputs(settings)
    async with Nodes(settings, journal) as nodes:
        surveys, _problems = await admission.survey_each(
            nodes, journal.last_hosts, inputs, probe_cuda=False
        )
    if surveys:
        preflight.record_baseline(journal, settings, list(surveys.values()))
    if datasets_at_launch:
        journal.datasets = datasets_at_launch


async def stop_on_hosts(settings: Settings, journal: Journal, hosts: list[str]) -> None:
    """Does without a supervisor what one would. Hosts that do not answer stay in `unreleased`."""
    async with Nodes(settings, journal) as nodes:
        if journal.attempts:
            attempt_id = journal.attempt_id(journal.attempts[-1])
            answered = await clearing.ask_to_stop(nodes, attempt_id, hosts)
            await _keep_last_save(nodes, journal, answered)
        unreached = await clearing.release(nodes, hosts, finished=False)

    used = hosts_of(journal.attempts)
    journal.unreleased = among(unreached, used)
    journal.warnings = [each for each in journal.warnings if not each.startswith(RANKS_LEFT)]
    attempt = journal.open_attempt
    if attempt:
        attempt.ended = time.time()
        attempt.cause = "stopped"
    if journal.status == "running":
        journal.end(policy.STOPPED.status, policy.STOPPED.reason)


def _journal_of(attempt_id: str, taking_part: dict[str, Recalled], settings: Settings) -> Journal:
    run_id = attempt_id.rpartition("-")[0]
    journal = Journal(settings["name"], run_id, identity={}, owner=secrets.token_hex(4))
    attempt = Attempt(_number_in(attempt_id), hosts=[], started=time.time())
    note = _fullest_note(taking_part)
    if note:
        journal.identity = note["identity"]
        journal.datasets = note["datasets"]
        attempt.hosts = note["hosts"] or _by_node_rank(taking_part, settings["hosts"])
        attempt.started = note["started"]
        attempt.launch = note["launch"]
        attempt.code_digest = note["code"]
    else:  # the first release left no note, and had neither of these two settings
        journal.identity = identity_of(run_id, {**settings, "code": None, "checkpoint_dir": None})
        attempt.hosts = _by_node_rank(taking_part, settings["hosts"])
        attempt.launch = attempt.number

    journal.attempts = [attempt]
    journal.first_attempt = attempt.launch
    if settings["checkpoint_dir"]:
        journal.checkpoints = Catalog(settings["checkpoint_dir"])
    journal.warn(
        f"Its journal was lost, and was made anew from the hosts at attempt {attempt.number}."
    )
    return journal


def _fullest_note(taking_part: dict[str, Recalled]) -> RunNote | None:
    records = [each["record"] for each in taking_part.values()]
    notes = [record["note"] for record in records if "note" in record]
    return max(notes, key=lambda note: len(note["hosts"]), default=None)


async def _keep_last_save(nodes: Nodes, journal: Journal, hosts: list[str]) -> None:
    """Before the hosts are released, which removes the counts that show a save to be whole."""
    attempt = journal.attempts[-1]
    if not journal.checkpoints or journal.checkpoints.concluded >= attempt.number:
        return
    taking_part = among(attempt.hosts, hosts)
    cleared = await clearing.clear(nodes, journal, attempt, taking_part)
    guard = CheckpointGuard(nodes, journal, journal.checkpoints, journal.note)
    await guard.after_attempt(attempt, cleared, logged_step_at=None)
    await guard.after_run(attempt.hosts)


def _number_in(attempt_id: str) -> int:
    return int(attempt_id.rpartition("-")[2])


def _by_node_rank(taking_part: dict[str, Recalled], declared: list[str]) -> list[str]:
    """A rank whose host cannot say goes to the host that was declared for it."""
    by_rank = dict(enumerate(declared))
    for host, each in taking_part.items():
        if each["node_rank"] is not None:
            by_rank[each["node_rank"]] = host
    hosts = [by_rank[rank] for rank in sorted(by_rank)]
    return list(dict.fromkeys(hosts))

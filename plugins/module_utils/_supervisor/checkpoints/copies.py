"""Gets each part of a save onto a second disk."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Sequence
from typing import NamedTuple

from ..._common.findings import Finding, FleetError
from ..._common.text import some
from ..protocol import call_to
from .briefing import Briefing
from .folders import Folders
from .keepers import Keepers
from .protocol import EMPTY_PART, CheckpointCalls, Save

_COPIES = 2
_MOST_TRIES = 4  # of hosts, for one part


class Outcome(NamedTuple):
    full_disks: list[Finding]
    unsafe: Finding | None  # None if every part is safe


async def make_safe(folders: Folders, save: Save, hosts: Sequence[str]) -> Outcome:
    """Sets the save's `holders` and `safe`. `hosts` are the attempt's, by node rank."""
    settings = folders.nodes.settings
    keepers = Keepers(hosts, settings["usable_spares"], settings["racks"])
    briefing = Briefing(folders)
    copies: list[Awaitable[list[Finding]]] = []
    for position, part_id in enumerate(save["parts"]):
        if part_id == EMPTY_PART:
            continue
        origin = hosts[position % len(hosts)]
        others = [host for host in keepers.of(origin) if not _is_away(folders, host)]
        # A host that was lost is asked last, as its silence takes time.
        others.sort(key=lambda host: folders.journal.suspects.get(host) == "node_lost")
        keepers.load.update(others[:1])
        candidates = [origin, *others[:_MOST_TRIES]]
        if not copies:  # whoever takes the first part needs the list at once
            briefing.add_recorders(candidates)
        copies.append(_copy_part(folders, briefing, save, position, candidates))
    problems = []
    for problems_of_part in await asyncio.gather(*copies):
        problems += problems_of_part

    note_safety(folders, save)
    full_disks = [problem for problem in problems if problem.code == "checkpoint_disk_full"]
    if save["safe"]:
        return Outcome(full_disks, unsafe=None)
    return Outcome(full_disks, _unsafe(folders, save, problems))


def note_safety(folders: Folders, save: Save) -> None:
    save["safe"] = not _holders_at_risk(folders, save)


async def _copy_part(
    folders: Folders, briefing: Briefing, save: Save, position: int, candidates: list[str]
) -> list[Finding]:
    """Tries one candidate after the other, and adds those that took it to the part's holders."""
    part_id = save["parts"][position]
    holders = save["holders"][position]
    problems = []
    for host in candidates:
        if _is_safe(folders, holders):
            break
        if host not in folders.opened:
            problems += await folders.open([host])
        if host not in folders.opened or folders.disk_of(host) in map(folders.disk_of, holders):
            continue
        sources = await folders.endpoints(holders)
        try:
            keep_copy = call_to(
                CheckpointCalls.keep_copy,
                part_id=part_id,
                endpoints=list(sources.values()),
                record=briefing.record_for(host),
                obsolete=await briefing.obsolete_on(host),
            )
            await folders.ask(host, keep_copy)
            holders.append(host)
        except FleetError as error:
            problems.append(error.finding.on(host))
            folders.forget(problems)
            if error.finding.code == "checkpoint_damaged":
                # The next snapshot then reads those files again.
                drop_damaged = call_to(CheckpointCalls.drop_damaged, part_id=part_id)
                await folders.ask_each(sources, drop_damaged)
                break
    return problems


def _holders_at_risk(folders: Folders, save: Save) -> list[list[str]]:
    """The holders of each part that the loss of one host would take."""
    at_risk = []
    for part_id, holders in zip(save["parts"], save["holders"]):
        if part_id != EMPTY_PART and not _is_safe(folders, holders):
            at_risk.append(holders)
    return at_risk


def _is_safe(folders: Folders, holders: list[str]) -> bool:
    staying = [host for host in holders if not _is_away(folders, host)]
    return len(staying) >= _COPIES or any(map(folders.is_shared, holders))


def _is_away(folders: Folders, host: str) -> bool:
    """A closed host that has no rank may be rebooted or wiped at any moment."""
    return host in folders.journal.closed and host not in folders.journal.last_hosts


def _unsafe(folders: Folders, save: Save, problems: list[Finding]) -> Finding:
    hosts = []
    for holders in _holders_at_risk(folders, save):
        hosts += holders
    if problems:
        why = problems[0].message
        fix = problems[0].fix
    else:
        why = "The run has no other host or spare to keep a copy."
        fix = "Add a spare, unless the folder is on shared storage."
    message = f"The newest save in {folders.catalog.folder} would be lost with {some(hosts)}. {why}"
    return Finding("checkpoint_unsafe", message, fix, "warning", next(iter(hosts), None))

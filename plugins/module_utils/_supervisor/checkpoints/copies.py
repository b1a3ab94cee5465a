"""Gets each part of a save onto a second disk."""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from ..._common.findings import Finding, FleetError
from ..._common.text import some
from .catalog import keepers_of_copy
from .folders import Folders
from .protocol import EMPTY_PART, Save

_COPIES = 2
_MOST_TRIES = 4  # of hosts, for one part


class Outcome(NamedTuple):
    full_disks: list[Finding]
    unsafe: Finding | None


async def make_safe(folders: Folders, save: Save, hosts: Sequence[str]) -> Outcome:
    """Sets the save's `holders` and `safe`. `hosts` are the attempt's, by node rank."""
    settings = folders.nodes.settings
    load: Counter[str] = Counter()
    copies = []
    for position, part_id in enumerate(save["parts"]):
        if part_id == EMPTY_PART:
            continue
        origin = hosts[position % len(hosts)]
        others = keepers_of_copy(origin, hosts, settings["usable_spares"], settings["racks"], load)
        # A host that was lost is asked last, as its silence takes time.
        others.sort(key=lambda host: folders.journal.suspects.get(host) == "node_lost")
        load.update(others[:1])
        copies.append(_copy_part(folders, save, position, [origin, *others[:_MOST_TRIES]]))
    problems = [problem for each in await asyncio.gather(*copies) for problem in each]

    note_safety(folders, save)
    full_disks = [problem for problem in problems if problem.code == "checkpoint_disk_full"]
    return Outcome(full_disks, None if save["safe"] else _unsafe(folders, save, problems))


def note_safety(folders: Folders, save: Save) -> None:
    at_risk = [holders for holders in _holders_of_parts(save) if not _is_safe(folders, holders)]
    save["safe"] = not at_risk


async def _copy_part(
    folders: Folders, save: Save, position: int, candidates: list[str]
) -> list[Finding]:
    part_id, holders = save["parts"][position], save["holders"][position]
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
            await folders.call(
                host,
                "keep_copy",
                part_id=part_id,
                endpoints=list(sources.values()),
                saves=folders.catalog.saves,
            )
            holders.append(host)
        except FleetError as error:
            problems.append(error.finding.on(host))
            folders.forget(problems)
            if error.finding.code == "checkpoint_damaged":
                # The next snapshot then reads those files again.
                await folders.call_each(sources, "drop_damaged", part_id=part_id)
                break
    return problems


def _holders_of_parts(save: Save) -> list[list[str]]:
    return [holders for part, holders in zip(save["parts"], save["holders"]) if part != EMPTY_PART]


def _is_safe(folders: Folders, holders: list[str]) -> bool:
    return len(holders) >= _COPIES or any(map(folders.is_shared, holders))


def _unsafe(folders: Folders, save: Save, problems: list[Finding]) -> Finding:
    alone = [holders for holders in _holders_of_parts(save) if not _is_safe(folders, holders)]
    hosts = [host for holders in alone for host in holders]
    head = f"The newest save in {folders.catalog.folder} would be lost with {some(hosts)}."
    host = next(iter(hosts), None)
    if problems:
        return Finding(
            "checkpoint_unsafe", f"{head} {problems[0].message}", problems[0].fix, "warning", host
        )
    message = f"{head} The run has no other host or spare to keep a copy."
    fix = "Add a spare, unless the folder is on shared storage."
    return Finding("checkpoint_unsafe", message, fix, "warning", host)

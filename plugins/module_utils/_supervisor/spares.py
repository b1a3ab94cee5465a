"""Finds spares for a run, and keeps two runs from counting on one.

A run *claims* its hosts, and the spares that it is about to use, in its journal. A claim outlives
the supervisor, and ends with the run.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import suppress
from typing import TypeVar

from .._common.findings import Finding
from .._history import store
from . import placement
from .closed_hosts import closed_host
from .host_lists import without
from .journal import Journal
from .nodes import Nodes
from .out_list import identities_of
from .run_folder import RunFolder, locked_across_runs, running_journals
from .settings import Settings

Answer = TypeVar("Answer")


def claims_of_others(run: str) -> dict[str, str]:
    """By a host's identity, the name of the other run that has claimed it."""
    claims = {}
    journals, _unreadable = running_journals()
    for journal in journals:
        if journal.name != run:
            claims.update(dict.fromkeys(journal.claimed.values(), journal.name))
    return claims


def candidates(
    settings: Settings, journal: Journal, in_use: Collection[str], claims: Mapping[str, str]
) -> tuple[list[str], list[Finding]]:
    """The hosts that may stand in if they are fit, the best first; and why the others may not."""
    identities = identities_of(settings, journal, known=claims)
    pool = [*settings["usable_spares"], *settings["hosts"]]
    free = []
    problems = []
    for host in without(dict.fromkeys([*pool, *settings["spares"]]), in_use):
        if host in journal.closed:
            problems.append(closed_host(host, journal.closed[host]))
        elif host not in pool:
            reason = "had a GPU pod or a failed check when the run was started"
            problems.append(_unavailable(host, reason))
        elif identities[host] in claims:
            problems.append(_unavailable(host, f"is taken by the run {claims[identities[host]]}"))
        else:
            free.append(host)
    known = store.repeat_offenders(identities[host] for host in free)
    offenders = [host for host in free if identities[host] in known]
    return placement.best_first(free, journal.suspects, offenders), problems


async def find(
    nodes: Nodes,
    journal: Journal,
    in_use: Collection[str],
    wanted: int,
    examine: Callable[[str], Awaitable[Answer]],
    claims: Mapping[str, str],
) -> tuple[dict[str, Answer], list[Finding]]:
    """The spares that pass `examine`, the best first; and why the others are none."""
    free, problems = candidates(nodes.settings, journal, in_use, claims)
    # If those that were chosen before will do, no time is lost on one that is dead.
    chosen = [host for host in free if host in journal.claimed]
    if len(chosen) >= wanted:
        fit, _unfit = await nodes.each(chosen, examine)
        if len(fit) >= wanted:
            return fit, []
    fit, unfit = await nodes.each(free, examine)
    return fit, [*unfit, *problems]


def claim(settings: Settings, journal: Journal, hosts: list[str], spares: list[str]) -> bool:
    """Makes these the run's claims. Returns False if another run has one of the `spares` by now."""
    identities = identities_of(settings, journal)
    # A full disk is no reason not to go on. The survey at the launch still finds a busy spare.
    with suppress(OSError), locked_across_runs():
        claims = claims_of_others(journal.name)
        if any(identities[spare] in claims for spare in spares):
            return False
        journal.claimed = {host: identities[host] for host in [*hosts, *spares]}
        RunFolder(journal.name).write(journal)
    return True


def lost_to_another_run(spares: list[str]) -> Finding:
    return _unavailable(" or ".join(spares), "has just been taken by another run").on(None)


def _unavailable(host: str, reason: str) -> Finding:
    return Finding("host_unfit", f"{host} {reason}.", "Add a spare.", host=host)

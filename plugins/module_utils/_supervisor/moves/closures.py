"""Which hosts are closed to a run, between what a task has just seen and its supervisor last saw.

`closed` is the task's: by a host's identity, what completes "node3 is …".
"""

from __future__ import annotations

import time
from collections.abc import Mapping

from ..._kube import cordon
from .. import process
from ..cordons import views
from ..journal import Journal
from ..out_list import identities_of
from ..run_folder import RunFolder, running_journals

_POLL = 0.2  # seconds, as is the next
_REOPENED_BY = 15  # a supervisor has seen that a host is open, and holds it again


def heeded_by(journal: Journal, closed: Mapping[str, str]) -> dict[str, str]:
    """By name, those of the run's hosts and spares whose closure it does not ignore."""
    folder = RunFolder(journal.name)
    settings = process.usable_settings(folder)
    ignored = _ignored_phrases(folder)
    heeded = {}
    for host, identity in identities_of(settings, journal, known=closed).items():
        if identity in closed and closed[identity] not in ignored:
            heeded[host] = closed[identity]
    return heeded


def seen_by_supervisor(journal: Journal) -> dict[str, str]:
    """What a dead supervisor last knew may be long out of date."""
    if RunFolder(journal.name).is_supervised():
        return journal.closed
    return {}


def await_reopening(leaving: list[str], closed: Mapping[str, str]) -> None:
    """The spare that the runs on `leaving` need may have been put back by the task before."""
    deadline = time.monotonic() + _REOPENED_BY
    while time.monotonic() < deadline:
        journals, _unreadable = running_journals()
        if not any(_is_behind(journal, leaving, closed) for journal in journals):
            return
        time.sleep(_POLL)


def _is_behind(journal: Journal, leaving: list[str], closed: Mapping[str, str]) -> bool:
    settings = process.usable_settings(RunFolder(journal.name))
    identities = identities_of(settings, journal, known=closed)
    if not any(identities[host] in leaving for host in journal.hosts_now(settings)):
        return False
    return any(identities.get(host) not in closed for host in seen_by_supervisor(journal))


def _ignored_phrases(folder: RunFolder) -> list[str]:
    """Of two kinds of quarantine a run may ignore one. Its supervisor tells them apart."""
    view = views.load(folder)
    if view is None:
        return []
    rules = view["rules"]
    ignored = []
    if rules["ignore_cordons"]:
        ignored.append(cordon.CORDONED.phrase)
    if rules["ignore_nccl_check"] or rules["ignore_burn_check"]:
        ignored.append(cordon.QUARANTINED.phrase)
    return ignored

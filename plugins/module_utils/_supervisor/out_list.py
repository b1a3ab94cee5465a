"""The orchestrator's list of hosts that are out for maintenance. Every supervisor heeds it.

Hosts are keyed by their identity, as two inventories may share a name.
"""

from __future__ import annotations

import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypedDict

from .._common import state
from .._common.findings import Finding
from .journal import Journal
from .run_folder import locked_across_runs
from .settings import Settings

_FORMAT = 1


class MoveRequest(TypedDict):
    """Asks the runs on a host to leave it. Moments are seconds since 1970, on the orchestrator."""

    asked_at: float
    until: float  # no move begins after this
    force: bool
    wait_for_save: bool
    closed: dict[str, dict[str, str]]  # by run and host, why Kubernetes rules out other hosts


class OutRecord(TypedDict):
    host: str  # its name in the inventory
    reason: str
    since: float  # seconds since 1970
    move: MoveRequest | None  # without one, ranks that train there are left alone


class _Stored(TypedDict):
    hosts: dict[str, OutRecord]


class OutReply(TypedDict):
    changed: bool
    hosts: dict[str, OutRecord]  # by identity, all that are out now
    findings: list[Finding]


def path() -> Path:
    return state.state_home() / "out.json"


def read() -> dict[str, OutRecord]:
    """By identity. Raises FleetError if the list is damaged."""
    stored = state.load(path(), _FORMAT, _Stored)
    if stored is None:
        return {}
    return stored["hosts"]


def out_among(settings: Settings, journal: Journal) -> dict[str, OutRecord]:
    """Those of a run's hosts and spares that are out, by name."""
    records = read()
    identities = identities_of(settings, journal, known=records)
    return {host: records[identity] for host, identity in identities.items() if identity in records}


def identities_of(
    settings: Settings | None, journal: Journal, known: Collection[str] = ()
) -> dict[str, str]:
    """Of a run's hosts and spares, by name.

    An earlier release stored none for its spares. They are taken for the `known` of their name.
    """
    by_name = {identity.rpartition(" ")[0]: identity for identity in known}
    stored = dict(journal.addresses)
    hosts = list(journal.last_hosts)
    if settings:
        stored.update(settings["identities"])
        hosts += [*settings["routes"], *settings["hosts"], *settings["spares"]]
    return {host: stored.get(host) or by_name.get(host, host) for host in hosts}


@contextmanager
def editing() -> Iterator[dict[str, OutRecord]]:
    """What the block does to the records is stored at its end."""
    with locked_across_runs():
        records = read()
        yield records
        if not records:
            path().unlink(missing_ok=True)
        elif records != read():
            state.save(path(), _FORMAT, _Stored(hosts=records))


def list_out() -> OutReply:
    return OutReply(changed=False, hosts=read(), findings=[])


def mark_out(names: dict[str, str], reasons: dict[str, str]) -> OutReply:
    """Both are by identity. A host that is out already takes the new reason, and keeps its date."""
    changed = False
    with editing() as records:
        for identity, reason in reasons.items():
            record = records.get(identity)
            if record is None:
                host = names[identity]
                records[identity] = OutRecord(
                    host=host, reason=reason, since=time.time(), move=None
                )
                changed = True
            elif record["reason"] != reason:
                record["reason"] = reason
                changed = True
    return OutReply(changed=changed, hosts=records, findings=[])


def mark_in(identities: list[str]) -> OutReply:
    if read().keys().isdisjoint(identities):  # so that nothing is made on the disk
        return list_out()
    with editing() as records:
        for identity in identities:
            records.pop(identity, None)
    return OutReply(changed=True, hosts=records, findings=[])


# What the controller may call.
SERVED = (list_out, mark_out, mark_in)

"""What the history stores on the orchestrator: a file for each host, and one for each machine.

A host's file names the machine that was last seen there. The events are in the machine's, so they
follow it to another name.
"""

from __future__ import annotations

import uuid
from typing import TypedDict

from .._common.findings import Severity
from .._common.text import utc
from .protocol import DEFAULT_RULE, Card, Event, LastCheck, Machine, RepeatRule

FORMAT = 1
HOUR = 3600
DAY = 24 * HOUR

_LONGEST_MESSAGE = 500


class OpenFinding(TypedDict):
    """A health finding that has appeared and not cleared."""

    code: str
    subject: str
    gpu: Card | None
    message: str
    severity: Severity  # the worst that it has had
    incident: str | None
    limits: list[str]  # each set of options under which it has shown
    reading: str | None  # the state of the hardware when it last showed
    seen: float  # when it last showed, to within a day


class Incident(TypedDict):
    id: str
    witnesses: list[str]  # who has seen it: health, run, or a check's name
    last: float  # when one last did
    mended: bool


class MachineRecord(TypedDict):
    key: str  # names its file
    machine: Machine | None
    events: list[Event]  # also those of cards that were taken out, until they turn up elsewhere
    open: list[OpenFinding]
    taken_out: list[OpenFinding]  # those of cards that were taken out, likewise
    incident: Incident | None  # the latest
    last_checks: dict[str, LastCheck]
    failing: dict[str, str | None]  # by check that has not passed since it failed, the incident
    host: str  # the name that it last came to
    changed: float


class HostRecord(TypedDict):
    identity: str
    machine: str  # the key of a MachineRecord
    out: bool  # for maintenance
    rule: RepeatRule  # the inventory's, for supervisors, which have no inventory
    unpublished: list[Event]


def new_id() -> str:
    return uuid.uuid4().hex[:16]


def new_host(identity: str) -> HostRecord:
    return HostRecord(
        identity=identity, machine=new_id(), out=False, rule=DEFAULT_RULE, unpublished=[]
    )


def new_machine(key: str, host: str) -> MachineRecord:
    return MachineRecord(
        key=key,
        machine=None,
        events=[],
        open=[],
        taken_out=[],
        incident=None,
        last_checks={},
        failing={},
        host=host,
        changed=0,
    )


def new_event(host: str, now: float, code: str, message: str, severity: Severity = "info") -> Event:
    return Event(
        id=new_id(),
        time=utc(now),
        code=code,
        message=shortened(message),
        severity=severity,
        host=host,
    )


def shortened(message: str) -> str:
    if len(message) <= _LONGEST_MESSAGE:
        return message
    return message[: _LONGEST_MESSAGE - 3] + "..."

"""What the nodes' history takes and gives. records.py has what it stores."""

from __future__ import annotations

from typing import Literal, TypedDict

from .._common.findings import Finding, FindingDict, Severity

CheckName = Literal["nccl", "rdma", "burn"]

# A health finding is an event too, under its own code.
EventCode = Literal[
    "attempt_ended",  # the host ended an attempt of a supervised run
    "run_moved",  # a run left the host, or came to it, as planned
    "maintenance_out",  # from here to maintenance_in, a fault starts no incident
    "maintenance_in",
    "repair_started",
    "repair_failed",
    "repair_passed",
    "rebooted",
    "quarantined",
    "quarantine_lifted",
]


class _NewEvent(TypedDict):
    code: EventCode
    message: str


class NewEvent(_NewEvent, total=False):
    severity: Severity  # info if absent. Only an error counts towards a repeat offender
    cause: str  # the code of the finding behind it, or the attempt's cause
    run: str  # the name of the supervised run
    trained_at: float  # when the attempt that the host has ended first made progress on it
    key: str  # a host keeps one event for each key, so that a caller may repeat itself


class Card(TypedDict):
    """A GPU. It has a UUID or a serial number, and usually both."""

    uuid: str | None
    serial: str | None  # consumer cards have none
    pci_bus_id: str | None


class _Event(TypedDict):
    id: str
    time: str  # by the orchestrator's clock: UTC, in ISO 8601
    code: str  # not an EventCode, as another release may have stored it
    message: str
    severity: Severity
    host: str  # the inventory name that the machine had then


class Event(_Event, total=False):
    cause: str
    run: str
    gpu: Card  # the one that it is about
    incident: str  # the same in all events that show one fault


class Machine(TypedDict):
    machine_id: str | None
    gpus: list[Card]


class LastCheck(TypedDict):
    time: str  # UTC, in ISO 8601
    verdict: Literal["pass", "fail", "inconclusive"]


class RepeatRule(TypedDict):
    """So many incidents within so many days make a repeat offender."""

    incidents: int
    days: float


DEFAULT_RULE = RepeatRule(incidents=3, days=30)


class NodeHistory(TypedDict):
    events: list[Event]  # the oldest first
    incidents: int  # within the rule's days
    repeat_offender: FindingDict | None
    last_checks: dict[str, LastCheck]  # by CheckName, of those that have run on this machine
    failing_checks: list[str]  # those that have blamed its hardware, and not passed since
    machine: Machine | None  # None until a health check has been recorded


class Sighting(TypedDict):
    """One finding of one look at a host's health."""

    code: str
    message: str
    severity: Severity
    subject: str  # which port or Xid; empty if the code says it all
    gpu: Card | None
    pci_address: str | None  # that it names, by which a card is found that the driver has lost


class Look(TypedDict):
    """One health check of one host."""

    gpus: list[Card]  # those that it saw; none if the driver is broken
    findings: list[Sighting]
    blind_to: list[str]  # the codes that it could not have found
    limits: dict[str, str]  # by code, the options or the user that decide it
    readings: dict[str, str]  # by `code subject`, the state of the hardware that decides it
    counted_ports: list[str]  # those whose link counters it compared


class CheckOutcome(TypedDict):
    check: CheckName
    verdict: Literal["pass", "fail", "inconclusive"]
    fault: Sighting | None  # why it failed
    at_fault: bool  # the hardware is to blame, and not a missing program or a wrong option


class _News(TypedDict):
    host: str
    identity: str


class News(_News, total=False):
    """All that one visit has to say of one host."""

    machine: Machine
    look: Look
    check: CheckOutcome
    events: list[NewEvent]


class Recorded(TypedDict):
    unpublished: dict[str, list[Event]]  # by host, those that Kubernetes has not been told
    offenders: list[FindingDict]
    findings: list[Finding]


class Histories(TypedDict):
    histories: dict[str, NodeHistory]  # by host
    findings: list[Finding]


class Done(TypedDict):
    findings: list[Finding]

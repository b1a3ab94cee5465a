"""Adds to the history of one host. It changes records in memory, and does no I/O."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass

from .._common.findings import Severity
from .._common.text import utc
from . import health
from .cards import card_at, cards_of
from .incidents import first_events, incident_for, note_mended, note_trained
from .protocol import Card, CheckOutcome, Event, LastCheck, Look, NewEvent
from .records import HostRecord, MachineRecord, new_event

MOST_EVENTS = 200
MOST_INCIDENTS = 50  # their first events outlast all others
_MOST_UNPUBLISHED = 20

_CHECK_TITLES = {"nccl": "NCCL", "rdma": "RDMA", "burn": "burn"}


@dataclass
class Node:
    name: str
    host: HostRecord
    record: MachineRecord
    now: float

    def note(self, code: str, message: str, severity: Severity = "info") -> Event:
        """Adds an event, which the caller may add keys to."""
        event = new_event(self.name, self.now, code, message, severity)
        self.record["events"] = trimmed([*self.record["events"], event])
        self.host["unpublished"] = [*self.host["unpublished"], event][-_MOST_UNPUBLISHED:]
        return event

    def add_event(self, new: NewEvent) -> None:
        known_as = None
        if "key" in new:
            known_as = hashlib.sha256(new["key"].encode(errors="replace")).hexdigest()[:16]
            if any(event["id"] == known_as for event in self.record["events"]):
                return

        event = self.note(new["code"], new["message"], new.get("severity", "info"))
        if known_as:
            event["id"] = known_as
        if "cause" in new:
            event["cause"] = new["cause"]
        if "run" in new:
            event["run"] = new["run"]
        if "trained_at" in new:
            note_trained(self.record, new["trained_at"])

        if new["code"] == "attempt_ended" and event["severity"] == "error":
            self._blame(event, "run", is_outage=False)
        elif new["code"] == "maintenance_out":
            self.host["out"] = True
        elif new["code"] == "maintenance_in":
            self.host["out"] = False
            note_mended(self.record)
        elif new["code"] == "repair_passed":
            note_mended(self.record)

    def add_look(self, look: Look, outages: set[str]) -> None:
        """`outages` has the codes of the faults that have come to much of the fleet at once."""
        known = self.record["open"]
        for sighting in look["findings"]:
            if sighting["gpu"] is None:
                sighting["gpu"] = card_at(sighting["pci_address"], cards_of(self.record))
        # Before those that clear, as a fault that only changes its look is still one incident.
        for sighting in health.appeared(known, look):
            event = self.note(sighting["code"], sighting["message"], sighting["severity"])
            _tie(event, sighting["gpu"])
            if sighting["severity"] == "error":
                self._blame(event, "health", is_outage=sighting["code"] in outages)
            health.open_finding(known, sighting, event.get("incident"))
        health.refresh(known, look, self.now)

        for finding in health.cleared(known, look, self.now):
            known.remove(finding)
            event = self.note("health_cleared", f"No longer found: {finding['message']}")
            event["cause"] = finding["code"]
            _tie(event, finding["gpu"])
            if finding["severity"] == "error":
                note_mended(self.record)

    def add_check(self, outcome: CheckOutcome, *, is_outage: bool) -> None:
        """A pass is an event only after a failure."""
        check = outcome["check"]
        title = _CHECK_TITLES[check]
        last = self.record["last_checks"].get(check)
        verdict = outcome["verdict"]
        self.record["last_checks"][check] = LastCheck(time=utc(self.now), verdict=verdict)

        fault = outcome["fault"]
        failing = self.record["failing"]
        if fault:
            event = self.note(f"{check}_failed", f"The {title} check failed: {fault['message']}")
            event["severity"] = "error"
            event["cause"] = fault["code"]
            _tie(event, fault["gpu"])
            if outcome["at_fault"]:
                self._blame(event, check, is_outage=is_outage)
                failing[check] = event.get("incident")
        elif verdict == "pass" and (check in failing or (last and last["verdict"] == "fail")):
            self.note(f"{check}_passed", f"The {title} check passed again.")
            if check in failing:
                del failing[check]
                note_mended(self.record)

    def _blame(self, event: Event, witness: str, *, is_outage: bool) -> None:
        excused = is_outage or self.host["out"]
        incident = incident_for(self.record, witness, self.now, excused=excused)
        if incident:
            event["incident"] = incident


def trimmed(events: list[Event]) -> list[Event]:
    """The latest. A flood of warnings cannot wash away what makes a repeat offender."""
    excess = len(events) - MOST_EVENTS
    if excess <= 0:
        return events
    kept = {event["id"] for event in first_events(events)[-MOST_INCIDENTS:]}
    dispensable = [event["id"] for event in events if event["id"] not in kept]
    dropped = set(dispensable[:excess])
    return [event for event in events if event["id"] not in dropped]


def _tie(event: Event, card: Card | None) -> None:
    if card:
        event["gpu"] = card

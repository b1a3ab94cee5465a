"""Which faults are one incident, and how many incidents make a repeat offender."""

from __future__ import annotations

from .._common.findings import Finding
from .._common.text import count, some, utc
from .protocol import Event, RepeatRule
from .records import DAY, HOUR, Incident, MachineRecord, new_id

# How long a fault that nobody has seen mended explains the next report.
_SAME_WITNESS_SECONDS = HOUR  # as when a run crashes again straight after its restart
_OTHER_WITNESS_SECONDS = DAY  # as when the nightly check finds what ended a run

_LEAST_OF_AN_OUTAGE = 8  # hosts, as behind one switch
_SHARE_OF_AN_OUTAGE = 0.05  # in a large fleet, 8 hosts also fail by chance


def incident_for(record: MachineRecord, witness: str, now: float, *, excused: bool) -> str | None:
    """The incident of a fault that `witness` reports. It starts one if none explains the fault.

    None if the machine is not to blame: the fault is `excused`, or follows from one that was.
    """
    latest = record["incident"]
    standing = [each["incident"] for each in record["open"] if each["severity"] == "error"]
    if witness in record["failing"]:
        standing.append(record["failing"][witness])
    if latest and _goes_on(latest, record, witness, now):
        standing.append(latest["id"])

    if standing:
        incident = next(filter(None, standing), None)
        if latest and latest["id"] == incident:
            latest["witnesses"] = sorted({*latest["witnesses"], witness})
            latest["last"] = now
        return incident
    if excused:
        return None
    started = Incident(id=new_id(), witnesses=[witness], last=now, mended=False)
    record["incident"] = started
    return started["id"]


def note_mended(record: MachineRecord) -> None:
    if record["incident"]:
        record["incident"]["mended"] = True


def note_trained(record: MachineRecord, when: float) -> None:
    """A fault that has ended an attempt is over once the machine has trained again."""
    latest = record["incident"]
    if latest is None or latest["id"] in record["failing"].values():
        return
    if "run" in latest["witnesses"] and latest["last"] < when:
        latest["mended"] = True


def _goes_on(incident: Incident, record: MachineRecord, witness: str, now: float) -> bool:
    if incident["mended"]:
        return False
    if witness in incident["witnesses"]:
        return now - incident["last"] < _SAME_WITNESS_SECONDS
    if incident["id"] in record["failing"].values():
        return True
    return now - incident["last"] < _OTHER_WITNESS_SECONDS


def is_outage(hosts_with_fault: int, fleet_size: int) -> bool:
    """Whether a fault that came to so many hosts at once is the fleet's, and not each host's."""
    if hosts_with_fault > max(1, fleet_size / 2):
        return True
    return hosts_with_fault >= max(_LEAST_OF_AN_OUTAGE, _SHARE_OF_AN_OUTAGE * fleet_size)


def first_events(events: list[Event]) -> list[Event]:
    """The first event of each incident."""
    firsts: dict[str, Event] = {}
    for event in events:
        if "incident" in event:
            firsts.setdefault(event["incident"], event)
    return list(firsts.values())


def recent_incidents(events: list[Event], rule: RepeatRule, now: float) -> list[Event]:
    """The first event of each incident that began within the rule's days."""
    since = utc(max(0, now - rule["days"] * DAY))
    return [event for event in first_events(events) if event["time"] >= since]


def repeat_offender(host: str, incidents: list[Event], rule: RepeatRule) -> Finding | None:
    if len(incidents) < rule["incidents"]:
        return None
    latest_first = []
    for event in reversed(incidents):
        day = event["time"].partition("T")[0]
        latest_first.append(f"{event.get('cause', event['code'])} on {day}")
    message = (
        f"{host} has had {count(len(incidents), 'incident')} in {rule['days']:g} days "
        f"({some(latest_first, 4)}); fewer than {rule['incidents']} are expected."
    )
    fix = "Read its history with node_history_info, and have the failing part replaced."
    return Finding("repeat_offender", message, fix, "warning", host)

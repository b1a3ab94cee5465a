"""The nodes' history, on the orchestrator. Supervisors call it, and the controller does by module.

swaps.py      which machine a host is now, and which cards it has
health.py     which findings have appeared or cleared
incidents.py  which faults are one incident, and who is a repeat offender
node.py       turns all that into events
folder.py     reads and writes the files, which records.py declares
"""

from __future__ import annotations

import shutil
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from typing import TypedDict

from .._common.findings import Finding, FleetError
from . import health
from .cards import own_events
from .folder import Folder, history_folder
from .incidents import is_outage, recent_incidents, repeat_offender
from .node import Node
from .protocol import Done, Histories, NewEvent, News, NodeHistory, Recorded, RepeatRule
from .swaps import Tracker

_FAILED_CHECK = "failed check"  # counted like the code of a finding


class Forgotten(TypedDict):
    hosts: list[str]  # those that had a history
    findings: list[Finding]


def record(identity: str, host: str, event: NewEvent) -> list[Finding]:
    """Stores one event. Kubernetes is told at the controller's next visit.

    It never raises. What it returns are warnings.
    """
    folder = Folder()
    now = time.time()
    try:
        with folder.editing(now):
            _node(folder, host, identity, now).add_event(event)
    except (FleetError, OSError) as error:
        return [not_recorded(str(error))]
    return folder.findings


def repeat_offenders(identities: Iterable[str]) -> set[str]:
    """Those of `identities` that are. It never raises, and takes no lock."""
    folder = Folder()
    now = time.time()
    offenders = set()
    for identity in identities:
        with suppress(FleetError, OSError):
            node = _node(folder, identity, identity, now)
            if _history_of(node, node.host["rule"])["repeat_offender"]:
                offenders.add(identity)
    return offenders


def record_all(news: list[News], fleet_size: int, rule: RepeatRule, publishes: bool) -> Recorded:
    """One visit of the controller. Only if it `publishes` does it get the unpublished events."""
    folder = Folder()
    now = time.time()
    reply = Recorded(unpublished={}, offenders=[], findings=folder.findings)
    with folder.editing(now):
        nodes = _nodes_with_news(folder, news, now)
        outages = _outages(nodes, fleet_size)
        for node, item in nodes:
            node.host["rule"] = rule
            if "look" in item:
                node.add_look(item["look"], outages)
            if "check" in item:
                node.add_check(item["check"], is_outage=_FAILED_CHECK in outages)
            for event in item.get("events", []):
                node.add_event(event)

            if publishes and node.host["unpublished"]:
                reply["unpublished"][node.name] = node.host["unpublished"]
            offender = _history_of(node, rule)["repeat_offender"]
            if offender:
                reply["offenders"].append(offender)
    return reply


def mark_published(event_ids: dict[str, list[str]]) -> Done:
    """`event_ids` is by identity."""
    folder = Folder()
    with folder.editing(time.time()):
        for identity, published in event_ids.items():
            host = folder.host(identity)
            host["unpublished"] = [e for e in host["unpublished"] if e["id"] not in published]
    return Done(findings=folder.findings)


def read_all(identities: dict[str, str], rule: RepeatRule, latest: int | None) -> Histories:
    """`identities` is by host. Each gets its `latest` events, or all. It writes nothing."""
    folder = Folder()
    now = time.time()
    histories = {}
    for host, identity in identities.items():
        try:
            history = _history_of(_node(folder, host, identity, now), rule)
        except FleetError as error:
            folder.findings.append(error.finding.on(host).as_warning())
            continue
        if latest is not None:
            history["events"] = history["events"][max(0, len(history["events"]) - latest) :]
        histories[host] = history
    return Histories(histories=histories, findings=folder.findings)


def forget(identities: dict[str, str], check_mode: bool) -> Forgotten:
    """Removes the history of these hosts. With the last host goes all the rest."""
    folder = Folder()
    hosts = [host for host, identity in identities.items() if folder.has_host(identity)]
    if hosts and not check_mode:
        with folder.editing(time.time()):
            folder.forget([identities[host] for host in hosts])
            if not any(history_folder().glob("hosts/*.json")):
                shutil.rmtree(history_folder())
    return Forgotten(hosts=hosts, findings=[])


def not_recorded(reason: str) -> Finding:
    message = f"The nodes' history was not updated: {reason}"
    fix = "Mend that on the orchestrator. The task goes on without it."
    return Finding("history_not_recorded", message, fix, "warning")


def _node(folder: Folder, name: str, identity: str, now: float) -> Node:
    host = folder.host(identity, name)
    return Node(name, host, folder.machine(host["machine"], name), now)


def _nodes_with_news(folder: Folder, news: list[News], now: float) -> list[tuple[Node, News]]:
    """Each with the record of the machine that it is now."""
    tracker = Tracker(folder)
    nodes = []
    for item in news:
        has_news = "machine" in item or "check" in item or item.get("events")
        if not has_news and not folder.has_host(item["identity"]):
            continue
        try:
            node = _node(folder, item["host"], item["identity"], now)
        except FleetError as error:
            folder.findings.append(not_recorded(str(error)).on(item["host"]))
            continue
        if "machine" in item:
            tracker.follow(node, item["machine"])
        nodes.append((node, item))
    return nodes


def _outages(nodes: list[tuple[Node, News]], fleet_size: int) -> set[str]:
    """The codes of the faults that have just come to too many hosts to be each host's own."""
    hosts_by_code: Counter[str] = Counter()
    for node, item in nodes:
        if "look" in item:
            appeared = health.appeared(node.record["open"], item["look"])
            hosts_by_code.update({each["code"] for each in appeared if each["severity"] == "error"})
        if "check" in item and item["check"]["fault"]:
            hosts_by_code[_FAILED_CHECK] += 1
    return {code for code, hosts in hosts_by_code.items() if is_outage(hosts, fleet_size)}


def _history_of(node: Node, rule: RepeatRule) -> NodeHistory:
    events = own_events(node.record)
    incidents = recent_incidents(events, rule, node.now)
    offender = repeat_offender(node.name, incidents, rule)
    return NodeHistory(
        events=events,
        incidents=len(incidents),
        repeat_offender=offender.as_dict() if offender else None,
        last_checks=node.record["last_checks"],
        failing_checks=sorted(node.record["failing"]),
        machine=node.record["machine"],
    )


# What the controller may call.
SERVED = (record_all, mark_published, read_all, forget)

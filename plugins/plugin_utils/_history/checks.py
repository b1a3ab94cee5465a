"""Adds the verdicts of the NCCL, RDMA and burn checks to the nodes' history."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Literal, Protocol

from ...module_utils._common.findings import Finding, errors
from ...module_utils._gpu.hardware import HardwareFacts
from ...module_utils._history.protocol import (
    CheckName,
    CheckOutcome,
    Machine,
    NewEvent,
    News,
    Sighting,
)
from ...module_utils._kube.api import Api
from .._common.fleet import Fleet
from .looks import machines_of, sighting_of
from .recording import visit


class Concluded(Protocol):
    verdict: Literal["pass", "fail", "inconclusive", "skipped"]
    findings: list[Finding]


@dataclass
class FinishedCheck:
    name: CheckName
    conclusions: Mapping[str, Concluded]  # by host
    facts: Mapping[str, HardwareFacts]  # of the hosts that answered
    at_fault: Collection[str]  # the hosts whose hardware it has named
    quarantined: Mapping[str, bool] = field(default_factory=dict)  # for each Node that has moved


def record_check(fleet: Fleet, check: FinishedCheck, api: Api | None) -> None:
    """A skipped host gets no event. Any warning joins the findings of the first host."""
    machines = machines_of(check.facts)
    news = []
    for host, conclusion in check.conclusions.items():
        if conclusion.verdict == "skipped":
            continue
        item = News(host=host, identity=fleet.identity(host))
        item["check"] = CheckOutcome(
            check=check.name,
            verdict=conclusion.verdict,
            fault=None,
            at_fault=host in check.at_fault,
        )
        if conclusion.verdict == "fail":
            item["check"]["fault"] = _fault(conclusion, check.facts.get(host), machines.get(host))
        if host in machines:
            item["machine"] = machines[host]
        if host in check.quarantined:
            item["events"] = [_quarantine_event(check.name, check.quarantined[host])]
        news.append(item)

    for warning in visit(fleet, news, api).warnings:
        check.conclusions[warning.host or news[0]["host"]].findings.append(warning)


def _fault(
    conclusion: Concluded, facts: HardwareFacts | None, machine: Machine | None
) -> Sighting | None:
    faults = errors(conclusion.findings)
    if not faults:
        return None
    first = faults[0]
    if facts and machine:
        return sighting_of(first.as_dict(), facts, machine)
    return Sighting(
        code=first.code,
        message=first.message,
        severity="error",
        subject="",
        gpu=None,
        pci_address=None,
    )


def _quarantine_event(check: CheckName, is_quarantined: bool) -> NewEvent:
    if is_quarantined:
        message = f"The Node is quarantined until it passes the {check} check."
        return NewEvent(code="quarantined", message=message, severity="warning")
    return NewEvent(code="quarantine_lifted", message=f"The {check} check lifted its quarantine.")

"""What a sweep has learnt of each host, and how it tells that."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from ...module_utils._common.findings import Finding, errors
from ...module_utils._common.text import count, duration, some
from .._gpu.fleet_health import finding_lines, tally
from .._nccl.results import Verdict
from .._repair.checks import ActiveCheck
from .protocol import State, SweptHost

OUT_OF_TIME = "next in line, as the budget ran out"

_REASONS_SHOWN = 8


@dataclass
class Visit:
    """One host in one sweep."""

    health: str = "unknown"
    verdicts: dict[ActiveCheck, Verdict] = field(default_factory=dict)
    reason: str | None = None  # why it missed a check; it completes "node3 is …"
    findings: list[Finding] = field(default_factory=list)  # an error is a fault of the host

    @property
    def state(self) -> State:
        if errors(self.findings):
            return "failed"
        if self.reason:
            return "skipped"
        return "checked"

    def as_result(self) -> SweptHost:
        return SweptHost(
            state=self.state, health=self.health, verdicts=self.verdicts, reason=self.reason
        )


def in_state(visits: Mapping[str, Visit], state: State) -> list[str]:
    return [host for host, visit in visits.items() if visit.state == state]


def lines(
    visits: Mapping[str, Visit], findings: list[Finding], seconds: float, *, check_mode: bool
) -> list[str]:
    """They stay few on a fleet of any size."""
    by_health: dict[str, list[str]] = {
        "healthy": [],
        "degraded": [],
        "unhealthy": [],
        "unknown": [],
    }
    for host, visit in visits.items():
        by_health[visit.health].append(host)
    summary = [f"Swept {count(len(visits), 'host')} in {duration(seconds)} - {tally(by_health)}"]

    checked = in_state(visits, "checked")
    if checked:
        title = "Would check" if check_mode else "Checked"
        summary.append(f"{title} - {some(checked)} ({_checks_of(visits, checked)})")
    summary += _skipped(visits)
    failed = in_state(visits, "failed")
    if failed:
        summary.append(f"Failed - {some(failed)}")
    summary += finding_lines([finding for finding in findings if finding.severity != "info"])
    summary.append(f"Next - {_next_step(visits, findings)}")
    return summary


def _checks_of(visits: Mapping[str, Visit], hosts: list[str]) -> str:
    checks = ["health"]
    for host in hosts:
        checks += visits[host].verdicts
    return ", ".join(dict.fromkeys(checks))


def _skipped(visits: Mapping[str, Visit]) -> Iterator[str]:
    by_reason = defaultdict(list)
    for host in in_state(visits, "skipped"):
        by_reason[visits[host].reason].append(host)
    commonest_first = sorted(by_reason.items(), key=lambda pair: -len(pair[1]))
    for reason, hosts in commonest_first[:_REASONS_SHOWN]:
        verb = "is" if len(hosts) == 1 else "are"
        yield f"Skipped - {some(hosts)} {verb} {reason}"

    others = []
    for _reason, hosts in commonest_first[_REASONS_SHOWN:]:
        others += hosts
    if others:
        yield f"Skipped - {some(others)}, for other reasons; -v shows them"


def _next_step(visits: Mapping[str, Visit], findings: list[Finding]) -> str:
    failed = in_state(visits, "failed")
    if failed:
        return f"mend {some(failed)}, then run the playbook repair with --limit for each"
    if errors(findings):
        return "mend the error above, and sweep again"
    if any(visit.reason == OUT_OF_TIME for visit in visits.values()):
        return "sweep again, or raise budget in gpufleet_sweep"
    if any(finding.severity == "warning" for finding in findings):
        return "see to the warnings when there is time"
    return "nothing"

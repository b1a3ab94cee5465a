"""What becomes of one host in a repair, and how that is told."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, TypedDict

from ...module_utils._common.findings import Finding, FindingDict, as_dicts, errors, failure
from ...module_utils._common.text import some

Verdict = Literal[
    "not_needed",
    "returned",  # it has passed, and is no longer out
    "stays_out",
    "not_started",  # it is as it was, and a finding says why
    "unfinished",  # the repair broke off, and the next one carries on
    "would_repair",  # in check mode
]

_HEADLINES: dict[Verdict, str] = {
    "returned": "passed, and is back",
    "stays_out": "stays out",
    "not_started": "was left as it is",
    "unfinished": "is not finished",
    "would_repair": "would be repaired",
}
_IN_WORDS = {"off": "off in the inventory", "mig": "ruled out by MIG", "not_run": "not run"}
_ERRORS_SHOWN = 3


@dataclass
class Case:
    host: str
    why: str | None = None  # what it is repaired for
    health: list[Finding] = field(default_factory=list)  # from before the repair
    verdict: Verdict = "not_needed"
    changed: bool = False
    out_reason: str | None = None  # for which it is out while we work on it
    evidence: str | None = None
    rebooted: bool = False  # by this repair, or by the one that it carries on
    peer: str | None = None
    checks: dict[str, str] = field(default_factory=dict)  # the verdict of each
    notes: list[str] = field(default_factory=list)  # lines for the summary
    findings: list[Finding] = field(default_factory=list)

    @property
    def failed(self) -> bool:
        return bool(errors(self.findings))

    def add(self, findings: list[Finding]) -> None:
        for finding in findings:
            if finding.on(self.host) not in self.findings:
                self.findings.append(finding.on(self.host))

    def note_list(self, title: str, names: list[str]) -> None:
        if names:
            self.notes.append(f"{title} - {some(names)}")

    def verdicts(self) -> str:
        """As `health pass, burn pass, rdma off in the inventory`."""
        parts = []
        for check, verdict in self.checks.items():
            parts.append(f"{check} {_IN_WORDS.get(verdict, verdict)}")
        return ", ".join(parts)


class Diff(TypedDict):
    before: dict[str, str]
    after: dict[str, str]


class _EveryResult(TypedDict):
    changed: bool
    verdict: Verdict
    why: str | None
    evidence: str | None
    rebooted: bool
    peer: str | None
    checks: dict[str, str]
    findings: list[FindingDict]
    lines: list[str]


class RepairResult(_EveryResult, total=False):
    diff: Diff
    failed: bool
    msg: str


def results_of(cases: list[Case]) -> dict[str, RepairResult]:
    results = {case.host: _result(case) for case in cases}
    if cases and all(case.verdict == "not_needed" for case in cases):
        results[cases[0].host]["lines"] = ["Nothing to repair."]
    return results


def summary_of(case: Case) -> list[str]:
    if case.verdict == "not_needed":
        return []
    # No colons and no indents, for which Ansible would print a line in quotes.
    lines = [f"{_HEADLINES[case.verdict]}."]
    if case.why:
        lines.append(f"chosen for - {case.why}")
    if case.rebooted:
        lines.append("rebooted - once")
    if case.checks:
        lines.append(f"checks - {case.verdicts()}")
    if case.peer:
        lines.append(f"peer - {case.peer}")
    lines += case.notes
    if case.evidence:
        lines.append(f"evidence - {case.evidence}")
    lines += _reasons_and_next_steps(case)
    return [f"{case.host} {line}" for line in lines]


def _reasons_and_next_steps(case: Case) -> list[str]:
    reasons = errors(case.findings)
    if case.verdict == "not_started" and not reasons:
        reasons = case.findings
    shown = reasons[:_ERRORS_SHOWN]
    lines = [f"reason - {reason.message}" for reason in shown]
    if len(reasons) > len(shown):
        lines.append(f"reason - {len(reasons) - len(shown)} more are in the task's findings.")
    for fix in dict.fromkeys(reason.fix for reason in shown):
        lines.append(f"next - {fix}")
    if case.verdict in ("stays_out", "unfinished"):
        lines.append(f"then - ansible-playbook gpufleet.ops.repair --limit {case.host}")
    return lines


def _result(case: Case) -> RepairResult:
    result = RepairResult(
        changed=case.changed,
        verdict=case.verdict,
        why=case.why,
        evidence=case.evidence,
        rebooted=case.rebooted,
        peer=case.peer,
        checks=case.checks,
        findings=as_dicts(case.findings),
        lines=summary_of(case),
    )
    if case.changed:
        result["diff"] = Diff(before={case.host: str(case.why)}, after={case.host: case.verdict})
    if case.failed:
        result["failed"] = True
        result["msg"] = failure(case.findings)["msg"]
    return result

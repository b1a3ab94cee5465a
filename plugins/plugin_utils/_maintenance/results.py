"""What became of a host, for other domains and for the task's result."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypedDict

from ...module_utils._common.findings import Finding, FindingDict, as_dicts, errors, failure
from ...module_utils._kube.cordon import Closure
from .options import State


class Standing(TypedDict):
    """One side of the diff."""

    state: State
    reason: str | None
    closed: str | None


class Diff(TypedDict):
    before: Standing
    after: Standing


class _EveryResult(Standing):
    changed: bool
    moved_runs: list[str]
    stopped_runs: list[str]
    evicted_pods: list[str]
    msg: str
    diff: Diff
    findings: list[FindingDict]


class MaintenanceResult(_EveryResult, total=False):
    failed: bool


@dataclass
class Outcome:
    """It begins as the host was found, and follows what is done."""

    host: str
    reason: str | None  # why it is out; None if it is in
    closure: Closure | None  # why its Node is closed, if it has one that is
    changed: bool = False
    moved_runs: list[str] = field(default_factory=list)
    stopped_runs: list[str] = field(default_factory=list)
    evicted_pods: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.before = self._standing()

    @property
    def state(self) -> State:
        return "in" if self.reason is None else "out"

    @property
    def failed(self) -> bool:
        return bool(errors(self.findings))

    def add(self, *findings: Finding) -> None:
        """Each is kept once, however often a wait comes upon it."""
        for finding in findings:
            if finding.on(self.host) not in self.findings:
                self.findings.append(finding.on(self.host))

    def forget_plans(self) -> None:
        """For a host that is refused: what check mode had foreseen will not happen."""
        self.changed = False
        self.moved_runs.clear()
        self.stopped_runs.clear()
        self.evicted_pods.clear()

    def as_result(self, *, check_mode: bool) -> MaintenanceResult:
        after = self._standing()
        result = MaintenanceResult(
            state=after["state"],
            reason=after["reason"],
            closed=after["closed"],
            changed=self.changed,
            moved_runs=self.moved_runs,
            stopped_runs=self.stopped_runs,
            evicted_pods=self.evicted_pods,
            msg=self._summary(check_mode=check_mode),
            diff=Diff(before=self.before, after=after),
            findings=as_dicts(self.findings),
        )
        if self.failed:
            result["failed"] = True
            result["msg"] = f"{failure(self.findings)['msg']}\n{result['msg']}"
        return result

    def _standing(self) -> Standing:
        closed = self.closure.kind if self.closure else None
        return Standing(state=self.state, reason=self.reason, closed=closed)

    def _summary(self, *, check_mode: bool) -> str:
        verb = "would be" if check_mode else "is"
        if self.reason is not None:
            return f"{self.host} {verb} out ({self.reason})."
        if self.closure:
            return f"{self.host} {verb} in, and its Node {verb} still {self.closure.phrase}."
        return f"{self.host} {verb} in."


def add_findings(findings: list[Finding], outcomes: Mapping[str, Outcome]) -> None:
    """Each goes to its host. One that is about none of them goes to all."""
    for finding in findings:
        if finding.host and finding.host in outcomes:
            outcomes[finding.host].add(finding)
            continue
        for outcome in outcomes.values():
            outcome.add(finding)

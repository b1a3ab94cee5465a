"""The one format for everything that the collection has to say about a fault."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal, TypedDict, cast, get_args

from .codes.every import Code
from .foreign import AnsibleData

Severity = Literal["error", "warning", "info"]


class FindingDict(TypedDict):
    """A finding in a task's result or in a stored file."""

    code: str  # not a Code, as another release may have stored it
    message: str  # names the thing, what was seen and what was expected
    fix: str
    severity: Severity
    host: str | None


class Failure(TypedDict):
    """The result of a task that failed."""

    failed: bool
    msg: str
    findings: list[FindingDict]


@dataclass(frozen=True)
class Finding:
    code: Code
    message: str
    fix: str
    severity: Severity = "error"
    host: str | None = None

    def __str__(self) -> str:
        return f"{self.message} Fix: {self.fix}"

    @classmethod
    def from_dict(cls, stored: FindingDict) -> Finding:
        code = cast(Code, stored["code"])
        return cls(code, stored["message"], stored["fix"], stored["severity"], stored["host"])

    def as_dict(self) -> FindingDict:
        return FindingDict(
            code=self.code,
            message=self.message,
            fix=self.fix,
            severity=self.severity,
            host=self.host,
        )

    def on(self, host: str | None) -> Finding:
        return replace(self, host=host)

    def as_warning(self) -> Finding:
        return replace(self, severity="warning")


class FleetError(Exception):
    """A foreseeable fault. It reaches the user as a finding, never as a traceback."""

    def __init__(self, code: Code, message: str, fix: str) -> None:
        self.finding = Finding(code, message, fix)
        super().__init__(str(self.finding))


def errors(findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.severity == "error"]


def worst_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: get_args(Severity).index(finding.severity))


def as_dicts(findings: Iterable[Finding]) -> list[FindingDict]:
    return [finding.as_dict() for finding in findings]


def from_dicts(stored: Iterable[FindingDict]) -> list[Finding]:
    return [Finding.from_dict(finding) for finding in stored]


def failure(findings: list[Finding]) -> Failure:
    message = "\n".join(map(str, errors(findings)))
    return Failure(failed=True, msg=message, findings=as_dicts(findings))


def warnings_of(result: AnsibleData) -> list[str]:
    """What Ansible should print for a task's result."""
    findings = from_dicts(result.get("findings", []))
    return [str(finding) for finding in findings if finding.severity == "warning"]

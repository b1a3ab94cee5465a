"""The one format for everything that the collection has to say about a fault."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal, get_args

Json = dict[str, Any]
Severity = Literal["error", "warning", "info"]


@dataclass(frozen=True)
class Finding:
    code: str
    message: str
    fix: str
    severity: Severity = "error"
    host: str | None = None

    def __str__(self) -> str:
        return f"{self.message} Fix: {self.fix}"

    def on(self, host: str | None) -> Finding:
        return replace(self, host=host)

    def as_warning(self) -> Finding:
        return replace(self, severity="warning")


class FleetError(Exception):
    """A foreseeable fault. It reaches the user as a finding, never as a traceback."""

    def __init__(self, code: str, message: str, fix: str) -> None:
        self.finding = Finding(code, message, fix)
        super().__init__(str(self.finding))


def errors(findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.severity == "error"]


def worst_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: get_args(Severity).index(finding.severity))


def as_dicts(findings: Iterable[Finding]) -> list[Json]:
    return [asdict(finding) for finding in findings]


def failure(findings: list[Finding]) -> Json:
    """The result of a task that failed for these findings."""
    return {"failed": True, "msg": "\n".join(map(str, errors(findings))), "findings": as_dicts(findings)}


def warnings_of(result: Json) -> list[str]:
    return [str(Finding(**finding)) for finding in result.get("findings", []) if finding["severity"] == "warning"]

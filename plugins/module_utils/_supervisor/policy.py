"""What an attempt's end means, and what happens next. Nothing here does anything."""

from __future__ import annotations

from typing import NamedTuple

from .._common.findings import Json
from .._common.text import count
from .crash_log import precedence
from .journal import Journal


class Ending(NamedTuple):
    cause: str
    host: str | None = None
    evidence: str | None = None


def is_over(reports: dict[str, Json], hosts: list[str]) -> bool:
    """One node's failure ends an attempt; success takes them all."""
    ended = [report for report in reports.values() if not report["running"]]
    nan = any(report["cause"] == "nan" for report in reports.values())
    return nan or len(ended) == len(hosts) or any(report["exit_code"] != 0 for report in ended)


def ending_of(reports: dict[str, Json], done_file: str | None) -> Ending:
    """`reports` has each node's last word, in the order in which the nodes ended."""
    if any(report["done_file"] for report in reports.values()):
        return Ending("none")
    faults = [Ending(_cause(report), host, report["evidence"]) for host, report in reports.items()]
    if faults := [fault for fault in faults if fault.cause != "none"]:
        return min(faults, key=lambda fault: precedence("killed" if fault.cause == "unknown" else fault.cause))
    return (
        Ending("unfinished", evidence=f"Every rank exited with 0, but there is no {done_file}.")
        if done_file
        else Ending("none")
    )


def next_status(journal: Journal, max_restarts: int) -> tuple[str, str | None]:
    """The run's status after its last attempt, and why."""
    last = journal.attempts[-1]
    if last.cause == "none":
        return "done", None
    if last.cause == "stopped":
        return "stopped", "It was stopped on request."
    what = f"{last.cause}{f' on {last.host}' if last.host else ''}: {last.evidence}"
    if last.cause == "nan":
        return "nan", f"It ended with {what}"
    if last.number - journal.first_attempt >= max_restarts:
        return "gave_up", f"It gave up after {count(max_restarts, 'restart')}. The last cause was {what}"
    return "running", None


def _cause(report: Json) -> str:
    if report["cause"] in ("nan", "node_lost"):
        return str(report["cause"])
    if report["exit_code"] == 0:
        return "none"
    if report["cause"] != "none" or report["running"]:
        return str(report["cause"])
    if report["exit_code"] is None:
        return "node_lost"  # it rebooted, and the attempt is gone
    return "killed" if report["exit_code"] < 0 else "unknown"

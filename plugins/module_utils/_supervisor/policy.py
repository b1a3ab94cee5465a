"""What an attempt's end means, and what happens next. Nothing here does anything."""

from __future__ import annotations

import re
from typing import NamedTuple

from .._common.findings import Json
from .._common.text import count
from .._training_log.crash_log import precedence
from .journal import Attempt, Journal
from .protocol import Report

# Causes that lie with the host.
HOST_FAULTS = ("node_lost", "gpu_fault", "rank_unkillable")
# Causes that may lie with the host or with the job. They are the host's if they keep coming from it.
_LIKELY_THE_HOSTS = ("disk_full", "storage", "launch_failed")
_PERHAPS_THE_HOSTS = ("killed", "host_oom", "stall", "unknown")
# For these a spare is better, even if the host looks well.
WORTH_A_SPARE = ("gpu_fault", "rank_unkillable", *_LIKELY_THE_HOSTS, *_PERHAPS_THE_HOSTS)

_FAULT_SIGNAL = re.compile(
    r"SIG(SEGV|BUS|ILL|FPE)|(exitcode:|exited with|Signal) -?(4|7|8|11)\b|Segmentation fault"
)

_LONGEST_PAUSE = 60
_SHORT_ATTEMPT = 600


class Ending(NamedTuple):
    cause: str
    host: str | None = None
    evidence: str | None = None


def is_over(reports: dict[str, Report], hosts: list[str]) -> bool:
    """One node's failure ends an attempt; success takes them all."""
    ended = [report for report in reports.values() if not report["running"]]
    nan = any(report["nan"] for report in reports.values())
    return nan or len(ended) == len(hosts) or any(report["exit_code"] != 0 for report in ended)


def ending_of(
    reports: dict[str, Report], done_file: str | None, stall: Ending | None = None
) -> Ending:
    """`reports` has each node's last word, in the order in which the nodes ended."""
    faults = [fault for host, report in reports.items() if (fault := _fault(host, report))]
    first = min(faults, key=_precedence, default=None)
    if any(report["done_file"] for report in reports.values()) and not (
        first and first.cause == "nan"
    ):
        return Ending("none")
    for host, report in reports.items():
        if report["frozen"] and not (first and _precedence(first) < precedence("network")):
            return Ending(
                "stall", host, f"A signal or a debugger stopped the process {report['frozen'][0]}."
            )
    if ending := first or stall:
        return ending
    if done_file:
        return Ending(
            "unfinished", evidence=f"Every rank exited with 0, but there is no {done_file}."
        )
    return Ending("none")


def next_status(journal: Journal, settings: Json) -> tuple[str, str | None]:
    """The run's status after its last attempt, and why."""
    last = journal.attempts[-1]
    if last.cause == "none":
        return "done", None
    if last.cause == "stopped":
        return "stopped", "It was stopped on request."
    if last.cause == "nan":
        return "nan", f"It ended with {account_of(last)}"
    if len(journal.counted) > settings["max_restarts"]:
        why = count(settings["max_restarts"], "restart")
    elif 0 < settings["max_stuck_attempts"] <= (stuck := stuck_attempts(journal.counted)):
        why = f"{count(stuck, 'attempt')} in a row that made no progress"
    else:
        return "running", None
    return "gave_up", f"It gave up after {why}. The last cause was {account_of(last)}"


def is_hosts_fault(attempts: list[Attempt]) -> bool:
    """Whether the last attempt's host is to be examined, or yield to a spare."""
    last = attempts[-1]
    if last.host is None:
        return False
    if last.cause in HOST_FAULTS:
        return True
    in_a_row = []
    for attempt in reversed(attempts):
        if attempt.host != last.host or attempt.cause not in (
            *_LIKELY_THE_HOSTS,
            *_PERHAPS_THE_HOSTS,
        ):
            break
        in_a_row.append(attempt)
    if len(in_a_row) >= 2 and all(map(_points_at_host, in_a_row[:2])):
        return True
    return len(in_a_row) >= 3 and not any(_gains(attempts)[-2:])


def _points_at_host(attempt: Attempt) -> bool:
    return attempt.cause in _LIKELY_THE_HOSTS or bool(_FAULT_SIGNAL.search(attempt.evidence or ""))


def account_of(attempt: Attempt) -> str:
    return f"{attempt.cause}{f' on {attempt.host}' if attempt.host else ''}: {attempt.evidence}"


def stuck_attempts(attempts: list[Attempt]) -> int:
    """How many of the last attempts are known to have come no further than an earlier one."""
    return next(
        (number for number, gain in enumerate(reversed(_gains(attempts))) if gain is not False),
        len(attempts),
    )


def pause_after(attempts: list[Attempt]) -> float:
    """None after a first failure; it doubles while attempts are short and show no progress."""
    fruitless = 0
    for attempt, gain in zip(attempts, _gains(attempts)):
        short = (attempt.ended or attempt.started) - attempt.started < _SHORT_ATTEMPT
        fruitless = fruitless + 1 if short and not gain else 0
    return 0 if fruitless < 2 else min(2 ** (fruitless - 1), _LONGEST_PAUSE)


def _gains(attempts: list[Attempt]) -> list[bool | None]:
    """For each, whether it passed the furthest step so far; None where the logs cannot tell."""
    gains: list[bool | None] = []
    furthest, comparable = None, True
    for attempt in attempts:
        comparable &= not attempt.steps_wrapped
        if not comparable or (attempt.last_step is None and furthest is None):
            gains.append(None)
        elif attempt.last_step is not None and (furthest is None or attempt.last_step > furthest):
            gains.append(True)
            furthest = attempt.last_step
        else:
            gains.append(False)
    return gains


def _precedence(fault: Ending) -> int:
    return precedence("killed" if fault.cause == "unknown" else fault.cause)


def _fault(host: str, report: Report) -> Ending | None:
    cause, evidence = report["cause"], report["evidence"]
    if report["nan"] or cause == "node_lost":
        return Ending(cause, host, evidence)
    if not report["launched"]:
        return Ending("launch_failed", host, "The attempt never started there.")
    if report["exit_code"] == 0:
        return None
    if cause != "none" and not (cause == "nan" and report["running"]):
        return Ending(cause, host, evidence)
    if report["running"]:
        return None
    if report["exit_code"] is None:
        return Ending(
            "node_lost", host, "The attempt is gone without an exit code, as after a reboot."
        )
    return Ending("killed" if report["exit_code"] < 0 else "unknown", host, evidence)

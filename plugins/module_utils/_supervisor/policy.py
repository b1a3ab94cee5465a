"""What an attempt's end means, and what happens next. Nothing here does anything."""

from __future__ import annotations

import re
from typing import NamedTuple

from .._common.text import count
from .._training_log.crash_log import precedence
from .hangs import history
from .journal import Attempt, Journal, Status
from .moves.record import Move
from .protocol import Report
from .settings import Settings

# Causes that lie with the host.
HOST_FAULTS = ("node_lost", "gpu_fault", "port_down", "rank_unkillable")
# Causes that may lie with the host or the job. They are the host's if they keep coming from it.
_LIKELY_THE_HOSTS = ("disk_full", "storage", "launch_failed")
_PERHAPS_THE_HOSTS = ("killed", "host_oom", "stall", "unknown")
HOSTS_OR_JOBS = (*_LIKELY_THE_HOSTS, *_PERHAPS_THE_HOSTS)
# For these a spare is better, even if the host looks well.
WORTH_A_SPARE = ("gpu_fault", "port_down", "rank_unkillable", *HOSTS_OR_JOBS)

_FAULT_SIGNAL = re.compile(
    r"SIG(SEGV|BUS|ILL|FPE)|(exitcode:|exited with|Signal) -?(4|7|8|11)\b|Segmentation fault"
)

_LONGEST_PAUSE = 60  # seconds
_SHORT_ATTEMPT = 600  # seconds


class Ending(NamedTuple):
    """How an attempt ended. The fields are those of Attempt."""

    cause: str
    host: str | None = None
    evidence: str | None = None


class Outcome(NamedTuple):
    """What becomes of the run. The fields are those of Journal."""

    status: Status
    reason: str | None = None


GO_ON = Outcome("running")
DONE = Outcome("done")
STOPPED = Outcome("stopped", "It was stopped on request.")


def is_over(reports: dict[str, Report], hosts: list[str]) -> bool:
    """One node's failure ends an attempt; success takes them all."""
    succeeded = 0
    for report in reports.values():
        if report["nan"]:
            return True
        if report["running"]:
            continue
        if report["exit_code"] != 0:
            return True
        succeeded += 1
    return succeeded == len(hosts)


def ending_of(
    reports: dict[str, Report], done_file: str | None, verdict: Ending | None = None
) -> Ending:
    """`reports` has each node's last one, in the order in which the nodes ended.

    `verdict` is the supervisor's own reason to end the attempt, if it had one.
    """
    fault = _root_fault(reports)
    has_nan = fault is not None and fault.cause == "nan"
    if any(report["done_file"] for report in reports.values()) and not has_nan:
        return Ending("none")
    if verdict and verdict.cause in HOST_FAULTS and not has_nan:
        return verdict

    # A frozen process explains its peers' timeouts, but not a fault of their own.
    is_own_fault = fault is not None and _precedence(fault) < precedence("network")
    frozen = _frozen_process(reports)
    if frozen and not is_own_fault:
        return frozen
    if fault:
        return fault
    if verdict:
        return verdict
    if done_file:
        evidence = f"Every rank exited with 0, but there is no {done_file}."
        return Ending("unfinished", evidence=evidence)
    return Ending("none")


def ending_for_move(move: Move, hosts: list[str], reports: dict[str, Report]) -> Ending:
    """From the last reports. They show no exit code 0 for a script that was told to stop."""
    for host, report in reports.items():
        if report["nan"]:
            return Ending("nan", host, report["evidence"])
    has_done_file = any(report["done_file"] for report in reports.values())
    succeeded = [report for report in reports.values() if report["exit_code"] == 0]
    if has_done_file or len(succeeded) == len(hosts):
        return Ending("none")  # it came to its end before the signal did
    if move["stops_run"]:
        return Ending("stopped", evidence=move["reason"])
    return Ending("moved", evidence=move["reason"])


def next_status(journal: Journal, settings: Settings) -> Outcome:
    """What becomes of the run after its last attempt."""
    last = journal.attempts[-1]
    if last.cause == "none":
        return DONE
    if last.cause == "stopped":
        return Outcome("stopped", last.evidence or STOPPED.reason)
    if last.cause == "moved":
        return GO_ON
    if last.cause == "nan":
        return Outcome("nan", f"It ended with {account_of(last)}")

    stuck = stuck_attempts(journal.counted)
    if len(journal.failures) > settings["max_restarts"]:
        limit = count(settings["max_restarts"], "restart")
    elif 0 < settings["max_stuck_attempts"] <= stuck:
        limit = f"{count(stuck, 'attempt')} in a row that made no progress"
    else:
        return GO_ON
    return Outcome("gave_up", f"It gave up after {limit}. The last cause was {account_of(last)}")


def update_suspects(journal: Journal) -> None:
    """After an attempt has ended."""
    last = journal.attempts[-1]
    if last.host and last.cause and is_hosts_fault(journal.counted):
        # A hang may have been ended by the collective's own timeout.
        is_hang = last.cause not in HOST_FAULTS and history.hung_on(last)
        journal.suspects.setdefault(last.host, "stall" if is_hang else last.cause)
    for host in history.wrongly_blamed(journal.counted):
        if journal.suspects.get(host) == "stall":
            del journal.suspects[host]


def is_hosts_fault(attempts: list[Attempt]) -> bool:
    """Whether the last attempt's host is to be examined, or yield to a spare.

    For a cause that may be the job's, it takes two attempts in a row whose evidence points at
    the host, or three of which the last two got no further.
    """
    last = attempts[-1]
    if last.host is None:
        return False
    if last.cause in HOST_FAULTS:
        return True
    if history.hung_on(last):
        return history.is_named_again(attempts)

    in_a_row = []
    for attempt in reversed(attempts):
        if attempt.host != last.host or attempt.cause not in HOSTS_OR_JOBS:
            break
        in_a_row.append(attempt)
    if len(in_a_row) >= 2 and all(map(_points_at_host, in_a_row[:2])):
        return True
    return len(in_a_row) >= 3 and not any(_gains(attempts)[-2:])


def account_of(attempt: Attempt) -> str:
    """How it ended, in the words of a message."""
    if attempt.host:
        return f"{attempt.cause} on {attempt.host}: {attempt.evidence}"
    return f"{attempt.cause}: {attempt.evidence}"


def stuck_attempts(attempts: list[Attempt]) -> int:
    """How many of the last attempts are known to have come no further than an earlier one."""
    stuck = 0
    for attempt, gain in zip(attempts, _gains(attempts)):
        if gain is not False:
            stuck = 0
        elif attempt.cause != "moved":
            stuck += 1
    return stuck


def pause_after(attempts: list[Attempt]) -> float:
    """Seconds: none after a first failure, then doubling while attempts are short and fruitless."""
    fruitless = 0
    for attempt, gain in zip(attempts, _gains(attempts)):
        if attempt.seconds >= _SHORT_ATTEMPT or gain:
            fruitless = 0
        elif attempt.cause != "moved":
            fruitless += 1
    if fruitless < 2 or attempts[-1].cause == "moved":
        return 0
    pause: int = 2 ** (fruitless - 1)
    return min(pause, _LONGEST_PAUSE)


def _gains(attempts: list[Attempt]) -> list[bool | None]:
    """For each, whether it passed the furthest step so far; None where the logs cannot tell."""
    gains: list[bool | None] = []
    furthest = None
    has_wrapped = False
    for attempt in attempts:
        step = attempt.last_step
        has_wrapped |= attempt.steps_wrapped
        if has_wrapped or (step is None and furthest is None):
            gains.append(None)
        elif step is not None and (furthest is None or step > furthest):
            gains.append(True)
            furthest = step
        else:
            gains.append(False)
    return gains


def _points_at_host(attempt: Attempt) -> bool:
    return attempt.cause in _LIKELY_THE_HOSTS or bool(_FAULT_SIGNAL.search(attempt.evidence or ""))


def _frozen_process(reports: dict[str, Report]) -> Ending | None:
    for host, report in reports.items():
        if report["frozen"]:
            pid = report["frozen"][0]
            return Ending("stall", host, f"A signal or a debugger stopped the process {pid}.")
    return None


def _root_fault(reports: dict[str, Report]) -> Ending | None:
    """The fault that the others most likely echo. Of two alike, that of the node to end first."""
    faults = []
    for host, report in reports.items():
        fault = _fault(host, report)
        if fault:
            faults.append(fault)
    return min(faults, key=_precedence, default=None)


def _precedence(fault: Ending) -> int:
    if fault.cause == "unknown":
        return precedence("killed")
    return precedence(fault.cause)


def _fault(host: str, report: Report) -> Ending | None:
    cause = report["cause"]
    evidence = report["evidence"]
    exit_code = report["exit_code"]
    if report["nan"] or cause == "node_lost":
        return Ending(cause, host, evidence)
    if not report["launched"]:
        return Ending("launch_failed", host, "The attempt never started there.")
    if exit_code == 0:
        return None
    # A script that logs a NaN and goes on may only have skipped a batch.
    is_passing_nan = cause == "nan" and report["running"]
    if cause != "none" and not is_passing_nan:
        return Ending(cause, host, evidence)
    if report["running"]:
        return None
    if exit_code is None:
        evidence = "The attempt is gone without an exit code, as after a reboot."
        return Ending("node_lost", host, evidence)
    if exit_code < 0:
        return Ending("killed", host, evidence)
    return Ending("unknown", host, evidence)

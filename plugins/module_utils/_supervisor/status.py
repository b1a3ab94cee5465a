"""A run's journal, as users see it."""

from __future__ import annotations

import socket
import time
from typing import TypedDict

from .._common import state
from .._common.codes.every import Code
from .._common.findings import Finding, FindingDict, FleetError, Severity, as_dicts, from_dicts
from .checkpoints.catalog import SafeCopy, is_empty
from .journal import EXIT_CODES, Attempt, Journal, Rank, Status
from .run_folder import RunFolder
from .timeline import Timeline, accounted

# A run's rate reads 0 after so many seconds without a step, or so many steps' time if that is more.
# A log may show only every hundredth step, where the observer counts each.
_RATE_STALE_SECONDS = 60
_OBSERVED_RATE_STALE_SECONDS = 5
_RATE_STALE_STEPS = 3

_BAD_ENDS: dict[Status, Code] = {"nan": "run_nan", "gave_up": "run_gave_up"}
_BAD_ENDS_IN_WORDS = {"nan": "ended on a NaN", "gave_up": "gave up"}


class LastSave(TypedDict):
    """The newest save that is known: trainkit's on every disk, or one in checkpoint_dir."""

    saved_at: float  # the time of day
    age: float  # seconds
    step: int | None  # None if it is not known


class _AddedLater(TypedDict, total=False):
    """The reports of earlier releases lack these."""

    last_save: LastSave | None  # None if no save is known


class RunSummary(Timeline, _AddedLater):
    name: str
    status: Status
    reason: str | None  # why it ended as it did
    exit_code: int | None  # the supervisor's; None until the run has ended
    supervised: bool  # a supervisor is watching it now
    last_step: int | None  # None if no step was ever seen
    loss: float | None  # None if none was ever logged
    steps_per_second: float | None  # None unless a supervised attempt has shown a rate
    restarts: int  # since it was last started by request; a planned move is none
    ranks: list[Rank]  # those of the last attempt that the observer was in
    checkpoint: SafeCopy | None  # None if no save would outlive every single host
    hosts: list[str]  # of the last attempt, in the order of their node ranks
    faulty_hosts: dict[str, str]  # those to be examined before they train again, with the cause
    gpus: int
    supervisor_command: list[str]
    supervisor_log: str  # a path on the orchestrator


class RunStatus(RunSummary):
    """A run as supervised_run_info returns it."""

    changed: bool  # always False
    findings: list[FindingDict]


class OneRun(TypedDict):
    run: RunSummary
    findings: list[Finding]


class AllRuns(TypedDict):
    changed: bool  # always False
    runs: list[RunStatus]  # sorted by name
    findings: list[Finding]  # a warning for each journal that cannot be read


def info(name: str) -> OneRun:
    """Raises FleetError if there is no such run, or its journal cannot be read."""
    folder = RunFolder(name)
    journal = folder.journal()
    if journal is None:
        raise unknown(folder)
    return describe(folder, journal, "warning")


def all_runs() -> AllRuns:
    runs: list[RunStatus] = []
    findings = []
    for journal_file in sorted((state.state_home() / "runs").glob("*/journal.json")):
        try:
            found = info(journal_file.parent.name)
        except FleetError as error:
            findings.append(error.finding.as_warning())
        else:
            runs.append({**found["run"], "changed": False, "findings": as_dicts(found["findings"])})
    return AllRuns(changed=False, runs=runs, findings=findings)


def in_words(name: str, status: str) -> str:
    """As "gpt is running", to begin a sentence with."""
    verb = _BAD_ENDS_IN_WORDS.get(status, f"is {status}")
    return f"{name} {verb}"


def unknown(folder: RunFolder) -> FleetError:
    place = f"{folder.path.parent} on {socket.gethostname()}"
    fix = "Check the name, and use the inventory and account that started it."
    return FleetError("run_unknown", f"There is no run named {folder.name} in {place}.", fix)


def describe(folder: RunFolder, journal: Journal, severity: Severity) -> OneRun:
    """`severity` is that of the finding for a run that ended badly, or has no supervisor."""
    summary = _summary(folder, journal)
    return OneRun(run=summary, findings=_findings(journal, summary["supervised"], severity))


def _summary(folder: RunFolder, journal: Journal) -> RunSummary:
    now = time.time()
    last_step = None
    loss = None
    for attempt in journal.attempts:
        if attempt.last_step is not None:
            last_step = attempt.last_step
        if attempt.loss is not None:
            loss = attempt.loss
    is_supervised = folder.is_supervised()
    rate = None
    if is_supervised:  # else the journal is as old as the last supervisor's end
        rate = _current_rate(journal.open_attempt, now)
    checkpoint = None
    if journal.checkpoints:
        checkpoint = journal.checkpoints.safe_copy(now)
    return {
        "name": journal.name,
        "status": journal.status,
        "supervised": is_supervised,
        "last_step": last_step,
        "loss": loss,
        "steps_per_second": rate,
        "restarts": journal.restarts,
        "ranks": journal.ranks,
        "checkpoint": checkpoint,
        "last_save": _last_save(journal, now),
        **accounted(journal.attempts, now),
        "reason": journal.reason,
        "exit_code": EXIT_CODES.get(journal.status),
        "hosts": journal.last_hosts,
        "faulty_hosts": journal.suspects,
        "gpus": journal.gpus,
        "supervisor_command": folder.command(),
        "supervisor_log": str(folder.log),
    }


def _last_save(journal: Journal, now: float) -> LastSave | None:
    steps: dict[float, int | None] = {}  # by the moment of each save
    newest = journal.checkpoints.newest if journal.checkpoints else None
    if newest and not is_empty(newest):
        steps[newest["saved_at"]] = newest["step"]
    for attempt in journal.comparable:
        if attempt.trainkit_saved_at:
            steps[attempt.trainkit_saved_at] = attempt.trainkit_saved_step
    if not steps:
        return None
    saved_at = max(steps)
    return LastSave(saved_at=saved_at, age=round(max(now - saved_at, 0), 1), step=steps[saved_at])


def _findings(journal: Journal, is_supervised: bool, severity: Severity) -> list[Finding]:
    name = journal.name
    findings = []
    if journal.status in _BAD_ENDS:
        message = f"The run {name} is over. {journal.reason}"
        fix = "Mend the cause, then run it again with restart: true (-e gpufleet_restart=NAME)."
        findings.append(Finding(_BAD_ENDS[journal.status], message, fix, severity))
    if journal.status == "running" and not is_supervised:
        message = f"The run {name} has no supervisor, so it will not resume after a crash."
        fix = "Run the train playbook again to reattach one."
        findings.append(Finding("run_unsupervised", message, fix, severity))
    if journal.waiting:
        message = f"The run {name} is waiting for a host. {journal.waiting}"
        fix = "Bring the host back, or add a spare."
        findings.append(Finding("run_waiting", message, fix, "warning"))
    for host in journal.unreleased:
        message = f"Ranks of {name} may still be running on {host}, which could not be reached."
        fix = "Stop the run again when the host answers. If it is off, they are gone."
        findings.append(Finding("run_ranks_left", message, fix, "warning", host))
    if journal.open_attempt:
        # The supervisor deals with these, and an error would fail whoever asks or waits.
        for finding in from_dicts(journal.open_attempt.findings):
            findings.append(finding.as_warning() if finding.severity == "error" else finding)
    findings += journal.findings
    for warning in journal.warnings:
        fix = "See the run's logs."
        findings.append(Finding("run_warning", f"{name}: {warning}", fix, "warning"))
    return findings


def _current_rate(attempt: Attempt | None, now: float) -> float | None:
    if attempt is None or not attempt.steps_per_second or attempt.last_progress is None:
        return None
    least = _OBSERVED_RATE_STALE_SECONDS if attempt.observed else _RATE_STALE_SECONDS
    stale_after = max(least, _RATE_STALE_STEPS / attempt.steps_per_second)
    if now - attempt.last_progress > stale_after:
        return 0
    return attempt.steps_per_second

"""A run's journal, as users see it."""

from __future__ import annotations

import socket
import time

from .._common import state
from .._common.findings import Finding, FleetError, Json, Severity, as_dicts
from .journal import EXIT_CODES, Attempt, Journal, RunFolder
from .timeline import accounted

_RATE_STALE_AFTER = 60  # seconds without a step, or three steps' time if that is longer


def info(name: str) -> Json:
    folder = RunFolder(name)
    journal = folder.journal()
    if journal is None:
        raise unknown(folder)
    return describe(folder, journal, "warning")


def all_runs() -> Json:
    runs, findings = [], []
    for journal in sorted((state.state_home() / "runs").glob("*/journal.json")):
        try:
            run = info(journal.parent.name)
            runs.append({**run, "findings": as_dicts(run["findings"])})
        except FleetError as error:
            findings.append(error.finding.as_warning())
    return {"changed": False, "runs": runs, "findings": findings}


def unknown(folder: RunFolder) -> FleetError:
    message = (
        f"There is no run named {folder.name} in {folder.path.parent} on {socket.gethostname()}."
    )
    return FleetError(
        "run_unknown", message, "Check the name, and use the inventory and account that started it."
    )


def describe(folder: RunFolder, journal: Journal, severity: Severity) -> Json:
    """`severity` is that of the finding for a run that ended badly."""
    supervised = folder.is_supervised()
    stepped = [attempt for attempt in journal.attempts if attempt.last_step is not None]
    losses = [attempt.loss for attempt in journal.attempts if attempt.loss is not None]
    current = journal.open_attempt
    findings = []
    if journal.status in ("nan", "gave_up"):
        fix = "Mend the cause, then run it again with restart: true (-e gpufleet_restart=NAME)."
        findings.append(
            Finding(
                f"run_{journal.status}",  # type: ignore[arg-type]
                f"The run {journal.name} is over. {journal.reason}",
                fix,
                severity,
            )
        )
    elif journal.status == "running" and not supervised:
        message = f"The run {journal.name} has no supervisor, so it will not resume after a crash."
        findings.append(
            Finding(
                "run_unsupervised",
                message,
                "Run the train playbook again to reattach one.",
                severity,
            )
        )
    if journal.waiting:
        message = f"The run {journal.name} is waiting for a host. {journal.waiting}"
        findings.append(
            Finding("run_waiting", message, "Bring the host back, or add a spare.", "warning")
        )
    for host in journal.unreleased:
        message = (
            f"Ranks of {journal.name} may still be running on {host}, which could not be reached."
        )
        fix = "Stop the run again when the host answers. If it is off, they are gone."
        findings.append(Finding("run_ranks_left", message, fix, "warning", host))
    findings += journal.findings
    for warning in journal.warnings:
        findings.append(
            Finding("run_warning", f"{journal.name}: {warning}", "See the run's logs.", "warning")
        )
    return {
        "changed": False,
        "name": journal.name,
        "status": journal.status,
        "supervised": supervised,
        "last_step": stepped[-1].last_step if stepped else None,
        "loss": losses[-1] if losses else None,
        "steps_per_second": _rate_now(current) if current else None,
        "restarts": len(journal.counted[1:]),
        "ranks": journal.ranks,
        "checkpoint": journal.checkpoints and journal.checkpoints.safe_copy(time.time()),
        **accounted(journal.attempts, time.time()),
        "reason": journal.reason,
        "exit_code": EXIT_CODES.get(journal.status),
        "hosts": journal.attempts[-1].hosts if journal.attempts else [],
        "faulty_hosts": journal.suspects,
        "gpus": journal.gpus,
        "supervisor_command": folder.command(),
        "supervisor_log": str(folder.log),
        "findings": findings,
    }


def _rate_now(attempt: Attempt) -> float | None:
    if not attempt.steps_per_second or attempt.last_progress is None:
        return None
    idle = time.time() - attempt.last_progress
    return (
        0
        if idle > max(_RATE_STALE_AFTER, 3 / attempt.steps_per_second)
        else attempt.steps_per_second
    )
